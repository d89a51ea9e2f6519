package tracker

import (
	"cmp"
	"context"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/pinned"
)

const (
	// firstReadTimeout is how long a new incident waits for its situation. It then opens with what the cache shows.
	firstReadTimeout = 3 * time.Second
	// refreshTimeout is how long a message waits for a newer one.
	refreshTimeout = 2 * time.Second
)

// Situations reads what Kubernetes shows of a finding's deployment.
type Situations interface {
	// ObjectOf returns the TWD that has a finding's deployment, or nil.
	ObjectOf(incident.Finding) *incident.Object
	// HasLeft reports whether a finding's object lives, and uses another Temporal namespace now.
	HasLeft(incident.Finding) bool
	// CachedSituation makes no call. It may return nil.
	CachedSituation(incident.Finding) *incident.Situation
	NewReading() Reading
	Aftermath(context.Context, incident.Finding, incident.Situation, pinned.Zero) (incident.Aftermath, pinned.Zero, error)
}

// Reading reads a whole situation, or fails. Deadlock says that the teardown has seen the worker controller wait for the deployment's pollers.
type Reading func(ctx context.Context, f incident.Finding, deadlock bool) (*incident.Situation, error)

// addSituations gives a situation to each finding that would open an incident or change its kind,
// so that its first message is true. With cacheOnly, a Terminating object costs no call.
func (t *Tracker) addSituations(ctx context.Context, findings []incident.Finding, cacheOnly bool) {
	if t.situations == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, firstReadTimeout)
	defer cancel()
	read := t.situations.NewReading()
	for n := range findings {
		f := &findings[n]
		t.mu.Lock()
		entry, deadlock := t.incidents[f.ID], f.Deadlock || t.deadlocks()[t.deploymentOf(*f)]
		known := entry != nil && entry.Open() && entry.Kind == f.Kind
		if entry != nil && f.Object == nil {
			f.Object = entry.Object
		}
		t.mu.Unlock()
		if known || f.Deployment == "" {
			continue
		}
		if f.Kubernetes = t.situations.CachedSituation(*f); cacheOnly && f.Phase().Terminating() {
			continue
		}
		if s, err := read(ctx, *f, deadlock); err == nil {
			f.Kubernetes = s
			t.setSituation(f.ID, s)
		}
	}
}

func (t *Tracker) setSituation(id string, s *incident.Situation) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.change(id, func(i incident.Incident) incident.Incident { return i.Situated(s, now()) })
}

type deployment struct{ namespaceID, name string }

// deploymentOf falls back on the target until a scan has given its namespace ID. The caller holds the lock.
func (t *Tracker) deploymentOf(f incident.Finding) deployment {
	return deployment{cmp.Or(t.namespaceIDs[f.Target], f.Target.String()), f.Deployment}
}

// deadlocks returns the deployments whose controller waits for pollers. The caller holds the lock.
func (t *Tracker) deadlocks() map[deployment]bool {
	found := map[deployment]bool{}
	for _, entry := range t.incidents {
		if entry.Deadlock && entry.Open() {
			found[t.deploymentOf(entry.Finding)] = true
		}
	}
	return found
}

// refresh reads the incidents' situations again, so that a message is made from the state at the moment
// of sending. What cannot be read in time stays as it was.
func (t *Tracker) refresh(ctx context.Context, ids []string) {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	read := t.situations.NewReading()
	for _, id := range ids {
		var known incident.Incident
		t.mu.Lock()
		if entry := t.incidents[id]; entry != nil {
			known = *entry.Incident
		}
		deadlock := t.deadlocks()[t.deploymentOf(known.Finding)]
		t.mu.Unlock()
		switch {
		case ctx.Err() != nil || !known.InStory():
		case !known.Open():
			t.readAftermath(ctx, read, id)
		default:
			if s, err := read(ctx, known.Finding, deadlock); err == nil {
				t.setSituation(id, s)
			}
		}
	}
	t.wake()
	t.writer.Wake()
}

// followSituations keeps the advice of open incidents true until ctx ends.
func (t *Tracker) followSituations(ctx context.Context) {
	ticker := time.NewTicker(t.options.Timing.CachePoll)
	defer ticker.Stop()
	for lastRead := map[string]time.Time{}; ; {
		select {
		case <-ticker.C:
			lastRead = t.readSituations(ctx, lastRead)
		case <-ctx.Done():
			return
		}
	}
}

// readSituations reads those that are due, and returns when each was last tried.
func (t *Tracker) readSituations(ctx context.Context, lastRead map[string]time.Time) map[string]time.Time {
	t.mu.Lock()
	deadlocks, deadlocked := t.deadlocks(), map[string]bool{}
	var open []incident.Finding
	for _, entry := range t.incidents {
		if entry.Deployment != "" && (aboutRuns(entry.Incident) || (entry.Open() && entry.Kind.AboutDeletion())) {
			open = append(open, entry.Finding)
			deadlocked[entry.ID] = deadlocks[t.deploymentOf(entry.Finding)]
		}
	}
	t.mu.Unlock()

	read, tried := t.situations.NewReading(), map[string]time.Time{}
	for _, f := range open {
		cached := t.situations.CachedSituation(f)
		if tried[f.ID] = lastRead[f.ID]; cached == nil || time.Since(lastRead[f.ID]) < t.readInterval(f, cached, deadlocked[f.ID]) {
			continue
		}
		tried[f.ID] = time.Now()
		s, err := read(ctx, f, deadlocked[f.ID])
		if ctx.Err() != nil {
			break
		}
		if t.logFailure(err, "could not read the state of a deployment; its advice may be out of date"); err == nil {
			t.setSituation(f.ID, s)
			t.wake()
			t.writer.Wake()
		}
	}
	return tried
}

// readInterval is short while the cache disagrees with the incident, or a reinstall's workers are about to appear.
func (t *Tracker) readInterval(f incident.Finding, cached *incident.Situation, deadlock bool) time.Duration {
	known := f.Situation()
	switch {
	case disagree(known, *cached), deadlock && known.Phase == incident.Deleting, t.justInstalled(known) && known.AwaitsWorkers():
		return t.options.Timing.CachePoll / 2
	case known.Phase.Terminating():
		return t.options.Timing.Retry
	}
	return t.options.Timing.AdviceRefresh
}

func disagree(known, cached incident.Situation) bool {
	return (len(known.Siblings) > 0) != (len(cached.Siblings) > 0) ||
		known.Phase.Terminating() != cached.Phase.Terminating() || (known.Phase == incident.Live) != (cached.Phase == incident.Live)
}

func (t *Tracker) justInstalled(s incident.Situation) bool {
	return time.Since(s.InstalledAt) < t.options.Timing.Reinstall
}
