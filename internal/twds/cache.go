// Package twds keeps every TWD and Connection in memory, on every replica.
package twds

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/tools/cache"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/retry"
)

const (
	byDeployment = "deployment"
	byConnection = "connection"
	byOverride   = "override"
	byRelease    = "release"
)

var allKinds = []kube.Kind{kube.OldConnection, kube.NewConnection, kube.ClusterConnection, kube.OldTWD, kube.NewTWD}

var twdIndexers = cache.Indexers{
	byDeployment: func(o any) ([]string, error) { return []string{o.(*kube.TWD).Deployment()}, nil },
	byOverride: func(o any) ([]string, error) {
		return []string{strconv.FormatBool(o.(*kube.TWD).NameOverride != "")}, nil
	},
	byRelease: func(o any) ([]string, error) {
		if t := o.(*kube.TWD); t.Terminating() && t.Release != "" {
			return []string{t.Release}, nil
		}
		return nil, nil
	},
	byConnection: func(o any) ([]string, error) { return []string{o.(*kube.TWD).Connection.String()}, nil },
}

// source is one kind in one watched namespace, or in all.
type source struct {
	kind      kube.Kind
	namespace string
}

type informer struct {
	cache.SharedIndexInformer
	stop   context.CancelFunc
	health *kube.Health
}

// Cache runs an informer for each kind that is installed. One on an absent
// CRD would never sync, so they come and go with discovery.
type Cache struct {
	cfg     config.Config
	cluster *kube.Cluster
	logger  *slog.Logger

	mu sync.RWMutex
	// discovered is set once discovery has answered.
	discovered bool
	served     map[kube.Kind]kube.Served
	// undiscovered is discovery's last failure.
	undiscovered error
	// otherVersions are the API versions that have WorkerDeployments, if pinwatch's has none.
	otherVersions []string
	running       map[source]informer
	// all says that the one source of each kind spans all namespaces.
	all bool
	// clusterWide is set, and wanted signalled, once a TWD refers to a ClusterConnection.
	// Until then that kind is left alone, since an installation with Roles may not list it.
	clusterWide atomic.Bool
	wanted      retry.Wake
}

// New returns a cache that is empty until it is run.
func New(cfg config.Config, cluster *kube.Cluster, logger *slog.Logger) *Cache {
	return &Cache{
		cfg: cfg, cluster: cluster, logger: logger,
		running: map[source]informer{}, all: len(cfg.Kubernetes.Namespaces) == 0, wanted: retry.NewWake(),
	}
}

// WantClusterConnections starts following that kind.
func (c *Cache) WantClusterConnections() {
	if c.clusterWide.CompareAndSwap(false, true) {
		c.wanted.Signal()
	}
}

// Run keeps the informers in step with the CRDs until ctx ends. The handler's
// OnDelete may be called with the cache locked, and must not read it.
func (c *Cache) Run(ctx context.Context, handler cache.ResourceEventHandler) {
	var running sync.WaitGroup
	defer running.Wait()
	for failures := new(retry.Log); ctx.Err() == nil; {
		served, err := c.cluster.ServedKinds(ctx)
		if err == nil {
			c.follow(ctx, served, handler, &running)
		}
		var others []string
		if _, installed := served[kube.NewTWD]; err == nil && !installed {
			others, err = c.cluster.OtherVersions(ctx)
		}
		c.noteDiscovery(others, err)
		failures.Warn(ctx, c.logger, err, "could not reach the Kubernetes API server; retrying")
		retry.Sleep(ctx, c.cfg.Timing().KindDiscovery, c.wanted)
	}
}

func (c *Cache) noteDiscovery(otherVersions []string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.undiscovered = err; err == nil {
		c.otherVersions = otherVersions
	}
}

func (c *Cache) follow(ctx context.Context, served map[kube.Kind]kube.Served, handler cache.ResourceEventHandler, running *sync.WaitGroup) {
	c.mu.Lock()
	defer c.mu.Unlock()
	changed := !c.discovered || len(served) != len(c.served)
	for _, kind := range allKinds {
		namespaces := c.cfg.Kubernetes.Namespaces
		_, wanted := served[kind]
		if kind == kube.ClusterConnection {
			namespaces, wanted = nil, wanted && c.clusterWide.Load()
		}
		for _, namespace := range kube.Scope(namespaces) {
			s := source{kind, namespace}
			switch old, have := c.running[s]; {
			case wanted && !have:
				informerCtx, stop := context.WithCancel(ctx)
				started := c.newInformer(s, handler, stop)
				c.running[s], changed = started, true
				running.Go(func() { started.RunWithContext(informerCtx) })
			case have && !wanted:
				old.stop()
				delete(c.running, s)
				changed = true
				for _, object := range old.GetStore().List() {
					handler.OnDelete(object)
				}
			}
		}
	}
	c.discovered, c.served = true, served
	if changed {
		c.logger.Info("watching the installed kinds", "kinds", slices.DeleteFunc(slices.Clone(allKinds), func(k kube.Kind) bool {
			_, installed := served[k]
			return !installed
		}))
	}
}

func (c *Cache) newInformer(s source, handler cache.ResourceEventHandler, stop context.CancelFunc) informer {
	indexers := cache.Indexers{}
	if s.kind.IsTWD() {
		indexers = twdIndexers
	}
	inf := informer{stop: stop}
	inf.SharedIndexInformer, inf.health = c.cluster.Informer(s.kind, s.namespace, indexers)
	// Adding a handler fails only on an informer that has stopped.
	_, _ = inf.AddEventHandler(handler)
	return inf
}
