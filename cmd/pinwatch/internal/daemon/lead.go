package daemon

import (
	"context"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/detector"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/inventory"
	"github.com/pinwatch/pinwatch/internal/lifeboat"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/revive"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/tracker"
	"github.com/pinwatch/pinwatch/teardown"
)

// leader holds the parts that last for one term. Each is built from those before it.
type leader struct {
	*daemon
	incidents *tracker.Tracker
	memory    *targets.Memory
	templates *revive.Keeper
	teardowns *teardown.Engine
	scans     *detector.Scheduler
	guard     detector.GuardOptions
	// inventory is nil while that is off.
	inventory *inventory.Scheduler
}

func (d *daemon) newLeader() *leader {
	schedule, _ := config.ParseSchedule(d.cfg.Detector.Schedule) // Checked when the configuration was loaded.
	situations := tracker.ClusterReader{Config: d.cfg.Kubernetes, StateNamespace: d.stateNamespace, Cluster: d.cluster, TWDs: d.twds, Registry: d.registry}
	l := &leader{daemon: d}
	l.incidents = tracker.New(d.reporting.options, situations, d.registry)
	l.memory = targets.NewMemory(d.registry, targets.MemoryOptions{Ledger: d.ledger(), Logger: d.logger, Watcher: d.watcher, Incidents: l.incidents})
	l.templates = revive.NewKeeper(revive.Options{
		Config: d.cfg, StateNamespace: d.stateNamespace, Cluster: d.cluster, Registry: d.registry, Children: d.children, Watcher: d.watcher, Logger: d.logger,
	})
	lifeboats := lifeboat.NewFleet(lifeboat.Options{
		Config: d.cfg, StateNamespace: d.stateNamespace, Cluster: d.cluster, Registry: d.registry, TWDs: d.twds, Reporter: l.incidents, Logger: d.logger,
		Templates: l.templates, Children: d.children, PodObjects: d.podObjects, Released: d.released.Released,
	})
	l.teardowns = teardown.New(teardown.Options{
		Config: d.cfg, StateNamespace: d.stateNamespace, Cluster: d.cluster, Registry: d.registry, TWDs: d.twds, Reporter: l.incidents, Logger: d.logger,
		Lifeboats: lifeboats, Released: d.released.Released, Vacated: l.memory.Vacate, Ended: l.tornDown, Open: d.reporting.metrics.SetOpenTeardowns,
	})
	scans := detector.SchedulerOptions{
		Schedule: schedule, Grace: d.cfg.Detector.Grace, QueueLimit: d.cfg.Inventory.QueueLimit, AllQueues: d.cfg.Detector.AllQueues,
		Targets: l.scanTargets, Watched: l.incidents.Watched, Unresolved: l.incidents.Unresolved, Report: l.scanned, Early: l.incidents.Found,
	}
	if d.cfg.Inventory.Enabled {
		schedule, _ := config.ParseSchedule(d.cfg.Inventory.Schedule)
		l.inventory = inventory.NewScheduler(inventory.SchedulerOptions{
			Schedule: schedule, Targets: l.targetNames, Limits: d.cfg.Inventory.Limits(), Incidents: l.incidents, Logger: d.logger,
		})
		scans.Completed = l.inventory.Scanned
	}
	l.scans = detector.NewScheduler(scans)
	l.guard = detector.GuardOptions{
		Schedule: schedule, Discovery: d.cfg.Teardown.RetryInterval,
		Cluster: d.cluster, Registry: d.registry, Watcher: d.watcher, Release: d.released, Logger: d.logger,
	}
	return l
}

// lead does the leader's work until ctx ends. Each term starts from the ledger,
// since another replica may have led in between.
func (d *daemon) lead(ctx context.Context) {
	metrics := d.reporting.metrics
	d.logger.Info("started leading")
	metrics.SetLeader(true)
	defer func() {
		metrics.SetLeader(false)
		metrics.SetOpenTeardowns(0)
		d.logger.Info("stopped leading")
	}()

	l := d.newLeader()
	d.keeper.Store(l.templates)
	defer d.keeper.Store(nil)
	if err := l.incidents.Load(ctx); err != nil && ctx.Err() == nil {
		d.logger.Warn("could not read the incidents; retrying", "error", err)
	}
	_ = l.memory.Sync(ctx) // So that the first scan has the remembered targets. Run tries again, and logs.
	d.scheduler.Store(l.scans)
	defer d.scheduler.Store(nil)

	loops := []func(context.Context){
		l.incidents.Run, l.memory.Run, l.templates.Run, l.teardowns.Run, l.scans.Run,
		func(ctx context.Context) { d.watcher.Lead(ctx, l.teardowns, l.incidents) },
		func(ctx context.Context) { d.reporting.heartbeat(ctx, d.cfg.HeartbeatInterval) },
		func(ctx context.Context) { d.released.ReportUnreadable(ctx, l.incidents) },
	}
	if d.cfg.Guard.Enabled {
		loops = append(loops, func(ctx context.Context) { detector.RunGuard(ctx, l.guard) })
	}
	if l.inventory != nil {
		metrics.SetInventory(l.inventory, d.cfg.Inventory)
		defer metrics.SetInventory(nil, d.cfg.Inventory)
		loops = append(loops, l.inventory.Run)
	}
	reconcile.All(ctx, loops...)
}

func (l *leader) tornDown(ref incident.DeploymentRef) {
	l.scans.Trigger(ref.Target)
	l.templates.TornDown(ref)
}

func (l *leader) scanned(ctx context.Context, scan incident.Scan) {
	l.incidents.Scanned(ctx, scan, l.teardowns)
	if l.inventory == nil { // Nothing else would end the warnings from when it was on.
		l.incidents.Inventoried(scan.NamespaceID, scan.Started, nil, true)
	}
	l.memory.Scanned(scan)
}

func (l *leader) scanTargets() (list []detector.Target) {
	for _, entry := range l.registry.List() {
		list = append(list, detector.Target(entry))
	}
	return list
}

func (l *leader) targetNames() (list []incident.Target) {
	for _, entry := range l.registry.List() {
		list = append(list, entry.Target)
	}
	return list
}
