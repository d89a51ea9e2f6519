package rescue

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pinwatch/pinwatch/internal/reconcile"
)

// Outcome is what became of one run.
type Outcome string

// The outcomes.
const (
	// Resumed means that a workflow task completed at the destination.
	Resumed Outcome = "resumed"
	// StillWaiting means that the run is moved and replays there, but has had no task of its own to complete yet.
	StillWaiting Outcome = "waiting"
	// Closed means that the run ended before it needed the move.
	Closed Outcome = "closed"
	// Failed means that the run could not be moved, or does not run at the destination.
	Failed Outcome = "failed"
	// Untouched means that the rescue stopped first, or that someone else moved the run.
	Untouched Outcome = "untouched"
)

// maxFailuresInARow stops a rescue whose destination or server has gone bad.
const maxFailuresInARow = 10

// Execute carries the plan out, and sets each entry's outcome. It gives a run
// up to wait to resume, and calls done, one call at a time, as each is settled.
// Runs that inherited an override are added to the entries. The error is nil
// only if no run failed and none was left out.
func (p *Plan) Execute(ctx context.Context, wait time.Duration, done func(*Entry)) error {
	x := &execution{Plan: p, wait: wait, done: done, proven: map[string]bool{}, claimed: map[string]bool{}}
	planned := slices.Clone(p.Entries)
	for _, e := range planned {
		e.Outcome, e.KeepsOverride = Untouched, e.MovedEarlier
		x.claim(e.RunID)
	}
	oneTime, err := p.client.MayHaveOneTimeOverrides(ctx)
	if err != nil {
		return err
	}
	x.oneTime.Store(oneTime)
	rest, err := x.canaries(ctx, planned)
	if err != nil {
		return err
	}
	atOnce := parallelism
	if p.irreversible() {
		atOnce = 1
	}
	reconcile.Each(rest, atOnce, func(e *Entry) {
		if ctx.Err() == nil && !x.hopeless() {
			x.rescue(ctx, e)
		}
	})
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("stopped part way; run the same command again to finish: %w", context.Cause(ctx))
	case x.harmed != nil:
		return fmt.Errorf("stopped at workflow %q: %s", x.harmed.WorkflowID, x.harmed.Detail)
	case x.hopeless():
		return fmt.Errorf("stopped after %d runs failed in a row", maxFailuresInARow)
	case x.failures > 0:
		return fmt.Errorf("%d of %d runs failed", x.failures, len(p.Entries))
	}
	return nil
}

type execution struct {
	*Plan
	wait time.Duration
	done func(*Entry)
	// oneTime is set unless the server is known to lack one-time overrides.
	oneTime atomic.Bool
	// triedActivities holds the activity types that a worker at the destination has taken.
	triedActivities sync.Map

	mu               sync.Mutex
	failures, inARow int
	// proven holds the workflow types that have run at the destination.
	proven map[string]bool
	// claimed holds the IDs of the runs that are planned or in hand.
	claimed map[string]bool
	// harmed is a run that could not be put back. No other is put at that risk.
	harmed *Entry
}

// canaries moves one run at a time until each type has run at the destination, and returns the others.
func (x *execution) canaries(ctx context.Context, planned []*Entry) (rest []*Entry, err error) {
	needed := map[string]bool{}
	for _, e := range planned {
		needed[e.WorkflowType] = needed[e.WorkflowType] || e.Canary
		// A canary that closed meanwhile has proven nothing, so the next run stands in.
		standIn := needed[e.WorkflowType] && !x.proven[e.WorkflowType] && (e.seen == nil || x.canaryRank(e) != noCanary)
		if !e.Canary && !standIn {
			rest = append(rest, e)
			continue
		}
		e.Canary = true
		if x.rescue(ctx, e); e.Outcome == Failed {
			return nil, fmt.Errorf("stopped at the canary, workflow %q: %s", e.WorkflowID, e.Detail)
		} else if ctx.Err() != nil {
			return nil, fmt.Errorf("stopped at the canary; run the same command again: %w", context.Cause(ctx))
		}
	}
	return rest, nil
}

func (x *execution) hopeless() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.harmed != nil || x.inARow >= maxFailuresInARow
}

func (x *execution) rescue(ctx context.Context, e *Entry) {
	m := &move{execution: x, Entry: e}
	m.run(ctx)
	x.record(m)
	m.freeHeirs(ctx, maxGenerations)
}

// claim reports whether a run is nobody else's to follow.
func (x *execution) claim(runID string) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	free := !x.claimed[runID]
	x.claimed[runID] = true
	return free
}

func (x *execution) isClaimed(runID string) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.claimed[runID]
}

// add records a run that was not in the plan.
func (x *execution) add(m *move) {
	x.mu.Lock()
	x.Entries = append(x.Entries, m.Entry)
	x.mu.Unlock()
	x.record(m)
}

func (x *execution) record(m *move) {
	m.OneTime = m.KeepsOverride && m.applied.OneTime
	if m.InheritedFrom != "" {
		m.Detail = strings.TrimSuffix("it inherited the override of "+m.InheritedFrom+"; "+m.Detail, "; ")
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if m.harmed && x.harmed == nil {
		x.harmed = m.Entry
	}
	x.proven[m.WorkflowType] = x.proven[m.WorkflowType] || m.replayed
	if m.Outcome == Failed {
		x.failures++
		x.inARow++
	} else if x.inARow < maxFailuresInARow {
		x.inARow = 0
	}
	x.done(m.Entry)
}
