package targets

import (
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
)

// Place says whether something uses a given Temporal namespace.
type Place int

// The places.
const (
	// Unplaced means that the names agree, but the addresses differ and a namespace ID is not known.
	Unplaced Place = iota
	Here
	Elsewhere
)

// Namespace is a Temporal namespace as far as it is known. The ID is empty until it has been learnt.
type Namespace struct {
	Target incident.Target
	ID     string
}

// Compare says where one namespace is, seen from the other. It goes by ID where their addresses differ,
// since two servers can each have a namespace of one name.
func Compare(a, b Namespace) Place {
	switch {
	case a.Target == b.Target:
		return Here
	case a.Target.Namespace != b.Target.Namespace:
		return Elsewhere
	case a.ID == "" || b.ID == "":
		return Unplaced
	case a.ID == b.ID:
		return Here
	}
	return Elsewhere
}

// Namespace returns what any client of the target has learnt. It makes no call.
func (r *Registry) Namespace(target incident.Target) Namespace {
	return Namespace{Target: target, ID: r.KnownNamespaceID(target)}
}

// NamespaceOf is Namespace for a TWD. If its Connection is nil, the TWD keeps the address that it last had.
func (r *Registry) NamespaceOf(t *kube.TWD, c *kube.Connection) Namespace {
	target := incident.Target{Address: EndpointOf(t, c).Address, Namespace: t.TemporalNamespace}
	r.mu.Lock()
	defer r.mu.Unlock()
	if last := r.refs[string(t.UID)]; target.Address == "" && last.Namespace == t.TemporalNamespace {
		target = last.Target
	}
	return Namespace{Target: target, ID: r.namespaceID(target)}
}

// PlaceOf compares a TWD's Temporal namespace with a target's. It makes no call.
func (r *Registry) PlaceOf(t *kube.TWD, c *kube.Connection, target incident.Target) Place {
	return Compare(r.NamespaceOf(t, c), r.Namespace(target))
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
