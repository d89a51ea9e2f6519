package tracker

import (
	"context"
	"maps"
	"slices"
	"time"

	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/ledger"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/sinks"
)

const (
	incidentKind = "incident"
	auditKind    = "audit"

	reloadInterval = 3 * time.Second
	// abandonedInterval is how often to look for blind targets that are no longer scanned.
	abandonedInterval = 5 * time.Minute
)

// Incidents returns the ledger's table of incidents.
func Incidents(maps coreclient.ConfigMapInterface) *ledger.Table[incident.Incident] {
	return ledger.NewTable[incident.Incident](maps, incidentKind)
}

// Load reads the ledger, and joins it to whatever has happened meanwhile. If
// it fails, the tracker works from memory and Run keeps trying.
func (t *Tracker) Load(ctx context.Context) error {
	incidents, badIncidents, err := t.incidentTable.List(ctx)
	if err != nil {
		return err
	}
	audits, badAudits, err := t.auditTable.List(ctx)
	if err != nil {
		return err
	}

	t.mu.Lock()
	for id, stored := range incidents {
		if stored.ID != id {
			badIncidents = append(badIncidents, misnamed(id, stored))
		} else if t.incidents[id] != nil {
			t.change(id, func(i incident.Incident) incident.Incident { return i.Rebase(stored) })
		} else {
			t.adopt(stored)
		}
	}
	for _, id := range t.resolvedUnseen {
		if stored := incidents[id]; t.incidents[id] != nil && t.incidents[id].SeenAt.Equal(stored.SeenAt) {
			t.change(id, resolve)
		}
	}
	t.resolvedUnseen = nil
	for key, stored := range audits {
		if t.audits[key] == nil {
			t.audits[key] = t.resume(stored)
		}
	}
	dropped := t.trimAudits()
	t.mu.Unlock()

	t.reportDropped(dropped)
	t.SetUnreadable(ctx, incidentKind, badIncidents)
	t.SetUnreadable(ctx, auditKind, badAudits)
	t.loaded.Store(true)
	t.wake()
	return nil
}

func misnamed(id string, stored incident.Incident) *ledger.UnreadableError {
	return &ledger.UnreadableError{
		Name: "pinwatch-" + incidentKind + "-" + id, ID: id,
		Cause: "it is a copy of incident " + stored.ID + "; delete it",
	}
}

// adopt replaces an incident in memory with the stored one. The caller holds the lock.
func (t *Tracker) adopt(stored incident.Incident) {
	entry := t.incidents[stored.ID]
	if entry == nil {
		entry = &incidentEntry{record: newRecord()}
		t.incidents[stored.ID] = entry
	}
	entry.Incident, entry.written = &stored, entry.changes
	t.change(stored.ID, func(i incident.Incident) incident.Incident { return i }) // A sink may be new.
}

// resume takes up a stored audit record, for those of its sinks that are still on.
func (t *Tracker) resume(stored storedAudit) *auditEntry {
	entry := &auditEntry{storedAudit: stored, record: newRecord()}
	entry.exists = true
	entry.Pending = slices.DeleteFunc(entry.Pending, func(name string) bool {
		return !slices.ContainsFunc(t.recordSinks(), func(s sinks.Sink) bool { return s.Name() == name })
	})
	if len(entry.Pending) == 0 {
		entry.changes++
	}
	return entry
}

// follow takes in what people do to the ledger, until ctx ends.
func (t *Tracker) follow(ctx context.Context) {
	for !t.loaded.Load() {
		err := t.Load(ctx)
		t.failures.Warn(ctx, t.options.Logger, err, "could not read the ledger; alerts are still sent")
		if err != nil && !retry.Sleep(ctx, reloadInterval, nil) {
			return
		}
	}
	reconcile.All(ctx, t.watchIncidents, t.watchAudits, t.watchForAbandonedTargets)
}

func (t *Tracker) watchIncidents(ctx context.Context) {
	t.incidentTable.Watch(ctx, t.options.Logger, func(c ledger.Change[incident.Incident]) { t.observe(ctx, c) }, t.unreadableIDs(incidentKind)...)
}

func (t *Tracker) watchAudits(ctx context.Context) {
	t.auditTable.Watch(ctx, t.options.Logger, func(c ledger.Change[storedAudit]) { t.observeAudit(ctx, c) }, t.unreadableIDs(auditKind)...)
}

func (t *Tracker) watchForAbandonedTargets(ctx context.Context) {
	for retry.Sleep(ctx, abandonedInterval, nil) {
		t.endAbandonedBlindness()
	}
}

func (t *Tracker) unreadableIDs(kind string) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.unreadable[kind]))
}

// observeAudit takes in the damage or the repair of an audit record.
func (t *Tracker) observeAudit(ctx context.Context, c ledger.Change[storedAudit]) {
	if c.Unreadable != nil && !c.Deleted {
		t.markUnreadable(ctx, auditKind, c.Unreadable)
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.unreadable[auditKind], c.ID)
}

// observe takes in an acknowledgement, or the damage, repair or deletion of a record.
func (t *Tracker) observe(ctx context.Context, c ledger.Change[incident.Incident]) {
	if c.Unreadable == nil && c.Record.ID != c.ID {
		c.Unreadable = misnamed(c.ID, c.Record)
	}
	if c.Unreadable != nil && !c.Deleted {
		t.markUnreadable(ctx, incidentKind, c.Unreadable)
		return
	}
	defer t.wake()
	t.mu.Lock()
	defer t.mu.Unlock()
	entry, wasUnreadable := t.incidents[c.ID], t.unreadable[incidentKind][c.ID]
	delete(t.unreadable[incidentKind], c.ID)
	switch {
	case c.Deleted && entry == nil:
	case c.Deleted && !wasUnreadable && !entry.dirty() && entry.Revision == c.Record.Revision:
		delete(t.incidents, c.ID)
	case c.Deleted:
		entry.changes++
	case entry == nil || c.Record.Revision > entry.Revision:
		t.adopt(c.Record)
	default:
		t.change(c.ID, func(i incident.Incident) incident.Incident {
			i.Ack = c.Record.Ack
			return i
		})
	}
}

func (t *Tracker) markUnreadable(ctx context.Context, kind string, r *ledger.UnreadableError) {
	t.mu.Lock()
	known := t.unreadable[kind][r.ID]
	t.unreadable[kind][r.ID] = true
	t.mu.Unlock()
	if !known {
		t.reportUnreadable(ctx, r)
	}
}
