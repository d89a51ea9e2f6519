package harness

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/protobuf/proto"
)

// These hooks make the test's server answer as other servers and visibility stores do.

// EditReplies lets edit change each successful reply of type R.
func EditReplies[R proto.Message](p *TemporalProxy, edit func(Call, R)) (undo func()) {
	return p.Intercept(func(c Call) bool { _, ok := c.Reply.(R); return ok }, func(_ context.Context, c Call, forward func() error) error {
		err := forward()
		if err == nil {
			edit(c, c.Reply.(R))
		}
		return err
	})
}

// ClaimVersion makes the server give another version as its own.
func (p *TemporalProxy) ClaimVersion(version string) (undo func()) {
	return EditReplies(p, func(_ Call, r *workflowservice.GetSystemInfoResponse) { r.ServerVersion = version })
}

// rewriteQueries changes the counts and listings on their way to the server. Their records keep the original.
func (p *TemporalProxy) rewriteQueries(rewrite func(string) string) (undo func()) {
	return p.Intercept(Method("CountWorkflowExecutions", "ListWorkflowExecutions"), func(ctx context.Context, c Call, _ func() error) error {
		request := proto.Clone(c.Request)
		switch r := request.(type) {
		case *workflowservice.CountWorkflowExecutionsRequest:
			r.Query = rewrite(r.GetQuery())
		case *workflowservice.ListWorkflowExecutionsRequest:
			r.Query = rewrite(r.GetQuery())
		}
		return p.upstream.Invoke(ctx, "/"+workflowservice.WorkflowService_ServiceDesc.ServiceName+"/"+c.Method, request, c.Reply)
	})
}

// OldMapping answers as an index from before the versioning attributes does: rows carry them, and
// no query finds them.
func (p *TemporalProxy) OldMapping() (undo func()) {
	const neverSet = "TemporalScheduledById"
	unmapped := strings.NewReplacer("TemporalWorkerDeploymentVersion", neverSet, "TemporalWorkflowVersioningBehavior", neverSet)
	return p.rewriteQueries(func(query string) string { return unmapped.Replace(asSearchIndex(query)) })
}

// SearchIndex answers as Elasticsearch does, which compares statuses by their names.
func (p *TemporalProxy) SearchIndex() (undo func()) { return p.rewriteQueries(asSearchIndex) }

func asSearchIndex(query string) string {
	return strings.ReplaceAll(query, `ExecutionStatus<"Completed"`, `ExecutionStatus="Canceled"`)
}

// Lag keeps a run out of visibility until that long after the first query that names v.
func (p *TemporalProxy) Lag(run Execution, v Version, lag time.Duration) (undo func()) {
	p.tap.t.Helper()
	if !hasRealWaits(p.tap.t) {
		p.tap.t.Fatalf("a test of lag needs the real settling time: call RealWaits first")
	}
	visibleAt := sync.OnceValue(func() time.Time { return time.Now().Add(lag) })
	return p.rewriteQueries(func(query string) string {
		if strings.Contains(query, v.String()) && time.Now().After(visibleAt()) {
			return query
		}
		return fmt.Sprintf("(%s) AND RunId != %q", query, run.RunID)
	})
}

// FreezeIndex answers as an index that takes no more writes, from a moment at which it lists current as current.
func (p *TemporalProxy) FreezeIndex(n *Namespace, current Version) {
	n.t.Helper()
	listed := n.WaitListed(current)
	frozen := time.Now()
	now := frozen.UTC().Format(time.RFC3339Nano)
	EditReplies(p, func(_ Call, r *workflowservice.ListWorkflowExecutionsResponse) {
		for _, run := range r.GetExecutions() {
			if run.GetCloseTime().AsTime().After(frozen) {
				run.Status, run.CloseTime = enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING, nil
			}
		}
	})
	p.rewriteQueries(func(query string) string {
		if strings.HasPrefix(query, "WorkflowId IN") { // It selects a run whatever its status, so the reply can show that as it was.
			return fmt.Sprintf("(%s) AND StartTime < %q", query, now)
		}
		return fmt.Sprintf("(%s) AND StartTime < %[2]q AND (CloseTime IS NULL OR CloseTime < %[2]q)", query, now)
	})
	EditReplies(p, func(_ Call, r *workflowservice.ListWorkerDeploymentsResponse) { r.WorkerDeployments = listed })
}

type listedDeployment = workflowservice.ListWorkerDeploymentsResponse_WorkerDeploymentSummary

// WaitListed waits until the listing of deployments, which comes from visibility, has v as current, and returns it.
func (n *Namespace) WaitListed(v Version) (listed []*listedDeployment) {
	n.t.Helper()
	Eventually(n.t, v.String()+" to be listed as current", func() bool {
		resp, _ := n.Service.ListWorkerDeployments(Context(), &workflowservice.ListWorkerDeploymentsRequest{Namespace: n.Name})
		listed = resp.GetWorkerDeployments()
		return slices.ContainsFunc(listed, func(d *listedDeployment) bool {
			return d.GetName() == v.Deployment && d.GetRoutingConfig().GetCurrentDeploymentVersion().GetBuildId() == v.BuildID
		})
	})
	return listed
}
