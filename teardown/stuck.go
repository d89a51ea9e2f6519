package teardown

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/ledger"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

// watchStuck reports a teardown that is still open long after its drain.
func (j *job) watchStuck(ctx context.Context) {
	cfg := j.e.o.Config.Teardown
	if j.rec.Announced && !j.v.unfinished() {
		j.unstick(ctx)
		return
	}
	since := j.rec.DrainUntil
	if j.acting() && j.problem == nil && j.rec.ReleasedAt.After(since) {
		since = j.rec.ReleasedAt // After a late start, waiting out the pollers needs nobody.
	}
	if j.v.now.Before(since.Add(cfg.StuckAfter)) || time.Since(j.stuckCheck) < maxSpacing*cfg.RetryInterval {
		return
	}
	j.stuckCheck = time.Now()
	if j.stored != "" && j.presence == gone {
		if _, err := j.e.records.Get(ctx, j.uid); errors.Is(err, ledger.ErrNotFound) && j.rec.Skip != deletion.Released {
			j.giveUp(ctx, deletion.AbandonedByPerson)
			return
		}
	}
	object := j.rec.Object
	finding := incident.Finding{
		ID: j.stuckID(), Kind: incident.TeardownStuck, Target: j.rec.Target, Version: j.version(""),
		Owner: j.owner(), Object: &object,
	}
	finding.Cause, finding.Remedy = j.diagnose(ctx)
	for _, r := range j.rec.Reports {
		finding.Count += r.Count
	}
	j.stuck = true
	j.e.o.Reporter.Raise(ctx, finding)
}

func (j *job) unstick(ctx context.Context) {
	if j.stuck {
		j.e.o.Reporter.Resolve(ctx, j.stuckID())
		j.stuck = false
	}
}

func (j *job) stuckID() string {
	return incident.ID(incident.TeardownStuck, j.rec.String(), j.version(""))
}

// diagnose says why the teardown is still open, and what a person can do.
func (j *job) diagnose(ctx context.Context) (cause string, remedy []incident.Command) {
	object := j.rec.Object
	resource := kube.Kind(object.Kind).Resource().GroupResource().String()
	kubectl := func(purpose, namespace string, words ...string) incident.Command {
		return incident.Command{Purpose: purpose, Line: text.Shell(append([]string{"kubectl", "--namespace", namespace}, words...)...)}
	}
	stopWorkers := kubectl("Stop the TWD's workers (this strands any pinned runs that they still serve)",
		object.Namespace, "delete", "deployments", "--selector", kube.ChildSelector(object.Name))
	inspect := kubectl("See the TWD's finalizers and Events", object.Namespace, "describe", resource, object.Name)
	if j.rec.Skip == deletion.Controller && j.rec.Known() && j.problem == nil {
		cause, remedy = j.diagnoseController(ctx, stopWorkers)
	}

	switch {
	case j.readOnly() && (j.presence == held || j.rec.MayManage):
		return "pinwatch is in observe mode, but still has a finalizer or the manager identity from enforce mode.",
			[]incident.Command{{Purpose: "Remove them", Line: text.Shell("pinwatch", "release", "--state-namespace", j.e.o.StateNamespace)}}
	case j.v.awaitsPromotion() && j.v.temporalKnown && !j.rec.MayManage:
		return "The TWD is back, but no version was made current again, so new work goes to unversioned workers.",
			[]incident.Command{{Purpose: "Make the returned version current (check the build ID first)", Line: j.promoteCommand()}}
	case j.problem != nil && j.v.overdue():
		return "pinwatch cannot release the TWD: " + j.problem.Error(), []incident.Command{
			{Purpose: "Remove pinwatch's finalizers, with rights of your own", Line: text.Shell(
				"pinwatch", "release", "--state-namespace", j.e.o.StateNamespace, "--k8s-namespace", object.Namespace)},
		}
	case j.problem != nil:
		return "A step keeps failing: " + j.problem.Error(), []incident.Command{
			{Purpose: "Fix the cause; pinwatch keeps trying, and then finishes by itself"},
			kubectl("Or give the teardown up, leaving Temporal as it is", j.e.o.StateNamespace,
				"delete", "configmap", "pinwatch-"+deletion.Kind+"-"+j.uid),
		}
	case j.acting():
		return "Temporal still has a version of the deployment; it refuses to delete one that workers poll for.",
			[]incident.Command{inspect, stopWorkers}
	case cause != "":
		return cause, append([]incident.Command{inspect}, remedy...)
	case j.twd != nil:
		return fmt.Sprintf("The TWD is still held by %s.", strings.Join(j.twd.Finalizers, ", ")),
			[]incident.Command{inspect, {Purpose: "Check that the controller behind each finalizer is running, and read its log"}}
	default:
		return "The teardown has not ended.", []incident.Command{{Purpose: "Read pinwatch's log for this deployment"}}
	}
}

// diagnoseController counts the pinned runs again, and says what in Temporal is
// in the worker controller's way. The cause is empty if nothing is.
func (j *job) diagnoseController(ctx context.Context, stopWorkers incident.Command) (cause string, remedy []incident.Command) {
	_, err := j.checkSite(ctx, j.rec.Site, incident.EventStranded)
	var d *temporal.Deployment
	if err == nil {
		d, err = j.client().DescribeDeployment(ctx, j.deployment)
	}
	if j.fail(err); d == nil {
		return "", nil
	}
	var causes []string
	if d.Routed() {
		causes = append(causes, "The worker controller has not cleared the routing, which is its first step.")
		remedy = append(remedy, incident.Command{Purpose: "Check that the worker controller is running, and read its log"})
	}
	if d.Routed() && d.Manager != "" {
		causes = append(causes, fmt.Sprintf("The manager identity is %q, which locks out a controller that now has another.", d.Manager))
		remedy = append(remedy, incident.Command{Purpose: "If its log names the manager identity, clear that", Line: j.temporalCommand("manager-identity", "unset")})
	}
	polled, err := j.anyPollers(ctx, d)
	if j.fail(err); polled {
		causes = append(causes, "The worker controller waits for the TWD's workers to stop polling, and they run until the TWD is gone.")
		remedy = append(remedy, stopWorkers)
	}
	return strings.Join(causes, " "), remedy
}

func (j *job) promoteCommand() string {
	build := j.rec.FormerCurrent
	if builds := j.v.deployment.BuildIDs; len(builds) == 1 {
		build = builds[0]
	}
	return j.temporalCommand("set-current-version") + " " + text.Shell("--build-id", build)
}

// temporalCommand spells a command of the temporal CLI about the deployment.
func (j *job) temporalCommand(verb ...string) string {
	return "temporal worker deployment " +
		text.Shell(append(verb, "--address", j.rec.Address, "--namespace", j.rec.Namespace, "--deployment-name", j.deployment)...)
}
