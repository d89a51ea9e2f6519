package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/text"
	"github.com/pinwatch/pinwatch/internal/tracker"
)

// incidentView is an incident as it is printed, without the daemon's bookkeeping.
type incidentView struct {
	incident.Finding
	// Status is open, acknowledged or resolved.
	Status     string              `json:"status"`
	Revision   int                 `json:"revision"`
	OpenedAt   time.Time           `json:"opened_at"`
	ResolvedAt time.Time           `json:"resolved_at,omitzero"`
	Ack        *incident.Ack       `json:"ack,omitempty"`
	History    []incident.Revision `json:"history"`
	advice.Plan
	Overrides []overrideView `json:"overrides,omitempty"`
}

func viewOf(i incident.Incident, stateNamespace string) incidentView {
	// Outside the daemon's pod, the reader has their own way to Temporal.
	var to reader
	stateFlags := kube.StateFlags(stateNamespace)
	if os.Getenv(kube.PodNamespaceVariable) == stateNamespace {
		to.place, stateFlags = advice.Place{PodNamespace: stateNamespace, CredentialsOf: i.ID, Target: i.Target}, nil
	}
	view := incidentView{
		Finding: i.Finding, Status: "resolved", Revision: i.Revision, OpenedAt: i.OpenedAt, ResolvedAt: i.ResolvedAt,
		History: i.History, Plan: advice.None(), Overrides: overrideViews(i.Overrides, i.Target, i.ID, to),
	}
	view.Runs, view.Remedy = append([]incident.Run{}, i.Runs...), nil
	if i.Open() {
		view.Status = "open"
		view.Plan = to.place.Fit(advice.For(i.Finding, advice.Wording{StateFlags: stateFlags}))
	}
	if i.Acknowledged(time.Now()) {
		view.Status, view.Ack = "acknowledged", i.Ack
	}
	return view
}

type incidentList struct {
	Incidents []incidentView `json:"incidents"`
	// Overrides are those of every incident, also the resolved ones that are not listed.
	Overrides []overrideView `json:"overrides,omitempty"`
	// Errors describes the records that could not be read, and a daemon that is not at work.
	Errors []string `json:"errors"`
}

func newIncidentsCommand() *cobra.Command {
	var (
		cluster kubeFlags
		output  outputFormat
		all     bool
	)
	cmd := &cobra.Command{
		Use:   "incidents [ID]",
		Short: "List the open incidents, or show one with its recovery commands",
		Long: `List the open incidents in the ledger, or show one with its recovery commands.

Exits 0 if none that it shows is open, and 2 if one is. Exits 1, and still prints
what it has, if a record could not be read or no daemon is at work.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			connected, err := cluster.connect()
			if err != nil {
				return err
			}
			out := bufio.NewWriter(cmd.OutOrStdout())
			namespace := cluster.ledgerNamespace("")
			if len(args) == 1 {
				err = showIncident(cmd, out, connected, namespace, args[0], output)
			} else {
				err = listIncidents(cmd, out, connected, namespace, all, output)
			}
			return cmp.Or(out.Flush(), err)
		},
	}
	cluster.addTo(cmd)
	cmd.ValidArgsFunction = cluster.completeOpenIncident()
	output.addTo(cmd)
	cmd.Flags().BoolVar(&all, "all", false, "also list the incidents resolved in the last 30 days")
	return cmd
}

func showIncident(cmd *cobra.Command, w io.Writer, cluster *kube.Cluster, namespace, id string, output outputFormat) error {
	stored, err := tracker.Lookup(cmd.Context(), tracker.Incidents(cluster.Typed.CoreV1().ConfigMaps(namespace)), id)
	if err != nil {
		return err
	}
	if output.isJSON() {
		err = printJSON(w, viewOf(stored, namespace))
	} else {
		printIncidentText(w, viewOf(stored, namespace))
	}
	if err == nil {
		err = checkDaemon(cmd, cluster, namespace)
	}
	if err == nil && stored.Open() {
		return errFindings
	}
	return err
}

func listIncidents(cmd *cobra.Command, w io.Writer, cluster *kube.Cluster, namespace string, all bool, output outputFormat) error {
	records, problems, err := listRecords(cmd, cluster, namespace, tracker.Incidents(cluster.Typed.CoreV1().ConfigMaps(namespace)))
	if err != nil {
		return err
	}
	list := incidentList{Incidents: []incidentView{}, Errors: problems}
	var outcome error
	for _, stored := range records {
		if stored.Open() {
			outcome = errFindings
		}
		view := viewOf(stored, namespace)
		if stored.Open() || all {
			list.Incidents = append(list.Incidents, view)
		}
		list.Overrides = append(list.Overrides, view.Overrides...)
	}
	slices.SortStableFunc(list.Overrides, func(a, b overrideView) int { return cmp.Compare(a.IncidentID, b.IncidentID) })
	slices.SortFunc(list.Incidents, func(a, b incidentView) int { return cmp.Or(b.OpenedAt.Compare(a.OpenedAt), cmp.Compare(a.ID, b.ID)) })
	outcome = cmp.Or(incompleteList(list.Errors), outcome)

	switch {
	case output.isJSON():
		return cmp.Or(printJSON(w, list), outcome)
	case len(list.Incidents) > 0:
		printIncidentTable(w, list.Incidents)
	case outcome == nil:
		fmt.Fprintf(w, "No open incidents in the ledger in namespace %s.\n", text.Terminal(namespace))
	}
	printOverrides(w, list.Overrides)
	return outcome
}

func printIncidentTable(w io.Writer, incidents []incidentView) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tSTATUS\tKIND\tNAMESPACE\tDEPLOYMENT\tBUILD ID\tRUNS\tAGE")
	for _, i := range incidents {
		runs := countText(i.Finding)
		if i.Kind == incident.TargetBlind || i.Kind == incident.Unwatched {
			runs = "unknown"
		}
		printRow(table, i.ID, i.Status, string(i.Kind), i.Namespace, i.Deployment, i.BuildID, runs, text.Since(i.OpenedAt))
	}
	_ = table.Flush() // The caller's buffer keeps the error.
}

func printIncidentText(w io.Writer, i incidentView) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	row := func(label, value string) {
		if value != "" {
			fmt.Fprintf(table, "%s\t%s\n", label, text.Terminal(value))
		}
	}
	row("Incident", i.ID)
	row("Status", i.Status)
	if i.Ack != nil {
		row("Acknowledged", fmt.Sprintf("by %s until %s: %s", i.Ack.Author, i.Ack.Until.Format(time.RFC3339), i.Ack.Reason))
	}
	row("Kind", string(i.Kind))
	row("Cause", i.Cause)
	if i.Address != "" {
		row("Temporal", i.Namespace+" at "+i.Address)
	}
	row("Deployment", i.Deployment)
	row("Build ID", i.BuildID)
	row("Image", i.Situation().Image)
	if o := i.Object; o != nil {
		row("Kubernetes", o.Kind+" "+o.Path())
		if !o.DeletedAt.IsZero() {
			row("Deleted", o.DeletedAt.Format(time.RFC3339))
		}
		row("Installed by", o.Release)
		row("Chart", o.Chart)
	}
	if i.Count > 0 {
		row("Runs", countText(i.Finding))
	}
	if i.Lifeboat.State != "" {
		row("Lifeboat", strings.TrimSuffix(string(i.Lifeboat.State)+": "+i.Lifeboat.Detail, ": "))
	}
	row("Schedules", strings.Join(i.Schedules(), ", "))
	row("Query", i.Query)
	label := "History"
	for _, r := range i.History {
		line := fmt.Sprintf("%s %s: %s", r.Time.Format(time.RFC3339), r.Change, r.Kind)
		if r.Phase != "" {
			line += ", " + string(r.Phase)
		}
		if r.Lifeboat != "" {
			line += ", " + string(r.Lifeboat)
		}
		if r.Count > 0 {
			line += ", " + text.Count(r.Count, "run")
		}
		row(label, line)
		label = ""
	}
	_ = table.Flush() // The caller's buffer keeps the error.

	heading := "\nWORKFLOW ID\tRUN ID\tTYPE\tSTATE\n"
	for _, run := range i.Runs {
		fmt.Fprintf(table, "%s%s\t%s\t%s\t%s\n", heading, text.Terminal(run.WorkflowID), text.Terminal(run.RunID),
			text.Terminal(run.WorkflowType), cmp.Or(text.Terminal(string(run.State)), "-"))
		heading = ""
	}
	_ = table.Flush()
	if more := i.Count - int64(len(i.Runs)); more > 0 && len(i.Runs) > 0 && !i.UpperBound {
		fmt.Fprintf(w, "and %d more\n", more)
	}
	if len(i.Commands) > 0 || i.Say != "" {
		fmt.Fprintln(w)
		printAdvice(w, "", i.Plan)
	}
	printOverrides(w, i.Overrides)
}
