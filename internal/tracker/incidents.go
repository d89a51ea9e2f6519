package tracker

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/pinned"
)

// incidentEntry is an incident in memory. The Incident is replaced, never
// written to, so it may be read after the lock is let go.
type incidentEntry struct {
	*incident.Incident
	record
	// unlisted is set when a scan has seen runs that may not be in the log.
	unlisted bool
	// aftermathRead is when a resolved incident's deployment was last read, and zero what the counts of its runs have left.
	aftermathRead time.Time
	zero          pinned.Zero
}

// change applies a transition to an incident, or to the zero one, and reports
// whether that left anything to store. The caller holds the lock.
func (t *Tracker) change(id string, transition func(incident.Incident) incident.Incident) bool {
	var old incident.Incident
	entry := t.incidents[id]
	if entry != nil {
		old = *entry.Incident
	}
	next := transition(old).Subscribe(t.options.SinkNames())
	if next.Revision == 0 {
		return false
	}
	if entry == nil {
		entry = &incidentEntry{record: newRecord()}
		t.incidents[id] = entry
	}
	if entry.Incident = &next; next.Open() {
		entry.zero = pinned.Zero{}
	}
	if next.Differs(old) {
		entry.changes++
	}
	return entry.dirty()
}

// changeNow is change for a caller that wants the result stored before it goes on.
func (t *Tracker) changeNow(ctx context.Context, id string, transition func(incident.Incident) incident.Incident) {
	t.mu.Lock()
	dirty := t.change(id, transition)
	t.mu.Unlock()
	if dirty {
		t.wake()
		t.writeNow(ctx, func(ctx context.Context) error { return t.writeIncident(ctx, id) })
	}
}

// Raise opens or updates an incident for a teardown's finding, about runs at risk
// or the deletion itself. It never waits for a sink. If the ledger is up, the
// incident is in it when Raise returns.
func (t *Tracker) Raise(ctx context.Context, finding incident.Finding) {
	findings := []incident.Finding{finding}
	if finding.Kind.Pinned() {
		t.continueIncidents(findings)
	}
	t.addSituations(ctx, findings, finding.Kind == incident.AtRisk)
	t.changeNow(ctx, findings[0].ID, func(i incident.Incident) incident.Incident {
		if findings[0].Lifeboat = t.lifeboatOf(findings[0].ID).Lifeboat; finding.Deadlock {
			findings[0].Lifeboat = t.standingBy(finding)
		}
		return i.Raised(findings[0], now())
	})
}

// SetCounting says whether a teardown has more of a deployment's builds to raise. Notifiers
// wait a moment for those, so that people hear the total. It lapses by itself.
func (t *Tracker) SetCounting(ref incident.DeploymentRef, more bool) {
	const lapse = 15 * time.Second
	key := countedDeployment{ref.Namespace, ref.Deployment}
	t.mu.Lock()
	maps.DeleteFunc(t.counting, func(k countedDeployment, until time.Time) bool { return k == key || time.Now().After(until) })
	if more {
		t.counting[key] = time.Now().Add(lapse)
	}
	t.mu.Unlock()
	t.wake()
}

type countedDeployment struct{ namespace, name string }

// continueIncidents gives each finding that has no open incident the ID of one whose problem it continues.
// Otherwise that one would resolve with its runs still stranded.
func (t *Tracker) continueIncidents(findings []incident.Finding) {
	t.mu.Lock()
	defer t.mu.Unlock()
	unclaimed := map[string]*incident.Incident{}
	for id, entry := range t.incidents {
		if aboutRuns(entry.Incident) {
			unclaimed[id] = entry.Incident
		}
	}
	var orphans []*incident.Finding
	for n := range findings {
		if unclaimed[findings[n].ID] == nil {
			orphans = append(orphans, &findings[n])
		}
		delete(unclaimed, findings[n].ID)
	}
	ids := slices.Sorted(maps.Keys(unclaimed))
	for _, f := range orphans {
		n := slices.IndexFunc(ids, func(id string) bool {
			i := unclaimed[id]
			sameNamespace := i.Target == f.Target || (t.namespaceIDs[i.Target] != "" && t.namespaceIDs[i.Target] == t.namespaceIDs[f.Target])
			return sameNamespace && f.Continues(i.Finding)
		})
		if n >= 0 {
			f.ID = ids[n]
			ids = slices.Delete(ids, n, n+1)
		}
	}
}

// Resolve ends an incident, if it is open.
func (t *Tracker) Resolve(ctx context.Context, incidentID string) {
	t.mu.Lock()
	if !t.loaded.Load() {
		t.resolvedUnseen = append(t.resolvedUnseen, incidentID)
	}
	t.mu.Unlock()
	t.changeNow(ctx, incidentID, resolve)
}

func resolve(i incident.Incident) incident.Incident { return i.Resolve(now()) }

// OpenOfKind returns the findings of the open incidents of one kind.
func (t *Tracker) OpenOfKind(kind incident.Kind) (findings []incident.Finding) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, entry := range t.incidents {
		if entry.Open() && entry.Kind == kind {
			findings = append(findings, entry.Finding)
		}
	}
	return findings
}

// Watched returns the versions in a namespace that have an open incident which
// a teardown raised. A scan says in Settled which of them are out of danger.
func (t *Tracker) Watched(namespaceID string) []incident.Version {
	t.mu.Lock()
	defer t.mu.Unlock()
	var versions []incident.Version
	for _, i := range t.openIn(namespaceID) {
		if i.ByTeardown && !slices.Contains(versions, i.Version) {
			versions = append(versions, i.Version)
		}
	}
	return versions
}

// Unresolved returns a namespace's open findings about queues that nobody serves.
func (t *Tracker) Unresolved(namespaceID string) (findings []incident.Finding) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, i := range t.openIn(namespaceID) {
		if i.Kind == incident.DeadRouting || i.Kind == incident.VersionUnserved {
			findings = append(findings, i.Finding)
		}
	}
	return findings
}

// HasOpenIncidents reports whether a target has runs that are stranded or at
// risk. Until the ledger has been read, it may have.
func (t *Tracker) HasOpenIncidents(target incident.Target) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, entry := range t.incidents {
		if entry.Target == target && aboutRuns(entry.Incident) {
			return true
		}
	}
	return !t.loaded.Load() || len(t.openIn(t.namespaceIDs[target])) > 0
}

// openIn returns the open incidents about runs in a namespace. The caller holds the lock.
func (t *Tracker) openIn(namespaceID string) (open []*incident.Incident) {
	for _, entry := range t.incidents {
		if aboutRuns(entry.Incident) && t.isIn(entry.Incident, namespaceID) {
			open = append(open, entry.Incident)
		}
	}
	return open
}

// isIn also counts an incident to the namespace that its address now leads to, since
// a namespace that was made again has a new ID. The caller holds the lock.
func (t *Tracker) isIn(i *incident.Incident, namespaceID string) bool {
	return namespaceID != "" && (t.namespaceIDs[i.Target] == namespaceID || i.ID == incident.ID(i.Kind, namespaceID, i.Version))
}

func aboutRuns(i *incident.Incident) bool {
	return i.Open() && (i.Kind.Stranded() || i.Kind == incident.AtRisk)
}
