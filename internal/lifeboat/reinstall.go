package lifeboat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/revive"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// A deletion leaves no version current, and after a reinstall the worker controller makes none current until its new
// build is healthy, or with a manual rollout ever. So the last current version's lifeboat takes that place, and
// the controller rolls out from there.

// restorePoll is how soon the routing is tried again, since new work waits for it.
const restorePoll = time.Second

var (
	errNotReinstalled = errors.New("the TWD has been deleted again")
	errRerouted       = errors.New("the routing has changed")
)

// reserve takes in an offer's reinstall window. A lifeboat that a person has stopped stays stopped.
func (b *boat) reserve(o Offer) {
	if o.ReinstallUntil.IsZero() || b.rec.Ending.byPerson() {
		return
	}
	if (!b.entry.Exists() && !b.wanted) || b.rec.Ending != "" {
		b.rec.Spare = true
	}
	b.rec.ReinstallUntil, b.rec.ReinstallOf, b.rec.Restored = o.ReinstallUntil, o.Object.UID, false
}

// reviewReservation ends one that is over, or that a later deletion has given to another version.
func (b *boat) reviewReservation(f facts) {
	b.rec.Spare = b.rec.Spare && !f.runs.open
	until := b.rec.ReinstallUntil
	overtaken := slices.ContainsFunc(b.group.boats, func(other *boat) bool {
		return other.rec.Target == b.rec.Target && other.rec.ReinstallUntil.After(until)
	})
	if overtaken || b.group.leftToController[b.rec.ReinstallOf] || (f.cluster.known && !f.reserved()) {
		b.rec.ReinstallUntil = time.Time{}
	}
}

func (b *boat) isReinstall(t *kube.TWD) bool {
	return !t.Terminating() && t.Namespace == b.rec.K8sNamespace && t.Deployment() == b.rec.Deployment &&
		!t.CreationTimestamp.After(b.rec.ReinstallUntil) && b.placeOf(t) == targets.Here
}

// isShort takes any other number than the configured one for a person's choice.
func (b *boat) isShort(d *appsv1.Deployment, o Object) bool {
	configured := b.fleet.o.Config.Lifeboat.Replicas
	return d.Spec.Replicas != nil && *d.Spec.Replicas == configured && o.Replicas > configured
}

// restoreRouting makes the version current, unless one is. It keeps the reservation until one is.
func (b *boat) restoreRouting(ctx, callCtx context.Context, client *temporal.Client) error {
	err := b.restore(ctx, temporal.WithPrecondition(callCtx, b.stillReinstalled), client)
	if temporal.IsOutdated(err) || errors.Is(err, errRerouted) {
		return Wait{time.Now().Add(restorePoll), "a moment in which the worker controller does not change the deployment"}
	}
	return err
}

func (b *boat) restore(ctx, callCtx context.Context, client *temporal.Client) error {
	d, err := client.DescribeDeployment(callCtx, b.rec.Deployment)
	switch {
	case err != nil:
		return fmt.Errorf("read the routing: %w", err)
	case b.rec.KeepVersion:
		b.endReservation(ctx, false)
		return nil
	case d != nil && b.hasDeadRamp(d):
		if d, err = withNoManager(callCtx, client, d); err == nil {
			err = client.SetRamp(callCtx, d, "", 0)
		}
		return cmp.Or(err, errRerouted)
	case d != nil && d.Current != "":
		b.endReservation(ctx, d.Current == b.rec.BuildID)
		return nil
	case !b.facts().canServe():
		return nil
	case d == nil || !slices.Contains(d.BuildIDs, b.rec.BuildID):
		return Wait{time.Now().Add(restorePoll), "the workers to register the version"}
	}
	b.rec.Restoring = true
	if err := b.save(ctx); err != nil {
		return err
	}
	if d, err = withNoManager(callCtx, client, d); err == nil {
		err = client.SetCurrent(callCtx, d, b.rec.BuildID)
	}
	if err == nil {
		b.endReservation(ctx, true)
	}
	return err
}

// hasDeadRamp reports a ramp from before the deletion, to a build that the reinstall does not run. A quick reinstall leaves nobody else to clear it.
func (b *boat) hasDeadRamp(d *temporal.Deployment) bool {
	if d.RampingBuildID == "" || !slices.ContainsFunc(b.claimants(), func(t *kube.TWD) bool { return d.RoutingChanged.Before(t.CreationTimestamp.Time) }) {
		return false
	}
	children, _ := b.fleet.o.Children.OfBuild(b.rec.K8sNamespace, d.RampingBuildID)
	return !slices.ContainsFunc(children, func(c *revive.Child) bool {
		owner := ownerOf(b.fleet.o.TWDs, c)
		return owner != nil && b.isReinstall(owner)
	})
}

// withNoManager clears the manager identity, which the controller claims again as soon as it has something to roll out.
// It returns the deployment with a new conflict token, unless its routing has changed meanwhile.
func withNoManager(ctx context.Context, client *temporal.Client, d *temporal.Deployment) (*temporal.Deployment, error) {
	if d.Manager == "" {
		return d, nil
	}
	if err := client.ClearManager(ctx, d); err != nil {
		return nil, err
	}
	now, err := client.DescribeDeployment(ctx, d.Name)
	if now == nil || !now.RoutingChanged.Equal(d.RoutingChanged) {
		return nil, cmp.Or(err, errRerouted)
	}
	return now, nil
}

func (b *boat) endReservation(ctx context.Context, isCurrent bool) {
	if b.rec.Restoring && isCurrent {
		audit := b.audit(incident.EventRoutingRestored, b.rec.ReinstallOf)
		audit.Detail = "The deployment was installed again, so the build that was current gets new work until the worker controller has rolled the new one out."
		for _, t := range b.claimants() {
			audit.Object = new(t.Object())
		}
		_ = b.fleet.o.Reporter.Record(context.WithoutCancel(ctx), audit) // A sink that fails gets it later.
	}
	b.rec.ReinstallUntil, b.rec.Restoring, b.rec.Restored = time.Time{}, false, isCurrent
	if isCurrent {
		b.rec.GetsNewWork, b.unrouted = true, false
	}
}

// stillReinstalled reads past the cache, just before a change: the controller clears the routing once, and pinwatch must not undo that.
func (b *boat) stillReinstalled(ctx context.Context) error {
	for _, cached := range b.claimants() {
		t, err := b.fleet.o.Cluster.GetTWD(ctx, cached.Kind, cached.Namespace, cached.Name)
		if err != nil || (t != nil && b.isReinstall(t) && t.Has(kube.ControllerFinalizer)) {
			return err
		}
	}
	return errNotReinstalled
}
