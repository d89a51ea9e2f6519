package lifeboat

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/revive"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/twds"
)

const (
	// An object is read soon after a pod first refers to it, and again at each Timing.PodObjectRefresh.
	rereadsPerSecond = 5
	// retention is how long an object stays in memory once it is deleted, or no pod refers to it.
	retention = time.Hour
)

// PodObjectOptions connect a PodObjectCache to the rest of the daemon.
type PodObjectOptions struct {
	Config   config.Config
	Cluster  *kube.Cluster
	TWDs     *twds.Cache
	Children *revive.Children
	Registry *targets.Registry
	Logger   *slog.Logger
	// TargetsKnown reports whether the registry has been told of every TWD.
	TargetsKnown func() bool
	// TemplatesKept reports whether the pod templates are stored, as far as this replica has to do that.
	TemplatesKept func() bool
	// Cached is told how many objects are in memory.
	Cached func(int)
}

// PodObjectCache keeps in memory the Secrets, ConfigMaps and ServiceAccounts that versions' pods
// refer to, since an uninstall deletes them with the TWD. Every replica has its own.
type PodObjectCache struct {
	o            PodObjectOptions
	reads        *reconcile.Runner[objectKey]
	rereads      *rate.Limiter
	childChanged retry.Wake
	failures     retry.Log
	// background has a rate limit of its own, so that no teardown queues behind the reads of a start.
	background coreclient.CoreV1Interface

	mu      sync.Mutex
	entries map[objectKey]*cachedObject
	firstReads
	// lastSweep is when the children were last gone through.
	lastSweep time.Time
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
	// queued says that a read has its turn, and answered that the API server has had its say on one.
	queued, answered bool
	// absent says that the last read found it deleted, and leftOut that it found no room.
	absent, leftOut bool
}

// NewPodObjectCache returns a cache that stays empty unless the lifeboat is on, and it is run.
func NewPodObjectCache(options PodObjectOptions) *PodObjectCache {
	c := &PodObjectCache{
		o:            options,
		firstReads:   firstReads{started: time.Now(), queued: retry.NewWake()},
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
		c.background = coreclient.NewForConfigOrDie(c.o.Cluster.Config) // The same configuration has made the cluster's.
		reconcile.All(ctx, c.reads.Run, c.followChildren, c.paceFirstReads, c.readPinnedFirst)
	}
}

func (c *PodObjectCache) followChildren(ctx context.Context) {
	c.o.Children.Notify(ctx, c.readAsNew)
	for listed := false; retry.Sleep(ctx, c.sweepInterval(listed), c.childChanged); {
		started := time.Now()
		listed = listed || c.isListed()
		for child := range c.o.Children.All() {
			if owner := ownerOf(c.o.TWDs, child); owner != nil && !owner.NoLifeboat() {
				c.wantNeedsOf(child)
			}
		}
		c.endSweep(started, listed)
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
		if n.Copied() {
			c.want(objectKey{child.Namespace, n.Kind, n.Name})
		}
	}
}

// endSweep drops what has expired.
func (c *PodObjectCache) endSweep(started time.Time, listed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastSweep, c.allQueued = started, listed
	for key, entry := range c.entries {
		unwanted := time.Since(entry.wanted) > retention
		if unwanted || time.Since(entry.found) > retention {
			c.setContent(key, nil)
		}
		if unwanted {
			delete(c.entries, key)
		}
	}
	c.o.Cached(c.inMemory)
}

// refresh is the read of one object. The next is queued only if a pod still refers to it then.
func (c *PodObjectCache) refresh(ctx context.Context, key objectKey) (next time.Time) {
	if _, err := c.read(ctx, c.background, key); !apierrors.IsNotFound(err) {
		c.failures.Warn(ctx, c.o.Logger, err, "could not read an object that a lifeboat would need; retrying", "k8s_namespace", key.namespace, "k8s_kind", key.kind)
	}
	return time.Time{}
}

// read gets an object from the API server, and keeps it if there is room.
func (c *PodObjectCache) read(ctx context.Context, core coreclient.CoreV1Interface, key objectKey) (storable, error) {
	object, err := getTrimmed(ctx, core, key)
	c.mu.Lock()
	defer c.mu.Unlock()
	timing, entry := c.o.Config.Timing(), c.entry(key)
	entry.due, entry.queued = time.Now().Add(timing.PodObjectRefresh), false
	entry.absent = apierrors.IsNotFound(err)
	entry.answered = entry.answered || err == nil || entry.absent || apierrors.IsForbidden(err)
	switch {
	case err == nil:
		c.keep(ctx, key, object)
		c.wantPullSecretsOf(key)
	case !entry.absent:
		entry.found, entry.due = time.Now(), time.Now().Add(timing.Retry)
	}
	return object, err
}

// get returns an object as it is now, or else as it was last read. It returns nothing that is older
// than the namespace, since that came from an earlier namespace of the same name.
func (c *PodObjectCache) get(ctx context.Context, key objectKey, namespaceCreated time.Time) (storable, error) {
	object, err := c.read(ctx, c.o.Cluster.Typed.CoreV1(), key)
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
		if entry.queued = true; entry.due.IsZero() {
			c.queueFirstRead(key, c.allQueued)
		} else {
			c.reads.WakeAt(key, time.Now().Add(c.rereads.Reserve().Delay()))
		}
	}
	c.wantPullSecretsOf(key)
}

func (c *PodObjectCache) wantPullSecretsOf(account objectKey) {
	for _, name := range c.entries[account].pullSecrets {
		c.want(objectKey{account.namespace, revive.SecretKind, name})
	}
}
