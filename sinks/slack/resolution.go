package slack

import (
	"slices"
	"strings"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
)

// goodNews is the headline of a story whose runs are served. Its first sentence says what happened, and any other what is left.
func goodNews(s *story) headline {
	h := headline{icon: "ℹ️", title: "Resolved"}
	if s.green() {
		h.icon = "✅"
	}
	if s.Lifeboats() > 0 && s.Runs(incident.BuildServed) > 0 {
		h.title = text.Count(s.Runs(incident.BuildServed), "workflow") + " served"
	} else if !s.Open() {
		last := slices.MaxFunc(s.Incidents, func(a, b *incident.Incident) int { return a.ResolvedAt.Compare(b.ResolvedAt) })
		h.title += " after " + span(last.ResolvedAt.Sub(s.Incidents[0].OpenedAt))
	}
	h.lead = join(" ", outcome(s), leftOver(s))
	return h
}

func outcome(s *story) string {
	first := s.Incidents[0]
	var object string
	switch deployment := code(first.Deployment); {
	case s.Stage == incident.StageDeleting:
		object = deployment + " is being deleted"
	case s.Stage == incident.StageGone && s.Over():
		object = deployment + " is gone and safe to reinstall"
	case s.Stage == incident.StageGone, s.Stage == incident.StageSiblings:
		object = deployment + " has been deleted"
	case s.Stage == incident.StageReinstalled && s.ServesNewWork():
		object = deployment + " is installed again and takes new work"
	case s.Stage == incident.StageReinstalled:
		object = deployment + " is installed again but is not seen to take new work yet"
	case len(s.Builds) > 0:
		return "In " + deployment + ", " + fates(s) + "."
	default:
		return ended(first)
	}
	return join(", and ", object, fates(s)) + "."
}

// fates says how the builds' runs came to be served. The first message has it build by build.
func fates(s *story) string {
	switch {
	case len(s.Builds) == 0:
		return ""
	case len(s.Builds) == 1:
		return "the runs of " + code(s.Builds[0].BuildID) + " " + fate(s.Builds[0])
	case slices.ContainsFunc(s.Builds, func(b incident.Build) bool { return b.State != incident.BuildEnded }):
		return "every old run has workers again"
	}
	return "its old runs have ended or moved"
}

func fate(b incident.Build) string {
	switch cluster := b.Situation(); {
	case b.State == incident.BuildEnded:
		return "have ended or moved"
	case b.Lifeboat.UnderWay():
		return "are served by a lifeboat"
	case cluster.HasOwnWorkers(b.BuildID):
		return "have their own workers again"
	case len(cluster.Revived) > 0:
		return "are served by a revived Deployment"
	case cluster.Aftermath.Known:
		return "have workers again"
	}
	return "are no longer stranded"
}

// ended is for an incident that was not about a build's pinned runs.
func ended(i *incident.Incident) string {
	switch what := subject(i); i.Kind {
	case incident.DeadRouting:
		return "New work for " + what + " no longer waits for workers."
	case incident.ReplayFailing:
		return "Workflow tasks no longer fail replay on " + what + "."
	case incident.TargetBlind:
		return "Scans of " + what + " no longer fail."
	case incident.TeardownStuck:
		return "The teardown of " + what + " is no longer stuck."
	case incident.InstallLost:
		return "The install of " + what + " is no longer lost."
	case incident.Unwatched:
		return "Nothing goes unwatched because of " + what + " any more."
	default:
		return "The limit on the " + limitUnits[i.Limit.Name] + " of " + what + " is no longer near."
	}
}

// leftOver says what remains to be cleaned up, and by whom. A step has what a person can delete now.
func leftOver(s *story) string {
	var sentences []string
	if s.Lifeboats() > 0 {
		sentences = append(sentences, "Each lifeboat removes itself once it is not needed.")
	}
	if needed, _ := s.Revived(); len(needed) > 0 {
		sentences = append(sentences, "Keep "+few(codes(needed))+" for now: pinwatch will say when to delete it.")
	}
	if s.otherOpen > 0 {
		sentences = append(sentences, "The deployment still has "+text.Count(s.otherOpen, "open incident")+" in another message.")
	}
	return strings.Join(sentences, " ")
}
