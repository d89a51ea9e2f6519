package temporal

import (
	"context"
	"strings"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Lost is a run whose task timed out before any worker took it.
type Lost struct {
	incident.Run
	At time.Time
}

// lostRuns timed out with no task completed, which takes five events. Both the status and the time fit one index of a SQL store.
func lostRuns(since time.Time) query {
	return query{plain: `ExecutionStatus="TimedOut" AND ` + closedAfter(since) + " AND (" + hasNotBegun + " OR HistoryLength<5)"}
}

// Losses selects the runs that a version's workers, or unversioned ones, should have begun on a workflow queue.
type Losses struct {
	incident.Version
	Queue incident.Queue
	// GetsNewWork adds the runs that are not pinned to those that started pinned to the version.
	GetsNewWork bool
	Since       time.Time
}

func (l Losses) query() query {
	var whose []string
	if l.GetsNewWork {
		whose = append(whose, isNotPinned)
	}
	if l.BuildID != "" {
		whose = append(whose, "("+isPinned+" AND "+onVersion(l.Version)+")")
	}
	return lostRuns(l.Since).and(onQueues([]incident.Queue{l.Queue})).and("(" + strings.Join(whose, " OR ") + ")")
}

// LosingQueues returns the workflow queues on which a run has been lost since then. With an error it returns those found so far.
func (c *Client) LosingQueues(ctx context.Context, since time.Time) (map[incident.Queue]bool, error) {
	queues := map[incident.Queue]bool{}
	err := (&asker{Client: c, plain: true}).walkQueues(ctx, lostRuns(since), nil, func(r row) {
		queues[incident.Queue{Name: r.TaskQueue, Type: incident.WorkflowQueue}] = true
	})
	return queues, err
}

// EachLost streams the runs, the latest first.
func (c *Client) EachLost(ctx context.Context, l Losses, each func(Lost) error) error {
	return (&asker{Client: c, plain: true}).each(ctx, l.query(), smallPage, func(r row) error {
		// A cron chain can time out between two firings.
		if r.TaskQueue != l.Queue.Name || r.due.After(r.closed) {
			return nil
		}
		return each(Lost{r.Run, r.closed})
	})
}

// CountLost counts them. It is 0 for a name that no query can match.
func (c *Client) CountLost(ctx context.Context, l Losses) (int64, error) {
	if !matchable(l.Queue.Name) {
		return 0, nil
	}
	return (&asker{Client: c, plain: true}).count(ctx, l.query())
}
