package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/pinwatch/pinwatch/internal/retry"
)

const (
	// LeaseName names the Lease, in the ledger's namespace.
	LeaseName = "pinwatch"
	// ReleasedLeaseSeconds is the duration of a Lease with no holder whose daemon has stopped, as client-go writes it.
	ReleasedLeaseSeconds = 1

	// A Lease that ran out less than maxClockSkew ago is watched for renewalPatience, which is longer than a leader
	// takes to renew it or a standby to take it over. The reader's clock may be ahead of the daemon's.
	maxClockSkew    = time.Hour
	renewalPatience = 3 * time.Second
)

// ErrNoLease says that no daemon has left a Lease.
var ErrNoLease = errors.New("there is no Lease")

// CheckDaemon returns nil if a daemon is at work.
func CheckDaemon(ctx context.Context, leases coordinationclient.LeaseInterface) error {
	first, err := getLease(ctx, leases)
	if err != nil || leaseRemaining(first) > 0 {
		return err
	}
	for until := time.Now().Add(renewalPatience); time.Since(leaseRenewedAt(first)) < maxClockSkew && time.Now().Before(until); {
		if !retry.Sleep(ctx, renewalPatience/6, nil) {
			return context.Cause(ctx)
		}
		lease, err := getLease(ctx, leases)
		if err != nil || (!leaseIsReleased(lease) && !leaseRenewedAt(lease).Equal(leaseRenewedAt(first))) {
			return err
		}
	}
	return fmt.Errorf("no daemon is at work: its Lease has expired, and was last renewed at %s. "+
		"Start pinwatch, or read its log; until then, use pinwatch scan", leaseRenewedAt(first).UTC().Format(time.RFC3339))
}

func getLease(ctx context.Context, leases coordinationclient.LeaseInterface) (*coordinationv1.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	lease, err := leases.Get(ctx, LeaseName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, ErrNoLease
	} else if err != nil {
		return nil, fmt.Errorf("could not read the Lease, which says whether a daemon is at work (that takes the right to get leases): %w", err)
	}
	return lease, nil
}

func leaseIsHeld(lease *coordinationv1.Lease) bool {
	return lease.Spec.HolderIdentity != nil && *lease.Spec.HolderIdentity != ""
}

func leaseIsReleased(lease *coordinationv1.Lease) bool {
	return !leaseIsHeld(lease) && leaseDuration(lease) <= ReleasedLeaseSeconds*time.Second
}

func leaseRenewedAt(lease *coordinationv1.Lease) time.Time {
	if lease.Spec.RenewTime == nil {
		return lease.CreationTimestamp.Time
	}
	return lease.Spec.RenewTime.Time
}

func leaseDuration(lease *coordinationv1.Lease) time.Duration {
	if lease.Spec.LeaseDurationSeconds == nil {
		return 0
	}
	return time.Duration(*lease.Spec.LeaseDurationSeconds) * time.Second
}

// leaseRemaining is how long the Lease has left, and 0 or less once it has expired.
func leaseRemaining(lease *coordinationv1.Lease) time.Duration {
	if leaseIsReleased(lease) {
		return 0
	}
	return time.Until(leaseRenewedAt(lease).Add(leaseDuration(lease)))
}
