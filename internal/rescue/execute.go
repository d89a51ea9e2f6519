package rescue

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// Outcome is what became of one run.
type Outcome string

// The outcomes.
const (
	// Resumed means that a workflow task completed at the destination.
	Resumed Outcome = "resumed"
	// StillWaiting means that the run is moved, and has had no task to complete yet.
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
	x := &execution{Plan: p, wait: wait, done: done, proven: map[string]bool{}}
	planned := slices.Clone(p.Entries)
	for _, e := range planned {
		e.Outcome, e.KeepsOverride = Untouched, e.MovedEarlier
	}
	rest, err := x.canaries(ctx, planned)
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(parallelism)
	for _, e := range rest {
		group.Go(func() error {
			if ctx.Err() == nil && !x.hopeless() {
				x.rescue(ctx, e)
			}
			return nil
		})
	}
	_ = group.Wait()
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("stopped part way; run the same command again to finish: %w", context.Cause(ctx))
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

	mu               sync.Mutex
	failures, inARow int
	// proven holds the workflow types that have run at the destination.
	proven map[string]bool
}

// canaries moves one run at a time until each type has run at the destination, and returns the others.
func (x *execution) canaries(ctx context.Context, planned []*Entry) (rest []*Entry, err error) {
	needed := map[string]bool{}
	for _, e := range planned {
		needed[e.WorkflowType] = needed[e.WorkflowType] || e.Canary
		// A canary that closed meanwhile has proven nothing, so the next run stands in.
		standIn := needed[e.WorkflowType] && !x.proven[e.WorkflowType] && (e.seen == nil || x.canaryRank(e) > 0)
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
	return x.inARow >= maxFailuresInARow
}

func (x *execution) rescue(ctx context.Context, e *Entry) {
	m := &move{execution: x, Entry: e}
	m.run(ctx)
	x.record(m)
	m.freeHeirs(ctx, maxGenerations)
}

func (x *execution) record(m *move) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if m.inherited {
		x.Entries = append(x.Entries, m.Entry)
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
