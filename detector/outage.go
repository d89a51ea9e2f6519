package detector

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// behindTime is how old a backlog gets before its workers are looked at, so that a later scan knows when they last served it.
const behindTime = 30 * time.Second

// outage is the queues on which work waits, or is lost, for want of workers.
type outage struct {
	queues []incident.Queue
	// backlog is the server's estimate for them together.
	backlog temporal.Backlog
	losses  losses
	// suspects are runs that were seen to wait there.
	suspects []incident.Run
}

func (o *outage) add(other outage) {
	o.queues = append(o.queues, other.queues...)
	o.backlog = o.backlog.Plus(other.backlog)
	o.losses.add(other.losses)
	o.suspects = append(o.suspects, other.suspects...)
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

// versionQueue is a queue as one version serves it. An empty build ID stands for unversioned workers.
type versionQueue struct {
	version incident.Version
	queue   incident.Queue
}

// workers returns the version as polls and routes name it.
func (p versionQueue) workers() incident.Version {
	if p.version.BuildID == "" {
		return incident.Version{}
	}
	return p.version
}

// routing says whether a version gets a queue's new work, and if that is known, since when. Earlier losses were another's.
type routing struct {
	getsNewWork bool
	since       time.Time
}

// hadFinding reports whether an open incident has the queue as unserved.
func (s *scan) hadFinding(p versionQueue) bool {
	return slices.ContainsFunc(s.unresolved, func(f incident.Finding) bool { return f.Version == p.version && slices.Contains(f.Queues, p.queue) })
}

// isWorthALook reports whether a queue may lack workers, by what is known without a call.
// A backlog is an estimate, so it alone does not show that an outage has ended.
func (s *scan) isWorthALook(p versionQueue, b temporal.Backlog) bool {
	untaken := !b.Taken && (b.Count > 0 || b.Added)
	return untaken || b.MayBeOlder(min(s.Grace/2, behindTime)) || s.hadFinding(p) || s.losing[p.queue] || s.awaitsLosses(p)
}

// outageAt returns the queue as an outage if nobody has served it for the grace period, and work has waited that long or has been lost.
// Backlog is that of the version's work.
// The grace period counts from when the queue was last served, so that the restart of a worker which is behind is no finding.
// The signs of that are a poll, a heartbeat, a task that was just taken, an earlier scan, and failing those some runs' histories.
func (s *scan) outageAt(ctx context.Context, p versionQueue, backlog temporal.Backlog, r routing) (outage, error) {
	queue, err := s.observer.Queue(ctx, p.queue)
	if err != nil {
		return outage{}, err
	}
	workers, _ := s.observer.Workers(ctx, p.queue, p.workers()) // It can fail only as Queue does.
	served := workers.LastServed
	if workers.Serve() {
		served = time.Now()
	} else if len(queue.Polls) == 0 && queue.Backlog.Taken {
		served = temporal.Latest(served, time.Now().Add(-temporal.RateWindow))
	}
	served = s.memory.served.note(p, served)
	// An outage ends only when workers are seen: those that stop for good must not pass for a recovery.
	known := s.hadFinding(p)
	if workers.Serve() || (!known && s.isRecent(served)) {
		return outage{}, nil
	}

	o := outage{queues: []incident.Queue{p.queue}, backlog: backlog}
	waits := backlog.MayBeOlder(s.Grace)
	selected := temporal.Losses{Version: p.workers(), Queue: p.queue, GetsNewWork: r.getsNewWork, Since: temporal.Latest(r.since, time.Now().Add(-p.lossMemory()))}
	lost, err := s.lostRuns(ctx, selected, known)
	s.noteActivitiesInVain(p, backlog, served)
	mayLoseActivities := p.queue.Type == incident.ActivityQueue && (known || s.awaitsLosses(p))
	mayBeForgotten := waits && !known && s.Grace > s.client.PollerMemory()
	if len(lost) > 0 || mayLoseActivities || mayBeForgotten {
		past := s.readPast(ctx, p, queue, &o)
		served = s.memory.served.note(p, past.Served)
		lost = append(lost, past.Lost...)
	}
	if !known && s.isRecent(served) {
		return outage{}, err
	}
	if err == nil {
		selected.Since = temporal.Latest(selected.Since, served)
		o.losses, err = s.lossesAmong(ctx, lost, selected)
	}
	if !waits && !known && o.losses.count == 0 {
		return outage{}, err
	}
	return o, err
}

func (s *scan) isRecent(t time.Time) bool { return !t.IsZero() && !s.overdue(t) }

// readPast asks the runs what the server has forgotten. If that fails, the scan is incomplete, and reports what it has.
func (s *scan) readPast(ctx context.Context, p versionQueue, queue *temporal.QueueInfo, o *outage) temporal.Past {
	ask := temporal.PastQuestion{Version: p.workers(), Queue: p.queue, Since: time.Now().Add(-max(s.Grace, p.lossMemory()))}
	if s.overdue(o.oldest()) {
		ask.OldestWaiting = o.oldest()
	}
	if p.queue.Type == incident.ActivityQueue && !slices.ContainsFunc(queue.Polls, func(poll temporal.Poll) bool { return poll.Version != ask.Version }) {
		ask.AnyRun = !s.runsWorkflows(ctx, ask.Version)
	}
	past, err := s.client.ReadPast(ctx, ask)
	if err != nil {
		s.failures.Add(fmt.Errorf("task queue %s: %w", p.queue.Name, err))
	}
	return past
}

func (s *scan) runsWorkflows(ctx context.Context, v incident.Version) bool {
	if v.BuildID == "" {
		return false
	}
	info, _ := s.observer.Version(ctx, v) // Its check has described it.
	return info != nil && slices.ContainsFunc(info.Queues, func(q incident.Queue) bool { return q.Type == incident.WorkflowQueue })
}
