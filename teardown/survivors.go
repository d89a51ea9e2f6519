package teardown

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// maxNotedPollers bounds a record.
const maxNotedPollers = 1000

// survivorWatch is what a job knows of the workers that outlive its TWD's own.
type survivorWatch struct {
	survivors deletion.Survivors
	// childrenGoneAt is when the TWD and its Deployments were first seen gone, and lookedAt when the queues were last read.
	childrenGoneAt, lookedAt time.Time
}

// podsStopped is when the TWD's own pods have made their last poll. It is zero until their Deployments have gone.
func (j *job) podsStopped() time.Time {
	if j.childrenGoneAt.IsZero() {
		return time.Time{}
	}
	return j.childrenGoneAt.Add(j.e.timing.PodStop)
}

func (j *job) pollersTimeOut() time.Time {
	return j.rec.ReleasedAt.Add(j.e.o.Config.Teardown.PollerTimeout)
}

// formerBuilds returns the once current and ramping builds that still exist.
func (j *job) formerBuilds() []string {
	return slices.DeleteFunc([]string{j.rec.FormerCurrent, j.rec.FormerRamping}, func(build string) bool {
		return !slices.Contains(j.described.BuildIDs, build)
	})
}

// notePollers remembers who polls before a lifeboat can, since its workers poll as the same version.
// A queue that cannot be read delays nothing: its survivors are then taken for the lifeboat.
func (j *job) notePollers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, finalCheckTimeout)
	defer cancel()
	builds := slices.DeleteFunc(j.formerBuilds(), j.mayHaveLifeboat) // Those have an earlier deletion's lifeboat.
	for _, q := range j.rec.Queues {
		info, err := j.client().DescribePollers(ctx, q)
		if err != nil {
			return
		}
		for _, p := range info.Polls {
			isOurs := p.Deployment == j.deployment && slices.Contains(builds, p.BuildID)
			if id := incident.Hash(p.Identity); isOurs && len(j.rec.Pollers) < maxNotedPollers && !slices.Contains(j.rec.Pollers, id) {
				j.rec.Pollers = append(j.rec.Pollers, id)
			}
		}
	}
}

// watchSurvivors reads the pollers of the queues, if that can change what is known.
func (j *job) watchSurvivors(ctx context.Context) error {
	builds, stopped := j.formerBuilds(), j.podsStopped()
	if len(builds) == 0 {
		j.survivors = deletion.Survivors{Known: true}
		return nil
	}
	if !j.survivorsDue(stopped) {
		return nil
	}
	j.lookedAt, j.survivors = time.Now(), deletion.Survivors{}
	ctx, cancel := j.bounded(ctx)
	defer cancel()
	revived, err := j.e.o.Cluster.RevivedVersions(ctx, j.rec.Object.Namespace)
	if err != nil && !j.passesOver(err) {
		return err
	}
	// A pod that ignores its signal polls until it is killed. Half of the poller timeout is left for the survivors.
	if killed := j.childrenGoneAt.Add(min(j.rec.PodGrace, j.e.o.Config.Teardown.PollerTimeout/2)); killed.After(stopped) {
		stopped = killed
	}
	var found deletion.Survivors
	var replaced, silent, silentReplacement bool
	for _, q := range j.rec.Queues {
		info, err := j.client().DescribePollers(ctx, q)
		if err != nil {
			return err
		}
		replaced = replaced || slices.ContainsFunc(info.Routes, func(v incident.Version) bool { return v.BuildID != "" && v.Deployment != j.deployment })
		for _, p := range info.Polls {
			fresh := p.At.After(stopped)
			// A lifeboat or a revival is there for the pinned runs alone, and must not get new work.
			forPinnedRuns := j.mayHaveLifeboat(p.BuildID) || slices.Contains(revived, p.Version)
			switch {
			case p.Version == incident.Version{}:
				replaced, silentReplacement = replaced || fresh, silentReplacement || !fresh
			case p.Deployment != j.deployment || !slices.Contains(builds, p.BuildID):
			case forPinnedRuns && !slices.Contains(j.rec.Pollers, incident.Hash(p.Identity)):
			case !fresh:
				silent = true
			default:
				found.Current = found.Current || p.BuildID == j.rec.FormerCurrent
				found.Ramping = found.Ramping || p.BuildID == j.rec.FormerRamping
				found.Stay = found.Stay || p.At.After(j.pollersTimeOut())
			}
		}
		allFound := found.Current == slices.Contains(builds, j.rec.FormerCurrent) && found.Ramping == slices.Contains(builds, j.rec.FormerRamping)
		if j.rec.Restored && allFound {
			break // The other queues could change nothing.
		}
	}
	// A worker that has not polled yet may be in a long poll.
	tooEarly := j.lookedAt.Before(stopped.Add(temporal.LongestPoll))
	found.Known = true
	switch {
	case j.rec.Restored && (found.Current || found.Ramping):
		j.survivors = found
	case replaced:
		j.survivors = deletion.Survivors{Known: true}
	case tooEarly && (silentReplacement || (silent && !found.Current)):
	default:
		j.survivors = found
	}
	return nil
}

// survivorsDue spaces the readings out. Once none was found, only the poller timeout calls for another.
func (j *job) survivorsDue(stopped time.Time) bool {
	// The first reading leaves a live worker a moment to poll.
	if stopped.IsZero() || time.Now().Before(stopped.Add(j.e.timing.Retry)) {
		return false
	}
	if s := j.survivors; s.Known && !s.Current && !s.Ramping {
		timeout := j.pollersTimeOut()
		return j.lookedAt.Before(timeout) && !time.Now().Before(timeout)
	}
	return time.Since(j.lookedAt) >= j.e.timing.MaxBackoff
}

// restore puts one part of the routing back. The record says so first, or a restart would take it for someone else's.
func (j *job) restore(ctx context.Context, call func(context.Context, *temporal.Deployment) error) error {
	j.rec.Restored = true
	if err := j.save(ctx); err != nil {
		return err
	}
	return j.change(ctx, func(ctx context.Context) error { return call(ctx, j.described) })
}

func (j *job) restoreCurrent(ctx context.Context, d *temporal.Deployment) error {
	return j.client().SetCurrent(ctx, d, j.rec.FormerCurrent)
}

func (j *job) restoreRamp(ctx context.Context, d *temporal.Deployment) error {
	return j.client().SetRamp(ctx, d, j.rec.FormerRamping, j.rec.FormerRampPercent)
}

func (j *job) announceRestore(ctx context.Context) error {
	d := j.described
	audit := j.audit(incident.EventRoutingRestored, j.rec.DeploymentRef, cmp.Or(d.Current, d.RampingBuildID), d.RoutingChanged.String())
	audit.Detail = "Workers other than the TWD's own poll as this version, and no others serve its task queues, so it gets new work again."
	err := j.e.o.Reporter.Record(ctx, audit)
	j.rec.RestoreAnnounced = err == nil
	return err
}
