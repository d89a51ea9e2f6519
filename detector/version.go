package detector

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// checkVersion costs one call for a version that exists and has no old backlog.
func (s *scan) checkVersion(ctx context.Context, v incident.Version) error {
	info, err := s.describeVersion(ctx, v)
	if err == nil && info == nil {
		info, err = s.checkDeleted(ctx, v)
	}
	if err != nil {
		return about(v, err)
	}
	s.observer.Remember(v, info)
	s.compareWithListing(v, info)
	var dead bool
	if info != nil {
		dead, err = s.checkServed(ctx, v, info)
	}
	if err == nil || dead {
		s.memory.routed.checked(v, dead)
	}
	return about(v, err)
}

// checkDeleted reports the runs pinned to a version that did not exist a
// moment ago. It returns the version if a worker has brought it back since.
func (s *scan) checkDeleted(ctx context.Context, v incident.Version) (*temporal.VersionInfo, error) {
	s.observer.Remember(v, nil)
	pinned, err := s.surveyPinned(ctx, v, s.stuckAs(ctx, incident.VersionDeleted, nil))
	served := err == nil && !pinned.proven && len(pinned.runs) > 0
	if pinned.refuted || pinned.Count <= 0 || served {
		return nil, err
	}
	info, again := s.client.DescribeVersionBacklogs(ctx, v)
	if info == nil {
		s.report(ctx, incident.Finding{
			Kind: incident.VersionDeleted, Version: v,
			Count: pinned.Count, UpperBound: pinned.UpperBound, Query: pinned.Query,
			Cause: "The version no longer exists, and only its workers may run these workflows.",
		}, pinned.runs)
	}
	return info, errors.Join(err, again)
}

// outage is the queues on which work waits for workers that are not there.
type outage struct {
	queues []incident.Queue
	// backlog is the server's estimate for them together.
	backlog temporal.Backlog
}

func (o *outage) add(q incident.Queue, backlog temporal.Backlog) {
	o.queues = append(o.queues, q)
	o.backlog = o.backlog.Plus(backlog)
}

// oldest returns when the backlog's oldest task was queued, or zero.
func (o *outage) oldest() time.Time {
	if o.backlog.Age == 0 {
		return time.Time{}
	}
	return time.Now().Add(-o.backlog.Age).UTC().Truncate(time.Second)
}

func (o *outage) String() string {
	var names []string
	for _, q := range o.queues {
		names = append(names, fmt.Sprintf("%s queue %s", q.Type, q.Name))
	}
	return strings.Join(names, ", ")
}

// checkServed looks at the pollers of those queues of v on which something may
// have waited too long. It reports whether new work is routed to v in vain.
func (s *scan) checkServed(ctx context.Context, v incident.Version, info *temporal.VersionInfo) (deadRouting bool, err error) {
	var unpolled, routed outage
	for _, q := range info.Queues {
		// A backlog is an estimate, so it alone does not show that a wait has ended.
		waited := slices.Contains(s.memory.unserved[v], q)
		isShort := func(b temporal.Backlog) bool { return !waited && !b.MayBeOlder(s.Grace) }
		backlog, known := info.Backlogs[q]
		if q.Type == incident.NexusQueue || (known && isShort(backlog)) {
			continue // Nexus tasks are never queued.
		}
		queue, err := s.observer.Queue(ctx, q)
		if err != nil {
			return false, err
		}
		if queue.Pollers[v] > 0 || (!known && isShort(queue.Backlog)) {
			continue
		}
		getsNewWork := slices.Contains(queue.Routes, v)
		if !known {
			if backlog, err = s.client.VersionBacklog(ctx, v, q, getsNewWork); err != nil {
				return false, err
			} else if isShort(backlog) {
				continue
			}
		}
		unpolled.add(q, backlog)
		if getsNewWork && backlog.MayBeOlder(s.Grace) {
			routed.add(q, backlog)
		}
	}
	if len(unpolled.queues) == 0 {
		return false, nil
	}

	// The backlog may be of runs that have closed or moved, so the runs decide.
	// If there are too many to ask, the backlog does.
	pinned, pinnedErr := s.surveyPinned(ctx, v, s.stuckAs(ctx, incident.VersionUnserved, unpolled.queues))
	var newWorkSeen bool
	if len(routed.queues) > 0 {
		deadRouting, newWorkSeen, err = s.checkRouting(ctx, v, routed, pinned.proven)
	}
	presumed := !pinned.refuted && !newWorkSeen && pinned.Count > 0 && s.overdue(unpolled.oldest())
	if pinned.proven || presumed {
		f := incident.Finding{
			Kind: incident.VersionUnserved, Version: v, Queues: unpolled.queues,
			Count: pinned.Count, UpperBound: pinned.UpperBound, Query: pinned.Query,
			Cause: fmt.Sprintf("No worker of this version polls %s, and pinned work waits there.", &unpolled),
		}
		if !pinned.proven {
			f.WaitingSince = unpolled.oldest()
		}
		if f.Workers = s.workersOf(ctx, v, v, unpolled); f.Workers == incident.WorkersBusy {
			f.Cause = busyCause("Pinned work", unpolled)
		}
		s.report(ctx, f, pinned.runs)
	}
	return deadRouting, errors.Join(pinnedErr, err)
}

// workersOf says whether the workers of v live, although work that is pinned as given waits for them in an outage.
func (s *scan) workersOf(ctx context.Context, v, pinned incident.Version, o outage) incident.Workers {
	state, _ := s.observer.Observe(ctx, pinned, o.queues) // What is not known is not said.
	for _, q := range o.queues {
		for _, r := range state.Routes(q, pinned) {
			if r.BuildID == v.BuildID && r.Busy {
				return incident.WorkersBusy
			}
		}
	}
	return ""
}

func busyCause(work string, o outage) string {
	return fmt.Sprintf("%s waits on %s. The workers are alive and poll another queue: their slots for this one may be full, or its own workers may have stopped.", work, &o)
}
