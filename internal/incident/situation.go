package incident

import (
	"slices"
	"time"
)

// Workers says what is known of a finding's own workers. Empty means that none polls, or that nobody looked.
type Workers string

// The states of a version's workers.
const (
	WorkersPolling Workers = "polling"
	// WorkersBusy means that they are alive, and do not poll the finding's queues.
	WorkersBusy Workers = "busy"
	// WorkersDeleted means that the version no longer exists.
	WorkersDeleted Workers = "deleted"
)

// Prospects are what Temporal shows of where a finding's runs could go.
type Prospects struct {
	Workers Workers `json:"workers,omitempty"`
	// LiveBuildID is another version of the deployment that polls the runs' queues, the current one if it does.
	LiveBuildID string `json:"live_build_id,omitempty"`
	// FormerBuildID also polls them, but has had work and gets none now. Only Kubernetes can tell it from a lifeboat's build.
	FormerBuildID string `json:"former_build_id,omitempty"`
	// RampingBuildID is the deployment's ramping version, if that is another one.
	RampingBuildID     string `json:"ramping_build_id,omitempty"`
	UnversionedWorkers bool   `json:"unversioned_workers,omitempty"`
	// NewWorkServed says that other workers get the new work of those queues, and poll for it.
	NewWorkServed bool `json:"new_work_served,omitempty"`
	// Ramping says that the finding's version, or with no build ID the unversioned workers, have a ramp.
	Ramping bool   `json:"ramping,omitempty"`
	Manager string `json:"manager_identity,omitempty"`
	// StuckWorkflowID names one of the runs at risk that is stuck already.
	StuckWorkflowID string `json:"stuck_workflow_id,omitempty"`
	// RolloutGates marks runs that must stay on their version.
	RolloutGates Gates `json:"rollout_gates,omitempty"`
	// RefusedBuildID polls the finding's queue, which Temporal has not added to its RefusedAtQueues task queues.
	RefusedBuildID  string `json:"refused_build_id,omitempty"`
	RefusedAtQueues int    `json:"refused_at_queues,omitempty"`
	// Versions is how many the deployment has.
	Versions int `json:"versions,omitempty"`
}

// Phase is how far a deployment's TWD is on its way out. It is empty if no TWD is known to have had the deployment.
type Phase string

// The phases. The middle three are those of a Terminating object.
const (
	Live Phase = "live"
	// Deleting means that the workers have yet to stop.
	Deleting Phase = "deleting"
	// Deadlocked means that the worker controller waits for workers which nothing will stop.
	Deadlocked Phase = "deadlocked"
	// Stalled means that the workers are gone, and the object is not.
	Stalled Phase = "stalled"
	Gone    Phase = "gone"
)

// Terminating reports whether an install made now would be lost.
func (p Phase) Terminating() bool { return p == Deleting || p == Deadlocked || p == Stalled }

// Worker is a Kubernetes Deployment that runs workers of a version.
type Worker struct {
	Name    string `json:"name"`
	BuildID string `json:"build_id"`
	// Selector finds its pods, and Ready says that one of them is.
	Selector string    `json:"selector,omitempty"`
	Ready    bool      `json:"ready,omitempty"`
	Created  time.Time `json:"created,omitzero"`
}

// Revival says whether `rescue revive` would bring a version's workers back.
type Revival string

// What is known of a revival. Empty means that no pod template is kept.
const (
	RevivalPossible Revival = "possible"
	RevivalBlocked  Revival = "blocked"
	// RevivalUnverified means that the daemon may not read all that the pods need.
	RevivalUnverified Revival = "unverified"
)

// Situation is what Kubernetes shows of a finding's deployment. Only the daemon knows it.
type Situation struct {
	Phase     Phase  `json:"phase,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	// ByController says that the worker controller's finalizer holds the object.
	ByController bool `json:"by_controller,omitempty"`
	// InstalledAt is when a live object was made.
	InstalledAt time.Time `json:"installed_at,omitzero"`
	// Siblings are some other TWDs of the same release that are Terminating. A reinstall would lose them.
	Siblings []string `json:"terminating_siblings,omitempty"`
	// Workers are those of every version of the deployment. They are known only if Listed is set.
	Workers []Worker `json:"workers,omitempty"`
	Listed  bool     `json:"listed,omitempty"`
	// StandIns names those of the Workers that a lifeboat or a revival made.
	StandIns []string `json:"stand_ins,omitempty"`

	// The rest is about the finding's own build. Image and Chart are those of its kept pod template.
	Image   string  `json:"image,omitempty"`
	Chart   string  `json:"chart,omitempty"`
	Revival Revival `json:"revival,omitempty"`
	// Obstacle is what blocks a revival, and any other new pod of the build.
	Obstacle string `json:"obstacle,omitempty"`
	// Revived names the Deployments that `rescue revive` made of it.
	Revived []string `json:"revived,omitempty"`
	// PodTrouble says why its pods do not run, and PodReason is Kubernetes' word for that.
	PodTrouble string `json:"pod_trouble,omitempty"`
	PodReason  string `json:"pod_reason,omitempty"`
	// Aftermath is read once the incident has resolved.
	Aftermath Aftermath `json:"aftermath,omitzero"`
}

// NewestOf returns the Deployment of a build that was made last.
func (s Situation) NewestOf(build string) (newest Worker, found bool) {
	for _, w := range s.Workers {
		if w.BuildID == build && !w.Created.Before(newest.Created) {
			newest, found = w, true
		}
	}
	return newest, found
}

// AwaitsWorkers reports whether the object lives, and the worker controller has made no Deployment for it.
func (s Situation) AwaitsWorkers() bool {
	return s.Phase == Live && s.Listed && len(s.Workers) == len(s.StandIns)
}

// Runs reports whether a build has a Deployment of any sort.
func (s Situation) Runs(build string) bool {
	return slices.ContainsFunc(s.Workers, func(w Worker) bool { return w.BuildID == build })
}

// HasOwnWorkers reports whether a build has a Deployment that is neither a lifeboat's nor a revival's.
func (s Situation) HasOwnWorkers(build string) bool {
	return build != "" && slices.ContainsFunc(s.Workers, func(w Worker) bool { return w.BuildID == build && !slices.Contains(s.StandIns, w.Name) })
}

// Situation returns what Kubernetes shows, which is zero outside the daemon.
func (f Finding) Situation() Situation {
	if f.Kubernetes == nil {
		return Situation{}
	}
	return *f.Kubernetes
}

// Phase returns the phase of the finding's TWD, if that is known.
func (f Finding) Phase() Phase { return f.Situation().Phase }

// AwaitsSiblings reports whether other TWDs of the finding's release are still Terminating.
func (f Finding) AwaitsSiblings() bool { return len(f.Situation().Siblings) > 0 }

// Halted reports whether the finding's runs have no workers any more. A force-delete
// by the worker controller is only an intent until they have stopped.
func (f Finding) Halted() bool {
	s := f.Situation()
	switch {
	case f.Kind != AtRisk:
		return f.Kind.Stranded()
	case s.Phase == "":
		return f.ForceDelete || f.Workers == WorkersDeleted
	case s.Phase == Deleting && f.ForceDelete && f.Owner == OwnerPinwatch:
		return true // pinwatch lets the object go at once.
	case s.Listed:
		return !s.Runs(f.BuildID)
	}
	return s.Phase == Gone || (s.Phase == Live && f.ForceDelete)
}
