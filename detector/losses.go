package detector

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

// Work whose timeout is shorter than the grace period never waits for that long. It is found by what it leaves behind.

// How long after the last loss a queue that still has no workers is reported.
const (
	// versionLossMemory outlasts a daily Schedule's pause.
	versionLossMemory = 25 * time.Hour
	// shortLossMemory is for where stopping the work is a cure too: activities, and queues that no version has.
	shortLossMemory = time.Hour
)

func (p versionQueue) lossMemory() time.Duration {
	if p.version.BuildID == "" || p.queue.Type != incident.WorkflowQueue {
		return shortLossMemory
	}
	return versionLossMemory
}

// losses are the runs whose task timed out before any worker took it.
type losses struct {
	sample []incident.Run
	count  int64
	// since is the time from which they are counted.
	since time.Time
}

func (l *losses) add(other losses) {
	l.sample = append(l.sample, other.sample...)
	l.count += other.count
	l.since = earliest(l.since, other.since)
}

// sentence is empty if there are none.
func (l *losses) sentence() string {
	if l.count == 0 {
		return ""
	}
	return fmt.Sprintf(" A task of %s has timed out meanwhile, with no worker to take it.", text.Count(l.count, "workflow"))
}

type losingQueues struct {
	queues map[incident.Queue]bool
	err    error
}

// findLosing lists the workflow queues that have lost a run. A later scan of the daemon looks back only
// as far as a loss that the last one could not report yet.
func (s *scan) findLosing(ctx context.Context) (l losingQueues) {
	since := time.Now().Add(-versionLossMemory)
	if s.memory.primed {
		since = temporal.Latest(since, s.memory.lastComplete.Add(-s.Grace-time.Minute))
	}
	l.queues, l.err = s.client.LosingQueues(ctx, since)
	return l
}

// noteActivitiesInVain remembers work that came when the queue had long been unserved. On a queue
// of one pod's own, the activities that time out as that pod dies are no outage.
func (s *scan) noteActivitiesInVain(p versionQueue, b temporal.Backlog, served time.Time) {
	isFresh := b.Count > 0 && !b.MayBeOlder(s.Grace) && time.Now().Add(-b.Age).Sub(served) > s.Grace
	if p.queue.Type == incident.ActivityQueue && (b.Added || isFresh) {
		s.memory.sentInVain.note(p, time.Now())
	}
}

// awaitsLosses reports whether such work may have timed out since the last scan.
func (s *scan) awaitsLosses(p versionQueue) bool {
	sent := s.memory.sentInVain.note(p, time.Time{})
	return !sent.IsZero() && sent.Add(s.Grace).After(s.memory.lastComplete)
}

// lostRuns returns a sample of the new runs that a queue has lost, the latest first.
func (s *scan) lostRuns(ctx context.Context, selected temporal.Losses, known bool) (lost []temporal.Lost, err error) {
	if selected.Queue.Type != incident.WorkflowQueue || (!known && !s.losing[selected.Queue]) {
		return nil, nil
	}
	err = s.client.EachLost(ctx, selected, func(l temporal.Lost) error {
		if lost = append(lost, l); len(lost) == s.lossSample() {
			return temporal.ErrStop
		}
		return nil
	})
	return lost, err
}

func (s *scan) lossSample() int { return max(s.Sample, DefaultSample) }

// lossesAmong leaves out the losses of an earlier outage, which workers have ended since.
func (s *scan) lossesAmong(ctx context.Context, lost []temporal.Lost, selected temporal.Losses) (l losses, err error) {
	after := selected.Since
	for _, run := range slices.DeleteFunc(lost, func(run temporal.Lost) bool { return !run.At.After(after) }) {
		run.State = incident.Lost
		l.add(losses{sample: []incident.Run{run.Run}, count: 1, since: after})
	}
	if selected.Queue.Type == incident.WorkflowQueue && len(l.sample) == s.lossSample() {
		var all int64
		all, err = s.client.CountLost(ctx, selected)
		l.count = max(l.count, all)
	}
	return l, err
}

// eachLost streams the new runs that a finding's queues have lost, but for those that have been listed.
func eachLost(ctx context.Context, client *temporal.Client, f incident.Finding, listed map[string]bool, each func(incident.Run) error) error {
	for _, q := range f.Queues {
		if f.Lost == 0 || q.Type != incident.WorkflowQueue {
			continue
		}
		queue, err := client.DescribePollers(ctx, q)
		if err != nil {
			return err
		}
		workers := versionQueue{f.Version, q}.workers()
		selected := temporal.Losses{Version: workers, Queue: q, GetsNewWork: f.BuildID == "" || slices.Contains(queue.Routes, workers), Since: f.LostSince}
		err = client.EachLost(ctx, selected, func(run temporal.Lost) error {
			if listed[run.RunID] {
				return nil
			}
			run.State = incident.Lost
			return each(run.Run)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
