package temporal

import (
	"context"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
)

// maxStallEvents bounds the reading of a history on which signals have piled up.
const maxStallEvents = 8 * historyPage

// Stall is what a run's history shows since its last completed workflow task. A description shows
// only the latest attempt: each retry has a new time, and a signal or a move sets the attempt back to 1.
type Stall struct {
	// Since is when the first task was scheduled.
	Since time.Time
	// Moved is set if the run's override has changed.
	Moved bool
	// FailedHere is set if a task has failed or timed out since the last such change.
	FailedHere bool
	// Failure is the latest one, and FailsReplay says that it was non-deterministic.
	Failure     string
	FailsReplay bool
}

// LeftBehind reports that the run's attempts, failures and marks are those of a version that it has left.
func (s *Stall) LeftBehind() bool { return s != nil && s.Moved && !s.FailedHere }

// ReadStall sets the Stall of a running run that has a workflow task pending and no Stall yet.
// If the run was moved, it also corrects what the description says of that task.
func (c *Client) ReadStall(ctx context.Context, e *Execution) error {
	task, pending := e.WorkflowTask()
	if !pending || e.Status != StatusRunning || e.Stall != nil {
		return nil
	}
	var s Stall
	// The history gets a change of override only once the task that is under way has ended.
	var moveIsBuffered bool
	// It may have ended since the run was described.
	var taskWasReplaced bool
	read := 0
	err := c.backwards(ctx, e.Run, func(event *historypb.HistoryEvent) bool {
		options, failure := event.GetWorkflowExecutionOptionsUpdatedEventAttributes(), event.GetWorkflowTaskFailedEventAttributes()
		switch {
		case event.GetWorkflowTaskScheduledEventAttributes() != nil:
			s.Since = event.GetEventTime().AsTime()
			taskWasReplaced = taskWasReplaced || s.Since.After(task.Due)
		case options.GetVersioningOverride() != nil, options.GetUnsetVersioningOverride():
			if !s.Moved && task.Started && overrideOf(options.GetVersioningOverride()) != e.Override {
				moveIsBuffered, s.FailedHere = true, false
			}
			s.Moved = true
		case failure != nil && failureOf(failure) != "" && s.Failure == "":
			s.FailedHere = s.FailedHere || !s.Moved
			s.Failure, s.FailsReplay = failureOf(failure), failure.GetCause() == enumspb.WORKFLOW_TASK_FAILED_CAUSE_NON_DETERMINISTIC_ERROR
		case event.GetWorkflowTaskTimedOutEventAttributes().GetTimeoutType() == enumspb.TIMEOUT_TYPE_START_TO_CLOSE:
			s.FailedHere = s.FailedHere || !s.Moved
		}
		read++
		return read == maxStallEvents || event.GetWorkflowTaskCompletedEventAttributes() != nil
	})
	if err != nil && !IsNotFound(err) {
		return err
	}
	if e.Stall = &s; s.LeftBehind() {
		if !s.Since.IsZero() && s.Since.Before(task.Due) {
			e.Tasks[0].Due = s.Since
		}
		// A worker of the other version has the retry, and SDKs let one time out rather than fail it again.
		if (moveIsBuffered || taskWasReplaced) && task.Attempt > 1 {
			e.Tasks[0].Started = false
		}
	}
	return nil
}
