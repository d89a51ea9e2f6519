package lifeboat

import (
	"context"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// sampleSize bounds the runs that are described to see what they need.
const sampleSize = 10

// service is what Temporal shows of how a version's runs are served.
type service struct {
	// registered says that the version exists, and anyPoll that one of its queues has been polled by workers that are not going.
	registered, anyPoll bool
	// polled says that those poll every queue that is needed. unserved are the needed queues that they do not, or all if they poll none.
	polled   bool
	unserved []incident.Queue
	// failingReplay counts, among the sampled runs, those whose workflow task fails as non-deterministic.
	sampled, failingReplay int
}

// readService needs only the queues that have work: a version keeps those that its dead pods had to themselves.
func (b *boat) readService(ctx context.Context, client *temporal.Client) (s service, err error) {
	since := b.pollers.lastStopping.Add(b.fleet.timing.OldWorkersStop)
	if b.rec.Since.After(since) {
		since = b.rec.Since
	}
	info, err := b.describe(ctx, client)
	if err != nil {
		return s, err
	}
	if s.unserved, err = client.Unpolled(ctx, b.rec.Version(), b.rec.Queues, since); err != nil {
		return s, err
	}
	s.registered, s.anyPoll = info != nil, len(s.unserved) < len(b.rec.Queues)
	if !s.anyPoll {
		return s, nil
	}
	if info == nil {
		if may, err := b.mayServeUnregistered(ctx, client); !may {
			return s, err
		}
	}
	for _, q := range b.rec.Queues {
		// A version that was registered again can lack a queue, whose tasks then never reach its workers.
		if info != nil && !slices.Contains(info.Queues, q) && !slices.Contains(s.unserved, q) {
			s.unserved = append(s.unserved, q)
		}
	}
	var needed []incident.Queue
	if len(s.unserved) > 0 || b.mayFailReplay() {
		if needed, err = b.sampleRuns(ctx, client, &s); err != nil {
			return s, err
		}
	}
	if s.unserved, err = b.withWork(ctx, client, s.unserved, needed); err != nil {
		return s, err
	}
	s.polled = len(s.unserved) == 0
	return s, nil
}

// mayFailReplay is true until the incident has resolved, and a while beyond. Later failures are the scans' to find.
func (b *boat) mayFailReplay() bool {
	isNew := time.Since(b.rec.Since) < b.fleet.timing.LifeboatStart
	return b.rec.Phase == Launched && !b.runs.none && (isNew || b.rec.Failure.Reason != "" || b.fleet.o.Reporter.IsOpen(b.rec.IncidentID))
}

// sampleRuns returns the queues that some of the pinned runs need, and notes how those fare.
func (b *boat) sampleRuns(ctx context.Context, client *temporal.Client, s *service) (needed []incident.Queue, err error) {
	v := b.rec.Version()
	err = client.ListPinned(ctx, v, sampleSize, func(run incident.Run) error {
		e, err := client.DescribeRun(ctx, run.WorkflowID, run.RunID)
		if e == nil || !e.PinnedTo(v) {
			return err
		}
		s.sampled++
		needed = append(needed, incident.Queue{Name: e.TaskQueue, Type: incident.WorkflowQueue})
		for _, task := range e.Tasks {
			needed = append(needed, task.Queue)
		}
		if task, pending := e.WorkflowTask(); pending && task.Attempt > 1 {
			err = client.ReadStall(ctx, e)
		}
		if e.Stall != nil && e.Stall.FailsReplay && !e.Stall.LeftBehind() {
			s.failingReplay++
		}
		return err
	})
	return needed, err
}

// withWork returns those of the queues that are needed, or have tasks waiting for the version.
func (b *boat) withWork(ctx context.Context, client *temporal.Client, queues, needed []incident.Queue) (found []incident.Queue, err error) {
	for _, q := range queues {
		var backlog temporal.Backlog
		if !slices.Contains(needed, q) && q.Type != incident.NexusQueue {
			if backlog, err = client.VersionBacklog(ctx, b.rec.Version(), q, false); err != nil {
				return nil, err
			}
		}
		if backlog.Count > 0 || slices.Contains(needed, q) {
			found = append(found, q)
		}
	}
	return found, nil
}
