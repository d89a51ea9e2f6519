package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/rescue"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

const overrideHelp = `

It prints its plan, and acts only with --yes. It refuses a destination with no
live pollers on the runs' queues. Every run is replayed there, and one that
fails is put back. One canary of each workflow type goes first; if that fails,
the rescue stops. A run that resumes has its override cleared again. It is safe
to interrupt, and to run again.

Exits 0 if every run that it moved can go on, and 1 otherwise.`

func newMoveCommand() *cobra.Command {
	var flags overrideFlags
	var to incident.Version
	var toCurrent bool
	cmd := &cobra.Command{
		Use:     "move (--incident ID | --deployment-name D --build-id B) (--to-current | --to-build-id B2)",
		Short:   "Move pinned runs to a live version",
		Long:    "Move the open runs that are pinned to one version to another, live one." + overrideHelp,
		Example: "  pinwatch rescue move --incident 7f3a2c91d0 --to-current\n  pinwatch rescue move -n payments --deployment-name prod/crawler --build-id v1 --to-build-id v2 --yes",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if toCurrent == cmd.Flags().Changed("to-build-id") {
				return errors.New("give either --to-build-id or --to-current")
			}
			if to.BuildID == "" && !toCurrent {
				return errors.New("--to-build-id is empty")
			}
			if cmd.Flags().Changed("to-deployment-name") && !temporal.SafeName(to.Deployment) {
				return fmt.Errorf("--to-deployment-name: %w", temporal.ErrUnsafeName)
			}
			return flags.run(cmd, temporal.Override{Behavior: temporal.BehaviorPinned, Version: to})
		},
	}
	flags.addTo(cmd)
	cmd.Flags().StringVar(&to.BuildID, "to-build-id", "", "build ID to move the runs to (required, or give --to-current)")
	cmd.Flags().BoolVar(&toCurrent, "to-current", false, "move the runs to the version that is current now")
	cmd.Flags().StringVar(&to.Deployment, "to-deployment-name", "", "deployment to move the runs to (default: the same)")
	flags.connection.completeVersions(cmd)
	return cmd
}

func newAutoUpgradeCommand() *cobra.Command {
	var flags overrideFlags
	cmd := &cobra.Command{
		Use:     "auto-upgrade (--incident ID | --deployment-name D --build-id B)",
		Short:   "Hand pinned runs to the current or unversioned workers",
		Long:    "Hand the open runs that are pinned to a version to whichever workers get their\nqueue's new work: the current version, or unversioned workers." + overrideHelp,
		Example: "  pinwatch rescue auto-upgrade -n payments --deployment-name prod/crawler --build-id v1 --yes",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return flags.run(cmd, temporal.Override{Behavior: temporal.BehaviorAutoUpgrade})
		},
	}
	flags.addTo(cmd)
	flags.connection.completeVersions(cmd)
	return cmd
}

// overrideFlags are what move and auto-upgrade share.
type overrideFlags struct {
	connection  temporalFlags
	from        versionFlags
	output      outputFormat
	workflowIDs []string
	queries     []string
	yes         bool
	wait        time.Duration
}

func (o *overrideFlags) addTo(cmd *cobra.Command) {
	o.connection.addTo(cmd)
	o.from.addTo(cmd, "or give --incident or --worker-deployment", "build ID of the version (required, or give --incident)")
	o.connection.source.addRescuedIncident(cmd)
	o.output.addTo(cmd)
	flags := cmd.Flags()
	flags.StringArrayVarP(&o.workflowIDs, "workflow-id", "w", nil, "only this workflow (repeatable)")
	flags.StringArrayVarP(&o.queries, "query", "q", nil, "only the runs that this visibility query also selects")
	flags.BoolVarP(&o.yes, "yes", "y", false, "carry the plan out")
	flags.DurationVar(&o.wait, "wait", 30*time.Second, "how long a moved run has to complete a task")
}

func (o *overrideFlags) request(to temporal.Override) (rescue.Request, error) {
	if to.Behavior == temporal.BehaviorPinned {
		to.Version.Deployment = cmp.Or(to.Version.Deployment, o.from.Deployment)
	}
	request := rescue.Request{From: o.from.Version, To: to, WorkflowIDs: o.workflowIDs, Query: strings.TrimSpace(strings.Join(o.queries, ""))}
	source := &o.connection.source
	request.FromIncident = source.incidentID != ""
	switch {
	case len(o.queries) > 1:
		return request, errors.New("give --query once, and join the conditions with AND")
	// An unset shell variable must not widen a rescue to every run.
	case len(o.queries) == 1 && request.Query == "":
		return request, errors.New("--query is empty: leave it out to rescue every run")
	case slices.Contains(o.workflowIDs, ""):
		return request, errors.New("--workflow-id is empty: leave it out to rescue every run")
	case o.wait <= 0:
		return request, errors.New("--wait must be above 0")
	case o.from.Deployment != "" && !o.from.flags.Changed("build-id"):
		return request, errors.New("--build-id is required, or give --incident")
	// The runs that are pinned to such an incident's version may be well, and would be put at risk.
	case request.FromIncident && !source.found.incident.Kind.Pinned():
		return request, source.wrongIncident(*source.found.incident, "is not about a version's pinned runs")
	}
	return request, o.from.validate()
}

func (o *overrideFlags) run(cmd *cobra.Command, to temporal.Override) error {
	if err := o.connection.applySource(); err != nil {
		return err
	}
	request, err := o.request(to)
	if err != nil {
		return err
	}
	client, err := o.connection.client()
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := o.connection.context(cmd)
	defer cancel()

	plan, err := rescue.NewPlan(ctx, client, request)
	if errors.Is(err, rescue.ErrUnknownSource) {
		return errors.New(strings.TrimSpace(err.Error() + ". " + o.connection.suggest(ctx, client, request.From)))
	} else if err != nil {
		return explainStop(ctx, err)
	}
	stdout, acts := cmd.OutOrStdout(), o.yes && len(plan.Entries) > 0
	if !o.output.isJSON() {
		if err := printPlan(stdout, plan, acts); err != nil {
			return err
		}
	}
	var failure error
	if acts {
		failure = o.execute(ctx, plan, cmd.ErrOrStderr())
	}
	if o.output.isJSON() {
		err = printJSON(stdout, newRescueJSON(client.Target(), plan, o.yes, failure))
	} else if acts {
		err = printOutcomes(stdout, plan)
	}
	return errors.Join(failure, err)
}

// execute shows a progress bar, if stderr is a terminal.
func (o *overrideFlags) execute(ctx context.Context, plan *rescue.Plan, stderr io.Writer) error {
	if file, ok := stderr.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return plan.Execute(ctx, o.wait, func(*rescue.Entry) {})
	}
	bar := progressbar.NewOptions(len(plan.Entries),
		progressbar.OptionSetWriter(stderr), progressbar.OptionSetDescription("moving"), progressbar.OptionShowCount(),
		progressbar.OptionSetRenderBlankState(true), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish(),
	)
	defer bar.Clear() //nolint:errcheck // Only a display.
	return plan.Execute(ctx, o.wait, func(*rescue.Entry) { _ = bar.Add(1) })
}
