package detector

import (
	"context"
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
	// All namespaces fall due together. Thousands of scans at once would cost much memory, and bury their server.
	scansPerAddress = 32
	// turnTime is how long a scan keeps another waiting.
	turnTime = 2 * time.Second
	// gatherPerTarget lets triggers pile up, since each round of them reads every target, and thousands may be discovered in a row.
	gatherPerTarget = 200 * time.Microsecond
)

// Target is a namespace to scan, as reached through one address.
type Target struct {
	incident.Target
	// Clients hold different credentials for it. The first that works is used.
	Clients []*temporal.Client
	// Covers says which deployments to report on; nil means all. It is called concurrently.
	Covers func(deployment string) bool
	// Vacated are the queues that are known from before. Since is zero for one that a version served.
	Vacated []incident.Vacated
	// Deployments are those that Kubernetes has there. One that exists and is not listed shows a stale index.
	Deployments []string
}

// SchedulerOptions are a Scheduler's inputs and its output. The functions are called concurrently.
type SchedulerOptions struct {
	Schedule cron.Schedule
	Grace    time.Duration
	// QueueLimit and AllQueues are as in Options.
	QueueLimit int
	AllQueues  bool
	// Targets returns the targets in a stable order, configured ones first. A
	// namespace is reported under the first of its addresses that is not a standby cluster's.
	Targets func() []Target
	// Watched, if set, returns the versions to answer for in Scan.Settled.
	Watched func(namespaceID string) []incident.Version
	// Unresolved, if set, returns the findings of open incidents about queues. Every scan looks at those.
	Unresolved func(namespaceID string) []incident.Finding
	// Report is given each scan that shutdown did not cut short.
	Report func(context.Context, incident.Scan)
	// Completed, if set, follows the Report of a complete scan, with its client and what it covered.
	Completed func(scan incident.Scan, client *temporal.Client, covers func(deployment string) bool)
	// Early, if set, is given the findings of a long scan as they come, with only its target and namespace ID. Report gets them again.
	Early func(context.Context, incident.Scan)
}

// Scheduler scans each namespace on its own, so that a slow one delays no other.
type Scheduler struct {
	options SchedulerOptions
	runner  *reconcile.PacedRunner[task]
	targets sharedReading[[]Target]
	// nextScheduled belongs to dispatch. It is zero if the schedule has ended.
	nextScheduled time.Time

	mu        sync.Mutex
	triggered map[incident.Target]bool
	addresses map[incident.Target]*address
	// namespaces is keyed by namespace ID.
	namespaces map[string]*namespace
}

// task is the runner's key. It has at most one field set, and with none it hands out the others.
type task struct {
	// locate is a target whose namespace ID has to be asked for.
	locate incident.Target
	// scan is a namespace ID.
	scan string
}

// NewScheduler returns a scheduler that must be run.
func NewScheduler(options SchedulerOptions) *Scheduler {
	s := &Scheduler{
		options:       options,
		targets:       sharedReading[[]Target]{read: options.Targets},
		nextScheduled: time.Now(),
		triggered:     map[incident.Target]bool{},
		addresses:     map[incident.Target]*address{},
		namespaces:    map[string]*namespace{},
	}
	s.runner = reconcile.NewPaced(s.reconcile, reconcile.Pace[task]{GroupOf: s.serverOf, Turns: scansPerAddress, TurnTime: turnTime})
	return s
}

// Trigger asks for a scan of the target soon. It never blocks, and requests that pile up give one scan.
func (s *Scheduler) Trigger(target incident.Target) {
	s.mu.Lock()
	s.triggered[target] = true
	s.mu.Unlock()
	s.runner.Wake(task{})
}

// Run scans at once and then on schedule. It returns when ctx is done and every scan has ended.
func (s *Scheduler) Run(ctx context.Context) {
	s.runner.Wake(task{})
	s.runner.Run(ctx)
}

func (s *Scheduler) reconcile(ctx context.Context, t task) time.Time {
	switch {
	case t == task{}:
		return s.dispatch(ctx)
	case t.scan != "":
		return s.scanIfDue(ctx, t.scan)
	}
	s.locate(ctx, t.locate)
	return time.Time{}
}

// serverOf takes s.mu, so no task may be woken while that is held.
func (s *Scheduler) serverOf(t task) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.namespaces[t.scan]; n != nil {
		return n.firstSeenAt.Address
	}
	return t.locate.Address
}

// dispatch wakes the tasks that the schedule or a trigger has made due. It makes no call.
func (s *Scheduler) dispatch(ctx context.Context) time.Time {
	now := time.Now()
	scheduled := !s.nextScheduled.IsZero() && !now.Before(s.nextScheduled)
	if scheduled {
		s.nextScheduled = s.options.Schedule.Next(now)
	}
	// Taken first, so that each triggered target is among those read next.
	s.mu.Lock()
	triggered := s.triggered
	s.triggered = map[incident.Target]bool{}
	s.mu.Unlock()
	targets := s.targets.since(time.Now())

	for _, t := range s.dueTasks(targets, func(t incident.Target) bool { return scheduled || triggered[t] }) {
		s.runner.Wake(t)
	}
	if !scheduled {
		retry.Sleep(ctx, time.Duration(len(targets))*gatherPerTarget, nil)
	}
	return s.nextScheduled
}

// dueTasks returns what the due targets need, and forgets the targets that are gone.
func (s *Scheduler) dueTasks(targets []Target, due func(incident.Target) bool) (tasks []task) {
	s.mu.Lock()
	defer s.mu.Unlock()
	present := map[incident.Target]bool{}
	inUse := map[string]bool{}
	for _, t := range targets {
		a := s.addresses[t.Target]
		if a == nil {
			a = &address{tried: make(chan struct{})}
			s.addresses[t.Target] = a
		}
		if due(t.Target) {
			if a.startLocating(t.Clients) {
				tasks = append(tasks, task{locate: t.Target})
			}
			if a.namespaceID != "" {
				tasks = append(tasks, s.makeDue(a.namespaceID, t.Target))
			}
		}
		present[t.Target] = true
		inUse[a.namespaceID] = true
	}
	maps.DeleteFunc(s.addresses, func(t incident.Target, _ *address) bool { return !present[t] })
	maps.DeleteFunc(s.namespaces, func(id string, _ *namespace) bool { return !inUse[id] })
	return tasks
}
