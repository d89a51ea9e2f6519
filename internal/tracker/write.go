package tracker

import (
	"context"
	"errors"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/ledger"
	"github.com/pinwatch/pinwatch/sinks"
)

const (
	// writeNowTimeout is the longest that a teardown waits for the ledger, and
	// it waits only once: after that the ledger counts as down.
	writeNowTimeout = 2 * time.Second
	// maxStoredRuns keeps an audit record well inside a ConfigMap's 1 MiB.
	maxStoredRuns = 100
)

// record says how far the ledger is behind an entry. The tracker's lock guards
// all but writing.
type record struct {
	changes, written int
	// exists is set once the ledger may hold the record.
	exists bool
	// writing is held during a write, so that writes land in order.
	writing chan struct{}
}

func newRecord() record { return record{writing: make(chan struct{}, 1)} }

func (r *record) dirty() bool { return r.changes != r.written }

func (r *record) lock(ctx context.Context) error {
	select {
	case r.writing <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *record) unlock() { <-r.writing }

// writeNow makes a write in the caller's time, unless the ledger is down. The
// writer queue makes up for one that fails.
func (t *Tracker) writeNow(ctx context.Context, write func(context.Context) error) {
	if t.ledgerDown.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeNowTimeout)
	defer cancel()
	if t.noteWrite(write(ctx)) != nil {
		t.writer.Wake()
	}
}

func (t *Tracker) noteWrite(err error) error {
	t.ledgerDown.Store(err != nil)
	t.logFailure(err, "could not write to the ledger; alerts are still sent")
	return err
}

// writeJobs returns the writes that the ledger lacks, incidents first.
func (t *Tracker) writeJobs() []sinks.Job {
	t.mu.Lock()
	defer t.mu.Unlock()
	var jobs []sinks.Job
	add := func(kind, id string, write func(context.Context, string) error) {
		jobs = append(jobs, sinks.Job{Key: kind + id, Do: func(ctx context.Context) error { return t.noteWrite(write(ctx, id)) }})
	}
	at := now()
	for id, entry := range t.incidents {
		if t.writable(id) && (entry.dirty() || t.spent(entry.Incident, at)) {
			add(incidentKind, id, t.writeIncident)
		}
	}
	full := t.ledgerIsFull()
	for key, entry := range t.audits {
		if entry.dirty() && (entry.exists || !full || len(entry.Pending) == 0) {
			add(auditKind, key, t.writeAudit)
		}
	}
	if len(jobs) == 0 {
		t.ledgerDown.Store(false) // No write is left that could show it to be up again.
	}
	return jobs
}

func (t *Tracker) writable(id string) bool { return t.loaded.Load() && !t.unreadable[incidentKind][id] }

// spent reports whether an incident is past retention, and known to every sink. People have yet to hear when a revived Deployment can go.
func (t *Tracker) spent(i *incident.Incident, at time.Time) bool {
	followed := len(t.options.Notifiers) > 0 && len(i.Situation().Revived) > 0
	return i.Expired(at) && !followed && len(t.pendingSinks(i)) == 0
}

// writeIncident makes the ledger agree with memory on one incident.
func (t *Tracker) writeIncident(ctx context.Context, id string) error {
	t.mu.Lock()
	entry, writable := t.incidents[id], t.writable(id)
	t.mu.Unlock()
	if entry == nil || !writable {
		return nil
	}
	if err := entry.lock(ctx); err != nil {
		return err
	}
	defer entry.unlock()

	t.mu.Lock()
	state, changes, dirty := entry.Incident, entry.changes, entry.dirty()
	t.mu.Unlock()
	spent := t.spent(state, now())
	var newer *incident.Incident
	var err error
	if spent {
		err = t.incidentTable.Delete(ctx, id)
	} else if dirty {
		err = t.incidentTable.Update(ctx, id, func(stored *incident.Incident, _ bool) error {
			if newer = nil; stored.Revision > state.Revision {
				newer = stored // The last leader's final write, or a repaired record.
				return nil
			}
			ack := stored.Ack
			*stored = *state
			stored.Ack = ack
			return nil
		})
	}
	if unreadable := (*ledger.UnreadableError)(nil); errors.As(err, &unreadable) {
		t.markUnreadable(ctx, incidentKind, unreadable)
		return nil
	} else if err != nil {
		return err
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	entry.written = changes
	if newer != nil {
		t.adopt(*newer)
	} else if spent && !entry.dirty() {
		delete(t.incidents, id)
	}
	return nil
}

// writeAudit stores an audit record, or deletes it once every sink has it.
func (t *Tracker) writeAudit(ctx context.Context, key string) error {
	t.mu.Lock()
	entry := t.audits[key]
	t.mu.Unlock()
	if entry == nil {
		return nil
	}
	if err := entry.lock(ctx); err != nil {
		return err
	}
	defer entry.unlock()

	t.mu.Lock()
	state, changes, dirty, exists := entry.storedAudit, entry.changes, entry.dirty(), entry.exists
	if !exists && len(state.Pending) > 0 {
		if t.ledgerIsFull() {
			t.mu.Unlock()
			return nil // The writer comes back to it.
		}
		entry.exists = true
	}
	t.mu.Unlock()
	state.Runs = state.Runs[:min(len(state.Runs), maxStoredRuns)]
	var err error
	switch {
	case !dirty:
	case len(state.Pending) > 0 && exists:
		err = t.auditTable.Put(ctx, key, state)
	case len(state.Pending) > 0:
		err = t.auditTable.Create(ctx, key, state)
	case exists:
		err = t.auditTable.Delete(ctx, key)
	}
	if unreadable := (*ledger.UnreadableError)(nil); err != nil && !errors.As(err, &unreadable) {
		return err
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	entry.written = changes
	if len(state.Pending) == 0 {
		entry.exists = false
	}
	if !entry.exists && len(entry.Pending) == 0 && t.audits[key] == entry {
		delete(t.audits, key)
	}
	return nil
}
