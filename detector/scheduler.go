package detector

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

const (
	// aliasWait is how long a namespace's scan waits for a new address that may
	// turn out to be another way to it.
	aliasWait = 2 * time.Second
	// maxRest bounds the pause between two scans that are due back to back.
	maxRest = 5 * time.Second
)

// Target is a namespace to scan, as reached through one address.
type Target struct {
	incident.Target
	// Clients hold different credentials for it. The first that works is used.
	Clients []*temporal.Client
	// Covers says which deployments to report on; nil means all. It is called concurrently.
	Covers  func(deployment string) bool
	Vacated []incident.Vacated
}

// SchedulerOptions are a Scheduler's inputs and its output. The functions are called concurrently.
type SchedulerOptions struct {
	Schedule cron.Schedule
	Grace    time.Duration
	// Targets returns the targets in a stable order, configured ones first. A
	// namespace is reported under the first of its addresses.
	Targets func() []Target
	// Watched, if set, returns the versions to answer for in Scan.Settled.
	Watched func(namespaceID string) []incident.Version
	// Report is given each scan that shutdown did not cut short.
	Report func(context.Context, incident.Scan)
}

// Scheduler scans each namespace on its own, so that a slow one delays no other.
type Scheduler struct {
	options SchedulerOptions
	wake    chan struct{}
	workers sync.WaitGroup

	mu        sync.Mutex
	triggered map[incident.Target]bool
	addresses map[incident.Target]*address
	// lanes is keyed by namespace ID.
	lanes map[string]*lane
}

// NewScheduler returns a scheduler that does nothing until Run.
func NewScheduler(options SchedulerOptions) *Scheduler {
	return &Scheduler{
		options:   options,
		wake:      make(chan struct{}, 1),
		triggered: map[incident.Target]bool{},
		addresses: map[incident.Target]*address{},
		lanes:     map[string]*lane{},
	}
}

// Trigger asks for a scan of the target soon. It never blocks, and requests that pile up give one scan.
func (s *Scheduler) Trigger(target incident.Target) {
	s.mu.Lock()
	s.triggered[target] = true
	s.mu.Unlock()
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Run scans at once and then on schedule. It returns when ctx is done and every scan has ended.
func (s *Scheduler) Run(ctx context.Context) {
	defer s.workers.Wait()
	s.dispatch(ctx, true)
	tick := s.nextTick()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
			s.dispatch(ctx, false)
		case <-tick:
			s.dispatch(ctx, true)
			tick = s.nextTick()
		}
	}
}

func (s *Scheduler) nextTick() <-chan time.Time {
	next := s.options.Schedule.Next(time.Now())
	if next.IsZero() {
		return nil
	}
	return time.After(time.Until(next))
}

// dispatch starts what is due, and forgets the targets that are gone. It makes no call.
func (s *Scheduler) dispatch(ctx context.Context, all bool) {
	// Taken first, so that each triggered target is among those read next.
	s.mu.Lock()
	triggered := s.triggered
	s.triggered = map[incident.Target]bool{}
	s.mu.Unlock()
	targets := s.options.Targets()

	s.mu.Lock()
	defer s.mu.Unlock()
	present, inUse := map[incident.Target]bool{}, map[string]bool{}
	for _, t := range targets {
		a := s.addresses[t.Target]
		if a == nil {
			a = &address{tried: make(chan struct{})}
			s.addresses[t.Target] = a
		}
		if all || triggered[t.Target] {
			s.locate(ctx, t, a)
			if a.namespaceID != "" {
				s.start(ctx, a.namespaceID, t.Namespace)
			}
		}
		present[t.Target], inUse[a.namespaceID] = true, true
	}
	maps.DeleteFunc(s.addresses, func(t incident.Target, _ *address) bool { return !present[t] })
	maps.DeleteFunc(s.lanes, func(id string, l *lane) bool { return !inUse[id] && !l.running })
}

// lane runs one namespace's scans, one after another.
type lane struct {
	running, due bool
	// memory and preferred belong to the running goroutine.
	memory    memory
	preferred *temporal.Client
}

// start makes a scan of the namespace due. The caller holds s.mu.
func (s *Scheduler) start(ctx context.Context, namespaceID, name string) {
	l := s.lanes[namespaceID]
	if l == nil {
		l = &lane{}
		s.lanes[namespaceID] = l
	}
	if l.due = true; l.running {
		return
	}
	l.running = true
	s.workers.Go(func() {
		for again := true; again; {
			s.awaitAliases(ctx, name)
			s.mu.Lock()
			l.due = false
			s.mu.Unlock()

			started := time.Now()
			s.scan(ctx, namespaceID, l)

			s.mu.Lock()
			again = l.due && ctx.Err() == nil
			l.running = again
			s.mu.Unlock()
			if again { // Resting leaves teardowns their share of the rate limit.
				select {
				case <-time.After(min(time.Since(started), maxRest)):
				case <-ctx.Done():
				}
			}
		}
	})
}

// scan scans a namespace through the first of its clients that works, and reports it once.
func (s *Scheduler) scan(ctx context.Context, namespaceID string, l *lane) {
	target, aliases, ok := unite(s.members(namespaceID))
	if !ok || ctx.Err() != nil {
		return
	}
	if i := slices.Index(target.Clients, l.preferred); i > 0 {
		target.Clients[0], target.Clients[i] = target.Clients[i], target.Clients[0]
	}
	var watched []incident.Version
	if s.options.Watched != nil {
		watched = s.options.Watched(namespaceID)
	}
	started := time.Now()
	result := incident.Scan{Target: target.Target, NamespaceID: namespaceID, Err: temporal.ErrNoCredentials}
	for i, client := range target.Clients {
		attempt := &scan{
			Options: Options{Grace: s.options.Grace, Sample: DefaultSample},
			client:  client, target: target.Target, namespaceID: namespaceID,
			covers: target.Covers, vacated: target.Vacated, watched: watched, memory: &l.memory,
		}
		got := attempt.run(ctx)
		works := attempt.listed && !temporal.IsDenied(got.Err)
		if i == 0 || works || len(got.Findings) > len(result.Findings) {
			result = got
		}
		if works {
			l.preferred = client
			break
		}
	}
	if ctx.Err() == nil {
		result.Aliases, result.Started, result.Duration = aliases, started, time.Since(started)
		s.options.Report(ctx, result)
	}
}
