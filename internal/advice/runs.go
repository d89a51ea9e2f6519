package advice

import (
	"fmt"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
)

func (p *planner) forServedRuns() {
	if p.cluster.Phase == incident.Gone {
		p.sayPhase()
	}
	switch {
	case p.StuckWorkflowID != "":
		p.say("Some of these runs are stuck already. Keep the version until they have finished.")
		p.command("See why, and what to do", p.server.explain(p.StuckWorkflowID))
	case p.cluster.Runs(p.BuildID) || (p.Kubernetes == nil && p.Workers == incident.WorkersPolling):
		p.say("Nothing is wrong yet: this version has workers.")
		p.advise("Wait for the runs to finish, and keep the workers until then")
	default:
		p.say("No worker of this version was seen to poll, but it still exists.")
		p.advise("Keep the version, and have its workers run until the runs finish")
	}
	p.moves()
}

func (p *planner) forBusyWorkers() {
	p.advise("Give the workers more slots or replicas. If that queue has workers of its own, check that they run")
	p.describeQueue()
}

func (p *planner) forStrandedRuns() {
	p.sayPhase()
	p.bringWorkersBack()
	p.warnOfVersionLimit()
	p.moves()
}

func (p *planner) warnOfVersionLimit() {
	deleted := p.Kind == incident.VersionDeleted || p.Workers == incident.WorkersDeleted
	if deleted && p.Versions >= incident.DefaultLimits.Versions {
		p.say(fmt.Sprintf("The deployment has %d versions, and at the server's limit the lost build cannot register again: "+
			"first delete a drained version, or raise matching.maxVersionsInDeployment.", p.Versions))
	}
}

const thenApply = " --strict | kubectl apply -f -"

// revival spells the command that prints the build's Deployment. It never calls Temporal, so it takes none of the reader's flags for that.
func (p *planner) revival() string {
	if p.wording.ByIncident {
		return p.server.line("pinwatch rescue revive")
	}
	return Server{Target: p.Target}.line("pinwatch rescue revive", append(p.versionFlags(), p.wording.StateFlags...)...)
}

// mendPods is for a build that has a Deployment. It names the cause where that is known.
func (p *planner) mendPods(worker incident.Worker) {
	describe := kubectl(p.cluster.Namespace, "describe", "pods", "--selector", worker.Selector)
	switch {
	case p.cluster.Revival == incident.RevivalBlocked:
		p.advise("No new pod of the build can start: " + p.cluster.Obstacle + ". Restore that")
	case p.cluster.PodTrouble != "":
		p.command("Its pods do not run: "+p.cluster.PodTrouble+". Mend that; this shows more", describe)
	case worker.Selector == "": // An earlier release stored none.
		p.advise("See why the pods of Deployment " + worker.Name + " do not poll")
	default:
		p.command("See why its pods do not poll", describe)
	}
}

// bringWorkersBack is for a version whose workers do not poll.
func (p *planner) bringWorkersBack() {
	if p.advised[p.BuildID] {
		return
	}
	p.advised[p.BuildID] = true
	if worker, found := p.cluster.NewestOf(p.BuildID); found {
		p.mendPods(worker)
		return
	}
	switch {
	case p.cluster.Phase == incident.Gone && p.AwaitsSiblings():
		p.advise("Once the whole release has gone, reinstall the same build (no replay risk)")
	case p.cluster.Phase == incident.Gone:
		p.advise("Reinstall the same build (no replay risk)")
	case p.Kind == incident.VersionUnserved || p.Kind == incident.DeadRouting:
		p.advise("Bring this build's workers back, or scale them up (no replay risk)")
	default:
		p.advise("Deploy the same build again (no replay risk)")
	}
	revive := p.revival()
	switch {
	case p.Kubernetes == nil:
		p.command("Or, if the daemon kept its pod template, run it as a plain Deployment; delete that when the runs have finished", revive+thenApply)
	case p.cluster.Revival == incident.RevivalPossible:
		p.command("Or run it as a plain Deployment, from its kept pod template; delete that when the runs have finished", revive+thenApply)
	case p.cluster.Revival == incident.RevivalUnverified:
		p.command("Or print a plain Deployment of it, which also checks that all it needs exists; then apply that", revive)
	case p.cluster.Revival == incident.RevivalBlocked:
		p.say("The build cannot be revived as it is: " + p.cluster.Obstacle + ".")
	}
}

// forLifeboat is the plan while a lifeboat takes over, and no object is Terminating.
func (p *planner) forLifeboat() {
	if p.cluster.Phase == incident.Gone {
		p.sayPhase()
	}
	if p.Count == 0 {
		return
	}
	if p.awaitsLaunch() {
		p.launch()
	} else {
		p.advise("Wait for the runs to finish. The lifeboat then removes itself")
	}
	p.moves()
}

func (p *planner) awaitsLaunch() bool { return p.Lifeboat.AwaitsLaunch && p.Kind.Pinned() }

func (p *planner) launch() {
	p.command("Launch the lifeboat (no replay risk). It starts as soon as that can hang no deletion", Place{StateFlags: p.wording.StateFlags}.Command("lifeboat", "launch", p.ID))
}

func (p *planner) forReplay() {
	p.say("The runs lose nothing meanwhile: Temporal retries their task, and they resume once their workers can replay them.")
	p.advise("Deploy a build that has their workflow types and can replay them, with any change behind a version check or patch. " +
		"A plain rollback breaks any run that has already taken the new path")
	if p.Query != "" {
		p.command("List the runs", p.server.line("temporal workflow list", "--query", p.Query))
	}
}

// OnVersionLimit says how to make room for a lost build. Drained lists the deployment's drained builds, newest first.
func OnVersionLimit(versions int, drained []string) string {
	room := "delete a version that nothing is pinned to, after stopping its workers"
	if len(drained) > 0 {
		room += fmt.Sprintf(" (%s has drained)", drained[len(drained)-1])
	}
	return fmt.Sprintf("The deployment has %s. At the server's version limit (matching.maxVersionsInDeployment, %d by default) the lost build cannot register again, "+
		"which defeats a reinstall and revive. To make room, %s, with temporal worker deployment delete-version; or raise the limit.",
		text.Count(versions, "version"), incident.DefaultLimits.Versions, room)
}
