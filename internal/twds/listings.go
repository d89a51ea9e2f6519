package twds

import (
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
)

// Listings is the state of the informers at one moment.
type Listings struct {
	// Settled says that no first listing is under way.
	Settled bool
	// Unlisted holds a problem for each namespace in which a kind fails; "" is all.
	Unlisted map[string]*Problem
	// failing holds those kinds.
	failing map[source]bool
	// ClusterConnections is the failure of that kind's informer.
	ClusterConnections error
}

// Listings says which kinds cannot be listed, and where.
func (c *Cache) Listings() Listings {
	c.mu.RLock()
	defer c.mu.RUnlock()
	l := Listings{Settled: c.discovered, Unlisted: map[string]*Problem{}, failing: map[source]bool{}}
	failures := map[string]map[kube.Kind]error{}
	for s, inf := range c.running {
		switch err := inf.health.Err(); {
		case err == nil || apierrors.IsNotFound(err): // Discovery is about to notice that the CRD has gone.
			l.Settled = l.Settled && inf.HasSynced()
		case s.kind == kube.ClusterConnection:
			l.ClusterConnections = err
		case failures[s.namespace] == nil:
			failures[s.namespace] = map[kube.Kind]error{s.kind: err}
		default:
			failures[s.namespace][s.kind] = err
		}
	}
	for namespace, errs := range failures {
		kinds := slices.Sorted(maps.Keys(errs))
		l.Unlisted[namespace] = Unlisted(namespace, kinds, errs[kinds[0]])
		for _, kind := range kinds {
			l.failing[source{kind, namespace}] = true
		}
	}
	switch {
	case !c.discovered && c.undiscovered != nil:
		l.Unlisted[""] = Undiscovered(c.undiscovered)
	case len(c.otherVersions) > 0:
		l.Unlisted[""] = OtherVersions(c.otherVersions)
		l.failing[source{kind: kube.NewTWD}] = true
	}
	return l
}

// Hiding returns the problem of a listing that keeps a kind of TWD, or its namespaced connections, from being seen.
func (l Listings) Hiding(kind kube.Kind, namespace string) *Problem {
	for _, scope := range []string{namespace, ""} {
		if l.failing[source{kind, scope}] || l.failing[source{kind.Partner(), scope}] {
			return l.Unlisted[scope]
		}
	}
	return nil
}

// Covers reports whether the lack of a finding about an object shows that it is well.
func (l Listings) Covers(o incident.Object) bool {
	switch {
	case o.Name == "" || o.Kind == "Namespace":
		return true // The finding was about a listing itself.
	case o.Namespace == "":
		hidesUsers := func(namespace string) bool { return l.Hiding(kube.NewTWD, namespace) != nil }
		return l.ClusterConnections == nil && !slices.ContainsFunc(slices.Collect(maps.Keys(l.Unlisted)), hidesUsers)
	}
	return l.Hiding(kube.Kind(o.Kind), o.Namespace) == nil
}
