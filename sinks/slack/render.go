package slack

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
)

const (
	// maxLeadWords bounds what a person reads before they know what has happened, and what to do next.
	maxLeadWords = 60
	maxSteps     = 6
	maxPurpose   = 700
	maxCause     = 900
)

// renderer words the messages. It is pure.
type renderer struct {
	config config.Config
	// reader is where the printed commands have to work.
	reader advice.Place
}

// first returns a story's own message, as it should read now. On a phone, what to do comes before the details.
func (r renderer) first(s *story, mention string, now time.Time) message {
	h := headlineOf(s)
	m := message{summary: r.notification(mention, h.line(""), s.plan.Steps), header: h.icon + " " + h.title, footer: r.footer(s, true)}
	lead, notes := r.leadAndNotes(s, h, openIncidents(s), s.plan.Notes)
	details := r.details(s, s.Incidents, now)
	m.sections = []string{fit(maxSection, join(" ", mention, lead), acknowledgement(s, now))}
	m.sections = append(m.sections, r.steps(s, s.plan.Steps, maxMessage-m.size()-len(notes))...)
	m.sections = append(m.sections, notes)
	return m.with(details...)
}

// followUp tells what has become of stories that were already announced.
func (r renderer) followUp(due []reply, threaded bool, now time.Time) message {
	var mentions []string
	for _, one := range due {
		if one.urgent {
			mentions = append(mentions, one.mention)
		}
	}
	mention, only := spellMentions(mentions), due[0]
	switch {
	case len(due) > 1:
		return r.roundUp(due, mention)
	case only.reminder && !threaded: // With no first message above it, it must be enough to act on.
		m := r.first(only.story, join(" ", mention, only.prefix), now)
		m.summary = r.notification(mention, headlineOf(only.story).line(only.prefix), only.steps)
		return m
	}
	h := headlineOf(only.story)
	if only.afterGreen {
		h.title, h.lead = "One thing is left", code(only.Incidents[0].Deployment)+" needs a clean-up."
	}
	m := message{summary: r.notification(mention, h.line(only.prefix), only.steps)}
	if only.reminder || !threaded || only.told.Receipt.Digest {
		m.footer = r.footer(only.story, only.reminder)
	}
	lead, notes := r.leadAndNotes(only.story, h, only.news.joiners, only.notes)
	m.sections = []string{fit(maxSection, join(" ", mention, h.icon, only.prefix, "*"+h.title+".*", lead))}
	m.sections = append(m.sections, r.steps(only.story, only.steps, maxMessage-m.size()-len(notes))...)
	m.sections = append(m.sections, notes)
	if len(only.news.joiners) == 0 {
		return m
	}
	return m.with(r.details(only.story, only.news.joiners, now)...)
}

// line is the headline in one line.
func (h headline) line(prefix string) string { return join(" ", h.icon, prefix, h.title+".", h.lead) }

// notification is what a locked phone shows: the headline, and the start of the first step.
func (r renderer) notification(mention, line string, steps []advice.Step) string {
	return r.summary(mention, join(" ", line, nextStep(steps)))
}

// nextStep returns the first clause of the first step.
func nextStep(steps []advice.Step) string {
	if len(steps) == 0 {
		return ""
	}
	next := steps[0].Purpose
	for _, end := range []string{". ", ": ", " ("} {
		next, _, _ = strings.Cut(next, end)
	}
	return escape(strings.TrimSuffix(next, "."), maxName) + "."
}

// summary names the cluster, since one channel may hear of several.
func (r renderer) summary(mention, line string) string {
	return join(" ", mention, fit(maxSection-len(mention)-1, join(" ", line, labelled("Cluster ", code(r.config.Cluster)))))
}

// leadAndNotes puts a cause with the headline if the next step then still comes within maxLeadWords, and else after the steps.
func (r renderer) leadAndNotes(s *story, h headline, incidents []*incident.Incident, notes []string) (lead, rest string) {
	var causes, lines []string
	for _, i := range incidents {
		if c := why(i); c != "" && !slices.Contains(causes, c) {
			causes = append(causes, c)
		}
	}
	lead = h.lead
	opening := []string{h.title, h.lead, s.plan.Caution}
	if len(s.plan.Steps) > 0 {
		opening = append(opening, stepsHeading, s.plan.Steps[0].Purpose)
	}
	if len(causes) > 0 && len(strings.Fields(strings.Join(append(opening, causes[0]), " "))) < maxLeadWords-5 {
		lead, causes = lead+"\n"+causes[0], causes[1:]
	}
	for _, c := range causes {
		lines = append(lines, "*Why:* "+c)
	}
	for _, note := range notes {
		lines = append(lines, escape(note, maxCause))
	}
	return lead, fit(maxSection, lines...)
}

const stepsHeading = "*What to do*"

// steps returns a section for each. A command that cannot be shown whole is not shown at all.
func (r renderer) steps(s *story, steps []advice.Step, room int) []string {
	elsewhere := "\nThis command cannot be shown whole here. To print it: " + inlineCommand(r.reader.Command("incidents", cmp.Or(openID(s), "ID")))
	sections := make([]string, len(steps))
	for n, step := range steps {
		var number string
		if len(steps) > 1 {
			number = fmt.Sprintf("*%d.*", n+1)
		}
		sections[n] = join("\n", join(" ", number, stepSubject(s, step), escape(strings.TrimSuffix(step.Purpose, ".")+".", maxPurpose)), install(step.Install))
		if n == 0 {
			sections[n] = join("\n", stepsHeading, s.plan.Caution, sections[n])
		}
		room -= len(sections[n]) + len(elsewhere)
	}
	for n, step := range steps {
		switch block := codeBlock(step.Line); {
		case step.Line == "":
		case block == "" || len(block) >= min(room, maxSection-len(sections[n])):
			sections[n] += elsewhere
		default:
			sections[n] += "\n" + block
			room -= len(block) + 1
		}
	}
	if s.moreSteps > 0 && len(steps) > 0 {
		sections = append(sections, fmt.Sprintf("And %d more, for the incidents that this lists: %s", s.moreSteps, inlineCommand(r.reader.Command("incidents"))))
	}
	return sections
}

// stepSubject names the build that a step is for, if the plan is for several.
func stepSubject(s *story, step advice.Step) string {
	at := slices.IndexFunc(s.Builds, func(b incident.Build) bool { return b.BuildID == step.BuildID })
	if step.BuildID == "" || at < 0 {
		return ""
	}
	if image := s.Builds[at].Situation().Image; image != "" {
		return "Build " + code(step.BuildID) + ", image " + code(image) + ":"
	}
	return "Build " + code(step.BuildID) + ":"
}

func install(i *advice.Install) string {
	if i == nil {
		return ""
	}
	return labelled("It was ", join(", ", escape(i.Release, maxName), labelled("chart ", code(i.Chart)), labelled("image ", code(i.Image))))
}

func acknowledgement(s *story, now time.Time) string {
	ack := acknowledgementOf(s, now)
	if ack == nil {
		return ""
	}
	return "*Acknowledged* by " + code(ack.Author) + " until " + when(ack.Until) + ": " + escape(ack.Reason, 300)
}

// openID returns that of the story's worst open incident, or "".
func openID(s *story) string {
	for _, b := range s.Builds {
		if b.Open() && b.Unserved() && len(s.Problems) == 0 {
			return b.ID
		}
	}
	if open := openIncidents(s); len(open) > 0 {
		return open[0].ID
	}
	return ""
}

// footer names the incidents. The whole one also says where they are, and how to see and mute them.
func (r renderer) footer(s *story, whole bool) string {
	var ids []string
	for _, i := range s.Incidents {
		ids = append(ids, i.ID)
	}
	first := s.Incidents[0]
	parts := []string{"Incident " + few(codes(ids))}
	if !whole {
		return parts[0]
	}
	parts = append(parts, labelled("cluster ", code(r.config.Cluster)), labelled("Temporal namespace ", code(first.Namespace)))
	if first.Object != nil {
		parts = append(parts, escape(first.Object.Release, maxName))
	}
	if first.Deleted() && first.OpenedAt.Sub(first.Object.DeletedAt) > time.Minute {
		parts = append(parts, "deleted "+when(first.Object.DeletedAt))
	}
	parts = append(parts, "opened "+when(first.OpenedAt))
	id := openID(s)
	if id == "" || (s.ByBuild() && !s.NeedsPerson()) {
		return join(" · ", parts...)
	}
	worst := s.Incidents[slices.Index(ids, id)]
	var mute string
	if worst.Kind != incident.LimitNear {
		mute = "Mute reminders: " + inlineCommand(advice.MuteIncident(id, r.reader))
	}
	parts = append(parts, r.runbook(worst))
	return fit(maxSection, join(" · ", parts...), "More, with the query: "+inlineCommand(r.reader.Command("incidents", id)), mute)
}

func (r renderer) runbook(i *incident.Incident) string {
	section := i.Kind
	switch {
	case r.config.RunbookURL == "":
		return ""
	case i.Kind == incident.AtRisk && i.Halted(): // The headline says stranded, although no scan has yet.
		section = incident.VersionDeleted
	case i.Kind == incident.LimitReached:
		section = incident.LimitNear
	}
	return link(r.config.RunbookURL+"#"+strings.ToLower(string(section)), "Runbook")
}

// shown identifies what a story's first message should show, apart from its times and its samples.
func (r renderer) shown(s *story, inDigest bool, now time.Time) string {
	h := headlineOf(s)
	parts := []string{h.icon, h.title, h.lead}
	if !inDigest {
		parts = append(parts, acknowledgement(s, now), s.plan.Caution)
		parts = append(parts, s.plan.Notes...)
		for _, step := range s.plan.Steps {
			parts = append(parts, incident.Gist(step.Purpose), step.Line, install(step.Install))
		}
		for _, i := range s.Incidents {
			parts = append(parts, fmt.Sprint(i.Kind, i.Count, i.WorkerDeployments, i.Situation().Image))
		}
		for _, b := range s.Builds {
			parts = append(parts, stateOf(b))
		}
	}
	return incident.Hash(parts...)
}
