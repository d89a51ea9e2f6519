package teardown

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/pinned"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// A force-delete would hand a version's pending activities to other workers, so a version that has any is kept.
// So is one whose runs cannot be listed or described. If the count itself fails, the version is kept only if
// a run was seen to have one, or if its activity queues have tasks waiting or cannot be read.

// errStillPolled stands in for Temporal's refusal, where asking for that would first take many descriptions.
var errStillPolled = errors.New("workers still poll for the version")

// activityCheck looks at the versions of one attempt.
type activityCheck struct {
	*job
	// heldUntil bounds the descriptions while the TWD is held. What is not done by then follows its release.
	heldUntil time.Time
}

// mustKeep reports whether a version has, or may have, pending activities. Its only error is errStillPolled.
func (a *activityCheck) mustKeep(ctx context.Context, build string, c count, countFailed bool) (bool, error) {
	if c.runs == 0 && !countFailed {
		delete(a.activitiesSeen, build)
		return false, nil
	}
	if a.facts().Holding() {
		if a.heldUntil.IsZero() {
			a.heldUntil = time.Now().Add(finalCheckTimeout)
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, a.heldUntil)
		defer cancel()
	}
	var pending bool
	var err error
	if countFailed {
		pending, err = a.checkUncounted(ctx, a.version(build))
	} else {
		pending, err = a.describeRuns(ctx, a.version(build), c.runs)
	}
	switch {
	case errors.Is(err, errStillPolled):
		return false, err
	case err != nil && (ctx.Err() != nil || errors.Is(err, temporal.ErrListingBehind)):
	case err != nil:
		a.fail(fmt.Errorf("%s is kept, since its runs could not be checked for pending activities: %w", build, err))
	case pending:
		a.activitiesSeen[build] = time.Now()
	default:
		delete(a.activitiesSeen, build)
	}
	return pending || err != nil, nil
}

// checkUncounted needs no visibility. A count that fails does not overturn what an earlier attempt has found.
func (a *activityCheck) checkUncounted(ctx context.Context, v incident.Version) (pending bool, err error) {
	known, err := a.client().FindPendingActivity(ctx, v, a.samples[v.BuildID])
	if known.Found || err != nil {
		return known.Found, err
	}
	pending, err = a.client().HasActivityBacklog(ctx, v)
	if _, seen := a.activitiesSeen[v.BuildID]; seen && !pending && err == nil {
		return false, errors.New("it had one, and its runs cannot be counted now")
	}
	return pending, err
}

// describeRuns spares the visibility store a listing where the audit record has named every run.
func (a *activityCheck) describeRuns(ctx context.Context, v incident.Version, total int64) (pending bool, err error) {
	client := a.client()
	if sample := a.samples[v.BuildID]; int64(len(sample)) == total {
		activities, err := client.FindPendingActivity(ctx, v, sample)
		if err != nil || !activities.Outdated {
			return activities.Found, err
		}
	}
	if total > pinned.SampleSize {
		if last, _ := client.LastPoll(ctx, v); !last.IsZero() { // If that cannot be told, the runs are described.
			return false, errStillPolled
		}
	}
	return client.HasPendingActivity(ctx, v)
}

// keptForActivities reports that a version had pending activities after the TWD's pods could have finished them.
func (j *job) keptForActivities(build string) bool {
	stopped := j.podsStopped()
	return !stopped.IsZero() && j.activitiesSeen[build].After(stopped)
}
