package detector

import (
	"cmp"
	"context"
	"fmt"
	"maps"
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
	var listed []incident.Run
	complete := true
	err = s.client.ListRouted(ctx, o.queues, func(run incident.Run) error {
		if len(listed) == max(s.Sample, maxDescribed) {
			complete = false
			return temporal.ErrStop
		}
		listed = append(listed, run)
		return nil
	})
	described, describeErr := s.describe(ctx, listed)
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
	if !seen && (complete || explained || !s.overdue(o.oldest())) {
		return false, false, err
	}
	if f.Count = int64(len(runs)); !complete {
		f.Count, f.WaitingSince = max(f.Count, o.backlog.Count, 1), o.oldest()
	}
	if len(runs) == 0 {
		f.Query = ""
	}
	switch f.Workers = s.workersOf(ctx, v, incident.Version{}, o); {
	case f.Workers == incident.WorkersBusy:
		f.Cause = busyCause("New work", o)
	case v.BuildID == "":
		f.Cause = fmt.Sprintf("New work goes to unversioned workers, and none polls %s.", &o)
	default:
		f.Cause = fmt.Sprintf("New work goes to this version, and none of its workers polls %s.", &o)
	}
	s.report(ctx, f, runs)
	return true, seen, err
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

// checkUnserved looks for work on the queues that no version serves, and no unversioned worker either.
func (s *scan) checkUnserved(ctx context.Context) {
	s.updateCatalogs(ctx)
	s.updateQueues()
	defer s.reportQueues()
	due, urgent := s.vacancies(s.askedQueues(ctx))

	outages := map[string]*outage{}
	// One at a time, to leave the visibility limit to any teardown.
	temporal.Each(&s.failures, append(urgent, s.memory.vacated.next(due, s.memory.limit(vacatedPerScan))...), 1, func(k vacancy) error {
		queue, err := s.observer.Queue(ctx, k.queue)
		if err != nil {
			return fmt.Errorf("task queue %s: %w", k.queue.Name, err)
		}
		var unversioned incident.Version
		switch {
		case queue.Pollers[unversioned] > 0 || !slices.Contains(queue.Routes, unversioned):
			if !s.memory.queues[k].live {
				delete(s.memory.queues, k)
			}
		case queue.Backlog.MayBeOlder(s.Grace):
			deployment := cmp.Or(k.deployment, s.deploymentThatPolls(queue))
			if outages[deployment] == nil {
				outages[deployment] = &outage{}
			}
			outages[deployment].add(k.queue, queue.Backlog)
			return nil
		}
		s.memory.vacated.checked(k, false)
		return nil
	})
	temporal.Each(&s.failures, slices.Sorted(maps.Keys(outages)), 1, func(deployment string) error {
		o := *outages[deployment]
		slices.SortFunc(o.queues, temporal.CompareQueues)
		found, _, err := s.checkRouting(ctx, incident.Version{Deployment: deployment}, o, false)
		if err == nil || found {
			for _, q := range o.queues {
				s.memory.vacated.checked(vacancy{deployment, q}, found)
			}
		}
		return err
	})
}

// deploymentThatPolls names the owner of a queue that no listed version has, or returns "".
// Workers poll before their deployment is listed, and before their version has registered the queue.
func (s *scan) deploymentThatPolls(queue *temporal.QueueInfo) string {
	for _, v := range queue.PollingVersions() {
		if s.covered(v.Deployment) {
			return v.Deployment
		}
	}
	return ""
}

// askedQueues returns the queues that the options add.
func (s *scan) askedQueues(ctx context.Context) (queues []incident.Queue) {
	for _, name := range s.TaskQueues {
		queues = append(queues, incident.Queue{Name: name, Type: incident.WorkflowQueue}, incident.Queue{Name: name, Type: incident.ActivityQueue})
	}
	if s.AllQueues {
		unstarted, err := s.client.UnstartedQueues(ctx, s.Grace)
		s.failures.Add(err)
		queues = append(queues, unstarted...)
	}
	return queues
}
