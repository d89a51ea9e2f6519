package targets

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/ledger"
)

// FollowLedger notes which targets a leader has recorded, until ctx ends. Only a
// leader ages targets, so a standby that takes over must tell one which has
// expired from one whose TWD came and went while nobody led.
func (r *Registry) FollowLedger(ctx context.Context, configMaps coreclient.ConfigMapInterface, logger *slog.Logger) {
	ledger.NewTable[record](configMaps, recordKind).Watch(ctx, logger, func(c ledger.Change[record]) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if c.Unreadable == nil && r.known[c.Record.Target] != nil {
			r.recorded[c.Record.Target] = true
		}
	})
}

// beginTerm marks the recorded targets that have no TWD as inherited.
func (r *Registry) beginTerm() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inherited = maps.Clone(r.recorded)
	for _, ref := range r.refs {
		delete(r.inherited, ref.Target)
	}
}

// deferTo takes the ledger's word on how long each inherited target has been
// unused, and returns those that it no longer has. The caller holds the lock.
func (r *Registry) deferTo(stored map[incident.Target]record, unreadable map[string]bool) (expired []incident.Target) {
	for target := range r.inherited {
		known := r.known[target]
		if rec, ok := stored[target]; ok {
			known.UnusedSince = rec.UnusedSince
		} else if !unreadable[known.id()] && r.forget(target) {
			expired = append(expired, target)
		}
	}
	r.inherited = nil
	return expired
}

// forget drops a discovered target, and reports whether that ends its scans. The caller holds the lock.
func (r *Registry) forget(target incident.Target) bool {
	delete(r.known, target)
	delete(r.recorded, target)
	delete(r.inherited, target)
	return !slices.ContainsFunc(r.configured, func(c configured) bool { return c.target == target })
}
