package teardown

import (
	"context"
	"errors"
	"time"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/pinned"
)

// count is one version's open pinned runs.
type count struct {
	runs int64
	// settlesAt is when to count again. It is set for a zero that is not believed yet.
	settlesAt time.Time
}

// jobIndex checks visibility at most once in a round of counts, and not again once it has followed the deployment.
type jobIndex struct {
	j     *job
	stale error
}

func (i *jobIndex) AwaitIndex(ctx context.Context, deployments ...string) error {
	if !i.j.indexCurrent && i.stale == nil {
		i.stale = i.j.client().AwaitIndex(ctx, deployments...)
		i.j.indexCurrent = i.stale == nil
	}
	return i.stale
}

// counter returns a function that counts and reports a version of the deployment.
// A zero that is due is a failed check if the index is stale. A restart starts its wait anew.
func (j *job) counter(ctx, callCtx context.Context, event incident.Event) func(build string) (count, error) {
	index := &jobIndex{j: j}
	return func(build string) (count, error) {
		v := j.version(build)
		round := pinned.Begin(callCtx, index, map[incident.Version]pinned.Zero{v: j.zeros[build]})
		runs, err := j.checkVersion(ctx, callCtx, j.rec.DeploymentRef, build, event)
		if errors.Is(err, errPostponed) {
			return count{}, err
		}
		if err != nil || runs > 0 {
			delete(j.zeros, build)
			return count{runs: runs}, err
		}
		zero, stale := round.None(v)
		j.zeros[build] = zero
		switch {
		case stale != nil:
			return count{}, errors.Join(stale, j.reportFailure(ctx, callCtx, j.rec.DeploymentRef, build, "", stale))
		case zero.Believed():
			j.emptied[build] = j.rec.Cleared
			return count{}, nil
		}
		return count{settlesAt: zero.Due()}, nil
	}
}

// recountLater keeps the audit open until visibility has the runs that the last count could not see.
func (j *job) recountLater() {
	if j.rec.Known() {
		j.recountAt = time.Now().Add(config.SettlingTime())
	}
}

// recount reports the runs that the last count could not see yet. It is tried
// once: a failure is on record as a failed check, and the scans go on looking.
func (j *job) recount(ctx context.Context) error {
	callCtx, cancel := j.bounded(ctx)
	defer cancel()
	var err error
	if stale := j.client().AwaitIndex(callCtx, j.deployment); stale != nil {
		err = j.reportFailure(ctx, callCtx, j.rec.DeploymentRef, "", "", stale)
	}
	_, checkErr := j.checkDeployment(ctx, j.rec.DeploymentRef, j.auditEvent())
	if err = errors.Join(err, checkErr); errors.Is(err, errUnwritten) || errors.Is(err, errPostponed) {
		return err
	}
	j.recountAt = time.Time{}
	return nil
}
