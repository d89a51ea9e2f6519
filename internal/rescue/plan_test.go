package rescue

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/verdict"
)

var (
	v1          = incident.Version{Deployment: "prod/crawler", BuildID: "v1"}
	v2          = incident.Version{Deployment: "prod/crawler", BuildID: "v2"}
	unversioned = incident.Version{}

	workflowQueue = incident.Queue{Name: "crawl", Type: incident.WorkflowQueue}
	activityQueue = incident.Queue{Name: "crawl", Type: incident.ActivityQueue}
)

const gateID = "test-prod/crawler:v1-crawl"

// entry returns a described run that sleeps on v1, after the edits.
func entry(id string, edits ...func(*Entry)) *Entry {
	run := incident.Run{WorkflowID: id, WorkflowType: "Crawl", TaskQueue: "crawl"}
	e := &Entry{Run: run, seen: &temporal.Execution{Run: run, Status: temporal.StatusRunning, LastVersion: v1, RootID: id}}
	for _, edit := range edits {
		edit(e)
	}
	if e.seen != nil {
		e.State = e.seen.Stranded().State
	}
	return e
}

func with(task temporal.Task) func(*Entry) {
	return func(e *Entry) { e.seen.Tasks = append(e.seen.Tasks, task) }
}

var (
	onTask     = with(temporal.Task{Queue: workflowQueue})
	onActivity = with(temporal.Task{Queue: activityQueue, Activity: "Fetch"})
	exporting  = with(temporal.Task{Queue: activityQueue, Activity: "Export", Started: true})
	inSession  = with(temporal.Task{Queue: activityQueue, Activity: "internalSessionCreationActivity", Started: true})
)

func paused(e *Entry)        { e.seen.Status = temporal.StatusPaused }
func neverRan(e *Entry)      { e.seen.LastVersion = unversioned }
func dormant(e *Entry)       { e.seen.Starts = time.Now().Add(time.Hour) }
func undescribed(e *Entry)   { e.seen = nil }
func mail(e *Entry)          { e.WorkflowType = "Mail" }
func moved(e *Entry)         { e.MovedEarlier = true }
func resumed(e *Entry)       { e.seen.LastVersion = v2 }
func childOfGate(e *Entry)   { e.seen.RootID = gateID }
func unknownAuthor(e *Entry) { e.authorUnknown = true }

func TestPlanChoosesCanariesOrdersRunsAndWarns(t *testing.T) {
	for name, c := range map[string]struct {
		entries []*Entry
		// order marks each canary with a star.
		order, notes []string
	}{
		"no runs": {},
		"a workflow task proves most": {
			entries: []*Entry{entry("asleep"), entry("activity", onActivity), entry("task", onTask)},
			order:   []string{"*task", "activity", "asleep"},
		},
		"an activity proves more than a sleeping run": {
			entries: []*Entry{entry("asleep"), entry("activity", onActivity)},
			order:   []string{"*activity", "asleep"},
		},
		"a run with no history proves least": {
			entries: []*Entry{entry("new", neverRan, onTask), entry("asleep")},
			order:   []string{"*asleep", "new"},
		},
		"each workflow type has a canary": {
			entries: []*Entry{entry("a"), entry("b"), entry("c", mail), entry("d", mail, onTask)},
			order:   []string{"*d", "*a", "b", "c"},
		},
		"a canary that was never put back goes first again": {
			entries: []*Entry{entry("task", onTask), entry("left", moved)},
			order:   []string{"*left", "task"},
		},
		"a run that has resumed only has its override cleared": {
			entries: []*Entry{entry("a", onTask), entry("b", onTask), entry("done", moved, resumed), entry("mailed", mail, moved, resumed)},
			order:   []string{"*a", "done", "mailed", "b"},
		},
		"a run that was not described is no canary": {
			entries: []*Entry{entry("listed", undescribed), entry("asleep")},
			order:   []string{"*asleep", "listed"},
		},
		"a paused run goes last": {
			entries: []*Entry{entry("paused", paused, onTask), entry("a"), entry("b")},
			order:   []string{"*a", "b", "paused"},
			notes:   []string{"^A paused run cannot be replayed.*: paused.$"},
		},
		"a type whose runs have yet to start has no canary": {
			entries: []*Entry{entry("later", mail, dormant), entry("latest", mail, dormant), entry("a")},
			order:   []string{"*a", "later", "latest"},
			notes:   []string{"^Workflow type Mail has no canary"},
		},
		"a session and an activity stay behind": {
			entries: []*Entry{entry("session", inSession), entry("export", exporting), entry("done", moved, resumed, exporting)},
			order:   []string{"*session", "done", "export"},
			notes:   []string{"^A session stays on its worker of prod/crawler:v1.*: session.$", "^An activity that is under way stays.*: export.$"},
		},
		"a rollout's gate and its child are left out": {
			entries: []*Entry{entry(gateID, onTask), entry("child", childOfGate), entry("a")},
			order:   []string{"*a"},
			notes:   []string{"^A rollout waits.* " + gateID + ".*child.* is left out"},
		},
		"a gate that was moved before is dealt with": {entries: []*Entry{entry(gateID, moved, resumed)}, order: []string{gateID}},
		"an override with no author": {
			entries: []*Entry{entry("a", moved, resumed, unknownAuthor)},
			order:   []string{"a"},
			notes:   []string{"does not record who set an override"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := &Plan{Request: Request{From: v1}, Entries: c.entries}

			require.NoError(t, p.arrange())

			var order []string
			for _, e := range p.Entries {
				order = append(order, map[bool]string{true: "*"}[e.Canary]+e.WorkflowID)
			}
			assert.Equal(t, c.order, order)
			require.Len(t, p.Notes, len(c.notes), p.Notes)
			for i, note := range c.notes {
				assert.Regexp(t, note, p.Notes[i])
			}
		})
	}
}

func TestPlanWithOnlyARolloutsGateIsRefused(t *testing.T) {
	p := &Plan{Request: Request{From: v1}, Entries: []*Entry{entry(gateID, undescribed)}}
	assert.ErrorContains(t, p.arrange(), "refusing to move "+gateID+": a rollout waits for the workers of prod/crawler:v1")
}

func TestUpgradePinsARunToTheVersionThatGetsNewWork(t *testing.T) {
	request := Request{From: v1, To: temporal.Override{Behavior: temporal.BehaviorAutoUpgrade}}
	for current, want := range map[incident.Version]temporal.Override{
		v2:          {Behavior: temporal.BehaviorPinned, Version: v2},
		unversioned: request.To,
	} {
		got, err := request.upgradeTo(current, "crawl")
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	_, err := request.upgradeTo(v1, "crawl")
	assert.ErrorContains(t, err, "goes to prod/crawler:v1 itself")
}

func TestPlanRefusesADestinationThatCouldNotRunTheRun(t *testing.T) {
	both := []incident.Queue{workflowQueue, activityQueue}
	for name, c := range map[string]struct {
		run *Entry
		to  incident.Version
		// registered are the queues of v2, and polled those that the destination's workers poll.
		registered, polled []incident.Queue
		refusal            string
		irreversible       bool
	}{
		"it polls both queues":  {run: entry("a", onActivity), to: v2, registered: both, polled: both},
		"its workers have gone": {run: entry("a"), to: v2, registered: both, refusal: "workflow queue crawl has no live pollers of version prod/crawler:v2"},
		"it has other queues":   {run: entry("a"), to: v2, refusal: "workflow queue crawl has no live pollers of version prod/crawler:v2"},
		"its activity workers have gone": {
			run: entry("a", onActivity), to: v2, registered: both, polled: both[:1], refusal: "activity queue crawl has no live pollers of version prod/crawler:v2",
		},
		"it never had the activity's queue": {
			run: entry("a", onActivity), to: v2, registered: both[:1], polled: both[:1], refusal: "activity queue crawl has no live pollers of unversioned workers",
		},
		"an activity under way needs no worker there": {run: entry("a", exporting), to: v2, registered: both, polled: both[:1]},
		"unversioned workers poll":                    {run: entry("a"), polled: both, irreversible: true},
		"no unversioned worker polls":                 {run: entry("a"), refusal: "no live pollers of unversioned workers"},
	} {
		t.Run(name, func(t *testing.T) {
			state := verdict.State{Versions: map[incident.Version]*temporal.VersionInfo{v2: {Queues: c.registered}}, Queues: map[incident.Queue]*temporal.QueueInfo{}}
			for _, q := range both {
				state.Queues[q] = &temporal.QueueInfo{Routes: []incident.Version{unversioned}}
			}
			for _, q := range c.polled {
				state.Queues[q].Polls = []temporal.Poll{{Version: c.to}}
			}

			routes, err := liveRoutes(state, queuesOf(c.run.Run, c.run.seen), c.to)

			if c.refusal != "" {
				assert.ErrorContains(t, err, c.refusal)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, c.irreversible, (&Plan{Routes: routes}).irreversible())
		})
	}
}
