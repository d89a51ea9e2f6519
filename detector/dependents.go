package detector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
	"github.com/pinwatch/pinwatch/internal/verdict"
)

const (
	// enoughRuns is how many runs a search describes if the check has a finding. With none it goes on.
	enoughRuns = 500
	// searchBatch is how many runs are described together.
	searchBatch = 50
	// maxNamed bounds the Schedules or activities that a cause names.
	maxNamed = 10
	// routingDelay is ample for every queue to learn that a version gets no more new work.
	routingDelay = 5 * time.Minute
)

// search looks among the runs that are not pinned to the doomed versions for those that need their
// workers. Visibility knows nothing of tasks, so each run that may is described.
type search struct {
	*check
	sole outage

	// listed waits to be described, and described counts what has been.
	listed    []incident.Run
	described int
	// judged holds the run IDs so far, and earlier those of the listings before this one.
	judged, earlier map[string]bool
	// cutShort is set if some runs were left out.
	cutShort bool

	onQueues, withActivities []incident.Run
	activityTypes            map[string]bool
	// unlisted are pinned runs that visibility does not show as such yet.
	unlisted map[incident.Version][]incident.Run
}

// checkDependents reports the Schedules and runs that need a queue which only the doomed versions
// serve, and the runs that have an activity under way on them.
func (c *check) checkDependents(ctx context.Context) error {
	versions, err := c.doomedVersions(ctx)
	if err != nil || len(versions) == 0 {
		return err
	}
	s := &search{check: c, judged: map[string]bool{}, activityTypes: map[string]bool{}, unlisted: map[incident.Version][]incident.Run{}}
	if s.sole, err = c.soleQueues(ctx, versions); err != nil {
		return err
	}
	scheduleErr := c.findSchedules(ctx, s.sole.queues)
	err = s.describeCandidates(ctx, versions)
	if err != nil && ctx.Err() != nil && s.described >= enoughRuns {
		err = fmt.Errorf("only %d open runs were described; allow more time, raise --visibility-rps, or accept a part with --max-runs: %w", s.described, err)
	}
	var estimate int64
	if s.cutShort && err == nil {
		c.NotChecked = append(c.NotChecked, fmt.Sprintf("the activities of all but %d open runs, unless they wait in a backlog", s.described))
		estimate, err = c.estimateDependents(ctx, s.sole.queues)
	}
	s.reportAll(ctx, estimate)
	return errors.Join(scheduleErr, err)
}

// findSchedules notes the Schedules that will start runs on the queues.
func (c *check) findSchedules(ctx context.Context, queues []incident.Queue) error {
	if !slices.ContainsFunc(queues, func(q incident.Queue) bool { return q.Type == incident.WorkflowQueue }) {
		return nil
	}
	var failures temporal.Failures
	var mu sync.Mutex
	ids, err := c.client.ListSchedules(ctx)
	failures.Add(err)
	temporal.Each(&failures, ids, parallelism, func(id string) error {
		queue, err := c.client.ScheduledQueue(ctx, id)
		if err != nil {
			return fmt.Errorf("the Schedule %s: %w", id, err)
		}
		mu.Lock()
		defer mu.Unlock()
		if slices.Contains(queues, incident.Queue{Name: queue, Type: incident.WorkflowQueue}) {
			c.Schedules = append(c.Schedules, id)
		}
		return nil
	})
	slices.Sort(c.Schedules)
	c.Schedules = slices.Compact(c.Schedules)
	return failures.Err()
}

// describeCandidates goes through the runs that may need the versions, likeliest first.
func (s *search) describeCandidates(ctx context.Context, versions map[incident.Version]*temporal.VersionInfo) error {
	take := func(run incident.Run) error { return s.take(ctx, run) }
	// Any workflow may send an activity to any queue. One that never ran on the versions
	// can have reached them only while they got new work.
	var startedBefore time.Time
	visitors := func() error {
		listed, err := s.client.ListVisitors(ctx, slices.SortedFunc(maps.Keys(versions), compareVersions), take)
		if listed {
			startedBefore = lastNewWork(versions)
		}
		return err
	}
	listings := []struct {
		needed bool
		list   func() error
	}{
		{runActivities(versions), visitors},
		{len(s.sole.queues) > 0, func() error { return s.client.ListRouted(ctx, s.sole.queues, take) }},
		{runActivities(versions), func() error { return s.client.ListBegun(ctx, startedBefore, take) }},
	}
	for _, listing := range listings {
		if !listing.needed || s.cutShort {
			continue
		}
		s.earlier = maps.Clone(s.judged)
		if err := cmp.Or(listing.list(), s.describeListed(ctx)); err != nil {
			return err
		}
	}
	return nil
}

func runActivities(versions map[incident.Version]*temporal.VersionInfo) bool {
	for _, info := range versions {
		if slices.ContainsFunc(info.Queues, func(q incident.Queue) bool { return q.Type == incident.ActivityQueue }) {
			return true
		}
	}
	return false
}

// lastNewWork returns a time after which none of the versions got new work, or zero if that is not known.
func lastNewWork(versions map[incident.Version]*temporal.VersionInfo) (last time.Time) {
	for _, info := range versions {
		if info.Current || info.Ramping || info.Deactivated.IsZero() {
			return time.Time{}
		} else if info.Deactivated.After(last) {
			last = info.Deactivated
		}
	}
	return last.Add(routingDelay)
}

// take is given each listed run.
func (s *search) take(ctx context.Context, run incident.Run) error {
	if s.earlier[run.RunID] {
		return nil
	}
	taken := s.described + len(s.listed)
	enough := taken >= max(enoughRuns, s.Sample)
	if s.cutShort = (enough && s.hasFinding()) || (s.MaxRuns > 0 && taken >= s.MaxRuns); s.cutShort {
		return temporal.ErrStop
	}
	if enough && s.LongSearch != nil {
		s.LongSearch()
		s.LongSearch = nil
	}
	if s.listed = append(s.listed, run); len(s.listed) < searchBatch && taken+1 != enoughRuns {
		return nil
	}
	return s.describeListed(ctx)
}

func (s *search) hasFinding() bool {
	return len(s.result.Findings)+len(s.Schedules)+len(s.onQueues)+len(s.withActivities)+len(s.unlisted) > 0
}

func (s *search) describeListed(ctx context.Context) error {
	described, err := s.describe(ctx, s.listed)
	s.described += len(s.listed)
	s.listed = nil
	for _, e := range described {
		if e != nil && e.Open() && !s.judged[e.RunID] {
			s.judged[e.RunID] = true
			err = cmp.Or(err, s.judge(ctx, e))
		}
	}
	return err
}

func (s *search) judge(ctx context.Context, e *temporal.Execution) error {
	if pin := verdict.PinOf(e); within(s.doomed, pin) {
		if !s.hasPinnedFinding(pin) {
			s.unlisted[pin] = append(s.unlisted[pin], e.Stranded())
		}
		return nil
	}
	// A session has queues of its own, but no other worker on those would save it.
	holdsSession := slices.ContainsFunc(e.Tasks, func(t temporal.Task) bool { return t.HoldsSession() && within(s.doomed, t.LastWorker) })
	if len(s.sole.queues) > 0 && !holdsSession {
		depends, err := s.dependsOn(ctx, e, s.doomed, s.sole.queues)
		if depends {
			s.onQueues = append(s.onQueues, e.Stranded())
		}
		if depends || err != nil {
			return err
		}
	}
	activities := activitiesOn(e, s.doomed)
	if len(activities) > 0 {
		s.withActivities = append(s.withActivities, e.Run)
	}
	for _, activity := range activities {
		s.activityTypes[activity.Type] = true
	}
	return nil
}

// activitiesOn returns the activities that the workers of doomed have under way for a run that is not pinned to it.
func activitiesOn(e *temporal.Execution, doomed incident.Version) []temporal.ActivityUnderWay {
	if !e.Open() || within(doomed, verdict.PinOf(e)) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(e.UnderWay), func(a temporal.ActivityUnderWay) bool { return !within(doomed, a.Version) })
}

// reportAll is given an estimate of the runs on the queues, if they were not all described.
func (s *search) reportAll(ctx context.Context, estimate int64) {
	for v, runs := range s.unlisted {
		s.report(ctx, incident.Finding{Kind: incident.AtRisk, Version: v, Count: int64(len(runs)), Cause: wouldStrand}, runs)
	}
	if count := max(int64(len(s.onQueues)), estimate); count > 0 || len(s.Schedules) > 0 {
		cause := fmt.Sprintf("No other worker would serve %s.", &s.sole)
		if count > 0 {
			cause += " These workflows are not pinned here, but would hang."
		}
		if len(s.Schedules) > 0 {
			cause += fmt.Sprintf(" %s would go on starting runs there: %s.", text.Count(len(s.Schedules), "unpaused Schedule"), text.FirstOf(s.Schedules, maxNamed))
		}
		s.report(ctx, incident.Finding{Kind: incident.QueueAtRisk, Version: s.doomed, Queues: s.sole.queues, Count: count, Cause: cause}, s.onQueues)
	}
	if len(s.withActivities) > 0 {
		cause := fmt.Sprintf("These workflows are not pinned here, but its workers have activities of theirs under way: %s. "+
			"Stopping the workers would fail those attempts, and any session.", text.FirstOf(slices.Sorted(maps.Keys(s.activityTypes)), maxNamed))
		s.report(ctx, incident.Finding{Kind: incident.ActivityAtRisk, Version: s.doomed, Count: int64(len(s.withActivities)), Cause: cause}, s.withActivities)
	}
}

// estimateDependents goes by visibility and the backlogs, for when the runs were not all described.
func (s *scan) estimateDependents(ctx context.Context, queues []incident.Queue) (n int64, err error) {
	for _, q := range queues {
		var more int64
		if q.Type == incident.WorkflowQueue {
			more, err = s.client.CountRouted(ctx, q)
		} else {
			var backlog temporal.Backlog
			backlog, err = s.client.VersionBacklog(ctx, incident.Version{}, q, true)
			more = backlog.Count
		}
		if n += more; err != nil {
			break
		}
	}
	return n, err
}
