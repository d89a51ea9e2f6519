package temporal

import (
	"context"

	"google.golang.org/grpc/codes"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// versionWorkflowPrefix names the system workflow that is a version. It closes when that is deleted.
const versionWorkflowPrefix = "temporal-sys-worker-deployment-version:"

// HasTraceOf tells a version that exists, or did within the namespace's retention, from a mistyped name.
func (c *Client) HasTraceOf(ctx context.Context, v incident.Version) (bool, error) {
	if info, err := c.DescribeVersion(ctx, v); info != nil || err != nil {
		return info != nil, err
	}
	for _, spelling := range []string{v.String(), v.Deployment + "." + v.BuildID} {
		// A server may hide its own workflows, and visibility may still know.
		if e, _ := c.DescribeRun(ctx, versionWorkflowPrefix+spelling, ""); e != nil {
			return true, nil
		}
	}
	for _, attribute := range []string{versionAttribute, usedAttribute} {
		n, err := (&asker{Client: c, plain: true}).count(ctx, query{plain: attribute + "=" + literal(v.String())})
		if n > 0 || (err != nil && code(err) != codes.InvalidArgument) {
			return n > 0, err
		}
	}
	return false, nil
}
