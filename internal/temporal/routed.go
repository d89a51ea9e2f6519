package temporal

import (
	"context"
	"errors"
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
	return "TaskQueue IN " + list(names)
}

// RoutedQuery selects the running workflows of those queues that are not
// pinned, whether or not a task of theirs is waiting.
func RoutedQuery(queues []incident.Queue) string {
	notPinned := "(" + behaviorAttribute + " IS NULL OR " + behaviorAttribute + `!="Pinned")`
	return query{precise: isRunning}.and(onQueues(queues)).and(notPinned).precise
}

// ListRouted streams the open runs that may have new work waiting on the
// queues, likeliest first. Visibility knows nothing of tasks, so the caller
// describes them.
func (c *Client) ListRouted(ctx context.Context, queues []incident.Queue, each func(incident.Run) error) error {
	own := onQueues(queues)
	ownRuns := openRuns.and(own)
	notPinned := func(r row) bool { return r.behavior != "Pinned" }
	type stage struct {
		query query
		takes func(row) bool
	}
	stages := []stage{
		{ // New runs have no versioning attributes until a task completes.
			query{ownRuns.precise + " AND " + behaviorAttribute + " IS NULL", ownRuns.plain},
			func(r row) bool { return r.behavior == "" },
		},
		{
			query{ownRuns.precise + " AND " + behaviorAttribute + `!="Pinned"`, ownRuns.plain},
			func(r row) bool { return r.behavior != "" && notPinned(r) },
		},
	}
	if slices.ContainsFunc(queues, func(q incident.Queue) bool { return q.Type == incident.ActivityQueue }) {
		// Any workflow may send an activity to any queue.
		stages = append(stages, stage{query{isRunning, isRunning}, func(r row) bool {
			listed := own == "" || slices.ContainsFunc(queues, func(q incident.Queue) bool { return q.Name == r.TaskQueue })
			return !listed || !notPinned(r)
		}})
	}
	for _, s := range stages {
		var stopped bool
		err := (&asker{Client: c}).each(ctx, s.query, maxPage/4, func(r row) error {
			if !s.takes(r) {
				return nil
			}
			err := each(r.Run)
			stopped = errors.Is(err, ErrStop)
			return err
		})
		if err != nil || stopped {
			return err
		}
	}
	return nil
}
