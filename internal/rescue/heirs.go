package rescue

import (
	"context"
	"fmt"
	"slices"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// A run hands a pinned override to the children and successors that it starts. They are its heirs.

// maxGenerations bounds how far heirs are followed while they are being started.
const maxGenerations = 8

// findHeirs returns the heirs of the selected runs that an earlier rescue moved, but for those that are listed already.
func (p *Plan) findHeirs(ctx context.Context, listed map[string]bool) ([]*Entry, error) {
	moved, err := p.forebears(ctx)
	if err != nil {
		return nil, err
	}
	var relatives []*Entry
	err = p.client.ListHeirs(ctx, moved, func(run incident.Run) error {
		if !listed[run.RunID] {
			listed[run.RunID] = true
			relatives = append(relatives, &Entry{Run: run})
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	selected := map[string]bool{}
	for _, run := range moved {
		selected[run.WorkflowID] = true
	}
	heirs, err := p.keepOurs(ctx, relatives)
	return slices.DeleteFunc(heirs, func(e *Entry) bool { return !selected[e.InheritedFrom] }), err
}

// forebears returns the selected workflows that an earlier rescue may have moved.
func (p *Plan) forebears(ctx context.Context) (moved []temporal.Sampled, err error) {
	if len(p.WorkflowIDs) == 0 || p.Query != "" {
		moved, err = p.client.ListRepinned(ctx, p.From, p.Query)
		return slices.DeleteFunc(moved, func(run temporal.Sampled) bool { return !p.selects(run.WorkflowID) }), err
	}
	for _, id := range p.WorkflowIDs {
		e, err := p.client.DescribeRun(ctx, id, "")
		if err != nil {
			return nil, err
		} else if e != nil && !e.PinnedTo(p.From) {
			moved = append(moved, temporal.Sampled{Run: e.Run, RootID: e.RootID})
		}
	}
	return moved, nil
}

// freeHeirs follows the heirs that this run has started since the plan was made.
func (m *move) freeHeirs(ctx context.Context, generations int) {
	handsDown := m.applied.Behavior == temporal.BehaviorPinned && !m.applied.OneTime
	if !handsDown || m.KeepsOverride || m.Outcome == Untouched || ctx.Err() != nil {
		return
	}
	// It could start more until its override was cleared, so the last description will not do.
	now, err := m.client.DescribeRun(ctx, m.WorkflowID, m.RunID)
	if err != nil {
		m.failHeir(m.Run, fmt.Errorf("its children and successors could not be checked: %w", err))
	}
	if now == nil {
		return
	}
	heirs := slices.DeleteFunc(now.Children, func(child incident.Run) bool { return m.isClaimed(child.RunID) })
	if !now.Open() {
		heirs = append(heirs, m.Run)
	}
	for _, run := range heirs {
		if err := m.freeHeir(ctx, run.WorkflowID, generations); err != nil {
			m.failHeir(run, fmt.Errorf("it may have inherited the override of %s, and could not be checked: %w", m.WorkflowID, err))
			return
		}
	}
}

// freeHeir takes a workflow's latest run, since any of them may have continued as new.
func (m *move) freeHeir(ctx context.Context, workflowID string, generations int) error {
	e, err := m.client.DescribeRun(ctx, workflowID, "")
	if e == nil || e.Override != m.applied || !m.claim(e.RunID) {
		return err
	}
	heir := &move{execution: m.execution, Entry: &Entry{Run: e.Run}, applied: m.applied, last: e}
	if err := m.trace(ctx, heir.Entry, e); err != nil || heir.InheritedFrom == "" {
		return err
	}
	if generations == 0 {
		return fmt.Errorf("it is more than %d generations away", maxGenerations)
	}
	if e.Open() {
		heir.MovedEarlier, heir.KeepsOverride = false, true
		heir.follow(ctx)
		m.add(heir)
	}
	heir.freeHeirs(ctx, generations-1)
	return nil
}

func (m *move) failHeir(run incident.Run, cause error) {
	heir := &move{execution: m.execution, Entry: &Entry{Run: run}}
	heir.end(Failed, "%v; run the command again", cause)
	m.add(heir)
}
