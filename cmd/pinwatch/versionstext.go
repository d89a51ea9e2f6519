package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/inventory"
	"github.com/pinwatch/pinwatch/internal/text"
)

// unknownCell stands for what could not be learnt, where a dash would read as none.
const unknownCell = "?"

// printVersionsText leaves any error of writing in the caller's buffer.
func printVersionsText(w io.Writer, r *versionsReport, inventories []inventory.Inventory, oneDeployment bool) {
	printVersionTable(w, r)
	for _, taken := range inventories {
		if taken.Err == nil && len(taken.Versions) == 0 && !oneDeployment {
			fmt.Fprintf(w, "No worker versions in namespace %s at %s.\n", text.Terminal(taken.Target.Namespace), taken.Target.Address)
		}
	}
	for _, v := range r.Versions {
		if v.HeldBy != nil {
			printHolders(w, v)
		}
	}
	for _, f := range r.Warnings {
		name := strings.Trim(f.Version.String(), ":")
		fmt.Fprintf(w, "\n%s: %s\n  %s\n", f.Kind, text.Terminal(strings.TrimSpace(name+" in namespace "+f.Namespace)), text.Terminal(f.Cause))
		printAdvice(w, "  ", f.Plan)
	}
	printOverrides(w, r.Overrides)
	if r.OverridesSampled && r.Complete {
		fmt.Fprintln(w, "\nOnly a sample of the runs was searched for overrides that a rescue left.")
	}
	if slices.ContainsFunc(r.Versions, func(v inventory.Version) bool {
		return v.Status == inventory.Deleted && v.Held() && v.Workers == inventory.None
	}) {
		fmt.Fprintln(w, "\nThe runs of a deleted version are stranded: pinwatch scan says how to get them running.")
	}
	if !oneDeployment && slices.ContainsFunc(r.Versions, inventory.Version.Held) {
		fmt.Fprintln(w, "\nAdd --deployment-name to see what holds each version open.")
	}
}

func printVersionTable(w io.Writer, r *versionsReport) {
	if len(r.Versions) == 0 {
		return
	}
	type key struct{ namespace, deployment string }
	used := map[key]string{}
	for _, d := range r.Deployments {
		used[key{d.Namespace, d.Name}] = fmt.Sprintf("%d/%d", d.Versions, d.Limit)
	}
	heading := []string{"NAMESPACE", "DEPLOYMENT", "VERSIONS", "BUILD ID", "STATUS", "DRAINING FOR", "PINNED", "OLDEST", "WORKERS"}
	if slices.ContainsFunc(r.Versions, func(v inventory.Version) bool { return v.KeptTemplate != nil }) {
		heading = append(heading, "TEMPLATE")
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	printRow(table, heading...)
	for _, v := range r.Versions {
		pinned, oldest, draining, template := unknownCell, text.Since(v.OldestStartTime), "", unknownCell
		if v.Pinned != nil {
			pinned = countText(incident.Finding{Count: *v.Pinned, UpperBound: v.UpperBound})
		}
		if v.OldestStartTime.IsZero() && (v.Pinned == nil || v.Held()) {
			oldest = unknownCell
		}
		if v.Status == inventory.Draining || v.Held() {
			draining = text.Since(v.DrainingSince)
		}
		if v.KeptTemplate != nil {
			template = map[bool]string{true: "kept", false: "none"}[*v.KeptTemplate]
		}
		printRow(table, []string{
			v.Namespace, v.Deployment, used[key{v.Namespace, v.Deployment}], v.BuildID, string(v.Status), draining, pinned, oldest,
			cmp.Or(string(v.Workers), unknownCell), template,
		}[:len(heading)]...)
	}
	_ = table.Flush()
}

func printHolders(w io.Writer, v inventory.Version) {
	h := v.HeldBy
	fmt.Fprintf(w, "\n%s in namespace %s is held open by %s\n", text.Terminal(v.Version.String()), text.Terminal(v.Namespace), text.Count(*v.Pinned, "run"))
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	var types []string
	for _, t := range h.Types {
		types = append(types, fmt.Sprintf("%s %d", t.Type, t.Count))
	}
	if h.OtherTypes > 0 {
		types = append(types, fmt.Sprintf("others %d", h.OtherTypes))
	}
	printRow(table, "  Workflow types", text.SomeOf(types, 0))
	if h.StartedSinceDraining > 0 {
		printRow(table, "  Still arriving", text.Count(h.StartedSinceDraining, "run")+" started after it stopped getting new work: children, continuations or overrides")
	}
	sample := ""
	if h.Sampled {
		sample = fmt.Sprintf(" (sample: the %d oldest and newest)", h.Described)
	}
	if h.Described > 0 {
		printRow(table, "  Timeouts", timeoutsText(h)+sample)
	}
	if len(h.Chains) > 0 {
		printRow(table, "  Continue-as-new", fmt.Sprintf("%s, never leaving the version: %s%s", text.Count(len(h.Chains), "chain"), text.SomeOf(h.Chains, 0), sample))
	}
	_ = table.Flush()

	if len(h.Oldest) > 0 {
		fmt.Fprint(table, "\n  OLDEST RUNS\tTYPE\tAGE\tTIMES OUT\tWAITS FOR\n")
	}
	for _, run := range h.Oldest {
		const shown = 3
		var waits []string
		for _, wait := range run.WaitsFor[:min(len(run.WaitsFor), shown)] {
			waits = append(waits, waitText(wait))
		}
		id, timeout := "  "+run.WorkflowID, "never"
		if run.Overridden {
			id += " (override)"
		}
		if !run.TimesOut.IsZero() {
			timeout = "in " + text.Until(run.TimesOut)
		}
		printRow(table, id, run.WorkflowType, text.Since(run.StartTime), timeout, text.SomeOf(waits, len(run.WaitsFor)))
	}
	_ = table.Flush()
}

func timeoutsText(h *inventory.Holders) string {
	switch {
	case h.TimesOutBy.IsZero():
		return "none, so nothing ends these runs but their own code"
	case h.NoTimeout > 0:
		return fmt.Sprintf("none for %s; the last of the others is at %s", text.Count(h.NoTimeout, "run"), timeText(h.TimesOutBy))
	}
	return "the last is at " + timeText(h.TimesOutBy) + ", unless a run continues as new or starts a child"
}

func timeText(t time.Time) string {
	return fmt.Sprintf("%s (in %s)", t.UTC().Format(time.RFC3339), text.Until(t))
}

func waitText(w inventory.Wait) string {
	state := w.State
	if w.Attempt > 1 {
		state += fmt.Sprintf(", attempt %d", w.Attempt)
	}
	switch w.Kind {
	case inventory.Unpause:
		return "being unpaused"
	case inventory.Start:
		return "its start at " + timeText(w.At)
	case inventory.WorkflowTask:
		return "a workflow task (" + state + ")"
	case inventory.Activity:
		return "activity " + w.Name + " (" + state + ")"
	case inventory.Child:
		return "child " + w.Name
	case inventory.NexusOperation:
		return "Nexus operation " + w.Name
	case inventory.Timer:
		return "a timer at " + timeText(w.At)
	case inventory.SignalOrOldTimer:
		return "a signal, an update, or a timer from early in its long history"
	default:
		return "a signal or an update"
	}
}
