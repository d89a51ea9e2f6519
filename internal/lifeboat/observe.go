package lifeboat

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/revive"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/twds"
)

// observe reads the lifeboat's own Deployments and their namespace.
func (b *boat) observe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	b.owned, b.namespace, b.lost = map[string]*appsv1.Deployment{}, nil, Failure{}
	var (
		owned        map[string]*appsv1.Deployment
		namespace    *corev1.Namespace
		listErr, err error
	)
	list := func(ctx context.Context) { owned, listErr = b.listOwned(ctx) }
	readNamespace := func(ctx context.Context) {
		namespace, err = b.core().Namespaces().Get(ctx, b.rec.K8sNamespace, metav1.GetOptions{})
	}
	reconcile.All(ctx, list, readNamespace, b.findGoneAccounts)
	// The namespace's deletion would explain a missing Deployment, and may have begun since it was read.
	isMissing := func(o Object) bool { return o.Kind == deploymentKind && o.UID != "" && owned[o.Name] == nil }
	if err == nil && slices.ContainsFunc(b.rec.Objects, isMissing) {
		readNamespace(ctx)
	}
	switch {
	case apierrors.IsNotFound(err), err == nil && namespace.DeletionTimestamp != nil:
		b.lost = Failure{namespaceGone, "the namespace " + b.rec.K8sNamespace + " was deleted"}
	case apierrors.IsForbidden(err): // A namespace takes its Roles with it.
		b.lost = Failure{namespaceGone, "the namespace " + b.rec.K8sNamespace + " was deleted, or pinwatch lacks the lifeboat's rights there"}
	case err != nil:
		return fmt.Errorf("read the namespace %s: %w", b.rec.K8sNamespace, err)
	case b.rec.NamespaceUID != "" && b.rec.NamespaceUID != string(namespace.UID):
		b.lost = b.namespaceReplaced()
	case listErr != nil:
		return fmt.Errorf("list the lifeboat's Deployments: %w", listErr)
	default:
		b.namespace, b.owned = namespace, owned
	}
	return nil
}

func (b *boat) listOwned(ctx context.Context) (map[string]*appsv1.Deployment, error) {
	own := metav1.ListOptions{LabelSelector: Label + "=" + b.rec.ID}
	if names := b.rec.Deployments(); len(names) == 1 { // By a label alone, the API server reads every Deployment of the namespace.
		own.FieldSelector = "metadata.name=" + names[0]
	}
	list, err := b.deployments().List(ctx, own)
	if err != nil {
		return nil, err
	}
	owned := map[string]*appsv1.Deployment{}
	for i, d := range list.Items {
		if planned := b.rec.object(deploymentKind, d.Name); d.DeletionTimestamp == nil && (planned == nil || b.rec.isOwn(*planned, &d)) {
			owned[d.Name] = &list.Items[i]
		}
	}
	return owned, nil
}

func (b *boat) namespaceReplaced() Failure {
	return Failure{namespaceGone, "the namespace " + b.rec.K8sNamespace + " was deleted, and the one that has its name now may be another's"}
}

// clusterFacts adds what the caches show now to what the pass has read.
func (b *boat) clusterFacts() (c clusterFacts) {
	o := b.fleet.o
	children, listed := o.Children.OfBuild(b.rec.K8sNamespace, b.rec.BuildID)
	c.namespaceGone, c.handOver = b.lost.Reason != "", b.handOver
	if c.known = b.observed && ((listed && o.TWDs.Synced()) || c.namespaceGone); !c.known {
		return c
	}
	for _, t := range b.claimants() {
		c.claimed, c.terminating = c.claimed || !t.Terminating(), c.terminating || t.Terminating()
		if t.Terminating() && t.Has(kube.ControllerFinalizer) {
			takenOver := b.fleet.TakesOver(t) && !b.group.leftToController[string(t.UID)]
			c.controllerWaits, c.takeoverDue = true, takenOver && (c.takeoverDue || !c.controllerWaits)
		}
		if b.isReinstall(t) {
			c.returned, c.reinstalled = true, c.reinstalled || t.Has(kube.ControllerFinalizer)
		}
	}
	unavailable := false
	for _, child := range children {
		orphanElsewhere, known := b.orphanIsElsewhere(child)
		if !known {
			return clusterFacts{namespaceGone: c.namespaceGone, handOver: c.handOver}
		}
		switch owner := ownerOf(o.TWDs, child); {
		case child.Deployment != b.rec.Deployment && (owner == nil || owner.Deployment() != b.rec.Deployment):
		case owner != nil && string(owner.UID) != b.rec.Object.UID && b.placeOf(owner) == targets.Elsewhere:
		case orphanElsewhere:
		case child.Owner.UID == "", owner != nil && owner.Has(metav1.FinalizerOrphanDependents):
			c.replaced = true
			unavailable = unavailable || !child.Available
		case owner == nil || owner.Terminating():
			c.oldWorkers = c.oldWorkers || child.Scaled
		case child.Scaled && b.placeOf(owner) == targets.Here:
			// One that never becomes available must not keep the lifeboat from the runs.
			starting := time.Since(child.CreationTimestamp.Time) < b.fleet.timing.ReplacementStart
			c.replaced = c.replaced || child.Available || starting
			unavailable = unavailable || !child.Available
		}
	}
	c.available = c.replaced && !unavailable
	if c.namespaceGone {
		c.oldWorkers = false // Its caches may never hear that they went.
		c.terminating = c.terminating && !o.TWDs.Forbidden(kube.Kind(b.rec.Object.Kind), b.rec.K8sNamespace)
	}
	for _, object := range b.rec.Objects {
		if d := b.owned[object.Name]; object.Kind == deploymentKind {
			c.scaled, c.deleted = c.scaled || (d != nil && kube.IsScaled(d)), c.deleted || (d == nil && object.UID != "")
			c.short = c.short || (d != nil && b.isShort(d, object))
		}
	}
	return c
}

// claimants returns the TWDs that have the deployment. One of another namespace may name it, but does not speak for it that way.
func (b *boat) claimants() []*kube.TWD {
	return slices.DeleteFunc(b.fleet.o.TWDs.Named(b.rec.Deployment), func(t *kube.TWD) bool {
		return incident.DeploymentName(b.rec.Deployment).ForeignTo(t.Namespace) || b.placeOf(t) == targets.Elsewhere
	})
}

// orphanIsElsewhere goes by where a Deployment pointed while it had a TWD. It is false for one that has an owner.
func (b *boat) orphanIsElsewhere(child *revive.Child) (elsewhere, known bool) {
	if child.Owner.UID != "" {
		return false, true
	}
	target, known := b.fleet.o.Templates.TargetOf(child)
	if target == (incident.Target{}) {
		return false, known
	}
	return targets.Compare(b.fleet.o.Registry.Namespace(target), b.temporalNamespace()) != targets.Here, known
}

// temporalNamespace has the ID from the record until a client has learnt it.
func (b *boat) temporalNamespace() targets.Namespace {
	n := b.fleet.o.Registry.Namespace(b.rec.Target)
	n.ID = cmp.Or(n.ID, b.rec.TemporalNamespaceID)
	return n
}

func (b *boat) placeOf(t *kube.TWD) targets.Place {
	connection, _ := b.fleet.o.TWDs.Connection(t.Connection)
	return targets.Compare(b.fleet.o.Registry.NamespaceOf(t, connection), b.temporalNamespace())
}

// ownerOf returns nil unless the child's TWD exists.
func ownerOf(cache *twds.Cache, c *revive.Child) *kube.TWD {
	if c.Owner.Kind == "" {
		return nil
	}
	if t, _ := cache.TWD(c.Owner.Kind, c.Namespace, c.Owner.Name); t != nil && string(t.UID) == c.Owner.UID {
		return t
	}
	return nil
}
