package slack

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
)

// followUp returns the message that tells what has become of incidents that
// were already announced: news if there is any, and else a reminder.
func (r renderer) followUp(incidents []*incident.Incident, mention string, now time.Time) message {
	lines := make([]string, len(incidents))
	for n, i := range incidents {
		if lines[n] = icon(i) + " " + join(" ", development(i, now), r.headline(i)); !i.Open() && onlyLifeboatNews(i) {
			lines[n] = afterResolution(i, now)
		}
	}
	if len(incidents) == 1 {
		i := incidents[0]
		m := message{summary: r.summary(mention, lines[0]), sections: []string{fit(maxSection, join(" ", mention, lines[0]), allClear(i))}, footer: r.footer(i)}
		onlyRetired := onlyLifeboatNews(i) && i.Lifeboat.State == incident.LifeboatRetired
		if i.Open() && len(i.News(name)) > 0 && !onlyRetired {
			plan := r.advice(i)
			m.sections = append(m.sections, escape(plan.Say, maxAdvice))
			m.sections = append(m.sections, r.steps(i, plan, maxMessage-m.size())...)
		} else if i.Lifeboat.State != "" {
			m.sections = append(m.sections, escape(i.Lifeboat.Detail, maxCause))
		}
		return m
	}
	return r.list("News of "+text.Count(len(incidents), "incident"), mention, incidents, lines)
}

var progress = map[incident.Phase]string{
	incident.Deleting:   "*Its deletion is under way; do not reinstall yet:*",
	incident.Deadlocked: "*The deletion will not end by itself; do not reinstall yet:*",
	incident.Stalled:    "*The workers are gone; do not reinstall yet:*",
	incident.Gone:       "*It is now safe to reinstall:*",
	incident.Live:       "*It has been installed again:*",
}

func development(i *incident.Incident, now time.Time) string {
	news := i.News(name)
	switch {
	case onlyLifeboatNews(i):
		return lifeboatNews[news[len(news)-1].Lifeboat]
	case !i.Open():
		return "After " + span(i.ResolvedAt.Sub(i.OpenedAt)) + ":"
	case len(news) == 0:
		return "*Still open* after " + span(now.Sub(i.OpenedAt)) + ":"
	case slices.ContainsFunc(news, func(r incident.Revision) bool { return r.Change.Opens() }):
		return "*Resolved, and open again:*"
	}
	news = slices.DeleteFunc(news, aboutLifeboat)
	switch {
	case news[len(news)-1].Change == incident.Progressed && i.Phase() == incident.Gone && i.AwaitsSiblings():
		return "*The object is gone, but not its whole release; do not reinstall yet:*"
	case news[len(news)-1].Change == incident.Progressed:
		return progress[i.Phase()]
	case news[len(news)-1].Change == incident.Grew:
		return "*The count has at least doubled:*"
	}
	return "*It has got worse:*"
}

// digest returns one message for many incidents, the largest open ones first.
func (r renderer) digest(incidents []*incident.Incident, mention string) message {
	weight := func(i *incident.Incident) int64 {
		if !i.Open() {
			return -1
		}
		return i.Count
	}
	incidents = slices.Clone(incidents)
	slices.SortStableFunc(incidents, func(a, b *incident.Incident) int { return cmp.Compare(weight(b), weight(a)) })
	var open int
	var affected int64
	lines := make([]string, len(incidents))
	for n, i := range incidents {
		lines[n] = icon(i) + " " + r.headline(i)
		if i.Open() {
			open++
		}
		if i.Open() && !i.Kind.AboutLimit() {
			affected += i.Count
		}
	}
	header := "✅ Resolved: " + text.Count(len(incidents), "incident")
	if open > 0 {
		header = fmt.Sprintf("🚨 %s at once: %d open", text.Count(len(incidents), "incident"), open)
	}
	if affected > 0 { // Where pinwatch cannot look, the number is unknown and not zero.
		header += ", affecting " + text.Count(affected, "workflow")
	}
	return r.list(header, mention, incidents, lines)
}

// list shows as many lines as a phone can bear, and says where the rest are.
func (r renderer) list(header, mention string, incidents []*incident.Incident, lines []string) message {
	const maxLines = 20
	m := message{summary: r.summary(mention, header), header: header, sections: []string{mention}}
	m.footer = join(" · ", labelled("Cluster ", code(r.config.Cluster)),
		"workflows and recovery commands: "+inlineCommand(advice.ShowIncident("ID", r.stateFlags)), link(r.config.RunbookURL, "Runbook"))
	for n, line := range lines {
		line += " · incident " + code(incidents[n].ID)
		if n == maxLines || m.size()+len(line) > maxMessage-maxName {
			m.sections = append(m.sections, fmt.Sprintf("and %d more: %s", len(lines)-n, inlineCommand(advice.ListIncidents(r.stateFlags))))
			break
		}
		m.sections = append(m.sections, line)
	}
	return m
}
