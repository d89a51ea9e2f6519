package rescue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

// maxFailureText bounds a worker's error message in a report.
const maxFailureText = 400

var errPaused = errors.New("it is paused, so its replay cannot be checked; unpause it, and run the command again")

// move takes one run to the destination.
type move struct {
	*execution
	*Entry
	// previous is the override to put back, and applied the one in force.
	previous, applied temporal.Override
	previousAuthor    string
	// untried are the activities that the destination has yet to show that it has.
	untried []*untriedActivity
	// departure completed its last task before the move.
	departure incident.Version
	// mustProve is set for a run whose replay at the destination is in doubt, and replayed once a worker there has completed a task of it.
	mustProve, replayed bool
	// harmed is set for a run that is worse off for the move, and cannot be put back.
	harmed bool
	// last is the latest description, and nil for a run that is gone.
	last *temporal.Execution
}

func (m *move) end(outcome Outcome, format string, args ...any) {
	m.Outcome, m.Detail = outcome, fmt.Sprintf(format, args...)
}

func (m *move) run(ctx context.Context) {
	var err error
	// The plan's view of a moved run will do: it is described again before anything is changed.
	ours := m.MovedEarlier
	if m.last = m.seen; !ours {
		m.last, ours, err = m.inspect(ctx, m.Entry)
	}
	switch {
	case err != nil && ctx.Err() != nil:
	case err != nil:
		m.end(Failed, "%v", err)
	case m.last == nil || !m.last.Open():
		m.closed()
	case !ours:
		m.KeepsOverride = false
		m.end(Untouched, "it is no longer pinned to %s", m.From)
	case !m.MovedEarlier && m.isGate(m.Run, m.last):
		m.end(Untouched, "it is %s", gateWording)
	case !m.MovedEarlier && m.last.Status == temporal.StatusPaused:
		m.end(Failed, "%v", errPaused)
	default:
		m.Run = m.last.Stranded()
		if err := m.apply(ctx); temporal.IsNotFound(err) {
			m.closed()
		} else if err != nil {
			m.giveUp(ctx, err)
		} else {
			m.follow(ctx)
		}
	}
}

func (m *move) closed() {
	m.KeepsOverride = false
	m.end(Closed, "it closed meanwhile")
}

// apply sets the override, unless an earlier rescue's will do.
func (m *move) apply(ctx context.Context) (err error) {
	m.applied, m.departure = m.last.Override, m.last.LastVersion
	if m.MovedEarlier && (m.InheritedFrom != "" || m.last.InTransition || m.last.Status != temporal.StatusRunning || Arrived(m.last, m.From)) {
		return nil
	}
	to, routes, err := m.router.destination(ctx, m.Run, m.last)
	if err != nil {
		return err
	}
	m.noteActivities(to, routes)
	// A probe would start a dormant run early, and it has no history that could fail.
	dormant, err := m.client.IsDormant(ctx, m.last)
	if m.mustProve = !dormant; err != nil || (m.MovedEarlier && to == m.applied) {
		return err
	}
	if !m.MovedEarlier && m.last.Override != (temporal.Override{}) {
		// It may be an earlier rescue's, which knows it by its author.
		origin, err := m.origins.Of(ctx, m.last)
		if err != nil {
			return err
		}
		m.previous, m.previousAuthor = m.last.Override, origin.Author
	}
	to.OneTime = to.Behavior == temporal.BehaviorPinned && m.oneTime.Load()
	m.applied, m.KeepsOverride = to, true // A call that fails may still take effect.
	err = m.setOverride(ctx)
	if to.OneTime && temporal.IsUnknownOverride(err) {
		m.oneTime.Store(false)
		m.applied.OneTime = false
		err = m.setOverride(ctx)
	}
	return err
}

// setOverride allows for workers that have only just started: a queue learns of a version a moment after the version lists the queue.
func (m *move) setOverride(ctx context.Context) error {
	const retries = 5
	for tries := 0; ; tries++ {
		err := m.client.SetOverride(ctx, m.Run, m.applied, m.author())
		if !temporal.IsNotInQueue(err) || tries == retries || !retry.Sleep(ctx, time.Second, nil) {
			return err
		}
	}
}

// follow waits for the run's first task at the destination, and acts on how that went.
func (m *move) follow(ctx context.Context) {
	resumed, err := m.watch(ctx)
	switch {
	case err != nil:
		m.giveUp(ctx, err)
	case resumed && m.last.Status == temporal.StatusFailed:
		m.KeepsOverride, m.harmed = false, true
		m.end(Failed, "the workflow failed at the destination; see its history, and reset it if the move is the cause")
	case resumed && !m.last.Open():
		m.KeepsOverride = false
		m.end(Resumed, "it has ended as %s", m.last.Status)
	case resumed:
		m.Outcome = Resumed
		m.clear(ctx)
	case m.last == nil || !m.last.Open():
		m.closed()
	case m.last.Override != m.applied:
		m.KeepsOverride = false
		m.end(Untouched, "someone else has changed its override")
	case m.mustProve && !m.replayed:
		m.giveUp(ctx, errPaused)
	case m.last.Status == temporal.StatusPaused:
		m.end(StillWaiting, "it is paused")
	case hasWorkflowTask(m.last):
		m.giveUp(ctx, unproven(m.wait, nil))
	case len(m.last.Waiting()) > 0:
		m.end(StillWaiting, "its activity waits for a free worker")
	case len(m.last.Tasks) > 0:
		m.end(StillWaiting, "its activity is under way, or waits for a retry")
	default:
		m.end(StillWaiting, "it resumes at its next event")
	}
}

// clear takes the override off a run that has resumed, unless the server has.
func (m *move) clear(ctx context.Context) {
	var err error
	if m.last.Override == m.applied {
		err = m.client.SetOverride(ctx, m.Run, temporal.Override{}, temporal.Identity)
	}
	if err == nil || temporal.IsNotFound(err) {
		m.KeepsOverride = false
	} else if ctx.Err() == nil {
		m.end(Failed, "it resumed, but its override was not cleared; run the command again: %v", err)
	}
}

// giveUp puts back a run that cannot run at the destination, or that this rescue moved and
// has not seen replay there. Any other run stays as it is, for the next rescue to find.
func (m *move) giveUp(ctx context.Context, cause error) {
	unfit := errors.As(cause, new(unfitError))
	switch {
	case !m.KeepsOverride && ctx.Err() != nil:
	case !m.KeepsOverride, unfit && m.InheritedFrom != "":
		m.end(Failed, "%v", cause)
	case unfit || (m.mustProve && !m.replayed && !m.MovedEarlier):
		how, back := m.putBack(context.WithoutCancel(ctx))
		m.end(Failed, "%v; %s", cause, how)
		m.harmed = !back && !m.MovedEarlier
	case ctx.Err() != nil:
		m.end(StillWaiting, "the rescue was interrupted, so the move is not confirmed")
	default:
		m.end(Failed, "the move is not confirmed; run the command again: %v", cause)
	}
}

// putBack undoes the override. It says how that went, and whether the run is now no worse off than before.
func (m *move) putBack(ctx context.Context) (how string, undone bool) {
	now, err := m.client.DescribeRun(ctx, m.WorkflowID, m.RunID)
	switch {
	case err != nil:
		return "it could not be put back: " + err.Error(), false
	case now == nil || !now.Open():
		m.KeepsOverride = false
		return "it has closed", true
	case now.InTransition:
		return "Temporal cannot take it back from " + Route{Version: now.Version}.Workers() + ": it resumes when compatible code is current on its queue", false
	case now.LastVersion != m.From && (!m.mustProve || now.LastVersion != m.departure):
		m.KeepsOverride = now.Override == m.applied
		return "it has completed a task there, which the old build may be unable to replay, so it stays", false
	case now.Override != m.applied:
		m.KeepsOverride = false
		return "it is not moved", true
	}
	back := m.previous
	if now.LastVersion != m.From && back == (temporal.Override{}) {
		back = temporal.Override{Behavior: temporal.BehaviorPinned, Version: m.From, OneTime: m.applied.OneTime}
	}
	err = m.client.SetOverride(ctx, m.Run, back, cmp.Or(m.previousAuthor, temporal.Identity))
	if err != nil && back != (temporal.Override{}) && now.LastVersion == m.From {
		// No override can name a deleted version, but without one the run is on it all the same.
		err = m.client.SetOverride(ctx, m.Run, temporal.Override{}, temporal.Identity)
	}
	if err != nil {
		return "it could not be put back: " + err.Error(), false
	}
	m.KeepsOverride = false
	return "it was put back on " + m.From.String(), true
}

// unfitError says that the destination's code cannot run the workflow.
type unfitError struct{ error }

func taskFails(failure string) error {
	return unfitError{fmt.Errorf("its workflow task fails at the destination (%s)", text.Truncate(failure, maxFailureText))}
}
