package targets

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/ledger"
	"github.com/pinwatch/pinwatch/internal/retry"
)

// debounceTime gathers a burst of changes into one write.
const debounceTime = 200 * time.Millisecond

// MemoryOptions connect a Memory to the rest of the daemon.
type MemoryOptions struct {
	Ledger    coreclient.ConfigMapInterface
	Logger    *slog.Logger
	Watcher   Watcher
	Incidents Incidents
}

// Watcher tells the registry of the TWDs.
type Watcher interface {
	// CaughtUp reports whether it has told of every one, and so whether "no TWD" is true.
	CaughtUp() bool
}

// Incidents is the tracker.
type Incidents interface {
	HasOpenIncidents(incident.Target) bool
	// Forget is told of a target that is no longer scanned.
	Forget(context.Context, incident.Target)
	SetUnreadable(ctx context.Context, kind string, records []*ledger.UnreadableError)
}

// Memory keeps the discovered targets in the ledger, because deleting the last
// TWD removes the Connection just when scanning matters. Only the leader has one.
type Memory struct {
	MemoryOptions
	registry *Registry
	table    *ledger.Table[record]

	mu sync.Mutex // Held while the ledger is read or written.
	// stored is what the ledger holds; nil until it has been read.
	stored map[incident.Target]record
	// unreadable holds the IDs of the records to leave alone.
	unreadable map[string]bool
}

// NewMemory returns the memory of a term that begins now. It has not yet read the ledger.
func NewMemory(registry *Registry, options MemoryOptions) *Memory {
	registry.beginTerm()
	return &Memory{MemoryOptions: options, registry: registry, table: ledger.NewTable[record](options.Ledger, recordKind)}
}

// Run keeps the ledger equal to the registry until ctx ends.
func (m *Memory) Run(ctx context.Context) {
	ticker := time.NewTicker(m.registry.timing.Retry)
	defer ticker.Stop()
	var failures retry.Log
	for {
		failures.Warn(ctx, m.Logger, m.Sync(ctx), "could not remember targets; retrying")
		select {
		case <-ticker.C:
		case <-m.registry.changed:
			retry.Sleep(ctx, debounceTime, nil)
		case <-ctx.Done():
			return
		}
	}
}

// Vacate notes queues that a teardown handed to unversioned workers. It tries
// to store them before it returns; if that fails, Run does.
func (m *Memory) Vacate(ctx context.Context, ref incident.DeploymentRef, queues []incident.Queue) {
	r := m.registry
	r.mu.Lock()
	r.learn(ref)
	for _, q := range queues {
		r.known[ref.Target].vacate(incident.Vacated{Queue: q, Deployment: ref.Deployment, Since: time.Now().UTC()})
	}
	r.mu.Unlock()
	if m.mu.TryLock() { // With many teardowns at once, none queues behind the others' writes.
		defer m.mu.Unlock()
		if m.sync(ctx) == nil {
			return
		}
	}
	r.wake()
}

// Scanned takes in the queues that a scan knows, and drops the vacated ones that have workers again.
func (m *Memory) Scanned(scan incident.Scan) {
	r := m.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, target := range append([]incident.Target{scan.Target}, scan.Aliases...) {
		if rec := r.known[target]; rec != nil {
			rec.Vacated = slices.DeleteFunc(rec.Vacated, func(v incident.Vacated) bool { return slices.Contains(scan.Served, v) })
			if before := rec.Queues; scan.Err == nil {
				if rec.setQueues(scan.Queues); !slices.Equal(before, rec.Queues) {
					r.wake()
				}
			}
		}
	}
}

// Sync reads the ledger if that is still to do, and writes what has changed.
func (m *Memory) Sync(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.sync(ctx)
}

func (m *Memory) sync(ctx context.Context) error {
	if m.stored == nil {
		if err := m.load(ctx); err != nil {
			return err
		}
	}
	keep, drop := m.age()
	var errs []error
	for _, target := range drop {
		m.Incidents.Forget(ctx, target)
	}
	for target, rec := range m.stored {
		if _, kept := keep[target]; !kept {
			err := m.table.Delete(ctx, rec.id())
			if errs = append(errs, err); err == nil {
				delete(m.stored, target)
			}
		}
	}
	for target, rec := range keep {
		if !reflect.DeepEqual(rec, m.stored[target]) && !m.unreadable[rec.id()] {
			if err := m.table.Put(ctx, rec.id(), rec); err != nil {
				return err
			}
			m.stored[target] = rec
		}
	}
	return errors.Join(errs...)
}

func (m *Memory) load(ctx context.Context) error {
	records, unreadable, err := m.table.List(ctx)
	if err != nil {
		return err
	}
	m.Incidents.SetUnreadable(ctx, recordKind, unreadable)
	m.stored, m.unreadable = map[incident.Target]record{}, map[string]bool{}
	for _, bad := range unreadable {
		m.unreadable[bad.ID] = true
	}
	for _, target := range m.adopt(records) {
		m.Incidents.Forget(ctx, target)
	}
	return nil
}

// adopt joins the stored records to the registry's, and returns the targets that have expired under another leader.
func (m *Memory) adopt(records map[string]record) (expired []incident.Target) {
	r := m.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, stored := range records {
		stored.Endpoints = slices.DeleteFunc(stored.Endpoints, func(endpoint incident.Endpoint) bool { return !kube.InScope(r.namespaces, endpoint.K8sNamespace) })
		if len(stored.Endpoints) == 0 {
			continue // It belongs to namespaces that are no longer watched.
		}
		m.stored[stored.Target] = stored
		if r.known[stored.Target] == nil {
			r.known[stored.Target] = &record{Target: stored.Target, UnusedSince: stored.UnusedSince}
			r.announce(stored.Target)
		}
		r.known[stored.Target].merge(stored)
	}
	return r.deferTo(m.stored, m.unreadable)
}

// age returns a copy of each record to keep, and the targets that are no longer scanned.
func (m *Memory) age() (keep map[incident.Target]record, drop []incident.Target) {
	synced, needed := m.Watcher.CaughtUp(), map[incident.Target]bool{}
	for target := range m.stored {
		needed[target] = m.Incidents.HasOpenIncidents(target)
	}
	r := m.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	live := map[incident.Target][]incident.Endpoint{}
	for _, ref := range r.refs {
		live[ref.Target] = append(live[ref.Target], ref.Endpoint)
	}
	keep = map[incident.Target]record{}
	for target, rec := range r.known {
		if !synced {
			keep[target] = rec.addedTo(m.stored[target])
			continue
		}
		if rec.age(time.Now().UTC(), live[target], needed[target]) {
			keep[target] = rec.clone()
			continue
		}
		if r.forget(target) {
			drop = append(drop, target)
		}
	}
	return keep, drop
}
