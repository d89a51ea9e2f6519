package temporal

import (
	"context"
	"sync"
	"time"

	historypb "go.temporal.io/api/history/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
)

const (
	// maxAncestors bounds the parents and predecessors through which an override is traced.
	maxAncestors = 5000
	ancestorPage = 250
)

// Origin is where a run's override was set: on the run itself, or on the parent or predecessor that
// handed it down. Run is zero for an override that was given when a workflow was started.
type Origin struct {
	Run incident.Run
	// Author is empty before 1.30.
	Author string
	// Lost says that it was handed down by a run whose history is gone, or too far back.
	Lost bool
	at   time.Time
}

// Origins traces overrides, and reads each ancestor once. It is safe for concurrent use.
type Origins struct {
	client    *Client
	ancestors sync.Map
}

// NewOrigins returns one that has read nothing yet.
func NewOrigins(client *Client) *Origins { return &Origins{client: client} }

// Of returns the origin of the override that the run has now.
func (o *Origins) Of(ctx context.Context, e *Execution) (Origin, error) {
	author, at, err := o.client.lastOverride(ctx, e.Run)
	if err != nil || !at.IsZero() {
		return Origin{Run: e.Run, Author: author}, err
	}
	started, err := o.client.firstEvent(ctx, e.Run)
	if err != nil || overrideOf(started.GetVersioningOverride()) != e.Override {
		return Origin{}, err
	}
	run := forebearOf(e.Run, started)
	for range maxAncestors {
		if run.RunID == "" {
			return Origin{}, nil
		}
		a, err := o.ancestor(ctx, run, e.Override)
		switch {
		case IsNotFound(err):
			return Origin{Lost: true}, nil
		case err != nil || a.origin.at.After(e.StartTime):
			return Origin{}, err
		case !a.origin.at.IsZero():
			return a.origin, nil
		}
		run = a.forebear
	}
	return Origin{Lost: true}, nil
}

// ancestor is a run that was either given an override, or started with it.
type ancestor struct {
	origin   Origin
	forebear incident.Run
}

func (o *Origins) ancestor(ctx context.Context, run incident.Run, override Override) (ancestor, error) {
	type key struct {
		runID string
		Override
	}
	read, _ := o.ancestors.LoadOrStore(key{run.RunID, override}, sync.OnceValues(func() (a ancestor, err error) {
		started, err := o.client.firstEvent(ctx, run)
		if err != nil || overrideOf(started.GetVersioningOverride()) == override {
			return ancestor{forebear: forebearOf(run, started)}, err
		}
		err = o.client.backwardsBy(ctx, run, ancestorPage, func(event *historypb.HistoryEvent) bool {
			options := event.GetWorkflowExecutionOptionsUpdatedEventAttributes()
			if overrideOf(options.GetVersioningOverride()) == override {
				a.origin = Origin{Run: run, Author: options.GetIdentity(), at: event.GetEventTime().AsTime()}
			}
			return !a.origin.at.IsZero()
		})
		return a, err
	}))
	return read.(func() (ancestor, error))()
}

// forebearOf returns the run that this one continues, or else its parent. It is zero if there is neither.
func forebearOf(run incident.Run, started *historypb.WorkflowExecutionStartedEventAttributes) incident.Run {
	if previous := started.GetContinuedExecutionRunId(); previous != "" {
		return incident.Run{WorkflowID: run.WorkflowID, RunID: previous}
	}
	parent := started.GetParentWorkflowExecution()
	return incident.Run{WorkflowID: parent.GetWorkflowId(), RunID: parent.GetRunId()}
}
