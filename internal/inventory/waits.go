package inventory

import (
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// WaitKind is a kind of thing that a run waits for.
type WaitKind string

// The kinds of wait.
const (
	Unpause        WaitKind = "unpause"
	Start          WaitKind = "start"
	WorkflowTask   WaitKind = "workflow_task"
	Activity       WaitKind = "activity"
	Child          WaitKind = "child"
	NexusOperation WaitKind = "nexus_operation"
	Timer          WaitKind = "timer"
	// Signal is inferred: nothing is pending, so only a signal or an update can wake the run.
	Signal WaitKind = "signal"
	// SignalOrOldTimer is Signal for a history that was too long to search for timers to its start.
	SignalOrOldTimer WaitKind = "signal_or_timer"
)

// Wait is one thing that a run waits for.
type Wait struct {
	Kind WaitKind `json:"kind"`
	// Name is an activity's type, a child's workflow ID, or an operation.
	Name string `json:"name,omitempty"`
	// State is a task's: scheduled, started or paused.
	State   string `json:"state,omitempty"`
	Attempt int32  `json:"attempt,omitempty"`
	// At is when a timer fires, or a delayed run starts.
	At time.Time `json:"at,omitzero"`
}

func waitsOf(e *temporal.Execution, timers []time.Time, allTimers bool, now time.Time) (waits []Wait) {
	if e.Status == temporal.StatusPaused {
		waits = append(waits, Wait{Kind: Unpause})
	}
	if len(e.Tasks) == 0 && e.LastVersion == (incident.Version{}) && e.Starts.After(now) {
		waits = append(waits, Wait{Kind: Start, At: e.Starts})
	}
	for _, task := range e.Tasks {
		wait := Wait{Kind: Activity, Name: task.Activity, State: "scheduled", Attempt: task.Attempt}
		if task.Queue.Type == incident.WorkflowQueue {
			wait.Kind = WorkflowTask
		}
		if task.Started {
			wait.State = "started"
		}
		waits = append(waits, wait)
	}
	for _, name := range e.PausedActivities {
		waits = append(waits, Wait{Kind: Activity, Name: name, State: "paused"})
	}
	for _, child := range e.Children {
		waits = append(waits, Wait{Kind: Child, Name: child.WorkflowID})
	}
	for _, op := range e.NexusOperations {
		waits = append(waits, Wait{Kind: NexusOperation, Name: op.Name})
	}
	for _, at := range timers {
		waits = append(waits, Wait{Kind: Timer, At: at})
	}
	switch {
	case len(waits) > 0:
		return waits
	case allTimers:
		return []Wait{{Kind: Signal}}
	}
	return []Wait{{Kind: SignalOrOldTimer}}
}
