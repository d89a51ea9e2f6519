package teardown

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
)

// stuckState is what a job knows of its TeardownStuck incident.
type stuckState struct {
	// reported says that this job raised it, and mayBeOpen that it or an earlier leader's did.
	reported, mayBeOpen bool
	// onController says that it was about a deletion which had yet to be taken over.
	onController bool
	// checked is when the cause was last looked into, and workersSeen when a Deployment last polled for the deployment.
	checked, workersSeen time.Time
}

// watchStuck reports a teardown that is still open long after its drain, and
// much sooner a worker controller that waits for pollers which will not stop.
func (j *job) watchStuck(ctx context.Context) {
	cfg := j.e.o.Config.Teardown
	if j.rec.Announced && !j.facts().Unfinished() {
		if j.presence == deletion.Gone {
			j.unstick(ctx)
		}
		return
	}
	if j.acting() && j.rec.Restored && j.problem == nil {
		j.unstick(ctx) // The workers that it waits for serve the deployment, and nobody should stop them.
		return
	}
	if j.rec.TakeoverDone && j.presence == deletion.Gone && j.stuck.onController {
		j.unstick(ctx)
	}
	since := j.rec.DrainUntil
	if j.acting() && j.problem == nil && j.rec.ReleasedAt.After(since) {
		since = j.rec.ReleasedAt // After a late start, waiting out the pollers needs nobody.
	}
	if until := j.reinstallUntil(); j.acting() && j.rec.TakenOver && j.problem == nil && until.After(since) {
		since = until
	}
	if j.takingOver() {
		since = j.created
	}
	late := !time.Now().Before(since.Add(cfg.StuckAfter))
	patienceEnds := j.rec.Object.DeletedAt.Add(j.e.timing.ControllerPatience)
	if j.takingOver() {
		patienceEnds = j.created.Add(2 * j.e.timing.ControllerPatience) // pinwatch may only just have started, and is about to end the wait itself.
	}
	if j.heldByController() {
		j.wakeBy(patienceEnds)
	}
	if due := late || (j.heldByController() && !time.Now().Before(patienceEnds)); !due || time.Since(j.stuck.checked) < j.e.timing.MaxBackoff {
		return
	}
	j.stuck.checked = time.Now()
	o := obstruction{pinned: j.reportedRuns()}
	if j.isControllers() && (j.problem == nil || j.heldByController()) {
		callCtx, cancel := j.until(ctx, time.Time{})
		defer cancel()
		held := j.heldByController()
		o = j.diagnoseController(callCtx)
		// If the controller has let go meanwhile, the workers that were found may be a lifeboat's.
		if j.observeCluster(ctx); held && !j.heldByController() {
			j.repeat = true
			return
		}
	}
	if !late && !o.endless {
		return
	}
	object := j.rec.Object
	finding := incident.Finding{
		ID: j.stuckID(), Kind: incident.TeardownStuck, Target: j.rec.Target, Version: j.version(""),
		Owner: j.owner(), Object: &object, Count: o.pinned, Cause: o.cause, Remedy: o.remedy, Deadlock: o.deadlock,
	}
	if !o.endless && !o.deadlock {
		finding.Cause, finding.Remedy = j.diagnose(ctx, o)
	}
	j.stuck.reported, j.stuck.mayBeOpen, j.stuck.onController = true, true, j.takingOver()
	j.e.o.Reporter.Raise(ctx, finding)
}

func (j *job) reportedRuns() (total int64) {
	for _, r := range j.rec.Reports {
		total += r.Count
	}
	return total
}

func (j *job) unstick(ctx context.Context) {
	if j.stuck.mayBeOpen {
		j.e.o.Reporter.Resolve(ctx, j.stuckID())
		j.stuck.reported, j.stuck.mayBeOpen = false, false
	}
}

func (j *job) stuckID() string {
	return incident.ID(incident.TeardownStuck, j.rec.String(), j.version(""))
}

// diagnose says why the teardown is still open, and what a person can do.
func (j *job) diagnose(ctx context.Context, o obstruction) (cause string, remedy []incident.Command) {
	object := j.rec.Object
	inspect := advice.InspectObject(kube.Kind(object.Kind).Resource().GroupResource().String(), object)
	switch {
	case j.facts().ObserveMode && (j.presence == deletion.Held || j.rec.MayManage):
		return "pinwatch is in observe mode, but still has a finalizer or the manager identity from enforce mode.",
			[]incident.Command{advice.ReleaseAll(j.e.o.StateNamespace)}
	case j.facts().AwaitsPromotion() && j.seen.Temporal.Known && !j.rec.MayManage:
		return "The WorkerDeployment is back, but no version was made current again, so new work goes to unversioned workers.",
			[]incident.Command{j.promotion(ctx)}
	case j.problem != nil && j.facts().Overdue():
		return "pinwatch cannot release the WorkerDeployment: " + j.problem.Error(), []incident.Command{
			advice.ReleaseNamespace(j.e.o.StateNamespace, object.Namespace),
		}
	case j.problem != nil:
		return "A step keeps failing: " + j.problem.Error(), []incident.Command{
			{Purpose: "Fix the cause; pinwatch keeps trying, and then finishes by itself"},
			advice.GiveUpTeardown(j.e.o.StateNamespace, "pinwatch-"+deletion.Kind+"-"+j.uid),
		}
	case j.acting() && !j.takingOver():
		remedy = []incident.Command{{Purpose: "Find them among the pollers of the deployment's task queues, and stop them"}}
		if workers, listed := j.workers(ctx); len(workers) > 0 || !listed {
			remedy = []incident.Command{j.stopWorkers(workers)}
		}
		if j.twd != nil {
			remedy = append([]incident.Command{inspect}, remedy...)
		}
		return "Temporal still has a version of the deployment; it refuses to delete one that workers poll for.", remedy
	case o.cause != "":
		return o.cause, append([]incident.Command{inspect}, o.remedy...)
	case j.twd != nil:
		return fmt.Sprintf("The WorkerDeployment is still held by %s.", strings.Join(j.twd.Finalizers, ", ")),
			[]incident.Command{inspect, {Purpose: "Check that the controller behind each finalizer is running, and read its log"}}
	default:
		return "The teardown has not ended.", []incident.Command{{Purpose: "Read pinwatch's log for this deployment"}}
	}
}

// promotion names only a build whose workers are there to stay: the returned TWD's, or else others that
// have polled since the old pods stopped. Temporal also lists those pods, and a lifeboat's or a revival's.
func (j *job) promotion(ctx context.Context) incident.Command {
	all, _ := j.listWorkers(ctx) // Without them, the polls decide.
	workers, standIns := all.Of(j.rec.Namespace, j.deployment), all.StandIns().Of(j.rec.Namespace, j.deployment)
	stopped := cmp.Or(j.rec.GoneAt, time.Now()).Add(j.e.timing.PodStop)
	var own, others []string
	for _, build := range j.described.BuildIDs {
		hasOwn := slices.ContainsFunc(workers, func(w incident.Worker) bool { return w.BuildID == build && !slices.Contains(standIns, w) })
		hasStandIn := j.mayHaveLifeboat(build) || slices.ContainsFunc(standIns, func(w incident.Worker) bool { return w.BuildID == build })
		if hasOwn {
			own = append(own, build)
		} else if !hasStandIn {
			others = append(others, build)
		}
	}
	for _, build := range append(own, others...) {
		if last, _ := j.client().LastPoll(ctx, j.version(build)); last.After(stopped) {
			return advice.Server{Target: j.rec.Target}.MakeCurrent(j.version(build))
		}
	}
	return incident.Command{Purpose: "See why the WorkerDeployment has no workers that poll: read its status, and check that its pods run"}
}
