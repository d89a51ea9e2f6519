// Package advice makes the plans and spells the commands that pinwatch prints. It is pure.
//
// Each command works as printed in the state that it was made from, and makes nothing worse. Any other is left out.
package advice

import (
	"strings"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Plan is what a person can do.
type Plan struct {
	// Say is the state, as far as it decides what to do.
	Say string `json:"advice,omitempty"`
	// Commands come safest first.
	Commands []incident.Command `json:"commands"`
}

// None returns a plan whose commands print as an empty list.
func None() Plan { return Plan{Commands: []incident.Command{}} }

// Wording fits the commands to their reader.
type Wording struct {
	// WorkflowID narrows those that move runs to one workflow.
	WorkflowID string
	// Flags are more words that reach Temporal, and StateFlags those that find pinwatch's own namespace.
	Flags, StateFlags []string
}

// For turns the present state of a finding's deployment into a plan.
func For(f incident.Finding, w Wording) Plan {
	p := &planner{Finding: f, wording: w, cluster: f.Situation(), server: Server{f.Target, w.Flags}, plan: None()}
	if f.Lifeboat.State != incident.LifeboatRetired {
		p.say(f.Lifeboat.Detail)
	}
	p.say(onGates(f))

	bringsItsRemedy := f.Kind == incident.TargetBlind || f.Kind == incident.Unwatched || (f.Kind == incident.TeardownStuck && !f.Deadlock)
	switch {
	case bringsItsRemedy:
		p.add(f.Remedy...)
		if p.cluster.Phase.Terminating() {
			p.say(doNotReinstall)
		}
	case f.Kind == incident.InstallLost:
		p.forLostInstall()
	case f.Kind.AboutLimit():
		p.forLimit()
	case f.Kind == incident.ActivityAtRisk:
		p.advise("Keep the workers until these activities have ended, then check again. Moving a run does not move an activity that is under way")
	case p.cluster.Phase.Terminating():
		p.whileTerminating()
	case f.Kind == incident.TeardownStuck:
		p.sayPhase()
	case f.Lifeboat.TakesOver() && f.Workers != incident.WorkersBusy:
		p.forLifeboat()
	case f.Kind == incident.QueueAtRisk:
		p.advise("Let these runs finish and stop whatever sends work to the queues, or first have another version or unversioned workers serve them")
		p.describeQueue()
	case f.Kind == incident.ReplayFailing:
		p.forReplay()
	case f.Workers == incident.WorkersBusy:
		p.advise("Give the workers more slots or replicas. If that queue has workers of its own, check that they run")
		p.describeQueue()
	case f.Kind == incident.DeadRouting:
		p.forRouting()
	case !f.Halted():
		p.forServedRuns()
	default:
		p.forStrandedRuns()
	}
	return p.plan
}

// InLog returns the sentences that a log line adds to a finding's cause, or "". A log line has no plan.
func InLog(f incident.Finding) string {
	if f.Kind == incident.Unwatched && len(f.Remedy) > 0 {
		return f.Remedy[0].Purpose + "."
	}
	return onGates(f)
}

// planner builds the plan for one finding.
type planner struct {
	incident.Finding
	wording Wording
	cluster incident.Situation
	server  Server
	plan    Plan
}

func (p *planner) say(sentence string) { p.plan.Say = strings.TrimSpace(p.plan.Say + " " + sentence) }

func (p *planner) add(commands ...incident.Command) {
	p.plan.Commands = append(p.plan.Commands, commands...)
}

// advise adds a step that has no command.
func (p *planner) advise(purpose string) { p.command(purpose, "") }

func (p *planner) command(purpose, line string) {
	p.add(incident.Command{Purpose: purpose, Line: line})
}

// object names the TWD as its user would.
func (p *planner) object() string {
	if p.Object != nil && p.Object.Kind == "TemporalWorkerDeployment" {
		return p.Object.Kind
	}
	return "WorkerDeployment"
}
