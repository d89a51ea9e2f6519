package advice

import (
	"fmt"

	"github.com/pinwatch/pinwatch/internal/incident"
)

const printsAPlan = " (prints a plan; add --yes to act)"

// moves advises each rescue that has workers to go to.
func (p *planner) moves() {
	which := "the runs"
	switch p.RolloutGates {
	case incident.OnlyGates:
		return
	case incident.SomeGates:
		which = "the other runs"
	}
	runs := p.versionFlags()
	if p.wording.WorkflowID != "" {
		runs = append(runs, "--workflow-id", p.wording.WorkflowID)
	}
	if build := p.liveBuild(); build != "" {
		p.command("Or move "+which+" to the live version"+printsAPlan, p.server.line("pinwatch rescue move", append(runs, "--to-build-id", build)...))
	}
	if p.newWorkLasts() {
		p.command("Or hand "+which+" to the workers that get new work"+printsAPlan, p.server.line("pinwatch rescue auto-upgrade", runs...))
	}
}

// liveBuild returns a version that runs and new work may be sent to, or "".
func (p *planner) liveBuild() string {
	// A teardown looked before the force-delete, which takes the other versions too.
	outdated := p.Kind == incident.AtRisk && p.ForceDelete
	switch {
	case outdated:
	case p.LiveBuildID != "" && p.willLast(p.LiveBuildID):
		return p.LiveBuildID
	case p.cluster.HasOwnWorkers(p.FormerBuildID) && p.willLast(p.FormerBuildID):
		return p.FormerBuildID
	}
	return ""
}

// willLast reports whether Kubernetes, as far as it is known, bears out the pollers of a build.
// Temporal also lists those of a lifeboat, of a deployment that is being removed, and of dead pods.
func (p *planner) willLast(build string) bool {
	switch {
	case p.cluster.Phase.Terminating():
		return false
	case p.cluster.Runs(build):
		return p.cluster.HasOwnWorkers(build)
	}
	return p.cluster.Phase == "" || (p.cluster.Phase == incident.Live && !p.cluster.Listed)
}

// newWorkLasts reports whether the workers that get new work can take the runs as well.
func (p *planner) newWorkLasts() bool {
	current := p.CurrentBuildID == "" || p.CurrentBuildID == p.liveBuild()
	ramping := p.RampingBuildID == "" || p.willLast(p.RampingBuildID)
	return p.NewWorkServed && current && ramping
}

// onGates explains a gate workflow among the finding's runs, or is empty.
func onGates(f incident.Finding) string {
	const leave = "Do not move the worker controller's gate workflow: it would pass on another build, and this one would be promoted untested."
	switch phase := f.Phase(); {
	case f.RolloutGates == "":
		return ""
	case phase == incident.Gone || phase.Terminating():
		return leave
	}
	return fmt.Sprintf("A rollout waits for the workers of build %s to finish its test. %s", f.BuildID, leave)
}
