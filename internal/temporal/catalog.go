package temporal

import (
	"context"
	"slices"
	"strings"
	"time"

	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// ListDeployments returns the namespace's deployments as visibility has them, which can be seconds behind: their
// names, times, routing and latest builds. With an error it returns those listed so far. See also LeftOut.
func (c *Client) ListDeployments(ctx context.Context) (all []*Deployment, err error) {
	pages := cursor[*Deployment]{
		method: listDeployments,
		id:     func(d *Deployment) string { return d.Name },
		fetch:  func(token []byte) ([]*Deployment, []byte, error) { return c.fetchDeployments(ctx, token) },
	}
	err = pages.each(func(d *Deployment) error {
		all = append(all, d)
		return nil
	})
	return all, err
}

// A deployment is a system workflow, which continues as new after each change.
const (
	deploymentWorkflowType   = "temporal-sys-worker-deployment-workflow"
	deploymentWorkflowPrefix = "temporal-sys-worker-deployment:"
	// changedLately covers a lagging index, and a clock that is somewhat off. It also outlasts the
	// time between two drainage checks, so that the rows spare checkWrites its call.
	changedLately = 4 * time.Minute
)

// LeftOut describes the deployments that a listing has just missed. The server lists the running workflows, and
// visibility can learn that one has continued as new before it learns of the next run.
func (c *Client) LeftOut(ctx context.Context, listed []*Deployment) (missed []*Deployment, err error) {
	continued := "WorkflowType=" + literal(deploymentWorkflowType) + ` AND ExecutionStatus="ContinuedAsNew" AND ` +
		closedAfter(time.Now().Add(-changedLately))
	seen := map[string]bool{}
	for _, d := range listed {
		seen[d.Name] = true
	}
	err = (&asker{Client: c}).each(ctx, query{precise: continued + " AND " + anyDivision, plain: continued}, maxPage, func(r row) error {
		name, isDeployment := strings.CutPrefix(r.WorkflowID, deploymentWorkflowPrefix)
		if !isDeployment || seen[name] {
			return nil
		}
		seen[name] = true
		d, err := c.DescribeDeployment(ctx, name)
		if d != nil {
			missed = append(missed, d)
		}
		return err
	})
	return missed, err
}

// AllDeployments is ListDeployments together with LeftOut.
func (c *Client) AllDeployments(ctx context.Context) ([]*Deployment, error) {
	listed, err := c.ListDeployments(ctx)
	if err != nil {
		return listed, err
	}
	missed, err := c.LeftOut(ctx, listed)
	return slices.Concat(listed, missed), err
}

const listDeployments = "ListWorkerDeployments"

func (c *Client) fetchDeployments(ctx context.Context, token []byte) (page []*Deployment, next []byte, err error) {
	var resp *workflowservice.ListWorkerDeploymentsResponse
	err = c.fit(ctx, listDeployments, &c.rowSizes.deployments, maxPage, func(size int, limit grpc.CallOption) (int, int, error) {
		err := c.call(ctx, visibility, listDeployments, func(ctx context.Context, s service) (err error) {
			resp, err = s.ListWorkerDeployments(ctx, &workflowservice.ListWorkerDeploymentsRequest{
				Namespace: c.target.Namespace, PageSize: int32(size), NextPageToken: token,
			}, limit)
			return err
		})
		return proto.Size(resp), len(resp.GetWorkerDeployments()), err
	})
	for _, d := range resp.GetWorkerDeployments() {
		listed := routedDeployment(d.GetName(), d.GetRoutingConfig())
		listed.Created = d.GetCreateTime().AsTime()
		listed.noteVersion(d.GetLatestVersionSummary())
		c.writes.noteTaken(listed.Changed())
		page = append(page, listed)
	}
	return page, resp.GetNextPageToken(), err
}
