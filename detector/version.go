package detector

import (
	"context"
	"errors"
	"fmt"
	"slices"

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
		err = errors.Join(err, s.findRefused(ctx, v, info))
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

// checkServed looks at the workers of those queues of v on which something may
// have waited too long. It reports whether new work is routed to v in vain.
func (s *scan) checkServed(ctx context.Context, v incident.Version, info *temporal.VersionInfo) (deadRouting bool, err error) {
	var unpolled, routed outage
	for _, q := range info.Queues {
		o, getsNewWork, err := s.checkQueue(ctx, versionQueue{v, q}, info)
		if err != nil {
			return false, err
		}
		unpolled.add(o)
		// A run that starts pinned to it is new work too.
		losesNewWork := o.losses.count > 0 && (getsNewWork || q.Type == incident.WorkflowQueue)
		if losesNewWork || (getsNewWork && o.backlog.MayBeOlder(s.Grace)) {
			routed.add(o)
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
	losesActivities := unpolled.losses.count > routed.losses.count && pinned.Count > 0
	if pinned.proven || presumed || losesActivities {
		f := incident.Finding{
			Kind: incident.VersionUnserved, Version: v, Queues: unpolled.queues,
			Count: pinned.Count, UpperBound: pinned.UpperBound, Query: pinned.Query,
			Cause: fmt.Sprintf("No worker of this version polls %s, and pinned work waits there.", &unpolled),
		}
		if !pinned.proven {
			f.WaitingSince = unpolled.oldest()
		}
		s.noteBusyWorkers(ctx, &f, "Pinned work", unpolled)
		if losesActivities {
			f.Cause += unpolled.losses.sentence()
		}
		s.report(ctx, f, pinned.runs)
	}
	return deadRouting, errors.Join(pinnedErr, err)
}

// checkQueue returns an outage with no queue if all is well.
func (s *scan) checkQueue(ctx context.Context, p versionQueue, info *temporal.VersionInfo) (o outage, getsNewWork bool, err error) {
	backlog, known := info.Backlogs[p.queue]
	if p.queue.Type == incident.NexusQueue || (known && !s.isWorthALook(p, backlog)) {
		return o, false, nil // Nexus tasks are never queued.
	}
	queue, err := s.observer.Queue(ctx, p.queue)
	if err != nil {
		return o, false, err
	}
	getsNewWork = slices.Contains(queue.Routes, p.version)
	if !known {
		workers, _ := s.observer.Workers(ctx, p.queue, p.version) // It can fail only as Queue does.
		// The queue's own figures are those of all versions, so that another's workers may be taking tasks.
		all := queue.Backlog
		all.Taken = false
		if !workers.Serve() && s.isWorthALook(p, all) {
			if backlog, err = s.client.VersionBacklog(ctx, p.version, p.queue, getsNewWork); err != nil {
				return o, false, err
			}
		}
	}
	o, err = s.outageAt(ctx, p, backlog, routing{getsNewWork, info.Activated})
	return o, getsNewWork, err
}

// noteBusyWorkers says so if the finding's workers live, although work waits for them.
func (s *scan) noteBusyWorkers(ctx context.Context, f *incident.Finding, work string, o outage) {
	var pinned incident.Version
	if f.Kind.Pinned() {
		pinned = f.Version
	}
	state, _ := s.observer.Observe(ctx, pinned, o.queues) // What is not known is not said.
	for _, q := range o.queues {
		for _, r := range state.Routes(q, pinned) {
			if r.BuildID != f.BuildID || !r.Busy {
				continue
			}
			why := "The workers are alive and poll another queue: their slots for this one may be full, or its own workers may have stopped."
			if r.Full {
				why = "The workers are alive, but all their slots for it are taken."
			}
			f.Workers, f.Cause = incident.WorkersBusy, fmt.Sprintf("%s waits on %s. %s", work, &o, why)
		}
	}
}
