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
	// DeploymentRefs returns each TWD that has a known target.
	DeploymentRefs() map[*kube.TWD]incident.DeploymentRef
}

// releaseSwitch says where pinwatch may no longer write.
type releaseSwitch interface {
	Released(ctx context.Context, namespace string) bool
}

// guard keeps each live TWD's count of open pinned runs in an annotation. Its key is the
// endpoint of the TWDs that share a client, and the zero endpoint looks for new ones.
type guard struct {
	GuardOptions
	runner *reconcile.Runner[incident.Endpoint]
	twds   sharedReading[map[incident.Endpoint][]*kube.TWD]

	mu       sync.Mutex
	counters map[incident.Endpoint]*counter
}

// RunGuard annotates until ctx ends. A slow target delays no other.
func RunGuard(ctx context.Context, o GuardOptions) {
	g := &guard{GuardOptions: o, counters: map[incident.Endpoint]*counter{}}
	g.twds.read = func() map[incident.Endpoint][]*kube.TWD { return groupByEndpoint(o.Watcher.DeploymentRefs()) }
	g.runner = reconcile.New(g.reconcile)
	g.runner.WakeAt(incident.Endpoint{}, time.Now().Add(o.Discovery))
	g.runner.Run(ctx)
}

func (g *guard) reconcile(ctx context.Context, endpoint incident.Endpoint) time.Time {
	if endpoint == (incident.Endpoint{}) {
		g.wakeNewEndpoints()
		return time.Now().Add(g.Discovery)
	}
	g.mu.Lock()
	c := g.counters[endpoint]
	g.mu.Unlock()
	// The reading must have the annotations of the last round.
	twds := g.twds.since(c.lastRound)[endpoint]
	if len(twds) == 0 {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.counters, endpoint)
		return time.Time{}
	}

	began := time.Now()
	err := g.annotate(ctx, c, endpoint, twds)
	c.lastRound = time.Now()
	c.failures.Warn(ctx, g.Logger, err, "could not update the counts of open pinned runs; retrying",
		"temporal_address", endpoint.Address, "temporal_namespace", endpoint.Namespace)

	next := g.Schedule.Next(began)
	if next.Before(c.lastRound) {
		next = g.Schedule.Next(c.lastRound)
	}
	if err == nil {
		next = earliest(next, c.zerosDue())
	}
	return next
}

func (g *guard) wakeNewEndpoints() {
	endpoints := g.twds.since(time.Now())
	g.mu.Lock()
	defer g.mu.Unlock()
	for endpoint := range endpoints {
		if g.counters[endpoint] == nil {
			g.counters[endpoint] = &counter{}
			g.runner.Wake(endpoint)
		}
	}
}

// groupByEndpoint sorts the live TWDs by client. Those named after their own namespace share
// their target's, whose endpoint has no tenant. One that chose another name is
// counted with its own credentials, or it could learn any deployment's count.
func groupByEndpoint(refs map[*kube.TWD]incident.DeploymentRef) map[incident.Endpoint][]*kube.TWD {
	groups := map[incident.Endpoint][]*kube.TWD{}
	for t, ref := range refs {
		if t.Terminating() || !temporal.SafeName(t.Deployment()) {
			continue
		}
		endpoint := ref.Endpoint
		if incident.DeploymentName(t.Deployment()).BelongsTo(t.Namespace) {
			endpoint = incident.Endpoint{Target: ref.Target}
		}
		groups[endpoint] = append(groups[endpoint], t)
	}
	return groups
}

func (g *guard) annotate(ctx context.Context, c *counter, endpoint incident.Endpoint, twds []*kube.TWD) error {
	client, err := g.clientOf(ctx, endpoint)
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

func (g *guard) clientOf(ctx context.Context, endpoint incident.Endpoint) (*temporal.Client, error) {
	if endpoint.K8sNamespace != "" {
		return g.Registry.Client(endpoint), nil
	}
	return g.Registry.Reader(ctx, endpoint.Target)
}
