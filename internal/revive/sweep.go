package revive

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/pinned"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// entry is a stored template. Its record never changes; Keeper.mu guards the rest.
type entry struct {
	record
	// started and drained say that its Secret has those keys. A drained one is set before that is written.
	started, drained bool
	// due is when to ask Temporal about the version. It is zero while the child exists.
	due      time.Time
	lastWait time.Duration
	// zero is the counts that found no run while the version did not exist.
	zero pinned.Zero
}

func (e *entry) isDue() bool { return !e.due.IsZero() && !time.Now().Before(e.due) }

// postpone sets the next check: when a new zero can be believed, or else after twice the last wait.
func (e *entry) postpone(timing config.Timing) {
	if e.zero.Pending() && e.zero.Due().After(time.Now()) {
		e.due = e.zero.Due()
		return
	}
	e.lastWait = min(max(timing.Retry, 2*e.lastWait), timing.TemplateCheck)
	e.due = time.Now().Add(e.lastWait)
}

// TornDown is told that a deployment's teardown has ended, so that its
// templates are looked at soon. It does not block.
func (k *Keeper) TornDown(ref incident.DeploymentRef) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, e := range k.kept {
		if e.Deployment == ref.Deployment && !e.due.IsZero() {
			e.due, e.lastWait = time.Now(), 0
		}
	}
}

// scheduleSweeps notes which templates have lost their Deployment, and wakes the targets that have one due. It makes no call.
func (k *Keeper) scheduleSweeps() {
	for _, e := range k.entries() {
		hasChild := k.hasChild(e.record)
		k.mu.Lock()
		switch {
		case hasChild:
			e.due, e.lastWait, e.zero = time.Time{}, 0, pinned.Zero{}
		case e.due.IsZero():
			e.due = time.Now()
		case e.isDue():
			k.sweeps.Wake(e.Target)
		}
		k.mu.Unlock()
	}
}

// hasChild reports whether the Deployment that a template came from may still be there.
func (k *Keeper) hasChild(r record) bool {
	c, known := k.o.Children.ownedByTWD(cache.NewObjectName(r.K8sNamespace, r.Child))
	if c == nil {
		return !known
	}
	now, err := k.recordOf(c)
	return err != nil || (now.Target == r.Target && now.version() == r.version())
}

// sweep checks a target's templates that are due, in the turns of the rate limit that nothing else uses.
func (k *Keeper) sweep(ctx context.Context, target incident.Target) (next time.Time) {
	due := map[incident.Endpoint][]*entry{}
	k.mu.Lock()
	for _, e := range k.kept {
		if e.Target == target && e.isDue() {
			due[e.Endpoint] = append(due[e.Endpoint], e)
		}
	}
	k.mu.Unlock()
	for endpoint, entries := range due {
		slices.SortFunc(entries, func(a, b *entry) int {
			return cmp.Or(cmp.Compare(a.Deployment, b.Deployment), cmp.Compare(a.BuildID, b.BuildID))
		})
		k.check(ctx, k.o.Registry.Client(endpoint).Background(), entries)
	}
	return time.Time{}
}

// check drops each template whose version is gone and is believed to have no runs, and postpones the others.
func (k *Keeper) check(ctx context.Context, client *temporal.Client, entries []*entry) {
	started, before := time.Now(), map[incident.Version]pinned.Zero{}
	k.mu.Lock()
	for _, e := range entries {
		before[e.version()] = e.zero
	}
	k.mu.Unlock()

	zeros, err := countDeleted(ctx, client, before)
	if err == nil || errors.As(err, new(*temporal.SetupError)) { // An outage is for the scans to report.
		first := entries[0]
		k.dropFailures.Warn(ctx, k.o.Logger, err, "could not tell whether a pod template is still needed; keeping it", "deployment", first.Deployment, "build_id", first.BuildID)
	}
	for _, e := range entries {
		zero := zeros[e.version()]
		if zero.Believed() && k.drop(ctx, e) {
			continue
		}
		k.mu.Lock()
		// A later due time is that of a teardown which ended during the check.
		if !e.due.IsZero() && !e.due.After(started) {
			e.zero = zero
			e.postpone(k.o.Config.Timing())
		}
		k.mu.Unlock()
	}
}

// countDeleted returns the zeros of the versions that do not exist and have no runs. While
// a deployment's versions exist, that costs one call for them all.
func countDeleted(ctx context.Context, client *temporal.Client, before map[incident.Version]pinned.Zero) (map[incident.Version]pinned.Zero, error) {
	deployments, deleted := map[string]*temporal.Deployment{}, map[incident.Version]pinned.Zero{}
	for v, zero := range before {
		d, asked := deployments[v.Deployment]
		if !asked {
			var err error
			if d, err = client.DescribeDeployment(ctx, v.Deployment); err != nil {
				return nil, err
			}
			deployments[v.Deployment] = d
		}
		if d != nil && slices.Contains(d.BuildIDs, v.BuildID) {
			continue
		}
		// A deployment's list of versions can be wrong.
		info, err := client.DescribeVersion(ctx, v)
		if err != nil {
			return nil, err
		}
		if info == nil {
			deleted[v] = zero
		}
	}
	return pinned.CountAll(ctx, client, deleted)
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
