package verdict

import (
	"context"
	"fmt"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

// maxFailureText bounds a worker's error message.
const maxFailureText = 400

// Explanation says why a run is stuck, or that it is not, and what to do.
type Explanation struct {
	Verdict Status `json:"verdict"`
	// Kind is what a scan calls the problem.
	Kind    incident.Kind `json:"kind,omitempty"`
	Summary string        `json:"summary"`
	incident.Target
	Run      incident.Run      `json:"run"`
	Status   temporal.Status   `json:"status,omitempty"`
	Behavior temporal.Behavior `json:"behavior,omitempty"`
	incident.Version
	// Child is set if the problem is not the run's own, but that of this descendant.
	Child *incident.Run `json:"child,omitempty"`
	// Operation is set if the run, or a descendant, waits for a Nexus operation that cannot end.
	Operation *Operation `json:"nexus_operation,omitempty"`
	Evidence  []string   `json:"evidence"`
	advice.Plan
}

type explainer struct {
	Explanation
	client   *temporal.Client
	observer *Observer
	server   advice.Server
	run      *temporal.Execution
	// handlers holds the namespace and workflow ID of each Nexus handler that has been explained.
	handlers map[[2]string]bool
}

// Explain explains one run, or with an empty runID a workflow's latest. Flags
// are more words that the suggested commands need to reach Temporal.
func Explain(ctx context.Context, client *temporal.Client, workflowID, runID string, flags []string) (Explanation, error) {
	return newExplainer(client, flags).explain(ctx, workflowID, runID)
}

func newExplainer(client *temporal.Client, flags []string) *explainer {
	return &explainer{
		client: client, observer: NewObserver(client), server: advice.Server{Target: client.Target(), Flags: flags}, handlers: map[[2]string]bool{},
		Explanation: Explanation{Target: client.Target(), Evidence: []string{}, Plan: advice.None()},
	}
}

func (x *explainer) explain(ctx context.Context, workflowID, runID string) (Explanation, error) {
	x.Run = incident.Run{WorkflowID: workflowID, RunID: runID}
	var err error
	if x.run, err = x.client.DescribeRun(ctx, workflowID, runID); err != nil {
		return Explanation{}, err
	}
	if x.run == nil {
		x.conclude(Unknown, "Temporal has no such run in namespace %s. Check the IDs and the namespace; a closed run is also deleted after the retention period.", x.Namespace)
		return x.Explanation, nil
	}
	x.Run, x.Status, x.Behavior, x.Version = x.run.Run, x.run.Status, x.run.Behavior, x.run.Version
	if x.run.Open() {
		err = x.explainOpen(ctx)
	} else {
		x.explainClosed(ctx)
	}
	return x.Explanation, err
}

func (x *explainer) conclude(status Status, format string, args ...any) {
	x.Verdict, x.Summary = status, fmt.Sprintf(format, args...)
}

func (x *explainer) suggest(command incident.Command) { x.Commands = append(x.Commands, command) }

func (x *explainer) explainClosed(ctx context.Context) {
	x.conclude(Closed, "The run is not stuck: it has ended as %s.", x.Status)
	if x.Status == temporal.StatusTimedOut && !x.run.Begun {
		x.Summary += fmt.Sprintf(" No worker completed its first task on queue %s.", x.run.TaskQueue)
		x.suggest(x.server.ShowLastPolls(x.run.TaskQueue))
	}
	if pinned := PinOf(x.run); pinned.BuildID != "" {
		queue := queuesOf(x.run)[0]
		state, err := x.observer.Observe(ctx, pinned, []incident.Queue{queue})
		const needed = " Queries to it still need the workers of version %s, %s."
		switch {
		case err != nil:
			x.Summary += fmt.Sprintf(needed, pinned, "which could not be checked")
		case state.Versions[pinned] == nil:
			x.Summary += fmt.Sprintf(needed, pinned, "which was deleted, so they time out")
		case !state.Routes(queue, pinned)[0].Live():
			x.Summary += fmt.Sprintf(needed, pinned, "and none polls, so they time out")
		}
	}
	if x.Status == temporal.StatusContinuedAsNew {
		x.suggest(x.server.ExplainLatestRun(x.Run.WorkflowID))
	}
	x.suggest(x.server.ShowHistory(x.Run))
}

func (x *explainer) explainOpen(ctx context.Context) error {
	v, err := x.judge(ctx, x.run)
	if err != nil {
		return err
	}
	x.noteRun()
	x.noteRoutes(v)
	subject, run := "The run", x.run
	if !troubled(v) && v.Status != Paused {
		child, family, err := x.troubledChild(ctx)
		if err != nil {
			return err
		}
		if child == nil || !troubled(child.verdict) {
			if concluded, err := x.concludeOperations(ctx, family); concluded || err != nil {
				return err
			}
		}
		if child != nil && (troubled(child.verdict) || v.Status != Delayed) {
			subject, run, v = "The run has a child that cannot finish. Child "+child.run.WorkflowID, child.run, child.verdict
			if v.Status == Delayed {
				subject = "The run's child " + run.WorkflowID
			}
			x.Child = new(run.Stranded())
		}
	}
	if !troubled(v) && v.Status != Delayed {
		x.concludeUntroubled(v)
		return nil
	}
	if x.Child == nil && v.Status != Failing {
		x.Run = run.Stranded()
	}
	x.noteFailure(run.Stall)
	x.concludeTroubled(subject, run, v)
	x.noteSchedule(ctx)
	if len(v.Problems) > 0 {
		x.advise(ctx, run, v.Problems[0])
	}
	switch v.Status {
	case Failing:
		x.suggest(x.server.ShowHistory(run.Run))
	case Delayed:
		x.suggest(x.server.ShowLastPolls(v.Delay.Name))
	}
	return nil
}

func troubled(v Verdict) bool {
	return v.Status == Stuck || v.Status == Failing
}

// judge always reads the history, which shows how long a moved run has waited, and a failure before Temporal marks the run.
func (x *explainer) judge(ctx context.Context, e *temporal.Execution) (Verdict, error) {
	if e != nil {
		// A stuck run is explained without it. For any other, Judge asks again and fails.
		_ = x.client.ReadStall(ctx, e)
	}
	v, err := x.observer.Judge(ctx, e, nil)
	if err != nil || v.Status != Failing || failsForItsBuild(e) {
		return v, err
	}
	if !e.Stall.FailsReplay && (e.Stall.Failure == "" || !e.ChangedBuild()) {
		return v, nil
	}
	x.note("Temporal has not marked the failure in TemporalReportedProblems, which takes about a minute and Server 1.30. Until it has, a scan cannot find it.")
	e.KeepsFailing, e.FailsReplay = true, e.Stall.FailsReplay
	return x.observer.Judge(ctx, e, nil)
}

// advise gives the advice that a scan would for the problem, narrowed to this workflow.
func (x *explainer) advise(ctx context.Context, run *temporal.Execution, p Problem) {
	f := incident.Finding{Kind: p.Kind, Target: x.Target, Version: p.Version, Count: 1, Runs: []incident.Run{run.Run}}
	if p.Name != "" && p.Kind != incident.ReplayFailing {
		f.Queues = []incident.Queue{p.Queue}
		x.note("A scan reports a waiting task once its queue has gone unserved for the grace period.")
		if p.BuildID == "" && p.Type == incident.ActivityQueue {
			x.note("If no version has that queue, a scan may look at it only with %s.", text.Shell("--task-queue", p.Name))
		}
	}
	if p.Busy {
		f.Workers = incident.WorkersBusy
	}
	if f.Deployment == "" {
		// Work for unversioned workers concerns the deployment that polls its queue in vain, or that ran it before.
		f.Deployment = run.LastVersion.Deployment
		if queue, err := x.observer.Queue(ctx, p.Queue); err == nil {
			polling := queue.ListedVersions()
			for _, v := range polling {
				x.note("Version %s polls that queue, but new work is not routed to it.", v)
			}
			if len(polling) > 0 {
				f.Deployment = polling[0].Deployment
			}
		}
	}
	x.observer.Complete(ctx, &f)
	if f.Kind.Pinned() && f.IsRolloutGate(x.run.WorkflowID) {
		f.RolloutGates = incident.OnlyGates // Its child is part of the test.
	}
	if f.Kind == incident.VersionDeleted && f.Versions > 0 {
		x.noteVersionLimit(ctx, f)
	}
	x.Kind = f.Kind
	x.Plan = advice.For(f, advice.Wording{WorkflowID: run.WorkflowID, Flags: x.server.Flags})
}
