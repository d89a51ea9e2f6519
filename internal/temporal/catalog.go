package temporal

import (
	"context"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
)

// Listed is a deployment as the listing has it, which can be seconds behind.
type Listed struct {
	// Deployment holds the name and the routing only.
	*Deployment
	// Latest is the build ID of the newest version.
	Latest string
}

// ListDeployments returns the namespace's deployments. With an error it returns those listed so far.
func (c *Client) ListDeployments(ctx context.Context) ([]Listed, error) {
	var all []Listed
	var token []byte
	for {
		var resp *workflowservice.ListWorkerDeploymentsResponse
		err := c.call(ctx, visibility, "ListWorkerDeployments", func(ctx context.Context, s service) (err error) {
			resp, err = s.ListWorkerDeployments(ctx, &workflowservice.ListWorkerDeploymentsRequest{
				Namespace: c.target.Namespace, PageSize: maxPage, NextPageToken: token,
			})
			return err
		})
		if err != nil {
			return all, err
		}
		for _, d := range resp.GetWorkerDeployments() {
			all = append(all, Listed{
				Deployment: routedDeployment(d.GetName(), d.GetRoutingConfig()),
				Latest:     d.GetLatestVersionSummary().GetDeploymentVersion().GetBuildId(),
			})
		}
		if token = resp.GetNextPageToken(); len(token) == 0 {
			return all, nil
		}
	}
}

// Drained maps each build ID in a deployment's summaries to whether the server
// believes that nothing is pinned to it. Both are hints: the summaries have
// been wrong either way. The map is empty for a deployment that does not exist.
func (c *Client) Drained(ctx context.Context, deployment string) (map[string]bool, error) {
	drained := map[string]bool{}
	err := c.deploymentCall(ctx, deploymentRead, "DescribeWorkerDeployment", deployment, func(ctx context.Context, s service) error {
		resp, err := s.DescribeWorkerDeployment(ctx, &workflowservice.DescribeWorkerDeploymentRequest{
			Namespace: c.target.Namespace, DeploymentName: deployment,
		})
		for _, v := range resp.GetWorkerDeploymentInfo().GetVersionSummaries() {
			if id := v.GetDeploymentVersion().GetBuildId(); id != "" {
				drained[id] = v.GetStatus() == enumspb.WORKER_DEPLOYMENT_VERSION_STATUS_DRAINED
			}
		}
		return err
	})
	if err != nil && !IsNotFound(err) {
		return nil, err
	}
	return drained, nil
}
