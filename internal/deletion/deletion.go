// Package deletion decides what is done about a deleted TWD. It is pure: Facts go in,
// and the next Step comes out. This file is the ledger's format.
package deletion

import (
	"errors"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Subject is a TWD, with all that must be known of it once it is gone.
type Subject struct {
	Object incident.Object `json:"object"`
	incident.DeploymentRef
	// Former lists where the TWD pointed before it was edited.
	Former []incident.DeploymentRef `json:"former,omitempty"`
	// Controllers is set if the worker controller answers for the deletion.
	Controllers bool `json:"controllers,omitempty"`
	Migrating   bool `json:"migrating,omitempty"`
	NoLifeboat  bool `json:"no_lifeboat,omitempty"`
	// Helm is set for a TWD that Helm installed.
	Helm HelmInstall `json:"helm,omitzero"`
}

// HelmInstall says which release made a TWD, and when.
type HelmInstall struct {
	Namespace string    `json:"namespace"`
	Release   string    `json:"release"`
	Time      time.Time `json:"time"`
}

// Validate is called by the ledger.
func (s *Subject) Validate() error {
	if s.Object.UID == "" || s.Object.Namespace == "" || s.Object.Name == "" || s.Deployment == "" {
		return errors.New("it names no object or no deployment")
	}
	return nil
}

// Record is a teardown in the ledger. Its existence is the intent.
type Record struct {
	Subject
	Progress
	// Queues are those of the current and ramping versions when the teardown began.
	Queues []incident.Queue `json:"queues,omitempty"`
	// Pollers are hashes of those versions' worker identities then. They are noted only where a lifeboat may follow.
	Pollers []string `json:"pollers,omitempty"`
	// PodGrace is how long the TWD's pods may take to stop, if they ask for more than Kubernetes' default.
	PodGrace time.Duration `json:"pod_grace,omitempty"`
	// Connection is the one that a takeover frees from the worker controller's finalizer.
	Connection Connection `json:"connection,omitzero"`
	// SpecHash tells the Terminating TWD's spec from one that an install has written since.
	SpecHash string `json:"spec_hash,omitempty"`
	// LostRevision is the number of the Helm revision that showed an install to be lost, if one did.
	LostRevision int `json:"lost_revision,omitempty"`
	// Reports holds what was last told of each version, so that a retry repeats nothing.
	Reports []Report `json:"reports,omitempty"`
	// UnusableSince is when calls began to fail for want of credentials.
	UnusableSince time.Time `json:"unusable_since,omitzero"`
}

// Connection is one in the TWD's namespace, or a ClusterConnection.
type Connection struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

// Progress is the part of a record that decides the next step.
type Progress struct {
	// Takeover says that pinwatch means to do the worker controller's teardown. TakenOver is set from before
	// the first of its finalizers goes, and TakeoverDone once all have and that is announced.
	Takeover     bool `json:"takeover,omitempty"`
	TakenOver    bool `json:"taken_over,omitempty"`
	TakeoverDone bool `json:"takeover_done,omitempty"`

	// Begun is set once the deployment has been described, and before any change to it.
	Begun bool `json:"begun,omitempty"`
	// FormerCurrent and FormerRamping are the builds that got new work then.
	FormerCurrent     string  `json:"former_current,omitempty"`
	FormerRamping     string  `json:"former_ramping,omitempty"`
	FormerRampPercent float32 `json:"former_ramp_percent,omitempty"`
	FormerChecked     bool    `json:"former_checked,omitempty"`
	// MayManage is set from before the manager identity is taken until it is seen handed back.
	MayManage bool `json:"may_manage,omitempty"`
	// NoManagers is set for a server that has no manager identities.
	NoManagers bool `json:"no_managers,omitempty"`
	// Cleared is set once routing has been seen cleared, and RoutingFinal once the TWD
	// is gone as well. After that, routing is changed only for Survivors.
	Cleared      bool `json:"cleared,omitempty"`
	RoutingFinal bool `json:"sealed,omitempty"`
	// Restored is set from before the routing is put back for them until it is seen cleared again.
	Restored         bool `json:"restored,omitempty"`
	RestoreAnnounced bool `json:"restore_announced,omitempty"`
	// CurrentRestored and RampRestored are set while that part has been seen in place, and is still owed.
	CurrentRestored bool `json:"current_restored,omitempty"`
	RampRestored    bool `json:"ramp_restored,omitempty"`
	// DrainUntil is when the drain ends, or ended. Hold and stuck times count from it.
	DrainUntil time.Time `json:"drain_until,omitzero"`
	Drained    bool      `json:"drained,omitempty"`
	// ReleasedAt is when the TWD was first seen without pinwatch's finalizer, and GoneAt when first missed.
	ReleasedAt time.Time `json:"released_at,omitzero"`
	GoneAt     time.Time `json:"gone_at,omitzero"`

	// Skip, once set, ends all changes but handing back the manager identity.
	Skip Reason `json:"skip,omitempty"`
	// Completed is set once the deployment is seen deleted.
	Completed bool `json:"completed,omitempty"`
	// Checked is set once every version's pinned runs have been counted and reported.
	Checked   bool `json:"checked,omitempty"`
	Announced bool `json:"announced,omitempty"`
	// WorkersKnown is set once the pollers that Temporal lists are known not to be those of dead pods.
	WorkersKnown bool `json:"workers_known,omitempty"`
	// Install is what is known of an install that was made while the TWD was Terminating.
	Install Install `json:"install,omitempty"`
}

// Install is a state of the search for a lost install. The zero value means that there is nothing to look for.
type Install string

// The states.
const (
	// InstallPossible lasts until the TWD has gone, and its release has been read since.
	InstallPossible Install = "possible"
	// InstallLost lasts until the TWD is back, or its release is not.
	InstallLost Install = "lost"
)

// Report is the last audit record about one version, or with no build ID,
// about a deployment whose versions could not be listed.
type Report struct {
	incident.Target
	incident.Version
	Event      incident.Event `json:"event"`
	Count      int64          `json:"count,omitempty"`
	IncidentID string         `json:"incident_id,omitempty"`
}

// The ledger's kinds for a Record and a Subject. The ID of either is its TWD's UID.
const (
	Kind        = "teardown"
	SubjectKind = "twd"
)

// Outcome is how a teardown was closed.
type Outcome int

// The deletion is dealt with, or the TWD turned out not to be deleted.
const (
	Done Outcome = iota
	NotDeleted
)
