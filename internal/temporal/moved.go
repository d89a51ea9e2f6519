package temporal

import (
	"context"

	"google.golang.org/grpc/codes"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// maxStrangers bounds the runs that ListMoved offers without a sign that they came from the version.
const maxStrangers = 200

// MatchPinned streams the runs pinned to v that a user's query also selects.
// The query can only narrow the set: each row is compared with v here, and no
// text can undo that. It may let closed runs through, so describe them.
func (c *Client) MatchPinned(ctx context.Context, v incident.Version, userQuery string, each func(incident.Run) error) error {
	if err := (&asker{Client: c}).eachPinned(ctx, v, grouped(userQuery), maxPage, each); err != nil {
		return err
	}
	return c.checkMapping(ctx)
}

func grouped(userQuery string) string {
	if userQuery == "" {
		return ""
	}
	return "(" + userQuery + ")"
}

// ListMoved streams the open runs that an override may have taken from one
// version to another place, some more than once. Visibility does not show
// overrides, so the caller describes them.
func (c *Client) ListMoved(ctx context.Context, from incident.Version, to Override, userQuery string, each func(incident.Run) error) error {
	a := &asker{Client: c}
	arrived := func(r row) bool {
		v, _ := parseVersion(r.spelling)
		if to.Behavior == BehaviorPinned {
			return v == to.Version
		}
		return v != from || !r.mayBePinned()
	}
	// An upgrade pins a run to the version that takes it, if there is one.
	destinations := []query{autoUpgradeRuns, pinnedRuns.and(near(incident.Version{Deployment: from.Deployment})).and(otherThan([]string{from.String()}))}
	if to.Behavior == BehaviorPinned {
		if destinations = []query{pinnedTo(to.Version)}; !matchable(to.Version.String()) {
			destinations = []query{pinnedRuns.and(near(to.Version))}
		}
	}

	// Newer servers index the versions that have run a workflow.
	maxRows := 0
	if matchable(from.String()) {
		visitors := openRuns.and(usedAttribute + "=" + literal(from.String())).and(grouped(userQuery))
		stopped, err := a.search(ctx, search{query: visitors, pageSize: maxPage, takes: arrived}, each)
		switch {
		case stopped, err != nil && code(err) != codes.InvalidArgument:
			return err
		case err == nil:
			maxRows = maxStrangers
		}
	}
	// That index misses a run that was pinned to the version but never ran there.
	for _, destination := range destinations {
		stopped, err := a.search(ctx, search{query: destination.and(grouped(userQuery)), pageSize: maxPage / 4, takes: arrived, maxRows: maxRows}, each)
		if err != nil || stopped {
			return err
		}
	}
	return nil
}
