package detector

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/pinned"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/teardown"
)

// maxFailures ends a round on a server that fails call after call.
const maxFailures = 3

// GuardOptions connect the guard to the rest of the daemon.
type GuardOptions struct {
	Schedule cron.Schedule
	// Discovery is how soon a new target has its first round.
	Discovery time.Duration
	Cluster   *kube.Cluster
	Registry  *targets.Registry
	Logger    *slog.Logger
	Watcher   guardedTWDs
	Release   *teardown.ReleaseSwitch
}

// guardedTWDs knows the TWDs.
type guardedTWDs interface {
	// Sites returns each TWD that has a known target.
	Sites() map[*kube.TWD]targets.Site
}

// guardLane counts for the TWDs that share a client, one round after another.
type guardLane struct {
	running atomic.Bool
	// pinned holds the versions that had runs in the last round. Leaving them out
	// of the listing makes it one call.
	pinned []incident.Version
	// zeros holds the deployments whose annotation waits for a zero to be believed.
	zeros    map[incident.Version]pinned.Zero
	failures retry.Log
}

// RunGuard annotates until ctx ends. Each lane runs on its own, so a slow target delays no other.
func RunGuard(ctx context.Context, o GuardOptions) {
	var rounds sync.WaitGroup
	defer rounds.Wait()
	lanes := map[targets.Route]*guardLane{}
	discovery := time.NewTicker(o.Discovery)
	defer discovery.Stop()
	scheduled := retry.NextTick(o.Schedule)
	for {
		all := false
		select {
		case <-ctx.Done():
			return
		case <-discovery.C:
		case <-scheduled:
			all, scheduled = true, retry.NextTick(o.Schedule)
		}
		groups := group(o.Watcher.Sites())
		maps.DeleteFunc(lanes, func(route targets.Route, l *guardLane) bool { return groups[route] == nil && !l.running.Load() })
		for route, twds := range groups {
			l, known := lanes[route]
			if !known {
				l = &guardLane{}
				lanes[route] = l
			}
			if (all || !known) && l.running.CompareAndSwap(false, true) {
				rounds.Go(func() {
					defer l.running.Store(false)
					l.failures.Warn(ctx, o.Logger, l.update(ctx, o, route, twds), "could not update the counts of open pinned runs; retrying",
						"temporal_address", route.Address, "temporal_namespace", route.Namespace)
				})
			}
		}
	}
}

// group sorts the live TWDs by lane. Those named after their own namespace share
// their target's, whose route has no tenant. One that chose another name is
// counted with its own credentials, or it could learn any deployment's count.
func group(sites map[*kube.TWD]targets.Site) map[targets.Route][]*kube.TWD {
	groups := map[targets.Route][]*kube.TWD{}
	for t, site := range sites {
		if t.Terminating() || !temporal.SafeName(t.Deployment()) {
			continue
		}
		route := site.Route
		if incident.DeploymentName(t.Deployment()).BelongsTo(t.Namespace) {
			route = targets.Route{Target: site.Target}
		}
		groups[route] = append(groups[route], t)
	}
	return groups
}

// update makes a round, and a second one if that lets a new zero be believed before the next is scheduled.
func (l *guardLane) update(ctx context.Context, o GuardOptions, route targets.Route, twds []*kube.TWD) error {
	err := l.round(ctx, o, route, twds)
	var due time.Time
	for _, zero := range l.zeros {
		if zero.Pending() && zero.Due().After(due) {
			due = zero.Due()
		}
	}
	if err != nil || due.IsZero() || o.Schedule.Next(time.Now()).Before(due) || !retry.Sleep(ctx, time.Until(due), nil) {
		return err
	}
	return l.round(ctx, o, route, group(o.Watcher.Sites())[route])
}

func (l *guardLane) round(ctx context.Context, o GuardOptions, route targets.Route, twds []*kube.TWD) (err error) {
	var client *temporal.Client
	if route.Tenant != "" {
		client = o.Registry.Client(route)
	} else if client, err = o.Registry.Reader(ctx, route.Target); err != nil {
		return err
	}
	totals := map[string]*total{}
	for _, t := range twds {
		totals[t.Deployment()] = &total{}
	}
	counts := pinned.Begin(ctx, client, l.zeros)
	err = l.count(ctx, client, totals)
	err = cmp.Or(err, l.doubtZeros(counts, twds, totals))
	for _, t := range twds {
		if value := totals[t.Deployment()].annotation(t.PinnedRuns); value != t.PinnedRuns && !o.Release.Released(ctx, t.Namespace) {
			err = cmp.Or(err, o.Cluster.Annotate(ctx, &t.Meta, kube.PinnedRunsAnnotation, value))
		}
	}
	return err
}

// doubtZeros marks as partial each total that would clear an annotation, until its zero is believed.
func (l *guardLane) doubtZeros(counts pinned.Round, twds []*kube.TWD, totals map[string]*total) (err error) {
	l.zeros = map[incident.Version]pinned.Zero{}
	for _, t := range twds {
		sum, deployment := totals[t.Deployment()], incident.Version{Deployment: t.Deployment()}
		if t.PinnedRuns == "" || sum.runs > 0 || sum.partial {
			continue
		}
		zero, stale := counts.None(deployment)
		l.zeros[deployment] = zero
		sum.partial = !zero.Believed()
		err = cmp.Or(err, stale)
	}
	return err
}

// count fills in the total of each deployment, and returns the first failure.
func (l *guardLane) count(ctx context.Context, client *temporal.Client, totals map[string]*total) error {
	found, listErr := client.PinnedVersions(ctx, l.pinned)
	for _, t := range totals {
		t.partial = listErr != nil
	}
	versions, err, failures := slices.Concat(l.pinned, found), listErr, 0
	l.pinned = nil
	for _, v := range versions {
		t := totals[v.Deployment]
		if t == nil {
			continue
		}
		if failures < maxFailures {
			open, countErr := client.CountPinned(ctx, v)
			if countErr == nil {
				if t.runs += open.Count; open.Count > 0 {
					l.pinned = append(l.pinned, v)
				}
				continue
			}
			err, failures = cmp.Or(err, countErr), failures+1
		}
		t.partial = true
	}
	return err
}

// total is one deployment's open pinned runs.
type total struct {
	runs int64
	// partial says that there may be more.
	partial bool
}

// annotation returns the value that should follow old. A partial total only ever raises it.
func (t *total) annotation(old string) string {
	before, _ := strconv.ParseInt(old, 10, 64) // What is not a number counts as none.
	switch {
	case t.partial && t.runs <= max(before, 0):
		return old
	case t.runs == 0:
		return ""
	}
	return strconv.FormatInt(t.runs, 10)
}
