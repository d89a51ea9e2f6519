package ledger

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// watchTimeout bounds how long a connection that has silently died goes unnoticed.
const watchTimeout = 5 * time.Minute

// Change is the state of one record, as a watch saw it.
type Change[T any] struct {
	ID string
	// Record is zero if Unreadable is set.
	Record     T
	Unreadable *UnreadableError
	Deleted    bool
}

// Watch calls each for every record, and then for every change. It returns nil
// when the watch ends in the ordinary way, after a few minutes.
func (t *Table[T]) Watch(ctx context.Context, each func(Change[T])) error {
	ctx, cancel := context.WithTimeout(ctx, watchTimeout)
	defer cancel()
	w, err := t.maps.Watch(ctx, metav1.ListOptions{LabelSelector: KindLabel + "=" + t.kind, ResourceVersion: "0"})
	if err != nil {
		return fmt.Errorf("watch the ledger's %s records: %w", t.kind, err)
	}
	defer w.Stop()
	for event := range w.ResultChan() {
		if stored, ok := event.Object.(*corev1.ConfigMap); ok {
			change := Change[T]{ID: t.id(stored.Name), Deleted: event.Type == watch.Deleted}
			change.Record, change.Unreadable = t.decode(stored)
			each(change)
		} else if ctx.Err() == nil {
			return fmt.Errorf("watch the ledger's %s records: %w", t.kind, apierrors.FromObject(event.Object))
		}
	}
	return nil
}
