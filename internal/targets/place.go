package targets

import (
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
)

// Place says whether a TWD uses a given Temporal namespace.
type Place int

// The places.
const (
	// Unplaced means that the names agree, but the addresses differ and a namespace ID is not known.
	Unplaced Place = iota
	Here
	Elsewhere
)

// PlaceOf compares a TWD's Temporal namespace with a target's, by ID where their addresses differ:
// two servers can each have a namespace of one name. The Connection may be nil. It makes no call.
func (r *Registry) PlaceOf(t *kube.TWD, c *kube.Connection, target incident.Target) Place {
	own := EndpointOf(t, c).Target
	r.mu.Lock()
	defer r.mu.Unlock()
	if last := r.refs[string(t.UID)]; own.Address == "" && last.Namespace == t.TemporalNamespace {
		own = last.Target
	}
	if own == target {
		return Here
	}
	ownID, targetID := r.namespaceID(own), r.namespaceID(target)
	bothKnown := ownID != "" && targetID != ""
	switch {
	case bothKnown && ownID == targetID:
		return Here
	case bothKnown, t.TemporalNamespace != target.Namespace:
		return Elsewhere
	}
	return Unplaced
}

// KnownNamespaceID returns the ID that any client of the target has learnt, or "". It makes no call.
func (r *Registry) KnownNamespaceID(target incident.Target) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.namespaceID(target)
}

// namespaceID is KnownNamespaceID for a caller that holds the lock.
func (r *Registry) namespaceID(target incident.Target) string {
	for _, c := range r.configured {
		if c.target == target && c.client.KnownNamespaceID() != "" {
			return c.client.KnownNamespaceID()
		}
	}
	if rec := r.known[target]; rec != nil {
		for _, endpoint := range rec.Endpoints {
			if c := r.clients[endpoint]; c != nil && c.KnownNamespaceID() != "" {
				return c.KnownNamespaceID()
			}
		}
	}
	return ""
}
