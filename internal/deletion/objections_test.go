package deletion

import (
	"go/build"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// cause is something in the world that must stop a teardown.
type cause struct {
	name    string
	reason  Reason
	audited bool
	arise   func(*Facts)
}

func twin(t TWD) func(*Facts) {
	return func(f *Facts) { f.Cluster.Twins = append(f.Cluster.Twins, t) }
}

// causes are in the order of their rank.
var causes = []cause{
	{"record deleted", Abandoned, false, func(f *Facts) { f.RecordDeleted = true }},
	{"credentials lapsed", NoCredentials, false, func(f *Facts) { f.CredentialsLapsed = true }},
	{"live twin", Claimed, false, twin(TWD{Live: true})},
	{"migration", Migrating, false, func(f *Facts) { f.Cluster.Own.Migrating = true }},
	{"unsafe name", UnsafeName, false, func(f *Facts) { f.UnsafeName = true }},
	{"a later deletion after a takeover", Claimed, false, func(f *Facts) { f.TakenOver, f.TakeoverDone = true, true; twin(TWD{Controllers: true})(f) }},
	{"controller's", Controller, true, func(f *Facts) { f.Cluster.Own.Controllers = true }},
	{"controller's twin", Controller, true, twin(TWD{Controllers: true})},
	{"observe mode", ObserveMode, true, func(f *Facts) { f.ObserveMode = true }},
	{"no finalizer", NoFinalizer, true, func(f *Facts) { f.Starting, f.Presence = true, Terminating }},
	{"annotation", Annotated, true, func(f *Facts) { f.Cluster.Own.Annotated = true }},
	{"orphan finalizer", Orphaned, true, func(f *Facts) { f.Cluster.Own.Orphaning = true }},
	{"annotated twin", Claimed, false, twin(TWD{Annotated: true})},
	{"orphaning twin", Claimed, false, twin(TWD{Orphaning: true})},
	{"release", Released, true, func(f *Facts) { f.Cluster.Released = true }},
	{"twin with a longer drain", Claimed, false, func(f *Facts) { f.Begun = false; twin(TWD{DrainsLonger: true})(f) }},
	{"no connection", NoConnection, true, func(f *Facts) { f.Cluster.NoConnection = true }},
	{"another tenant's name", ForeignName, true, func(f *Facts) { f.Cluster.ForeignName = true }},
	{"CRD deleted", CRDDeleted, true, func(f *Facts) { f.Cluster.CRDDeleting, f.Presence = true, min(f.Presence, Terminating) }},
	{"orphaned workers", Orphaned, true, func(f *Facts) { f.Cluster.OrphanedWorkers = true }},
	{"only lifeboats' versions left", Lifeboat, false, func(f *Facts) { f.RoutingFinal, f.Checked, f.Temporal.AllSheltered = true, true, true }},
	{"only versions with activities left", ActivitiesPending, false, func(f *Facts) { f.RoutingFinal, f.Checked, f.Temporal.AllKept = true, true, true }},
	{"routed again", InUse, false, func(f *Facts) { f.RoutingFinal, f.Temporal.HasCurrent = true, true }},
	{"manager taken", InUse, false, func(f *Facts) { f.Cleared, f.NoManagers, f.Temporal.Manager = true, false, SomeoneElse }},
	{"routed during an outage", InUse, false, func(f *Facts) {
		f.Presence, f.ReleasedAt, f.NoManagers = max(f.Presence, Terminating), f.Now.Add(-modelPollers), false
		f.Temporal.Manager, f.Temporal.HasCurrent, f.Temporal.RoutingChanged = SomeoneElse, true, f.Now
	}},
	{"still polled", InUse, false, func(f *Facts) {
		f.Presence, f.ReleasedAt, f.Temporal.Polled = max(f.Presence, Terminating), f.Now.Add(-modelPollers), true
	}},
}

// free is a deletion that nothing objects to.
func free() Facts {
	return Facts{
		Progress: Progress{DrainUntil: epoch}, Now: epoch, HoldTimeout: modelHold, PollerTimeout: modelPollers,
		Cluster: Cluster{Known: true}, Temporal: Temporal{Known: true, Exists: true, HasVersions: true}, Tried: map[Step]bool{},
	}
}

func TestEveryRowOfTheTableHasACauseThatItAloneNames(t *testing.T) {
	require.Empty(t, free().Objection())
	reached := map[int]bool{}
	for _, c := range causes {
		f := free()
		c.arise(&f)
		assert.Equal(t, c.reason, f.Objection(), c.name)
		assert.Equal(t, c.audited, c.reason.Audited(), c.name)
		assert.NotEmpty(t, c.reason.Wording(), c.name)
		reached[slices.IndexFunc(objections, func(o objection) bool { return o.holds(f) })] = true
	}
	for i, o := range objections {
		assert.True(t, reached[i], "no cause reaches row %d, %s", i, o.reason)
		assert.Equal(t, o.reason.row().audited, o.audited, "the rows of %s differ, and only the reason is stored", o.reason)
	}
}

func TestOfSeveralCausesTheFirstWins(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		picked := rapid.SliceOfN(rapid.IntRange(0, len(causes)-1), 1, 4).Draw(t, "causes")
		f := free()
		for _, i := range picked {
			causes[i].arise(&f)
		}
		require.Equal(t, causes[slices.Min(picked)].reason, f.Objection())
	})
}

func TestNoCauseLetsADeploymentBeChangedInAnyPhase(t *testing.T) {
	for _, c := range causes {
		t.Run(c.name, func(t *testing.T) {
			rapid.Check(t, func(t *rapid.T) {
				f := anyFacts(t)
				f.Temporal.Known, f.Temporal.Exists = true, true
				c.arise(&f)
				for _, s := range pass(t, &f) {
					require.NotContains(t, changing, s)
				}
				require.True(t, f.Phase().Ended())
			})
		})
	}
}

func TestAuditedCausesAreCountedBeforeTheTWDIsReleased(t *testing.T) {
	for _, c := range causes {
		f := free()
		f.FormerChecked = true
		c.arise(&f)
		steps := pass(t, &f)
		// A teardown that is given up is counted too, if pinwatch is about to let the TWD go.
		if c.audited || f.Phase() == Failed {
			assert.Equal(t, CheckPinned, steps[0], c.name)
		} else {
			assert.NotContains(t, steps, CheckPinned, c.name)
		}
		assert.Equal(t, f.Holding(), slices.Contains(steps, ReleaseTWD), c.name)
	}
}

func TestATeardownThatHasEndedKeepsItsReason(t *testing.T) {
	for _, c := range causes {
		audit, completed := free(), free()
		audit.Skip, completed.Completed = Released, true
		c.arise(&audit)
		c.arise(&completed)
		givesUp := c.reason == Abandoned || c.reason == NoCredentials
		assert.Equal(t, givesUp || c.name == "live twin" || c.name == "migration", audit.Objection() != "", c.name)
		assert.Equal(t, givesUp, completed.Objection() != "", c.name)
	}
}

func TestAReasonOfALaterReleaseIsAudited(t *testing.T) {
	assert.Equal(t, Auditing, Progress{Skip: "NotYetInvented"}.Phase())
}

func TestPhasesFollowTheRecord(t *testing.T) {
	for phase, records := range map[Phase][]Progress{
		TakingOver:      {{Takeover: true}, {Takeover: true, Begun: true}},
		Pending:         {{}, {Takeover: true, TakenOver: true}},
		ClearingRouting: {{Begun: true}},
		Draining:        {{Begun: true, Cleared: true}},
		Deleting:        {{Begun: true, Cleared: true, Drained: true}, {Begun: true, Cleared: true, ReleasedAt: time.Unix(1, 0)}},
		Completed:       {{Completed: true}},
		Auditing:        {{Skip: Controller}},
		Skipped:         {{Skip: Controller, Checked: true}, {Skip: Claimed}},
		Failed:          {{Skip: Abandoned, Completed: true}, {Skip: NoCredentials}},
	} {
		for _, p := range records {
			assert.Equal(t, phase, p.Phase(), "%+v", p)
		}
	}
}

func TestThePackageImportsNoClient(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	require.NoError(t, err)
	assert.Subset(t, []string{"errors", "slices", "time", "github.com/pinwatch/pinwatch/internal/incident"}, pkg.Imports)
}
