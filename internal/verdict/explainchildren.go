package verdict

import (
	"context"
	"slices"

	"github.com/pinwatch/pinwatch/internal/temporal"
)

// maxDescendants bounds the search among a run's open children, and theirs.
const maxDescendants = 500

type descendant struct {
	run     *temporal.Execution
	verdict Verdict
}

// troubledChild returns the nearest descendant that is stuck or failing, else the nearest that is delayed, or nil.
// Family is the run, and the open descendants that were looked at.
func (x *explainer) troubledChild(ctx context.Context) (found *descendant, family []*temporal.Execution, err error) {
	var delayed *descendant
	family = []*temporal.Execution{x.run}
	pending := slices.Clone(x.run.Children)
	parents := map[string]string{}
	for n := 0; n < len(pending); n++ {
		if n == maxDescendants {
			x.note("Only the first %d of its open children, and theirs, were looked at.", n)
			return delayed, family, nil
		}
		if pending[n].RunID == "" {
			continue // It has yet to start.
		}
		// A child may have continued as new since it was started.
		run, err := x.client.DescribeRun(ctx, pending[n].WorkflowID, "")
		if err != nil {
			return nil, nil, err
		}
		v, err := x.judge(ctx, run)
		if err != nil {
			return nil, nil, err
		}
		if troubled(v) {
			for id := run.WorkflowID; parents[id] != ""; id = parents[id] {
				x.note("%s is a child of %s.", id, parents[id])
			}
			return &descendant{run, v}, family, nil
		}
		if v.Status == Delayed && delayed == nil {
			delayed = &descendant{run, v}
		}
		if run == nil || !run.Open() {
			continue
		}
		family = append(family, run)
		for _, child := range run.Children {
			if _, seen := parents[child.WorkflowID]; !seen && !slices.Contains(x.run.Children, child) {
				parents[child.WorkflowID], pending = run.WorkflowID, append(pending, child)
			}
		}
	}
	if len(pending) > 0 && delayed == nil {
		x.note("None of its open children is stuck.")
	}
	return delayed, family, nil
}
