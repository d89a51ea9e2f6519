package watcher

import "github.com/pinwatch/pinwatch/internal/targets"

// SiteOf returns the site of the TWD with a UID. It is unknown until the TWD
// has been seen with its Connection, and again once its deletion is dealt with.
func (w *Watcher) SiteOf(uid string) targets.Site {
	w.mu.Lock()
	defer w.mu.Unlock()
	if entry := w.tracked[uid]; entry != nil {
		return entry.subject.Site
	}
	return targets.Site{}
}
