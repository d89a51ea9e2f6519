package deletion

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const modelSettling = 5 * time.Second

// world is a model of the cluster, Temporal and the ledger around one teardown.
type world struct {
	t                                *rapid.T
	now, drainUntil, podsStopped     time.Time
	presence                         Presence
	foreignFinalizer, claimed, inUse bool
	// survivors says that workers other than the TWD's poll as its current version, and theirRouting that someone else has set the routing.
	survivors, theirRouting bool
	// sheltered says that the version has a lifeboat, and activities that its runs have pending ones.
	sheltered, activities               bool
	deployment                          Temporal
	temporalDown, clusterDown, noLedger bool
	// lasting are the causes to object that have arisen and stay.
	lasting []cause
	// reported says that evidence was written, and handedOver that the teardown has let go of the routing.
	reported, handedOver bool
	progress             Progress
	stored               *Progress
	closed               bool
	recountAt            time.Time
}

func (w *world) polled() bool {
	return w.claimed || w.inUse || w.survivors || w.presence != Gone || w.now.Before(w.podsStopped.Add(5*time.Minute))
}

func (w *world) save() {
	if stored := w.progress; !w.noLedger && !w.clusterDown {
		w.stored = &stored
	}
}

func (w *world) remove() { w.presence, w.podsStopped = Gone, w.now }

func (w *world) observe(f *Facts) {
	f.Progress, f.Now, f.Presence, f.IntentStored = w.progress, w.now, w.presence, w.stored != nil && w.stored.Begun
	f.Cluster, f.Temporal, f.HasIncidents, f.RecountAt = Cluster{Known: !w.clusterDown}, Temporal{Polled: f.Temporal.Polled, Kept: f.Temporal.Kept}, w.reported, w.recountAt
	if !w.clusterDown {
		for _, c := range w.lasting {
			c.arise(f)
		}
		if w.claimed {
			twin(TWD{Live: true})(f)
		}
	}
	if last := f.Temporal; !w.temporalDown {
		f.Temporal = w.deployment
		f.Temporal.Polled = last.Polled || (f.NeedsPollers() && w.polled())
		f.Temporal.Kept, f.Temporal.AllSheltered = last.Kept, w.sheltered && w.deployment.HasVersions
		f.Temporal.AllKept, f.Temporal.OnlyFormerRouting = (w.sheltered || w.activities) && w.deployment.HasVersions, !w.theirRouting
	}
	f.Progress = Advance(*f)
	w.progress = f.Progress
}

// pass takes at most limit steps, as a process that is killed would.
func (w *world) pass(limit int) {
	f := Facts{HoldTimeout: modelHold, PollerTimeout: modelPollers, Tried: map[Step]bool{}}
	for range limit {
		w.observe(&f)
		s := Next(f)
		if s == Wait {
			w.save()
			return
		}
		f.Tried[s] = true
		if slices.Contains(changing, s) {
			require.False(w.t, w.claimed || len(w.lasting) > 0, "%q despite an objection", s)
			if w.handedOver && s != DeleteVersions && s != DeleteDeployment {
				require.True(w.t, s == RestoreCurrent || s == SetUnversioned, "%q after the hand-over", s)
				require.Equal(w.t, s == RestoreCurrent, w.survivors, "%q after the hand-over", s)
				require.False(w.t, w.theirRouting, "%q over someone else's routing", s)
			}
		}
		if w.apply(s, &f); w.closed {
			return
		}
	}
	if w.stored != nil { // A restart. With no record, a TWD that is not held is only audited.
		w.progress = *w.stored
	} else if w.progress = (Progress{DrainUntil: w.drainUntil}); w.presence != Held {
		w.progress.Skip = NoFinalizer
	}
}

func (w *world) apply(s Step, f *Facts) {
	p, d := &w.progress, &w.deployment
	switch s {
	case RecordIntent:
		if !p.Begun {
			p.Begun, p.MayManage = true, true
			if d.HasCurrent {
				p.FormerCurrent = "v1"
			}
		}
		w.save()
	case TakeManager:
		d.Manager = Pinwatch
	case ClearRamp:
		d.Ramping, d.RoutingChanged = false, w.now
	case SetUnversioned:
		d.HasCurrent, d.RoutingChanged, w.theirRouting = false, w.now, false
	case WatchSurvivors:
		f.Survivors = Survivors{Known: true, Current: w.survivors, Stay: w.survivors && w.now.Sub(p.ReleasedAt) > modelPollers}
	case RestoreCurrent:
		p.Restored = true
		if w.save(); !w.noLedger {
			d.HasCurrent, d.RoutingChanged = true, w.now
		}
	case AnnounceRestore:
		p.RestoreAnnounced = true
	case CheckFormer:
		p.FormerChecked = true
	case Drain:
		w.reported = true
	case CheckPinned:
		w.reported, p.Checked, w.recountAt = true, !w.temporalDown, w.now.Add(modelSettling)
	case Recount:
		require.False(w.t, w.now.Before(w.recountAt), "counted again before visibility had settled")
		w.recountAt = time.Time{}
	case DeleteVersions:
		w.reported, p.Checked, p.Drained = true, true, true
		kept := w.sheltered || w.activities
		f.Temporal.Polled, f.Temporal.Kept = w.polled() && !kept, kept
		d.HasVersions = f.Temporal.Polled || kept
	case DeleteDeployment:
		*d = Temporal{Known: true}
	case ReleaseTWD:
		require.True(w.t, w.reported || p.Completed || (p.Skip != "" && !p.Skip.Audited()), "the TWD went with no evidence")
		if w.save(); w.clusterDown {
			return
		}
		if w.presence = Terminating; !w.foreignFinalizer {
			w.remove()
		}
	case ClearManager:
		w.save()
		d.Manager, w.handedOver = Nobody, w.handedOver || (p.RoutingFinal && w.stored != nil && w.stored.RoutingFinal)
	case WatchWorkers:
		p.WorkersKnown = !w.polled()
	case Announce:
		p.Announced = true
	case CloseRecord:
		require.True(w.t, w.recountAt.IsZero() || !p.Skip.Audited() || w.claimed, "the audit was closed on its first count")
		w.closed = !w.noLedger
	case Wait:
	}
}

// clusterCauses are those that need nothing but an object in the cluster.
var clusterCauses = slices.DeleteFunc(slices.Clone(causes), func(c cause) bool {
	f := free()
	f.Begun, f.Presence = true, Gone
	c.arise(&f)
	ownFactsOnly := f.Begun && f.Presence == Gone && !f.TakenOver && !f.ObserveMode && !f.Claimed()
	return !ownFactsOnly || slices.Contains([]Reason{Abandoned, NoCredentials, UnsafeName, Lifeboat, ActivitiesPending, InUse}, c.reason)
})

// disturb makes one thing happen that pinwatch does not control.
func (w *world) disturb() {
	switch d := &w.deployment; rapid.IntRange(0, 14).Draw(w.t, "event") {
	case 0:
		w.temporalDown = !w.temporalDown
	case 1:
		w.clusterDown = !w.clusterDown
	case 2:
		w.noLedger = !w.noLedger
	case 3:
		w.claimed = !w.claimed
	case 4: // Another cluster's controller promotes, as soon as it may.
		if d.Manager == Nobody && d.HasVersions {
			w.inUse, d.Manager, d.HasCurrent, d.RoutingChanged = true, SomeoneElse, true, w.now.Add(time.Second)
			w.theirRouting = true
		}
	case 5: // A person removes the finalizers.
		if w.presence != Gone {
			w.remove()
		}
	case 6:
		w.sheltered = !w.sheltered
	case 7:
		w.activities = !w.activities
	case 8:
		w.survivors = false
	case 9:
		w.lasting = append(w.lasting, rapid.SampledFrom(clusterCauses).Draw(w.t, "cause"))
	}
}

func TestEveryTeardownEndsAndLeavesNothingHeld(t *testing.T) {
	ends, restored := map[Reason]int{}, 0
	rapid.Check(t, func(t *rapid.T) {
		w := &world{t: t, now: epoch, deployment: anyDeployment(t), foreignFinalizer: rapid.Bool().Draw(t, "foreign")}
		if w.deployment.Manager == Pinwatch {
			w.deployment.Manager = Nobody // Nobody else uses the name.
		}
		w.survivors = w.deployment.HasVersions && rapid.Bool().Draw(t, "survivors")
		w.drainUntil = epoch.Add(time.Duration(rapid.IntRange(0, 2).Draw(t, "drain")) * 5 * time.Minute)
		w.progress.DrainUntil = w.drainUntil
		const undisturbed = 100
		for range rapid.IntRange(0, 30).Draw(t, "rounds") {
			w.disturb()
			limit := rapid.SampledFrom([]int{undisturbed, undisturbed, 1, 2, 3, 5, 7}).Draw(t, "steps")
			if !w.closed {
				w.pass(limit)
			}
			if limit == undisturbed && !w.clusterDown && !w.now.Before(w.drainUntil.Add(modelHold)) {
				require.NotEqual(t, Held, w.presence, "held past the hold timeout")
			}
			w.now = w.now.Add(time.Duration(rapid.IntRange(0, 4).Draw(t, "minutes")) * time.Minute)
		}

		w.temporalDown, w.clusterDown, w.noLedger = false, false, false
		for round := 0; round < 60 && !w.closed; round++ {
			if w.presence == Terminating {
				w.remove()
			}
			if d := &w.deployment; w.claimed && d.Exists && d.Manager != Pinwatch {
				d.HasCurrent = true // The claimant's controller.
			}
			w.pass(undisturbed)
			w.now = w.now.Add(time.Minute)
		}
		require.True(t, w.closed, "never ended: %+v", w.progress)
		require.Equal(t, Gone, w.presence)
		if w.deployment.Exists {
			require.NotEqual(t, Pinwatch, w.deployment.Manager)
			require.NotEmpty(t, w.progress.Skip, "the deployment is left for no reason")
		}
		if p := w.progress; w.survivors && p.FormerCurrent != "" && slices.Contains([]Reason{InUse, Lifeboat, ActivitiesPending}, p.Skip) {
			require.True(t, w.deployment.HasCurrent, "the survivors get no new work")
			restored++
		}
		ends[w.progress.Skip]++
	})
	require.Positive(t, restored, "no teardown ended with survivors")
	for _, c := range append([]cause{{}, {reason: InUse}, {reason: Lifeboat}, {reason: ActivitiesPending}, {reason: NoFinalizer}}, clusterCauses...) {
		require.Positive(t, ends[c.reason], "no teardown ended with the reason %q", c.reason)
	}
}
