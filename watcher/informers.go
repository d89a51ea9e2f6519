package watcher

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"

	"github.com/pinwatch/pinwatch/internal/kube"
)

const (
	byDeployment = "deployment"
	byConnection = "connection"
	byOverride   = "override"

	// maxDiscoveryInterval bounds how long a new CRD goes unnoticed.
	maxDiscoveryInterval = 5 * time.Second
)

var allKinds = []kube.Kind{kube.OldConnection, kube.NewConnection, kube.OldTWD, kube.NewTWD}

var twdIndexers = cache.Indexers{
	byDeployment: func(o any) ([]string, error) { return []string{o.(*kube.TWD).Deployment()}, nil },
	byOverride: func(o any) ([]string, error) {
		return []string{strconv.FormatBool(o.(*kube.TWD).NameOverride != "")}, nil
	},
	byConnection: func(o any) ([]string, error) {
		t := o.(*kube.TWD)
		return []string{t.Namespace + "/" + t.ConnectionName}, nil
	},
}

// source is one kind in one watched namespace, or in all.
type source struct {
	kind      kube.Kind
	namespace string
}

type informer struct {
	cache.SharedIndexInformer
	stop context.CancelFunc
	// denied is set once a listing has been forbidden.
	denied *atomic.Bool
}

// informers runs an informer for each kind that is installed. One on an absent
// CRD would never sync, so they come and go with discovery.
type informers struct {
	mu sync.RWMutex
	// discovered is set once discovery has answered.
	discovered bool
	running    map[source]informer
	// all says that the one source of each kind spans all namespaces.
	all bool
}

// discover keeps the informers in step with the CRDs until ctx ends.
func (w *Watcher) discover(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	ticker := time.NewTicker(min(w.o.Config.Teardown.RetryInterval, maxDiscoveryInterval))
	defer ticker.Stop()
	for failing := false; ; {
		served, err := w.o.Cluster.ServedKinds(ctx)
		if err == nil {
			w.follow(ctx, served, &running)
		} else if !failing && ctx.Err() == nil {
			w.o.Logger.Warn("could not reach the Kubernetes API server; retrying", "error", err)
		}
		failing = err != nil
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (w *Watcher) follow(ctx context.Context, served map[kube.Kind]kube.Served, running *sync.WaitGroup) {
	c := &w.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	changed := !c.discovered
	for _, kind := range allKinds {
		for _, namespace := range kube.Scope(w.o.Config.Kubernetes.Namespaces) {
			s := source{kind, namespace}
			_, wanted := served[kind]
			switch old, have := c.running[s]; {
			case wanted && !have:
				informerCtx, stop := context.WithCancel(ctx)
				started := w.newInformer(s, stop)
				c.running[s], changed = started, true
				running.Go(func() { started.RunWithContext(informerCtx) })
			case have && !wanted:
				old.stop()
				delete(c.running, s)
				changed = true
				for _, object := range old.GetStore().List() {
					w.onDelete(object)
				}
			}
		}
	}
	c.discovered = true
	if changed {
		w.o.Logger.Info("watching the installed kinds", "kinds", slices.DeleteFunc(slices.Clone(allKinds), func(k kube.Kind) bool {
			_, installed := served[k]
			return !installed
		}))
	}
}

func (w *Watcher) newInformer(s source, stop context.CancelFunc) informer {
	indexers := cache.Indexers{}
	if s.kind.IsTWD() {
		indexers = twdIndexers
	}
	inf := informer{w.o.Cluster.Informer(s.kind, s.namespace, indexers), stop, new(atomic.Bool)}
	// Setting a handler fails only on an informer that has started or stopped.
	_ = inf.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
		inf.denied.Store(apierrors.IsForbidden(err))
		cache.DefaultWatchErrorHandler(ctx, r, err)
	})
	_, _ = inf.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: w.onChange, UpdateFunc: w.onUpdate, DeleteFunc: w.onDelete,
	})
	return inf
}

// store returns the cache of a kind in a namespace: nil if the kind is not
// installed, and not ok if its content is not known yet.
func (c *informers) store(kind kube.Kind, namespace string) (store cache.Indexer, ok bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.all {
		namespace = ""
	}
	inf, installed := c.running[source{kind, namespace}]
	if !installed {
		return nil, c.discovered
	}
	return inf.GetIndexer(), inf.HasSynced()
}

// synced passes over a watched namespace that is forbidden, as one is once it
// has been deleted with its Roles, provided that another is not.
func (c *informers) synced() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	listed := len(c.running) == 0
	for _, inf := range c.running {
		if inf.HasSynced() {
			listed = true
		} else if c.all || !inf.denied.Load() {
			return false
		}
	}
	return c.discovered && listed
}

func (c *informers) anyRenamed() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for s, inf := range c.running {
		if s.kind.IsTWD() && slices.Contains(inf.GetIndexer().ListIndexFuncValues(byOverride), "true") {
			return true
		}
	}
	return false
}

// twds returns the cached TWDs with a value in an index, or all of them if index is empty.
func (c *informers) twds(index, value string) []*kube.TWD {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var found []*kube.TWD
	for s, inf := range c.running {
		var objects []any
		switch {
		case !s.kind.IsTWD():
		case index == "":
			objects = inf.GetStore().List()
		default:
			objects, _ = inf.GetIndexer().ByIndex(index, value) // Fails only for an unknown index.
		}
		for _, o := range objects {
			found = append(found, o.(*kube.TWD))
		}
	}
	return found
}

// cached returns an object of a synced cache, or nil.
func cached[T any](c *informers, k key) (object *T, ok bool) {
	store, ok := c.store(k.kind, k.namespace)
	if store == nil || !ok {
		return nil, ok
	}
	found, _, _ := store.GetByKey(k.namespace + "/" + k.name) // An in-memory store has no errors.
	object, _ = found.(*T)
	return object, true
}

func (c *informers) connections() []key {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var keys []key
	for s, inf := range c.running {
		if !s.kind.IsTWD() {
			for _, o := range inf.GetStore().List() {
				keys = append(keys, keyOf(&o.(*kube.Connection).Meta))
			}
		}
	}
	return keys
}
