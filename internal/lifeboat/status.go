package lifeboat

import (
	"fmt"
	"strings"
	"time"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/revive"
	"github.com/pinwatch/pinwatch/internal/text"
)

var endings = map[Ending]string{
	Drained:    "The lifeboat has retired: no pinned run is open any more.",
	Superseded: "The lifeboat has retired: the build has Deployments of its own again.",
	Stopped:    "The lifeboat was stopped with pinwatch lifeboat stop, and stays stopped.",
	Deleted:    "The lifeboat's Deployment was deleted, so it stays stopped.",
}

// Status returns the lifeboat as people see it.
func (r *Record) Status() incident.Lifeboat {
	deployments := r.K8sNamespace + "/" + strings.Join(r.Deployments(), ", ")
	status := func(state incident.LifeboatState, sentences ...string) incident.Lifeboat {
		return incident.Lifeboat{State: state, Detail: strings.TrimSpace(strings.Join(sentences, " "))}
	}
	var s incident.Lifeboat
	switch {
	case r.Ending != "":
		if s = status(incident.LifeboatRetired, endings[r.Ending]); r.Ending.byPerson() {
			s.State = incident.LifeboatStopped
		}
		s.Reason = string(r.Ending)
	case r.Failure.Reason != "":
		s = status(incident.LifeboatFailed, "The lifeboat cannot run the build: "+r.Failure.Detail+".")
		if s.Reason = r.Failure.Reason; s.Reason != noTemplate && s.Reason != namespaceGone {
			s.Detail += " It goes on by itself once that is mended."
		}
	case r.Phase == Pending:
		s = status(incident.LifeboatPending, "A lifeboat is being prepared.")
	case r.Phase == Standby:
		starts := "It starts by itself as the deletion ends."
		if r.Manual {
			starts = "It starts only when a person launches it."
		} else if r.Spare && !r.ReinstallUntil.IsZero() {
			starts = "It starts only if the deployment is installed again by " + r.ReinstallUntil.Format(time.RFC3339) + "."
		}
		s = status(incident.LifeboatStandby, "A lifeboat stands by at zero replicas: "+deployments+".", starts, r.Caveats)
		s.AwaitsLaunch = r.Manual
	case r.Phase == Retiring:
		s = status(incident.LifeboatRetiring, "The lifeboat is at zero replicas for a last count of the pinned runs.")
	case !r.Polling:
		s = status(incident.LifeboatStarting, "A lifeboat is starting the same build: "+deployments+".", r.Caveats)
	case r.Overdue:
		s = status(incident.LifeboatOverdue, fmt.Sprintf("The lifeboat %s has been needed since %s, and runs on: see what keeps its runs open.", deployments, r.Created.Format("2006-01-02")))
	default:
		s = status(incident.LifeboatRunning, "A lifeboat runs the same build until the pinned runs have ended: "+deployments+".")
	}
	if r.GetsNewWork && (s.State == incident.LifeboatRunning || s.State == incident.LifeboatOverdue) {
		s.Reason = incident.LifeboatGetsNewWork
		s.Detail = "The lifeboat " + deployments + " cannot retire, since its version is current or ramping and so gets new work. " +
			"Reinstall the deployment, or route new work to other workers; it then retires by itself."
		if r.Restored {
			s.Detail = "The lifeboat " + deployments + " gets new work until the reinstalled deployment has been rolled out. " +
				"It retires by itself once that is done and its pinned runs have ended."
		}
	}
	s.Launched = r.Launches > 0
	if s.Exists() {
		s.Caveats = r.Caveats
	}
	return s
}

// RemovalCommand removes the lifeboat's objects without the daemon.
func (r *Record) RemovalCommand() string {
	return advice.RemoveLifeboat(r.K8sNamespace, Label+"="+r.ID)
}

// lacks are what a lifeboat's pods may have to do without.
type lacks struct {
	templates []revive.Template
	// uncopied are of kinds that are never made again, and absent are optional objects that were not found.
	uncopied, absent []revive.Need
}

// caveats words how the pods may differ from the build's own, the worst first.
func (r *Record) caveats(l lacks) string {
	var sentences []string
	if changed := r.changedObjects(); changed != "" {
		sentences = append(sentences, "The build may not replay its runs, since "+changed+".")
	}
	for _, t := range l.templates {
		if t.MovableImage != "" {
			sentences = append(sentences, "The digest of "+t.MovableImage+" was not seen, and that tag may have moved to another build.")
			break
		}
	}
	if len(r.Accounts)+len(l.uncopied) > 0 {
		sentences = append(sentences, "RoleBindings and volume claims are never re-created: restore any that the workers need.")
	}
	if len(l.uncopied) > 0 {
		sentences = append(sentences, "Its pods need these, which are not copied: "+listNeeds(l.uncopied)+".")
	}
	if len(l.absent) > 0 {
		sentences = append(sentences, "It does without these optional objects, which were not found: "+listNeeds(l.absent)+".")
	}
	return text.Truncate(strings.Join(sentences, " "), maxDetail)
}

// changedObjects is a clause, or empty.
func (r *Record) changedObjects() string {
	var changed []revive.Need
	for _, o := range r.Objects {
		if o.Changed {
			changed = append(changed, revive.Need{Kind: o.Kind, Name: o.Original})
		}
	}
	switch len(changed) {
	case 0:
		return ""
	case 1:
		return listNeeds(changed) + " has changed since the build was rolled out"
	}
	return listNeeds(changed) + " have changed since the build was rolled out"
}

func listNeeds(needs []revive.Need) string {
	var names []string
	for _, n := range needs {
		names = append(names, n.Kind+" "+n.Name)
	}
	return strings.Join(names, ", ")
}
