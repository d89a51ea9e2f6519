package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.temporal.io/api/workflowservice/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Deletion is one of the two ways in which the worker controller deletes a worker deployment. In both
// it clears the routing and then force-deletes each version, which Temporal refuses while anything polls for it.
type Deletion string

const (
	// ChildrenKept is v1.6 to v1.8. The Deployments stay until their owner is gone, so the deletion
	// waits on its own pollers until someone removes them.
	ChildrenKept Deletion = "children kept"
	// ChildrenFirst is later releases. The Deployments are deleted at once, and the object goes when
	// their pollers have expired.
	ChildrenFirst Deletion = "children first"
)

// Deletions lists both, for a test to range over.
var Deletions = []Deletion{ChildrenKept, ChildrenFirst}

// ControllerIdentity is the identity of the stand-in's calls. Another manager identity locks it out.
const ControllerIdentity = "temporal-worker-controller/abc123"

const (
	controllerTick = 200 * time.Millisecond
	// idleTicks is how many the stand-in lets pass while it has nothing to do, and no object of its kind changes.
	idleTicks = 15
	// controllerRetry is 10 s in the controller. A refused deletion is costly for the server.
	controllerRetry = time.Second
)

// Controller stands in for the worker controller's finalizers and deletions in a fixture's namespace.
// It rolls nothing out; see TWD.RollOut. It always dials the server directly.
type Controller struct {
	f        *Fixture
	deletion Deletion
	kind     Kind

	mu sync.Mutex
	// refusals holds the last failed attempt at each deletion, by the object's name.
	refusals map[string]refusal
}

type refusal struct {
	err error
	at  time.Time
}

// RunController runs a stand-in for WorkerDeployments until the test ends. From then on, Deploy waits for its finalizers.
func (f *Fixture) RunController(deletion Deletion) *Controller {
	return f.RunControllerFor(WorkerDeploymentKind, deletion)
}

// RunControllerFor is RunController for a chosen kind: v1.6 tears the old one down.
func (f *Fixture) RunControllerFor(kind Kind, deletion Deletion) *Controller {
	c := &Controller{f: f, deletion: deletion, kind: kind, refusals: map[string]refusal{}}
	f.controlled = append(f.controlled, kind)
	f.inBackground(func(ctx context.Context) {
		for began := time.Now(); ctx.Err() == nil; time.Sleep(controllerTick - time.Since(began)%controllerTick) {
			c.round(ctx)
		}
	})
	return c
}

// WaitRefused waits until an attempt at the TWD's deletion that ends after this call fails with the given text.
func (c *Controller) WaitRefused(w *TWD, text string) {
	c.f.t.Helper()
	since := time.Now()
	Retry(c.f.t, fmt.Sprintf("the deletion of %s to fail with %q", w, text), func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		if last := c.refusals[w.Name]; last.at.Before(since) || !strings.Contains(last.err.Error(), text) {
			return fmt.Errorf("the last failure was: %w", last.err)
		}
		return nil
	})
}

// WaitControlled waits until the stand-in has put its finalizer on the TWD and its connection.
func (w *TWD) WaitControlled() {
	w.t.Helper()
	w.WaitFinalizer(ControllerFinalizer)
	w.Connection.WaitFinalizer(ControllerFinalizer)
}

// round reconciles, and then waits until there may be more work. What fails is left to the next round.
func (c *Controller) round(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	objects := c.f.Cluster.Dynamic.Resource(c.kind.GVR).Namespace(c.f.Namespace)
	list, err := objects.List(ctx, metav1.ListOptions{})
	if err != nil || !c.reconcile(ctx, list.Items) {
		return
	}
	if changes, err := objects.Watch(ctx, metav1.ListOptions{ResourceVersion: list.GetResourceVersion()}); err == nil {
		defer changes.Stop()
		select {
		case <-changes.ResultChan():
		case <-time.After(idleTicks * controllerTick):
		}
	}
}

// reconcile reports whether nothing is left to do.
func (c *Controller) reconcile(ctx context.Context, objects []unstructured.Unstructured) (settled bool) {
	settled = true
	for i := range objects {
		u := &objects[i]
		w, protected := c.handle(u), slices.Contains(u.GetFinalizers(), ControllerFinalizer)
		c.mu.Lock()
		due := time.Since(c.refusals[w.Name].at) > controllerRetry
		c.mu.Unlock()
		switch {
		case u.GetDeletionTimestamp() == nil:
			done := (protected || protect(ctx, w.Object, true) == nil) && protect(ctx, w.Connection, true) == nil
			settled = settled && done
		case protected:
			settled = false
			if !due {
				continue
			}
			if err := c.finalize(ctx, w, u); err != nil {
				c.mu.Lock()
				c.refusals[w.Name] = refusal{err, time.Now()}
				c.mu.Unlock()
			}
		}
	}
	return settled
}

// handle reads a TWD's spec as the controller does.
func (c *Controller) handle(u *unstructured.Unstructured) *TWD {
	option := func(path ...string) string {
		value, _, _ := unstructured.NestedString(u.Object, append([]string{"spec", "workerOptions"}, path...)...)
		return value
	}
	spec := TWDSpec{
		Kind: c.kind, Name: u.GetName(), TemporalNamespace: option("temporalNamespace"), DeploymentName: option("workerDeploymentName"),
		Connection: cmp.Or(option("connectionRef", "name"), option("connectionRef", "objectRef", "name")),
	}
	if option("connectionRef", "objectRef", "kind") == ClusterConnectionKind.Name {
		spec.ObjectRef = ClusterConnectionKind
	}
	return c.f.twd(spec)
}

func (c *Controller) finalize(ctx context.Context, w *TWD, u *unstructured.Unstructured) error {
	if _, err := w.Connection.api.Get(ctx, w.Connection.Name, metav1.GetOptions{}); err != nil {
		return err
	}
	if err := c.tearDown(ctx, w, u); err != nil {
		return err
	}
	users, err := c.f.Cluster.Dynamic.Resource(c.kind.GVR).Namespace(w.Connection.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	shared := slices.ContainsFunc(users.Items, func(other unstructured.Unstructured) bool {
		theirs := c.handle(&other).Connection
		return other.GetUID() != u.GetUID() && theirs.Kind == w.Connection.Kind && theirs.Name == w.Connection.Name
	})
	// The object goes first, so that a retry never looks for a connection that it has let go.
	if err := protect(ctx, w.Object, false); err != nil || shared {
		return err
	}
	return retry(Timeout, func() error {
		if err := protect(ctx, w.Connection, false); apierrors.IsConflict(err) {
			return err
		}
		return nil
	})
}

// tearDown stops at the first error, as the controller does.
func (c *Controller) tearDown(ctx context.Context, w *TWD, u *unstructured.Unstructured) error {
	n, err := findNamespace(w.temporalNamespace)
	if err != nil {
		return err
	}
	described, err := n.describeDeployment(ctx, w.Deployment)
	if err != nil {
		return ignoreNotFound(err)
	}
	info := described.GetWorkerDeploymentInfo()
	if info.GetRoutingConfig().GetRampingDeploymentVersion() != nil {
		_, err = n.Service.SetWorkerDeploymentRampingVersion(ctx, &workflowservice.SetWorkerDeploymentRampingVersionRequest{
			Namespace: n.Name, DeploymentName: w.Deployment, Identity: ControllerIdentity,
		})
	}
	if err == nil && info.GetRoutingConfig().GetCurrentDeploymentVersion() != nil {
		_, err = n.Service.SetWorkerDeploymentCurrentVersion(ctx, &workflowservice.SetWorkerDeploymentCurrentVersionRequest{
			Namespace: n.Name, DeploymentName: w.Deployment, Identity: ControllerIdentity, IgnoreMissingTaskQueues: true,
		})
	}
	if err == nil && c.deletion == ChildrenFirst && !slices.Contains(u.GetFinalizers(), metav1.FinalizerOrphanDependents) {
		err = c.deleteChildren(ctx, u)
	}
	if err != nil {
		return err
	}
	for _, summary := range info.GetVersionSummaries() {
		if _, err := n.Service.DeleteWorkerDeploymentVersion(ctx, &workflowservice.DeleteWorkerDeploymentVersionRequest{
			Namespace: n.Name, DeploymentVersion: summary.GetDeploymentVersion(), SkipDrainage: true, Identity: ControllerIdentity,
		}); err != nil {
			return err
		}
	}
	_, err = n.Service.DeleteWorkerDeployment(ctx, &workflowservice.DeleteWorkerDeploymentRequest{
		Namespace: n.Name, DeploymentName: w.Deployment, Identity: ControllerIdentity,
	})
	return err
}

func (c *Controller) deleteChildren(ctx context.Context, owner *unstructured.Unstructured) error {
	deployments := c.f.Cluster.Client.AppsV1().Deployments(c.f.Namespace)
	list, err := deployments.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for i := range list.Items {
		if child := &list.Items[i]; metav1.IsControlledBy(child, owner) {
			err = errors.Join(err, deployments.Delete(ctx, child.Name, metav1.DeleteOptions{}))
		}
	}
	return err
}

// protect makes an object have the controller's finalizer, or not.
func protect(ctx context.Context, o Object, wanted bool) error {
	u, err := o.api.Get(ctx, o.Name, metav1.GetOptions{})
	if err != nil || slices.Contains(u.GetFinalizers(), ControllerFinalizer) == wanted {
		return err
	}
	finalizers := slices.DeleteFunc(u.GetFinalizers(), func(f string) bool { return f == ControllerFinalizer })
	if wanted {
		finalizers = append(finalizers, ControllerFinalizer)
	}
	u.SetFinalizers(finalizers)
	_, err = o.api.Update(ctx, u, metav1.UpdateOptions{})
	return err
}
