package incident

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pinwatch/pinwatch/internal/text"
)

// Command is a step that a person can take.
type Command struct {
	// Purpose says what the command does, in a few words.
	Purpose string `json:"purpose"`
	// Line is quoted for a shell. It is empty for advice with no command.
	Line string `json:"command,omitempty"`
}

// Advice is the plan for a finding. Each command works as printed in the state
// that the finding describes, and makes nothing worse; any other is left out.
type Advice struct {
	// Say is the state, as far as it decides what to do.
	Say string `json:"advice,omitempty"`
	// Commands come safest first.
	Commands []Command `json:"commands"`
}

// Wording fits the commands to their reader.
type Wording struct {
	// WorkflowID narrows those that move runs to one workflow.
	WorkflowID string
	// Flags are more words that reach Temporal, and StateFlags those that find pinwatch's own namespace.
	Flags, StateFlags []string
}

const doNotReinstall = "Do not reinstall yet: an install over a Terminating object is lost with it."

// OnReinstalling says whether to, once the finding's own object has gone.
func (f Finding) OnReinstalling() string {
	if f.AwaitsSiblings() {
		return fmt.Sprintf("Do not reinstall until the rest of its release has gone too, or that install is lost: %s.", strings.Join(f.Kubernetes.Siblings, ", "))
	}
	return "It is safe to reinstall; an install made while it was Terminating was lost, and must be repeated."
}

// Advice turns the present state of the finding's deployment into a plan.
func (f Finding) Advice(w Wording) Advice {
	p := &planner{Finding: f, Wording: w, s: f.situation(), plan: Advice{Commands: []Command{}}}
	if f.Lifeboat.State != LifeboatRetired {
		p.say(f.Lifeboat.Detail)
	}
	p.say(f.onGates())
	switch {
	case f.Kind == TargetBlind, f.Kind == Unwatched, f.Kind == TeardownStuck && !f.Deadlock:
		p.plan.Commands = append(p.plan.Commands, f.Remedy...)
		if p.s.Phase.Terminating() {
			p.say(doNotReinstall)
		}
	case p.s.Phase.Terminating():
		p.whileTerminating()
	case f.Kind == TeardownStuck:
		p.sayPhase()
	case f.Lifeboat.TakesOver() && f.Workers != WorkersBusy:
		p.forLifeboat()
	case f.Kind == QueueAtRisk:
		p.advise("Let these runs finish and stop whatever sends work to the queues, or first have another version or unversioned workers serve them")
		p.describeQueue()
	case f.Kind == ReplayFailing:
		p.forReplay()
	case f.Workers == WorkersBusy:
		p.advise("Give the workers more slots or replicas. If that queue has workers of its own, check that they run")
		p.describeQueue()
	case f.Kind == DeadRouting:
		p.forRouting()
	case !f.Halted():
		p.forServedRuns()
	default:
		p.forStrandedRuns()
	}
	return p.plan
}

type planner struct {
	Finding
	Wording
	s    Situation
	plan Advice
}

func (p *planner) say(sentence string) { p.plan.Say = strings.TrimSpace(p.plan.Say + " " + sentence) }

func (p *planner) advise(purpose string) { p.command(purpose, "") }

func (p *planner) command(purpose, line string) {
	p.plan.Commands = append(p.plan.Commands, Command{Purpose: purpose, Line: line})
}

// object names the TWD as its user would.
func (p *planner) object() string {
	if p.Object != nil && p.Object.Kind == "TemporalWorkerDeployment" {
		return p.Object.Kind
	}
	return "WorkerDeployment"
}

func (p *planner) whileTerminating() {
	goOn := p.Kind == AtRisk && !p.Halted()
	switch {
	case goOn && p.Lifeboat.UnderWay():
	case goOn:
		p.say("The workers are still up, so the runs go on for now.")
	case p.Kind.Pinned() && (p.s.runs(p.BuildID) || !p.s.Listed):
		p.say("The runs are losing their workers.")
	case p.Kind.Pinned():
		p.say("The runs are stalled: their workers are gone.")
	}
	switch {
	case p.s.Phase == Deadlocked:
		p.say("The deletion will not end by itself: the worker controller waits for pollers that nothing stops.")
	case p.s.Phase == Stalled && p.s.ByController:
		p.say(fmt.Sprintf("The %s goes about five minutes after its last worker, if the worker controller is at work and nothing else polls.", p.object()))
	default:
		p.say(fmt.Sprintf("The %s is being deleted.", p.object()))
	}
	p.say(doNotReinstall)

	switch {
	case p.launch():
	case p.s.Phase == Deadlocked && p.Lifeboat.TakesOver():
	case goOn && p.Lifeboat.TakesOver():
		p.advise("Leave the pinned runs to the lifeboat")
	case goOn, p.Kind == TeardownStuck && p.s.Phase == Deadlocked && p.Count > 0:
		p.advise("Let the pinned runs finish, if they can in time")
	}
	if p.Kind == DeadRouting && p.BuildID == "" {
		p.advise("Start unversioned workers on the task queues, or stop whatever starts work there")
	}
	if p.Kind.Pinned() {
		p.moves()
	}
	switch {
	case p.s.Phase == Deadlocked:
		p.stopWorkers()
	case goOn:
	case p.s.ByController:
		p.advise("Wait until it has gone. Start no worker of this deployment, revived or not: it would hang the deletion")
	default:
		p.advise("Wait until it has gone")
	}
}

func (p *planner) stopWorkers() {
	words := []string{"kubectl", "--namespace", p.s.Namespace, "delete", "deployments", "--ignore-not-found"}
	for _, w := range p.s.Workers {
		words = append(words, w.Name)
	}
	effect := "Runs that are still open stall until their build runs again"
	if p.Lifeboat.NeedsNobody() {
		effect = "The runs then pause for about five minutes, until the object has gone and the lifeboat takes them"
	}
	p.command("End the wait by stopping every Deployment that polls. "+effect, text.Shell(words...))
}

// sayPhase says whether workers may be started.
func (p *planner) sayPhase() {
	switch p.s.Phase {
	case Gone:
		p.say(fmt.Sprintf("The %s is gone. %s", p.object(), p.OnReinstalling()))
	case "":
		p.say("If the deployment has a WorkerDeployment that is still Terminating, do none of this until it has gone: " +
			"an install would be lost, and a worker would hang the deletion.")
	}
}

func (p *planner) forServedRuns() {
	if p.s.Phase == Gone {
		p.sayPhase()
	}
	switch {
	case p.StuckWorkflowID != "":
		p.say("Some of these runs are stuck already. Keep the version until they have finished.")
		p.command("See why, and what to do", text.Shell(slices.Concat([]string{"pinwatch", "explain"}, p.server(), []string{"--workflow-id", p.StuckWorkflowID})...))
	case p.s.runs(p.BuildID) || (p.Kubernetes == nil && p.Workers == WorkersPolling):
		p.say("Nothing is wrong yet: this version has workers.")
		p.advise("Wait for the runs to finish, and keep the workers until then")
	default:
		p.say("No worker of this version was seen to poll, but it still exists.")
		p.advise("Keep the version, and have its workers run until the runs finish")
	}
	p.moves()
}

func (p *planner) forStrandedRuns() {
	p.sayPhase()
	p.bringWorkersBack()
	if (p.Kind == VersionDeleted || p.Workers == WorkersDeleted) && p.Versions >= DefaultVersionLimit {
		p.say(fmt.Sprintf("The deployment has %d versions, and at the server's limit the lost build cannot register again: "+
			"first delete a drained version, or raise matching.maxVersionsInDeployment.", p.Versions))
	}
	p.moves()
}

// bringWorkersBack is for a version whose workers do not poll.
func (p *planner) bringWorkersBack() {
	if i := slices.IndexFunc(p.s.Workers, func(w Worker) bool { return w.BuildID == p.BuildID }); i >= 0 {
		p.command("The build has a Deployment: see why its pods do not poll yet",
			text.Shell("kubectl", "--namespace", p.s.Namespace, "describe", "deployment", p.s.Workers[i].Name))
		return
	}
	switch {
	case p.s.Phase == Gone && p.AwaitsSiblings():
		p.advise("Once the whole release has gone, reinstall the same build (no replay risk)")
	case p.s.Phase == Gone:
		p.advise("Reinstall the same build (no replay risk)")
	case p.Kind == VersionUnserved || p.Kind == DeadRouting:
		p.advise("Bring this build's workers back, or scale them up (no replay risk)")
	default:
		p.advise("Deploy the same build again (no replay risk)")
	}
	revive := text.Shell(slices.Concat([]string{"pinwatch", "rescue", "revive"}, p.target(), p.version(), p.StateFlags)...)
	const apply = " --strict | kubectl apply -f -"
	switch {
	case p.Kubernetes == nil:
		p.command("Or, if the daemon kept its pod template, run it as a plain Deployment; delete that when the runs have finished", revive+apply)
	case p.s.Revival == RevivalPossible:
		p.command("Or run it as a plain Deployment, from its kept pod template; delete that when the runs have finished", revive+apply)
	case p.s.Revival == RevivalUnverified:
		p.command("Or print a plain Deployment of it, which also checks that all it needs exists; then apply that", revive)
	case p.s.Revival == RevivalBlocked:
		p.say("The build cannot be revived as it is: " + p.s.Obstacle + ".")
	}
}

func (p *planner) moves() {
	which := "the runs"
	switch p.RolloutGates {
	case OnlyGates:
		return
	case SomeGates:
		which = "the other runs"
	}
	runs := slices.Concat(p.server(), p.version())
	if p.WorkflowID != "" {
		runs = append(runs, "--workflow-id", p.WorkflowID)
	}
	const planOnly = " (prints a plan; add --yes to act)"
	if build := p.liveBuild(); build != "" {
		p.command("Or move "+which+" to the live version"+planOnly, text.Shell(slices.Concat([]string{"pinwatch", "rescue", "move"}, runs, []string{"--to-build-id", build})...))
	}
	if p.newWorkLasts() {
		p.command("Or hand "+which+" to the workers that get new work"+planOnly, text.Shell(slices.Concat([]string{"pinwatch", "rescue", "auto-upgrade"}, runs)...))
	}
}

func (p *planner) forRouting() {
	if p.Blocked == 0 && len(p.Runs) == 0 {
		p.say("No waiting run was found among those looked at, so the count is the server's estimate of tasks. " +
			"Those of runs that have ended count until the server drops them, or a worker polls the queue.")
	}
	if p.Deployment != "" {
		p.sayPhase()
	}
	switch build := p.liveBuild(); {
	case p.Ramping && p.CurrentBuildID != "":
		if p.BuildID != "" {
			p.bringWorkersBack()
		}
		if build == p.CurrentBuildID {
			p.route("End the ramp", "set-ramping-version", "--delete")
		}
	case p.BuildID != "":
		p.bringWorkersBack()
		if p.UnversionedWorkers {
			p.route("Or route new work to the unversioned workers that poll", "set-current-version", "--unversioned")
		}
	case p.CurrentBuildID != "":
		p.say(fmt.Sprintf("The current version, %s, does not have this queue.", p.CurrentBuildID))
		p.advise("Deploy a version that polls it, or stop whatever sends work there")
	case build != "":
		p.say(fmt.Sprintf("Version %s polls the queue, but no version is current.", build))
		p.route("Make it current", "set-current-version", "--build-id", build)
	case p.s.Phase == Live:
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

// route advises a change of routing, which Temporal refuses to all but the deployment's manager.
func (p *planner) route(purpose, verb string, flags ...string) {
	deployment := func(verb []string, flags ...string) string {
		return text.Shell(slices.Concat([]string{"temporal", "worker", "deployment"}, verb, p.server(), []string{"--deployment-name", p.Deployment}, flags, []string{"--yes"})...)
	}
	line := deployment([]string{verb}, flags...)
	switch {
	case p.Manager != "" && p.s.Phase == Live:
		p.advise(fmt.Sprintf("%s through the %s, whose controller manages the routing; see its rollout strategy and its status", purpose, p.object()))
	case p.Manager != "":
		p.command(fmt.Sprintf("%s, if its manager %s no longer runs it", purpose, p.Manager), deployment([]string{"manager-identity", "unset"})+" && "+line)
	default:
		p.command(purpose, line)
	}
}

func (p *planner) describeQueue() {
	if len(p.Queues) > 0 {
		p.command("See the queue's pollers and backlog",
			text.Shell(slices.Concat([]string{"temporal", "task-queue", "describe"}, p.server(), []string{"--task-queue", p.Queues[0].Name})...))
	}
}

func (p *planner) forReplay() {
	p.say("The runs lose nothing meanwhile: Temporal retries their task, and they resume once their workers can replay them.")
	p.advise("Deploy a build that can replay them, with the change behind a version check or patch. " +
		"A plain rollback breaks any run that has already taken the new path")
	if p.Query != "" {
		p.command("List the runs", text.Shell(slices.Concat([]string{"temporal", "workflow", "list"}, p.server(), []string{"--query", p.Query})...))
	}
}

func (p *planner) target() []string {
	return []string{"--address", p.Address, "--namespace", p.Namespace}
}

func (p *planner) server() []string { return slices.Concat(p.target(), p.Flags) }

func (p *planner) version() []string {
	return []string{"--deployment-name", p.Deployment, "--build-id", p.BuildID}
}
