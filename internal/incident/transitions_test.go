package incident

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// TestMain seeds the property tests. -rapid.seed=0 explores afresh.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "20260827"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

var epoch = time.Date(2026, 8, 27, 9, 0, 0, 0, time.UTC)

type step func(Incident, time.Time) Incident

func finding(kind Kind, count int64) Finding {
	return Finding{ID: "7f3a2c91d0", Kind: kind, Count: count}
}

func found(kind Kind, count int64) step {
	return func(i Incident, now time.Time) Incident { return i.Found(finding(kind, count), true, now) }
}

func glimpsed(kind Kind, count int64) step {
	return func(i Incident, now time.Time) Incident { return i.Found(finding(kind, count), false, now) }
}

func raised(force bool, count int64) step {
	return func(i Incident, now time.Time) Incident {
		f := finding(AtRisk, count)
		f.ForceDelete = force
		return i.Raised(f, now)
	}
}

func missed(m Miss) step {
	return func(i Incident, now time.Time) Incident {
		m.Started = now
		return i.Missed(m, now)
	}
}

func play(steps ...step) Incident {
	var i Incident
	for n, s := range steps {
		i = s(i, epoch.Add(time.Duration(n)*time.Minute))
	}
	return i
}

func changes(revisions []Revision) []Change {
	var all []Change
	for _, r := range revisions {
		all = append(all, r.Change)
	}
	return all
}

func TestOnlyMaterialChangesMakeRevisions(t *testing.T) {
	miss, settled := missed(Miss{}), missed(Miss{Settled: true})
	held := missed(Miss{Settled: true, TeardownOpen: true})
	deleted := func(count int64) step { return found(VersionDeleted, count) }
	for name, c := range map[string]struct {
		steps []step
		want  []Change
	}{
		"creeping growth is news when it has doubled": {[]step{deleted(6), deleted(9), deleted(11), deleted(12), deleted(23)}, []Change{Opened, Grew}},
		"a count that swings":                         {[]step{deleted(6), deleted(1), deleted(6)}, []Change{Opened}},
		"a kind that swings":                          {[]step{found(VersionUnserved, 6), deleted(6), found(VersionUnserved, 6), deleted(6)}, []Change{Opened, Worsened}},
		"misses must be in a row":                     {[]step{deleted(6), miss, glimpsed(VersionDeleted, 1), miss}, []Change{Opened}},
		"resolve and reopen":                          {[]step{deleted(6), miss, miss, miss, deleted(1), deleted(2)}, []Change{Opened, Resolved, Reopened, Grew}},
		"a drain ends in a force-delete":              {[]step{raised(false, 6), raised(true, 4), raised(false, 4), deleted(4)}, []Change{Opened, Worsened, Confirmed}},
		"a confirmation with twice the runs":          {[]step{raised(true, 6), deleted(12), deleted(12)}, []Change{Opened, Grew}},
		"a confirmation does not move the baseline":   {[]step{raised(true, 6), deleted(11), deleted(12)}, []Change{Opened, Confirmed, Grew}},
		"a teardown does not repeat a scan":           {[]step{found(VersionUnserved, 6), raised(true, 6)}, []Change{Opened}},
		"an open teardown holds it":                   {[]step{raised(true, 6), held, held, held, settled}, []Change{Opened}},
		"an unsettled version holds it":               {[]step{raised(true, 6), miss, miss, settled, miss, settled}, []Change{Opened}},
		"a settled version ends it":                   {[]step{raised(true, 6), settled, settled}, []Change{Opened, Resolved}},
		"a teardown's hold ends with its episode":     {[]step{raised(true, 6), settled, settled, deleted(1), miss, miss}, []Change{Opened, Resolved, Reopened, Resolved}},
		"nothing at risk":                             {[]step{raised(true, 0), miss, miss}, nil},
	} {
		assert.Equal(t, c.want, changes(play(c.steps...).History), name)
	}
}

func TestScanThatBeganBeforeTheLastSightingIsNoMiss(t *testing.T) {
	i := play(raised(true, 6)).Missed(Miss{Started: epoch.Add(-time.Second), Settled: true}, epoch.Add(time.Second))
	assert.Zero(t, i.Misses)
}

func TestScanKeepsWhatTheTeardownKnew(t *testing.T) {
	f := finding(AtRisk, 6)
	f.Object, f.Owner = &Object{Name: "crawler", DeletedAt: epoch}, OwnerController
	i := Incident{}.Raised(f, epoch).Found(finding(VersionDeleted, 6), true, epoch)
	assert.Equal(t, f.Object, i.Object)
	assert.Equal(t, OwnerController, i.Owner)
}

func TestAcknowledgementLapses(t *testing.T) {
	i := play(found(VersionDeleted, 6))
	i.Ack = &Ack{Revision: i.Revision, Until: epoch.Add(time.Hour)}
	assert.True(t, found(VersionDeleted, 11)(i, epoch).Acknowledged(epoch))
	assert.False(t, found(VersionDeleted, 12)(i, epoch).Acknowledged(epoch))
	assert.False(t, i.Acknowledged(epoch.Add(time.Hour)))
	assert.False(t, found(VersionDeleted, 6)(i.Resolve(epoch), epoch).Acknowledged(epoch))
}

func TestSinkTurnedOnLaterGetsOnlyWhatIsOpen(t *testing.T) {
	resolved := play(found(VersionDeleted, 6)).Resolve(epoch).Subscribe([]string{"slack"})
	assert.Empty(t, resolved.Undelivered("slack"))
	reopened := found(VersionDeleted, 6)(resolved, epoch).Subscribe([]string{"slack"})
	assert.Equal(t, []Change{Reopened}, changes(reopened.Undelivered("slack")))
}

func TestRebaseOntoTheSameProblemIsNoNews(t *testing.T) {
	stored := play(found(VersionDeleted, 3), found(VersionDeleted, 6)).Delivered("slack", Delivery{Revision: 2, Receipt: Receipt{Message: "1"}})
	joined := play(found(VersionDeleted, 7)).Subscribe([]string{"slack"}).Rebase(stored)
	assert.Empty(t, joined.News("slack"))
	assert.Equal(t, stored.Deliveries, joined.Deliveries)
	assert.EqualValues(t, 7, joined.Count)
}

func TestRunLogAcceptsEachRunOnceUpToTheLimit(t *testing.T) {
	runs := make([]Run, MaxLoggedRuns+50)
	for n := range runs {
		runs[n] = Run{WorkflowID: "same", RunID: fmt.Sprint(n)}
	}
	log := RunLog{}.Add(runs[:100])
	accept := log.Filter()
	var accepted []Run
	for _, run := range append(runs, runs...) {
		if accept(run) {
			accepted = append(accepted, run)
		}
	}
	assert.Equal(t, runs[100:MaxLoggedRuns], accepted)

	i := play(found(VersionDeleted, int64(len(runs))))
	assert.True(t, i.HasUnloggedRuns())
	i.Logged = log.Add(accepted)
	assert.False(t, i.HasUnloggedRuns())
}

func TestGistIgnoresFigures(t *testing.T) {
	assert.Equal(t, Gist("read tcp 10.0.0.1:51234: reset after 1m3.5s"), Gist("read tcp 10.0.0.2:40: reset after 900ms"))
	assert.NotEqual(t, Gist("connection refused"), Gist("access denied"))
}

var (
	anyKind  = rapid.SampledFrom([]Kind{VersionDeleted, VersionUnserved})
	anyCount = rapid.Int64Range(1, 40)
	anyStep  = rapid.Custom(func(t *rapid.T) step {
		switch rapid.IntRange(0, 5).Draw(t, "step") {
		case 0:
			return found(anyKind.Draw(t, "kind"), anyCount.Draw(t, "count"))
		case 1:
			return glimpsed(anyKind.Draw(t, "kind"), anyCount.Draw(t, "count"))
		case 2:
			return raised(rapid.Bool().Draw(t, "force"), anyCount.Draw(t, "count")-1)
		}
		return missed(Miss{TeardownOpen: rapid.IntRange(0, 4).Draw(t, "open") == 4, Settled: rapid.IntRange(0, 4).Draw(t, "settled") < 4})
	})
	anyIncident = rapid.Custom(func(t *rapid.T) Incident {
		return play(append([]step{found(VersionUnserved, 1)}, rapid.SliceOfN(anyStep, 0, 200).Draw(t, "steps")...)...)
	})
	later = epoch.Add(24 * time.Hour)
)

func encode(t require.TestingT, i Incident) string {
	encoded, err := json.Marshal(i)
	require.NoError(t, err)
	return string(encoded)
}

func TestPropertyTransitionsArePureAndRevisionsOnlyRise(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before := anyIncident.Draw(t, "incident")
		encoded := encode(t, before)
		s := anyStep.Draw(t, "step")
		after := s(before, later).Subscribe([]string{"log"})

		require.Equal(t, encoded, encode(t, before))
		require.NoError(t, after.Validate())
		require.Contains(t, []int{0, 1}, after.Revision-before.Revision)
		require.Equal(t, after.Open(), after.Latest().Change != Resolved)
		require.True(t, after.episode()[0].Change.Opens())
		if after.Revision > before.Revision {
			require.True(t, after.Differs(before))
		}
		var restored Incident
		require.NoError(t, json.Unmarshal([]byte(encoded), &restored))
		require.Equal(t, encode(t, s(before, later)), encode(t, s(restored, later)), "a restart changes nothing")
	})
}

func TestPropertyTheSameFindingAgainIsNeitherNewsNorAWrite(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := rapid.SampledFrom([]step{
			found(anyKind.Draw(t, "kind"), anyCount.Draw(t, "count")), raised(rapid.Bool().Draw(t, "force"), anyCount.Draw(t, "count")),
		}).Draw(t, "step")
		once := s(anyIncident.Draw(t, "incident"), later)
		require.True(t, once.Open())
		require.False(t, s(once, later.Add(time.Minute)).Differs(once))
	})
}

func TestPropertyAnIncompleteScanLowersNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before := anyIncident.Filter(Incident.Open).Draw(t, "incident")
		after := glimpsed(anyKind.Draw(t, "kind"), anyCount.Draw(t, "count"))(before, later)
		require.True(t, after.Open())
		require.GreaterOrEqual(t, after.Count, before.Count)
		require.GreaterOrEqual(t, severity(after.Kind, after.ForceDelete), severity(before.Kind, before.ForceDelete))
	})
}

func TestPropertyResolvingTakesTwoScansThatSpeakForIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		i := raised(true, 6)(anyIncident.Draw(t, "incident"), later)
		run := 0
		for run < 2 {
			require.True(t, i.Open())
			m := Miss{TeardownOpen: rapid.Bool().Draw(t, "open"), Settled: !rapid.Bool().Draw(t, "unsettled")}
			i = missed(m)(i, later)
			if run++; m.TeardownOpen || !m.Settled {
				run = 0
			}
		}
		require.False(t, i.Open())
	})
}

func TestPropertyRebaseLosesNoNewsAndReusesNoRevision(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		stored, mine := anyIncident.Draw(t, "stored"), anyIncident.Draw(t, "mine")
		stored = stored.Delivered("log", Delivery{Revision: rapid.IntRange(0, stored.Revision).Draw(t, "delivered")})
		joined := mine.Delivered("log", Delivery{}).Rebase(stored)

		require.NoError(t, joined.Validate())
		require.Equal(t, mine.Open(), joined.Open())
		require.Equal(t, stored.History, joined.History[:len(stored.History)])
		require.Subset(t, joined.Undelivered("log"), stored.Undelivered("log"))
		for n := 1; n < len(joined.History); n++ {
			require.Greater(t, joined.History[n].Number, joined.History[n-1].Number)
		}
	})
}

func TestALifeboatMakesAScansFindingNoNewsAndResolvesTheIncidentWhenItHasDrained(t *testing.T) {
	now := time.Now()
	starting := Lifeboat{State: LifeboatStarting, Launched: true}
	i := Incident{}.Raised(Finding{ID: "a", Kind: AtRisk, Count: 3, Lifeboat: starting}, now)

	i = i.Found(Finding{ID: "a", Kind: VersionDeleted, Count: 3}, true, now)
	assert.Equal(t, Confirmed, i.Latest().Change)
	superseded := Lifeboat{State: LifeboatRetired, Reason: LifeboatSuperseded}
	assert.False(t, i.WithLifeboat(superseded, now).Open(), "it retires only once the build is polled")
	assert.True(t, i.WithLifeboat(Lifeboat{State: LifeboatStopped, Reason: "Stopped"}, now).Open())
	again := i.WithLifeboat(superseded, now).Raised(Finding{ID: "a", Kind: AtRisk, Count: 3, Lifeboat: superseded}, now)
	assert.True(t, again.WithLifeboat(superseded, now).Open(), "a later deletion is not resolved by the same news")

	i = i.WithLifeboat(Lifeboat{State: LifeboatRetired, Reason: LifeboatDrained, Launched: true}, now)
	assert.False(t, i.Open())
}

func TestEachPhaseOfADeletionIsNewsOnceAndAScanThenOnlyConfirms(t *testing.T) {
	now := time.Now()
	in := func(phase Phase, workers ...Worker) *Situation {
		return &Situation{Phase: phase, ByController: true, Listed: true, Workers: workers}
	}
	up := Worker{Name: "crawler-v1", BuildID: "v1"}
	f := Finding{ID: "a", Kind: AtRisk, Version: Version{"prod/crawler", "v1"}, Count: 3, ForceDelete: true, Owner: OwnerController, Kubernetes: in(Deleting, up)}
	i := Incident{}.Raised(f, now)
	assert.False(t, i.Halted())

	unserved := Finding{ID: "a", Kind: VersionUnserved, Version: f.Version, Count: 3}
	assert.Equal(t, Worsened, i.Found(unserved, true, now).Latest().Change, "nobody has been told that the runs are stranded")

	for _, s := range []*Situation{in(Deleting, up), in(Deadlocked, up), in(Deadlocked, up), in(Stalled), in(Stalled), in(Gone), in(Gone), in(Live)} {
		i = i.Situated(s, now).Raised(f, now)
	}
	var phases []Phase
	for _, r := range i.Found(unserved, true, now).Subscribe([]string{"slack"}).News("slack")[1:] {
		phases = append(phases, r.Phase)
		_, logged := i.Audit(r)
		assert.False(t, logged)
	}
	assert.Equal(t, []Phase{Deadlocked, Stalled, Gone}, phases)
}
