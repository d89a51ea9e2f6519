package temporal

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Children and successors inherit a pinned override, and have never run where it took their forebear
// from. Visibility ties them to it only by the root workflow, which they all share.

const (
	// maxForebears bounds the runs whose families are searched.
	maxForebears  = 10 * maxPage
	rootsPerQuery = 100
)

// everPinned takes in closed runs. A server that refuses it has no other wording.
const everPinned = isPinned + " AND " + anyDivision

// ListRepinned returns the runs, open or closed, that once ran on a version and were last pinned
// to another. There are none on a server that does not index the versions that have run a workflow.
func (c *Client) ListRepinned(ctx context.Context, from incident.Version, userQuery string) ([]Sampled, error) {
	if !matchable(from.String()) {
		return nil, nil
	}
	q := query{plain: everPinned}.and(usedAttribute + "=" + literal(from.String())).and(otherThan([]string{from.String()}))
	runs, err := (&asker{Client: c, plain: true}).lister(ctx, q).first(grouped(userQuery), maxForebears)
	if code(err) == codes.InvalidArgument {
		return nil, nil
	}
	return runs, err
}

// ListClosedRepinned returns, of the pinned runs of a deployment that closed last, or with "" of the namespace, those that had changed their version.
func (c *Client) ListClosedRepinned(ctx context.Context, deployment string) ([]Sampled, error) {
	q := query{plain: everPinned}.and("CloseTime IS NOT NULL")
	if deployment != "" {
		q = q.and(near(incident.Version{Deployment: deployment}))
	}
	runs, err := (&asker{Client: c, plain: true}).lister(ctx, q).first("", maxPage)
	if code(err) == codes.InvalidArgument {
		return nil, nil
	}
	return slices.DeleteFunc(runs, func(run Sampled) bool { return !run.RanElsewhere }), err
}

// ListHeirs streams the open pinned runs that have the root workflow of one of the forebears, and have never changed their version.
func (c *Client) ListHeirs(ctx context.Context, forebears []Sampled, each func(incident.Run) error) error {
	var roots []string
	for _, run := range forebears {
		if matchable(run.RootID) {
			roots = append(roots, run.RootID)
		}
	}
	slices.Sort(roots)
	a := &asker{Client: c}
	for some := range slices.Chunk(slices.Compact(roots), rootsPerQuery) {
		err := a.each(ctx, pinnedRuns.and("RootWorkflowId IN "+list(some)), maxPage, func(r row) error {
			if r.ranElsewhere() {
				return nil
			}
			return each(r.Run)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
