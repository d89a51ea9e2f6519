package inventory

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

const (
	// All namespaces fall due together, so they take turns.
	namespacesAtOnce = 8
	// turnTime is how long one keeps another waiting.
	turnTime = 10 * time.Second
)

// everyTarget is the key of the schedule.
var everyTarget incident.Target

// SchedulerOptions connect the inventory to the rest of the daemon.
type SchedulerOptions struct {
	Schedule cron.Schedule
	// Targets returns those that are still scanned.
	Targets   func() []incident.Target
	Limits    incident.Limits
	Incidents Incidents
	Logger    *slog.Logger
}

// Scheduler keeps the inventory of each namespace that a scan has reached. All of its calls are made in the background.
type Scheduler struct {
	options SchedulerOptions
	runner  *reconcile.PacedRunner[incident.Target]

	mu         sync.Mutex
	namespaces map[incident.Target]*namespace
}

// Reading is what is known of a namespace.
type Reading struct {
	Inventory
	// Completed is when an inventory was last complete, or zero.
	Completed time.Time
	// taken is when the last one ended, complete or not.
	taken time.Time
}

// restsUntil spares a large namespace's store, which reads every run that it counts: whatever
// the schedule, it is asked to count about a million an hour.
func (r Reading) restsUntil() time.Time {
	const fewRuns, perRun, longest = 100_000, time.Hour / 1_000_000, 12 * time.Hour
	var runs int64
	for _, v := range r.Versions {
		runs += *v.Pinned
	}
	if runs <= fewRuns {
		return time.Time{}
	}
	return r.taken.Add(min(time.Duration(runs)*perRun, longest))
}

// access is how the last complete scan reached a namespace.
type access struct {
	namespaceID string
	client      *temporal.Client
	covers      func(deployment string) bool
}

// namespace is what the scheduler keeps of one target.
type namespace struct {
	access  access
	reading Reading
	// inventoryDue and overridesDue say what the next pass has to do.
	inventoryDue, overridesDue bool

	// The rest belongs to the namespace's pass, and needs no lock.
	overrides overrideSearch
	failures  retry.Log
}

// NewScheduler returns a scheduler that must be run.
func NewScheduler(options SchedulerOptions) *Scheduler {
	s := &Scheduler{options: options, namespaces: map[incident.Target]*namespace{}}
	s.runner = reconcile.NewPaced(s.reconcile, reconcile.Pace[incident.Target]{GroupOf: groupOf, Turns: namespacesAtOnce, TurnTime: turnTime})
	return s
}

func groupOf(target incident.Target) string {
	if target == everyTarget {
		return "schedule"
	}
	return "namespaces"
}

// Scanned takes a complete scan, with the client that made it and the deployments that it covered; nil is all.
// A namespace has its first inventory then. It never blocks.
func (s *Scheduler) Scanned(scan incident.Scan, client *temporal.Client, covers func(deployment string) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, alias := range scan.Aliases {
		delete(s.namespaces, alias)
	}
	n := s.namespaces[scan.Target]
	if n == nil {
		n = &namespace{reading: Reading{Inventory: Inventory{Target: scan.Target}}, inventoryDue: true}
		s.namespaces[scan.Target] = n
	}
	n.access = access{scan.NamespaceID, client, covers}
	n.overridesDue = true
	s.runner.Wake(scan.Target)
}

// Readings returns what is known of each namespace. Nobody writes to their slices.
func (s *Scheduler) Readings() (readings []Reading) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, n := range s.namespaces {
		readings = append(readings, n.reading)
	}
	return readings
}

// Run works until ctx ends.
func (s *Scheduler) Run(ctx context.Context) {
	s.runner.WakeAt(everyTarget, s.options.Schedule.Next(time.Now()))
	s.runner.Run(ctx)
}

func (s *Scheduler) reconcile(ctx context.Context, target incident.Target) time.Time {
	if target == everyTarget {
		s.makeAllDue()
		return s.options.Schedule.Next(time.Now())
	}
	s.mu.Lock()
	n := s.namespaces[target]
	s.mu.Unlock()
	if n != nil {
		s.update(ctx, n)
	}
	return time.Time{}
}

// makeAllDue also forgets the targets that are no longer scanned.
func (s *Scheduler) makeAllDue() {
	scanned := map[incident.Target]bool{}
	for _, t := range s.options.Targets() {
		scanned[t] = true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.namespaces, func(t incident.Target, _ *namespace) bool { return !scanned[t] })
	for target, n := range s.namespaces {
		n.inventoryDue = true
		s.runner.Wake(target)
	}
}

func (s *Scheduler) update(ctx context.Context, n *namespace) {
	s.mu.Lock()
	access := n.access
	reading := n.reading
	inventoryDue, overridesDue := n.inventoryDue, n.overridesDue
	n.inventoryDue, n.overridesDue = false, false
	s.mu.Unlock()

	client := access.client.Background()
	labels := []any{"temporal_address", reading.Target.Address, "temporal_namespace", reading.Target.Namespace}
	if overridesDue {
		err := n.overrides.update(ctx, client, access.namespaceID, s.options.Incidents)
		n.failures.Warn(ctx, s.options.Logger, err, "could not look for the overrides that rescues left; retrying", labels...)
	}
	if !inventoryDue || time.Now().Before(reading.restsUntil()) {
		return
	}
	started := time.Now()
	reading.NamespaceID = access.namespaceID
	reading.Inventory = retake(ctx, client, reading.Inventory, access.covers)
	reading.taken = time.Now()
	if reading.Err == nil {
		reading.Completed = reading.taken
	}
	if ctx.Err() == nil {
		s.options.Incidents.Inventoried(access.namespaceID, started, reading.Warnings(s.options.Limits), reading.Err == nil)
	}
	n.failures.Warn(ctx, s.options.Logger, reading.Err, "could not complete the inventory of versions; retrying", labels...)

	s.mu.Lock()
	defer s.mu.Unlock()
	n.reading = reading
}
