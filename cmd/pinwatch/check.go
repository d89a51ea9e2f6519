package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/pinwatch/pinwatch/detector"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

type checkFlags struct {
	connection temporalFlags
	version    versionFlags
	report     reportFlags
	options    detector.CheckOptions
}

func newCheckCommand() *cobra.Command {
	var flags checkFlags
	cmd := &cobra.Command{
		Use:   "check (NAME | --worker-deployment NAMESPACE/NAME) [--build-id B]",
		Short: "Say whether deleting a deployment or version would strand anything",
		Long: `Say whether deleting a Worker Deployment, or one version of it, would strand
or fail anything: a run that is pinned to it, a run or an unpaused Schedule that
needs a queue which only it serves, or an activity under way on its workers. It
is a gate for a pipeline or a Helm pre-delete hook.

Exits 0 if it would not, which takes at least five seconds to be sure of. Exits 2
if it would, and 1 if that could not be established or the name is unknown.

It also names a revived Deployment that is no longer needed, which would hang an
uninstall. That does not change the exit code.`,
		Example: `  pinwatch check -n payments prod/crawler && helm uninstall crawler`,
		Args:    standsFor("deployment-name"),
		RunE:    func(cmd *cobra.Command, _ []string) error { return flags.run(cmd) },
	}
	flags.connection.addTo(cmd)
	flags.version.addTo(cmd, "or give it as NAME, or give --worker-deployment", "build ID of one version (default: all versions)")
	flags.report.addTo(cmd)
	cmd.Flags().BoolVar(&flags.options.Strict, "strict", true, "with --strict=false only pinned runs count, and an unknown name is only a warning")
	cmd.Flags().IntVar(&flags.options.MaxRuns, "max-runs", 0, "describe at most this many other runs for their activities, and pass if those are clear (default: all)")
	flags.connection.completeVersions(cmd)
	cmd.ValidArgsFunction = firstArgument(flags.connection.completing(deploymentNames))
	return cmd
}

func (c *checkFlags) run(cmd *cobra.Command) error {
	if err := c.connection.applySource(); err != nil {
		return err
	}
	if err := errors.Join(c.version.validate(), c.report.validate()); err != nil {
		return err
	}
	if c.options.MaxRuns < 0 {
		return errors.New("--max-runs cannot be negative")
	}
	client, err := c.connection.unconfirmedClient()
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := c.connection.context(cmd)
	defer cancel()

	name := text.Terminal(c.version.Deployment)
	if c.version.BuildID != "" {
		name = text.Terminal(c.version.String())
	}
	c.options.Sample = c.report.sample
	c.options.LongSearch = func() {
		cmd.PrintErrln("pinwatch: describing each open run that may have an activity on these workers; --visibility-rps speeds that up, and --max-runs cuts it short")
	}
	checked := detector.Check(ctx, client, c.version.Version, c.options)
	result := scanned{client: client, gate: true, Scan: checked.Scan, notChecked: checked.NotChecked, schedules: checked.Schedules}
	if !checked.Exists {
		result.Err = c.unknown(ctx, cmd, client, checked.Scan, name)
	}
	if checked.Exists && result.Err == nil {
		result.unneeded = c.unneededRevivals(ctx, cmd, client, checked.Findings)
	}
	clean := "No open workflow is pinned to " + name
	if c.options.Strict {
		clean += ", or needs a queue that only it serves, and no Schedule or activity needs it,"
	}
	return c.report.print(ctx, cmd.OutOrStdout(), []scanned{result}, c.connection.reader(), clean)
}

// unknown deals with a name that Temporal did not confirm, and returns the check's error.
func (c *checkFlags) unknown(ctx context.Context, cmd *cobra.Command, client *temporal.Client, result incident.Scan, name string) error {
	noNamespace := temporal.IsNoNamespace(result.Err)
	if result.Err != nil && !noNamespace {
		return result.Err
	}
	var hint string
	var unchosen error
	if len(result.Findings) == 0 { // Pinned runs prove the name right.
		hint = c.connection.suggest(ctx, client, c.version.Version)
		unchosen = c.connection.confirmNamespace(ctx, client)
	}
	if hint != "" {
		hint = ". " + hint
	}
	absent := fmt.Errorf("Temporal has no %s in this namespace: it is already deleted, or the name is wrong%s", name, hint) //nolint:staticcheck // Temporal is a name.
	switch {
	case noNamespace:
		return errors.Join(unchosen, fmt.Errorf("%w%s", result.Err, hint))
	case unchosen != nil, c.options.Strict && len(result.Findings) == 0:
		return errors.Join(unchosen, absent)
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "warning:", absent)
	return nil
}
