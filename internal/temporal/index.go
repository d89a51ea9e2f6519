package temporal

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/retry"
)

// A visibility index can answer wrongly with no error: it may lack the mapping
// of the versioning attributes, or take no writes. This file finds out.

const (
	// maxLag is how far behind an index may be before it counts as stale.
	maxLag           = 15 * time.Second
	mappingCheckPage = 20
)

// mappingCheckLife spares a burst of counts from checking the mapping each. It
// is shorter than the settling time, since an index with no pinned run passes either way.
var mappingCheckLife = config.SettlingTime() * 2 / 5

// unindexedRuns selects nothing on a sound index, but for runs of the older, build ID
// based versioning. BuildIds has been mapped for far longer than the version has.
var unindexedRuns = query{
	precise: isRunning + " AND " + versionAttribute + ` IS NULL AND BuildIds IS NOT NULL AND BuildIds!="unversioned"`,
	plain:   isRunning + " AND " + versionAttribute + " IS NULL",
}

// checkMapping fails if a run that has a version cannot be found by it. No
// "there are none" leaves this package without it.
func (c *Client) checkMapping(ctx context.Context) error {
	if err := c.mappingCheck.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("waiting for the check of the visibility index: %w", err)
	}
	defer c.mappingCheck.Release(1)
	if time.Since(c.mappingChecked) < mappingCheckLife {
		return nil
	}
	if c.sqlStore.Load() { // There the listing below would read every open run that has no version.
		if err := c.checkStore(ctx); err != nil || c.sqlStore.Load() {
			return err
		}
	}
	rows, _, err := (&asker{Client: c}).page(ctx, unindexedRuns, mappingCheckPage, nil)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(rows, func(r row) bool { return r.spelling != "" }) {
		return &SetupError{
			Cause: "the visibility index cannot search by worker version: it has runs with " + versionAttribute + " that no query for it finds",
			Cure:  "upgrade the Elasticsearch or OpenSearch index to Temporal's mapping v9 or later, then run _update_by_query on it",
		}
	}
	c.mappingChecked = time.Now()
	return nil
}

func staleIndex(evidence string) error {
	return &SetupError{
		Cause: "the visibility index is not up to date: " + evidence,
		Cure:  "check whether the visibility store refuses writes, as on a full disk, and the history service's backlog of visibility tasks",
	}
}

// AwaitIndex waits until visibility lists the deployments as the server itself
// describes them, and fails if it stays behind. It also fails if the index has stopped taking writes.
func (c *Client) AwaitIndex(ctx context.Context, deployments ...string) error {
	deadline := time.Now().Add(maxLag)
	for polls := 0; ; polls++ {
		late := time.Now().After(deadline)
		var err error
		if deployments, err = c.listedWrongly(ctx, deployments); err != nil {
			return err
		}
		if len(deployments) == 0 {
			return c.checkWrites(ctx)
		} else if late {
			return staleIndex(fmt.Sprintf("it has not followed a change to deployment %s in %s", deployments[0], maxLag))
		}
		if !retry.Sleep(ctx, retry.Backoff{First: 250 * time.Millisecond, Max: time.Until(deadline)}.Delay(polls), nil) {
			return fmt.Errorf("waiting for the visibility index to catch up: %w", context.Cause(ctx))
		}
	}
}

func (c *Client) listedWrongly(ctx context.Context, deployments []string) (wrong []string, err error) {
	if len(deployments) == 0 {
		return nil, nil
	}
	described := make([]*Deployment, len(deployments))
	for i, name := range deployments {
		if described[i], err = c.DescribeDeployment(ctx, name); err != nil {
			return nil, err
		}
	}
	listed, err := c.ListDeployments(ctx)
	if err != nil {
		return nil, err
	}
	for i, name := range deployments {
		if !agrees(listed, name, described[i]) {
			wrong = append(wrong, name)
		}
	}
	return wrong, nil
}

// ListedAs reports whether a description agrees with the listing; either is nil for a deployment that it lacks.
// A deleted one may stay listed with no routing: an index can lose one write and take all others.
func (d *Deployment) ListedAs(listed *Deployment) bool {
	if d == nil {
		return listed == nil || !listed.Routed()
	}
	return listed != nil && listed.Current == d.Current && listed.RampingBuildID == d.RampingBuildID
}

// agrees allows for a listing that has a deployment twice, as one that continues as new can be.
func agrees(listed []*Deployment, name string, d *Deployment) bool {
	if d == nil {
		return !slices.ContainsFunc(listed, func(l *Deployment) bool { return l.Name == name && !d.ListedAs(l) })
	}
	return slices.ContainsFunc(listed, func(l *Deployment) bool { return l.Name == name && d.ListedAs(l) })
}

// CheckIndexSince is given when a run closed that visibility lists as open. It
// fails if the index has seen no run start or close since.
func (c *Client) CheckIndexSince(ctx context.Context, closed time.Time) error {
	if closed.IsZero() || time.Since(closed) < maxLag {
		return nil
	}
	at := timeLiteral(closed)
	later := "(StartTime>" + at + " OR (CloseTime IS NOT NULL AND CloseTime>=" + at + "))"
	n, err := (&asker{Client: c}).count(ctx, query{precise: later + " AND " + anyDivision, plain: later})
	if err == nil && n == 0 {
		return staleIndex("it lists a run as open that closed at " + closed.UTC().Format(time.RFC3339) + ", and has nothing newer")
	}
	return err
}
