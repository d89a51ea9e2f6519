package advice

import (
	"fmt"
	"strings"

	"github.com/pinwatch/pinwatch/internal/incident"
)

const (
	doNotReinstall    = "Do not reinstall yet: an install over a Terminating object is lost with it."
	unlessTerminating = "If the deployment has a WorkerDeployment that is still Terminating, do none of this until it has gone: " +
		"an install would be lost, and a worker would hang the deletion."
)

func onSiblings(siblings []string) string {
	return fmt.Sprintf("Do not reinstall until the rest of its release has gone too, or that install is lost: %s.", strings.Join(siblings, ", "))
}

// sayPhase says whether workers may be started.
func (p *planner) sayPhase() {
	switch {
	case p.cluster.Phase == incident.Gone && p.AwaitsSiblings():
		p.sayOfPhase(fmt.Sprintf("The %s is gone. %s", p.object(), onSiblings(p.cluster.Siblings)))
	case p.cluster.Phase == incident.Gone:
		p.sayOfPhase(fmt.Sprintf("The %s is gone. It is safe to reinstall; an install made while it was Terminating was lost, and must be repeated.", p.object()))
	case p.cluster.Phase == "":
		p.say(unlessTerminating)
	}
}

// whileTerminating is the plan for as long as an install would be lost.
func (p *planner) whileTerminating() {
	runsGoOn := p.Kind == incident.AtRisk && !p.Halted()
	deadlocked := p.cluster.Phase == incident.Deadlocked
	p.sayHowRunsFare(runsGoOn)
	p.sayHowDeletionEnds()
	p.say(doNotReinstall)

	switch {
	case p.awaitsLaunch():
		p.launch()
	case deadlocked && p.Lifeboat.TakesOver():
	case runsGoOn && p.Lifeboat.TakesOver():
		p.advise("Leave the pinned runs to the lifeboat")
	case runsGoOn, p.Kind == incident.TeardownStuck && deadlocked && p.Count > 0:
		p.advise("Let the pinned runs finish, if they can in time")
	}
	if p.Kind == incident.DeadRouting && p.BuildID == "" {
		p.advise("Start unversioned workers on the task queues, or stop whatever starts work there")
	}
	if p.Kind.Pinned() {
		p.moves()
	}
	switch {
	case deadlocked:
		p.endDeadlock()
	case runsGoOn:
	case p.cluster.ByController:
		p.advise("Wait until it has gone. Start no worker of this deployment, revived or not: it would hang the deletion")
	default:
		p.advise("Wait until it has gone")
	}
}

func (p *planner) sayHowRunsFare(runsGoOn bool) {
	switch {
	case runsGoOn && p.Lifeboat.UnderWay():
	case runsGoOn:
		p.say("The workers are still up, so the runs go on for now.")
	case p.Kind.Pinned() && (p.cluster.Runs(p.BuildID) || !p.cluster.Listed):
		p.say("The runs are losing their workers.")
	case p.Kind.Pinned():
		p.say("The runs are stalled: their workers are gone.")
	}
}

func (p *planner) sayHowDeletionEnds() {
	switch {
	case p.cluster.Phase == incident.Deadlocked:
		p.say("The deletion will not end by itself: the worker controller waits for pollers that nothing stops.")
	case p.cluster.Phase == incident.Stalled && p.cluster.ByController:
		p.say(fmt.Sprintf("The %s goes once Temporal has forgotten its last worker, within five minutes, if the worker controller is at work and nothing else polls.", p.object()))
	default:
		p.say(fmt.Sprintf("The %s is being deleted.", p.object()))
	}
}

func (p *planner) endDeadlock() {
	var names []string
	for _, w := range p.cluster.Workers {
		names = append(names, w.Name)
	}
	effect := "Runs that are still open stall until their build runs again"
	if p.Lifeboat.NeedsNobody() {
		effect = "The runs then pause for up to five minutes, until the object has gone and the lifeboat takes them"
	}
	p.command("End the wait by stopping every Deployment that polls. "+effect, deleteDeployments(p.cluster.Namespace, names))
}

// forLostInstall has the repair wait while the object is Terminating, since it would be lost too.
func (p *planner) forLostInstall() {
	for _, repair := range p.Remedy {
		if p.cluster.Phase != incident.Gone && p.Object != nil {
			repair.Purpose += ", once the " + p.object() + " has gone"
			if repair.Line != "" {
				object := strings.ToLower(p.Object.Kind) + ".temporal.io/" + p.Object.Name
				repair.Line = kubectl(p.Object.Namespace, "wait", "--for=delete", "--timeout=15m", object) + " && " + repair.Line
			}
		}
		p.add(repair)
	}
}
