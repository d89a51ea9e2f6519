package temporal

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	failurepb "go.temporal.io/api/failure/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Behavior says how a run chooses its workers.
type Behavior string

// The behaviours. A run that has not completed a task on a versioned worker is unversioned.
const (
	BehaviorUnversioned Behavior = "Unversioned"
	BehaviorPinned      Behavior = "Pinned"
	BehaviorAutoUpgrade Behavior = "AutoUpgrade"
)

// Override is a run's versioning override. The zero Override is none.
type Override struct {
	Behavior Behavior
	// Version is set for a pinned override.
	Version incident.Version
	// OneTime marks a pinned override that the server clears once a task has completed there.
	OneTime bool
}

// Status is a run's status, spelled as in the Temporal UI.
type Status string

// The statuses that pinwatch tells apart.
const (
	StatusRunning        Status = "Running"
	StatusPaused         Status = "Paused"
	StatusFailed         Status = "Failed"
	StatusTimedOut       Status = "TimedOut"
	StatusContinuedAsNew Status = "ContinuedAsNew"
)

// Task is a pending workflow task or activity.
type Task struct {
	Queue incident.Queue
	// Activity is the activity's type, and ID its own.
	Activity, ID string
	// Due is when the task was, or after a retry delay will be, put on its queue.
	Due     time.Time
	Started bool
	Attempt int32
	// TimesOut is when Temporal gives up on an activity's attempt that has started.
	TimesOut time.Time
	// Unregistered says that the worker of its last attempt did not have the activity's type. LastWorker is that worker's version.
	Unregistered bool
	LastWorker   incident.Version
	// LastWorked is when an attempt at an activity last began, reported progress or ended, or zero.
	LastWorked time.Time
}

// HoldsSession reports whether the task is the activity that keeps a Go SDK session open on one worker.
func (t Task) HoldsSession() bool {
	return t.Started && t.Activity == "internalSessionCreationActivity"
}

// isUnregistered goes by the Go SDK's type for that failure, and by the other SDKs' wording.
func isUnregistered(f *failurepb.Failure) bool {
	return f.GetApplicationFailureInfo().GetType() == "ActivityNotRegisteredError" || unregisteredWording.MatchString(f.GetMessage())
}

var unregisteredWording = regexp.MustCompile(`^Activity .* is not registered (on this|with a) [Ww]orker`)

// Execution is a run as the server describes it, which is never behind.
type Execution struct {
	incident.Run
	Status Status
	// Closed is zero for an open run.
	Closed time.Time
	// Behavior and Version are those in effect, after any override.
	Behavior Behavior
	Version  incident.Version
	Override Override
	// LastVersion completed the run's latest workflow task.
	LastVersion incident.Version
	// InTransition is set from when another version first takes an AutoUpgrade
	// run's task until one completes.
	InTransition bool
	// KeepsFailing is set once Temporal has marked the workflow task as failing, and FailsReplay if that is as non-deterministic.
	KeepsFailing, FailsReplay bool
	// Begun says that a worker has completed a task of it, or of the run that it took its version from.
	Begun bool
	// Stall is nil until ReadStall has set it.
	Stall *Stall
	// Tasks leaves out paused activities.
	Tasks []Task
	// UnderWay also has an activity that was paused after it had started.
	UnderWay []ActivityUnderWay
	// Children are the open child runs, with their IDs only.
	Children []incident.Run
	// PausedActivities and NexusOperations are the other things that the run waits for.
	PausedActivities []string
	NexusOperations  []NexusOperation
	// Starts is when its first task is due, which a delay, a retry or a cron schedule puts off.
	Starts time.Time
	// RunTimesOut ends this run, and WorkflowTimesOut also those that continue it. Each is zero for never.
	RunTimesOut, WorkflowTimesOut time.Time
	// FollowsAnother says that it is not its workflow's first run.
	FollowsAnother bool
	// RootID is the workflow at the top of its parents, or its own.
	RootID string
}

// Open reports whether the run has yet to end.
func (e *Execution) Open() bool { return e.Status == StatusRunning || e.Status == StatusPaused }

// PinnedTo reports whether the run is open and only v may run it.
func (e *Execution) PinnedTo(v incident.Version) bool {
	return e.Open() && e.Behavior == BehaviorPinned && e.Version == v
}

// ChangedBuild reports whether the run's workflow task goes to another build than the one that completed its last.
func (e *Execution) ChangedBuild() bool { return e.Begun && e.Version != e.LastVersion }

// Waiting returns the tasks that wait for a worker now.
func (e *Execution) Waiting() []Task {
	if e.Status != StatusRunning {
		return nil
	}
	var waiting []Task
	for _, t := range e.Tasks {
		// Only a retry is ever due later, so a first attempt waits whatever the clocks say.
		if !t.Started && (t.Attempt <= 1 || !t.Due.After(time.Now())) {
			waiting = append(waiting, t)
		}
	}
	return waiting
}

// WorkflowTask returns the pending workflow task, if there is one.
func (e *Execution) WorkflowTask() (Task, bool) {
	if len(e.Tasks) > 0 && e.Tasks[0].Queue.Type == incident.WorkflowQueue {
		return e.Tasks[0], true
	}
	return Task{}, false
}

// Stranded returns the run with the state that it has if no worker will take its tasks.
func (e *Execution) Stranded() incident.Run {
	run := e.Run
	run.State = incident.Waiting
	for _, t := range e.Waiting() {
		if run.State != incident.Blocked || t.Due.Before(run.BlockedSince) {
			run.State, run.BlockedSince = incident.Blocked, t.Due
		}
	}
	return run
}

// DescribeRun returns nil for a run that does not exist. An empty runID means the workflow's latest run.
func (c *Client) DescribeRun(ctx context.Context, workflowID, runID string) (*Execution, error) {
	const method = "DescribeWorkflowExecution"
	var resp *workflowservice.DescribeWorkflowExecutionResponse
	err := c.fit(ctx, method, &c.rowSizes.described, 1, func(_ int, limit grpc.CallOption) (int, int, error) {
		err := c.call(about(ctx, workflowID), execution, method, func(ctx context.Context, s service) (err error) {
			resp, err = s.DescribeWorkflowExecution(ctx, &workflowservice.DescribeWorkflowExecutionRequest{
				Namespace: c.target.Namespace, Execution: &commonpb.WorkflowExecution{WorkflowId: workflowID, RunId: runID},
			}, limit)
			return err
		})
		return proto.Size(resp), 1, err
	})
	if IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	info := resp.GetWorkflowExecutionInfo()
	e := &Execution{Run: runOf(info), Status: Status(info.GetStatus().String())}
	e.KeepsFailing, e.FailsReplay = marksOf(info)
	e.Starts, e.Closed = timeOf(info.GetExecutionTime()), timeOf(info.GetCloseTime())
	e.RunTimesOut, e.WorkflowTimesOut = timeOf(resp.GetWorkflowExtendedInfo().GetRunExpirationTime()), timeOf(resp.GetWorkflowExtendedInfo().GetExecutionExpirationTime())
	e.RootID = rootOf(info)
	e.FollowsAnother = info.GetFirstRunId() != e.RunID
	for _, operation := range resp.GetPendingNexusOperations() {
		e.NexusOperations = append(e.NexusOperations, nexusOperationOf(operation))
	}
	e.readVersioning(info.GetVersioningInfo())
	builds, _ := searchAttribute[[]string](info, "BuildIds") // A run that starts pinned has its pin there from the start.
	e.Begun = e.LastVersion != (incident.Version{}) || slices.ContainsFunc(builds, func(id string) bool { return !strings.HasPrefix(id, "pinned:") })
	e.readTasks(resp)
	for _, child := range resp.GetPendingChildren() {
		e.Children = append(e.Children, incident.Run{WorkflowID: child.GetWorkflowId(), RunID: child.GetRunId()})
	}
	return e, nil
}

//nolint:staticcheck // Older servers fill in only the deprecated fields.
func (e *Execution) readVersioning(info *workflowpb.WorkflowExecutionVersioningInfo) {
	e.LastVersion = versionOf(info.GetDeploymentVersion())
	if v, ok := parseVersion(info.GetVersion()); ok && e.LastVersion == (incident.Version{}) {
		e.LastVersion = v
	}
	e.Override, e.InTransition = overrideOf(info.GetVersioningOverride()), info.GetVersionTransition() != nil
	e.Behavior, e.Version = BehaviorUnversioned, e.LastVersion
	switch {
	case e.InTransition:
		e.Behavior, e.Version = BehaviorAutoUpgrade, versionOf(info.GetVersionTransition().GetDeploymentVersion())
	case e.Override.Behavior == BehaviorPinned:
		e.Behavior, e.Version = BehaviorPinned, e.Override.Version
	case e.Override.Behavior == BehaviorAutoUpgrade, info.GetBehavior() == enumspb.VERSIONING_BEHAVIOR_AUTO_UPGRADE:
		e.Behavior = BehaviorAutoUpgrade
	case info.GetBehavior() == enumspb.VERSIONING_BEHAVIOR_PINNED:
		e.Behavior = BehaviorPinned
	}
}

//nolint:staticcheck // Older servers fill in only the deprecated fields.
func overrideOf(o *workflowpb.VersioningOverride) Override {
	if pinned := o.GetPinned(); pinned != nil {
		return Override{Behavior: BehaviorPinned, Version: versionOf(pinned.GetVersion())}
	}
	if once := o.GetOneTime(); once != nil {
		return Override{Behavior: BehaviorPinned, Version: versionOf(once.GetTargetDeploymentVersion()), OneTime: true}
	}
	if o.GetAutoUpgrade() || o.GetBehavior() == enumspb.VERSIONING_BEHAVIOR_AUTO_UPGRADE {
		return Override{Behavior: BehaviorAutoUpgrade}
	}
	if v, ok := parseVersion(o.GetPinnedVersion()); ok {
		return Override{Behavior: BehaviorPinned, Version: v}
	}
	return Override{}
}

func (e *Execution) readTasks(resp *workflowservice.DescribeWorkflowExecutionResponse) {
	if t := resp.GetPendingWorkflowTask(); t != nil {
		e.Tasks = append(e.Tasks, Task{
			Queue:   incident.Queue{Name: e.TaskQueue, Type: incident.WorkflowQueue},
			Due:     t.GetScheduledTime().AsTime(),
			Started: t.GetState() == enumspb.PENDING_WORKFLOW_TASK_STATE_STARTED,
			Attempt: t.GetAttempt(),
		})
	}
	for _, a := range resp.GetPendingActivities() {
		if activity, started := underWay(a); started {
			e.UnderWay = append(e.UnderWay, activity)
		}
		if a.GetPaused() {
			e.PausedActivities = append(e.PausedActivities, a.GetActivityType().GetName())
			continue
		}
		task := Task{
			Queue:        incident.Queue{Name: a.GetActivityOptions().GetTaskQueue().GetName(), Type: incident.ActivityQueue},
			Activity:     a.GetActivityType().GetName(),
			ID:           a.GetActivityId(),
			Due:          a.GetScheduledTime().AsTime(),
			Started:      a.GetState() != enumspb.PENDING_ACTIVITY_STATE_SCHEDULED,
			Attempt:      a.GetAttempt(),
			Unregistered: isUnregistered(a.GetLastFailure()),
			LastWorker:   versionOf(a.GetLastDeploymentVersion()),
			LastWorked:   Latest(timeOf(a.GetLastStartedTime()), timeOf(a.GetLastHeartbeatTime()), timeOf(a.GetLastAttemptCompleteTime())),
		}
		if task.Queue.Name == "" {
			task.Queue.Name = e.TaskQueue
		}
		if next := a.GetNextAttemptScheduleTime(); next != nil {
			task.Due = next.AsTime()
		}
		if task.Started {
			task.TimesOut = timeoutOf(a)
		}
		e.Tasks = append(e.Tasks, task)
	}
}

// timeoutOf returns the first of a started activity's deadlines, or zero if the server gave none.
func timeoutOf(a *workflowpb.PendingActivityInfo) time.Time {
	var deadlines []time.Time
	options, started := a.GetActivityOptions(), a.GetLastStartedTime().AsTime()
	if d := options.GetStartToCloseTimeout().AsDuration(); d > 0 {
		deadlines = append(deadlines, started.Add(d))
	}
	if d := options.GetHeartbeatTimeout().AsDuration(); d > 0 {
		deadlines = append(deadlines, slices.MaxFunc([]time.Time{started, a.GetLastHeartbeatTime().AsTime()}, time.Time.Compare).Add(d))
	}
	if expires := a.GetExpirationTime().AsTime(); expires.After(started) {
		deadlines = append(deadlines, expires)
	}
	if len(deadlines) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(deadlines, time.Time.Compare)
}
