package incident

import "time"

// aftermathTime is how long after its resolution an incident waits for a reinstall, unless it has a lifeboat or a revival.
const aftermathTime = time.Hour

// Aftermath is what Temporal shows of a resolved incident's deployment.
type Aftermath struct {
	Known bool `json:"known"`
	// NoRuns says that a count found no run pinned to the version.
	NoRuns         bool   `json:"no_runs,omitempty"`
	CurrentBuildID string `json:"current_build_id,omitempty"`
	// RevivalUnneeded says that deleting the version's revived Deployments would strand nothing.
	RevivalUnneeded bool `json:"revival_unneeded,omitempty"`
}

// ServesNewWork reports whether the deployment is known to have a current version with workers.
func (s Situation) ServesNewWork() bool {
	current := s.Aftermath.CurrentBuildID
	return s.Phase == Live && current != "" && (s.Runs(current) || !s.Listed)
}

// Followed is the transition for a new reading of a resolved incident's deployment. It makes no revision.
func (i Incident) Followed(s *Situation) Incident {
	if i.Revision > 0 && !i.Open() {
		i.Kubernetes = s
	}
	return i
}

// Lingers reports whether people have yet to hear how a resolved incident ends: it has
// left a revived Deployment, or it followed a deletion and new work has no workers.
func (i Incident) Lingers(now time.Time) bool {
	s := i.Situation()
	switch {
	case i.Open() || !i.InStory():
		return false
	case len(s.Revived) > 0:
		return true
	}
	afterDeletion := i.ByTeardown || i.Deleted() || s.Phase == Gone
	return afterDeletion && s.Phase != "" && !s.ServesNewWork() && (i.Lifeboat.Exists() || now.Sub(i.ResolvedAt) < aftermathTime)
}
