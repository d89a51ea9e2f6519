package lifeboat

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/pinned"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/revive"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// removals finds the versions of live TWDs that have lost their Deployments and still have pinned runs. The
// worker controller removes the Deployments of every drained version, so there can be hundreds to check after
// a restart, and hardly any has runs. They are counted together, and only an answer from Temporal starts a lifeboat.
type removals struct {
	fleet        *Fleet
	wake         func(Key)
	checks       *reconcile.Runner[removalsKey]
	childChanged retry.Wake
	failures     retry.Log

	mu   sync.Mutex
	byID map[string]*removal
}

type removalsKey struct {
	incident.Target
	// recent is for Deployments that were seen to go. The others went before this term, and are
	// checked in the turns of the rate limit that nothing else uses.
	recent bool
}

// removal is one such version. The passes of its key alone change it.
type removal struct {
	revive.Kept
	key   removalsKey
	owner incident.Object
	// due is when to check it, and zero once it is decided.
	due      time.Time
	zero     pinned.Zero
	failures int
}

func (r *removal) version() incident.Version {
	return incident.Version{Deployment: r.Deployment, BuildID: r.BuildID}
}

func newRemovals(f *Fleet, wake func(Key)) *removals {
	all := &removals{fleet: f, wake: wake, childChanged: retry.NewWake(), failures: retry.Log{AnyCause: true}}
	all.checks = reconcile.New(all.check)
	return all
}

func (all *removals) run(ctx context.Context) {
	reconcile.All(ctx, all.checks.Run, func(ctx context.Context) {
		for hadDeployments := all.find(nil); retry.Sleep(ctx, all.fleet.timing.Retry, all.childChanged); {
			hadDeployments = all.find(hadDeployments)
		}
	})
}

// find compares the kept pod templates with the caches, and wakes the check of each version that
// is newly without Deployments. It takes and returns the versions that have some.
func (all *removals) find(hadDeployments map[incident.Version]bool) (haveDeployments map[incident.Version]bool) {
	haveDeployments = map[incident.Version]bool{}
	found := map[string]*removal{}
	templates, _ := all.fleet.o.Templates.All()
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, kept := range templates {
		v := incident.Version{Deployment: kept.Deployment, BuildID: kept.BuildID}
		children, known := all.fleet.o.Children.OfBuild(kept.K8sNamespace, kept.BuildID)
		if !known || !all.fleet.Covers(kept.DeploymentRef) {
			continue
		}
		if slices.ContainsFunc(children, func(c *revive.Child) bool { return c.Deployment == kept.Deployment || c.Owner.UID == kept.Owner }) {
			haveDeployments[v] = true
			continue
		}
		owner := all.liveOwner(kept)
		if owner == nil || kept.Drained {
			continue
		}
		id := idOf(kept.DeploymentRef, kept.BuildID)
		found[id] = all.byID[id]
		if found[id] == nil {
			found[id] = &removal{Kept: kept, key: removalsKey{kept.Target, hadDeployments[v]}, owner: owner.Object(), due: time.Now()}
			all.checks.Wake(found[id].key)
		}
	}
	all.byID = found
	return haveDeployments
}

// liveOwner returns the template's own TWD, if that is not being deleted and still points where the template does. Once
// that has gone, another that has the deployment answers for it: no teardown touches a deployment that is still in use.
func (all *removals) liveOwner(kept revive.Kept) (heir *kube.TWD) {
	o := all.fleet.o
	for _, t := range o.TWDs.Named(kept.Deployment) {
		fit := !t.Terminating() && !t.NoLifeboat() && !t.Migrating() && o.Registry.RefOf(string(t.UID)).Target == kept.Target
		switch {
		case string(t.UID) == kept.Owner && fit:
			return t
		case string(t.UID) == kept.Owner:
			return nil
		case fit && t.Namespace == kept.K8sNamespace && kept.Owner != "":
			heir = t
		}
	}
	return heir
}

func (all *removals) undecided(key removalsKey) (found []*removal) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, r := range all.byID {
		if r.key == key && !r.due.IsZero() {
			found = append(found, r)
		}
	}
	return found
}

// check is one pass over a target's versions that are due.
func (all *removals) check(ctx context.Context, key removalsKey) (next time.Time) {
	due := map[incident.Endpoint][]*removal{}
	for _, r := range all.undecided(key) {
		if !time.Now().Before(r.due) {
			due[r.Endpoint] = append(due[r.Endpoint], r)
		}
	}
	for endpoint, removed := range due {
		client := all.fleet.o.Registry.Client(endpoint)
		if !key.recent {
			client = client.Background()
		}
		all.checkTogether(ctx, client, removed)
	}
	for _, r := range all.undecided(key) {
		next = reconcile.Earliest(next, r.due)
	}
	return next
}

func (all *removals) checkTogether(ctx context.Context, client *temporal.Client, removed []*removal) {
	before := map[incident.Version]pinned.Zero{}
	for _, r := range removed {
		before[r.version()] = r.zero
	}
	zeros, countErr := pinned.CountAll(ctx, client, before)
	counted, timing := time.Now(), all.fleet.timing
	for _, r := range removed {
		err := countErr
		zero, none := zeros[r.version()]
		r.zero = zero
		switch {
		case err != nil:
		case zero.Believed():
			r.due = time.Time{}
			all.fleet.o.Templates.MarkDrained(r.Kept)
		case none:
			r.due = counted.Add(config.SettlingTime()) // One time for them all, so that they are counted together again.
		default:
			err = all.decide(ctx, client, r)
		}
		if err == nil {
			r.failures = 0
		} else {
			r.due = counted.Add(retry.Backoff{First: timing.Retry, Max: timing.MaxBackoff}.Delay(r.failures))
			r.failures++
		}
		log := all.fleet.o.Logger.With("build_id", r.BuildID)
		all.failures.Warn(ctx, log, err, "lifeboat step failed; retrying",
			"temporal_address", r.Address, "temporal_namespace", r.Namespace, "deployment", r.Deployment, "k8s_namespace", r.K8sNamespace, "step", count)
	}
}

// decide gives a lifeboat to a version that has runs, unless it gets new work and its own TWD lives: the controller brings those Deployments back.
func (all *removals) decide(ctx context.Context, client *temporal.Client, r *removal) error {
	d, err := client.DescribeDeployment(ctx, r.Deployment)
	if err != nil {
		return fmt.Errorf("read the routing: %w", err)
	}
	ownerDeleted := r.owner.UID != r.Owner
	if (d.RoutesTo(r.BuildID) && !ownerDeleted) || all.fleet.o.Released(ctx, r.K8sNamespace) {
		r.due = all.fleet.schedule.Next(time.Now())
		return nil
	}
	open, err := client.CountPinned(ctx, r.version())
	if err != nil || open.Count == 0 {
		return err // It is still due.
	}
	namespaceID, err := client.NamespaceID(ctx)
	if err != nil {
		return err
	}
	all.fleet.addRemoved(Offer{
		DeploymentRef: r.DeploymentRef, BuildID: r.BuildID, Object: r.owner, Count: open.Count, Counted: true, twdLives: true, ownerDeleted: ownerDeleted,
		IncidentID: incident.ID(incident.AtRisk, namespaceID, r.version()),
	})
	all.wake(keyOf(r.DeploymentRef))
	r.due = time.Time{}
	return nil
}
