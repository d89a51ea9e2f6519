package teardown

import (
	"context"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/lifeboat"
	"github.com/pinwatch/pinwatch/internal/reconcile"
)

// deploymentWork is all that runs under one key.
type deploymentWork struct {
	// lifeboats is used only by the key's passes. Engine.mu guards the rest.
	lifeboats *lifeboat.Group
	// jobs has more than one for twins, or for a deployment that was installed and deleted again.
	jobs []*job
	// These say that something has changed which they have yet to look at.
	jobsDue, lifeboatsDue bool
}

func (w *deploymentWork) makeAllDue() { w.jobsDue, w.lifeboatsDue = true, true }

// passOnChanges makes the lifeboats due if something has changed for them, and reports that.
func (w *deploymentWork) passOnChanges() bool {
	changed := w.lifeboatsDue
	if changed {
		w.lifeboats.MakeDue()
	}
	w.lifeboatsDue = false
	return changed
}

// reconcile is one pass over a deployment, most urgent first: what its lifeboats have to do in Kubernetes, its
// teardowns, and then one lifeboat's calls to Temporal. Nothing in it outlasts a TWD's hold timeout.
func (e *Engine) reconcile(ctx context.Context, key lifeboat.Key) (next time.Time) {
	boats, jobs := e.beginPass(key)
	if boats == nil {
		return time.Time{}
	}

	tendCtx, cancel := withDeadline(ctx, nextHoldTimeout(jobs))
	boats.Tend(tendCtx)
	cancel()

	var open []*job
	for _, j := range jobs {
		if ctx.Err() == nil && !time.Now().Before(j.nextPass) {
			j.othersHoldTimeout = nextHoldTimeout(slices.DeleteFunc(slices.Clone(jobs), func(other *job) bool { return other == j }))
			if closed := j.pass(ctx); closed {
				e.close(j)
				continue
			}
		}
		open = append(open, j)
		next = reconcile.Earliest(next, j.nextPass)
	}

	askCtx, cancel := withDeadline(ctx, nextHoldTimeout(open))
	defer cancel()
	callCtx, cancelCalls := e.runner.UntilWoken(askCtx, key)
	defer cancelCalls()
	boats.AskTemporal(askCtx, callCtx, next)

	e.endPass(key)
	return reconcile.Earliest(next, boats.NextPass())
}

// beginPass returns the key's work, with all due that a change concerns.
func (e *Engine) beginPass(key lifeboat.Key) (*lifeboat.Group, []*job) {
	e.mu.Lock()
	defer e.mu.Unlock()
	w := e.work[key]
	if w == nil {
		return nil, nil
	}
	w.passOnChanges()
	if w.jobsDue {
		for _, j := range w.jobs {
			j.nextPass = time.Now()
		}
	}
	w.jobsDue = false
	return w.lifeboats, slices.Clone(w.jobs)
}

// giveWay comes before each of a teardown's counts, of which a pass can have hundreds. It lets the lifeboats
// react to a change. Once a count has hung, it leaves the rest to a later pass if another teardown waits.
func (j *job) giveWay(ctx context.Context) error {
	j.e.mu.Lock()
	w := j.e.work[j.key]
	changed, othersWait := w.passOnChanges(), len(w.jobs) > 1
	j.e.mu.Unlock()
	if changed {
		j.lifeboats.Tend(ctx)
	}
	if j.countHung && othersWait {
		return errPostponed
	}
	return nil
}

// endPass forgets a key that has nothing left to do.
func (e *Engine) endPass(key lifeboat.Key) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if w := e.work[key]; len(w.jobs) == 0 && w.lifeboats.IsEmpty() && !w.lifeboatsDue {
		delete(e.work, key)
	}
}

// nextHoldTimeout returns the earliest one that its job has not had a pass since, or the zero time.
func nextHoldTimeout(jobs []*job) (earliest time.Time) {
	for _, j := range jobs {
		if f := j.facts(); f.Holding() && f.HoldUntil().After(j.passStarted) {
			earliest = reconcile.Earliest(earliest, f.HoldUntil())
		}
	}
	return earliest
}

// withDeadline takes the zero time for none.
func withDeadline(ctx context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	if deadline.IsZero() {
		return context.WithCancel(ctx)
	}
	return context.WithDeadline(ctx, deadline)
}
