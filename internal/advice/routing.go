package advice

import (
	"fmt"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
)

func (p *planner) forRouting() {
	if p.Blocked == 0 && len(p.Runs) == 0 {
		p.say("No waiting run was found among those looked at, so the count is the server's estimate of tasks. " +
			"Those of runs that have ended count until the server drops them, or a worker polls the queue.")
	}
	if p.Lost > 0 {
		p.say("Workers will not bring back what has timed out: start that work again once they run.")
	}
	if p.Deployment != "" {
		p.sayPhase()
	}
	switch build := p.liveBuild(); {
	case p.RefusedBuildID != "":
		p.say(OnQueueLimit(p.RefusedBuildID, p.RefusedAtQueues))
		p.advise("Raise that limit; the waiting work then goes on. On Temporal Cloud, ask its support")
		p.advise("For new work, roll out a new build, which starts with no queues. That does not free the runs that wait")
	case p.Ramping && p.CurrentBuildID != "":
		if p.BuildID != "" {
			p.bringWorkersBack()
		}
		if build == p.CurrentBuildID {
			p.route("End the ramp", "set-ramping-version", "--delete")
		}
	case p.BuildID != "":
		p.bringWorkersBack()
		if p.UnversionedWorkers && p.CurrentBuildID == "" {
			p.route("Or route new work to the unversioned workers that poll", "set-current-version", "--unversioned")
		}
	case p.CurrentBuildID != "":
		p.say(fmt.Sprintf("The current version, %s, does not have this queue.", p.CurrentBuildID))
		p.advise("Deploy a version that polls it, or stop whatever sends work there")
	case build != "":
		p.say(fmt.Sprintf("Version %s polls the queue, but no version is current.", build))
		p.route("Make it current", "set-current-version", "--build-id", build)
	case p.cluster.Phase == incident.Live:
		p.warnOfPassingWorkers()
		p.advise(fmt.Sprintf("See why the %s has made no version current: read its status and its rollout strategy, and check that its pods run", p.object()))
	case p.Deployment != "":
		p.warnOfPassingWorkers()
		p.say("If the deployment was uninstalled, a reinstall gives new work a current version again.")
		p.advise("Install the deployment again, start unversioned workers on the task queues, or stop whatever starts work there")
	default:
		p.advise("Start workers on the task queues, or stop whatever starts work there")
	}
	if p.BuildID == "" {
		p.describeQueue()
	}
}

// OnQueueLimit says why a build's workers poll a queue in vain.
func OnQueueLimit(build string, queues int) string {
	return fmt.Sprintf("Workers of build %s poll the queue, but Temporal has not added it to that version, which has %s: "+
		"it refuses more at its limit (matching.maxTaskQueuesInDeploymentVersion, %d by default).", build, text.Count(queues, "task queue"), incident.DefaultLimits.Queues)
}

// warnOfPassingWorkers says why a build whose pollers are listed is not to be made current.
func (p *planner) warnOfPassingWorkers() {
	for _, build := range []string{p.LiveBuildID, p.FormerBuildID} {
		switch {
		case build == "":
		case p.cluster.Runs(build):
			p.say(fmt.Sprintf("Version %s polls only from a lifeboat or a revival, which is there for its pinned runs: do not make it current.", build))
		default:
			p.say(fmt.Sprintf("Temporal lists workers of version %s, but they may be a lifeboat's, or pods that have gone: "+
				"make it current only if you know that they will stay.", build))
		}
	}
}

// route advises a change of routing, which Temporal refuses to all but the deployment's manager.
func (p *planner) route(purpose, verb string, flags ...string) {
	line := p.server.changeDeployment(verb, p.Deployment, flags...)
	switch {
	case p.Manager != "" && p.cluster.Phase == incident.Live:
		p.advise(fmt.Sprintf("%s through the %s, whose controller manages the routing; see its rollout strategy and its status", purpose, p.object()))
	case p.Manager != "":
		p.command(fmt.Sprintf("%s, if its manager %s no longer runs it", purpose, p.Manager), p.server.unsetManager(p.Deployment)+" && "+line)
	default:
		p.command(purpose, line)
	}
}

func (p *planner) describeQueue() {
	if len(p.Queues) > 0 {
		p.command("See the queue's pollers and backlog", p.server.describeQueue(p.Queues[0].Name))
	}
}
