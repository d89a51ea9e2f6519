package lifeboat

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pinwatch/pinwatch/internal/pinned"
)

func anyFacts(t *rapid.T) facts {
	rarely := func(name string) bool { return rapid.IntRange(0, 5).Draw(t, name) == 3 }
	f := facts{
		now: time.Now(), stored: !rarely("unstored"), wanted: !rarely("unwanted"), deleteDue: !rarely("delete not due"), refused: rarely("refused"),
		order: rapid.SampledFrom([]Action{"", "", "", ActionLaunch, ActionStop}).Draw(t, "order"),
		runs:  rapid.SampledFrom([]runFacts{{}, {open: true}, {failed: true}, {none: true}, {none: true, settled: true}}).Draw(t, "runs"),
		cluster: clusterFacts{
			known: !rarely("unknown"), namespaceGone: rarely("namespace gone"), oldWorkers: rarely("old workers"), handOver: rarely("hand-over"),
			replaced: rarely("replaced"), claimed: rarely("claimed"), terminating: rarely("terminating"), deleted: rarely("deleted"),
			scaled: rapid.Bool().Draw(t, "scaled"),
		},
	}
	f.polled, f.awaitsHelm, f.Spare = rapid.Bool().Draw(t, "polled"), rarely("awaits Helm"), !f.wanted && rapid.Bool().Draw(t, "spare")
	f.replacementLasts = rapid.Bool().Draw(t, "replacement lasts")
	f.ReinstallUntil = rapid.SampledFrom([]time.Time{{}, {}, f.now.Add(-time.Minute), f.now.Add(time.Minute)}).Draw(t, "reinstall window")
	f.cluster.returned = f.cluster.claimed && !f.ReinstallUntil.IsZero()
	f.cluster.reinstalled, f.cluster.short = f.cluster.returned && !rarely("no finalizer yet"), rapid.Bool().Draw(t, "short")
	f.cluster.available = f.cluster.replaced && rapid.Bool().Draw(t, "available")
	f.unrouted = rapid.Bool().Draw(t, "unrouted")
	f.GetsNewWork = !f.unrouted && rarely("gets new work")
	f.cluster.controllerWaits = f.cluster.terminating && rapid.Bool().Draw(t, "controller waits")
	f.cluster.takeoverDue = f.cluster.controllerWaits && rapid.Bool().Draw(t, "takeover due")
	f.Phase = rapid.SampledFrom([]Phase{Pending, Standby, Launched, Retiring, Removing, Removed}).Draw(t, "phase")
	f.Manual, f.KeepVersion = rarely("manual"), rarely("keep version")
	if f.Phase == Removing || f.Phase == Removed {
		f.Ending = rapid.SampledFrom([]Ending{Drained, Superseded, Stopped, Deleted}).Draw(t, "ending")
		if rapid.Bool().Draw(t, "version deleted") {
			f.VersionDeletedAt, f.DeploymentChecked = f.now.Add(-time.Minute), rapid.Bool().Draw(t, "deployment checked")
		}
	}
	return f
}

func TestNoFactsLeadToAStepThatLosesRunsOrHangsADeletion(t *testing.T) {
	seen := map[step]bool{}
	rapid.Check(t, func(t *rapid.T) {
		for range 200 {
			f := anyFacts(t)
			c, s := f.cluster, next(f)
			seen[s] = true
			require.True(t, c.known || s == wait, "%q with no sight of the cluster", s)
			require.True(t, f.stored || slices.Contains([]step{wait, store, closeRecord}, s), "%q before the intent is stored", s)
			if f.stored && c.known && c.controllerWaits && !c.takeoverDue && c.scaled && !c.namespaceGone && f.Ending == "" {
				require.Contains(t, []step{standBy, end}, s, "its pollers hang the controller")
			}
			switch s {
			case launch:
				require.False(t, c.controllerWaits || c.available || c.deleted || c.namespaceGone || f.Manual || f.order == ActionStop)
				require.True(t, !c.oldWorkers || c.handOver)
				require.True(t, c.reinstalled || !c.replaced)
				require.True(t, c.reinstalled || !f.Spare || f.runs.open || f.GetsNewWork, "a worker starts after an uninstall that was meant")
			case standBy:
				require.False(t, f.Phase == Launched && c.takeoverDue, "it stops for an uninstall that is taken over")
			case restoreRouting:
				require.True(t, c.reinstalled && !c.terminating && f.Ending == "", "the controller's last pass could undo it")
			case build:
				require.False(t, c.namespaceGone || c.deleted || f.order == ActionStop)
			case windDown:
				require.True(t, f.runs.settled || (f.Phase == Retiring && !f.runs.open && !f.runs.failed))
				require.True(t, f.unrouted || f.Phase == Retiring, "its version may be current")
				require.False(t, f.reserved(), "a reinstall may need it")
			case end:
				byPerson := f.order == ActionStop || c.deleted
				require.True(t, f.unrouted || byPerson || c.available || c.namespaceGone, "new work may be left with no workers")
				require.True(t, byPerson || c.namespaceGone || !f.reserved(), "a reinstall may need it")
				byAnother := byPerson || (c.available && ((f.polled && (f.replacementLasts || f.Phase != Launched)) || !f.needed()))
				require.True(t, byAnother || (f.runs.settled && (f.Phase != Launched || c.namespaceGone)))
			case deleteVersion, deleteDeployment:
				require.Equal(t, Removed, f.Phase)
				require.False(t, c.claimed || c.terminating || f.KeepVersion || (f.Ending == Drained && f.runs.open))
			case restart:
				require.True(t, !f.Ending.byPerson() || f.order == ActionLaunch, "a stopped lifeboat stays stopped")
			case closeRecord:
				require.True(t, !f.stored || f.Phase == Removed)
				require.True(t, !f.stored || !f.Ending.byPerson() || f.runs.settled || c.available, "it would be made again")
			}
		}
	})
	for _, s := range []step{store, build, launch, scaleUp, standBy, keepAccounts, readRouting, restoreRouting, windDown, end, remove, restart, deleteVersion, deleteDeployment, closeRecord} {
		assert.True(t, seen[s], "no facts led to %q", s)
	}
}

func TestTeardownHearsNoOnlyWhenALifeboatIsNotNeededOrCannotBe(t *testing.T) {
	seen := map[answer]bool{}
	rapid.Check(t, func(t *rapid.T) {
		for range 200 {
			f := anyFacts(t)
			a := f.keepsVersion()
			seen[a] = true
			switch a {
			case no:
				unneeded := f.runs.none || (!f.stored && !f.wanted)
				require.True(t, unneeded || f.refused || f.cluster.namespaceGone || f.Ending.byPerson(), "the version would be force-deleted")
				require.True(t, f.cluster.namespaceGone || !f.stored || f.Phase != Launched, "its lifeboat runs")
			case yes:
				require.True(t, f.stored && slices.Contains([]Phase{Standby, Launched, Retiring}, f.Phase))
				require.False(t, f.cluster.known && f.cluster.handOver && !f.refused && !f.awaitsHelm && next(f) == launch, "the old workers would go before the launch")
			}
		}
	})
	assert.Equal(t, map[answer]bool{yes: true, no: true, notYet: true}, seen)
}

func TestAZeroThatFollowsAFailedCountStartsItsSettlingAnew(t *testing.T) {
	var runs tally
	runs.note(0, false, time.Time{})
	runs.settled, runs.zero = true, pinned.Zero{}

	runs.note(0, true, time.Time{})
	assert.Equal(t, runFacts{failed: true}, runs.runFacts)
	runs.note(0, false, time.Time{})

	assert.Equal(t, runFacts{none: true}, runs.runFacts)
	assert.True(t, runs.zero.Pending())
}
