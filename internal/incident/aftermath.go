package incident

import "time"

// aftermathTime is how long after its resolution an incident waits for a reinstall, unless it has a lifeboat or a revival.
const aftermathTime = time.Hour

// Aftermath is what Temporal shows of a resolved incident's deployment.
type Aftermath struct {
	Known bool `json:"known"`
	// NoRuns says that a count found no run pinned to the version.
	NoRuns bool `json:"no_runs,omitempty"`
	// NewWorkPolled says that the current version has polled since the object was installed.
	NewWorkPolled bool `json:"new_work_polled,omitempty"`
	// WasRevived says that the version had a revived Deployment when the incident resolved, or since.
	WasRevived bool `json:"was_revived,omitempty"`
	// RevivalUnneeded says that deleting the version's revived Deployments would strand nothing.
	RevivalUnneeded bool `json:"revival_unneeded,omitempty"`
}

// ServesNewWork reports whether the deployment is known to have a current version with workers.
func (s Situation) ServesNewWork() bool { return s.Phase == Live && s.Aftermath.NewWorkPolled }

// RevivalLost reports whether a resolved incident's revived Deployment was deleted while its runs still need workers.
func (i Incident) RevivalLost() bool {
	s := i.Situation()
	needsWorkers := i.Kind.Pinned() && s.Aftermath.Known && !s.Aftermath.NoRuns && !i.Lifeboat.Exists()
	return !i.Open() && needsWorkers && s.Aftermath.WasRevived && s.Listed && !s.Runs(i.BuildID)
}

// Followed is the transition for a new reading of a resolved incident's deployment. It makes no revision.
func (i Incident) Followed(s *Situation, now time.Time) Incident {
	if i.Revision > 0 && !i.Open() {
		i.Kubernetes, i.FollowedAt = s, now
	}
	return i
}

// Lingers reports whether people have yet to hear how a resolved incident ends: it has left a
// revived Deployment, its deletion has not ended, or new work has had no workers since that.
func (i Incident) Lingers(now time.Time) bool {
	s := i.Situation()
	switch {
	case i.Open() || !i.InStory():
		return false
	case len(s.Revived) > 0, i.RevivalLost(), s.Phase.Terminating(), i.AwaitsSiblings():
		return true
	}
	afterDeletion := i.ByTeardown || i.Deleted() || s.Phase == Gone
	return afterDeletion && s.Phase != "" && !s.ServesNewWork() && (i.Lifeboat.Exists() || now.Sub(i.ResolvedAt) < aftermathTime)
}
