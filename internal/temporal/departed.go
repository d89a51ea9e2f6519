package temporal

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Visibility does not show overrides. This file lists the runs that are most likely to have one, for the caller to describe.

const (
	// maxRepinned is high, since only an override pins a run to a second version.
	maxRepinned = 2 * maxPage
	// maxUpgraded is low, since most AutoUpgrade runs have no override.
	maxUpgraded = smallPage
)

var autoUpgradeRuns = query{precise: isOpen + " AND " + isAutoUpgrade, plain: isRunning, hint: openStatus}

func (a *asker) lister(ctx context.Context, q query) lister {
	return func(condition string, size int, each func(row) error) error {
		return a.each(ctx, q.and(condition), size, each)
	}
}

// ListDeparted returns open runs that were on a version until some time and may since have been sent elsewhere.
// Whole is false if there are more.
func (c *Client) ListDeparted(ctx context.Context, from incident.Version, until time.Time) (runs []Sampled, whole bool, err error) {
	a := &asker{Client: c}
	search := func(condition string, repinned int) error {
		pinned, err := a.lister(ctx, pinnedRuns.and(otherThan([]string{from.String()}))).first(condition, repinned)
		if err != nil {
			return err
		}
		upgraded, err := a.lister(ctx, autoUpgradeRuns).first(condition, maxUpgraded)
		runs, whole = append(pinned, upgraded...), len(pinned) < repinned && len(upgraded) < maxUpgraded
		return err
	}
	if matchable(from.String()) {
		if err := search(usedAttribute+"="+literal(from.String()), maxRepinned); code(err) != codes.InvalidArgument {
			return runs, whole, err
		}
	}
	// Older servers do not index the versions that have run a workflow, so any run of the deployment may be one.
	condition := startedBefore(until)
	if sibling := near(incident.Version{Deployment: from.Deployment}); sibling != "" {
		condition += " AND " + sibling
	}
	err = search(condition, maxStrangers)
	return runs, whole, err
}

// ListUpgrading returns the oldest open AutoUpgrade runs of a deployment, or with "" of the namespace.
// Whole is false if there are more.
func (c *Client) ListUpgrading(ctx context.Context, deployment string) (runs []Sampled, whole bool, err error) {
	q := autoUpgradeRuns
	if deployment != "" {
		q = q.and(near(incident.Version{Deployment: deployment}))
	}
	list := (&asker{Client: c}).lister(ctx, q)
	if runs, err = list.first("", maxPage); err == nil && len(runs) == maxPage {
		runs, err = searchOldest(runs, maxUpgraded+1, func(t time.Time) ([]Sampled, error) { return list.first(startedBefore(t), maxPage) })
	}
	return runs[:min(len(runs), maxUpgraded)], len(runs) <= maxUpgraded, err
}
