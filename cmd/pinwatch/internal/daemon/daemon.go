// Package daemon wires the daemon together. It is the one package above watcher, teardown, detector and sinks.
package daemon

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/detector"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/lifeboat"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/revive"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/twds"
	"github.com/pinwatch/pinwatch/sinks/logs"
	"github.com/pinwatch/pinwatch/teardown"
	"github.com/pinwatch/pinwatch/watcher"
)

const shutdownTimeout = 5 * time.Second

// daemon holds what lasts as long as the process. What only the leader does is in lead.go.
type daemon struct {
	cfg            config.Config
	cluster        *kube.Cluster
	stateNamespace string
	output         *logs.Output
	logger         *slog.Logger
	reporting      *reporting
	released       *teardown.ReleaseSwitch
	registry       *targets.Registry
	twds           *twds.Cache
	watcher        *watcher.Watcher
	children       *revive.Children
	podObjects     *lifeboat.PodObjectCache
	// scheduler and keeper are nil on a standby.
	scheduler atomic.Pointer[detector.Scheduler]
	keeper    atomic.Pointer[revive.Keeper]
}

// Run is the daemon. It logs to stdout, and returns once ctx has ended and all its work has stopped.
func Run(ctx context.Context, cfg config.Config, cluster *kube.Cluster, stateNamespace string, stdout io.Writer) error {
	output := logs.NewOutput(stdout)
	defer output.Flush()
	d := newDaemon(cfg, cluster, stateNamespace, output)
	leadership, err := d.leadership()
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.Listen)
	if err != nil {
		return fmt.Errorf("listen: %w; set another address under the key listen", err)
	}
	d.logger.Info("starting", "version", config.BuildVersion(), "mode", cfg.Teardown.Mode, "state_namespace", stateNamespace)
	d.logger.Info("listening", "address", listener.Addr().String())

	// The pages and the clients outlast the leader's last deliveries.
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	loops := []func(context.Context){
		func(context.Context) { d.serve(background, listener) },
		func(context.Context) { d.registry.Run(background, d.reporting.metrics.SetCertificateExpiry) },
		d.watcher.Run, d.children.Run, d.podObjects.Run,
		func(ctx context.Context) {
			defer stop()
			leadership(ctx)
		},
	}
	if cfg.Teardown.Mode == config.Enforce {
		loops = append(loops, d.resetRelease)
	}
	if cfg.LeaderElection {
		loops = append(loops, func(ctx context.Context) { d.registry.FollowLedger(ctx, d.ledger(), d.logger) })
	}
	reconcile.All(ctx, loops...)

	closeCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	d.reporting.close(closeCtx)
	d.logger.Info("stopped")
	return nil
}

func newDaemon(cfg config.Config, cluster *kube.Cluster, stateNamespace string, output *logs.Output) *daemon {
	logger := logs.NewLogger(output)
	klog.SetSlogLogger(slog.New(libraryLog{logger.Handler()}))
	reporting := newReporting(cfg, cluster, stateNamespace, output)
	d := &daemon{cfg: cfg, cluster: cluster, stateNamespace: stateNamespace, output: output, logger: logger, reporting: reporting}
	d.released = teardown.NewReleaseSwitch(d.ledger(), cfg.Kubernetes.Namespaces, logger)
	pool := temporal.NewPool(temporal.Options{
		VisibilityRPS: cfg.Temporal.VisibilityRPS, CallTimeout: cfg.Temporal.CallTimeout, OnCall: reporting.metrics.TemporalCall,
	})
	d.registry = targets.New(cfg, cluster.Typed, pool, targets.Hooks{
		Discovered:    d.scanSoon,
		SecretSpoiled: func(namespace string) { d.watcher.Recheck(namespace) },
	})
	d.twds = twds.New(cfg, cluster, logger)
	d.children = revive.NewChildren(cfg, cluster)
	d.watcher = watcher.New(watcher.Options{
		Config: cfg, StateNamespace: stateNamespace, Cluster: cluster, TWDs: d.twds, Registry: d.registry, Logger: logger, Released: d.released.Released,
	})
	d.podObjects = lifeboat.NewPodObjectCache(lifeboat.PodObjectOptions{
		Config: cfg, Cluster: cluster, TWDs: d.twds, Children: d.children, Registry: d.registry, Logger: logger,
		TargetsKnown: d.watcher.CaughtUp, TemplatesKept: d.templatesKept, Cached: reporting.metrics.SetCachedObjects,
	})
	return d
}

// resetRelease undoes an earlier `pinwatch release` now, and not at the first
// deletion, when it would undo one that was run since.
func (d *daemon) resetRelease(ctx context.Context) {
	for d.released.Reset(ctx) != nil && retry.Sleep(ctx, d.cfg.Teardown.RetryInterval, nil) {
	}
}

func (d *daemon) ledger() coreclient.ConfigMapInterface {
	return d.cluster.Typed.CoreV1().ConfigMaps(d.stateNamespace)
}

// templatesKept is true on a standby, since keeping them is the leader's work.
func (d *daemon) templatesKept() bool {
	if k := d.keeper.Load(); k != nil {
		return k.CaughtUp()
	}
	return d.cfg.LeaderElection
}

func (d *daemon) scanSoon(target incident.Target) {
	if s := d.scheduler.Load(); s != nil {
		s.Trigger(target)
	}
}
