package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/rescue"
	"github.com/pinwatch/pinwatch/internal/text"
)

type rescueJSON struct {
	Method string `json:"method"`
	incident.Target
	incident.Version
	ToDeployment string `json:"to_deployment,omitempty"`
	ToBuildID    string `json:"to_build_id,omitempty"`
	// Applied is false for a plan.
	Applied  bool                   `json:"applied"`
	Routes   []rescue.Route         `json:"routes"`
	Notes    []string               `json:"notes"`
	Runs     []*rescue.Entry        `json:"runs"`
	Outcomes map[rescue.Outcome]int `json:"outcomes,omitempty"`
	Error    string                 `json:"error,omitempty"`
}

func newRescueJSON(target incident.Target, plan *rescue.Plan, applied bool, failure error) rescueJSON {
	document := rescueJSON{
		Method: plan.Method(), Target: target, Version: plan.From, Applied: applied,
		ToDeployment: plan.To.Version.Deployment, ToBuildID: plan.To.Version.BuildID,
		Routes: append([]rescue.Route{}, plan.Routes...), Notes: append([]string{}, plan.Notes...), Runs: append([]*rescue.Entry{}, plan.Entries...),
	}
	if applied {
		document.Outcomes = countOutcomes(plan)
	}
	if failure != nil {
		document.Error = failure.Error()
	}
	return document
}

func countOutcomes(plan *rescue.Plan) map[rescue.Outcome]int {
	counts := map[rescue.Outcome]int{rescue.Resumed: 0, rescue.StillWaiting: 0, rescue.Closed: 0, rescue.Failed: 0, rescue.Untouched: 0}
	for _, e := range plan.Entries {
		counts[e.Outcome]++
	}
	return counts
}

func printPlan(stdout io.Writer, plan *rescue.Plan, acts bool) error {
	const shown = 20
	w := bufio.NewWriter(stdout)
	from := text.Terminal(plan.From.String())
	earlier := 0
	for _, e := range plan.Entries {
		if e.MovedEarlier {
			earlier++
		}
	}
	switch fresh := len(plan.Entries) - earlier; {
	case len(plan.Entries) == 0 && (plan.Query != "" || len(plan.WorkflowIDs) > 0):
		fmt.Fprintf(w, "Nothing to do: none of the open runs pinned to %s is selected.\n", from)
	case len(plan.Entries) == 0:
		fmt.Fprintf(w, "Nothing to do: no open run is pinned to %s.\n", from)
	case fresh == 0:
		fmt.Fprintf(w, "Plan: no run is left to move from %s.\n", from)
	case plan.Method() == "move":
		fmt.Fprintf(w, "Plan: move %s from %s to %s.\n", text.Count(fresh, "run"), from, text.Terminal(plan.To.Version.String()))
	default:
		fmt.Fprintf(w, "Plan: hand %s from %s to the workers that get new work.\n", text.Count(fresh, "run"), from)
	}
	if earlier > 0 {
		fmt.Fprintf(w, "An earlier rescue left its override on %s. It is cleared from those that have resumed.\n", text.Count(earlier, "run"))
	}
	for _, r := range plan.Routes {
		fmt.Fprintf(w, "  %s queue %s goes to %s (pollers: %d)\n", r.Type, text.Terminal(r.Name), text.Terminal(r.Workers()), r.Pollers)
	}
	for _, note := range plan.Notes {
		fmt.Fprintln(w, text.Terminal(note))
	}
	if !acts && len(plan.Entries) > 0 {
		table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		fmt.Fprint(table, "\nWORKFLOW ID\tRUN ID\tTYPE\tSTATE\n")
		for _, e := range plan.Entries[:min(len(plan.Entries), shown)] {
			state := cmp.Or(string(e.State), "-")
			if e.InheritedFrom != "" {
				state = "heir of " + text.Terminal(e.InheritedFrom)
			} else if e.MovedEarlier {
				state = "moved earlier"
			}
			if e.Canary {
				state += " (canary)"
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", text.Terminal(e.WorkflowID), text.Terminal(e.RunID), text.Terminal(e.WorkflowType), state)
		}
		_ = table.Flush()
		if more := len(plan.Entries) - shown; more > 0 {
			fmt.Fprintf(w, "and %d more (-o json lists every run)\n", more)
		}
		fmt.Fprintln(w, "\nNothing was changed. Add --yes to carry this out.")
	}
	return w.Flush()
}

func printOutcomes(stdout io.Writer, plan *rescue.Plan) error {
	w := bufio.NewWriter(stdout)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\nWORKFLOW ID\tRUN ID\tOUTCOME\tOVERRIDE\tDETAIL\n")
	keep := 0
	for _, e := range plan.Entries {
		override := "-"
		if e.OneTime {
			override = "one-time"
		} else if e.KeepsOverride {
			override = "kept"
			keep++
		} else if e.Outcome == rescue.Resumed {
			override = "cleared"
		}
		// The runs that a stopped rescue never reached are only counted.
		if e.Outcome != rescue.Untouched || e.Detail != "" || e.KeepsOverride {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", text.Terminal(e.WorkflowID), text.Terminal(e.RunID), e.Outcome, override, cmp.Or(text.Terminal(e.Detail), "-"))
		}
	}
	_ = table.Flush()
	n := countOutcomes(plan)
	fmt.Fprintf(w, "\n%d resumed, %d moved and still waiting, %d closed meanwhile, %d failed, %d untouched.\n",
		n[rescue.Resumed], n[rescue.StillWaiting], n[rescue.Closed], n[rescue.Failed], n[rescue.Untouched])
	if keep > 0 {
		fmt.Fprintf(w, "The override stays on %s. Run this command again after they have resumed, to clear it from them and from their children and successors.\n", text.Count(keep, "run"))
	}
	return w.Flush()
}
