// Package advice makes the plans and spells the commands that pinwatch prints. It is pure.
//
// Each command works as printed in the state that it was made from, and makes nothing worse. Any other is left out.
package advice

import (
	"slices"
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
	// ByIncident has pinwatch's commands name the finding's incident, in place of its server and its version.
	ByIncident bool
}

// For turns the present state of a finding's deployment into a plan.
func For(f incident.Finding, w Wording) Plan {
	p := newPlanner(f, w)
	p.planFinding()
	p.plan.Say = strings.Join(p.sentences, " ")
	return p.plan
}

func (p *planner) planFinding() {
	f := p.Finding
	if f.Lifeboat.State != incident.LifeboatRetired {
		p.say(f.Lifeboat.Detail)
	}
	p.say(onGates(f))

	bringsItsRemedy := f.Kind == incident.TargetBlind || f.Kind == incident.Unwatched || (f.Kind == incident.TeardownStuck && !f.Deadlock)
	switch {
	case bringsItsRemedy:
		p.add(f.Remedy...)
		if p.cluster.Phase.Terminating() {
			p.sayOfPhase(doNotReinstall)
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
		p.forBusyWorkers()
	case f.Kind == incident.DeadRouting:
		p.forRouting()
	case !f.Halted():
		p.forServedRuns()
	default:
		p.forStrandedRuns()
	}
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
	// sentences make up the plan's Say. Those in onPhase say how far a deletion is, which a story says in its own way.
	sentences, onPhase []string
	// advised holds the builds whose workers a step already brings back.
	advised map[string]bool
}

func newPlanner(f incident.Finding, w Wording) *planner {
	p := &planner{Finding: f, wording: w, cluster: f.Situation(), server: Server{Target: f.Target, Flags: w.Flags}, plan: None(), advised: map[string]bool{}}
	if w.ByIncident {
		p.server.incident = slices.Concat([]string{"--incident", f.ID}, w.StateFlags)
	}
	return p
}

func (p *planner) say(sentence string) {
	if sentence != "" {
		p.sentences = append(p.sentences, sentence)
	}
}

func (p *planner) sayOfPhase(sentence string) {
	p.say(sentence)
	p.onPhase = append(p.onPhase, sentence)
}

// versionFlags name the finding's version to a rescue.
func (p *planner) versionFlags() []string {
	if p.wording.ByIncident {
		return nil
	}
	return versionFlags(p.Version)
}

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
