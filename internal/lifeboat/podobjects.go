package lifeboat

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/revive"
	"github.com/pinwatch/pinwatch/internal/twds"
)

// What a replica keeps in memory for lifeboats, in bytes: in all, and of one Kubernetes namespace.
const (
	Budget          = 16 << 20
	NamespaceBudget = 4 << 20
)

const (
	// An object is read soon after a pod first refers to it, and again at each Timing.PodObjectRefresh.
	firstReadsPerSecond = 20
	rereadsPerSecond    = 5
	// retention is how long an object stays in memory once it is deleted, or no pod refers to it.
	retention = time.Hour
)

// PodObjectOptions connect a PodObjectCache to the rest of the daemon.
type PodObjectOptions struct {
	Config   config.Config
	Cluster  *kube.Cluster
	TWDs     *twds.Cache
	Children *revive.Children
	Logger   *slog.Logger
	// Cached is told how many objects are in memory.
	Cached func(int)
}

// PodObjectCache keeps in memory the Secrets, ConfigMaps and ServiceAccounts that versions' pods
// refer to, since an uninstall deletes them with the TWD. Every replica has its own.
type PodObjectCache struct {
	o                   PodObjectOptions
	reads               *reconcile.Runner[objectKey]
	firstReads, rereads *rate.Limiter
	childChanged        retry.Wake
	failures            retry.Log

	mu      sync.Mutex
	entries map[objectKey]*cachedObject
	// bytesIn is the size of the content by namespace.
	bytesIn         map[string]int
	bytes, inMemory int
}

type objectKey struct{ namespace, kind, name string }

type cachedObject struct {
	// content is the trimmed object in its wire form, which takes a fraction of the room. It may be nil.
	content []byte
	// pullSecrets are those of a ServiceAccount.
	pullSecrets []string
	// wanted is when a pod last referred to it, and found when it was last not known to be absent.
	wanted, found time.Time
	// due is when to read it again. It is zero for one that is to be read as a new one.
	due time.Time
	// queued says that a read has its turn.
	queued bool
}

// NewPodObjectCache returns a cache that stays empty unless the lifeboat is on, and it is run.
func NewPodObjectCache(options PodObjectOptions) *PodObjectCache {
	c := &PodObjectCache{
		o:            options,
		firstReads:   rate.NewLimiter(firstReadsPerSecond, firstReadsPerSecond),
		rereads:      rate.NewLimiter(rereadsPerSecond, 1),
		childChanged: retry.NewWake(),
		failures:     retry.Log{AnyCause: true},
		entries:      map[objectKey]*cachedObject{},
		bytesIn:      map[string]int{},
	}
	c.reads = reconcile.New(c.refresh)
	return c
}

// Run reads until ctx ends.
func (c *PodObjectCache) Run(ctx context.Context) {
	if c.o.Config.Lifeboat.Enabled {
		c.o.Cached(0)
		reconcile.All(ctx, c.reads.Run, c.followChildren)
	}
}

func (c *PodObjectCache) followChildren(ctx context.Context) {
	c.o.Children.Notify(ctx, c.readAsNew)
	for retry.Sleep(ctx, c.o.Config.Timing().Retry, c.childChanged) {
		for child := range c.o.Children.All() {
			if owner := ownerOf(c.o.TWDs, child); owner != nil && !owner.NoLifeboat() {
				c.wantNeedsOf(child)
			}
		}
		c.dropExpired()
	}
}

// readAsNew is for a child that has come or changed: a reinstall brings other objects under the same names.
func (c *PodObjectCache) readAsNew(child *revive.Child) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range child.Needs {
		if entry := c.entries[objectKey{child.Namespace, n.Kind, n.Name}]; entry != nil && !entry.due.IsZero() {
			entry.due, entry.queued = time.Time{}, false
		}
	}
	c.childChanged.Signal()
}

func (c *PodObjectCache) wantNeedsOf(child *revive.Child) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range child.Needs {
		if n.Kind != revive.ClaimKind {
			c.want(objectKey{child.Namespace, n.Kind, n.Name})
		}
	}
}

func (c *PodObjectCache) dropExpired() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, entry := range c.entries {
		unwanted := time.Since(entry.wanted) > retention
		if unwanted || time.Since(entry.found) > retention {
			c.setContent(key, nil)
		}
		if unwanted {
			delete(c.entries, key)
		}
	}
}

// refresh is the read of one object. The next is queued only if a pod still refers to it then.
func (c *PodObjectCache) refresh(ctx context.Context, key objectKey) (next time.Time) {
	if _, err := c.read(ctx, key); !apierrors.IsNotFound(err) {
		c.failures.Warn(ctx, c.o.Logger, err, "could not read an object that a lifeboat would need; retrying", "k8s_namespace", key.namespace, "k8s_kind", key.kind)
	}
	return time.Time{}
}

// read gets an object from the API server, and keeps it if there is room.
func (c *PodObjectCache) read(ctx context.Context, key objectKey) (storable, error) {
	object, err := getTrimmed(ctx, c.o.Cluster.Typed.CoreV1(), key)
	c.mu.Lock()
	defer c.mu.Unlock()
	timing, entry := c.o.Config.Timing(), c.entry(key)
	entry.due, entry.queued = time.Now().Add(timing.PodObjectRefresh), false
	switch {
	case err == nil:
		c.keep(ctx, key, object)
		c.wantPullSecretsOf(key)
	case !apierrors.IsNotFound(err):
		entry.found, entry.due = time.Now(), time.Now().Add(timing.Retry)
	}
	return object, err
}

// get returns an object as it is now, or else as it was last read. It returns nothing that is older
// than the namespace, since that came from an earlier namespace of the same name.
func (c *PodObjectCache) get(ctx context.Context, key objectKey, namespaceCreated time.Time) (storable, error) {
	object, err := c.read(ctx, key)
	if err == nil {
		return object, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	object, content := newStorable(key.kind), c.entry(key).content
	if content == nil || object.Unmarshal(content) != nil || object.GetCreationTimestamp().Time.Before(namespaceCreated) {
		return nil, err
	}
	return object, nil
}

// takeBack keeps a lifeboat's copy that is about to be deleted, in case the lifeboat is needed again.
func (c *PodObjectCache) takeBack(ctx context.Context, key objectKey, object storable) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry := c.entry(key)
	entry.wanted = time.Now()
	if entry.content == nil {
		entry.due = entry.wanted
		c.keep(ctx, key, object)
	}
}

// The callers of the rest hold the lock.

func (c *PodObjectCache) entry(key objectKey) *cachedObject {
	if c.entries[key] == nil {
		c.entries[key] = &cachedObject{wanted: time.Now()}
	}
	return c.entries[key]
}

// want notes that a pod refers to an object, and queues its read if that is due.
func (c *PodObjectCache) want(key objectKey) {
	entry := c.entry(key)
	entry.wanted = time.Now()
	if !entry.queued && !entry.due.After(entry.wanted) {
		pace := c.rereads
		if entry.due.IsZero() {
			pace = c.firstReads
		}
		entry.queued = true
		c.reads.WakeAt(key, time.Now().Add(pace.Reserve().Delay()))
	}
	c.wantPullSecretsOf(key)
}

func (c *PodObjectCache) wantPullSecretsOf(account objectKey) {
	for _, name := range c.entries[account].pullSecrets {
		c.want(objectKey{account.namespace, revive.SecretKind, name})
	}
}

func (c *PodObjectCache) keep(ctx context.Context, key objectKey, object storable) {
	entry := c.entry(key)
	entry.found, entry.pullSecrets = time.Now(), pullSecretsOf(object)
	content, err := object.Marshal()
	growth := len(content) - len(entry.content)
	if c.bytes+growth > Budget || c.bytesIn[key.namespace]+growth > NamespaceBudget {
		err = fmt.Errorf("it has %d bytes, and the budget is %d MiB for a namespace and %d MiB in all", len(content), NamespaceBudget>>20, Budget>>20)
	}
	if err != nil {
		content = nil
	}
	c.setContent(key, content)
	c.failures.Warn(ctx, c.o.Logger, err, "an object that a lifeboat would need is not kept in memory", "k8s_namespace", key.namespace, "k8s_kind", key.kind, "k8s_name", key.name)
}

func (c *PodObjectCache) setContent(key objectKey, content []byte) {
	entry := c.entries[key]
	if entry.content != nil {
		c.inMemory--
	}
	if content != nil {
		c.inMemory++
	}
	growth := len(content) - len(entry.content)
	entry.content = content
	c.bytes += growth
	c.bytesIn[key.namespace] += growth
	if c.bytesIn[key.namespace] == 0 {
		delete(c.bytesIn, key.namespace)
	}
	c.o.Cached(c.inMemory)
}
