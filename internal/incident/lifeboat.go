package incident

import (
	"slices"
	"time"
)

// LifeboatState is what a lifeboat is doing. It is the label "state" of pinwatch_lifeboats.
type LifeboatState string

// The states.
const (
	// LifeboatPending has yet to create its objects, and LifeboatStandby has them at zero replicas.
	LifeboatPending LifeboatState = "pending"
	LifeboatStandby LifeboatState = "standby"
	// LifeboatStarting is scaled up, and LifeboatRunning also polls every queue of its version.
	LifeboatStarting LifeboatState = "starting"
	LifeboatRunning  LifeboatState = "running"
	LifeboatOverdue  LifeboatState = "overdue"
	LifeboatFailed   LifeboatState = "failed"
	// LifeboatRetiring is at zero replicas for a last count.
	LifeboatRetiring LifeboatState = "retiring"
	// LifeboatRetired is no longer needed, and LifeboatStopped was ended by a person.
	LifeboatRetired LifeboatState = "retired"
	LifeboatStopped LifeboatState = "stopped"
)

// The reasons of a lifeboat that has retired: no pinned run is open, or the build has Deployments of its own again, and is polled.
const (
	LifeboatDrained    = "Drained"
	LifeboatSuperseded = "Superseded"
)

// LifeboatGetsNewWork is the reason of a lifeboat that runs for a version which is current or ramping.
const LifeboatGetsNewWork = "GetsNewWork"

// NeedsPerson reports whether the state is worth waking someone for.
func (s LifeboatState) NeedsPerson() bool { return s == LifeboatFailed || s == LifeboatOverdue }

// Lifeboat is what an incident shows of its version's lifeboat. It is zero if there is none.
type Lifeboat struct {
	State LifeboatState `json:"state"`
	// Reason is one word for a failure or an end, and Detail says the state in a sentence or two.
	Reason string `json:"reason,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Caveats say how its pods may differ from the build's own.
	Caveats string `json:"caveats,omitempty"`
	// AwaitsLaunch says that it starts only when a person says so.
	AwaitsLaunch bool `json:"awaits_launch,omitempty"`
	// Launched says that it has been scaled up at some time.
	Launched bool `json:"launched,omitempty"`
}

// Exists reports whether there is a lifeboat that has yet to end.
func (l Lifeboat) Exists() bool {
	return l.State != "" && l.State != LifeboatRetired && l.State != LifeboatStopped
}

// TakesOver reports whether the lifeboat runs the version's pinned runs, or is ready to.
func (l Lifeboat) TakesOver() bool {
	return slices.Contains([]LifeboatState{LifeboatStandby, LifeboatStarting, LifeboatRunning, LifeboatOverdue, LifeboatRetiring}, l.State)
}

// UnderWay reports whether it takes over, and is past standing by.
func (l Lifeboat) UnderWay() bool { return l.TakesOver() && l.State != LifeboatStandby }

// LifeboatReport is a lifeboat's present state, for the metrics and its incident.
type LifeboatReport struct {
	Lifeboat
	Target
	Version
	IncidentID string
	// Unserved keeps the incident open: any pollers that Temporal lists may be those of dead pods.
	Unserved bool
}

// WithLifeboat is the transition for a lifeboat's state. A lifeboat that polls resolves
// its incident and outlives it, so a resolved incident has this news too.
func (i Incident) WithLifeboat(l Lifeboat, now time.Time) Incident {
	if i.Revision == 0 || (!i.Open() && (i.Lifeboat.State == "" || i.Lifeboat.State == LifeboatRetired)) {
		return i // A later lifeboat waits for the incident to open again.
	}
	changed := l.State != i.Lifeboat.State || l.Reason != i.Lifeboat.Reason
	if i.Lifeboat = l; changed && l.State != "" && l.State != LifeboatPending && l.State != LifeboatRetiring {
		i = i.revise(LifeboatChanged, now)
		i.History[len(i.History)-1].Lifeboat = l.State
	}
	if l.State == LifeboatRetired && (l.Reason == LifeboatDrained || (l.Reason == LifeboatSuperseded && changed)) {
		return i.Resolve(now) // What it has seen is better evidence than a scan's.
	}
	return i
}

// NeedsNobody reports whether the lifeboat will take the runs over with no person's help.
func (l Lifeboat) NeedsNobody() bool { return l.TakesOver() && !l.AwaitsLaunch }
