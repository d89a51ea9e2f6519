package temporal

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pinwatch/pinwatch/internal/incident"
)

func TestARunIsBlockedOnlyByATaskThatWaitsForAWorkerNow(t *testing.T) {
	past, future := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	for name, c := range map[string]struct {
		status Status
		tasks  []Task
		since  time.Time
	}{
		"nothing pending":           {StatusRunning, nil, time.Time{}},
		"a task under way":          {StatusRunning, []Task{{Due: past, Started: true, Attempt: 1}}, time.Time{}},
		"a retry that is not due":   {StatusRunning, []Task{{Due: future, Attempt: 2}}, time.Time{}},
		"a paused run":              {StatusPaused, []Task{{Due: past, Attempt: 1}}, time.Time{}},
		"a retry that is due":       {StatusRunning, []Task{{Due: past, Attempt: 2}}, past},
		"a server's clock is ahead": {StatusRunning, []Task{{Due: future, Attempt: 1}}, future},
		"the older of two":          {StatusRunning, []Task{{Due: past.Add(time.Minute), Attempt: 1}, {Due: past, Attempt: 1}}, past},
	} {
		run := (&Execution{Status: c.status, Tasks: c.tasks}).Stranded()
		assert.Equal(t, c.since, run.BlockedSince, name)
		assert.Equal(t, !c.since.IsZero(), run.State == incident.Blocked, name)
	}
}
