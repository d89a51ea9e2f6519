package kube

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	kuberetry "k8s.io/client-go/util/retry"

	"github.com/pinwatch/pinwatch/internal/retry"
)

// renewalsPerLife is how many intervals an announced Lease lasts.
const renewalsPerLife = 3

// AnnounceDaemon is for a daemon with no leader election. It renews the Lease each interval until ctx
// ends, and then releases it. It names no holder, so that a daemon with an election need not wait for it.
func AnnounceDaemon(ctx context.Context, leases coordinationclient.LeaseInterface, interval time.Duration, logger *slog.Logger) {
	var failures retry.Log
	backoff := retry.Backoff{First: time.Second, Max: interval}
	seconds := int32(min(math.Ceil(interval.Seconds())*renewalsPerLife, math.MaxInt32))
	for failed := 0; ctx.Err() == nil; {
		wait, err := renewLeaseIfDue(ctx, leases, seconds)
		failures.Warn(ctx, logger, err, "could not renew the Lease, by which pinwatch incidents knows that a daemon is at work; retrying")
		if err == nil {
			failed = 0
		} else {
			wait = backoff.Delay(failed)
			failed++
		}
		retry.Sleep(ctx, min(wait, interval), nil)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), renewalPatience)
	defer cancel()
	// A renewal that was cut short may still land. At worst the Lease runs out.
	_ = kuberetry.RetryOnConflict(kuberetry.DefaultRetry, func() error {
		lease, err := getLease(ctx, leases)
		if err != nil || leaseIsHeld(lease) {
			return err
		}
		return writeLease(ctx, leases, lease, ReleasedLeaseSeconds)
	})
}

// renewLeaseIfDue returns when to look again. It leaves alone a Lease that an elected daemon holds.
func renewLeaseIfDue(ctx context.Context, leases coordinationclient.LeaseInterface, seconds int32) (time.Duration, error) {
	lease, err := getLease(ctx, leases)
	if errors.Is(err, ErrNoLease) {
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: LeaseName}}
	} else if err != nil {
		return 0, err
	}
	life := time.Duration(seconds) * time.Second
	wait := leaseRemaining(lease)
	if !leaseIsHeld(lease) {
		wait -= life - life/renewalsPerLife
	}
	if wait > 0 {
		return wait, nil
	}
	return life / renewalsPerLife, writeLease(ctx, leases, lease, seconds)
}

func writeLease(ctx context.Context, leases coordinationclient.LeaseInterface, lease *coordinationv1.Lease, seconds int32) (err error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	lease.Spec.HolderIdentity = nil
	lease.Spec.RenewTime = new(metav1.NowMicro())
	lease.Spec.LeaseDurationSeconds = &seconds
	if lease.ResourceVersion == "" {
		_, err = leases.Create(ctx, lease, metav1.CreateOptions{})
	} else {
		_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	return err
}
