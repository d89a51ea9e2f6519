package deletion

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// controllersDeletion is one that pinwatch has yet to take over, and nothing objects to.
func controllersDeletion() Facts {
	f := free()
	f.Progress = Progress{Takeover: true, DrainUntil: f.Now}
	f.Presence, f.Cluster.Own, f.Tried = Terminating, TWD{Controllers: true, OpenToTakeover: true}, map[Step]bool{}
	f.Temporal = Temporal{Known: true, Exists: true, HasVersions: true, HasCurrent: true, Manager: SomeoneElse, RoutingChanged: f.Now}
	return f
}

// firstPass returns the steps of one in which each succeeds, up to the first change in Temporal.
func firstPass(f Facts, slowCounts bool) (steps []Step) {
	for {
		f.Progress = Advance(f)
		s := Next(f)
		if s == Wait {
			return steps
		}
		if steps, f.Tried[s] = append(steps, s), true; slices.Contains(changing, s) {
			return steps
		}
		switch s {
		case RecordIntent:
			f.Begun, f.IntentStored = true, true
		case StandBy:
			f.Checked = f.Temporal.Known && !slowCounts
		case TakeOver:
			f.TakenOver, f.Presence = true, Held
		case ReleaseTWD:
			f.Presence = Gone
		case FinishTakeover:
			f.TakeoverDone = true
		}
	}
}

func TestTakeoverGoesAheadOnlyOnceTheWorkersAreNotNeeded(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Facts)
		want   []Step
	}{
		"all is well":               {func(*Facts) {}, []Step{RecordIntent, StandBy, TakeOver, ReleaseTWD, FinishTakeover, TakeManager}},
		"no lifeboat stands by":     {func(f *Facts) { f.WorkersNeeded = true }, []Step{RecordIntent, StandBy}},
		"Temporal is down":          {func(f *Facts) { f.Temporal = Temporal{} }, []Step{StandBy, TakeOver, ReleaseTWD, FinishTakeover}},
		"the cluster is unread":     {func(f *Facts) { f.Cluster.Known = false }, nil},
		"it was never in Temporal":  {func(f *Facts) { f.Temporal = Temporal{Known: true} }, []Step{StandBy, TakeOver, ReleaseTWD, FinishTakeover, CheckFormer}},
		"the hold timeout has come": {func(f *Facts) { f.WorkersNeeded, f.Checked, f.Now = true, true, f.Now.Add(2*modelHold) }, []Step{RecordIntent, StandBy}},
	} {
		f := controllersDeletion()
		c.change(&f)
		assert.Equal(t, c.want, firstPass(f, false), name)
	}
}

func TestCountsThatATakeoverDidNotWaitForComeBeforeAllElse(t *testing.T) {
	f := controllersDeletion()
	assert.Equal(t, []Step{RecordIntent, StandBy, TakeOver, ReleaseTWD, FinishTakeover, CheckPinned, TakeManager}, firstPass(f, true))

	f = controllersDeletion()
	f.Temporal = Temporal{Known: true} // The controller has deleted it all.
	assert.Contains(t, firstPass(f, true), CheckPinned)
}

func TestWhatKeepsPinwatchFromATakeoverLeavesTheDeletionToTheController(t *testing.T) {
	obstacles := append(slices.Clone(clusterCauses),
		cause{name: "a missing right", audited: true, arise: func(f *Facts) { f.TakeoverDenied = true }},
		cause{name: "an opt-out", audited: true, arise: func(f *Facts) { f.Cluster.Own.OpenToTakeover = false }},
		cause{name: "the namespace is going", audited: true, arise: func(f *Facts) { f.Cluster.NamespaceDeleting = true }},
		cause{name: "the controller was quicker", audited: true, arise: func(f *Facts) { f.Presence = Gone }},
		cause{name: "the controller finished while pinwatch was down", audited: true, arise: func(f *Facts) { f.Presence, f.Cluster.Own = Gone, TWD{} }},
	)
	for _, c := range slices.DeleteFunc(obstacles, func(c cause) bool { return c.name == "controller's" }) {
		f := controllersDeletion()
		f.Checked = true
		c.arise(&f)
		f.Progress = Advance(f)
		if c.audited {
			assert.Equal(t, []any{Controller, Auditing}, []any{f.Skip, f.Phase()}, c.name)
		}
		assert.NotContains(t, firstPass(f, false), TakeOver, c.name)
	}
}

func TestNothingLeavesATakeoverHalfDone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := controllersDeletion()
		f.TakenOver, f.Presence, f.Temporal = true, Held, anyDeployment(t)
		rapid.SampledFrom(clusterCauses).Draw(t, "cause").arise(&f)

		steps := firstPass(f, false)

		require.GreaterOrEqual(t, len(steps), 2)
		require.Equal(t, []Step{ReleaseTWD, FinishTakeover}, steps[:2])
	})
}
