package verdict

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestEachVerdictHasItsOwnWords(t *testing.T) {
	task := waiting(workflowQueue, time.Second)
	activity := waiting(activityQueue, time.Second)
	for says, edits := range map[string][]edit{
		"not stuck: its workers are polling":                             nil,
		"not stuck: its version is serverless":                           {serverless, stopped(v1)},
		"not stuck: its workers are alive":                               {activity, started, stopped(v1, activityQueue)},
		"not stuck yet: nothing waits for a worker":                      {stopped(v1)},
		"not stuck yet, but no worker is left for activity":              {activity, started, stopped(v1)},
		"which was deleted. Nothing is pending yet, but it will block":   {deleted, stopped(v1)},
		"which was deleted. It has been blocked for":                     {task, deleted, stopped(v1)},
		"which has no pollers of version prod/crawler:v1":                {task, stopped(v1)},
		"which has no pollers of version prod/crawler:v2":                {task, autoUpgrade, stopped(v2)},
		"which has no pollers of unversioned workers":                    {task, neverVersioned, routedTo(unversioned)},
		"their slots for this one may be full":                           {activity, stopped(v1, activityQueue)},
		"is delayed: a task has waited":                                  {waiting(workflowQueue, pickUpTime)},
		"has workers, but its workflow task keeps failing or timing out": {task, retried},
		"is failing: its workers cannot replay its history":              {task, failsReplay},
	} {
		w := newWorld(edits)
		x := &explainer{run: w.run}
		v := Judge(w.run, w.state)

		if troubled(v) || v.Status == Delayed {
			x.concludeTroubled("The run", x.run, v)
		} else {
			x.concludeUntroubled(v)
		}

		assert.Equal(t, v.Status, x.Verdict, says)
		assert.Contains(t, x.Summary, says)
	}
}
