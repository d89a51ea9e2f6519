package harness

import (
	"fmt"
	"slices"
	"strings"

	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/converter"
)

// Count returns how many runs a visibility query matches.
func (n *Namespace) Count(query string) int {
	n.t.Helper()
	resp, err := n.Service.CountWorkflowExecutions(Context(), &workflowservice.CountWorkflowExecutionsRequest{Namespace: n.Name, Query: query})
	must(n.t, err, "count "+query)
	return int(resp.GetCount())
}

// WaitVisible waits until visibility shows the runs on v, or shows them at all if v is the zero value.
func (n *Namespace) WaitVisible(v Version, runs ...Execution) {
	n.t.Helper()
	n.waitListed("to be listed on "+v.String(), runs, func(info *workflowpb.WorkflowExecutionInfo) bool {
		// Compared here, since a query cannot match every build ID.
		var listed string
		err := converter.GetDefaultDataConverter().FromPayload(info.GetSearchAttributes().GetIndexedFields()["TemporalWorkerDeploymentVersion"], &listed)
		return v == (Version{}) || err == nil && listed == v.String()
	})
}

// WaitClosed waits until visibility shows the runs as closed.
func (n *Namespace) WaitClosed(runs ...Execution) {
	n.t.Helper()
	n.waitListed("to be listed as closed", runs, func(info *workflowpb.WorkflowExecutionInfo) bool {
		return info.GetCloseTime() != nil
	})
}

func (n *Namespace) waitListed(what string, runs []Execution, ok func(*workflowpb.WorkflowExecutionInfo) bool) {
	n.t.Helper()
	for batch := range slices.Chunk(runs, 500) {
		ids := make([]string, len(batch))
		for i, r := range batch {
			ids[i] = "'" + r.RunID + "'"
		}
		query := "RunId IN (" + strings.Join(ids, ",") + ") AND (TemporalNamespaceDivision IS NULL OR TemporalNamespaceDivision IS NOT NULL)"
		Retry(n.t, "runs "+what, func() error {
			resp, err := n.Service.ListWorkflowExecutions(Context(), &workflowservice.ListWorkflowExecutionsRequest{
				Namespace: n.Name, Query: query, PageSize: 1000,
			})
			if err != nil {
				return err
			}
			missing := len(batch)
			for _, info := range resp.GetExecutions() {
				if ok(info) {
					missing--
				}
			}
			if missing > 0 {
				return fmt.Errorf("%d of %d are not", missing, len(batch))
			}
			return nil
		})
	}
}
