package incident

import (
	"maps"
	"slices"
	"time"
)

// Event names an audit record: it is the log key "event" and the reason of the
// Kubernetes Event.
type Event string

// The events.
const (
	EventStranded          Event = "PinnedExecutionsStranded"
	EventCheckFailed       Event = "PinnedExecutionCheckFailed"
	EventAtRisk            Event = "PinnedExecutionsAtRisk"
	EventDetected          Event = "StrandedExecutionsDetected"
	EventResolved          Event = "StrandedExecutionsResolved"
	EventTeardownStuck     Event = "TeardownStuck"
	EventTeardownCompleted Event = "TeardownCompleted"
	EventTeardownSkipped   Event = "TeardownSkipped"
	EventTeardownFailed    Event = "TeardownFailed"
	EventTakenOver         Event = "TeardownTakenOver"
	EventInstallLost       Event = "InstallLost"
	EventInstallResolved   Event = "InstallLostResolved"
	EventRoutingRestored   Event = "RoutingRestored"
	EventScanFailed        Event = "ScanFailed"
	EventInvalidObject     Event = "InvalidObject"
	EventFinalizersLeft    Event = "FinalizersLeft"
	EventListed            Event = "StrandedExecutionsListed"
	EventTeardownUnstuck   Event = "TeardownStuckResolved"
	EventBlind             Event = "TargetBlind"
	EventBlindResolved     Event = "TargetBlindResolved"
	EventUnwatched         Event = "WorkerDeploymentUnwatched"
	EventUnwatchedResolved Event = "WorkerDeploymentUnwatchedResolved"
	EventLimitNear         Event = "RolloutLimitNear"
	EventLimitResolved     Event = "RolloutLimitResolved"
	EventSettingIgnored    Event = "SettingIgnored"
	EventUnreadable        Event = "LedgerRecordUnreadable"
	EventTest              Event = "NotificationTest"
	EventHeartbeat         Event = "Heartbeat"
	EventLifeboatPrepared  Event = "LifeboatPrepared"
	EventLifeboatLaunched  Event = "LifeboatLaunched"
	EventLifeboatRetired   Event = "LifeboatRetired"
	EventLifeboatFailed    Event = "LifeboatFailed"
	EventLifeboatOverdue   Event = "LifeboatOverdue"
)

type eventText struct {
	message string
	warning bool
}

// Users' detection queries match these messages letter for letter.
var events = map[Event]eventText{
	EventStranded:          {"force-deleting worker deployment version with open pinned executions", true},
	EventCheckFailed:       {"could not check worker deployment version for open pinned executions", true},
	EventAtRisk:            {"worker deployment is being deleted with open pinned executions", true},
	EventDetected:          {"running workflows cannot make progress", true},
	EventResolved:          {"stranded workflows resolved", false},
	EventTeardownStuck:     {"worker deployment teardown is stuck", true},
	EventTeardownCompleted: {"worker deployment teardown completed", false},
	EventTeardownSkipped:   {"worker deployment teardown skipped", false},
	EventTeardownFailed:    {"worker deployment teardown failed", true},
	EventTakenOver:         {"worker deployment teardown taken over from the worker controller", false},
	EventInstallLost:       {"an install was lost with a worker deployment that was being deleted", true},
	EventInstallResolved:   {"an install is no longer lost", false},
	EventRoutingRestored:   {"worker deployment routing restored", false},
	EventScanFailed:        {"could not scan for stranded workflows", true},
	EventInvalidObject:     {"object is malformed", true},
	EventFinalizersLeft:    {"finalizers from enforce mode are left; run pinwatch release", true},
	EventListed:            {"stranded workflows listed", false},
	EventTeardownUnstuck:   {"worker deployment teardown is no longer stuck", false},
	EventBlind:             {"temporal namespace has not been scanned for too long", true},
	EventBlindResolved:     {"temporal namespace is no longer blind", false},
	EventUnwatched:         {"worker deployment cannot be watched", true},
	EventUnwatchedResolved: {"cause of unwatched worker deployments is gone", false},
	EventLimitNear:         {"a limit that stops rollouts is near or reached", true},
	EventLimitResolved:     {"a limit that stops rollouts is no longer near", false},
	EventSettingIgnored:    {"setting cannot take effect", true},
	EventUnreadable:        {"ledger record cannot be read and is left as it is", true},
	EventTest:              {"test notification from pinwatch doctor", false},
	EventHeartbeat:         {"pinwatch is running", false},
	EventLifeboatPrepared:  {"lifeboat is standing by", false},
	EventLifeboatLaunched:  {"lifeboat launched", false},
	EventLifeboatRetired:   {"lifeboat retired", false},
	EventLifeboatFailed:    {"lifeboat failed", true},
	EventLifeboatOverdue:   {"lifeboat is overdue", true},
}

// Events returns every event, in alphabetical order.
func Events() []Event { return slices.Sorted(maps.Keys(events)) }

// Message returns the event's log message.
func (e Event) Message() string { return events[e].message }

// Warning reports whether the event is a warning.
func (e Event) Warning() bool { return events[e].warning }

// Audit is an immutable fact for the log and for a Kubernetes Event. Fields
// that do not apply are left zero.
type Audit struct {
	// ID is the same whenever the same fact is told again, as after a crash.
	ID         string    `json:"id"`
	Time       time.Time `json:"time"`
	Event      Event     `json:"event"`
	IncidentID string    `json:"incident_id,omitempty"`
	Revision   int       `json:"revision,omitempty"`
	Kind       Kind      `json:"kind,omitempty"`
	Target
	Version
	Object     *Object `json:"object,omitempty"`
	Owner      Owner   `json:"owner,omitempty"`
	Count      int64   `json:"count,omitempty"`
	UpperBound bool    `json:"upper_bound,omitempty"`
	// Runs become the keys workflow_ids and run_ids.
	Runs  []Run  `json:"runs,omitempty"`
	Query string `json:"query,omitempty"`
	// Reason is one word for programs, and Detail a sentence for people.
	Reason string `json:"reason,omitempty"`
	Detail string `json:"detail,omitempty"`
	Error  string `json:"error,omitempty"`
}

// ActivitiesCanEscape warns of what the worker controller's force-delete does, and pinwatch's own avoids.
const ActivitiesCanEscape = "Once the version is deleted, its runs' pending activities can go to other workers on their task queues, which run them with other code or fail them."
