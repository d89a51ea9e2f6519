package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/lifeboat"
	"github.com/pinwatch/pinwatch/internal/text"
)

// lifeboatView is a lifeboat as it is printed.
type lifeboatView struct {
	ID         string `json:"id"`
	IncidentID string `json:"incident_id"`
	incident.Lifeboat
	incident.Target
	incident.Version
	K8sNamespace string    `json:"k8s_namespace"`
	Deployments  []string  `json:"deployments"`
	CreatedAt    time.Time `json:"created_at"`
	// Ordered is a person's order that the daemon has yet to take in.
	Ordered lifeboat.Action `json:"ordered,omitempty"`
}

func lifeboatViewOf(r lifeboat.Record) lifeboatView {
	view := lifeboatView{
		ID: r.ID, IncidentID: r.IncidentID, Lifeboat: r.Status(), Target: r.Target, Version: r.Version(),
		K8sNamespace: r.K8sNamespace, Deployments: append([]string{}, r.Deployments()...), CreatedAt: r.Created,
	}
	if r.Order.Number != r.Obeyed {
		view.Ordered = r.Order.Action
	}
	return view
}

type lifeboatList struct {
	Lifeboats []lifeboatView `json:"lifeboats"`
	// Errors describes the records that could not be read, and a daemon that is not at work.
	Errors []string `json:"errors"`
}

func newLifeboatCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "lifeboat",
		Short: "List and steer the Deployments that run deleted versions",
		// With these two, a mistyped subcommand is an error and not a page of help.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		newLifeboatListCommand(),
		newLifeboatOrderCommand(lifeboat.ActionLaunch, "Launch an incident's lifeboat that waits for a person, or was stopped",
			"The daemon launches it as soon as the old workers have gone, and no deletion waits for them."),
		newLifeboatOrderCommand(lifeboat.ActionStop, "Remove an incident's lifeboat, and strand the runs that it still has",
			"The daemon removes it. Unless a WorkerDeployment has the deployment, it then reports any open pinned runs and force-deletes the version."),
	)
	return cmd
}

func newLifeboatListCommand() *cobra.Command {
	var cluster kubeFlags
	var output outputFormat
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the lifeboats",
		Long: `List the lifeboats in the ledger.

Exits 0, or 2 if one has failed or is overdue. Exits 1, and still prints what it
has, if a record could not be read or no daemon is at work.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			connected, err := cluster.connect()
			if err != nil {
				return err
			}
			out := bufio.NewWriter(cmd.OutOrStdout())
			err = listLifeboats(cmd, out, connected, cluster.ledgerNamespace(""), output)
			return cmp.Or(out.Flush(), err)
		},
	}
	cluster.addTo(cmd)
	output.addTo(cmd)
	return cmd
}

func listLifeboats(cmd *cobra.Command, w io.Writer, cluster *kube.Cluster, namespace string, output outputFormat) error {
	records, problems, err := listRecords(cmd, cluster, namespace, lifeboat.Table(cluster.Typed.CoreV1().ConfigMaps(namespace)))
	if err != nil {
		return err
	}
	list := lifeboatList{Lifeboats: []lifeboatView{}, Errors: problems}
	var outcome error
	for _, r := range records {
		if list.Lifeboats = append(list.Lifeboats, lifeboatViewOf(r)); r.Status().State.NeedsPerson() {
			outcome = errFindings
		}
	}
	slices.SortFunc(list.Lifeboats, func(a, b lifeboatView) int { return cmp.Or(b.CreatedAt.Compare(a.CreatedAt), cmp.Compare(a.ID, b.ID)) })
	outcome = cmp.Or(incompleteList(list.Errors), outcome)
	switch {
	case output.isJSON():
		return cmp.Or(printJSON(w, list), outcome)
	case len(list.Lifeboats) > 0:
		printLifeboatTable(w, list.Lifeboats)
	case outcome == nil:
		fmt.Fprintf(w, "No lifeboats in the ledger in namespace %s.\n", text.Terminal(namespace))
	}
	return outcome
}

func printLifeboatTable(w io.Writer, lifeboats []lifeboatView) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "INCIDENT\tSTATE\tNAMESPACE\tDEPLOYMENT\tBUILD ID\tKUBERNETES DEPLOYMENTS\tAGE")
	for _, l := range lifeboats {
		state := string(l.State)
		if l.Ordered != "" {
			state += " (" + string(l.Ordered) + " ordered)"
		}
		printRow(table, l.IncidentID, state, l.Namespace, l.Deployment, l.BuildID, strings.Join(l.Deployments, ","), text.Since(l.CreatedAt))
	}
	_ = table.Flush() // The caller's buffer keeps the error.
	for _, l := range lifeboats {
		if l.State.NeedsPerson() || l.AwaitsLaunch {
			fmt.Fprintf(w, "\n%s: %s\n", text.Terminal(l.IncidentID), text.Terminal(l.Detail))
		}
	}
}

func newLifeboatOrderCommand(action lifeboat.Action, short, effect string) *cobra.Command {
	var cluster kubeFlags
	var output outputFormat
	cmd := &cobra.Command{
		Use:   string(action) + " ID",
		Short: short,
		Long:  short + ".\n\n" + effect,
		Args:  oneIncidentID,
		RunE: func(cmd *cobra.Command, args []string) error {
			connected, err := cluster.connect()
			if err != nil {
				return err
			}
			table := lifeboat.Table(connected.Typed.CoreV1().ConfigMaps(cluster.ledgerNamespace("")))
			r, err := lifeboat.Steer(cmd.Context(), table, args[0], action, whoAmI(cmd.Context(), connected))
			if err != nil {
				return err
			}
			if err := checkDaemon(cmd, connected, cluster.ledgerNamespace("")); err != nil {
				cmd.PrintErrln("pinwatch: warning: the order is stored, but only a daemon carries it out:", text.Terminal(err.Error()))
			}
			if output.isJSON() {
				return printJSON(cmd.OutOrStdout(), lifeboatViewOf(r))
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Ordered the lifeboat of %s to %s. %s\n", text.Terminal(r.Version().String()), action, effect)
			return err
		},
	}
	cluster.addTo(cmd)
	cmd.ValidArgsFunction = firstArgument(cluster.completing(lifeboatIncidentIDs))
	output.addTo(cmd)
	return cmd
}
