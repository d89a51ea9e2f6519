package rescue

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// arrange turns the runs that were found into the plan: which are left out, which go first, and what to warn of. It makes no call.
func (p *Plan) arrange() error {
	if err := p.leaveOutGates(); err != nil {
		return err
	}
	if slices.ContainsFunc(p.Entries, func(e *Entry) bool { return e.authorUnknown }) {
		p.note("This server does not record who set an override, so any that made this same move is taken for an earlier rescue's.")
	}
	p.noteLeftBehind()
	p.chooseCanaries()
	slices.SortStableFunc(p.Entries, func(a, b *Entry) int { return cmp.Compare(p.placeOf(a), p.placeOf(b)) })
	p.noteTypesWithNoCanary()
	return nil
}

// isGate reports whether a run is, or is part of, the worker controller's test of the source. Seen may be nil.
func (p *Plan) isGate(run incident.Run, seen *temporal.Execution) bool {
	return p.From.IsRolloutGate(run.WorkflowID) || (seen != nil && p.From.IsRolloutGate(seen.RootID))
}

const gateWording = "the worker controller's test of that build. If it passed on another, the controller would promote the build untested"

// leaveOutGates refuses a plan that has no other run.
func (p *Plan) leaveOutGates() error {
	var gates []string
	p.Entries = slices.DeleteFunc(p.Entries, func(e *Entry) bool {
		gate := !e.MovedEarlier && p.isGate(e.Run, e.seen)
		if gate {
			gates = append(gates, e.WorkflowID)
		}
		return gate
	})
	switch {
	case len(gates) == 0:
	case len(p.Entries) == 0:
		return fmt.Errorf("refusing to move %s: a rollout waits for the workers of %s, and this is %s. Start those workers, or roll back", named(gates), p.From, gateWording)
	default:
		p.note("A rollout waits for the workers of %s. %s is left out: it is %s.", p.From, named(gates), gateWording)
	}
	return nil
}

// rank is lower for a run whose move says more about the others.
type rank int

const (
	// noCanary is a run whose move says nothing.
	noCanary rank = iota
	// leftAtDestination may be a canary that was never put back.
	leftAtDestination
	blockedOnWorkflowTask
	blockedOnActivity
	asleep
	// neverRanOnSource may have no history to replay.
	neverRanOnSource
)

func (p *Plan) canaryRank(e *Entry) rank {
	if e.seen == nil || e.isPaused() {
		return noCanary
	}
	yetToStart := len(e.seen.Tasks) == 0 && e.seen.Starts.After(time.Now())
	ranOnSource := e.seen.LastVersion == p.From
	hasResumed := e.MovedEarlier && !ranOnSource
	switch {
	case yetToStart, hasResumed:
		return noCanary
	case e.MovedEarlier:
		return leftAtDestination
	case !ranOnSource:
		return neverRanOnSource
	case hasWorkflowTask(e.seen):
		return blockedOnWorkflowTask
	case e.State == incident.Blocked:
		return blockedOnActivity
	}
	return asleep
}

func (e *Entry) isPaused() bool { return e.seen != nil && e.seen.Status == temporal.StatusPaused }

// chooseCanaries marks the best run of each workflow type.
func (p *Plan) chooseCanaries() {
	best := map[string]*Entry{}
	for _, e := range p.Entries {
		rank, rival := p.canaryRank(e), best[e.WorkflowType]
		if rank != noCanary && (rival == nil || rank < p.canaryRank(rival)) {
			best[e.WorkflowType] = e
		}
	}
	for _, e := range best {
		e.Canary = true
	}
}

// placeOf is lower for a run that goes earlier.
func (p *Plan) placeOf(e *Entry) rank {
	const afterCanaries = neverRanOnSource + 1
	switch {
	case e.Canary:
		return p.canaryRank(e)
	case e.MovedEarlier:
		return afterCanaries
	case e.isPaused():
		return afterCanaries + 3
	case e.State == incident.Blocked:
		return afterCanaries + 1
	}
	return afterCanaries + 2
}

// noteTypesWithNoCanary needs the canaries to come first.
func (p *Plan) noteTypesWithNoCanary() {
	dealtWith := map[string]bool{}
	for _, e := range p.Entries {
		if e.MovedEarlier && !e.Canary {
			continue
		}
		if !e.Canary && !dealtWith[e.WorkflowType] {
			p.note("Workflow type %s has no canary, since a run that is paused or has yet to start cannot be replayed.", e.WorkflowType)
		}
		dealtWith[e.WorkflowType] = true
	}
}
