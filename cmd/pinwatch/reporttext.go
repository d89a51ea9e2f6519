package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
)

// printReportText writes a table of the findings, and then each in full. The
// caller's buffer keeps any error of writing.
func printReportText(w io.Writer, scans []scanned, to reader, runs func(*scanned, incident.Finding) runSource, clean string) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	heading := "KIND\tNAMESPACE\tDEPLOYMENT\tBUILD ID\tRUNS\tOLDEST WAIT\n"
	for _, s := range scans {
		for _, f := range s.Findings {
			fmt.Fprintf(table, "%s%s\t%s\t%s\t%s\t%s\t%s\n", heading, f.Kind, text.Terminal(f.Namespace), cmp.Or(text.Terminal(f.Deployment), "-"),
				buildText(f), countText(f), text.Since(f.WaitingSince))
			heading = ""
		}
	}
	_ = table.Flush()
	for i := range scans {
		for _, f := range scans[i].Findings {
			printFindingText(w, f, scans[i].advice(f, to), runs(&scans[i], f))
		}
	}
	for _, s := range scans {
		if s.Err == nil && len(s.Findings) == 0 {
			if heading == "" {
				fmt.Fprintln(w)
			}
			fmt.Fprintf(w, "%s in namespace %s at %s.\n", clean, text.Terminal(s.Target.Namespace), s.Target.Address)
			if len(s.notChecked) > 0 {
				fmt.Fprintf(w, "Not looked at: %s.\n", text.Terminal(strings.Join(s.notChecked, "; ")))
			}
		} else if s.ReplayUnchecked != "" {
			fmt.Fprintf(w, "\nNot looked at in namespace %s: %s.\n", text.Terminal(s.Target.Namespace), replayNotChecked(s.Scan))
		}
		printUnneededRevivals(w, s.unneeded)
	}
}

func buildText(f incident.Finding) string {
	if f.Kind == incident.QueueAtRisk || f.Kind == incident.ActivityAtRisk {
		return cmp.Or(text.Terminal(f.BuildID), "(all)")
	}
	return cmp.Or(text.Terminal(f.BuildID), "(unversioned)")
}

func countText(f incident.Finding) string {
	if f.UpperBound {
		return fmt.Sprintf("at most %d", f.Count)
	}
	return fmt.Sprint(f.Count)
}

func printFindingText(w io.Writer, f incident.Finding, plan advice.Plan, runs runSource) {
	name := f.Version.String()
	if f.BuildID == "" {
		name = cmp.Or(f.Deployment, "task queues of no deployment")
	}
	fmt.Fprintf(w, "\n%s: %s in namespace %s (%s)\n  %s\n", f.Kind, text.Terminal(name), text.Terminal(f.Namespace), f.ID, text.Terminal(f.Cause))

	const rowsPerFlush = 1000 // A table holds its rows until it is flushed.
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	var listed int64
	runs(func(run incident.Run) error {
		if listed == 0 {
			fmt.Fprint(table, "\n  WORKFLOW ID\tRUN ID\tTYPE\tSTARTED\tSTATE\n")
		}
		state := cmp.Or(string(run.State), "-")
		if run.State == incident.Blocked {
			state += " for " + text.Since(run.BlockedSince)
		}
		fmt.Fprintf(table, "  %s\t%s\t%s\t%s\t%s\n", text.Terminal(run.WorkflowID), text.Terminal(run.RunID),
			text.Terminal(run.WorkflowType), run.StartTime.Format(time.RFC3339), state)
		if listed++; listed%rowsPerFlush == 0 {
			return table.Flush()
		}
		return nil
	})
	_ = table.Flush()
	if more := f.Count - listed; more > 0 && !f.UpperBound {
		fmt.Fprintf(w, "  and %d more (--all lists every run)\n", more)
	}
	if schedules := f.Schedules(); len(schedules) > 0 {
		fmt.Fprintf(w, "\n  Schedules that may start nothing until these runs end: %s\n", text.Terminal(strings.Join(schedules, ", ")))
	}
	if f.Query != "" {
		fmt.Fprintf(w, "\n  Query: %s\n", text.Terminal(f.Query))
	}
	fmt.Fprintln(w)
	printAdvice(w, "  ", plan)
}

// printAdvice writes each command on a line of its own, ready to copy.
func printAdvice(w io.Writer, indent string, plan advice.Plan) {
	if plan.Say != "" {
		fmt.Fprintf(w, "%s%s\n", indent, text.Terminal(plan.Say))
	}
	for _, c := range plan.Commands {
		fmt.Fprintf(w, "%s# %s\n", indent, text.Terminal(c.Purpose))
		if c.Line != "" {
			fmt.Fprintf(w, "%s%s\n", indent, c.Line)
		}
	}
}
