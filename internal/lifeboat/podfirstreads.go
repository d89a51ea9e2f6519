package lifeboat

import (
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/targets"
)

// A replica that has only just started has nothing in memory. It is not ready until it has, or a rolling update would leave none that does.

const (
	firstReadsPerSecond = 100
	// After readAllTime it is enough that the versions with pinned runs have been read, and after readyTime
	// anything is. Helm and Flux give a rollout of two replicas five minutes.
	readAllTime = 30 * time.Second
	readyTime   = 2 * time.Minute
	startPoll   = 100 * time.Millisecond
)

// firstReads are those of objects that are new to the cache. The cache's lock guards them.
type firstReads struct {
	started time.Time
	// urgent go before others. An object can be in both.
	urgent, others []objectKey
	queued         retry.Wake
	// allQueued says that every child has been seen.
	allQueued bool
	// ofPinned holds the objects of the versions that have pinned runs. It is nil until Temporal has said which those are.
	ofPinned map[objectKey]bool
	ready    bool
}

func (f *firstReads) queueFirstRead(key objectKey, urgent bool) {
	if urgent {
		f.urgent = append(f.urgent, key)
	} else {
		f.others = append(f.others, key)
	}
	f.queued.Signal()
}

func (c *PodObjectCache) paceFirstReads(ctx context.Context) {
	for pace := rate.NewLimiter(firstReadsPerSecond, firstReadsPerSecond); pace.Wait(ctx) == nil; {
		if key, found := c.nextFirstRead(); found {
			c.reads.Wake(key)
		} else {
			retry.Sleep(ctx, time.Hour, c.queued)
		}
	}
}

func (c *PodObjectCache) nextFirstRead() (key objectKey, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, queue := range []*[]objectKey{&c.urgent, &c.others} {
		for len(*queue) > 0 {
			key, *queue = (*queue)[0], (*queue)[1:]
			if entry := c.entries[key]; entry != nil && entry.due.IsZero() {
				return key, true
			}
		}
		*queue = nil
	}
	return key, false
}

// isListed passes over a namespace that has gone with its Roles.
func (c *PodObjectCache) isListed() bool {
	return c.o.TWDs.Synced() && !slices.ContainsFunc(kube.Scope(c.o.Config.LifeboatNamespaces()), func(namespace string) bool {
		_, listed := c.o.Children.OfBuild(namespace, "")
		return !listed && !slices.ContainsFunc(kube.TWDKinds, func(k kube.Kind) bool { return c.o.TWDs.Forbidden(k, namespace) })
	})
}

func (c *PodObjectCache) sweepInterval(listed bool) time.Duration {
	if !listed && time.Since(c.started) < readyTime {
		return startPoll
	}
	return c.o.Config.Timing().Retry
}

// readPinnedFirst asks Temporal which versions have runs, if the reads of a start take long enough for their order to matter.
func (c *PodObjectCache) readPinnedFirst(ctx context.Context) {
	ctx, cancel := context.WithDeadline(ctx, c.started.Add(readyTime))
	defer cancel()
	for queued, waiting := c.backlog(); !queued || !c.o.TargetsKnown() || waiting <= firstReadsPerSecond; queued, waiting = c.backlog() {
		if (queued && waiting <= firstReadsPerSecond) || !retry.Sleep(ctx, startPoll, nil) {
			return
		}
	}
	const targetsAtOnce = 8
	ofPinned, complete := map[objectKey]bool{}, true
	reconcile.Map(c.o.Registry.List(), targetsAtOnce, func(target targets.Entry) error {
		var versions []incident.Version
		client, err := c.o.Registry.Reader(ctx, target.Target)
		if err == nil {
			versions, err = client.PinnedVersions(ctx, nil)
		}
		keys := c.objectsOf(versions)
		c.mu.Lock()
		defer c.mu.Unlock()
		complete = complete && err == nil
		for _, key := range keys {
			ofPinned[key] = true
			c.queueFirstRead(key, true)
		}
		return err
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	if complete {
		c.ofPinned = ofPinned
	}
}

func (c *PodObjectCache) backlog() (allQueued bool, waiting int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.allQueued, len(c.others)
}

func (c *PodObjectCache) objectsOf(versions []incident.Version) (keys []objectKey) {
	pinned := map[incident.Version]bool{}
	for _, v := range versions {
		pinned[v] = true
	}
	for child := range c.o.Children.All() {
		for _, n := range child.Needs {
			if n.Copied() && pinned[child.Version] {
				keys = append(keys, objectKey{child.Namespace, n.Kind, n.Name})
			}
		}
	}
	return keys
}

// Ready reports whether an uninstall would find the replica prepared. It stays true, and always is with the lifeboat off.
func (c *PodObjectCache) Ready() bool {
	if !c.o.Config.Lifeboat.Enabled {
		return true
	}
	othersReady := c.isReady() || (c.o.TargetsKnown() && c.o.TemplatesKept())
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ready {
		return true
	}
	waited := time.Since(c.started)
	onlyPinned := waited > readAllTime && c.ofPinned != nil
	unread := 0
	for key, entry := range c.entries {
		if !entry.answered && (!onlyPinned || c.ofPinned[key]) {
			unread++
		}
	}
	if c.ready = c.allQueued && othersReady && unread == 0; !c.ready && waited > readyTime {
		c.o.Logger.Warn("ready, although not all that a lifeboat would need has been read", "count", unread)
		c.ready = true
	}
	return c.ready
}

func (c *PodObjectCache) isReady() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ready
}
