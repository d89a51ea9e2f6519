package slack

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
)

const (
	shownBuilds = 5
	shownRuns   = 6
	shownNames  = 4
)

// details returns a section for each of some of a story's incidents: those that need help first, and then the largest.
func (r renderer) details(s *story, incidents []*incident.Incident, now time.Time) (sections []string) {
	builds := slices.DeleteFunc(slices.Clone(s.Builds), func(b incident.Build) bool { return !slices.Contains(incidents, b.Incident) })
	more := len(builds) - shownBuilds
	if more > 0 {
		weight := func(b incident.Build) int64 {
			if b.Unserved() {
				return b.Count
			}
			return 0
		}
		slices.SortStableFunc(builds, func(a, b incident.Build) int { return cmp.Compare(weight(b), weight(a)) })
		builds = builds[:shownBuilds]
	}
	runs := shownRuns
	if len(s.Incidents) > 1 {
		runs /= 2
	}
	for _, b := range builds {
		cluster := b.Situation()
		line := join(" · ", "*Build* "+code(b.BuildID), text.Count(b.Count, "workflow")+" "+stateOf(b), code(cluster.Image), labelled("chart ", code(cluster.Chart)))
		lines := []string{line}
		if b.State != incident.BuildEnded {
			lines = append(lines, r.sample(b.Incident, runs))
		}
		if b.Open() && b.State == incident.BuildStranded {
			lines = append(lines, r.facts(s, b.Incident, now)...)
		}
		sections = append(sections, fit(maxSection, lines...))
	}
	if more > 0 {
		sections = append(sections, fmt.Sprintf("and %s: %s", text.Count(more, "more build"), inlineCommand(r.reader.Command("incidents"))))
	}
	for _, i := range s.Problems {
		if slices.Contains(incidents, i) {
			sections = append(sections, fit(maxSection, append([]string{problemLine(i), r.sample(i, runs)}, r.facts(s, i, now)...)...))
		}
	}
	return sections
}

// stateOf is a build's state, and who has its runs if that is not its own workers.
func stateOf(b incident.Build) string {
	switch {
	case b.State == incident.BuildEnded:
		return "ended or moved"
	case b.State == incident.BuildStarting && b.Lifeboat.Exists():
		return "waiting for their lifeboat to start"
	case b.State == incident.BuildStarting:
		return "waiting for their workers to start"
	case b.State == incident.BuildServed && b.Lifeboat.UnderWay():
		return "served by a lifeboat"
	case b.State == incident.BuildServed && len(b.Situation().Revived) > 0:
		return "served by a revived Deployment"
	case b.Lifeboat.State == incident.LifeboatStandby:
		return string(b.State) + ", with a lifeboat standing by"
	}
	return string(b.State)
}

func problemLine(i *incident.Incident) string {
	switch i.Kind {
	case incident.DeadRouting:
		waiting := "*New work* · " + text.Count(max(i.Count-i.Lost, int64(i.Blocked)), "workflow") + " waiting"
		if i.Lost > 0 {
			waiting += " · Timed out before a worker came: " + text.Count(i.Lost, "workflow")
		}
		return waiting
	case incident.ReplayFailing:
		return "*Failing replay* · " + text.Count(i.Count, "workflow")
	}
	return ""
}

// facts are those that help to find the cause. A deletion's is known.
func (r renderer) facts(s *story, i *incident.Incident, now time.Time) []string {
	var schedules, queues []string
	if i.Halted() {
		schedules = codes(i.Schedules())
	}
	if len(schedules) > 0 && r.config.Slack.HideWorkflowIDs { // A Schedule's ID is usually part of its workflows'.
		schedules = []string{text.Count(len(schedules), "Schedule")}
	}
	lines := []string{labelled("*Schedules that may skip every firing meanwhile:* ", few(schedules))}
	if s.Stage != "" {
		return lines
	}
	for _, q := range i.Queues {
		queues = append(queues, code(q.Name)+" ("+escape(string(q.Type), maxName)+")")
	}
	return append(lines, labelled("*Blocked now:* ", blocked(i, now)), labelled("*Nobody polls:* ", few(queues)))
}

// sample names some of the runs, blocked ones first, and their types. The query is behind the link to them all.
func (r renderer) sample(i *incident.Incident, shown int) string {
	sample := slices.Clone(i.Runs)
	rank := map[incident.RunState]int{incident.Blocked: -1}
	slices.SortStableFunc(sample, func(a, b incident.Run) int { return rank[a.State] - rank[b.State] })
	var all string
	if i.Query != "" {
		all = link(r.queryURL(i.Target, i.Query), "all in the Temporal UI")
	}
	rest := join(" · ", types(i), all)
	var names []string
	room := maxSection/2 + maxSection/4 - len(rest)
	for _, run := range sample[:min(len(sample), shown)] {
		// A run ID says nothing of the customer, and finds a run whose workflow ID is too long for a link.
		name := code(run.RunID)
		byRunID := r.queryURL(i.Target, `RunId="`+run.RunID+`"`)
		var direct string
		if !r.config.Slack.HideWorkflowIDs {
			name, direct = code(run.WorkflowID), r.runURL(i.Target, run)
		}
		name = join(" ", cmp.Or(link(direct, name), link(byRunID, name), name), labelled("holds ", code(run.BuildID)))
		if len(name) < room {
			names, room = append(names, name), room-len(name)-len(", ")
		}
	}
	return join(" · ", strings.Join(names, ", "), rest)
}

// types names the sample's workflow types, commonest first.
func types(i *incident.Incident) string {
	counts := map[string]int{}
	for _, run := range i.Runs {
		if run.WorkflowType != "" {
			counts[run.WorkflowType]++
		}
	}
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	return labelled("type ", few(codes(names)))
}

func codes(names []string) []string {
	shown := make([]string, len(names))
	for n, name := range names {
		shown[n] = code(name)
	}
	return shown
}

// blocked says nothing of runs that were never described.
func blocked(i *incident.Incident, now time.Time) string {
	described := 0
	for _, run := range i.Runs {
		if run.State != "" && run.State != incident.Lost {
			described++
		}
	}
	var count, wait string
	if described > 0 {
		count = fmt.Sprintf("%d of %d", i.Blocked, described)
		if int64(described) < i.Count-i.Lost {
			count += " sampled"
		}
		if i.Blocked < described {
			count += "; the others block at their next event"
		}
	}
	if !i.WaitingSince.IsZero() {
		wait = "the oldest task has waited " + span(now.Sub(i.WaitingSince))
	}
	return join("; ", count, wait)
}

func few(items []string) string {
	if len(items) > shownNames {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:shownNames], ", "), len(items)-shownNames)
	}
	return strings.Join(items, ", ")
}
