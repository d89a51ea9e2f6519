package advice

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
)

// StoryPlan is the one plan for all of a story's incidents.
type StoryPlan struct {
	// Caution comes before the steps.
	Caution string
	Steps   []Step
	// Notes explain and warn. A person needs each only once.
	Notes []string
}

// Step is a command or an instruction in a story's plan.
type Step struct {
	incident.Command
	// Key stays the same for as long as the step asks for the same thing, however it is worded.
	Key string
	// Names are the Deployments that its command deletes. One more makes it a new step, and one fewer does not.
	Names []string
	// BuildID is set for a step that is about one build of several.
	BuildID string
	// Install is set for the step that says to reinstall.
	Install *Install
}

// Install is what to reinstall, as far as that is known.
type Install struct{ Release, Chart, Image string }

// The keys of the steps whose effect a notifier has to know.
const (
	// StepStopWorkers says that the runs will then be stranded.
	StepStopWorkers = "stop the workers"
	// StepDeleteRevived is the last thing that a story asks for.
	StepDeleteRevived = "delete the revived Deployments"
)

// ForStory makes the plan for a reader in a place.
func ForStory(s incident.Story, place Place) StoryPlan {
	p := &storyPlanner{Story: s, place: place, advised: map[string]bool{}}
	if s.ByBuild() {
		p.byBuild()
	} else {
		for _, i := range s.Problems {
			p.whole(i)
		}
		for _, b := range s.Builds {
			if b.Open() {
				p.whole(b.Incident)
			}
		}
	}
	p.deleteRevived()
	return p.plan
}

type storyPlanner struct {
	incident.Story
	place Place
	plan  StoryPlan
	// advised holds the builds whose workers a step already brings back.
	advised map[string]bool
}

func (p *storyPlanner) plannerOf(i *incident.Incident) *planner {
	own := newPlanner(i.Finding, Wording{StateFlags: p.place.StateFlags, ByIncident: p.place.PodNamespace != ""})
	own.advised = p.advised
	return own
}

// add takes a step once, and fits its command to the reader's place.
func (p *storyPlanner) add(i *incident.Incident, step Step) {
	step.Key = cmp.Or(step.Key, incident.Gist(step.Purpose)+step.Line)
	if slices.ContainsFunc(p.plan.Steps, func(s Step) bool { return s.Key == step.Key }) {
		return
	}
	place := Place{PodNamespace: p.place.PodNamespace}
	if place.PodNamespace != "" {
		place.CredentialsOf, place.Target = i.ID, i.Target
	}
	step.Command = place.Fit(Plan{Commands: []incident.Command{step.Command}}).Commands[0]
	p.plan.Steps = append(p.plan.Steps, step)
}

func (p *storyPlanner) note(sentences ...string) {
	for _, sentence := range sentences {
		if sentence != "" && !slices.Contains(p.plan.Notes, sentence) {
			p.plan.Notes = append(p.plan.Notes, sentence)
		}
	}
}

// whole adds all that an incident's own plan has.
func (p *storyPlanner) whole(i *incident.Incident) {
	own := p.plannerOf(i)
	own.planFinding()
	p.take(i, own, "")
}

func (p *storyPlanner) take(i *incident.Incident, own *planner, build string) {
	for _, command := range own.plan.Commands {
		step := Step{Command: command, BuildID: build, Key: build + incident.Gist(command.Purpose) + command.Line}
		if own.cluster.PodTrouble != "" && strings.Contains(command.Purpose, own.cluster.PodTrouble) {
			step.Key = i.BuildID + own.cluster.PodReason // The pod that it names comes and goes.
		}
		p.add(i, step)
	}
	for _, sentence := range own.sentences {
		switch {
		case sentence == unlessTerminating:
			p.plan.Caution = "If its WorkerDeployment is still Terminating, wait until it has gone."
		case !slices.Contains(own.onPhase, sentence):
			p.note(sentence)
		}
	}
}

func (p *storyPlanner) byBuild() {
	lost, stuck := p.Problem(incident.InstallLost), p.Problem(incident.TeardownStuck)
	if lost != nil {
		p.whole(lost)
	}
	if stuck != nil && !stuck.Deadlock {
		p.whole(stuck)
	}
	for _, b := range p.Builds {
		p.forLifeboat(b)
	}
	switch {
	case p.Stage == incident.StageDeleting:
		p.whileDeleting()
	case p.Stage == incident.StageSiblings:
		p.instruct("wait", onSiblings(p.Cluster.Siblings)+" pinwatch will say when it is safe.")
	case p.Stage == incident.StageGone && lost == nil && !p.Over():
		p.reinstall()
	}
	for _, b := range p.Builds {
		if b.NeedsHelp() {
			p.forBuild(b)
		}
	}
	for _, i := range p.Problems {
		if !i.Kind.AboutDeletion() && !p.AwaitsReinstall(i) {
			p.whole(i)
		}
	}
}

func (p *storyPlanner) instruct(key, purpose string) {
	p.add(p.Incidents[0], Step{Key: key, Command: incident.Command{Purpose: purpose}})
}

func (p *storyPlanner) whileDeleting() {
	wait := "Do not reinstall yet: the install would be lost."
	if p.Cluster.ByController {
		wait += " Start no worker either: it would hang the deletion."
	}
	wait += " pinwatch will say when it is safe"
	switch {
	case p.Cluster.Phase == incident.Deadlocked:
		p.stopWorkers()
	case p.Cluster.Phase == incident.Stalled && p.Cluster.ByController:
		wait += ", in about five minutes"
	}
	p.instruct("wait", wait+".")
	for _, b := range p.Builds {
		if b.Open() && b.Count > 0 && b.Owner == incident.OwnerController {
			p.note("The runs' pending activities can go to other workers, which run them with other code or fail them.")
		}
	}
}

func (p *storyPlanner) stopWorkers() {
	purpose := "Let the runs finish if they can, then stop the workers. Open runs are then stranded until their build runs again"
	// The command stops every build, and only the deadlock's own incident speaks for them all.
	switch stuck := p.Problem(incident.TeardownStuck); {
	case stuck == nil:
	case stuck.Lifeboat.NeedsNobody() && !slices.ContainsFunc(p.Builds, incident.Build.NeedsHelp):
		purpose = "Stop the workers. The runs pause until the object has gone, and their lifeboat then takes them"
	case stuck.Count == 0 && len(p.Builds) == 0:
		purpose = "Stop the workers. No pinned run was seen, and any that there is would be stranded"
	}
	purpose += ". The deletion ends about five minutes after the stop"
	var names []string
	for _, w := range p.Cluster.Workers {
		names = append(names, w.Name)
	}
	p.add(p.Incidents[0], Step{Key: StepStopWorkers, Names: names, Command: incident.Command{Purpose: purpose, Line: deleteDeployments(p.Cluster.Namespace, names)}})
}

func (p *storyPlanner) reinstall() {
	purpose := "It is safe to reinstall. Until you do, the deployment takes no new work."
	if p.NeedsPerson() && !p.TakenOver() {
		p.note("An install made during the deletion was lost: repeat it.")
	}
	p.add(p.Incidents[0], Step{Key: "reinstall", Command: incident.Command{Purpose: purpose}, Install: new(p.install())})
}

func (p *storyPlanner) install() (install Install) {
	for _, i := range p.Incidents {
		if i.Deleted() {
			install = Install{cmp.Or(i.Object.Release, install.Release), cmp.Or(i.Object.Chart, install.Chart), cmp.Or(i.Object.Image, install.Image)}
		}
	}
	for _, b := range p.Builds {
		if cluster := b.Situation(); cluster.Image == install.Image {
			install.Chart = cmp.Or(install.Chart, cluster.Chart)
		}
	}
	return install
}

// forLifeboat adds what a person has to do or know about a build's lifeboat.
func (p *storyPlanner) forLifeboat(b incident.Build) {
	step := Step{BuildID: b.BuildID, Key: b.BuildID + string(b.Lifeboat.State) + b.Lifeboat.Reason, Command: incident.Command{Purpose: b.Lifeboat.Detail}}
	switch {
	case b.Lifeboat.AwaitsLaunch && b.Open() && b.Count > 0:
		own := p.plannerOf(b.Incident)
		own.launch()
		p.take(b.Incident, own, b.BuildID)
	case b.Lifeboat.State.NeedsPerson(), b.Lifeboat.Reason == incident.LifeboatGetsNewWork && p.Stage != incident.StageReinstalled:
		p.add(b.Incident, step)
	case b.Lifeboat.State == incident.LifeboatStopped && b.Unserved():
		p.note(b.Lifeboat.Detail)
	}
	p.note(b.Lifeboat.Caveats)
}

// forBuild adds the one best step for a build's runs. `pinwatch incidents ID` has the others.
func (p *storyPlanner) forBuild(b incident.Build) {
	own := p.plannerOf(b.Incident)
	p.note(onGates(b.Finding))
	switch {
	case b.Lifeboat.AwaitsLaunch, b.Lifeboat.State == incident.LifeboatFailed && own.cluster.Runs(b.BuildID):
	case b.Workers == incident.WorkersBusy:
		own.forBusyWorkers()
	case p.Stage == incident.StageDeleting:
		own.moves()
	case b.State == incident.BuildAtRisk:
		own.forServedRuns()
	case own.cluster.Runs(b.BuildID):
		own.bringWorkersBack()
	default:
		p.forLostBuild(b, own)
	}
	if own.plan.Commands = own.plan.Commands[:min(len(own.plan.Commands), 1)]; len(own.plan.Commands) > 0 {
		first := &own.plan.Commands[0]
		first.Purpose = text.Capitalized(strings.TrimPrefix(first.Purpose, "Or "))
	}
	p.take(b.Incident, own, b.BuildID)
}

// forLostBuild is for a build that has no Deployment.
func (p *storyPlanner) forLostBuild(b incident.Build, own *planner) {
	p.advised[b.BuildID] = true
	installed := p.install().Image
	uninstalled := p.Stage == incident.StageGone || p.Stage == incident.StageSiblings
	older := installed != "" && own.cluster.Image != "" && own.cluster.Image != installed
	revive := "Revive it, as a plain Deployment (no replay risk)"
	if uninstalled && !older {
		revive = "Unless you reinstall this build, revive it as a plain Deployment"
	}
	own.warnOfVersionLimit()
	if p.Stage == "" {
		own.sayPhase()
	}
	switch own.cluster.Revival {
	case incident.RevivalPossible:
		own.command(revive, own.revival()+thenApply)
		return
	case incident.RevivalUnverified:
		own.command(revive+": this prints one, and checks what it needs; then apply that", own.revival())
		return
	case incident.RevivalBlocked:
		switch {
		case uninstalled && older:
			own.say(fmt.Sprintf("A reinstall does not bring build %s back, and it cannot be revived as it is: %s. pinwatch will post the command once it can be.",
				b.BuildID, own.cluster.Obstacle))
		case !uninstalled || installed == "":
			own.say(fmt.Sprintf("Build %s cannot be revived as it is: %s.", b.BuildID, own.cluster.Obstacle))
		}
	}
	own.moves()
	if !uninstalled || (older && own.cluster.Revival == "") {
		own.advise("Deploy the same build again (no replay risk)")
	}
}

// deleteRevived names what would hang the next uninstall.
func (p *storyPlanner) deleteRevived() {
	if _, unneeded := p.Revived(); len(unneeded) > 0 && p.Cluster.Phase != incident.Deadlocked {
		purpose := "Delete the revived Deployment. It is no longer needed, and would hang the next uninstall"
		if len(unneeded) > 1 {
			purpose = "Delete the revived Deployments. They are no longer needed, and would hang the next uninstall"
		}
		p.add(p.Incidents[0], Step{
			Key: StepDeleteRevived, Names: unneeded,
			Command: incident.Command{Purpose: purpose, Line: deleteDeployments(p.Cluster.Namespace, unneeded)},
		})
	}
}
