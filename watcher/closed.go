package watcher

import (
	"context"

	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/kube"
)

// collect takes in the teardowns that have closed. That happens under the lock
// that Begin is called with, so none of them can be begun again in between.
func (w *Watcher) collect(ctx context.Context, t *term) {
	var unsure []string
	w.mu.Lock()
	for uid, outcome := range t.teardown.Closed() {
		if outcome == deletion.NotDeleted {
			w.retract(uid)
			continue
		}
		if entry := w.tracked[uid]; entry != nil && entry.lateWrite {
			unsure = append(unsure, uid)
		}
		w.forget(uid)
		if entry := w.tracked[uid]; entry != nil {
			w.deletions.Add(entry.key()) // A teardown that was given up may have left the finalizer.
		}
	}
	w.mu.Unlock()
	for _, uid := range unsure {
		// The teardown removed the TWD's record, but a write may have overtaken that. One that is left costs a second audit.
		_ = t.subjects.Delete(ctx, uid)
	}
}

func (w *Watcher) isClosed(t *kube.TWD) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	entry := w.tracked[string(t.UID)]
	return entry != nil && entry.closed
}

// retract tracks a TWD afresh that seemed deleted and is not.
func (w *Watcher) retract(uid string) {
	if entry := w.tracked[uid]; entry != nil {
		entry.begun, entry.gone = false, false
		w.routine.Add(entry.key())
	}
}

func (w *Watcher) forget(uid string) {
	if entry := w.tracked[uid]; entry != nil {
		if entry.closed = true; entry.gone {
			delete(w.tracked, uid)
		}
	}
	if w.term != nil {
		delete(w.term.unmatched, uid)
	}
}
