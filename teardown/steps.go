package teardown

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// do takes one step, and observes again whatever it may have changed.
func (j *job) do(ctx context.Context, s deletion.Step) error {
	switch s {
	case deletion.RecordIntent:
		return j.recordIntent(ctx)
	case deletion.StandBy:
		return j.standBy(ctx)
	case deletion.TakeOver:
		return j.takeOver(ctx)
	case deletion.FinishTakeover:
		return j.finishTakeover(ctx)
	case deletion.CheckInstall:
		return j.checkInstall(ctx)
	case deletion.CheckFormer:
		j.checkFormer(ctx)
		return nil
	case deletion.TakeManager:
		return j.change(ctx, j.takeManager)
	case deletion.ClearRamp:
		return j.change(ctx, func(ctx context.Context) error { return j.client().SetRamp(ctx, j.described, "", 0) })
	case deletion.SetUnversioned:
		return j.change(ctx, func(ctx context.Context) error { return j.client().SetCurrent(ctx, j.described, "") })
	case deletion.WatchSurvivors:
		return j.watchSurvivors(ctx)
	case deletion.RestoreCurrent:
		return j.restore(ctx, j.restoreCurrent)
	case deletion.RestoreRamp:
		return j.restore(ctx, j.restoreRamp)
	case deletion.AnnounceRestore:
		return j.announceRestore(ctx)
	case deletion.Drain:
		return j.drain(ctx)
	case deletion.DeleteVersions:
		return j.deleteVersions(ctx)
	case deletion.DeleteDeployment:
		if j.e.o.Reporter.LogBlocked() {
			return errUnwritten
		}
		return j.change(ctx, func(ctx context.Context) error { return j.client().DeleteDeployment(ctx, j.deployment) })
	case deletion.CheckPinned:
		return j.checkPinned(ctx)
	case deletion.ReleaseTWD:
		return j.release(ctx)
	case deletion.ClearManager:
		return j.clearManager(ctx)
	case deletion.Recount:
		return j.recount(ctx)
	case deletion.Announce:
		return j.announce(ctx)
	case deletion.WatchWorkers:
		j.watchWorkers(ctx)
		return nil
	case deletion.CloseRecord:
		return j.closeRecord(ctx)
	default:
		return fmt.Errorf("unknown step %q", s)
	}
}

// change runs calls that change the deployment, each only if the cluster still has no objection.
func (j *job) change(ctx context.Context, calls func(context.Context) error) error {
	callCtx, cancel := j.bounded(ctx)
	defer cancel()
	err := calls(temporal.WithPrecondition(callCtx, j.precondition))
	if postponed(callCtx, err) {
		err = errPostponed
	}
	if j.rec.TakenOver && temporal.IsOutdated(err) && time.Since(j.rec.ReleasedAt) < j.e.timing.Retry {
		err = errPostponed // The worker controller's last pass is still at work.
		j.wakeBy(time.Now().Add(j.e.timing.CachePoll / 2))
	}
	j.observeTemporal(ctx) // A call that failed may still have taken effect.
	return err
}

func (j *job) recordIntent(ctx context.Context) error {
	if d := j.described; !j.rec.Begun {
		callCtx, cancel := j.bounded(ctx)
		defer cancel()
		var queues []incident.Queue
		current := j.lastCurrent()
		for _, build := range []string{current, d.RampingBuildID} {
			if build == "" {
				continue
			}
			info, err := j.client().DescribeVersion(callCtx, j.version(build))
			if postponed(callCtx, err) {
				return errPostponed
			} else if err != nil {
				return err
			}
			if info != nil {
				queues = append(queues, slices.DeleteFunc(info.Queues, func(q incident.Queue) bool { return slices.Contains(queues, q) })...)
			}
		}
		j.rec.Begun, j.rec.MayManage, j.rec.FormerCurrent, j.rec.Queues = true, true, current, queues
		j.rec.FormerRamping, j.rec.FormerRampPercent = d.RampingBuildID, d.RampPercent
		if j.getsLifeboats(j.rec.DeploymentRef) {
			j.notePollers(callCtx)
		}
		j.log().Info("tearing down worker deployment", "build_ids", d.BuildIDs)
		if j.rec.TakenOver {
			j.reserveLifeboat(ctx) // Temporal had not answered before the takeover.
		}
	}
	return j.save(ctx)
}

func (j *job) takeManager(ctx context.Context) error {
	previous := j.described.Manager
	supported, err := j.client().TakeManager(ctx, j.described)
	if err == nil && supported {
		j.log().Info("took the manager identity", "previous_manager", previous)
	}
	j.rec.NoManagers = !supported
	return err
}

// clearManager is allowed whatever the cluster says: a controller is locked out until it is done.
func (j *job) clearManager(ctx context.Context) error {
	j.fail(j.save(ctx))
	callCtx, cancel := j.bounded(ctx)
	defer cancel()
	err := j.client().ClearManager(callCtx, j.described)
	if err == nil {
		j.log().Info("handed back the manager identity")
	}
	j.observeTemporal(ctx)
	return err
}

// drain reports the runs at risk, and ends the drain when there are none.
func (j *job) drain(ctx context.Context) error {
	// A check that hangs must not outlast the drain.
	callCtx, cancel := j.until(ctx, j.rec.DrainUntil)
	defer cancel()
	var total int64
	var errs []error
	count := j.counter(ctx, callCtx, incident.EventAtRisk)
	for _, build := range j.described.BuildIDs {
		c, err := count(build)
		if errors.Is(err, errPostponed) {
			return err
		}
		total, errs = total+c.runs, append(errs, err)
		j.wakeBy(c.settlesAt)
	}
	until := j.rec.DrainUntil.Format(time.RFC3339)
	runs := "runs"
	if total == 1 {
		runs = "run"
	}
	status := fmt.Sprintf("draining: waiting for %d open pinned %s to finish, until %s", total, runs, until)
	err := errors.Join(errs...)
	if err != nil {
		status = "draining: could not count the open pinned runs; waiting until " + until
	}
	if err == nil && total == 0 {
		if j.wakeAt.IsZero() {
			j.rec.Drained, j.rec.DrainUntil = true, time.Now().UTC()
		}
		return nil
	}
	if j.twd != nil && j.twd.Status != status {
		err = errors.Join(err, j.e.o.Cluster.Annotate(ctx, &j.twd.Meta, kube.StatusAnnotation, status))
	}
	return err
}

// deleteVersions checks, reports and deletes each version in turn. One
// version's failure does not stop the others.
func (j *job) deleteVersions(ctx context.Context) error {
	if !j.isDue() {
		j.wakeBy(j.due)
		return nil
	}
	if !j.rec.Drained && j.rec.DrainUntil.After(time.Now()) {
		j.rec.DrainUntil = time.Now().UTC() // A person let the TWD go during the drain.
	}
	j.rec.Drained = true
	return j.change(ctx, func(callCtx context.Context) error {
		var errs []error
		polled, kept, counted := false, false, true
		count, activities := j.counter(ctx, callCtx, incident.EventStranded), activityCheck{job: j}
		builds := j.described.BuildIDs
		j.e.o.Reporter.SetCounting(j.rec.DeploymentRef, len(builds) > 1)
		for n, build := range builds {
			c, err := count(build)
			if errors.Is(err, errPostponed) || errors.Is(err, errUnwritten) {
				errs, counted = append(errs, err), false
				continue
			}
			if n == len(builds)-1 && counted {
				j.e.o.Reporter.SetCounting(j.rec.DeploymentRef, false) // People need not wait for the delete.
			}
			countFailed := err != nil
			keep, err := j.keptForLifeboat(build, countFailed)
			if !keep && err == nil {
				keep, err = activities.mustKeep(callCtx, build, c, countFailed)
			}
			if !keep && err == nil {
				err = j.deleteVersion(callCtx, build, c)
			}
			switch {
			case keep:
				kept = true
			case temporal.HasPollers(err), errors.Is(err, errStillPolled):
				polled = true
			case errors.Is(err, errChanged):
				return err
			case errors.Is(err, errPostponed):
			case err != nil:
				errs = append(errs, fmt.Errorf("%s: %w", build, err))
			}
		}
		err := errors.Join(errs...)
		nothingElse := err == nil && j.wakeAt.IsZero()
		j.seen.Temporal.Polled, j.seen.Temporal.Kept, j.rec.Checked = polled && nothingElse, kept && nothingElse, counted
		if err != nil {
			j.due = time.Time{} // Only waiting on pollers is worth spacing out.
		} else if !j.wakeAt.IsZero() {
			j.due, j.attempts = j.wakeAt, 0
		}
		return err
	})
}

// deleteVersion deletes a version whose count, or failed check, is on stdout.
func (j *job) deleteVersion(ctx context.Context, build string, c count) error {
	switch {
	case !c.settlesAt.IsZero():
		j.wakeBy(c.settlesAt)
		return nil
	case j.e.o.Reporter.LogBlocked():
		return errUnwritten // A run that has only just started could not be reported.
	}
	err := j.client().DeleteVersion(ctx, j.version(build))
	if c.runs > 0 && !temporal.HasPollers(err) {
		j.recountLater()
	}
	if err == nil {
		j.log().Info("deleted worker deployment version", "build_id", build)
	}
	return err
}

// release removes the finalizer. The record is saved first, as it is all that
// will be left, but a ledger that is down does not keep the TWD.
func (j *job) release(ctx context.Context) error {
	j.fail(j.save(ctx))
	if j.rec.TakenOver {
		if err := removeControllerFinalizers(ctx, j.e.o.Cluster, j.rec, j.connectionUsers()); err != nil {
			return err
		}
	}
	if !j.rec.TakenOver || j.twd == nil || j.twd.Held() {
		if err := j.e.o.Cluster.RemoveFinalizer(ctx, metaOf(j.rec.Object), kube.TWDFinalizer); err != nil {
			return err
		}
	}
	switch {
	case !j.acting() || j.rec.TakenOver:
	case j.seen.Temporal.Polled || j.seen.Temporal.Kept:
		j.log().Info("released the TWD so that its workers stop; the teardown goes on")
	default:
		j.log().Warn("released the TWD at the hold timeout; the teardown goes on")
	}
	if !j.rec.Checked {
		j.repeat = true // A count that was postponed follows the release.
	}
	j.presence = deletion.Terminating
	tendCtx, cancel := j.bounded(ctx)
	defer cancel()
	j.lifeboats.Tend(tendCtx) // The hold timeout may have cut a launch short, and the old workers are now stopping.
	j.observeCluster(ctx)
	return nil
}

func metaOf(o incident.Object) *kube.Meta {
	return &kube.Meta{Kind: kube.Kind(o.Kind), ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Name, UID: types.UID(o.UID)}}
}

// watchWorkers finds out whether each reported version's pollers are gone, or
// have polled since the TWD's pods must have stopped. If that cannot be told,
// the poller timeout ends the wait.
func (j *job) watchWorkers(ctx context.Context) {
	if !j.isDue() {
		return
	}
	ctx, cancel := j.bounded(ctx)
	defer cancel()
	podsStopped := j.rec.GoneAt.Add(j.e.timing.PodStop)
	for _, r := range j.rec.Reports {
		if r.IncidentID == "" || r.Target != j.rec.Target {
			continue
		}
		last, err := j.client().LastPoll(ctx, r.Version)
		if err == nil && (last.IsZero() || last.After(podsStopped)) {
			continue
		}
		if pinned, err := j.client().CountPinned(ctx, r.Version); err != nil || pinned.Count > 0 {
			return
		}
	}
	j.rec.WorkersKnown = true
}
