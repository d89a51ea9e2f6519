package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pinwatch/pinwatch/internal/text"
	"github.com/pinwatch/pinwatch/teardown"
)

func newReleaseCommand() *cobra.Command {
	var file configFlag
	var cluster kubeFlags
	var output outputFormat
	var namespaces []string
	cmd := &cobra.Command{
		Use:   "release",
		Short: "Remove pinwatch's finalizers and manager identities, for an uninstall",
		Long: `Remove pinwatch's finalizers from every TWD and Connection, hand back any
manager identity that it holds in Temporal, and give up the open teardowns.
Lifeboats are left running.

A daemon that is running only observes from then on, until it is restarted.
Pass --config if the daemon has credentials of its own, or is limited to some
namespaces.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := file.load()
			if err != nil {
				return err
			}
			connected, err := cluster.connect()
			if err != nil {
				return err
			}
			result := teardown.Release(cmd.Context(), cfg, connected, cluster.ledgerNamespace(cfg.StateNamespace), namespaces)
			if output.isJSON() {
				err = printJSON(cmd.OutOrStdout(), result)
			} else {
				err = printRelease(cmd.OutOrStdout(), result)
			}
			for _, warning := range result.Warnings {
				cmd.PrintErrln("pinwatch: warning:", text.Terminal(warning))
			}
			if !result.Complete {
				return errors.New("the release is incomplete:\n" + strings.Join(result.Errors, "\n"))
			}
			return err
		},
	}
	file.addTo(cmd)
	cluster.addTo(cmd)
	output.addTo(cmd)
	cmd.Flags().StringSliceVar(&namespaces, "k8s-namespace", nil, "release only this Kubernetes namespace (repeatable)")
	return cmd
}

func printRelease(w io.Writer, result teardown.Result) error {
	var b strings.Builder
	for _, o := range result.Finalizers {
		fmt.Fprintf(&b, "Removed the finalizer from %s %s/%s\n", o.Kind, o.Namespace, o.Name)
	}
	for _, m := range result.Managers {
		fmt.Fprintf(&b, "Handed back the manager identity of %s in %s\n", text.Terminal(m.Deployment), text.Terminal(m.String()))
	}
	if b.Len() == 0 && result.Complete {
		b.WriteString("Nothing to release.\n")
	}
	for _, l := range result.Lifeboats {
		fmt.Fprintf(&b, "Left the lifeboat of %s as it is. Without the daemon, nothing launches or retires it, and its workers would hang\n"+
			"the worker controller's deletion of that deployment. To remove it when its runs have ended:\n  %s\n", text.Terminal(l.Version.String()), l.Command)
	}
	_, err := io.WriteString(w, b.String())
	return err
}
