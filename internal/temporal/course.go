package temporal

import (
	"context"
	"slices"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// This file reads what only a run's history tells of its future.

const (
	// TimerEvents is how far back in a history ReadTimers looks.
	TimerEvents = 1000
	timerPage   = 250
)

// ReadTimers returns when each of the run's pending timers fires, soonest first.
// Whole is false if the history is longer than TimerEvents, so that an older timer may be missing.
func (c *Client) ReadTimers(ctx context.Context, run incident.Run) (fire []time.Time, whole bool, err error) {
	ended, read := map[int64]bool{}, 0
	err = c.backwardsBy(ctx, run, timerPage, func(event *historypb.HistoryEvent) bool {
		switch event.GetEventType() {
		case enumspb.EVENT_TYPE_TIMER_FIRED:
			ended[event.GetTimerFiredEventAttributes().GetStartedEventId()] = true
		case enumspb.EVENT_TYPE_TIMER_CANCELED:
			ended[event.GetTimerCanceledEventAttributes().GetStartedEventId()] = true
		case enumspb.EVENT_TYPE_TIMER_STARTED:
			if !ended[event.GetEventId()] {
				fire = append(fire, event.GetEventTime().AsTime().Add(event.GetTimerStartedEventAttributes().GetStartToFireTimeout().AsDuration()))
			}
		}
		whole, read = event.GetEventId() == 1, read+1
		return read == TimerEvents
	})
	slices.SortFunc(fire, time.Time.Compare)
	return fire, whole, err
}

// ContinuedOn reports whether the run continues another as new, and took from it its pin to v.
func (c *Client) ContinuedOn(ctx context.Context, run incident.Run, v incident.Version) (bool, error) {
	started, err := c.firstEvent(ctx, run)
	retried := started.GetInitiator() == enumspb.CONTINUE_AS_NEW_INITIATOR_RETRY
	return started.GetContinuedExecutionRunId() != "" && !retried && startedOn(started) == v, err
}

// IsDormant reports whether a start delay, a retry or a cron schedule has yet to give the run its first task.
func (c *Client) IsDormant(ctx context.Context, e *Execution) (dormant bool, err error) {
	if len(e.Tasks) > 0 || !e.Starts.After(e.StartTime) {
		return false, nil
	}
	err = c.backwards(ctx, e.Run, func(event *historypb.HistoryEvent) bool {
		dormant = event.GetEventId() == 1
		return event.GetWorkflowTaskCompletedEventAttributes() != nil
	})
	return dormant, err
}

func (c *Client) firstEvent(ctx context.Context, run incident.Run) (*historypb.WorkflowExecutionStartedEventAttributes, error) {
	const method = "GetWorkflowExecutionHistory"
	var resp *workflowservice.GetWorkflowExecutionHistoryResponse
	err := c.fit(ctx, method, &c.rowSizes.history, 1, func(_ int, limit grpc.CallOption) (int, int, error) {
		err := c.call(about(ctx, run.WorkflowID), execution, method, func(ctx context.Context, s service) (err error) {
			resp, err = s.GetWorkflowExecutionHistory(ctx, &workflowservice.GetWorkflowExecutionHistoryRequest{
				Namespace: c.target.Namespace, Execution: executionProto(run), MaximumPageSize: 1, SkipArchival: true,
			}, limit)
			return err
		})
		return proto.Size(resp), len(resp.GetHistory().GetEvents()), err
	})
	if err != nil || len(resp.GetHistory().GetEvents()) == 0 {
		return nil, err
	}
	return resp.GetHistory().GetEvents()[0].GetWorkflowExecutionStartedEventAttributes(), nil
}

// startedOn returns the version that a run was pinned to from its start, if any.
func startedOn(started *historypb.WorkflowExecutionStartedEventAttributes) incident.Version {
	if override := overrideOf(started.GetVersioningOverride()); override != (Override{}) {
		return override.Version
	}
	return versionOf(started.GetInheritedPinnedVersion())
}

// VersionBeforeOverride returns where the run was before its last override. See OverriddenFrom for whether it was pinned there.
func (c *Client) VersionBeforeOverride(ctx context.Context, run incident.Run) (v incident.Version, err error) {
	overridden := false
	err = c.backwards(ctx, run, func(event *historypb.HistoryEvent) bool {
		completed := event.GetWorkflowTaskCompletedEventAttributes()
		switch {
		case !overridden:
			overridden = event.GetWorkflowExecutionOptionsUpdatedEventAttributes().GetVersioningOverride() != nil
			return false
		case completed != nil:
			v = versionOf(completed.GetDeploymentVersion())
		default:
			v = startedOn(event.GetWorkflowExecutionStartedEventAttributes())
		}
		return completed != nil
	})
	return v, err
}
