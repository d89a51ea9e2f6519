package temporal

import (
	"context"
	"errors"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/reconcile"
)

// Deleting a version unpins its runs' pending activities: they go to whoever gets their queue's
// new work, who runs them with other code, or fails them. This file finds such activities.

const describeParallelism = 8

var errActivityFound = errors.New("an activity is pending")

// ErrListingBehind says that a run which is listed as open has only just closed. Its successor may not be listed yet.
var ErrListingBehind = errors.New("visibility has yet to show the latest runs")

// hasActivity reports whether an activity of the run is scheduled, under way, paused or waiting for a retry.
func (e *Execution) hasActivity() bool {
	return len(e.PausedActivities) > 0 || (len(e.Tasks) > 0 && e.Tasks[len(e.Tasks)-1].Queue.Type == incident.ActivityQueue)
}

// PendingActivities is what the descriptions of some runs showed.
type PendingActivities struct {
	// Found says that a run which is pinned to the version has one.
	Found bool
	// Outdated says that a run has closed or left the version, so that a newer listing may have others.
	Outdated bool
	// lastClosed is when the latest of those closed.
	lastClosed time.Time
}

// FindPendingActivity describes runs that were listed as pinned to v, until one has a pending activity.
func (c *Client) FindPendingActivity(ctx context.Context, v incident.Version, runs []incident.Run) (PendingActivities, error) {
	each, err := reconcile.TryMap(ctx, runs, describeParallelism, func(ctx context.Context, run incident.Run) (PendingActivities, error) {
		e, err := c.DescribeRun(ctx, run.WorkflowID, run.RunID)
		switch {
		case err != nil:
			return PendingActivities{}, err
		case e == nil:
			return PendingActivities{Outdated: true}, nil
		case !e.PinnedTo(v):
			return PendingActivities{Outdated: true, lastClosed: e.Closed}, nil
		case e.hasActivity():
			return PendingActivities{}, errActivityFound
		}
		return PendingActivities{}, nil
	})
	switch {
	case errors.Is(err, errActivityFound):
		return PendingActivities{Found: true}, nil
	case err != nil:
		return PendingActivities{}, err
	}
	var all PendingActivities
	for _, run := range each {
		all.Outdated = all.Outdated || run.Outdated
		if run.lastClosed.After(all.lastClosed) {
			all.lastClosed = run.lastClosed
		}
	}
	return all, ctx.Err()
}

// HasPendingActivity reports whether any open run that is pinned to v has one.
func (c *Client) HasPendingActivity(ctx context.Context, v incident.Version) (bool, error) {
	var runs []incident.Run
	err := c.ListPinned(ctx, v, 0, func(run incident.Run) error {
		runs = append(runs, incident.Run{WorkflowID: run.WorkflowID, RunID: run.RunID})
		return nil
	})
	if err != nil {
		return false, err
	}
	activities, err := c.FindPendingActivity(ctx, v, runs)
	switch {
	case activities.Found || err != nil:
		return activities.Found, err
	case time.Since(activities.lastClosed) < maxLag:
		return false, ErrListingBehind
	}
	return false, c.CheckIndexSince(ctx, activities.lastClosed)
}

// HasActivityBacklog reports whether tasks wait on an activity queue of v. It needs no
// visibility store, and misses the activities that are under way or wait for a retry.
func (c *Client) HasActivityBacklog(ctx context.Context, v incident.Version) (bool, error) {
	info, err := c.DescribeVersionBacklogs(ctx, v)
	if info == nil {
		return false, err
	}
	for _, q := range info.Queues {
		if q.Type != incident.ActivityQueue {
			continue
		}
		backlog, known := info.Backlogs[q]
		if !known {
			backlog, err = c.VersionBacklog(ctx, v, q, false)
		}
		if err != nil || backlog.Count > 0 {
			return err == nil, err
		}
	}
	return false, nil
}
