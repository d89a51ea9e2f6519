package tracker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/revive"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/text"
	"github.com/pinwatch/pinwatch/internal/twds"
)

const (
	// maxNamedInSituation bounds the siblings and the obstacles that a situation names.
	maxNamedInSituation = 3
	maxPodTrouble       = 400
)

// ClusterReader reads what Kubernetes shows of a finding's deployment. It implements Situations.
type ClusterReader struct {
	Config         config.Kubernetes
	StateNamespace string
	Cluster        *kube.Cluster
	TWDs           *twds.Cache
	Registry       *targets.Registry
}

func (r ClusterReader) placeOf(t *kube.TWD, f incident.Finding) targets.Place {
	connection, _ := r.TWDs.Connection(t.Connection)
	return r.Registry.PlaceOf(t, connection, f.Target)
}

// ObjectOf returns the TWD that is known to have a finding's deployment, or nil. That TWD gets Events with workflow IDs.
func (r ClusterReader) ObjectOf(f incident.Finding) *incident.Object {
	for _, t := range r.TWDs.Named(f.Deployment) {
		// Ignore a TWD that names another namespace's deployment.
		if !incident.DeploymentName(f.Deployment).ForeignTo(t.Namespace) && r.placeOf(t, f) == targets.Here {
			return new(t.Object())
		}
	}
	return nil
}

// HasLeft reports whether a finding's object lives, and uses another Temporal namespace now.
func (r ClusterReader) HasLeft(f incident.Finding) bool {
	o := f.Object
	if o == nil || !o.DeletedAt.IsZero() {
		return false
	}
	t, _ := r.TWDs.TWD(kube.Kind(o.Kind), o.Namespace, o.Name)
	return t != nil && string(t.UID) == o.UID && !t.Terminating() && r.placeOf(t, f) == targets.Elsewhere
}

// namesakes returns the TWDs that have a deployment of the same name in another Temporal namespace.
func (r ClusterReader) namesakes(f incident.Finding) []*kube.TWD {
	return slices.DeleteFunc(r.TWDs.Named(f.Deployment), func(t *kube.TWD) bool {
		own := f.Object != nil && f.Object.UID == string(t.UID)
		return own || r.placeOf(t, f) != targets.Elsewhere
	})
}

// CachedSituation returns what the cache shows, with no call, or nil while it is not filled.
// Every Terminating object counts as Deleting.
func (r ClusterReader) CachedSituation(f incident.Finding) *incident.Situation {
	if !r.TWDs.Synced() {
		return nil
	}
	s, name := &incident.Situation{}, incident.DeploymentName(f.Deployment)
	// Ignore a TWD that names another namespace's deployment.
	candidates := slices.DeleteFunc(r.TWDs.Named(f.Deployment), func(t *kube.TWD) bool {
		return name.ForeignTo(t.Namespace) || r.placeOf(t, f) == targets.Elsewhere
	})
	if o := f.Object; o != nil {
		if !r.watches(o.Namespace) {
			return s
		}
		s.Phase, s.Namespace, s.Siblings = incident.Gone, o.Namespace, r.siblings(o)
		// The finding's own object counts wherever it points now.
		if t, _ := r.TWDs.TWD(kube.Kind(o.Kind), o.Namespace, o.Name); t != nil && string(t.UID) == o.UID {
			candidates = append(candidates, t)
		}
	}
	for _, t := range candidates {
		if s.Phase == incident.Live {
			break
		}
		// The teardown reads past the cache, and may have seen the deletion first.
		s.Phase, s.Namespace, s.ByController, s.InstalledAt = incident.Live, t.Namespace, false, t.CreationTimestamp.UTC()
		if t.Terminating() || (f.Object != nil && f.Object.UID == string(t.UID) && !f.Object.DeletedAt.IsZero()) {
			s.Phase, s.ByController, s.InstalledAt = incident.Deleting, t.Has(kube.ControllerFinalizer), time.Time{}
		}
	}
	if tenant, prefixed := name.K8sNamespace(); s.Namespace == "" && prefixed && kube.InScope(r.Config.Namespaces, tenant) {
		s.Namespace = tenant
	}
	return s
}

// watches reports whether the lack of a TWD in the cache shows that it is gone.
func (r ClusterReader) watches(namespace string) bool {
	return kube.InScope(r.Config.Namespaces, namespace) &&
		!slices.ContainsFunc(kube.TWDKinds, func(k kube.Kind) bool { return r.TWDs.Forbidden(k, namespace) })
}

func (r ClusterReader) siblings(o *incident.Object) (names []string) {
	for _, t := range r.TWDs.TerminatingIn(o.Release) {
		if string(t.UID) != o.UID {
			names = append(names, t.Namespace+"/"+t.Name)
		}
	}
	slices.Sort(names)
	return names[:min(len(names), maxNamedInSituation)]
}

// NewReading returns one that lists each namespace's Deployments once.
func (r ClusterReader) NewReading() Reading {
	listings := map[string]func() (kube.Workers, error){}
	return func(ctx context.Context, f incident.Finding, deadlock bool) (*incident.Situation, error) {
		s := r.CachedSituation(f)
		if s == nil {
			return nil, errors.New("the WorkerDeployments have not been listed yet")
		}
		s.Image, s.Chart = f.Situation().Image, f.Situation().Chart
		if f.BuildID != "" && (s.Image == "" || !s.Phase.Terminating()) {
			if err := r.readRevival(ctx, f, s); err != nil {
				return nil, err
			}
		}
		if s.Namespace == "" {
			return s, nil
		}
		if listings[s.Namespace] == nil {
			listings[s.Namespace] = sync.OnceValues(func() (kube.Workers, error) { return r.Cluster.ListWorkers(ctx, s.Namespace) })
		}
		workers, err := listings[s.Namespace]()
		if err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
		workers = workers.Without(r.namesakes(f))
		if s.Phase == incident.Gone && f.Object != nil {
			workers = workers.WithoutChildrenOf(f.Object.UID) // The garbage collector is about to take them.
		}
		s.Workers, s.Listed = workers.Of(f.Namespace, f.Deployment), err == nil
		for _, w := range workers.StandIns().Of(f.Namespace, f.Deployment) {
			s.StandIns = append(s.StandIns, w.Name)
		}
		for _, w := range workers.Revived(f.BuildID).Of(f.Namespace, f.Deployment) {
			s.Revived = append(s.Revived, w.Name)
		}
		r.readPodTrouble(ctx, f.BuildID, s)
		switch {
		case s.Phase != incident.Deleting || !s.Listed:
		case len(s.Workers) == 0:
			s.Phase = incident.Stalled
		case deadlock && s.ByController:
			s.Phase = incident.Deadlocked
		}
		return s, nil
	}
}

// readPodTrouble names no cause if the pods cannot be listed, or may yet start by themselves.
func (r ClusterReader) readPodTrouble(ctx context.Context, build string, s *incident.Situation) {
	n := slices.IndexFunc(s.Workers, func(w incident.Worker) bool { return w.BuildID == build && !w.Ready })
	if n < 0 || s.Phase.Terminating() {
		return
	}
	pods, _ := r.Cluster.SomePods(ctx, s.Namespace, s.Workers[n].Selector)
	for _, pod := range pods {
		if trouble := kube.TroubleOf(pod); trouble.Lasting() || trouble.Reason == kube.Unschedulable {
			s.PodReason, s.PodTrouble = trouble.Reason, text.Truncate(trouble.Detail, maxPodTrouble)
			return
		}
	}
}

func (r ClusterReader) readRevival(ctx context.Context, f incident.Finding, s *incident.Situation) error {
	if !r.Config.KeepPodTemplates {
		return nil
	}
	revival, err := revive.Prepare(ctx, r.Cluster.Typed, r.StateNamespace, revive.Request{Version: f.Version, Target: f.Target, Replicas: 1})
	switch {
	case errors.Is(err, revive.ErrNoTemplate), apierrors.IsForbidden(err):
		return nil
	case err != nil || ctx.Err() != nil:
		return cmp.Or(err, ctx.Err())
	case s.Phase.Terminating(): // What the pods need is going too.
	case len(revival.Missing) == 1:
		s.Revival, s.Obstacle = incident.RevivalBlocked, revival.Missing[0]+" is gone"
	case len(revival.Missing) > 1:
		s.Revival, s.Obstacle = incident.RevivalBlocked, text.FirstOf(revival.Missing, maxNamedInSituation)+" are gone"
	case len(revival.Unverified) > 0:
		s.Revival = incident.RevivalUnverified
	default:
		s.Revival = incident.RevivalPossible
	}
	s.Image, s.Chart = revival.Image, revival.Chart
	if s.Phase == "" && r.watches(revival.Deployments[0].Namespace) { // Only a TWD's Deployments leave a template.
		s.Phase, s.Namespace = incident.Gone, revival.Deployments[0].Namespace
	}
	return nil
}
