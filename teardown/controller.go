package teardown

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// heldByController reports whether the deletion waits for the worker controller.
func (j *job) heldByController() bool {
	return j.isControllers() && j.twd != nil && j.twd.Has(kube.ControllerFinalizer)
}

// isControllers reports that the worker controller has the deletion, for good or so far.
func (j *job) isControllers() bool {
	return (j.rec.Skip == deletion.Controller || j.takingOver()) && j.rec.Known()
}

// controllerMayBeAtWork is for a TWD that cannot be read. The controller deletes the deployment just before it lets the TWD go.
func (j *job) controllerMayBeAtWork(ctx context.Context) bool {
	if !j.isControllers() || !j.rec.GoneAt.IsZero() {
		return false
	}
	d, err := j.client().DescribeDeployment(ctx, j.deployment)
	return d != nil || err != nil
}

// obstruction is what in Temporal is in the worker controller's way.
type obstruction struct {
	// cause is empty if nothing is.
	cause  string
	remedy []incident.Command
	// pinned counts the deployment's open pinned runs.
	pinned int64
	// endless says that the wait will not end by itself: pollers will not stop, or the controller has lost its API key.
	endless bool
	// deadlock says that only pollers are, and that the deployment's situation says what to do about them.
	deadlock bool
}

// diagnoseController also counts the pinned runs again, which keeps their incidents' counts true.
func (j *job) diagnoseController(ctx context.Context) (o obstruction) {
	var d *temporal.Deployment
	var err error
	if o.pinned, err = j.checkDeployment(ctx, j.rec.DeploymentRef, j.auditEvent()); err != nil {
		o.pinned = j.reportedRuns() // The failure is on record, and must not hide a deadlock.
	}
	d, err = j.client().DescribeDeployment(ctx, j.deployment)
	if j.fail(err); d == nil {
		return o
	}
	var causes []string
	if d.Routed() {
		causes = append(causes, "The worker controller has not cleared the routing, which is its first step.")
		o.remedy = append(o.remedy, incident.Command{Purpose: "Check that the worker controller is running, and read its log"})
	}
	if d.Routed() && d.Manager != "" {
		causes = append(causes, fmt.Sprintf("The manager identity is %q, which locks out a controller that now has another.", d.Manager))
		o.remedy = append(o.remedy, advice.Server{Target: j.rec.Target}.ClearManager(j.deployment))
	}
	keyGone := d.Routed() && j.rec.APIKeySecret != "" && apierrors.IsNotFound(j.e.o.Registry.LoadSecret(ctx, j.rec.DeploymentRef))
	if secret := j.rec.K8sNamespace + "/" + j.rec.APIKeySecret; keyGone {
		causes = append(causes, "It reads its API key from Secret "+secret+" at every call, and that is gone.")
		o.remedy = slices.Insert(o.remedy, 0, incident.Command{
			Purpose: "Restore Secret " + secret + ". Delete it again once the object has gone, or a reinstall that brings its own will fail",
		})
	}
	lastPoll, err := j.lastPoll(ctx, d)
	if j.fail(err); !lastPoll.IsZero() {
		workers, listed := j.workers(ctx)
		switch elsewhere := j.pollsWithoutWorkers(lastPoll, len(workers) > 0); {
		case len(workers) > 0:
			causes = append(causes, "The worker controller waits for the workers to stop polling, and nothing stops these Deployments: "+strings.Join(workers, ", ")+".")
			o.endless, o.deadlock = true, true
		case elsewhere && listed:
			causes = append(causes, "The worker controller waits for the workers to stop polling, and some still poll that no Deployment in "+j.rec.Object.Namespace+" runs.")
			o.remedy, o.endless = append(o.remedy, incident.Command{Purpose: "Find them among the pollers of the deployment's task queues, and stop them"}), true
		case elsewhere:
			causes = append(causes, "The worker controller waits for the workers to stop polling, and they have not. pinwatch may not list the Deployments to name them.")
			o.remedy, o.endless = append(o.remedy, j.stopWorkers(nil), incident.Command{Purpose: "Delete any revived Deployment of it too"}), true
		default:
			causes = append(causes, "The worker controller waits for Temporal to forget the stopped workers, which takes up to five minutes.")
			o.deadlock = listed
		}
	}
	o.cause = strings.Join(causes, " ")
	// Until the controller has cleared the routing, stopping the workers would end no wait.
	o.endless, o.deadlock = keyGone || (o.endless && !d.Routed()), o.deadlock && !d.Routed()
	return o
}

// pollsWithoutWorkers reports a poll that came long after the last Deployment was seen, when no pod of one can be left.
func (j *job) pollsWithoutWorkers(lastPoll time.Time, workersSeen bool) bool {
	if workersSeen {
		j.stuck.workersSeen = time.Now()
	}
	since := j.rec.Object.DeletedAt
	if j.stuck.workersSeen.After(since) {
		since = j.stuck.workersSeen.Add(j.e.timing.MaxBackoff) // They may have run until this check.
	}
	return lastPoll.After(since.Add(j.e.timing.ControllerPatience))
}

func (j *job) lastPoll(ctx context.Context, d *temporal.Deployment) (last time.Time, err error) {
	for _, build := range d.BuildIDs {
		at, err := j.client().LastPoll(ctx, j.version(build))
		if err != nil {
			return last, fmt.Errorf("look for pollers: %w", err)
		}
		if at.After(last) {
			last = at
		}
	}
	return last, nil
}

// workers names every Deployment in the TWD's namespace that polls for the deployment, revived ones too.
func (j *job) workers(ctx context.Context) (names []string, listed bool) {
	all, err := j.listWorkers(ctx)
	for _, w := range all.Of(j.rec.Namespace, j.deployment) {
		if !j.acting() || j.takingOver() || !j.hasLifeboat(w.BuildID) { // pinwatch's own teardown does not wait for a lifeboat.
			names = append(names, w.Name)
		}
	}
	return names, err == nil
}

// listWorkers leaves out those of a TWD that has the deployment's name in another Temporal namespace.
func (j *job) listWorkers(ctx context.Context) (kube.Workers, error) {
	o := j.e.o
	namesakes := slices.DeleteFunc(o.TWDs.Named(j.deployment), func(t *kube.TWD) bool {
		connection, _ := o.TWDs.Connection(t.Connection)
		return string(t.UID) == j.uid || o.Registry.PlaceOf(t, connection, j.rec.Target) != targets.Elsewhere
	})
	all, err := o.Cluster.ListWorkers(ctx, j.rec.Object.Namespace)
	return all.Without(namesakes), err
}

// stopWorkers deletes the named Deployments, or else the TWD's children.
func (j *job) stopWorkers(names []string) incident.Command {
	return advice.StopWorkers(j.rec.Object.Namespace, names, kube.ChildSelector(j.rec.Object.Name))
}
