package slack

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
)

// headline says what has happened, and to what.
type headline struct {
	icon string
	// title holds no text from outside. lead is a sentence or two of mrkdwn.
	title, lead string
}

func headlineOf(s *story) headline {
	var h headline
	switch {
	case s.Served():
		return goodNews(s)
	case s.ByBuild():
		h.title, h.lead = storyTitle(s), storyLead(s)
	default:
		var leads []string
		for _, i := range openIncidents(s) {
			h.title, leads = cmp.Or(h.title, title(i)), append(leads, happened(i))
		}
		h.lead = strings.Join(leads[:min(len(leads), 2)], " ")
	}
	h.icon = "⚠️"
	if s.stranded() || slices.ContainsFunc(openIncidents(s), func(i *incident.Incident) bool {
		return i.Kind == incident.InstallLost || (i.Halted() && (!i.Kind.Pinned() || !s.ByBuild()))
	}) {
		h.icon = "🚨"
	}
	return h
}

// openIncidents returns the worst first.
func openIncidents(s *story) []*incident.Incident {
	open := slices.Clone(s.Problems)
	for _, b := range s.Builds {
		if b.Open() {
			open = append(open, b.Incident)
		}
	}
	return open
}

// workflows counts some of a story's pinned runs, and says out of how many.
func (s *story) workflows(states ...incident.BuildState) string {
	counted := text.Count(s.Runs(), "workflow")
	if some := s.Runs(states...); some < s.Runs() {
		counted = fmt.Sprintf("%d of %s", some, counted)
	}
	if slices.ContainsFunc(s.Builds, func(b incident.Build) bool { return b.UpperBound }) {
		return "up to " + counted
	}
	return counted
}

func storyTitle(s *story) string {
	inState := func(state incident.LifeboatState) bool {
		return slices.ContainsFunc(s.Builds, func(b incident.Build) bool { return b.Lifeboat.State == state })
	}
	uncared := slices.ContainsFunc(s.Builds, func(b incident.Build) bool { return b.Unserved() && !b.LeftToLifeboat() })
	var what string
	switch {
	case s.Problem(incident.InstallLost) != nil:
		return "An install was lost"
	case s.stranded() && s.Stage == incident.StageReinstalled:
		what = s.workflows(incident.BuildStranded) + " still stranded"
	case s.stranded():
		what = s.workflows(incident.BuildStranded) + " stranded"
	case inState(incident.LifeboatFailed):
		return "A lifeboat has failed"
	case uncared && s.Runs(incident.BuildAtRisk) > 0:
		what = s.workflows(incident.BuildAtRisk) + " at risk"
	case len(s.Problems) > 0:
		return title(s.Problems[0])
	case inState(incident.LifeboatOverdue):
		return "The lifeboat is overdue"
	case inState(incident.LifeboatStopped):
		return "The lifeboat was stopped"
	case s.Runs() == s.Runs(incident.BuildEnded):
		return "No workflow is at risk any more"
	case s.Lifeboats() > 0:
		what = s.workflows() + " handed to " + lifeboats(s)
	default:
		what = s.workflows() + " getting workers again"
	}
	return text.Capitalized(what)
}

func lifeboats(s *story) string {
	if s.Lifeboats() == 1 {
		return "a lifeboat"
	}
	return "lifeboats"
}

func storyLead(s *story) string {
	deployment := code(s.Incidents[0].Deployment)
	var lead string
	switch {
	case s.Problem(incident.InstallLost) != nil:
		return happened(s.Problems[0])
	case s.Cluster.Phase == incident.Deadlocked:
		lead = "The deletion of " + deployment + " will not end by itself: the worker controller waits for workers that nothing stops."
	case s.Stage == incident.StageDeleting && s.Runs(incident.BuildAtRisk) > 0:
		lead = deployment + " is being deleted. Its workers are still up, so the runs go on for now."
	case s.Cluster.Phase == incident.Stalled:
		lead = deployment + " is being deleted, and its workers are gone."
	case s.Stage == incident.StageDeleting:
		lead = deployment + " is being deleted, and its workers with it."
	case s.Stage == incident.StageSiblings:
		lead = deployment + " is gone, but not its whole release."
	case s.Stage == incident.StageGone:
		lead = deployment + " has been deleted."
	case s.Stage == incident.StageReinstalled && s.stranded():
		lead = deployment + " is installed again, but " + builds(s, incident.BuildStranded) + " no workers."
	case s.Stage == incident.StageReinstalled:
		lead = deployment + " is installed again."
	case s.stranded():
		lead = "In " + deployment + ", " + builds(s, incident.BuildStranded) + " no workers that take the tasks."
	default:
		lead = "Builds of " + deployment + " have lost their own workers, or are losing them."
	}
	if i := s.Problem(incident.DeadRouting); i != nil && (s.Stage != incident.StageReinstalled || !s.AwaitsReinstall(i)) {
		lead += " New work waits too."
	}
	switch {
	case s.NeedsPerson() || s.Lifeboats() == 0:
	case s.Cluster.Phase == incident.Stalled:
		lead += " Its runs pause until it has gone, and need no help."
	default:
		lead += " Its runs need no help."
	}
	return lead
}

// builds names those in a state, with the verb "to have".
func builds(s *story, state incident.BuildState) string {
	var names []string
	for _, b := range s.Builds {
		if b.State == state {
			names = append(names, code(b.BuildID))
		}
	}
	if len(names) == 1 {
		return "build " + names[0] + " has"
	}
	return "builds " + few(names) + " have"
}

// title is for an open incident that is told by itself.
func title(i *incident.Incident) string {
	workflows := text.Count(i.Count, "workflow")
	if i.UpperBound {
		workflows = "Up to " + workflows
	}
	busy := i.Workers == incident.WorkersBusy
	switch i.Kind {
	case incident.VersionDeleted:
		return workflows + " stranded on a deleted version"
	case incident.VersionUnserved:
		if busy {
			return workflows + " on a version whose workers do not take their tasks"
		}
		return workflows + " stranded on a version with no workers"
	case incident.ReplayFailing:
		return workflows + " failing replay"
	case incident.DeadRouting:
		if busy {
			return "New work is routed to workers that do not take it"
		}
		return "New work has no workers"
	case incident.AtRisk:
		if i.Halted() {
			return workflows + " stranded"
		}
		return workflows + " at risk"
	case incident.TargetBlind:
		return "A Temporal namespace cannot be scanned"
	case incident.LimitNear:
		return "A limit that stops rollouts is near: " + usage(i)
	case incident.LimitReached:
		return "A limit that stops rollouts is reached: " + usage(i)
	case incident.TeardownStuck:
		return "A teardown is stuck"
	case incident.Unwatched:
		if i.WorkerDeployments == 1 && i.Deployment != "" {
			return "A worker deployment cannot be watched"
		}
		return "Worker deployments cannot be watched"
	case incident.InstallLost:
		return "An install was lost"
	}
	return "Incident"
}

var limitUnits = map[incident.LimitName]string{
	incident.ControllerLimit: "undrained versions", incident.VersionLimit: "versions", incident.DeploymentLimit: "deployments", incident.QueueLimit: "task queues",
}

func usage(i *incident.Incident) string {
	return fmt.Sprintf("%d of %d %s", i.Limit.Used, i.Limit.Limit, limitUnits[i.Limit.Name])
}

// subject names what an incident is about.
func subject(i *incident.Incident) string {
	if o := i.Object; i.Kind == incident.Unwatched && o != nil {
		return join(" ", escape(o.Kind, maxName), code(o.Path()))
	}
	return cmp.Or(join(" of ", labelled("build ", code(i.BuildID)), code(i.Deployment)), labelled("namespace ", code(i.Namespace)), "this cluster")
}

// happened is one sentence on an open incident.
func happened(i *incident.Incident) string {
	what := subject(i)
	if i.Workers == incident.WorkersBusy {
		return "Tasks wait for the workers of " + what + "."
	}
	switch i.Kind {
	case incident.ReplayFailing:
		if i.BuildID == "" {
			what = "unversioned workers, in place of " + what
		}
		return "Workflow tasks keep failing on " + what + "."
	case incident.VersionDeleted:
		return "Open workflows are pinned to " + what + ", which no longer exists."
	case incident.VersionUnserved:
		return "Open workflows are pinned to " + what + ", and no worker of it polls."
	case incident.DeadRouting:
		if i.BuildID == "" {
			return "New work waits on task queues of " + what + " that no worker serves."
		}
		return "New work goes to " + what + ", where nobody polls for it."
	case incident.AtRisk:
		if i.Halted() {
			return "Open workflows are pinned to " + what + ", whose workers are gone."
		}
		return "Open workflows are pinned to " + what + ", whose workers are about to go."
	case incident.TargetBlind:
		return "Scans of " + what + " keep failing, so stranded workflows there would go unnoticed."
	case incident.InstallLost:
		return what + " was installed while it was still being deleted, so that install does not last."
	case incident.Unwatched:
		return "Because of " + what + ", workflows that a deletion strands could go unnoticed."
	case incident.TeardownStuck:
		return "The teardown of " + what + " needs a person."
	}
	return "The limit is that of " + what + "."
}

// why returns what the finder said, where that adds to the headline.
func why(i *incident.Incident) string {
	plain := i.Workers != incident.WorkersBusy && (i.Kind.Pinned() || i.Kind == incident.DeadRouting)
	if plain || i.Deadlock {
		return ""
	}
	return escape(i.Cause, maxCause)
}
