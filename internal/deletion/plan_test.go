package deletion

import (
	"flag"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// TestMain fixes the seed. Pass -rapid.seed=0 for a random one.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "20240")
	_ = flag.Set("rapid.checks", "2000")
	os.Exit(m.Run())
}

var (
	epoch    = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	changing = []Step{TakeManager, ClearRamp, SetUnversioned, RestoreCurrent, RestoreRamp, DeleteVersions, DeleteDeployment}
)

const (
	modelHold    = 10 * time.Minute
	modelPollers = 15 * time.Minute
)

func anyDeployment(t *rapid.T) Temporal {
	if rapid.IntRange(0, 9).Draw(t, "absent") == 0 {
		return Temporal{Known: true}
	}
	is := func(name string) bool { return rapid.Bool().Draw(t, name) }
	return Temporal{
		Known: true, Exists: true, HasVersions: is("versions"), HasCurrent: is("current"), Ramping: is("ramping"),
		Manager: rapid.SampledFrom([]Manager{Nobody, Pinwatch, SomeoneElse}).Draw(t, "manager"),
	}
}

// anyFacts is any combination at all, reachable or not, with no cause to object in the cluster.
func anyFacts(t *rapid.T) Facts {
	is := func(name string) bool { return rapid.Bool().Draw(t, name) }
	f := Facts{
		Progress: Progress{
			Begun: is("begun"), FormerChecked: is("former"), MayManage: is("mayManage"), NoManagers: is("noManagers"),
			Cleared: is("cleared"), RoutingFinal: is("final"), Drained: is("drained"), Checked: is("checked"), DrainUntil: epoch,
		},
		Now:         epoch.Add(time.Duration(rapid.IntRange(-30, 30).Draw(t, "minutes")) * time.Minute),
		HoldTimeout: modelHold, PollerTimeout: modelPollers, IntentStored: is("stored"), EvidenceUnwritten: is("unwritten"),
		Presence: rapid.SampledFrom([]Presence{Held, Terminating, Gone}).Draw(t, "presence"),
		Cluster:  Cluster{Known: is("clusterKnown"), Partial: is("partial")}, Tried: map[Step]bool{},
	}
	if is("temporalKnown") {
		f.Temporal = anyDeployment(t)
		f.Temporal.Polled = is("polled")
	}
	return f
}

// pass returns the steps of a pass in which every step fails.
func pass(t require.TestingT, f *Facts) (steps []Step) {
	for {
		f.Progress = Advance(*f)
		s := Next(*f)
		if s == Wait {
			return steps
		}
		require.False(t, f.Tried[s], "%q is tried twice in a pass", s)
		f.Tried[s], steps = true, append(steps, s)
	}
}

func TestNoFactsChangeADeploymentThatIsNotProvenFree(t *testing.T) {
	changes := 0
	rapid.Check(t, func(t *rapid.T) {
		f := anyFacts(t)
		f.ObserveMode = rapid.Bool().Draw(t, "observe")
		for _, s := range pass(t, &f) {
			if slices.Contains(changing, s) {
				changes++
				require.True(t, f.Cluster.Known && f.Temporal.Known && f.IntentStored && !f.ObserveMode, s)
				require.False(t, f.RoutingFinal && s != DeleteVersions && s != DeleteDeployment, s)
				require.False(t, f.Cluster.Partial && f.Presence != Held && !f.Cleared && f.Temporal.Polled, "%q while a TWD may be back unseen", s)
			}
			require.False(t, f.ObserveMode && (s == ReleaseTWD || s == ClearManager), s)
		}
	})
	require.Positive(t, changes, "the generator never reached a change")
}

func TestAnOverdueTWDIsReleasedWhateverFails(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := anyFacts(t)
		rapid.SampledFrom(append([]cause{{arise: func(*Facts) {}}}, causes...)).Draw(t, "cause").arise(&f)
		f.Presence, f.ObserveMode, f.Now = Held, false, f.HoldUntil()
		steps := pass(t, &f)
		require.Contains(t, steps, ReleaseTWD)
		if !f.Checked && (f.Acting() || f.Skip.Audited()) {
			require.Contains(t, steps[:slices.Index(steps, ReleaseTWD)], CheckPinned, "released with no attempt to count")
		}
	})
}
