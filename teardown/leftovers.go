package teardown

import (
	"context"
	"slices"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
)

// resolveLeftovers ends each TeardownStuck whose teardown and TWD are both gone. No job is
// left to do that if the record was deleted while no daemon ran, or before the TWD went.
// It also ends an InstallLost whose teardown was given up, once the TWD is back.
func (e *Engine) resolveLeftovers(ctx context.Context) {
	for _, f := range e.o.Reporter.OpenOfKind(incident.InstallLost) {
		if slices.ContainsFunc(e.o.TWDs.Named(f.Deployment), func(t *kube.TWD) bool { return t.Namespace == f.Object.Namespace && !t.Terminating() }) {
			e.o.Reporter.Resolve(ctx, f.ID)
		}
	}
	for _, f := range e.o.Reporter.OpenOfKind(incident.TeardownStuck) {
		if f.Object == nil || !e.inScope(f.Object.Namespace) || e.hasTeardown(f) {
			continue
		}
		t, err := e.o.Cluster.GetTWD(ctx, kube.Kind(f.Object.Kind), f.Object.Namespace, f.Object.Name)
		gone := (e.namespaceMayBeGone(err) && !e.isWatched(*f.Object)) || (err == nil && (t == nil || string(t.UID) != f.Object.UID))
		if gone && !e.hasTeardown(f) {
			e.o.Reporter.Resolve(ctx, f.ID)
		}
	}
}

// isWatched reports that the cache has the object, and is still being kept current.
func (e *Engine) isWatched(o incident.Object) bool {
	t, _ := e.o.TWDs.TWD(kube.Kind(o.Kind), o.Namespace, o.Name)
	return t != nil && string(t.UID) == o.UID && !e.o.TWDs.Forbidden(t.Kind, t.Namespace)
}

func (e *Engine) hasTeardown(f incident.Finding) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.jobs[f.Object.UID] != nil || e.unreadable[f.Object.UID]
}
