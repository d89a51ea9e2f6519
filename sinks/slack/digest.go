package slack

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/text"
)

// affected counts the runs of a story's open incidents.
func affected(s *story) (total int64) {
	for _, i := range s.Incidents {
		if i.Open() && !i.Kind.AboutLimit() && !i.Kind.AboutDeletion() {
			total += i.Count
		}
	}
	return total
}

// digest returns one message for many stories, the largest open ones first.
func (r renderer) digest(stories []*story, mention string) message {
	weight := func(s *story) int64 {
		if !s.Open() {
			return -1
		}
		return affected(s)
	}
	stories = slices.Clone(stories)
	slices.SortStableFunc(stories, func(a, b *story) int { return cmp.Compare(weight(b), weight(a)) })
	var incidents, open int
	var total int64
	green := true
	lines := make([]string, len(stories))
	for n, s := range stories {
		lines[n] = join(" ", headlineOf(s).line(""), nextStep(s.plan.Steps))
		incidents, open, total = incidents+len(s.Incidents), open+len(openIncidents(s)), total+affected(s)
		green = green && s.green()
	}
	var header string
	switch counted := text.Count(incidents, "incident"); {
	case open > 0:
		header = fmt.Sprintf("🚨 %s at once: %d open", counted, open)
	case green:
		header = "✅ Resolved: " + counted
	default:
		header = "ℹ️ Resolved: " + counted
	}
	if total > 0 { // Where pinwatch cannot look, the number is unknown and not zero.
		header += ", affecting " + text.Count(total, "workflow")
	}
	return r.list(header, mention, stories, lines)
}

// roundUp returns one reply for many stories.
func (r renderer) roundUp(due []reply, mention string) message {
	var incidents int
	stories, lines := make([]*story, len(due)), make([]string, len(due))
	for n, one := range due {
		stories[n], lines[n] = one.story, join(" ", headlineOf(one.story).line(one.prefix), nextStep(one.steps))
		for _, step := range one.steps {
			lines[n] = join("\n", lines[n], fit(maxSection/4, install(step.Install), cleanUp(step)))
		}
		incidents += len(one.Incidents)
	}
	return r.list("News of "+text.Count(incidents, "incident"), mention, stories, lines)
}

// cleanUp returns the one command that `pinwatch incidents` lacks, since its incident has resolved.
func cleanUp(step advice.Step) string {
	if step.Key != advice.StepDeleteRevived {
		return ""
	}
	return codeBlock(step.Line)
}

// list shows as many lines as a phone can bear, and says where the rest are.
func (r renderer) list(header, mention string, stories []*story, lines []string) message {
	const maxLines = 20
	m := message{summary: r.summary(mention, header+"."), header: header, sections: []string{mention}}
	m.footer = join(" · ", labelled("Cluster ", code(r.config.Cluster)),
		"workflows and recovery commands: "+inlineCommand(r.reader.Command("incidents", "ID")), link(r.config.RunbookURL, "Runbook"))
	for n, line := range lines {
		line = fit(maxSection, line, r.footer(stories[n], false))
		if n == maxLines || m.size()+len(line) > maxMessage-maxName {
			m.sections = append(m.sections, fmt.Sprintf("and %d more: %s", len(lines)-n, inlineCommand(r.reader.Command("incidents"))))
			break
		}
		m.sections = append(m.sections, line)
	}
	return m
}
