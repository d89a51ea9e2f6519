// Package lifeboat keeps a deleted version's build running, beside whatever replaces it, until its
// pinned runs have ended. plan.go decides each step; this file is the ledger's format.
package lifeboat

import (
	"errors"
	"time"

	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/ledger"
)

const (
	recordKind = "lifeboat"
	// Label is on every object that a lifeboat creates, and holds its ID.
	Label = kube.LifeboatLabel
)

// Table returns the lifeboats, by their own ID.
func Table(maps coreclient.ConfigMapInterface) *ledger.Table[Record] {
	return ledger.NewTable[Record](maps, recordKind)
}

// Record is the lifeboat of one version. It names Secrets, but holds none.
type Record struct {
	ID string `json:"id"`
	incident.DeploymentRef
	BuildID    string `json:"build_id"`
	IncidentID string `json:"incident_id"`
	// TemporalNamespaceID tells the version from a namesake, and finds it under another address. It is empty until it is known.
	TemporalNamespaceID string `json:"temporal_namespace_id,omitempty"`
	// Object is the TWD that the version belonged to. It has no deletion time if only the version's Deployments were removed.
	Object  incident.Object `json:"object"`
	Created time.Time       `json:"created"`
	// Sequence rises with each of the daemon's writes, so that no two states of a record are alike.
	Sequence int `json:"sequence"`
	Progress

	// NamespaceUID tells the Kubernetes namespace from a later one of its name.
	NamespaceUID string `json:"k8s_namespace_uid,omitempty"`
	// Objects are stored before they are created.
	Objects  []Object  `json:"objects,omitempty"`
	Accounts []Account `json:"service_accounts,omitempty"`
	// Caveats say what the pods have to do without.
	Caveats string `json:"caveats,omitempty"`
	// Queues are those that the version was ever seen to have.
	Queues []incident.Queue `json:"queues,omitempty"`

	// Order is written only by people, and Obeyed is the last that the daemon has taken in.
	Order  Order `json:"order,omitzero"`
	Obeyed int   `json:"obeyed,omitempty"`
}

// Phase is how far a lifeboat has come.
type Phase string

// The phases. A lifeboat can go back from any of them.
const (
	Pending  Phase = "pending"
	Standby  Phase = "standby"
	Launched Phase = "launched"
	// Retiring is at zero replicas, so that no run can start or continue as new during the last count.
	Retiring Phase = "retiring"
	// Removing has an Ending, and Removed has no objects any more.
	Removing Phase = "removing"
	Removed  Phase = "removed"
)

// Ending says why a lifeboat ends. It is the reason of LifeboatRetired.
type Ending string

// The endings.
const (
	Drained    Ending = incident.LifeboatDrained
	Superseded Ending = incident.LifeboatSuperseded
	// Stopped is by `lifeboat stop`, and Deleted by the deletion of one of its Deployments.
	Stopped Ending = "Stopped"
	Deleted Ending = "Deleted"
)

func (e Ending) byPerson() bool { return e == Stopped || e == Deleted }

// Progress is the part of a record that decides the next step.
type Progress struct {
	Phase Phase `json:"phase"`
	// Manual is set while it may start only on a person's word.
	Manual bool `json:"manual,omitempty"`
	// Since is when the phase began.
	Since time.Time `json:"since"`
	// Launches counts them.
	Launches int `json:"launches,omitempty"`
	// Polling is set once every queue has been polled since the launch.
	Polling bool    `json:"polling,omitempty"`
	Failure Failure `json:"failure,omitzero"`
	Overdue bool    `json:"overdue,omitempty"`
	Ending  Ending  `json:"ending,omitempty"`
	// GetsNewWork is set while the lifeboat is needed because its version is current or ramping.
	GetsNewWork bool `json:"gets_new_work,omitempty"`

	// ReinstallUntil is set on the lifeboat of the last current version of a deletion that was taken over. A TWD
	// that is made by then gets the routing back. ReinstallOf is the UID of the deleted one.
	ReinstallUntil time.Time `json:"reinstall_until,omitzero"`
	ReinstallOf    string    `json:"reinstall_of,omitempty"`
	// Spare says that the version is not known to need the lifeboat otherwise.
	Spare bool `json:"spare,omitempty"`
	// Restoring is set from before the version is made current until that is announced. Restored says that it has been current for such a TWD.
	Restoring bool `json:"restoring,omitempty"`
	Restored  bool `json:"restored,omitempty"`

	// KeepVersion leaves Temporal as it is at the end.
	KeepVersion bool `json:"keep_version,omitempty"`
	// Stranded is the count that was last put on record for a force-delete.
	Stranded         int64     `json:"stranded,omitempty"`
	VersionDeletedAt time.Time `json:"version_deleted_at,omitzero"`
	// DeploymentChecked is set once the deployment is deleted, or was seen to have other versions.
	DeploymentChecked bool `json:"deployment_checked,omitempty"`
}

// Failure is what keeps a lifeboat from running. As an error, it is one that trying again will not cure.
type Failure struct {
	Reason string `json:"reason"`
	Detail string `json:"detail"`
}

func (f Failure) Error() string { return f.Detail }

// The reasons of LifeboatFailed.
const (
	noTemplate    = "NoTemplate"
	missingObject = "MissingObject"
	namespaceGone = "NamespaceGone"
	refused       = "Refused"
	podsRefused   = "PodsRefused"
	notPolling    = "NotPolling"
	versionLimit  = "VersionLimit"
	replayFailing = "ReplayFailing"
)

// Object is a Deployment of the lifeboat's, or its copy of a Secret or a ConfigMap.
type Object struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Original is the name of what it was made from.
	Original string `json:"original"`
	// UID is empty until the object is known to exist.
	UID string `json:"uid,omitempty"`
	// Replicas are those that an original Deployment last had, if that was seen.
	Replicas int32 `json:"replicas,omitempty"`
	// Changed says that a copy differs from what the build's own pods started with.
	Changed bool `json:"changed,omitempty"`
}

// Order is a person's word.
type Order struct {
	Number int       `json:"number"`
	Action Action    `json:"action"`
	Author string    `json:"author"`
	Time   time.Time `json:"time"`
}

// Action is what a person can order.
type Action string

// The actions.
const (
	ActionLaunch Action = "launch"
	ActionStop   Action = "stop"
)

// Validate is called by the ledger.
func (r *Record) Validate() error {
	if r.K8sNamespace == "" || r.Deployment == "" || r.Phase == "" || r.ID != idOf(r.DeploymentRef, r.BuildID) {
		return errors.New("it has no phase, or its id is not that of its version")
	}
	return nil
}

// Version returns the version that the lifeboat runs.
func (r *Record) Version() incident.Version {
	return incident.Version{Deployment: r.Deployment, BuildID: r.BuildID}
}

// Deployments names the lifeboat's own.
func (r *Record) Deployments() (names []string) {
	for _, o := range r.Objects {
		if o.Kind == deploymentKind {
			names = append(names, o.Name)
		}
	}
	return names
}

// idOf takes in the tenant, so that no TWD can reach another namespace's lifeboat.
func idOf(ref incident.DeploymentRef, build string) string {
	return incident.Hash(ref.K8sNamespace, ref.Address, ref.Namespace, ref.Deployment, build)
}

// enter begins a phase.
func (p *Progress) enter(phase Phase) {
	p.Phase, p.Since, p.Polling, p.Failure = phase, time.Now().UTC(), false, Failure{}
}
