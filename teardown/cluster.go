package teardown

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// errChanged stops a changing call because the cluster now objects to it.
var errChanged = errors.New("the cluster changed")

type twdKey struct {
	kind            kube.Kind
	namespace, name string
}

// sighting is the cluster's state, read past every cache.
type sighting struct {
	// own is nil if the TWD is gone, and twins have the same deployment name.
	own      *kube.TWD
	twins    []*kube.TWD
	released bool
	// partial says that a namespace was passed over.
	partial bool
	// ownDenied is the error if the TWD itself was.
	ownDenied error
}

// observeCluster gathers the facts that Kubernetes has.
func (j *job) observeCluster(ctx context.Context) {
	ctx, cancel := j.bounded(ctx)
	defer cancel()
	j.seen.Cluster, j.outcome = deletion.Cluster{}, deletion.Done
	// The cache shows what changes after the job's first listing.
	since := j.created
	if !j.e.o.TWDs.Synced() {
		since = time.Now().Add(-j.e.timing.Retry)
	}
	s, err := j.look(ctx, since)
	if err == nil && s.ownDenied != nil && j.controllerMayBeAtWork(ctx) {
		err = s.ownDenied
	}
	if err != nil {
		j.fail(err)
		return
	}
	if s.own != nil && !s.own.Terminating() {
		j.outcome = deletion.NotDeleted // A stale cache, or discovery missing a kind for a moment, can pass for a deletion.
		return
	}
	j.see(s.own)
	j.seen.Cluster = j.clusterFacts(s)
	wantsEndpoint := !j.rec.Known() || (j.twd != nil && !j.rec.UnusableSince.IsZero())
	if wantsEndpoint && !j.facts().Claimed() && !j.seen.Cluster.Own.Migrating {
		err = j.findEndpoint(ctx)
	}
	if f := j.facts(); err == nil && f.Acting() && f.Objection() == "" {
		err = j.lookFurther(ctx)
	}
	j.fail(err)
	j.seen.Cluster.Known = err == nil
}

// precondition runs just before every changing call.
func (j *job) precondition(ctx context.Context) error {
	since := time.Now()
	if j.rec.RoutingFinal {
		// Only deletes are left, which Temporal refuses while a twin's workers poll.
		since = since.Add(-j.e.timing.Retry)
	}
	s, err := j.look(ctx, since)
	if err != nil {
		return err
	}
	f := j.facts()
	if f.Cluster, f.Temporal = j.clusterFacts(s), (deletion.Temporal{}); f.Objection() != "" {
		return errChanged
	}
	return nil
}

// look reads the TWD and every other that may have its deployment name. If that
// takes a listing, it is one that began no earlier than since.
func (j *job) look(ctx context.Context, since time.Time) (s sighting, err error) {
	o, object := j.e.o, j.rec.Object
	candidates := o.TWDs.Named(j.deployment)
	if j.deployment != object.Namespace+"/"+object.Name || o.TWDs.MayHaveRenamed() {
		l := j.e.renamed.since(ctx, since)
		if s.partial = j.passesOver(l.forbidden); !s.partial {
			err = l.forbidden
		}
		if err = cmp.Or(l.err, err); err != nil {
			return s, err
		}
		candidates = append(candidates, l.twds...)
	}
	keys := j.keys(candidates)
	found, errs := make([]*kube.TWD, len(keys)), make([]error, len(keys))
	var reads errgroup.Group
	for i, k := range keys {
		reads.Go(func() error {
			if found[i], errs[i] = o.Cluster.GetTWD(ctx, k.kind, k.namespace, k.name); j.passesOver(errs[i]) {
				return nil
			}
			return errs[i]
		})
	}
	s.released = j.acting() && o.Released(ctx, object.Namespace)
	if err := reads.Wait(); err != nil {
		return s, err
	}
	s.ownDenied = errs[0]
	for i, t := range found {
		switch {
		case t == nil:
			s.partial = s.partial || errs[i] != nil
		case string(t.UID) == j.uid:
			s.own = t
		case t.Deployment() == j.deployment:
			elsewhere, err := j.usesAnotherNamespace(ctx, t)
			if err != nil {
				return s, fmt.Errorf("find out whether %s/%s, which has the same deployment name, uses the same Temporal namespace: %w", t.Namespace, t.Name, err)
			}
			if !elsewhere {
				s.twins = append(s.twins, t)
			}
		}
	}
	return s, nil
}

// usesAnotherNamespace compares a TWD's Temporal namespace with the teardown's. Where pinwatch has no way to ask, they count as the same.
func (j *job) usesAnotherNamespace(ctx context.Context, t *kube.TWD) (bool, error) {
	connection, _ := j.e.o.TWDs.Connection(t.Connection)
	endpoint := targets.EndpointOf(t, connection)
	if !j.rec.Known() || !endpoint.Known() {
		return false, nil
	}
	own, other := targets.Namespace{Target: j.rec.Target}, targets.Namespace{Target: endpoint.Target}
	if targets.Compare(own, other) == targets.Unplaced {
		var err error
		if own.ID, err = askNamespaceID(ctx, j.client()); err != nil {
			return false, err
		}
		if other.ID, err = askNamespaceID(ctx, j.e.o.Registry.Client(endpoint)); err != nil {
			return false, err
		}
	}
	return targets.Compare(own, other) == targets.Elsewhere, nil
}

// askNamespaceID returns "" if the client has no way to ask.
func askNamespaceID(ctx context.Context, client *temporal.Client) (string, error) {
	if _, err := client.NamespaceID(ctx); err != nil && !temporal.IsUnusable(err) {
		return "", err
	}
	return client.KnownNamespaceID(), nil
}

// keys names the TWD, the objects that would have its deployment name by default, and the candidates that have it.
func (j *job) keys(candidates []*kube.TWD) []twdKey {
	object := j.rec.Object
	keys := []twdKey{{kube.Kind(object.Kind), object.Namespace, object.Name}}
	add := func(k twdKey) {
		if !slices.Contains(keys, k) && j.e.inScope(k.namespace) {
			keys = append(keys, k)
		}
	}
	if tenant, prefixed := incident.DeploymentName(j.deployment).K8sNamespace(); prefixed {
		for _, kind := range kube.TWDKinds {
			add(twdKey{kind, tenant, strings.TrimPrefix(j.deployment, tenant+"/")})
		}
	}
	for _, t := range candidates {
		if t.Deployment() == j.deployment {
			add(twdKey{t.Kind, t.Namespace, t.Name})
		}
	}
	return keys
}

// passesOver reports whether a failed read counts as finding nothing. A TWD that pinwatch holds cannot have gone.
func (j *job) passesOver(err error) bool {
	return j.presence != deletion.Held && j.e.namespaceMayBeGone(err)
}

// namespaceMayBeGone goes by a denial: a namespace takes its Roles with it, and only they could have let pinwatch see that.
func (e *Engine) namespaceMayBeGone(err error) bool {
	return apierrors.IsForbidden(err) && len(e.o.Config.Kubernetes.Namespaces) > 0
}

func (j *job) clusterFacts(s sighting) deletion.Cluster {
	c := deletion.Cluster{Partial: s.partial, Own: j.e.factsOf(cmp.Or(s.own, j.last)), Released: s.released}
	for _, t := range s.twins {
		twin := j.e.factsOf(t)
		twin.DrainsLonger = j.drainsLonger(t)
		c.Twins = append(c.Twins, twin)
		if s.own != nil && t.Terminating() {
			j.deletedWith[string(t.UID)] = true
		}
	}
	// The teardowns of one key take turns, so a twin's may have let it go before this one first looked.
	for _, other := range j.e.goneTwinsOf(j) {
		twin := j.e.factsOf(other.last)
		twin.DrainsLonger = other.rec.Begun && other.rec.Skip == "" && other.rec.Target == j.rec.Target
		c.Twins = append(c.Twins, twin)
	}
	return c
}

func (e *Engine) factsOf(t *kube.TWD) deletion.TWD {
	if t == nil {
		return deletion.TWD{}
	}
	annotated, _ := t.Skipped() // The watcher reports a bad value.
	return deletion.TWD{
		Live: !t.Terminating(), Migrating: t.Migrating(), Controllers: t.Controllers(), OpenToTakeover: e.o.Lifeboats.TakesOver(t),
		Annotated: annotated, Orphaning: t.Has(metav1.FinalizerOrphanDependents),
	}
}

// drainsLonger orders the twins that are held for one target; the UID breaks a tie.
func (j *job) drainsLonger(twin *kube.TWD) bool {
	sameConnection := j.last != nil && twin.Connection == j.last.Connection
	sameTarget := j.e.o.Registry.RefOf(string(twin.UID)).Target == j.rec.Target || (sameConnection && twin.TemporalNamespace == j.rec.Namespace)
	return twin.Terminating() && twin.Held() && sameTarget &&
		cmp.Or(j.drainEnd(twin).Compare(j.rec.DrainUntil), cmp.Compare(string(twin.UID), j.uid)) > 0
}

func (j *job) drainEnd(t *kube.TWD) time.Time {
	timeout, _ := t.DrainTimeout(j.e.o.Config.Teardown.DrainTimeout) // The watcher reports a bad value.
	return t.DeletionTimestamp.Add(timeout).UTC()
}

// see takes in the TWD as it is now, or nil if it is gone.
func (j *job) see(t *kube.TWD) {
	j.twd, j.presence = t, deletion.Gone
	if t == nil {
		return
	}
	j.last, j.presence = t, deletion.Terminating
	if t.Held() || (j.rec.TakenOver && t.Has(kube.ControllerFinalizer)) {
		j.presence = deletion.Held
	}
	if t.Held() && t.Terminating() && !t.Controllers() && !j.rec.Drained {
		j.rec.DrainUntil = j.drainEnd(t) // The annotation may be edited during the drain.
	}
}

// findEndpoint looks for a Connection that the watcher had not seen, or that has
// been given other credentials since. A teardown never changes its target.
func (j *job) findEndpoint(ctx context.Context) error {
	if j.last == nil {
		return nil
	}
	c, err := j.e.o.Cluster.GetConnection(ctx, j.last.Connection)
	if j.passesOver(err) || (apierrors.IsForbidden(err) && !j.acting()) {
		return nil // The audit must not wait for a right: it reports that it could not look.
	}
	if endpoint := targets.EndpointOf(j.last, c); endpoint.Known() && (!j.rec.Known() || endpoint.Target == j.rec.Target) {
		j.rec.Endpoint = endpoint
		j.e.o.Registry.Learn(j.rec.DeploymentRef)
	}
	return err
}

// lookFurther reads what does not change from one call to the next. The children
// are read after the TWD, as the orphan finalizer goes only once they are disowned.
func (j *job) lookFurther(ctx context.Context) error {
	o, object, c := j.e.o, j.rec.Object, &j.seen.Cluster
	if c.NoConnection = !j.rec.Known(); c.NoConnection {
		return nil
	}
	if c.ForeignName = o.Registry.ClientToChange(j.rec.DeploymentRef) == nil; c.ForeignName {
		return nil
	}
	var reads errgroup.Group
	reads.Go(func() error {
		served, err := o.Cluster.ServedKinds(ctx)
		c.CRDDeleting = served[kube.Kind(object.Kind)].Deleting
		return err
	})
	reads.Go(func() error {
		children, err := o.Cluster.ChildrenOf(ctx, object)
		if j.passesOver(err) {
			c.Partial, err = true, nil
		}
		c.OrphanedWorkers = children.Orphaned
		j.rec.PodGrace, j.serving = max(j.rec.PodGrace, children.Grace), children.Serving
		if err == nil && !children.Owned && j.presence == deletion.Gone && j.childrenGoneAt.IsZero() {
			j.childrenGoneAt = time.Now()
		}
		return err
	})
	if j.takingOver() {
		reads.Go(func() (err error) {
			c.NamespaceDeleting, err = o.Cluster.NamespaceDeleting(ctx, object.Namespace)
			if apierrors.IsForbidden(err) {
				j.denyTakeover(err)
				return nil
			}
			return err
		})
	}
	return reads.Wait()
}
