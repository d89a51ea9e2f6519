package slack

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
)

const (
	shownRuns  = 6
	shownNames = 4
	maxCause   = 900
	// maxAdvice has room for the state of a lifeboat before the rest.
	maxAdvice = 1600
)

// renderer words the messages. It is pure.
type renderer struct {
	config config.Config
	// stateFlags are the flags that lead a printed command to the ledger.
	stateFlags []string
}

// first returns an incident's own message, as it should read now.
func (r renderer) first(i *incident.Incident, mention string, now time.Time) message {
	m := message{summary: r.summary(mention, r.headline(i)), header: icon(i) + " " + title(i), footer: r.footer(i)}
	if !i.Open() {
		m.sections = []string{fit(maxSection, resolution(i), "It was: "+happened(i), escape(i.Lifeboat.Detail, maxCause)), r.facts(i, now)}
		return m
	}
	// On a phone, what to do comes first.
	plan := r.advice(i)
	facts := r.facts(i, now)
	m.sections = []string{fit(maxSection, mention, happened(i), onActivities(i), escape(plan.Say, maxAdvice), acknowledgement(i, now))}
	m.sections = append(append(m.sections, r.steps(i, plan, maxMessage-m.size()-len(facts))...), facts)
	m.sections = append(m.sections, r.runs(i, min(maxSection, maxMessage-m.size())))
	return m
}

func (r renderer) advice(i *incident.Incident) advice.Plan {
	return advice.For(i.Finding, advice.Wording{StateFlags: r.stateFlags})
}

// summary is the text of a notification.
func (r renderer) summary(mention, line string) string {
	return join(" ", mention, fit(maxSummary, join(" ", line, labelled("in cluster ", code(r.config.Cluster)))))
}

func icon(i *incident.Incident) string {
	switch {
	case !i.Open():
		return "✅"
	case i.Halted() && !i.Lifeboat.NeedsNobody(), i.Kind == incident.InstallLost:
		return "🚨"
	}
	return "⚠️"
}

// title holds no text from outside.
func title(i *incident.Incident) string {
	what := "Incident"
	switch i.Kind {
	case incident.VersionDeleted:
		what = workflows(i) + " stranded on a deleted version"
	case incident.VersionUnserved:
		what = workflows(i) + " stranded on a version with no workers"
		if i.Workers == incident.WorkersBusy {
			what = workflows(i) + " on a version whose workers do not take their tasks"
		}
	case incident.ReplayFailing:
		what = workflows(i) + " failing replay"
	case incident.DeadRouting:
		what = "New work is routed to workers that are not there"
		if i.Workers == incident.WorkersBusy {
			what = "New work is routed to workers that do not take it"
		}
	case incident.AtRisk:
		what = atRiskTitle(i)
	case incident.TargetBlind:
		what = "A Temporal namespace cannot be scanned"
	case incident.LimitNear, incident.LimitReached:
		what = limitTitle(i)
	case incident.TeardownStuck:
		what = "A teardown is stuck"
	case incident.InstallLost:
		what = "An install was lost"
	case incident.Unwatched:
		what = "Worker deployments cannot be watched"
		if i.WorkerDeployments == 1 && i.Deployment != "" {
			what = "A worker deployment cannot be watched"
		}
	}
	if withLifeboat(i) && i.HandedOver() {
		what = workflows(i) + " handed to a lifeboat"
	} else if withLifeboat(i) && i.Halted() {
		what = workflows(i) + " waiting for a lifeboat"
	}
	if !i.Open() {
		return "Resolved: " + what
	}
	return what
}

func atRiskTitle(i *incident.Incident) string {
	switch {
	case i.Count == 0:
		return "No workflow is at risk any more"
	case i.Halted() && i.ForceDelete:
		return workflows(i) + " stranded by a force-delete"
	case i.Halted():
		return workflows(i) + " stranded: their workers were deleted"
	case i.Phase() == incident.Live || i.Phase() == incident.Gone:
		return workflows(i) + " at risk: the deployment was deleted"
	}
	return workflows(i) + " at risk: the deployment is being deleted"
}

func workflows(i *incident.Incident) string {
	if i.UpperBound {
		return "Up to " + text.Count(i.Count, "workflow")
	}
	return text.Count(i.Count, "workflow")
}

// headline says what and where, in one line.
func (r renderer) headline(i *incident.Incident) string {
	if o := i.Object; i.Kind == incident.Unwatched && o != nil {
		return title(i) + " · " + join(" ", escape(o.Kind, maxName), code(o.Path()))
	}
	return title(i) + " · " + join(" ", code(i.Deployment), code(i.BuildID), "in "+code(i.Namespace))
}

// onActivities warns of the one thing that the worker controller's force-delete can break.
func onActivities(i *incident.Incident) string {
	deletes := i.Kind == incident.VersionDeleted || (i.Kind == incident.AtRisk && i.ForceDelete)
	if deletes && i.Owner == incident.OwnerController && i.Count > 0 {
		return incident.ActivitiesCanEscape
	}
	return ""
}

func happened(i *incident.Incident) string {
	version := join(" of ", labelled("build ", code(i.BuildID)), code(i.Deployment))
	cause := labelled("\n", escape(i.Cause, maxCause))
	if i.Workers == incident.WorkersBusy {
		return "Tasks wait for the workers of " + cmp.Or(version, "no deployment") + "." + cause
	}
	if withLifeboat(i) {
		return "Open workflows are pinned to " + version + ", which is losing or has lost its own workers."
	}
	switch i.Kind {
	case incident.ReplayFailing:
		if i.BuildID == "" {
			version = "unversioned workers, in place of " + version
		}
		return "Workflow tasks keep failing on " + version + "." + cause
	case incident.VersionDeleted:
		return "Open workflows are pinned to " + version + ", which no longer exists. No worker will take their workflow tasks."
	case incident.VersionUnserved:
		return "Open workflows are pinned to " + version + ", and their tasks wait with no worker polling for them."
	case incident.DeadRouting:
		if i.BuildID == "" {
			return "New work waits on task queues" + labelled(" of ", version) + " that neither a version nor an unversioned worker serves. " + waitingAndLost(i)
		}
		return "New work goes to " + version + ", where nobody polls for it. " + waitingAndLost(i)
	case incident.AtRisk:
		switch by := cmp.Or(owners[i.Owner], "teardown"); {
		case i.Count == 0:
			return "The workflows that were pinned to " + version + " have ended or moved."
		case i.Halted() && i.ForceDelete:
			return "Open workflows are pinned to " + version + ", which the " + by + " force-deletes. No other worker will take their workflow tasks."
		case i.Halted():
			return "Open workflows are pinned to " + version + ". No other worker will take their tasks." + cause
		case !i.Phase().Terminating() && i.Phase() != "":
			return "Open workflows are pinned to " + version + ", which has workers again, or still."
		case i.ForceDelete:
			return "Open workflows are pinned to " + version + ", which the " + by + " will force-delete. Those that do not finish first will be stranded."
		}
		return "Open workflows are pinned to " + version + ", whose workers are being removed. Those that do not finish first will be stranded." + cause
	case incident.LimitNear, incident.LimitReached:
		return join(" ", labelled("In ", cmp.Or(version, code(i.Namespace)))+":", escape(i.Cause, maxCause))
	case incident.TargetBlind:
		return "Scans keep failing, so stranded workflows here would go unnoticed." + cause
	case incident.InstallLost:
		return version + " was installed while it was still being deleted, so that install does not last." + cause
	case incident.Unwatched:
		return "Workflows that a deletion strands here could go unnoticed." + cause
	case incident.TeardownStuck:
		if i.Deadlock && (i.Phase() == incident.Stalled || i.Phase() == incident.Gone) && i.Open() {
			return "The workers that held up the teardown of " + version + " have been stopped."
		}
		if i.Count > 0 {
			cause += "\nOpen and pinned to it: " + strings.ToLower(workflows(i)) + "."
		}
		return "The teardown of " + version + " needs a person." + cause
	}
	return cause
}

func waitingAndLost(i *incident.Incident) string {
	waiting := "Waiting now: " + text.Count(max(i.Count-i.Lost, int64(i.Blocked)), "workflow") + "."
	if i.Lost == 0 {
		return waiting
	}
	return waiting + " Timed out before a worker came: " + text.Count(i.Lost, "workflow") + "."
}

var owners = map[incident.Owner]string{incident.OwnerPinwatch: "pinwatch teardown", incident.OwnerController: "worker controller"}

func resolution(i *incident.Incident) string {
	return join(" ", "*Resolved* "+when(i.ResolvedAt)+", after "+span(i.ResolvedAt.Sub(i.OpenedAt))+".", allClear(i))
}

// allClear ends the "do not reinstall yet" of a deadlock, which is resolved when its object has gone.
func allClear(i *incident.Incident) string {
	if i.Open() || !i.Deadlock {
		return ""
	}
	return "The object is gone. " + escape(advice.OnReinstalling(i.Finding), maxCause)
}

func acknowledgement(i *incident.Incident, now time.Time) string {
	if !i.Acknowledged(now) {
		return ""
	}
	return "*Acknowledged* by " + code(i.Ack.Author) + " until " + when(i.Ack.Until) + ": " + escape(i.Ack.Reason, 300)
}

func (r renderer) facts(i *incident.Incident, now time.Time) string {
	lines := []string{
		labelled("*Cluster:* ", code(r.config.Cluster)),
		labelled("*Temporal:* ", join(" at ", code(i.Namespace), code(i.Address))),
	}
	if o := i.Object; o != nil {
		object := "*Kubernetes:* " + join(" ", escape(o.Kind, maxName), code(o.Path()))
		if !o.DeletedAt.IsZero() {
			object += ", deleted " + when(o.DeletedAt)
		}
		lines = append(lines, object, labelled("*Installed by:* ", code(o.Release)))
	}
	lines = append(lines, labelled("*Types:* ", types(i)))
	if i.Open() && i.Halted() {
		var schedules []string
		for _, id := range i.Schedules() {
			schedules = append(schedules, code(id))
		}
		if len(schedules) > 0 && r.config.Slack.HideWorkflowIDs { // A Schedule's ID is usually part of its workflows'.
			schedules = []string{text.Count(len(schedules), "Schedule")}
		}
		lines = append(lines, labelled("*Schedules that may skip every firing meanwhile:* ", few(schedules)))
	}
	if i.Open() {
		var queues []string
		for _, q := range i.Queues {
			queues = append(queues, code(q.Name)+" ("+escape(string(q.Type), maxName)+")")
		}
		lines = append(lines, labelled("*Blocked now:* ", blocked(i, now)), labelled("*Nobody polls:* ", few(queues)))
	}
	return fit(maxSection, lines...)
}

// types counts the sample's workflow types, commonest first.
func types(i *incident.Incident) string {
	counts := map[string]int{}
	for _, run := range i.Runs {
		if run.WorkflowType != "" {
			counts[run.WorkflowType]++
		}
	}
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	for n, name := range names {
		names[n] = fmt.Sprintf("%d × %s", counts[name], code(name))
	}
	if len(names) > 0 && int64(len(i.Runs)) < i.Count {
		return fmt.Sprintf("%s, in a sample of %d", few(names), len(i.Runs))
	}
	return few(names)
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

// runs shows the query and as much of the sample as fits, blocked runs first.
func (r renderer) runs(i *incident.Incident, room int) string {
	var lines []string
	if i.Query != "" {
		lines = append(lines, cmp.Or(link(r.queryURL(i.Target, i.Query), "Open them all in the Temporal UI"), codeBlock(i.Query)))
	}
	sample := slices.Clone(i.Runs)
	rank := map[incident.RunState]int{incident.Blocked: -1}
	slices.SortStableFunc(sample, func(a, b incident.Run) int { return rank[a.State] - rank[b.State] })
	for _, run := range sample[:min(len(sample), shownRuns)] {
		// A run ID says nothing of the customer, and finds a run whose workflow ID is too long for a link.
		name := code(run.RunID)
		byRunID := r.queryURL(i.Target, `RunId="`+run.RunID+`"`)
		var direct string
		if !r.config.Slack.HideWorkflowIDs {
			name, direct = code(run.WorkflowID), r.runURL(i.Target, run)
		}
		lines = append(lines, "• "+join(" · ", cmp.Or(link(direct, name), link(byRunID, name), name), code(run.WorkflowType), string(run.State), labelled("holds ", code(run.BuildID))))
	}
	const heading = "*Workflows*\n"
	return labelled(heading, fit(room-len(heading), lines...))
}

// steps returns a section for each command. One that cannot be shown whole is not shown at all.
func (r renderer) steps(i *incident.Incident, plan advice.Plan, room int) []string {
	const maxSteps = 6
	commands := plan.Commands[:min(len(plan.Commands), maxSteps)]
	elsewhere := "\nThis command cannot be shown whole here. To print it: " + inlineCommand(advice.ShowIncident(i.ID, r.stateFlags))
	sections := make([]string, len(commands))
	for n, command := range commands {
		sections[n] = fmt.Sprintf("*%d.* %s", n+1, escape(command.Purpose, 300))
		if n == 0 {
			sections[n] = "*What to do, safest first*\n" + sections[n]
		}
		room -= len(sections[n]) + len(elsewhere)
	}
	for n, command := range commands {
		switch block := codeBlock(command.Line); {
		case command.Line == "":
		case block == "" || len(block) >= min(room, maxSection-len(sections[n])):
			sections[n] += elsewhere
		default:
			sections[n] += "\n" + block
			room -= len(block) + 1
		}
	}
	return sections
}

func (r renderer) footer(i *incident.Incident) string {
	kind, section := escape(string(i.Kind), maxName), i.Kind
	if i.Kind == incident.AtRisk && i.Halted() { // The headline says stranded, although no scan has yet.
		kind, section = "", incident.VersionDeleted
	}
	if i.Kind == incident.LimitReached {
		section = incident.LimitNear
	}
	var runbook, ack string
	if r.config.RunbookURL != "" {
		runbook = link(r.config.RunbookURL+"#"+strings.ToLower(string(section)), "Runbook")
	}
	if i.Open() && i.Kind != incident.LimitNear {
		ack = "mute reminders: " + inlineCommand(advice.MuteIncident(i.ID, r.stateFlags))
	}
	return join(" · ", "Incident "+code(i.ID), kind, "opened "+when(i.OpenedAt), runbook, ack)
}

func inlineCommand(line string) string { return "`" + escaper.Replace(line) + "`" }

// workflowsURL returns the UI's list of a target's workflows, or "" if the UI is not known.
func (r renderer) workflowsURL(target incident.Target) string {
	var base string
	for _, t := range r.config.Targets {
		if t.Address == target.Address && t.UIURL != "" && (base == "" || slices.Contains(t.Namespaces, target.Namespace)) {
			base = t.UIURL
		}
	}
	host, _, _ := strings.Cut(target.Address, ":")
	if base == "" && (strings.HasSuffix(host, ".tmprl.cloud") || strings.HasSuffix(host, ".api.temporal.io")) {
		base = "https://cloud.temporal.io"
	}
	if base == "" {
		return ""
	}
	return strings.TrimRight(base, "/") + "/namespaces/" + url.PathEscape(target.Namespace) + "/workflows"
}

func (r renderer) queryURL(target incident.Target, query string) string {
	if list := r.workflowsURL(target); list != "" {
		return list + "?query=" + strings.ReplaceAll(url.QueryEscape(query), "+", "%20")
	}
	return ""
}

func (r renderer) runURL(target incident.Target, run incident.Run) string {
	const maxID = 200
	id := url.PathEscape(run.WorkflowID)
	// A browser takes "." and ".." for steps in the path.
	if list := r.workflowsURL(target); list != "" && len(id) <= maxID && strings.Trim(id, ".") != "" {
		return list + "/" + id + "/" + url.PathEscape(run.RunID) + "/history"
	}
	return ""
}
