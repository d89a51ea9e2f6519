package tracker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
	"github.com/pinwatch/pinwatch/sinks/metrics"
)

type targetState struct {
	metrics.TargetState
	// failingSince and gist describe the present run of failed scans, if any.
	failingSince time.Time
	gist         string
	// replayUnchecked is set once that has been logged.
	replayUnchecked bool
}

// Teardowns are those under way.
type Teardowns interface {
	// Holds reports whether a teardown that raised the incident has yet to end.
	Holds(incidentID string) bool
}

// Scanned takes in the result of a scan, complete or not. It resolves no incident that a teardown holds.
func (t *Tracker) Scanned(ctx context.Context, scan incident.Scan, teardowns Teardowns) {
	if scan.Err != nil && ctx.Err() != nil {
		return // The term is ending, which says nothing about the target.
	}
	held := t.resolvable(scan, teardowns)
	findings := t.attribute(scan.Findings)
	t.addSituations(ctx, findings, false)
	at := now()

	t.mu.Lock()
	for _, alias := range scan.Aliases {
		if alias != scan.Target {
			t.forget(alias)
			t.namespaceIDs[alias] = scan.NamespaceID
		}
	}
	found := map[string]bool{}
	for _, f := range findings {
		found[f.ID] = true
		t.takeFinding(f, scan.Err == nil, at)
	}
	for id, teardownOpen := range held {
		if !found[id] {
			t.change(id, func(i incident.Incident) incident.Incident {
				if slices.Contains(scan.Aliases, i.Target) {
					i.Target = scan.Target
				}
				settled, unserved := slices.Contains(scan.Settled, i.Version), t.lifeboatOf(id).Unserved
				return i.Missed(incident.Miss{Started: scan.Started, TeardownOpen: teardownOpen || unserved, Settled: settled}, at)
			})
		}
	}
	newCause := t.noteOutcome(scan, at)
	state := t.targets[scan.Target]
	newlyUnchecked := scan.ReplayUnchecked != "" && !state.replayUnchecked
	state.replayUnchecked = state.replayUnchecked || newlyUnchecked
	t.mu.Unlock()

	t.options.Metrics.Scanned(scan.Target, scan.Err)
	t.wake()
	t.writer.Wake()
	if newlyUnchecked {
		t.options.Logger.Info("runs that fail replay are not looked for",
			"temporal_address", scan.Target.Address, "temporal_namespace", scan.Target.Namespace, "detail", scan.ReplayUnchecked)
	}
	if newCause {
		t.recordOwn(ctx, incident.Audit{
			// A target that flaps makes one Event an hour for each cause.
			ID:    incident.Hash(scan.Target.String(), incident.Gist(scan.Err.Error()), at.Truncate(time.Hour).String()),
			Event: incident.EventScanFailed, Target: scan.Target, Error: scan.Err.Error(),
		})
	}
}

// Found takes in findings of a scan that has yet to end. It opens incidents and makes them worse,
// and leaves all else to Scanned.
func (t *Tracker) Found(ctx context.Context, scan incident.Scan) {
	t.mu.Lock()
	t.namespaceIDs[scan.Target] = scan.NamespaceID
	t.mu.Unlock()
	attributed := t.attribute(scan.Findings)

	var news []incident.Finding
	t.mu.Lock()
	for n, f := range attributed {
		entry := t.incidents[f.ID]
		// Only the whole scan shows whether a finding continues another's incident, or stands beside it.
		if f.ID == scan.Findings[n].ID && (entry == nil || !entry.Open() || entry.Kind != f.Kind) {
			news = append(news, f)
		}
	}
	t.mu.Unlock()
	if len(news) == 0 {
		return
	}
	t.addSituations(ctx, news, false)

	t.mu.Lock()
	at := now()
	for _, f := range news {
		t.takeFinding(f, false, at)
	}
	t.mu.Unlock()
	t.wake()
	t.writer.Wake()
}

// attribute returns the findings with their TWDs, and with the IDs of the incidents that they continue.
func (t *Tracker) attribute(findings []incident.Finding) []incident.Finding {
	findings = slices.Clone(findings)
	for n, f := range findings {
		if f.Object == nil && t.situations != nil {
			findings[n].Object = t.situations.ObjectOf(f)
		}
	}
	t.continueIncidents(findings)
	for _, f := range findings {
		t.dropFormerObject(f.ID)
	}
	return findings
}

// dropFormerObject keeps an incident's Events from a TWD that was edited to use another Temporal namespace.
func (t *Tracker) dropFormerObject(id string) {
	var known incident.Finding
	t.mu.Lock()
	if entry := t.incidents[id]; entry != nil {
		known = entry.Finding
	}
	t.mu.Unlock()
	if t.situations == nil || !t.situations.HasLeft(known) {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.change(id, func(i incident.Incident) incident.Incident {
		if i.Object == known.Object {
			i.Object = nil
		}
		return i
	})
}

// takeFinding needs the lock to be held.
func (t *Tracker) takeFinding(f incident.Finding, complete bool, at time.Time) {
	f.Lifeboat = t.lifeboatOf(f.ID).Lifeboat
	t.change(f.ID, func(i incident.Incident) incident.Incident { return i.Found(f, complete, at) })
	t.incidents[f.ID].unlisted = true
}

// resolvable says, for each incident that the scan could resolve, whether a teardown holds it.
func (t *Tracker) resolvable(scan incident.Scan, teardowns Teardowns) map[string]bool {
	t.mu.Lock()
	if scan.NamespaceID != "" {
		t.namespaceIDs[scan.Target] = scan.NamespaceID
	}
	open := t.openIn(scan.NamespaceID)
	t.mu.Unlock()

	held := map[string]bool{}
	for _, i := range open {
		if scan.Err == nil && (i.Kind != incident.ReplayFailing || scan.ReplayUnchecked == "") {
			held[i.ID] = teardowns.Holds(i.ID)
		}
	}
	return held
}

// noteOutcome keeps the target's state and its blind incident, and reports
// whether the scan failed for a new cause. The caller holds the lock.
func (t *Tracker) noteOutcome(scan incident.Scan, at time.Time) (newCause bool) {
	state := t.targets[scan.Target]
	if state == nil {
		state = &targetState{}
		t.targets[scan.Target] = state
	}
	state.Up, state.Duration = scan.Err == nil, scan.Duration
	if scan.Err == nil {
		state.LastSuccess, state.failingSince = at, time.Time{}
		t.change(blindID(scan.Target), func(i incident.Incident) incident.Incident {
			return i.Missed(incident.Miss{Started: at}, at)
		})
		return false
	}
	gist := incident.Gist(scan.Err.Error())
	newCause, state.gist = state.failingSince.IsZero() || gist != state.gist, gist
	if state.failingSince.IsZero() {
		state.failingSince = at
	}
	t.change(blindID(scan.Target), func(i incident.Incident) incident.Incident {
		if !i.Open() && at.Sub(state.failingSince) < t.options.BlindAfter {
			return i
		}
		return i.Found(blindFinding(scan), true, at)
	})
	return newCause
}

func blindID(target incident.Target) string {
	return incident.ID(incident.TargetBlind, target.String(), incident.Version{})
}

func blindFinding(scan incident.Scan) incident.Finding {
	f := incident.Finding{
		ID: blindID(scan.Target), Kind: incident.TargetBlind, Target: scan.Target,
		Cause:  text.Truncate(scan.Err.Error(), 2000),
		Remedy: advice.ForBlindTarget(scan.Target, ""),
	}
	if setup, known := errors.AsType[*temporal.SetupError](scan.Err); known {
		f.Cause = text.Truncate(setup.Cause, 2000)
		f.Remedy = advice.ForBlindTarget(scan.Target, setup.Cure)
	}
	return f
}

// Forget drops the series of what is no longer a target, and ends its incidents that are not about runs.
func (t *Tracker) Forget(_ context.Context, target incident.Target) {
	t.mu.Lock()
	t.forget(target)
	for id, entry := range t.incidents {
		if entry.Kind.AboutLimit() && entry.Target == target {
			t.change(id, resolve)
		}
	}
	t.mu.Unlock()
	t.wake()
	t.writer.Wake()
}

func (t *Tracker) forget(target incident.Target) {
	delete(t.targets, target)
	delete(t.namespaceIDs, target)
	t.change(blindID(target), resolve)
	t.options.Metrics.ForgetTarget(target)
}

// endAbandonedBlindness ends the blind incidents, and the warnings, of targets that were removed
// while no replica was leading: every target is scanned at the start of a term.
func (t *Tracker) endAbandonedBlindness() {
	const firstScansDone = 30 * time.Minute
	if time.Since(t.started) < firstScansDone {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, entry := range t.incidents {
		unscanned := t.targets[entry.Target] == nil
		if unscanned && (entry.Kind == incident.TargetBlind || (entry.Kind.AboutLimit() && t.namespaceIDs[entry.Target] == "")) {
			t.change(id, resolve)
		}
	}
}
