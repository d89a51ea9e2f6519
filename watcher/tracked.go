package watcher

import (
	"slices"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
)

// RefOf returns the deployment of the TWD with a UID. It is unknown until the TWD
// has been seen with its Connection, and again once its deletion is dealt with.
func (w *Watcher) RefOf(uid string) incident.DeploymentRef {
	w.mu.Lock()
	defer w.mu.Unlock()
	if entry := w.tracked[uid]; entry != nil {
		return entry.subject.DeploymentRef
	}
	return incident.DeploymentRef{}
}

// CaughtUp reports whether the registry has been told of every TWD. With
// thousands, that is a while after they have been listed.
func (w *Watcher) CaughtUp() bool {
	if !w.Synced() {
		return false
	}
	all := w.o.TWDs.All()
	w.mu.Lock()
	defer w.mu.Unlock()
	return !slices.ContainsFunc(all, func(t *kube.TWD) bool { return w.tracked[string(t.UID)] == nil })
}
