package temporal

import (
	"context"
	"slices"

	"github.com/pinwatch/pinwatch/internal/incident"
)

func onQueues(queues []incident.Queue) string {
	var names []string
	for _, q := range queues {
		if !matchable(q.Name) {
			return ""
		}
		if !slices.Contains(names, q.Name) {
			names = append(names, q.Name)
		}
	}
	return queueAttribute + " IN " + list(names)
}

// RoutedQuery selects the running workflows of those queues that are not
// pinned, whether or not a task of theirs is waiting.
func RoutedQuery(queues []incident.Queue) string {
	return query{precise: isRunning}.and(onQueues(queues)).and(isNotPinned).precise
}

// ListRouted streams the open runs that may have new work waiting on the
// queues, likeliest first. Visibility knows nothing of tasks, so the caller
// describes them.
func (c *Client) ListRouted(ctx context.Context, queues []incident.Queue, each func(incident.Run) error) error {
	own := onQueues(queues)
	ownRuns := openRuns.and(own)
	searches := []search{
		{ // New runs have no versioning attributes until a task completes.
			query: query{precise: ownRuns.precise + " AND " + behaviorAttribute + " IS NULL", plain: ownRuns.plain, hint: openStatus},
			takes: func(r row) bool { return r.behavior == "" },
		},
		{
			query: query{precise: ownRuns.precise + " AND " + behaviorAttribute + `!="Pinned"`, plain: ownRuns.plain, hint: openStatus},
			takes: func(r row) bool { return r.behavior != "" && r.behavior != "Pinned" },
		},
	}
	if slices.ContainsFunc(queues, func(q incident.Queue) bool { return q.Type == incident.ActivityQueue }) {
		// Any workflow may send an activity to any queue.
		searches = append(searches, search{query: query{precise: isRunning, plain: isRunning}, takes: func(r row) bool {
			listed := own == "" || slices.ContainsFunc(queues, func(q incident.Queue) bool { return q.Name == r.TaskQueue })
			return !listed || r.behavior == "Pinned"
		}})
	}
	for _, s := range searches {
		s.pageSize = maxPage / 4
		stopped, err := (&asker{Client: c}).search(ctx, s, each)
		if err != nil || stopped {
			return err
		}
	}
	return nil
}

// CountRouted counts the running workflows of a queue that are not pinned. It is 0 for a name that no query can match.
func (c *Client) CountRouted(ctx context.Context, q incident.Queue) (int64, error) {
	if !matchable(q.Name) {
		return 0, nil
	}
	return (&asker{Client: c, plain: true}).count(ctx, query{plain: RoutedQuery([]incident.Queue{q})})
}
