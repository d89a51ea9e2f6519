package watcher

import (
	"context"
	"errors"
	"slices"

	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/targets"
)

// syncConnection gives a Connection pinwatch's finalizer exactly while a TWD
// with pinwatch's finalizer refers to it.
func (w *Watcher) syncConnection(ctx context.Context, k key) error {
	w.mu.Lock()
	term := w.term
	w.mu.Unlock()
	if term == nil {
		return nil
	}
	c, synced := cached[kube.Connection](&w.cache, k)
	if _, usersSynced := w.cache.store(k.kind.Partner(), k.namespace); !synced || !usersSynced {
		return errUnsynced
	} else if c == nil {
		return nil
	}
	used := slices.ContainsFunc(w.cache.twds(byConnection, k.namespace+"/"+k.name), func(t *kube.TWD) bool {
		return t.Kind == kube.OldTWD && k.kind == kube.OldConnection && t.Held()
	})
	ctx, cancel := term.bind(ctx)
	defer cancel()
	_, malformed := targets.Address(c)
	return errors.Join(
		w.setFinalizer(ctx, term, &c.Meta, kube.ConnectionFinalizer, used),
		term.invalid(ctx, &c.Meta, malformed),
	)
}
