package revive

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/pinned"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// batchSize bounds the versions that one count asks about.
const batchSize = 100

// entry is a stored template. Its record never changes; Keeper.mu guards the rest.
type entry struct {
	record
	// due is when to ask Temporal about the version. It is zero while the child exists.
	due time.Time
	// spacing is the last wait.
	spacing time.Duration
	last    verdict
	// zero is the counts that found no run of a version which does not exist.
	zero pinned.Zero
}

// verdict is what Temporal said of a version whose child is gone.
type verdict int

const (
	// needed is a version that exists, or that could not be checked.
	needed verdict = iota
	// absent is a version that does not exist. Its runs are counted at the next check.
	absent
	// inUse is a version that had runs at the last count, or that exists though its deployment does not list it.
	inUse
	// unneeded is a version that does not exist, and whose count found no run. Its template goes once that zero is believed.
	unneeded
)

// TornDown is told that a deployment's teardown has ended, so that its
// templates are looked at soon. It does not block.
func (k *Keeper) TornDown(site targets.Site) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, e := range k.kept {
		if e.Deployment == site.Deployment && !e.due.IsZero() {
			e.due, e.spacing = time.Now(), 0
		}
	}
}

// sweep queues the children whose TWD has moved, and starts the checks that are
// due, each target's on its own. It makes no call.
func (k *Keeper) sweep(ctx context.Context, checks *sync.WaitGroup) {
	for _, informer := range k.informers {
		for _, object := range informer.GetStore().List() {
			c := object.(*child)
			if _, stale, _ := k.stale(c); stale && k.queue.NumRequeues(cache.MetaObjectToName(c)) == 0 {
				k.queue.Add(cache.MetaObjectToName(c))
			}
		}
	}
	k.mu.Lock()
	entries := slices.Collect(maps.Values(k.kept))
	k.mu.Unlock()

	due := map[incident.Target]map[targets.Route][]*entry{}
	for _, e := range entries {
		if k.isDue(e, k.hasChild(e.record)) {
			if due[e.Target] == nil {
				due[e.Target] = map[targets.Route][]*entry{}
			}
			due[e.Target][e.Route] = append(due[e.Target][e.Route], e)
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for target, routes := range due {
		k.checking[target] = true
		checks.Go(func() {
			for route, entries := range routes {
				for batch := range slices.Chunk(entries, batchSize) {
					k.check(ctx, k.o.Registry.Client(route), batch)
				}
			}
			k.mu.Lock()
			defer k.mu.Unlock()
			delete(k.checking, target)
		})
	}
}

// hasChild reports whether the Deployment that a template came from may still be there.
func (k *Keeper) hasChild(r record) bool {
	c, known := k.cached(cache.NewObjectName(r.Tenant, r.Child))
	if c == nil {
		return !known
	}
	now, err := k.recordOf(c)
	return err != nil || (now.Target == r.Target && now.version() == r.version())
}

func (k *Keeper) isDue(e *entry, hasChild bool) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case hasChild:
		e.due, e.spacing, e.last, e.zero = time.Time{}, 0, needed, pinned.Zero{}
		return false
	case e.due.IsZero():
		e.due = time.Now()
		return false
	}
	return !k.checking[e.Target] && !time.Now().Before(e.due)
}

// check asks Temporal about some templates' versions, drops those that nothing
// needs, and doubles the others' wait.
func (k *Keeper) check(ctx context.Context, client *temporal.Client, entries []*entry) {
	last := map[incident.Version]verdict{}
	zeros := map[incident.Version]pinned.Zero{}
	started := time.Now()
	k.mu.Lock()
	for _, e := range entries {
		if other, seen := last[e.version()]; !seen || e.last < other {
			last[e.version()], zeros[e.version()] = e.last, e.zero
		}
	}
	k.mu.Unlock()

	counts := pinned.Begin(ctx, client, zeros)
	verdicts := judge(ctx, client, last)
	for _, e := range entries {
		v := verdicts[e.version()]
		var zero pinned.Zero
		if v == unneeded {
			var stale error
			zero, stale = counts.None(e.version())
			k.dropFailures.Warn(ctx, k.o.Logger, stale, "could not tell whether a pod template is still needed; keeping it", "deployment", e.Deployment, "build_id", e.BuildID)
		}
		if zero.Believed() && k.drop(ctx, e) {
			continue
		}
		k.mu.Lock()
		e.last, e.zero = v, zero
		// A later due time is that of a teardown which ended during the check.
		if !e.due.IsZero() && !e.due.After(started) {
			e.postpone(k.o.Config.Timing())
		}
		k.mu.Unlock()
	}
}

// postpone sets the next check: when a new zero can be believed, or else after twice the last wait.
func (e *entry) postpone(timing config.Timing) {
	if e.zero.Pending() && e.zero.Due().After(time.Now()) {
		e.due = e.zero.Due()
		return
	}
	e.spacing = min(max(timing.Retry, 2*e.spacing), timing.TemplateCheck)
	if e.last == absent {
		e.spacing = timing.Retry
	}
	e.due = time.Now().Add(e.spacing)
}

// judge gives a verdict on each version, given the last one. It costs one call a
// deployment while its versions exist, and one count for all that are newly gone.
// The first failure ends it, and leaves the rest needed.
func judge(ctx context.Context, client *temporal.Client, last map[incident.Version]verdict) map[incident.Version]verdict {
	verdicts := map[incident.Version]verdict{}
	listed := map[string][]string{}
	var toCount, newlyGone []incident.Version
	for v, before := range last {
		if _, asked := listed[v.Deployment]; !asked && before == needed {
			d, err := client.DescribeDeployment(ctx, v.Deployment)
			if err != nil {
				return verdicts
			}
			if listed[v.Deployment] = nil; d != nil {
				listed[v.Deployment] = d.BuildIDs
			}
		}
		switch {
		case before == needed && !slices.Contains(listed[v.Deployment], v.BuildID):
			verdicts[v] = absent // The summaries can be wrong, so the next check asks for the version itself.
		case before == absent, before == unneeded:
			newlyGone = append(newlyGone, v)
		case before == inUse:
			toCount = append(toCount, v)
		}
	}
	var unpinned []incident.Version
	if none, err := client.NonePinned(ctx, newlyGone); err != nil {
		return verdicts
	} else if none {
		unpinned = newlyGone
	} else {
		toCount = append(toCount, newlyGone...)
	}
	for _, v := range toCount {
		open, err := client.CountPinned(ctx, v)
		if err != nil {
			return verdicts
		}
		if verdicts[v] = inUse; open.Count == 0 {
			unpinned = append(unpinned, v)
		}
	}
	for _, v := range unpinned {
		info, err := client.DescribeVersion(ctx, v)
		if err != nil {
			return verdicts
		}
		if verdicts[v] = inUse; info == nil {
			verdicts[v] = unneeded
		}
	}
	return verdicts
}

// drop deletes a template, unless its child has come back.
func (k *Keeper) drop(ctx context.Context, e *entry) (dropped bool) {
	k.writing.Lock()
	defer k.writing.Unlock()
	name := e.secretName()
	k.mu.Lock()
	current := k.kept[name] == e
	k.mu.Unlock()
	if !current || k.hasChild(e.record) {
		return false
	}
	err := k.store.delete(ctx, name)
	k.dropFailures.Warn(ctx, k.o.Logger, err, "could not drop a pod template; retrying", "deployment", e.Deployment, "build_id", e.BuildID)
	if err != nil {
		return false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.kept, name)
	return true
}
