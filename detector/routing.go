package detector

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/verdict"
)

// routedTo matches the work that follows the routing to v, or with an empty build ID to unversioned workers.
func routedTo(v incident.Version) func(verdict.Problem) bool {
	return func(p verdict.Problem) bool {
		return p.Kind == incident.DeadRouting && (p.Version == v || (p.BuildID == "" && v.BuildID == ""))
	}
}

// checkRouting reports the new work that waits for v, which has no pollers on
// the queues; an empty build ID stands for unversioned workers. Explained says
// that pinned runs account for the backlog. Seen says that a run bore the finding out.
func (s *scan) checkRouting(ctx context.Context, v incident.Version, o outage, explained bool) (found, seen bool, err error) {
	listed, complete := slices.Clone(o.suspects), true
	err = s.client.ListRouted(ctx, o.queues, func(run incident.Run) error {
		if len(listed) == len(o.suspects)+max(s.Sample, maxDescribed) {
			complete = false
			return temporal.ErrStop
		}
		listed = append(listed, run)
		return nil
	})
	described, describeErr := s.describe(ctx, distinct(listed))
	err = cmp.Or(err, describeErr)

	f := incident.Finding{Kind: incident.DeadRouting, Version: v, Queues: o.queues, Query: temporal.RoutedQuery(o.queues)}
	var runs []incident.Run
	for _, e := range described {
		p, waits, judgeErr := s.problemOf(ctx, e, o.queues, routedTo(v))
		if err = cmp.Or(err, judgeErr); !waits {
			continue
		}
		runs, seen = append(runs, blockedBy(e, p)), seen || s.overdue(p.Since)
		// Visibility cannot select a run by where it sends its activities.
		if e.Behavior == temporal.BehaviorPinned || !slices.ContainsFunc(o.queues, func(q incident.Queue) bool { return q.Name == e.TaskQueue }) {
			f.Query = ""
		}
	}
	if complete = complete && err == nil; !complete && v.BuildID == "" {
		o.backlog = s.unversionedBacklog(ctx, o)
	}
	seen = seen || o.losses.count > 0
	if !seen && (complete || explained || !s.overdue(o.oldest())) {
		return false, false, err
	}
	if f.Count = int64(len(runs)); !complete {
		f.Count, f.WaitingSince = max(f.Count, o.backlog.Count, 1), o.oldest()
	}
	if len(runs) == 0 {
		f.Query = ""
	}
	// A run whose activity was lost may wait for its next.
	waitingAndLost := len(runs) + len(o.losses.sample)
	runs = distinct(append(runs, o.losses.sample...))
	f.Count += o.losses.count - int64(waitingAndLost-len(runs))
	f.Lost, f.LostSince = o.losses.count, o.losses.since.UTC()

	f.Cause = fmt.Sprintf("New work goes to this version, and none of its workers polls %s.", &o)
	if v.BuildID == "" {
		f.Cause = fmt.Sprintf("New work goes to unversioned workers, and none polls %s.", &o)
	}
	s.noteBusyWorkers(ctx, &f, "New work", o)
	f.Cause += o.losses.sentence()
	s.report(ctx, f, runs)
	return true, seen, err
}

// distinct keeps the first of each run.
func distinct(runs []incident.Run) []incident.Run {
	seen := map[string]bool{}
	return slices.DeleteFunc(runs, func(run incident.Run) bool {
		repeat := seen[run.RunID]
		seen[run.RunID] = true
		return repeat
	})
}

// unversionedBacklog leaves out the pinned tasks, which a queue's own backlog includes.
func (s *scan) unversionedBacklog(ctx context.Context, o outage) (total temporal.Backlog) {
	for _, q := range o.queues {
		backlog, err := s.client.VersionBacklog(ctx, incident.Version{}, q, true)
		if err != nil {
			return o.backlog // In doubt, report.
		}
		total = total.Plus(backlog)
	}
	return total
}
