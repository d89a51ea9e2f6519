package verdict

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

var (
	v1          = incident.Version{Deployment: "prod/crawler", BuildID: "v1"}
	v2          = incident.Version{Deployment: "prod/crawler", BuildID: "v2"}
	unversioned = incident.Version{}

	workflowQueue = incident.Queue{Name: "crawl", Type: incident.WorkflowQueue}
	activityQueue = incident.Queue{Name: "crawl", Type: incident.ActivityQueue}
	// foreignQueue belongs to neither version.
	foreignQueue = incident.Queue{Name: "mail", Type: incident.ActivityQueue}
)

// world is a sleeping run that is pinned to v1. v2 is current, and both have workers on both of their queues.
type world struct {
	run   *temporal.Execution
	state State
}

type edit func(*world)

func newWorld(edits []edit) world {
	own := []incident.Queue{workflowQueue, activityQueue}
	w := world{
		run: &temporal.Execution{
			Run: incident.Run{TaskQueue: "crawl"}, Status: temporal.StatusRunning, Behavior: temporal.BehaviorPinned, Version: v1, LastVersion: v1, Begun: true,
		},
		state: State{
			Now:      time.Now(),
			Versions: map[incident.Version]*temporal.VersionInfo{v1: {Queues: own}, v2: {Queues: own}},
			Queues:   map[incident.Queue]*temporal.QueueInfo{foreignQueue: {Routes: []incident.Version{unversioned}}},
		},
	}
	for _, q := range own {
		w.state.Queues[q] = &temporal.QueueInfo{
			Routes: []incident.Version{v2}, Described: w.state.Now,
			Polls: []temporal.Poll{{Version: v1, Identity: "v1", At: w.state.Now}, {Version: v2, Identity: "v2", At: w.state.Now}},
		}
	}
	for _, edit := range edits {
		edit(&w)
	}
	return w
}

func waiting(q incident.Queue, age time.Duration) edit {
	return func(w *world) {
		w.run.Tasks = append(w.run.Tasks, temporal.Task{Queue: q, Due: w.state.Now.Add(-age), Attempt: 1})
	}
}

// stopped ends the polls of v on some queues, or with none on all.
func stopped(v incident.Version, queues ...incident.Queue) edit {
	if len(queues) == 0 {
		queues = []incident.Queue{workflowQueue, activityQueue}
	}
	return func(w *world) {
		for _, q := range queues {
			w.state.Queues[q].Polls = slices.DeleteFunc(w.state.Queues[q].Polls, func(p temporal.Poll) bool { return p.Version == v })
		}
	}
}

func routedTo(versions ...incident.Version) edit {
	return func(w *world) { w.state.Queues[workflowQueue].Routes = versions }
}

func status(s temporal.Status) edit { return func(w *world) { w.run.Status = s } }

func history(s temporal.Stall) edit { return func(w *world) { w.run.Stall = &s } }

func started(w *world) { w.run.Tasks[0].Started = true }
func retried(w *world) { w.run.Tasks[0].Attempt = 2 }
func retriedLater(w *world) {
	w.run.Tasks[0].Attempt, w.run.Tasks[0].Due = 2, w.state.Now.Add(time.Hour)
}
func failsReplay(w *world)  { w.run.KeepsFailing, w.run.FailsReplay = true, true }
func keepsFailing(w *world) { w.run.KeepsFailing = true }
func deleted(w *world)      { w.state.Versions[v1] = nil }
func serverless(w *world) {
	w.state.Versions[v1].ServerlessTypes = []incident.QueueType{incident.WorkflowQueue}
}
func autoUpgrade(w *world)   { w.run.Behavior = temporal.BehaviorAutoUpgrade }
func notFound(w *world)      { w.run = nil }
func queuesUnknown(w *world) { w.state.Queues = nil }

func plainWorkers(w *world) {
	w.state.Queues[workflowQueue].Polls = append(w.state.Queues[workflowQueue].Polls, temporal.Poll{At: w.state.Now})
}

// lastPolled ages v1's poll of the workflow queue.
func lastPolled(age time.Duration) edit {
	return func(w *world) { w.state.Queues[workflowQueue].Polls[0].At = w.state.Now.Add(-age) }
}

// heard adds a heartbeat of the worker that polls the workflow queue for v1.
func heard(age time.Duration, h temporal.Heartbeat) edit {
	return func(w *world) {
		h.Version, h.Identity, h.At = v1, "v1", w.state.Now.Add(-age)
		h.Slots = map[incident.QueueType]temporal.Slots{incident.WorkflowQueue: h.Slots[incident.WorkflowQueue]}
		w.state.Heartbeats = map[string][]temporal.Heartbeat{"crawl": append(w.state.Heartbeats["crawl"], h)}
	}
}

func upgradesToV2(w *world) { w.run.Behavior, w.run.Version = temporal.BehaviorAutoUpgrade, v2 }

func leftDeployment(w *world) {
	w.run.Behavior = temporal.BehaviorUnversioned
	w.run.Version = unversioned
}

func neverVersioned(w *world) {
	leftDeployment(w)
	w.run.LastVersion = unversioned
}

// summary gives a problem's kind, its build, its queue and its wait.
func summary(p Problem, now time.Time) string {
	s := fmt.Sprintf("%s %s", p.Kind, p.Version)
	if p.Name != "" {
		s += fmt.Sprintf(" on %s %s", p.Type, p.Name)
	}
	if !p.Since.IsZero() {
		s += fmt.Sprintf(" for %s", now.Sub(p.Since))
	}
	if p.Busy {
		s += ", busy"
	}
	return s
}

func TestJudge(t *testing.T) {
	var (
		task     = waiting(workflowQueue, time.Second)
		oldTask  = waiting(workflowQueue, pickUpTime)
		activity = waiting(activityQueue, time.Second)

		running  = temporal.Heartbeat{}
		stopping = temporal.Heartbeat{Stopped: true}
		silent   = temporal.Heartbeat{Silent: true}
		full     = temporal.Heartbeat{Slots: map[incident.QueueType]temporal.Slots{incident.WorkflowQueue: {Full: true}}}
	)
	const (
		unserved    = "VersionUnserved prod/crawler:v1 on workflow crawl for 1s"
		replayFails = "ReplayFailing prod/crawler:v1 on workflow crawl for 1s"
	)
	for name, c := range map[string]struct {
		world    []edit
		status   Status
		problems []string
	}{
		"a poll that may still be open":       {[]edit{task, lastPolled(70 * time.Second)}, Healthy, nil},
		"a poll older than a long poll":       {[]edit{task, stopped(v1, activityQueue), lastPolled(85 * time.Second)}, Stuck, []string{unserved}},
		"the worker said that it stops":       {[]edit{task, lastPolled(time.Second), heard(0, stopping)}, Stuck, []string{unserved}},
		"and its container has polled again":  {[]edit{task, heard(10*time.Second, stopping)}, Healthy, nil},
		"and its container reports again":     {[]edit{task, lastPolled(time.Second), heard(0, stopping), heard(0, running)}, Healthy, nil},
		"its machine died in mid-poll":        {[]edit{task, lastPolled(25 * time.Second), heard(85*time.Second, silent)}, Stuck, []string{unserved}},
		"it polls, and a heartbeat was lost":  {[]edit{task, heard(85*time.Second, silent)}, Healthy, nil},
		"it polls, and heartbeats have ended": {[]edit{task, lastPolled(50 * time.Second), heard(4*time.Minute, silent)}, Healthy, nil},
		"its slots are full":                  {[]edit{task, lastPolled(3 * time.Minute), heard(0, full)}, Healthy, nil},
		"its slots stay full":                 {[]edit{oldTask, lastPolled(3 * time.Minute), heard(0, full)}, Delayed, nil},
		"full for longer than it is listed":   {[]edit{task, stopped(v1), heard(0, full)}, Stuck, []string{unserved + ", busy"}},
		"a bug of the build that has run it":  {[]edit{task, keepsFailing}, Failing, nil},
		"it keeps failing on another build":   {[]edit{task, upgradesToV2, keepsFailing}, Failing, []string{"ReplayFailing prod/crawler:v2 on workflow crawl for 1s"}},
		"no such run":                         {[]edit{notFound}, Unknown, nil},
		"closed, on a deleted version":        {[]edit{status(temporal.StatusContinuedAsNew), deleted}, Closed, nil},
		"asleep, with workers":                {nil, Healthy, nil},
		"a new task, with workers":            {[]edit{task}, Healthy, nil},
		"an old task, with listed workers":    {[]edit{oldTask}, Delayed, nil},
		"asleep, with no workers":             {[]edit{stopped(v1)}, Idle, nil},
		"a task, with no workers":             {[]edit{task, stopped(v1)}, Stuck, []string{unserved}},
		"a task on a queue that is unknown":   {[]edit{task, queuesUnknown}, Healthy, nil},
		"paused, with no workers":             {[]edit{task, stopped(v1), status(temporal.StatusPaused)}, Paused, nil},
		"the longest wait comes first": {
			[]edit{task, waiting(activityQueue, time.Minute), stopped(v1)}, Stuck, []string{"VersionUnserved prod/crawler:v1 on activity crawl for 1m0s", unserved},
		},

		"asleep on a deleted version":                  {[]edit{deleted, stopped(v1)}, Stuck, []string{"VersionDeleted prod/crawler:v1"}},
		"blocked on a deleted version":                 {[]edit{task, deleted, stopped(v1)}, Stuck, []string{"VersionDeleted prod/crawler:v1 for 1s"}},
		"paused on a deleted version":                  {[]edit{deleted, stopped(v1), status(temporal.StatusPaused)}, Stuck, []string{"VersionDeleted prod/crawler:v1"}},
		"a deleted version's workers still take tasks": {[]edit{task, deleted}, Healthy, nil},
		"a deleted version's workers poll in vain":     {[]edit{oldTask, deleted}, Stuck, []string{"VersionDeleted prod/crawler:v1 for 2m0s"}},

		"an activity waits for busy workers": {
			[]edit{activity, stopped(v1, activityQueue)}, Stuck, []string{"VersionUnserved prod/crawler:v1 on activity crawl for 1s, busy"},
		},
		"an activity is under way on busy workers": {[]edit{activity, started, stopped(v1, activityQueue)}, Healthy, nil},
		"an activity is under way on dead workers": {[]edit{activity, started, stopped(v1)}, Idle, nil},
		"an activity's retry is not due yet":       {[]edit{activity, retriedLater, stopped(v1)}, Idle, nil},
		"an activity follows another queue's routing": {
			[]edit{waiting(foreignQueue, time.Second)}, Stuck, []string{"DeadRouting : on activity mail for 1s"},
		},

		"serverless, asleep":           {[]edit{serverless, stopped(v1)}, Healthy, nil},
		"serverless, with a new task":  {[]edit{task, serverless, stopped(v1)}, Healthy, nil},
		"serverless, with an old task": {[]edit{oldTask, serverless, stopped(v1)}, Stuck, []string{"VersionUnserved prod/crawler:v1 on workflow crawl for 2m0s"}},

		"AutoUpgrade, off a deleted version": {[]edit{task, autoUpgrade, deleted, stopped(v1)}, Healthy, nil},
		"AutoUpgrade, to a dead version":     {[]edit{task, autoUpgrade, stopped(v2)}, Stuck, []string{"DeadRouting prod/crawler:v2 on workflow crawl for 1s"}},
		"AutoUpgrade, with a dead ramp": {
			[]edit{task, autoUpgrade, routedTo(v1, v2), stopped(v2)}, Stuck, []string{"DeadRouting prod/crawler:v2 on workflow crawl for 1s"},
		},
		"unversioned, with workers":    {[]edit{task, neverVersioned, routedTo(unversioned), plainWorkers}, Healthy, nil},
		"unversioned, with no workers": {[]edit{task, neverVersioned, routedTo(unversioned)}, Stuck, []string{"DeadRouting : on workflow crawl for 1s"}},

		"its task keeps failing":                      {[]edit{task, retried}, Failing, nil},
		"only the history shows a failure":            {[]edit{task, history(temporal.Stall{FailedHere: true})}, Failing, nil},
		"it fails replay":                             {[]edit{task, failsReplay}, Failing, []string{replayFails}},
		"it fails replay, and the workers stop":       {[]edit{task, failsReplay, stopped(v1)}, Stuck, []string{unserved, replayFails}},
		"it was moved off the version that failed it": {[]edit{task, retried, failsReplay, history(temporal.Stall{Moved: true})}, Delayed, nil},
		"it was moved, and fails there too": {
			[]edit{task, failsReplay, history(temporal.Stall{Moved: true, FailedHere: true})}, Failing, []string{replayFails},
		},
		"it fails replay after leaving its deployment": {
			[]edit{task, failsReplay, leftDeployment, routedTo(unversioned), plainWorkers}, Failing, []string{"ReplayFailing prod/crawler: on workflow crawl for 1s"},
		},
		"it fails replay, and was never versioned": {[]edit{task, failsReplay, neverVersioned, routedTo(unversioned), plainWorkers}, Failing, nil},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(c.world)

			v := Judge(w.run, w.state)

			var problems []string
			for _, p := range v.Problems {
				problems = append(problems, summary(p, w.state.Now))
			}
			assert.Equal(t, c.status, v.Status)
			assert.Equal(t, c.problems, problems)
		})
	}
}
