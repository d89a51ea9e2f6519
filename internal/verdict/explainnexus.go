package verdict

import (
	"context"
	"fmt"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

// maxHandlers bounds the runs that are explained for the Nexus operations that they carry out.
const maxHandlers = 50

// Operation is the Nexus operation that holds a run up.
type Operation struct {
	Name     string `json:"name"`
	Endpoint string `json:"endpoint"`
	// Handler carries it out, in HandlerNamespace. It is nil for an operation that nobody has answered.
	Handler          *incident.Run `json:"handler,omitempty"`
	HandlerNamespace string        `json:"handler_namespace,omitempty"`
}

// concludeOperations gives the verdict if one of the runs waits for a Nexus operation that cannot end.
func (x *explainer) concludeOperations(ctx context.Context, runs []*temporal.Execution) (concluded bool, err error) {
	for _, run := range runs {
		subject := "The run"
		if run != x.run {
			subject = "The run's child " + run.WorkflowID
		}
		for _, op := range run.NexusOperations {
			if concluded, err = x.concludeOperation(ctx, subject, op); concluded || err != nil {
				return concluded, err
			}
		}
	}
	return false, nil
}

func (x *explainer) concludeOperation(ctx context.Context, subject string, op temporal.NexusOperation) (bool, error) {
	waits := fmt.Sprintf("%s is stuck: it waits for Nexus operation %s at endpoint %s", subject, op.Name, op.Endpoint)
	if op.Unanswered {
		x.Operation = &Operation{Name: op.Name, Endpoint: op.Endpoint}
		x.conclude(Stuck, "%s, which no worker has answered in %s.", waits, text.Since(op.Scheduled))
		x.note("No scan finds this: Nexus tasks are never queued.")
		x.suggest(incident.Command{Purpose: "Bring back the workers of the endpoint's task queue, or point the endpoint at workers that run. Temporal keeps trying"})
		x.suggest(x.server.ShowEndpoint(op.Endpoint))
		return true, nil
	}
	if op.HandlerID == "" {
		return false, nil
	}
	handler, err := x.explainHandler(ctx, op)
	if err != nil {
		return false, fmt.Errorf("the run waits for Nexus operation %s, whose handler %s in namespace %s could not be checked: %w", op.Name, op.HandlerID, op.HandlerNamespace, err)
	}
	if handler.Verdict != Stuck && handler.Verdict != Failing {
		return false, nil
	}
	x.Operation = &Operation{Name: op.Name, Endpoint: op.Endpoint, Handler: &handler.Run, HandlerNamespace: op.HandlerNamespace}
	x.conclude(handler.Verdict, "%s, which workflow %s in namespace %s carries out. Of that: %s", waits, op.HandlerID, op.HandlerNamespace, handler.Summary)
	x.Kind, x.Plan = handler.Kind, handler.Plan
	return true, nil
}

// explainHandler has no verdict on one that it has met before.
func (x *explainer) explainHandler(ctx context.Context, op temporal.NexusOperation) (Explanation, error) {
	key := [2]string{op.HandlerNamespace, op.HandlerID}
	if x.handlers[key] {
		return Explanation{}, nil
	}
	if len(x.handlers) == maxHandlers {
		x.note("The handler of Nexus operation %s was not looked at: there are too many.", op.Name)
		return Explanation{}, nil
	}
	x.handlers[key] = true
	client := x.client
	if op.HandlerNamespace != x.Namespace {
		client = x.client.Neighbour(op.HandlerNamespace)
		defer client.Close()
	}
	handler := newExplainer(client, x.server.Flags)
	handler.handlers = x.handlers
	return handler.explain(ctx, op.HandlerID, "")
}
