// Package watcher follows TWDs and Connections. It discovers targets, keeps
// pinwatch's finalizers, and hands each deletion to the teardown.
//
// Every replica watches, so that a standby holds the credentials; only the
// leader writes.
package watcher

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/twds"
)

const (
	workersPerQueue = 4
	firstRetry      = 50 * time.Millisecond
)

// errUnsynced postpones a key until the caches that it needs are filled.
var errUnsynced = errors.New("the cache is not filled yet")

// Options connect a Watcher to the rest of the daemon.
type Options struct {
	Config         config.Config
	StateNamespace string
	Cluster        *kube.Cluster
	TWDs           *twds.Cache
	Registry       *targets.Registry
	Logger         *slog.Logger
	// Released reports whether `pinwatch release` was run for a namespace.
	Released func(ctx context.Context, namespace string) bool
}

// key is an item of work.
type key struct {
	kind            kube.Kind
	namespace, name string
	// departed is the last state of a TWD that is gone.
	departed *kube.TWD
}

func keyOf(m *kube.Meta) key { return key{kind: m.Kind, namespace: m.Namespace, name: m.Name} }

type queue = workqueue.TypedRateLimitingInterface[key]

// Watcher follows the cluster for the life of the process.
type Watcher struct {
	o Options
	// Deletions have a queue of their own, so that none waits behind the
	// thousands of finalizers of a first start.
	routine, deletions queue
	failures           retry.Log

	mu sync.Mutex
	// tracked holds each TWD by UID, until it is gone and its deletion is dealt with.
	tracked map[string]*tracked
	// term is nil on a standby.
	term *term
}

// New returns a watcher that does nothing until it is run.
func New(options Options) *Watcher {
	newQueue := func() queue {
		return workqueue.NewTypedRateLimitingQueue(
			workqueue.NewTypedItemExponentialFailureRateLimiter[key](firstRetry, max(firstRetry, options.Config.Teardown.RetryInterval)))
	}
	return &Watcher{
		o: options, routine: newQueue(), deletions: newQueue(), tracked: map[string]*tracked{},
	}
}

// Run watches until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	loops := []func(context.Context){w.follow}
	for _, q := range slices.Repeat([]queue{w.routine, w.deletions}, workersPerQueue) {
		loops = append(loops, func(ctx context.Context) { w.work(ctx, q) })
	}
	reconcile.All(ctx, loops...)
}

func (w *Watcher) follow(ctx context.Context) {
	defer w.routine.ShutDown()
	defer w.deletions.ShutDown()
	w.o.TWDs.Run(ctx, cache.ResourceEventHandlerFuncs{AddFunc: w.onChange, UpdateFunc: w.onUpdate, DeleteFunc: w.onDelete})
}

// Synced reports whether every installed kind has been listed.
func (w *Watcher) Synced() bool { return w.o.TWDs.Synced() }

// DeploymentRefs returns each cached TWD that has a known target, with its deployment.
func (w *Watcher) DeploymentRefs() map[*kube.TWD]incident.DeploymentRef {
	all := w.o.TWDs.All()
	w.mu.Lock()
	defer w.mu.Unlock()
	refs := make(map[*kube.TWD]incident.DeploymentRef, len(all))
	for _, t := range all {
		if entry := w.tracked[string(t.UID)]; entry != nil && entry.subject.Known() {
			refs[t] = entry.subject.DeploymentRef
		}
	}
	return refs
}

// Recheck looks again at the TWDs of a namespace, or of all if it is empty.
func (w *Watcher) Recheck(namespace string) {
	for _, t := range w.o.TWDs.All() {
		if namespace == "" || t.Namespace == namespace {
			w.onChange(t)
		}
	}
}

func (w *Watcher) onChange(object any) {
	switch o := object.(type) {
	case *kube.TWD:
		if o.Connection.Kind == kube.ClusterConnection {
			w.o.TWDs.WantClusterConnections()
		}
		if o.Terminating() {
			w.deletions.Add(keyOf(&o.Meta))
		} else {
			w.routine.Add(keyOf(&o.Meta))
		}
		w.routine.Add(connectionKey(o))
	case *kube.Connection:
		w.routine.Add(keyOf(&o.Meta))
		for _, user := range w.o.TWDs.UsersOf(o.Ref()) {
			w.onChange(user)
		}
	}
}

func (w *Watcher) onUpdate(before, after any) {
	if old, ok := before.(*kube.TWD); ok {
		now, unversioned := after.(*kube.TWD), *old
		unversioned.ResourceVersion, unversioned.Status, unversioned.PinnedRuns = now.ResourceVersion, now.Status, now.PinnedRuns
		if reflect.DeepEqual(&unversioned, now) {
			return // Only the status, the template or one of pinwatch's own annotations changed.
		}
		if old.UID != now.UID {
			w.onDelete(old) // A deletion and a re-creation can arrive as one update.
		}
		w.routine.Add(connectionKey(old))
	}
	w.onChange(after)
}

// onDelete may run with the informers locked, so it reads no cache.
func (w *Watcher) onDelete(object any) {
	if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	if t, ok := object.(*kube.TWD); ok {
		k := keyOf(&t.Meta)
		k.departed = t
		w.deletions.Add(k)
		w.routine.Add(connectionKey(t))
	}
}

func connectionKey(t *kube.TWD) key {
	return key{kind: t.Connection.Kind, namespace: t.Connection.Namespace, name: t.Connection.Name}
}

func (w *Watcher) work(ctx context.Context, q queue) {
	for {
		k, shutdown := q.Get()
		if shutdown || ctx.Err() != nil {
			return
		}
		err := w.sync(ctx, k)
		switch {
		case err == nil:
			w.logFailure(ctx, q, k, nil)
			q.Forget(k)
		case errors.Is(err, errUnsynced):
			q.AddAfter(k, 4*firstRetry)
		default:
			if !apierrors.IsConflict(err) {
				w.logFailure(ctx, q, k, err)
			}
			q.AddRateLimited(k)
		}
		q.Done(k)
	}
}

// logFailure passes over a key's first tries, which often fail for a moment.
func (w *Watcher) logFailure(ctx context.Context, q queue, k key, err error) {
	const quietTries = 2
	if q.NumRequeues(k) >= quietTries {
		w.failures.Warn(ctx, w.o.Logger, err, "could not reconcile an object; retrying", "k8s_kind", k.kind, "k8s_namespace", k.namespace, "k8s_name", k.name)
	}
}

func (w *Watcher) sync(ctx context.Context, k key) error {
	if !k.kind.IsTWD() {
		return w.syncConnection(ctx, k)
	}
	return w.syncTWD(ctx, k)
}
