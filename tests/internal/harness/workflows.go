package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/activity"
	sdktemporal "go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"
)

// The workflow types that every worker serves. Both do the steps that they were started with, then
// one step for each signal. Their result is the build ID of the worker that finished them.
const (
	PinnedWorkflow      = "Crawl"
	AutoUpgradeWorkflow = "Sync"
)

// Step is one thing that a workflow can be told to do.
type Step string

const (
	// Nudge does nothing, but needs a workflow task: it blocks a run that has no worker.
	Nudge Step = "nudge"
	// RunActivity runs one activity and waits for it.
	RunActivity Step = "activity"
	// RunSlowActivity runs an activity that takes two seconds.
	RunSlowActivity Step = "slow-activity"
	// RunImpatientActivity runs an activity that fails the run unless a worker takes it within a second.
	RunImpatientActivity Step = "impatient-activity"
	// RunPatientActivity is the same, with ten seconds.
	RunPatientActivity Step = "patient-activity"
	// CallNexus calls NexusOperation at the run's endpoint, and waits for it.
	CallNexus Step = "nexus"
	// RunLongActivity runs an activity that has six hours, and outlasts its worker.
	RunLongActivity Step = "long-activity"
	// RunInterruptedActivity runs an activity whose first attempt lasts until its worker stops, and fails. The next succeeds.
	RunInterruptedActivity Step = "interrupted-activity"
	// OpenSession opens a session on a worker that has Sessions, and leaves it open.
	OpenSession Step = "session"
	// SleepUntilNewWorker repeats Sleep until another worker has the run.
	SleepUntilNewWorker Step = "sleep-until-new-worker"
	// Sleep waits for a timer of one second.
	Sleep Step = "sleep"
	// SleepLong waits for a timer of an hour.
	SleepLong Step = "sleep-long"
	// AwaitChild is StartChild for a child that the run waits for.
	AwaitChild Step = "await-child"
	// StartChild starts a child of the same type, whose ID is the parent's plus "-child", and abandons it.
	StartChild Step = "child"
	// ContinueAsNew continues as a run that waits for a signal.
	ContinueAsNew Step = "continue-as-new"
	// Panic fails each workflow task from then on.
	Panic Step = "panic"
	// Finish completes the run.
	Finish Step = "finish"
)

const (
	stepSignal              = "step"
	activityType            = "Fetch"
	longActivityType        = "Export"
	slowActivityType        = "Parse"
	interruptedActivityType = "Upload"
)

type workflowInput struct {
	Steps         []Step
	ActivityQueue string
	ChildQueue    string
	Endpoint      string
}

func (s WorkerSpec) workflow(ctx workflow.Context, in workflowInput) (string, error) {
	if s.Incompatible {
		// No history that another build wrote holds this timer.
		if err := workflow.Sleep(ctx, time.Millisecond); err != nil {
			return "", err
		}
	}
	info := workflow.GetInfo(ctx)
	idle := workflowInput{ActivityQueue: in.ActivityQueue}
	for i := 0; ; i++ {
		var step Step
		if i < len(in.Steps) {
			step = in.Steps[i]
		} else {
			workflow.GetSignalChannel(ctx, stepSignal).Receive(ctx, &step)
		}
		var err error
		switch step {
		case Nudge:
		case RunActivity:
			options := workflow.ActivityOptions{TaskQueue: in.ActivityQueue, StartToCloseTimeout: 10 * time.Second}
			err = workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), activityType).Get(ctx, nil)
		case RunSlowActivity:
			options := workflow.ActivityOptions{TaskQueue: in.ActivityQueue, StartToCloseTimeout: time.Hour}
			err = workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), slowActivityType).Get(ctx, nil)
		case RunImpatientActivity, RunPatientActivity:
			options := workflow.ActivityOptions{TaskQueue: in.ActivityQueue, ScheduleToStartTimeout: time.Second, StartToCloseTimeout: 10 * time.Second}
			if step == RunPatientActivity {
				options.ScheduleToStartTimeout = 10 * time.Second
			}
			err = workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), activityType).Get(ctx, nil)
		case CallNexus:
			err = callNexus(ctx, in.Endpoint)
		case RunLongActivity:
			options := workflow.ActivityOptions{TaskQueue: in.ActivityQueue, StartToCloseTimeout: 6 * time.Hour}
			err = workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), longActivityType).Get(ctx, nil)
		case RunInterruptedActivity:
			options := workflow.ActivityOptions{TaskQueue: in.ActivityQueue, StartToCloseTimeout: 6 * time.Hour}
			err = workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), interruptedActivityType).Get(ctx, nil)
		case OpenSession:
			_, err = workflow.CreateSession(ctx, &workflow.SessionOptions{CreationTimeout: Timeout, ExecutionTimeout: time.Hour})
		case SleepUntilNewWorker:
			err = s.sleepUntilNewWorker(ctx)
		case Sleep:
			err = workflow.Sleep(ctx, time.Second)
		case SleepLong:
			err = workflow.Sleep(ctx, time.Hour)
		case AwaitChild:
			options := workflow.ChildWorkflowOptions{WorkflowID: info.WorkflowExecution.ID + "-child", TaskQueue: in.ChildQueue}
			err = workflow.ExecuteChildWorkflow(workflow.WithChildOptions(ctx, options), PinnedWorkflow, idle).Get(ctx, nil)
		case StartChild:
			childCtx := workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{
				WorkflowID: info.WorkflowExecution.ID + "-child", ParentClosePolicy: enumspb.PARENT_CLOSE_POLICY_ABANDON,
			})
			err = workflow.ExecuteChildWorkflow(childCtx, info.WorkflowType.Name, idle).GetChildWorkflowExecution().Get(ctx, nil)
		case ContinueAsNew:
			err = workflow.NewContinueAsNewError(ctx, info.WorkflowType.Name, idle)
		case Panic:
			panic("a bug in the workflow")
		case Finish:
			return s.Version.BuildID, nil
		default:
			err = fmt.Errorf("unknown step %q", step)
		}
		if err != nil {
			return "", err
		}
	}
}

func (s WorkerSpec) sleepUntilNewWorker(ctx workflow.Context) error {
	for first := ""; ; {
		var worker string
		if err := workflow.SideEffect(ctx, func(workflow.Context) any { return s.identity }).Get(&worker); err != nil {
			return err
		}
		if first = cmp.Or(first, worker); worker != first {
			return nil
		}
		if err := workflow.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
}

func failOnStop(ctx context.Context) error {
	if activity.GetInfo(ctx).Attempt > 1 {
		return nil
	}
	<-activity.GetWorkerStopChannel(ctx)
	return errors.New("the worker has stopped")
}

func fetch(context.Context) error { return nil }

func dawdle(context.Context) error {
	time.Sleep(2 * time.Second)
	return nil
}

// refuseSlowly fails as the SDK of a busy worker does for an activity that it lacks.
func refuseSlowly(context.Context) error {
	time.Sleep(time.Second)
	return sdktemporal.NewApplicationError("unable to find activityType="+activityType, "ActivityNotRegisteredError")
}

// linger keeps its slot until its worker stops, and then reports nothing, as a killed pod would not.
func linger(ctx context.Context) error {
	<-activity.GetWorkerStopChannel(ctx)
	return activity.ErrResultPending
}
