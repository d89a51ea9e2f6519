// Package incident is pinwatch's vocabulary: findings, audit records, incidents
// and their transitions. It is pure and imports no client.
//
// The JSON names here are printed by the CLI and stored in the ledger, so they
// may be added to but never renamed.
package incident

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"
)

// Target is one Temporal namespace, as reached through one address.
type Target struct {
	Address   string `json:"temporal_address"`
	Namespace string `json:"temporal_namespace"`
}

func (t Target) String() string { return t.Address + "/" + t.Namespace }

// Version is a Worker Deployment Version. An empty BuildID stands for the
// deployment as a whole, or for its unversioned workers.
type Version struct {
	Deployment string `json:"deployment"`
	BuildID    string `json:"build_id"`
}

// String spells the version as Temporal's search attribute does.
func (v Version) String() string { return v.Deployment + ":" + v.BuildID }

// Kind says what is wrong.
type Kind string

// The kinds of finding.
const (
	// VersionDeleted is open pinned runs on a version that does not exist.
	VersionDeleted Kind = "VersionDeleted"
	// VersionUnserved is pinned work waiting on a version that nobody polls for.
	VersionUnserved Kind = "VersionUnserved"
	// DeadRouting is new work routed to workers that are not there.
	DeadRouting Kind = "DeadRouting"
	// ReplayFailing is versioned runs whose workflow task keeps failing: as non-deterministic, or on another build than their last.
	ReplayFailing Kind = "ReplayFailing"
	// AtRisk is open pinned runs on a version that is being, or may be, deleted.
	AtRisk Kind = "AtRisk"
	// QueueAtRisk is other runs that need a queue which only this deployment or version serves. Only a strict check finds it.
	QueueAtRisk Kind = "QueueAtRisk"
	// ActivityAtRisk is runs that are not pinned to a version, but have an activity under way on its workers. Only a strict check finds it.
	ActivityAtRisk Kind = "ActivityAtRisk"
	// TargetBlind is a target that has not been scanned for too long.
	TargetBlind Kind = "TargetBlind"
	// TeardownStuck is a teardown that needs a person.
	TeardownStuck Kind = "TeardownStuck"
	// InstallLost is an install that landed on a Terminating TWD, and so goes with it.
	InstallLost Kind = "InstallLost"
	// Unwatched is TWDs that pinwatch cannot watch, for one cause. It has no target.
	Unwatched Kind = "Unwatched"
	// LimitNear and LimitReached are a count that will stop a rollout, or has.
	LimitNear    Kind = "LimitNear"
	LimitReached Kind = "LimitReached"
)

// Stranded reports whether findings of this kind count runs that cannot make progress.
func (k Kind) Stranded() bool {
	return k == VersionDeleted || k == VersionUnserved || k == DeadRouting || k == ReplayFailing
}

// Pinned reports whether findings of this kind are about all the open runs that are pinned to a version.
func (k Kind) Pinned() bool { return k == VersionDeleted || k == VersionUnserved || k == AtRisk }

// AboutDeletion reports whether findings of this kind are about a TWD's deletion, and not about runs.
func (k Kind) AboutDeletion() bool { return k == TeardownStuck || k == InstallLost }

// RunState says whether a stranded run is held up yet.
type RunState string

// The states of a run that was described.
const (
	// Blocked means that a task is waiting for a worker now.
	Blocked RunState = "blocked"
	// Waiting means that the run will block at its next event.
	Waiting RunState = "waiting"
	// Lost means that a task timed out before any worker took it.
	Lost RunState = "lost"
)

// Run is one workflow execution.
type Run struct {
	WorkflowID   string    `json:"workflow_id"`
	RunID        string    `json:"run_id"`
	WorkflowType string    `json:"workflow_type"`
	TaskQueue    string    `json:"task_queue"`
	StartTime    time.Time `json:"start_time"`
	// ScheduleID names the Schedule that started the run.
	ScheduleID string `json:"schedule_id,omitempty"`
	// BuildID is the version that the run holds open, in a finding about a limit.
	BuildID string `json:"build_id,omitempty"`
	// State is empty for a run that was not described.
	State        RunState  `json:"state,omitempty"`
	BlockedSince time.Time `json:"blocked_since,omitzero"`
}

// QueueType tells the task queues of one name apart.
type QueueType string

// The types of task queue.
const (
	WorkflowQueue QueueType = "workflow"
	ActivityQueue QueueType = "activity"
	NexusQueue    QueueType = "nexus"
)

// Queue is a task queue of one type.
type Queue struct {
	Name string    `json:"name"`
	Type QueueType `json:"type"`
}

// Vacated is a task queue that a deployment left to unversioned workers, or with no time, one that it still serves.
type Vacated struct {
	Queue
	Deployment string    `json:"deployment"`
	Since      time.Time `json:"since,omitzero"`
}

// Object is the Kubernetes object behind a deployment.
type Object struct {
	APIVersion string    `json:"api_version"`
	Kind       string    `json:"kind"`
	Namespace  string    `json:"namespace"`
	Name       string    `json:"name"`
	UID        string    `json:"uid"`
	DeletedAt  time.Time `json:"deleted_at,omitzero"`
	// Release names what installed the object, such as "Helm release prod/crawler".
	Release string `json:"release,omitempty"`
	// Chart is its helm.sh/chart label, such as "crawler-1.4.2". Image is that of its workers as it was deleted.
	Chart string `json:"chart,omitempty"`
	Image string `json:"image,omitempty"`
}

// Path returns the object's name, after its namespace if it is in one.
func (o Object) Path() string {
	if o.Namespace == "" || o.Kind == "Namespace" {
		return o.Name
	}
	return o.Namespace + "/" + o.Name
}

// Finding is one problem, as one check saw it.
type Finding struct {
	ID   string `json:"id"`
	Kind Kind   `json:"kind"`
	Target
	Version
	Count int64 `json:"count"`
	// UpperBound is set when Count came from the plain query, which also
	// matches AutoUpgrade runs.
	UpperBound bool   `json:"upper_bound"`
	Query      string `json:"query"`
	// Runs is a sample.
	Runs []Run `json:"runs"`
	// Blocked counts the blocked runs among those that were described.
	Blocked int `json:"blocked"`
	// Lost counts the runs, among all, whose task has timed out since LostSince with no worker to take it.
	Lost      int64     `json:"lost,omitempty"`
	LostSince time.Time `json:"lost_since,omitzero"`
	// WaitingSince is when the oldest waiting task was scheduled.
	WaitingSince time.Time `json:"waiting_since,omitzero"`
	// Queues are the task queues that nobody polls.
	Queues []Queue `json:"queues,omitempty"`
	// CurrentBuildID is the deployment's current version, if that is another one.
	CurrentBuildID string `json:"current_build_id,omitempty"`
	Prospects
	// Kubernetes and Lifeboat are set by the daemon.
	Kubernetes *Situation `json:"kubernetes,omitempty"`
	Lifeboat   Lifeboat   `json:"lifeboat,omitzero"`
	// Deadlock marks a TeardownStuck finding whose controller waits for pollers, and for nothing else.
	Deadlock bool `json:"deadlock,omitempty"`
	// Limit is set for a finding about one.
	Limit Usage `json:"limit,omitzero"`
	// WorkerDeployments is how many TWDs an Unwatched finding is about.
	WorkerDeployments int `json:"worker_deployments,omitempty"`

	// ForceDelete marks an AtRisk finding whose version is about to be force-deleted.
	ForceDelete bool `json:"force_delete,omitempty"`
	// Owner says who tears the deployment down.
	Owner Owner `json:"owner,omitempty"`
	// Object is set when the deployment's TWD is known.
	Object *Object `json:"object,omitempty"`
	// Cause explains the finding in a sentence, and Remedy holds what a person
	// can do about a blind target, a stuck teardown or an unwatched TWD.
	Cause  string    `json:"cause,omitempty"`
	Remedy []Command `json:"remedy,omitempty"`
}

// Command is a step that a person can take.
type Command struct {
	// Purpose says what the command does, in a few words.
	Purpose string `json:"purpose"`
	// Line is quoted for a shell. It is empty for advice with no command.
	Line string `json:"command,omitempty"`
}

// Schedules returns the Schedules that started the sample's runs.
func (f Finding) Schedules() (ids []string) {
	for _, run := range f.Runs {
		if run.ScheduleID != "" && !slices.Contains(ids, run.ScheduleID) {
			ids = append(ids, run.ScheduleID)
		}
	}
	return ids
}

// Continues reports whether a finding in the same Temporal namespace is an earlier one's
// problem under another ID: the namespace was made again, or the same queue is routed elsewhere in vain.
func (f Finding) Continues(earlier Finding) bool {
	if f.Kind == DeadRouting && earlier.Kind == DeadRouting && slices.ContainsFunc(f.Queues, func(q Queue) bool { return slices.Contains(earlier.Queues, q) }) {
		return true
	}
	return ID(f.Kind, "", f.Version) == ID(earlier.Kind, "", earlier.Version)
}

// Owner is the party that tears a deployment down.
type Owner string

// The owners of a teardown.
const (
	OwnerPinwatch   Owner = "pinwatch"
	OwnerController Owner = "controller"
)

// ID returns the stable ID of the problem that a finding of this kind
// describes. The kinds that concern a version's pinned runs share one ID, so
// that a teardown and a scan report one incident.
//
// namespaceID is the namespace's identity, which is the same through every
// address. Where that cannot be known (TargetBlind, TeardownStuck, InstallLost), pass
// Target.String().
func ID(kind Kind, namespaceID string, v Version) string {
	problem := string(kind)
	if kind.Pinned() {
		problem = "Pinned"
	} else if kind.AboutLimit() {
		problem = "Limit"
	}
	return Hash(problem, namespaceID, v.Deployment, v.BuildID)
}

// Hash returns ten hex digits that identify the parts, fit for an object's name.
func Hash(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:5])
}
