package detector

import (
	"context"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// maxRest bounds the pause between two scans that are due back to back.
const maxRest = 5 * time.Second

// namespace is what the scheduler keeps of one Temporal namespace, whatever its addresses.
type namespace struct {
	firstSeenAt incident.Target
	// due is guarded by the scheduler's lock. The rest belongs to the namespace's task.
	due bool

	memory     memory
	preferred  *temporal.Client
	restsUntil time.Time
	// reported is when the last scan's report returned, which may have changed the targets.
	reported time.Time
	// standby holds the addresses that last answered as a standby cluster's.
	standby map[incident.Target]bool
}

// makeDue returns the task to wake for a scan. The caller holds s.mu.
func (s *Scheduler) makeDue(namespaceID string, at incident.Target) task {
	if s.namespaces[namespaceID] == nil {
		s.namespaces[namespaceID] = &namespace{firstSeenAt: at, standby: map[incident.Target]bool{}}
	}
	s.namespaces[namespaceID].due = true
	return task{scan: namespaceID}
}

// scanIfDue rests between scans that are due back to back, which leaves teardowns their share of the rate limit.
func (s *Scheduler) scanIfDue(ctx context.Context, namespaceID string) time.Time {
	s.mu.Lock()
	n := s.namespaces[namespaceID]
	due := n != nil && n.due
	s.mu.Unlock()
	if !due {
		return time.Time{}
	}
	if time.Now().Before(n.restsUntil) {
		return n.restsUntil
	}

	s.awaitAliases(ctx, n.firstSeenAt.Namespace)
	s.mu.Lock()
	n.due = false
	s.mu.Unlock()
	started := time.Now()
	s.scan(ctx, namespaceID, n)

	s.mu.Lock()
	defer s.mu.Unlock()
	if !n.due {
		return time.Time{}
	}
	n.restsUntil = time.Now().Add(min(time.Since(started), maxRest))
	return n.restsUntil
}

// scan scans a namespace through the first of its clients that works, and reports it once.
func (s *Scheduler) scan(ctx context.Context, namespaceID string, n *namespace) {
	target, addresses, ok := unite(s.members(namespaceID, n.reported))
	if !ok || ctx.Err() != nil {
		return
	}
	if i := slices.Index(target.Clients, n.preferred); i > 0 {
		target.Clients[0], target.Clients[i] = target.Clients[i], target.Clients[0]
	}
	var watched []incident.Version
	if s.options.Watched != nil {
		watched = s.options.Watched(namespaceID)
	}
	var unresolved []incident.Finding
	if s.options.Unresolved != nil {
		unresolved = s.options.Unresolved(namespaceID)
	}
	started := time.Now()
	result := incident.Scan{Target: addresses[0], NamespaceID: namespaceID, Err: temporal.ErrNoCredentials}
	// Other credentials would fail alike at these addresses, but another address may be another cluster.
	failed := map[incident.Target]bool{}
	for i, client := range target.Clients {
		if failed[client.Target()] {
			continue
		}
		attempt := &scan{
			Options: Options{Grace: s.options.Grace, Sample: DefaultSample, QueueLimit: s.options.QueueLimit, AllQueues: s.options.AllQueues},
			client:  client, target: n.reportedAs(addresses, client.Target()), namespaceID: namespaceID,
			covers: target.Covers, vacated: target.Vacated, watched: watched, expected: target.Deployments, unresolved: unresolved, memory: &n.memory,
			early: s.options.Early,
		}
		got := attempt.run(ctx)
		if i == 0 || got.Err == nil || len(got.Findings) > len(result.Findings) {
			result = got
		}
		if got.Err == nil {
			n.preferred = client
			delete(n.standby, client.Target())
			break
		}
		if attempt.failures.Has(temporal.IsStandby) {
			n.standby[client.Target()] = true
		}
		failed[client.Target()] = attempt.listed && !attempt.failures.Has(temporal.IsDenied)
	}
	if ctx.Err() == nil {
		result.Aliases = slices.DeleteFunc(addresses, func(t incident.Target) bool { return t == result.Target })
		result.Started, result.Duration = started, time.Since(started)
		s.options.Report(ctx, result)
		if result.Err == nil && s.options.Completed != nil {
			s.options.Completed(result, n.preferred, target.Covers)
		}
		n.reported = time.Now()
	}
}

// reportedAs returns the first address that is not a standby's, where printed commands would fail.
func (n *namespace) reportedAs(addresses []incident.Target, used incident.Target) incident.Target {
	for _, address := range addresses {
		if address == used || !n.standby[address] {
			return address
		}
	}
	return addresses[0]
}
