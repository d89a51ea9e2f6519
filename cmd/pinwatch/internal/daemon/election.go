package daemon

import (
	"context"
	"fmt"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	kuberetry "k8s.io/client-go/util/retry"

	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/retry"
)

// leadership returns a function that leads whenever this replica may, until its context ends.
func (d *daemon) leadership() (func(context.Context), error) {
	if !d.cfg.LeaderElection {
		return d.leadAlone, nil
	}
	host, _ := os.Hostname() // The suffix alone is unique.
	duration := d.cfg.LeaseDuration
	renewDeadline := duration * 2 / 3
	// The lock has a client of its own, so that renewals never queue behind other calls.
	lock, err := resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, d.stateNamespace, kube.LeaseName,
		resourcelock.ResourceLockConfig{Identity: host + "_" + rand.String(8)}, d.cluster.Config, renewDeadline)
	if err != nil {
		return nil, fmt.Errorf("set up leader election: %w", err)
	}
	config := leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: duration, RenewDeadline: renewDeadline, RetryPeriod: duration / 7,
	}
	return func(ctx context.Context) {
		// A replica that loses the Lease stands again and does not exit, since it
		// may hold the only copy of a deleted Secret.
		for ctx.Err() == nil {
			d.campaign(ctx, config)
		}
		handOver(context.WithoutCancel(ctx), lock)
	}, nil
}

// leadAlone leads with no election. The Lease then only shows that a daemon is at work.
func (d *daemon) leadAlone(ctx context.Context) {
	leases := d.cluster.Typed.CoordinationV1().Leases(d.stateNamespace)
	reconcile.All(ctx, d.lead, func(ctx context.Context) { kube.AnnounceDaemon(ctx, leases, d.cfg.HeartbeatInterval, d.logger) })
}

// handOver frees the Lease if this replica has it, so that a standby need not
// wait for it to run out. The elector's own way would do so before the leader's
// work has stopped.
func handOver(ctx context.Context, lock resourcelock.Interface) {
	ctx, cancel := context.WithTimeout(ctx, shutdownTimeout)
	defer cancel()
	// A renewal that was cut short may still land. At worst the Lease runs out.
	_ = kuberetry.RetryOnConflict(kuberetry.DefaultRetry, func() error {
		record, _, err := lock.Get(ctx)
		if err != nil || strings.TrimSuffix(record.HolderIdentity, offerSuffix) != lock.Identity() {
			return err
		}
		record.HolderIdentity, record.LeaseDurationSeconds = "", kube.ReleasedLeaseSeconds
		return lock.Update(ctx, *record)
	})
}

// campaign waits for the Lease, and leads until it is lost or ctx ends. The
// Lease is renewed until the leader's work has stopped.
func (d *daemon) campaign(ctx context.Context, config leaderelection.LeaderElectionConfig) {
	won, resigned := make(chan context.Context, 1), make(chan struct{})
	config.Callbacks = leaderelection.LeaderCallbacks{
		OnStartedLeading: func(held context.Context) { won <- held },
		OnStoppedLeading: func() {},
	}
	electionCtx, resign := context.WithCancel(context.WithoutCancel(ctx))
	lock := &lease{Interface: config.Lock, offers: d.stdoutIsStuck, accepts: func() bool { return d.output.BlockedFor() == 0 }, lost: resign}
	config.Lock = lock
	go func() {
		defer close(resigned)
		leaderelection.RunOrDie(electionCtx, config) // It dies only on timings that leadership cannot give.
	}()
	select {
	case held := <-won:
		term, end := context.WithCancel(ctx)
		stop := context.AfterFunc(held, end)
		// A leader whose offer was taken learns of it at its next renewal, and then stores what it has in hand.
		if !lock.tookOffer.Load() || retry.Sleep(term, 2*config.RetryPeriod, nil) {
			d.lead(term)
		}
		stop()
		end()
	case <-resigned:
	case <-ctx.Done():
	}
	resign()
	<-resigned
}
