package detector

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// aliasWait is how long a namespace's scan waits for a new address that may turn out to be another way to it.
const aliasWait = 2 * time.Second

// address is what the scheduler knows of one target. It keeps its namespace ID
// while it is unreachable, so that another address can stand in for it.
type address struct {
	namespaceID string
	// locating is set until clients have been asked for the ID.
	locating bool
	clients  []*temporal.Client
	// tried is closed once the first attempt to learn the ID has ended, or been waited for.
	tried     chan struct{}
	triedOnce bool
}

func (a *address) markTried() {
	if !a.triedOnce {
		a.triedOnce = true
		close(a.tried)
	}
}

// startLocating takes the namespace ID from a client that knows it. If none does, it reports whether to wake a task that asks.
func (a *address) startLocating(clients []*temporal.Client) bool {
	for _, client := range clients {
		if id := client.KnownNamespaceID(); id != "" {
			a.namespaceID = id
			a.markTried()
			return false
		}
	}
	if a.locating {
		return false
	}
	a.locating = true
	a.clients = clients
	return true
}

// locate asks for a target's namespace ID, and has a new one scanned. A target that has never answered is reported here.
func (s *Scheduler) locate(ctx context.Context, target incident.Target) {
	s.mu.Lock()
	a := s.addresses[target]
	wanted := a != nil && a.locating
	s.mu.Unlock()
	if !wanted {
		return
	}
	started := time.Now()
	id, known, err := namespaceID(ctx, a.clients)

	var scan task
	s.mu.Lock()
	if err == nil && id != a.namespaceID && (known || a.namespaceID == "") {
		a.namespaceID = id
		scan = s.makeDue(id, target)
	}
	blind := a.namespaceID == "" && s.addresses[target] == a
	a.markTried()
	s.mu.Unlock()

	if scan != (task{}) {
		s.runner.Wake(scan)
	}
	if blind && ctx.Err() == nil {
		s.options.Report(ctx, incident.Scan{Target: target, Started: started, Duration: time.Since(started), Err: err})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	a.locating = false
	a.clients = nil
}

// namespaceID asks each client until one knows. Known is false for the
// stand-in of credentials that may not describe the namespace.
func namespaceID(ctx context.Context, clients []*temporal.Client) (id string, known bool, err error) {
	for _, client := range clients {
		got, failure := client.NamespaceID(ctx)
		if client.KnownNamespaceID() != "" {
			return got, true, nil
		}
		id, err = cmp.Or(id, got), cmp.Or(err, failure)
	}
	if id != "" {
		return id, false, nil
	}
	return "", false, cmp.Or(err, temporal.ErrNoCredentials)
}

// awaitAliases gives new addresses of a namespace of that name a moment to
// answer, so that the first report has the address that the later ones will.
// No address is waited for twice.
func (s *Scheduler) awaitAliases(ctx context.Context, name string) {
	var pending []*address
	s.mu.Lock()
	for t, a := range s.addresses {
		if t.Namespace == name && a.locating && !a.triedOnce {
			pending = append(pending, a)
		}
	}
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, aliasWait)
	defer cancel()
	for _, a := range pending {
		select {
		case <-a.tried:
		case <-ctx.Done():
			s.mu.Lock()
			a.markTried()
			s.mu.Unlock()
		}
	}
}

// members returns the targets that lead to the namespace, in order, as they were after a given time.
func (s *Scheduler) members(namespaceID string, after time.Time) (members []Target) {
	targets := s.targets.since(after)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range targets {
		if a := s.addresses[t.Target]; a != nil && a.namespaceID == namespaceID {
			members = append(members, t)
		}
	}
	return members
}

// unite makes one target of a namespace's addresses, and returns those in order.
func unite(members []Target) (united Target, addresses []incident.Target, ok bool) {
	if len(members) == 0 {
		return Target{}, nil, false
	}
	for _, m := range members {
		united.Clients = append(united.Clients, m.Clients...)
		united.Deployments = append(united.Deployments, m.Deployments...)
		united.Vacated = append(united.Vacated, m.Vacated...)
		if !slices.Contains(addresses, m.Target) {
			addresses = append(addresses, m.Target)
		}
	}
	united.Covers = func(deployment string) bool {
		return slices.ContainsFunc(members, func(m Target) bool { return m.Covers == nil || m.Covers(deployment) })
	}
	return united, addresses, true
}
