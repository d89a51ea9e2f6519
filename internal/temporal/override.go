package temporal

import (
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	updatepb "go.temporal.io/api/update/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/pinwatch/pinwatch/internal/incident"
)

const (
	// probeUpdate is a name that no workflow handles.
	probeUpdate = "pinwatch-replay-check"
	// historyPage is small, since events hold payloads.
	historyPage = 16
)

func executionProto(run incident.Run) *commonpb.WorkflowExecution {
	return &commonpb.WorkflowExecution{WorkflowId: run.WorkflowID, RunId: run.RunID}
}

// SetOverride sets a run's versioning override, or clears it with the zero
// Override. The run's history records the author. A closed run gives IsNotFound.
func (c *Client) SetOverride(ctx context.Context, run incident.Run, override Override, author string) error {
	var wanted *workflowpb.VersioningOverride
	switch {
	case override.OneTime:
		wanted = &workflowpb.VersioningOverride{Override: &workflowpb.VersioningOverride_OneTime{
			OneTime: &workflowpb.VersioningOverride_OneTimeOverride{TargetDeploymentVersion: versionProto(override.Version)},
		}}
	case override.Behavior == BehaviorPinned:
		wanted = &workflowpb.VersioningOverride{Override: &workflowpb.VersioningOverride_Pinned{
			Pinned: &workflowpb.VersioningOverride_PinnedOverride{
				Behavior: workflowpb.VersioningOverride_PINNED_OVERRIDE_BEHAVIOR_PINNED, Version: versionProto(override.Version),
			},
		}}
	case override.Behavior == BehaviorAutoUpgrade:
		wanted = &workflowpb.VersioningOverride{Override: &workflowpb.VersioningOverride_AutoUpgrade{AutoUpgrade: true}}
	}
	return c.call(about(ctx, run.WorkflowID), execution, "UpdateWorkflowExecutionOptions", func(ctx context.Context, s service) error {
		_, err := s.UpdateWorkflowExecutionOptions(ctx, &workflowservice.UpdateWorkflowExecutionOptionsRequest{
			Namespace: c.target.Namespace, WorkflowExecution: executionProto(run), Identity: author,
			WorkflowExecutionOptions: &workflowpb.WorkflowExecutionOptions{VersioningOverride: wanted},
			UpdateMask:               &fieldmaskpb.FieldMask{Paths: []string{"versioning_override"}},
		})
		return err
	})
}

// IsNotInQueue reports that SetOverride changed nothing, since the run's queue does not know the version.
func IsNotInQueue(err error) bool {
	return IsRefused(err) && strings.Contains(err.Error(), "is not present in task queue")
}

// Probe makes a worker replay the run and complete a workflow task, and reports
// whether one did in time. It sends an update that no workflow handles, whose
// rejection leaves nothing in the history. A query would not do: SDKs answer
// one without checking the replay.
func (c *Client) Probe(ctx context.Context, run incident.Run) (replayed bool, err error) {
	err = c.call(about(ctx, run.WorkflowID), execution, "UpdateWorkflowExecution", func(ctx context.Context, s service) error {
		resp, err := s.UpdateWorkflowExecution(ctx, &workflowservice.UpdateWorkflowExecutionRequest{
			Namespace: c.target.Namespace, WorkflowExecution: executionProto(run),
			WaitPolicy: &updatepb.WaitPolicy{LifecycleStage: enumspb.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ACCEPTED},
			Request: &updatepb.Request{
				Meta:  &updatepb.Meta{UpdateId: rand.Text(), Identity: Identity},
				Input: &updatepb.Input{Name: probeUpdate},
			},
		})
		replayed = resp.GetStage() >= enumspb.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ACCEPTED
		return err
	})
	if code(err) == codes.DeadlineExceeded && ctx.Err() == nil {
		return false, nil
	}
	return replayed, err
}

// Trail is how a run's latest workflow task ended, if one has since its override last changed.
type Trail struct {
	Completed bool
	Failure   string
}

// ReadTrail reads the end of a run's history.
func (c *Client) ReadTrail(ctx context.Context, run incident.Run) (trail Trail, err error) {
	err = c.backwards(ctx, run, func(event *historypb.HistoryEvent) bool {
		if failed := event.GetWorkflowTaskFailedEventAttributes(); failed != nil && trail.Failure == "" {
			trail.Failure = failureOf(failed)
		}
		trail.Completed = event.GetWorkflowTaskCompletedEventAttributes() != nil
		options := event.GetWorkflowExecutionOptionsUpdatedEventAttributes()
		return trail.Completed || options.GetVersioningOverride() != nil || options.GetUnsetVersioningOverride()
	})
	return trail, err
}

// lastOverride returns who last set an override on the run, and when. Both are
// zero for a run that has had none, or has had it from its start.
func (c *Client) lastOverride(ctx context.Context, run incident.Run) (author string, at time.Time, err error) {
	err = c.backwards(ctx, run, func(event *historypb.HistoryEvent) bool {
		options := event.GetWorkflowExecutionOptionsUpdatedEventAttributes()
		if options.GetVersioningOverride() == nil {
			return false
		}
		author, at = options.GetIdentity(), event.GetEventTime().AsTime()
		return true
	})
	return author, at, err
}

// OverriddenFrom reports whether the run was pinned to v until its last override.
// It stands in for the author, which servers before 1.30 do not record.
func (c *Client) OverriddenFrom(ctx context.Context, run incident.Run, v incident.Version) (pinned bool, err error) {
	overridden := false
	err = c.backwards(ctx, run, func(event *historypb.HistoryEvent) bool {
		set := event.GetWorkflowExecutionOptionsUpdatedEventAttributes().GetVersioningOverride()
		completed, started := event.GetWorkflowTaskCompletedEventAttributes(), event.GetWorkflowExecutionStartedEventAttributes()
		switch {
		case !overridden:
			overridden = set != nil
		case set != nil:
			pinned = overrideOf(set).Version == v
		case completed != nil:
			pinned = completed.GetVersioningBehavior() == enumspb.VERSIONING_BEHAVIOR_PINNED && versionOf(completed.GetDeploymentVersion()) == v
			// A run that an override had put on v may be of any behaviour.
			return pinned || versionOf(completed.GetDeploymentVersion()) != v
		case started != nil:
			pinned = overrideOf(started.GetVersioningOverride()).Version == v || versionOf(started.GetInheritedPinnedVersion()) == v
		}
		return pinned
	})
	return pinned, err
}

// backwards shows a run's events to found, newest first, until it returns true.
func (c *Client) backwards(ctx context.Context, run incident.Run, found func(*historypb.HistoryEvent) bool) error {
	return c.backwardsBy(ctx, run, historyPage, found)
}

func (c *Client) backwardsBy(ctx context.Context, run incident.Run, page int, found func(*historypb.HistoryEvent) bool) error {
	pages := cursor[*historypb.HistoryEvent]{
		method: readHistory,
		id:     func(event *historypb.HistoryEvent) string { return strconv.FormatInt(event.GetEventId(), 10) },
		fetch: func(token []byte) ([]*historypb.HistoryEvent, []byte, error) {
			return c.fetchHistory(ctx, run, page, token)
		},
	}
	return pages.each(func(event *historypb.HistoryEvent) error {
		if found(event) {
			return ErrStop
		}
		return nil
	})
}

const readHistory = "GetWorkflowExecutionHistoryReverse"

func (c *Client) fetchHistory(ctx context.Context, run incident.Run, page int, token []byte) (events []*historypb.HistoryEvent, next []byte, err error) {
	var resp *workflowservice.GetWorkflowExecutionHistoryReverseResponse
	err = c.fit(ctx, readHistory, &c.rowSizes.history, page, func(size int, limit grpc.CallOption) (int, int, error) {
		err := c.call(about(ctx, run.WorkflowID), execution, readHistory, func(ctx context.Context, s service) (err error) {
			resp, err = s.GetWorkflowExecutionHistoryReverse(ctx, &workflowservice.GetWorkflowExecutionHistoryReverseRequest{
				Namespace: c.target.Namespace, Execution: executionProto(run), MaximumPageSize: int32(size), NextPageToken: token,
			}, limit)
			return err
		})
		return proto.Size(resp), len(resp.GetHistory().GetEvents()), err
	})
	return resp.GetHistory().GetEvents(), resp.GetNextPageToken(), err
}

// failureOf is empty for the causes that say nothing of the worker's code, such
// as a signal that arrived just as the workflow ended.
func failureOf(failed *historypb.WorkflowTaskFailedEventAttributes) string {
	switch failed.GetCause() {
	case enumspb.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND, enumspb.WORKFLOW_TASK_FAILED_CAUSE_RESET_STICKY_TASK_QUEUE,
		enumspb.WORKFLOW_TASK_FAILED_CAUSE_FORCE_CLOSE_COMMAND, enumspb.WORKFLOW_TASK_FAILED_CAUSE_FAILOVER_CLOSE_COMMAND,
		enumspb.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW:
		return ""
	}
	return failed.GetCause().String() + ": " + failed.GetFailure().GetMessage()
}
