package teardown

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pinwatch/pinwatch/internal/lifeboat"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/retry"
)

// deploymentWork is all that runs under one key.
type deploymentWork struct {
	// lifeboats is used only by the key's passes, and never under Engine.mu.
	lifeboats *lifeboat.Group
	// lifeboatsDue says that something has changed which they have yet to look at.
	lifeboatsDue retry.Wake

	// Engine.mu guards these. jobs has more than one for twins, or for a deployment that was installed and deleted again.
	jobs    []*job
	jobsDue bool
	// closedTwins have closed, but still count for the twins that were deleted with them.
	closedTwins []*job
}

func (w *deploymentWork) makeAllDue() {
	w.jobsDue = true
	w.lifeboatsDue.Signal()
}

// reconcile is one pass over a deployment, most urgent first: what its lifeboats have to do in Kubernetes, its
// teardowns, and then one lifeboat's calls to Temporal. Nothing in it outlasts a TWD's hold timeout.
func (e *Engine) reconcile(ctx context.Context, key lifeboat.Key) (next time.Time) {
	w, jobs := e.beginPass(key)
	if w == nil {
		return time.Time{}
	}

	tendCtx, cancel := withDeadline(ctx, nextHoldTimeout(jobs))
	defer cancel()
	var open []*job
	w.tendWhile(tendCtx, func() { open = e.passJobs(ctx, jobs) })
	for _, j := range open {
		next = reconcile.Earliest(next, j.nextPass)
	}

	askCtx, cancel := withDeadline(ctx, nextHoldTimeout(open))
	defer cancel()
	callCtx, cancelCalls := e.runner.UntilWoken(askCtx, key)
	defer cancelCalls()
	w.lifeboats.AskTemporal(askCtx, callCtx, next)

	if w.lifeboats.IsEmpty() {
		e.forgetIfIdle(key)
	}
	return reconcile.Earliest(next, w.lifeboats.NextPass())
}

// beginPass returns the key's work, or nil, with the jobs due if a change concerns them.
func (e *Engine) beginPass(key lifeboat.Key) (*deploymentWork, []*job) {
	e.mu.Lock()
	defer e.mu.Unlock()
	w := e.work[key]
	if w == nil {
		return nil, nil
	}
	if w.jobsDue {
		for _, j := range w.jobs {
			j.nextPass = time.Now()
		}
	}
	w.jobsDue = false
	return w, slices.Clone(w.jobs)
}

// tendWhile tends the lifeboats before the teardowns run, and again whenever they are due until those have. A teardown
// can spend minutes on Temporal and its rate limit, and a launch needs neither.
func (w *deploymentWork) tendWhile(ctx context.Context, teardowns func()) {
	select {
	case <-w.lifeboatsDue:
		w.lifeboats.MakeDue()
	default:
	}
	w.lifeboats.Tend(ctx)

	done := make(chan struct{})
	var tending sync.WaitGroup
	tending.Go(func() {
		for {
			var due <-chan time.Time
			if next := w.lifeboats.NextTending(); !next.IsZero() && ctx.Err() == nil {
				due = time.After(time.Until(next))
			}
			select {
			case <-w.lifeboatsDue:
				w.lifeboats.MakeDue()
			case <-w.lifeboats.Replanned:
				continue
			case <-due:
			case <-done:
				return
			}
			w.lifeboats.Tend(ctx)
		}
	})
	teardowns()
	close(done)
	tending.Wait()
}

// passJobs gives a pass to each job that is due, and returns those that are still open.
func (e *Engine) passJobs(ctx context.Context, jobs []*job) (open []*job) {
	for _, j := range jobs {
		if ctx.Err() == nil && !time.Now().Before(j.nextPass) {
			j.othersHoldTimeout = nextHoldTimeout(slices.DeleteFunc(slices.Clone(jobs), func(other *job) bool { return other == j }))
			if closed := j.pass(ctx); closed {
				e.close(j)
				continue
			}
		}
		open = append(open, j)
	}
	return open
}

// mustGiveWay leaves the rest of a teardown's counts to a later pass if one has hung and another teardown waits.
func (j *job) mustGiveWay() bool { return j.countHung && j.e.sharesKey(j) }

// forgetIfIdle is for a key that has no lifeboats.
func (e *Engine) forgetIfIdle(key lifeboat.Key) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if w := e.work[key]; len(w.jobs) == 0 && len(w.lifeboatsDue) == 0 {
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
