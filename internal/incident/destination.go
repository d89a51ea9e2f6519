package incident

import (
	"fmt"
	"slices"
)

// liveBuild returns a version that runs and new work may be sent to, or "".
func (p *planner) liveBuild() string {
	// A teardown looked before the force-delete, which takes the other versions too.
	outdated := p.Kind == AtRisk && p.ForceDelete
	switch {
	case outdated:
	case p.LiveBuildID != "" && p.willLast(p.LiveBuildID):
		return p.LiveBuildID
	case p.s.hasOwnWorkers(p.FormerBuildID) && p.willLast(p.FormerBuildID):
		return p.FormerBuildID
	}
	return ""
}

// willLast reports whether Kubernetes, as far as it is known, bears out the pollers of a build.
// Temporal also lists those of a lifeboat, of a deployment that is being removed, and of dead pods.
func (p *planner) willLast(build string) bool {
	switch {
	case p.s.Phase.Terminating():
		return false
	case p.s.runs(build):
		return p.s.hasOwnWorkers(build)
	}
	return p.s.Phase == "" || (p.s.Phase == Live && !p.s.Listed)
}

// newWorkLasts reports whether the workers that get new work can take the runs as well.
func (p *planner) newWorkLasts() bool {
	current := p.CurrentBuildID == "" || p.CurrentBuildID == p.liveBuild()
	ramping := p.RampingBuildID == "" || p.willLast(p.RampingBuildID)
	return p.NewWorkServed && current && ramping
}

// warnOfPassingWorkers says why a build whose pollers are listed is not to be made current.
func (p *planner) warnOfPassingWorkers() {
	for _, build := range []string{p.LiveBuildID, p.FormerBuildID} {
		switch {
		case build == "":
		case p.s.runs(build):
			p.say(fmt.Sprintf("Version %s polls only from a lifeboat or a revival, which is there for its pinned runs: do not make it current.", build))
		default:
			p.say(fmt.Sprintf("Temporal lists workers of version %s, but they may be a lifeboat's, or pods that have gone: "+
				"make it current only if you know that they will stay.", build))
		}
	}
}

// hasOwnWorkers reports whether a build has a Deployment that is neither a lifeboat's nor a revival's.
func (s Situation) hasOwnWorkers(build string) bool {
	return build != "" && slices.ContainsFunc(s.Workers, func(w Worker) bool { return w.BuildID == build && !slices.Contains(s.StandIns, w.Name) })
}
