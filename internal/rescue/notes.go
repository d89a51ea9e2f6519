package rescue

import (
	"context"
	"fmt"
	"slices"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

// maxNamed bounds the workflows that one note names.
const maxNamed = 20

func (p *Plan) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

func named(workflowIDs []string) string {
	return text.FirstOf(workflowIDs, maxNamed)
}

// workflowsWhere returns the IDs of the described runs that meet a condition.
func (p *Plan) workflowsWhere(is func(*temporal.Execution) bool) (ids []string) {
	for _, e := range p.Entries {
		if e.seen != nil && !e.MovedEarlier && is(e.seen) {
			ids = append(ids, e.WorkflowID)
		}
	}
	return ids
}

// noteLeftBehind says what a move does not take along, and what it does not touch.
func (p *Plan) noteLeftBehind() {
	sessions := p.workflowsWhere(func(e *temporal.Execution) bool { return slices.ContainsFunc(e.Tasks, temporal.Task.HoldsSession) })
	if len(sessions) > 0 {
		p.note("A session stays on its worker of %[1]s, and fails if that stops. Keep the workers of %[1]s until pinwatch check passes for it. These have one: %[2]s.",
			p.From, named(sessions))
	}
	underWay := p.workflowsWhere(func(e *temporal.Execution) bool {
		return slices.ContainsFunc(e.Tasks, func(t temporal.Task) bool { return t.Started && t.Activity != "" && !t.HoldsSession() })
	})
	if len(underWay) > 0 {
		p.note("An activity that is under way stays on its worker. If that stops, the activity is retried only after its timeout. These have one: %s.", named(underWay))
	}
	if paused := p.workflowsWhere(func(e *temporal.Execution) bool { return e.Status == temporal.StatusPaused }); len(paused) > 0 {
		p.note("A paused run cannot be replayed, so it is not moved. Unpause these first: %s.", named(paused))
	}
}

// noteMissing says why a workflow that was asked for by ID is not in the plan.
func (p *Plan) noteMissing(ctx context.Context) error {
	for _, id := range p.WorkflowIDs {
		if slices.ContainsFunc(p.Entries, func(e *Entry) bool { return e.WorkflowID == id }) {
			continue
		}
		latest := &Entry{Run: incident.Run{WorkflowID: id}}
		seen, ours, err := p.inspect(ctx, latest)
		reason := "it is not pinned to " + p.From.String()
		switch {
		case err != nil:
			return err
		case seen == nil:
			return fmt.Errorf("namespace %s has no workflow %q", p.client.Target().Namespace, id)
		case !seen.Open():
			reason = "it has closed"
		case ours && p.Query != "":
			reason = "--query does not select it"
		case ours: // Visibility is behind, or does not show where the run came from.
			latest.Run, latest.seen = seen.Stranded(), seen
			p.Entries = append(p.Entries, latest)
			continue
		}
		p.note("Workflow %s is left out: %s.", id, reason)
	}
	return nil
}
