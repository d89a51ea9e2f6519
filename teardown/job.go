package teardown

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/lifeboat"
	"github.com/pinwatch/pinwatch/internal/pinned"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// job is the teardown of one TWD. Only the passes of its key use it, but for the
// fields that say otherwise.
type job struct {
	e               *Engine
	uid, deployment string
	created         time.Time
	key             lifeboat.Key
	lifeboats       *lifeboat.Group
	incidents       []string // Guarded by Engine.mu.
	outcome         deletion.Outcome

	rec deletion.Record
	ledgerState
	schedule
	survivorWatch
	takeoverState
	installWatch

	// last is the TWD as last seen, and twd the same while it exists.
	last, twd *kube.TWD
	presence  deletion.Presence
	// deletedWith holds the UIDs of the twins that were seen Terminating while the TWD still existed.
	deletedWith map[string]bool

	// These last for one pass. described is nil if the deployment does not exist, and problem is the first error.
	seen      deletion.Facts
	described *temporal.Deployment
	problem   error
	failures  retry.Log

	// raised holds the count that each incident was last given.
	raised map[raised]int64
	// zeros holds the counts that found no run by build ID, and indexCurrent says that visibility was seen to follow the deployment.
	zeros        map[string]pinned.Zero
	indexCurrent bool
	// emptied holds the builds that were believed to have no runs once they got no new work.
	emptied map[string]bool
	// samples holds the runs that each build's last audit record named, and activitiesSeen
	// when the last attempt found that one of its runs has a pending activity.
	samples        map[string][]incident.Run
	activitiesSeen map[string]time.Time
	// managedByPinwatch is what the last pinned check saw of the manager identity.
	managedByPinwatch bool

	stuck stuckState
}

func newJob(e *Engine, subject deletion.Subject, last *kube.TWD) *job {
	j := &job{
		e: e, uid: subject.Object.UID, deployment: subject.Deployment, created: time.Now(),
		key:  lifeboat.Key{K8sNamespace: subject.Object.Namespace, Deployment: subject.Deployment},
		last: last, presence: deletion.Gone, raised: map[raised]int64{}, zeros: map[string]pinned.Zero{},
		deletedWith: map[string]bool{}, samples: map[string][]incident.Run{}, activitiesSeen: map[string]time.Time{},
	}
	j.hasRuns, j.emptied = map[string]bool{}, map[string]bool{}
	j.entry, j.nextPass = e.records.Own(j.uid, nil), time.Now()
	j.rec.Subject, j.rec.FormerChecked = subject, len(subject.Former) == 0
	if j.rec.Object.DeletedAt.IsZero() {
		j.rec.Object.DeletedAt = time.Now().UTC().Truncate(time.Second)
	}
	j.rec.DrainUntil = j.rec.Object.DeletedAt
	if last != nil && last.Terminating() {
		j.rec.Takeover = e.o.Lifeboats.TakesOver(last)
		j.see(last)
	}
	j.expectInstall()
	// Decided now, since the TWD may be gone before the cluster can be read.
	first := j.facts()
	first.Starting, first.Cluster.Own = true, e.factsOf(last)
	first.Cluster.Own.Migrating, first.Cluster.Own.Controllers = subject.Migrating, subject.Controllers
	j.rec.Skip = first.Objection()
	return j
}

// facts adds the job's own state, as it is now, to what this pass has seen.
func (j *job) facts() deletion.Facts {
	f, cfg := j.seen, j.e.o.Config.Teardown
	f.Progress, f.Now, f.Presence = j.rec.Progress, time.Now().UTC(), j.presence
	f.HoldTimeout, f.PollerTimeout, f.ObserveMode = cfg.HoldTimeout, cfg.PollerTimeout, cfg.Mode == config.Observe
	f.UnsafeName, f.IntentStored = !temporal.SafeName(j.deployment), j.loaded && j.intentStored
	f.HasIncidents, f.RecountAt = len(incidentIDs(j.rec.Reports)) > 0, j.recountAt
	f.Survivors, f.WorkersNeeded = j.survivors, j.workersNeeded()
	return f
}

func (j *job) acting() bool { return j.facts().Acting() }

// pass observes, then takes steps until there is none to take. It reports
// whether the teardown is closed.
func (j *job) pass(ctx context.Context) (closed bool) {
	j.problem, j.passStarted = nil, time.Now()
	j.wakeAt, j.repeat, j.countHung = time.Time{}, false, false
	j.seen, j.described = deletion.Facts{Tried: map[deletion.Step]bool{}}, nil
	defer func() { j.nextPass = j.plannedPass() }()
	if j.load(ctx) {
		return true
	}
	if j.observeCluster(ctx); j.outcome == deletion.NotDeleted {
		j.unstick(ctx)
		return j.e.records.Delete(ctx, j.uid) == nil
	}
	j.advance(ctx)
	j.observeTemporal(ctx)
	for ctx.Err() == nil {
		step := deletion.Next(j.advance(ctx))
		if step == deletion.Wait {
			j.endPass(ctx)
			break
		}
		j.seen.Tried[step] = true
		switch err := j.do(ctx, step); {
		case errors.Is(err, errChanged):
			j.observeCluster(ctx)
		case err != nil:
			j.fail(fmt.Errorf("%s: %w", step, err))
		case step == deletion.CloseRecord:
			return true
		}
	}
	return false
}

func (j *job) endPass(ctx context.Context) {
	switch {
	case !temporal.IsUnusable(j.problem):
		j.rec.UnusableSince = time.Time{}
	case j.rec.UnusableSince.IsZero():
		j.rec.UnusableSince = time.Now().UTC()
	default:
		j.seen.CredentialsLapsed = time.Since(j.rec.UnusableSince) > targets.Retention
	}
	j.watchStuck(ctx)
	j.checkRecord(ctx)
	if before := j.rec.Skip; j.advance(ctx).Skip != before {
		j.repeat = true
	}
	j.fail(j.save(ctx))
	j.failures.Warn(ctx, j.log().With("phase", j.rec.Phase()), j.problem, "teardown step failed; retrying")
}

// advance brings the record up to date with the facts, and returns them.
func (j *job) advance(ctx context.Context) deletion.Facts {
	if j.facts().Objection() == deletion.InUse {
		j.observeCluster(ctx) // It was read before Temporal, and a TWD that has come since is the better reason.
	}
	f := j.facts()
	j.rec.Progress = deletion.Advance(f)
	if j.loaded && j.rec.Skip != "" && j.rec.Controllers && !j.rec.TakenOver {
		j.lifeboats.LeaveToController(j.uid)
	}
	if f.GoneAt.IsZero() && !j.rec.GoneAt.IsZero() && j.rec.Skip.Audited() {
		j.recountLater() // Runs could start until now.
	}
	if j.rec.Cleared && !f.Cleared && len(j.rec.Queues) > 0 {
		j.e.o.Vacated(ctx, j.rec.DeploymentRef, j.rec.Queues)
	}
	f.Progress, f.RecountAt = j.rec.Progress, j.recountAt
	return f
}

// fail notes the first problem of a pass. What was only postponed is none.
func (j *job) fail(err error) {
	if j.problem == nil && !errors.Is(err, errPostponed) {
		j.problem = err
	}
}

func (j *job) log() *slog.Logger {
	return j.e.o.Logger.With(
		"temporal_address", j.rec.Address, "temporal_namespace", j.rec.Namespace, "deployment", j.deployment,
		"k8s_namespace", j.rec.Object.Namespace, "k8s_name", j.rec.Object.Name,
	)
}

func (j *job) version(build string) incident.Version {
	return incident.Version{Deployment: j.deployment, BuildID: build}
}
