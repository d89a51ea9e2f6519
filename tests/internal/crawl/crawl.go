//go:build e2e

// Package crawl is the workflow that the worker pods of the real node run. Each run records which build took each of its steps.
package crawl

import (
	"context"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
)

const (
	Queue    = "crawler"
	Workflow = "Crawl"
	// FinishSignal makes a run take one last step.
	FinishSignal = "finish"
	stepActivity = "Step"
)

// Input says how long a run goes on. The zero value is one step.
type Input struct {
	UntilFinish bool          // it goes on until FinishSignal
	Pace        time.Duration // the pause between steps until then; with none it takes no step meanwhile
}

// Step is one workflow task and the activity that it asked for. A run's result lists its steps.
type Step struct {
	WorkflowBuild, ActivityBuild string
	Pod                          string
	At                           time.Time
}

// Worker is one pod's part in the runs.
type Worker struct {
	Build, Pod string
	// Work is what each activity does. While it fails, the activity is tried again each second.
	Work func(context.Context) error
}

// Register adds the workflow, which is pinned, and its activity.
func (w Worker) Register(r worker.Registry) {
	r.RegisterWorkflowWithOptions(w.crawl, workflow.RegisterOptions{Name: Workflow, VersioningBehavior: workflow.VersioningBehaviorPinned})
	r.RegisterActivityWithOptions(w.step, activity.RegisterOptions{Name: stepActivity})
}

func (w Worker) crawl(ctx workflow.Context, in Input) ([]Step, error) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		StartToCloseTimeout: 5 * time.Second,
		RetryPolicy:         &temporal.RetryPolicy{InitialInterval: time.Second, BackoffCoefficient: 1},
	})
	finish := workflow.GetSignalChannel(ctx, FinishSignal)
	var steps []Step
	for last := !in.UntilFinish; ; {
		// The activity's argument is in the history, so a replay elsewhere does not change what was recorded.
		var step Step
		if err := workflow.ExecuteActivity(ctx, stepActivity, w.Build).Get(ctx, &step); err != nil {
			return nil, err
		}
		steps = append(steps, step)
		switch {
		case last:
			return steps, nil
		case in.Pace == 0:
			last = finish.Receive(ctx, nil)
		default:
			last, _ = finish.ReceiveWithTimeout(ctx, in.Pace, nil)
		}
	}
}

func (w Worker) step(ctx context.Context, workflowBuild string) (Step, error) {
	if err := w.Work(ctx); err != nil {
		return Step{}, err
	}
	return Step{WorkflowBuild: workflowBuild, ActivityBuild: w.Build, Pod: w.Pod, At: time.Now()}, nil
}
