package temporal

import (
	"context"
	"slices"
	"time"

	historypb "go.temporal.io/api/history/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Temporal keeps no record of when a queue was last served, nor of the tasks that timed out on it.
// This file reads both from the histories of a few runs.
// So it can miss that a queue was served lately, and lost activities are counted only among those runs.

const (
	// pastRuns is how many open runs are read, and how many closed ones.
	pastRuns   = 10
	pastEvents = 200
)

// PastQuestion asks what the workers of a version, or unversioned ones, did on a queue.
type PastQuestion struct {
	incident.Version
	Queue incident.Queue
	Since time.Time
	// OldestWaiting is when the queue's oldest task was put there, or zero. Tasks go in order,
	// so the runs that were served last are those that started just before.
	OldestWaiting time.Time
	// AnyRun is for an activity queue that no other workers poll, and that other deployments' runs use.
	AnyRun bool
}

// Past is what some runs show of a queue.
type Past struct {
	// Served is the last sign of a worker, or zero.
	Served time.Time
	// Lost are the runs with an activity that timed out on the queue before any worker took it.
	Lost []Lost
}

// ReadPast returns what it has learnt, also with an error.
func (c *Client) ReadPast(ctx context.Context, ask PastQuestion) (past Past, err error) {
	among := ask.runs()
	if among == "" {
		return past, nil
	}
	open := openRuns.and(among)
	if !ask.OldestWaiting.IsZero() {
		open = open.and(startedBefore(ask.OldestWaiting.Add(time.Second)))
	}
	closed := query{precise: isClosed + " AND " + anyDivision, plain: isClosed}.and(among).and(closedAfter(ask.Since))
	for _, q := range []query{open, closed} {
		rows, _, err := (&asker{Client: c}).page(ctx, q, pastRuns, nil)
		if err != nil {
			return past, err
		}
		for _, r := range rows {
			if err := c.readPastOf(ctx, r, ask, &past); err != nil && !IsNotFound(err) {
				return past, err
			}
		}
	}
	return past, nil
}

// runs selects those whose tasks on the queue were the version's, or is empty if nothing does.
func (ask PastQuestion) runs() string {
	own := onQueues([]incident.Queue{ask.Queue})
	switch {
	case ask.AnyRun:
		return hasBegun
	case !matchable(ask.String()), own == "":
		return ""
	case ask.Queue.Type != incident.WorkflowQueue && ask.BuildID == "":
		return ""
	case ask.Queue.Type != incident.WorkflowQueue:
		return onVersion(ask.Version)
	case ask.BuildID == "":
		return own + " AND " + hasBegun + " AND " + versionAttribute + " IS NULL"
	}
	return own + " AND " + onVersion(ask.Version)
}

func (c *Client) readPastOf(ctx context.Context, r row, ask PastQuestion, past *Past) error {
	if ask.Queue.Type == incident.WorkflowQueue {
		return c.readLastWorkflowTask(ctx, r.Run, ask, past)
	}
	if r.closed.IsZero() { // A history shows an activity's attempts only once the last has ended.
		e, err := c.DescribeRun(ctx, r.WorkflowID, r.RunID)
		if e == nil {
			return err
		}
		for _, task := range e.Tasks {
			if task.Queue == ask.Queue {
				past.Served = Latest(past.Served, task.LastWorked)
			}
		}
	}
	return c.readEndedActivities(ctx, r.Run, ask, past)
}

func (c *Client) readLastWorkflowTask(ctx context.Context, run incident.Run, ask PastQuestion, past *Past) error {
	read := 0
	return c.backwards(ctx, run, func(event *historypb.HistoryEvent) bool {
		at, completed := event.GetEventTime().AsTime(), event.GetWorkflowTaskCompletedEventAttributes()
		if completed != nil && run.TaskQueue == ask.Queue.Name && versionOf(completed.GetDeploymentVersion()) == ask.Version {
			past.Served = Latest(past.Served, at)
		}
		read++
		return completed != nil || at.Before(ask.Since) || read == pastEvents
	})
}

func (c *Client) readEndedActivities(ctx context.Context, run incident.Run, ask PastQuestion, past *Past) error {
	type ending struct {
		at     time.Time
		served bool
	}
	// Only the event that schedules an activity names its queue, and it comes last here.
	endings, read := map[int64]ending{}, 0
	return c.backwards(ctx, run, func(event *historypb.HistoryEvent) bool {
		at := event.GetEventTime().AsTime()
		if id, served := endOfActivity(event); id != 0 && at.After(ask.Since) {
			endings[id] = ending{at, served}
		}
		end, ended := endings[event.GetEventId()]
		delete(endings, event.GetEventId())
		switch {
		case !ended || event.GetActivityTaskScheduledEventAttributes().GetTaskQueue().GetName() != ask.Queue.Name:
		case end.served:
			past.Served = Latest(past.Served, end.at)
		case !slices.ContainsFunc(past.Lost, func(l Lost) bool { return l.RunID == run.RunID }):
			past.Lost = append(past.Lost, Lost{run, end.at})
		}
		read++
		return (at.Before(ask.Since) && len(endings) == 0) || read == pastEvents
	})
}

// endOfActivity returns the event that scheduled an activity which a worker has ended, or which no worker took in time. Else it returns 0.
func endOfActivity(event *historypb.HistoryEvent) (scheduled int64, served bool) {
	if timedOut := event.GetActivityTaskTimedOutEventAttributes(); timedOut.GetStartedEventId() == 0 && timedOut != nil {
		return timedOut.GetScheduledEventId(), false
	}
	return max(event.GetActivityTaskCompletedEventAttributes().GetScheduledEventId(), event.GetActivityTaskFailedEventAttributes().GetScheduledEventId()), true
}

// Latest takes the zero time for unknown.
func Latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
