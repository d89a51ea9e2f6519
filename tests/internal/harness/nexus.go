package harness

import (
	"context"

	"github.com/nexus-rpc/sdk-go/nexus"
	nexuspb "go.temporal.io/api/nexus/v1"
	"go.temporal.io/api/operatorservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporalnexus"
	"go.temporal.io/sdk/workflow"
)

const (
	nexusService, nexusOperation = "crawls", "crawl"
	// NexusOperation is what CallNexus calls. A pinned workflow carries it out, whose ID is the caller's plus "-handler".
	NexusOperation = nexusService + "/" + nexusOperation
)

// CreateEndpoint returns the name of a new Nexus endpoint, which leads to a queue of this namespace.
func (n *Namespace) CreateEndpoint(queue string) string {
	n.t.Helper()
	name := uniqueName("endpoint")
	_, err := n.Client.OperatorService().CreateNexusEndpoint(Context(), &operatorservice.CreateNexusEndpointRequest{Spec: &nexuspb.EndpointSpec{
		Name:   name,
		Target: &nexuspb.EndpointTarget{Variant: &nexuspb.EndpointTarget_Worker_{Worker: &nexuspb.EndpointTarget_Worker{Namespace: n.Name, TaskQueue: queue}}},
	}})
	must(n.t, err, "create a Nexus endpoint")
	return name
}

func newNexusService() *nexus.Service {
	service := nexus.NewService(nexusService)
	service.MustRegister(sure(temporalnexus.NewWorkflowRunOperationWithOptions(temporalnexus.WorkflowRunOperationOptions[string, string]{
		Name: nexusOperation,
		Handler: func(ctx context.Context, caller string, options nexus.StartOperationOptions) (temporalnexus.WorkflowHandle[string], error) {
			return temporalnexus.ExecuteUntypedWorkflow[string](ctx, options, client.StartWorkflowOptions{ID: caller + "-handler"}, PinnedWorkflow, workflowInput{})
		},
	})))
	return service
}

func callNexus(ctx workflow.Context, endpoint string) error {
	caller := workflow.GetInfo(ctx).WorkflowExecution.ID
	return workflow.NewNexusClient(endpoint, nexusService).ExecuteOperation(ctx, nexusOperation, caller, workflow.NexusOperationOptions{}).Get(ctx, nil)
}
