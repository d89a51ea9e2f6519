package temporal

import (
	"context"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Lost is a run whose task timed out before any worker took it.
type Lost struct {
	incident.Run
	At time.Time
}

// lostRuns timed out with no task completed. Both the status and the time fit one index of a SQL store.
func lostRuns(since time.Time) query {
	return query{plain: `ExecutionStatus="TimedOut" AND ` + closedAfter(since) + " AND " + hasNotBegun}
}

func lostOn(q incident.Queue, since time.Time) query {
	return lostRuns(since).and(onQueues([]incident.Queue{q}))
}

// LosingQueues returns the workflow queues on which a run has been lost since then. With an error it returns those found so far.
func (c *Client) LosingQueues(ctx context.Context, since time.Time) (map[incident.Queue]bool, error) {
	queues := map[incident.Queue]bool{}
	err := (&asker{Client: c, plain: true}).walkQueues(ctx, lostRuns(since), nil, func(r row) {
		queues[incident.Queue{Name: r.TaskQueue, Type: incident.WorkflowQueue}] = true
	})
	return queues, err
}

// EachLost streams the runs that a workflow queue has lost since then, the latest first.
func (c *Client) EachLost(ctx context.Context, q incident.Queue, since time.Time, each func(Lost) error) error {
	return (&asker{Client: c, plain: true}).each(ctx, lostOn(q, since), smallPage, func(r row) error {
		// A cron chain can time out between two firings.
		if r.TaskQueue != q.Name || r.due.After(r.closed) {
			return nil
		}
		return each(Lost{r.Run, r.closed})
	})
}

// CountLost counts them. It is 0 for a name that no query can match.
func (c *Client) CountLost(ctx context.Context, q incident.Queue, since time.Time) (int64, error) {
	if !matchable(q.Name) {
		return 0, nil
	}
	return (&asker{Client: c, plain: true}).count(ctx, lostOn(q, since))
}
