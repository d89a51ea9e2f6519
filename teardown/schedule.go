package teardown

import (
	"context"
	"errors"
	"time"

	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// finalCheckTimeout is how long a pass may keep a TWD that is already overdue.
const finalCheckTimeout = 3 * time.Second

// errPostponed says that pinwatch's own deadline came before Temporal had its
// chance to answer. Nothing failed, and a later pass asks again.
var errPostponed = errors.New("postponed")

func postponed(callCtx context.Context, err error) bool {
	return err != nil && callCtx.Err() != nil && (!temporal.IsUnanswered(err) || errors.Is(context.Cause(callCtx), errPostponed))
}

// schedule is when a job does what.
type schedule struct {
	passStarted, nextPass time.Time
	// repeat asks for the next pass at once.
	repeat bool
	// countHung says that Temporal has left a count of this pass unanswered.
	countHung bool
	// othersHoldTimeout is the next of another TWD under the same key, which this pass must not outlast. It may be zero.
	othersHoldTimeout time.Time
	// due is when the next step that costs visibility calls may run, after so many attempts.
	due      time.Time
	attempts int
	// recountAt is when the audit is to be counted again, and wakeAt when this pass wants the next. Either may be zero.
	recountAt, wakeAt time.Time
}

// bounded returns a context for calls that must not keep a TWD past its hold timeout.
func (j *job) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if f := j.facts(); f.Holding() {
		return j.until(ctx, f.HoldUntil())
	}
	// Once the controller has deleted the Deployments, which a later one does at once, the runs have no workers until the takeover.
	if j.takingOver() && j.seen.Cluster.Known && (len(j.serving) == 0 || j.isNew()) {
		return context.WithDeadlineCause(ctx, j.passStarted.Add(finalCheckTimeout), errPostponed)
	}
	return j.until(ctx, time.Time{})
}

func (j *job) isNew() bool { return j.passStarted.Sub(j.created) < finalCheckTimeout }

// until bounds calls by a deadline, which may be zero, and by the other TWDs' hold timeouts.
func (j *job) until(ctx context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	deadline = reconcile.Earliest(deadline, j.othersHoldTimeout)
	if least := j.passStarted.Add(finalCheckTimeout); !deadline.IsZero() && deadline.Before(least) {
		deadline = least
	}
	return withDeadline(ctx, deadline)
}

// wakeBy brings the next pass forward to t, unless that is zero.
func (j *job) wakeBy(t time.Time) { j.wakeAt = reconcile.Earliest(j.wakeAt, t) }

// plannedPass is a retry interval away, or less to meet a deadline.
func (j *job) plannedPass() time.Time {
	if j.repeat {
		return time.Now()
	}
	next, deadlines := time.Now().Add(j.e.timing.Retry), []time.Time{j.wakeAt, j.recountAt}
	if j.presence == deletion.Held {
		deadlines = append(deadlines, j.rec.DrainUntil, j.facts().HoldUntil())
	}
	for _, deadline := range deadlines {
		if deadline.After(j.passStarted) {
			next = reconcile.Earliest(next, deadline)
		}
	}
	return next
}

// isDue spaces out attempts that cost visibility calls: it reports whether to
// make one now, and if so doubles the time to the next.
func (j *job) isDue() bool {
	if time.Now().Before(j.due) {
		return false
	}
	j.due = time.Now().Add(retry.Backoff{First: j.e.timing.Retry, Max: j.e.timing.MaxBackoff}.Delay(j.attempts))
	j.attempts++
	return true
}
