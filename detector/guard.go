package detector

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// GuardOptions connect the guard to the rest of the daemon.
type GuardOptions struct {
	Schedule cron.Schedule
	// Discovery is how soon a new target has its first round.
	Discovery time.Duration
	Cluster   *kube.Cluster
	Registry  *targets.Registry
	Logger    *slog.Logger
	Watcher   guardedTWDs
	Release   releaseSwitch
}

// guardedTWDs knows the TWDs.
type guardedTWDs interface {
	// Sites returns each TWD that has a known target.
	Sites() map[*kube.TWD]targets.Site
}

// releaseSwitch says where pinwatch may no longer write.
type releaseSwitch interface {
	Released(ctx context.Context, namespace string) bool
}

// guard keeps each live TWD's count of open pinned runs in an annotation. Its key is the
// route of the TWDs that share a client, and the zero route looks for new ones.
type guard struct {
	GuardOptions
	runner *reconcile.Runner[targets.Route]
	twds   sharedReading[map[targets.Route][]*kube.TWD]

	mu       sync.Mutex
	counters map[targets.Route]*counter
}

// RunGuard annotates until ctx ends. A slow target delays no other.
func RunGuard(ctx context.Context, o GuardOptions) {
	g := &guard{GuardOptions: o, counters: map[targets.Route]*counter{}}
	g.twds.read = func() map[targets.Route][]*kube.TWD { return groupByRoute(o.Watcher.Sites()) }
	g.runner = reconcile.New(g.reconcile)
	g.runner.WakeAt(targets.Route{}, time.Now().Add(o.Discovery))
	g.runner.Run(ctx)
}

func (g *guard) reconcile(ctx context.Context, route targets.Route) time.Time {
	if route == (targets.Route{}) {
		g.wakeNewRoutes()
		return time.Now().Add(g.Discovery)
	}
	g.mu.Lock()
	c := g.counters[route]
	g.mu.Unlock()
	// The reading must have the annotations of the last round.
	twds := g.twds.since(c.lastRound)[route]
	if len(twds) == 0 {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.counters, route)
		return time.Time{}
	}

	began := time.Now()
	err := g.annotate(ctx, c, route, twds)
	c.lastRound = time.Now()
	c.failures.Warn(ctx, g.Logger, err, "could not update the counts of open pinned runs; retrying",
		"temporal_address", route.Address, "temporal_namespace", route.Namespace)

	next := g.Schedule.Next(began)
	if next.Before(c.lastRound) {
		next = g.Schedule.Next(c.lastRound)
	}
	if err == nil {
		next = earliest(next, c.zerosDue())
	}
	return next
}

func (g *guard) wakeNewRoutes() {
	routes := g.twds.since(time.Now())
	g.mu.Lock()
	defer g.mu.Unlock()
	for route := range routes {
		if g.counters[route] == nil {
			g.counters[route] = &counter{}
			g.runner.Wake(route)
		}
	}
}

// groupByRoute sorts the live TWDs by client. Those named after their own namespace share
// their target's, whose route has no tenant. One that chose another name is
// counted with its own credentials, or it could learn any deployment's count.
func groupByRoute(sites map[*kube.TWD]targets.Site) map[targets.Route][]*kube.TWD {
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

func (g *guard) annotate(ctx context.Context, c *counter, route targets.Route, twds []*kube.TWD) error {
	client, err := g.clientOf(ctx, route)
	if err != nil {
		return err
	}
	totals, err := c.totalsOf(ctx, client, twds)
	for _, t := range twds {
		value := totals[t.Deployment()].annotation(t.PinnedRuns)
		if value != t.PinnedRuns && !g.Release.Released(ctx, t.Namespace) {
			err = cmp.Or(err, g.Cluster.Annotate(ctx, &t.Meta, kube.PinnedRunsAnnotation, value))
		}
	}
	return err
}

func (g *guard) clientOf(ctx context.Context, route targets.Route) (*temporal.Client, error) {
	if route.Tenant != "" {
		return g.Registry.Client(route), nil
	}
	return g.Registry.Reader(ctx, route.Target)
}
