package temporal

import (
	"context"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// walkQueues shows visit some runs of q on each task queue but the skipped ones. The server
// cannot group by queue, so each page is asked for without the queues seen so far.
func (a *asker) walkQueues(ctx context.Context, q query, skip []string, visit func(row)) error {
	named := slices.DeleteFunc(slices.Clone(skip), func(name string) bool { return !matchable(name) })
	others := func() *cursor[row] {
		rest := q
		if len(named) > 0 {
			rest = q.and(queueAttribute + " NOT IN " + list(named))
		}
		if len(named) > 0 && q.hint != "" && a.sqlStore.Load() {
			rest.hint += " AND " + gaps(queueAttribute, named)
		}
		return a.list(ctx, rest, pagesOf(smallPage))
	}
	for pages := others(); ; {
		rows, err := pages.next()
		known := len(named)
		for _, r := range rows {
			if visit(r); matchable(r.TaskQueue) && !slices.Contains(named, r.TaskQueue) {
				named = append(named, r.TaskQueue)
			}
		}
		if err != nil || pages.done {
			return err
		}
		if len(named) > known {
			pages = others()
		}
	}
}

// RoutedQueue is the task queue of runs that go wherever its new work does.
type RoutedQueue struct {
	// Unstarted says that a run has yet to complete its first task there.
	Unstarted bool
	// Deployment last ran one of its AutoUpgrade runs. It is empty if none was seen.
	Deployment string
}

// RoutedQueues returns, by name, the queues of AutoUpgrade runs, and of the runs that were due more than grace
// ago and have yet to complete a task. It leaves out the served ones. With an error it returns those found so far.
func (c *Client) RoutedQueues(ctx context.Context, grace time.Duration, served []string) (map[string]RoutedQueue, error) {
	due := "ExecutionTime<" + timeLiteral(time.Now().Add(-grace))
	routed := query{
		precise: isRunning + " AND ((" + due + " AND " + hasNotBegun + ") OR " + isAutoUpgrade + ")",
		plain:   isRunning + " AND " + due,
		hint:    openStatus,
	}
	queues := map[string]RoutedQueue{}
	err := (&asker{Client: c}).walkQueues(ctx, routed, served, func(r row) {
		q := queues[r.TaskQueue]
		if r.mayBePinned() {
			q.Unstarted = true
		} else {
			q.Deployment = r.version().Deployment
		}
		queues[r.TaskQueue] = q
	})
	return queues, err
}

// ListOnVersion streams the open runs that last ran on v, pinned or not, newest first.
func (c *Client) ListOnVersion(ctx context.Context, v incident.Version, each func(incident.Run) error) error {
	return (&asker{Client: c}).each(ctx, openRuns.and(near(v)), maxPage/4, func(r row) error {
		if r.version() != v {
			return nil
		}
		return each(r.Run)
	})
}
