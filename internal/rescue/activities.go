package rescue

import (
	"fmt"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/temporal"
)

// A replay does not show that the destination has a run's activities. Only an attempt there does.

// activityPatience is how long an activity may take to start, and one that is under way to finish, while the rescue waits.
const activityPatience = 3 * time.Second

// untriedActivity is one that the move has sent to the destination, as it was before.
type untriedActivity struct {
	temporal.Task
	// taken is when an attempt was first seen under way there.
	taken time.Time
}

// noteActivities remembers the activities that the move sends to the destination, as they are before it.
func (m *move) noteActivities(to temporal.Override, routes []Route) {
	for _, t := range m.last.Tasks {
		goesThere := slices.ContainsFunc(routes, func(r Route) bool { return r.Queue == t.Queue && r.Version == to.Version })
		if t.Activity != "" && !t.Started && goesThere {
			m.untried = append(m.untried, &untriedActivity{Task: t})
		}
	}
}

// checkActivities takes in a description, and fails if the destination has refused an activity as unknown.
func (m *move) checkActivities(now *temporal.Execution) error {
	for _, t := range now.Tasks {
		// Temporal does not note an unversioned worker as the last one, so there the attempts tell.
		retried := slices.ContainsFunc(m.untried, func(before *untriedActivity) bool { return before.ID == t.ID && t.Attempt > before.Attempt })
		if t.Unregistered && !t.Started && (retried || t.LastWorker == m.applied.Version) {
			return unfitError{fmt.Errorf("the workers at the destination do not have its activity %s", t.Activity)}
		}
	}
	m.untried = slices.DeleteFunc(m.untried, func(before *untriedActivity) bool {
		i := slices.IndexFunc(now.Tasks, func(t temporal.Task) bool { return t.ID == before.ID })
		tried := i < 0 || m.tried(before, now.Tasks[i])
		if tried {
			m.triedActivities.Store(before.Activity, true)
		}
		return tried
	})
	return nil
}

// tried reports whether the destination has shown that it has an activity. A worker starts even one that it
// lacks, and then refuses it, so an attempt that is under way shows nothing until it has lasted.
func (m *move) tried(before *untriedActivity, now temporal.Task) bool {
	if !now.Started {
		return now.Attempt > before.Attempt
	}
	if before.taken.IsZero() {
		before.taken = time.Now()
	}
	_, typeTried := m.triedActivities.Load(now.Activity)
	return typeTried || time.Since(before.taken) >= activityPatience
}

// awaitsActivity reports whether to go on waiting for an attempt at the destination. An activity that is due must
// get one within the wait, unless another of its type has: the workers then have it, and are only busy.
func (m *move) awaitsActivity(waited time.Duration) (bool, error) {
	if m.last.Status != temporal.StatusRunning {
		return false, nil
	}
	for _, t := range m.last.Waiting() {
		_, typeTried := m.triedActivities.Load(t.Activity)
		untried := slices.ContainsFunc(m.untried, func(before *untriedActivity) bool { return before.ID == t.ID })
		switch {
		case typeTried || !untried:
		case waited > m.wait:
			return false, fmt.Errorf("no worker at the destination took its activity %s in %s (see --wait)", t.Activity, m.wait)
		default:
			return true, nil
		}
	}
	mayBeRefused := slices.ContainsFunc(m.untried, func(a *untriedActivity) bool { return time.Since(a.taken) < activityPatience })
	return mayBeRefused || len(m.untried) > 0 && waited < min(activityPatience, m.wait/2), nil
}
