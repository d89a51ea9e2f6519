package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/inventory"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/revive"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

type versionsReport struct {
	Complete    bool                `json:"complete"`
	Versions    []inventory.Version `json:"versions"`
	Deployments []deploymentView    `json:"deployments"`
	Warnings    []warningView       `json:"warnings"`
	Overrides   []overrideView      `json:"overrides"`
	// OverridesSampled says that some runs were not looked at for an override.
	OverridesSampled bool        `json:"overrides_sampled"`
	Errors           []errorJSON `json:"errors"`
}

type deploymentView struct {
	inventory.Deployment
	Limit int `json:"version_limit"`
}

// warningView is a limit that is near, or reached.
type warningView struct {
	incident.Finding
	advice.Plan
}

const queueLimitUsage = "the server's matching.maxTaskQueuesInDeploymentVersion"

func newVersionsCommand() *cobra.Command {
	var (
		connection temporalFlags
		output     outputFormat
		options    inventory.Options
		limits     incident.Limits
		templates  bool
	)
	cmd := &cobra.Command{
		Use:   "versions [--deployment-name D]",
		Short: "List every version, and what holds it open",
		Long: `List every worker version with its status, its open pinned runs and its workers.
For one deployment, also say what holds each version open. It only reads, and
needs Kubernetes only for --templates.

Exits 0, or 1 if the list is incomplete, or if no namespace was chosen and the
deployments may be in another.`,
		Example: `  pinwatch versions --address temporal:7233 -n payments -n billing
  pinwatch versions -n payments --deployment-name prod/crawler`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case cmd.Flags().Changed("deployment-name") && !temporal.SafeName(options.Deployment):
				return fmt.Errorf("--deployment-name: %w", temporal.ErrUnsafeName)
			case options.Sample < 1 || options.Sample > maxVersionsSample:
				return fmt.Errorf("--sample must be from 1 to %d", maxVersionsSample)
			case limits.Versions < 1:
				return errors.New("--version-limit must be 1 or more")
			case min(limits.Controller, limits.Deployments, limits.Queues) < 1:
				return errors.New("--controller-limit, --deployment-limit and --queue-limit must be 1 or more")
			}
			clients, err := connection.clients()
			if err != nil {
				return err
			}
			defer closeAll(clients)
			ctx, cancel := connection.context(cmd)
			defer cancel()

			inventories := reconcile.Map(clients, len(clients), func(client *temporal.Client) inventory.Inventory {
				taken := inventory.Take(ctx, client, options)
				taken.Err = connection.withNamespaceConfirmed(ctx, client, taken.Err)
				return taken
			})
			report := newVersionsReport(ctx, inventories, limits, connection.reader())
			if options.Deployment != "" && report.Complete && len(report.Deployments)+len(report.Versions)+len(report.Overrides) == 0 {
				report.fail(clients[0].Target(), fmt.Errorf("there is no deployment %s, and no run is pinned to one. %s", options.Deployment,
					cmp.Or(connection.suggest(ctx, clients[0], incident.Version{Deployment: options.Deployment}), "Leave out --deployment-name to list them all")))
			}
			cluster := &connection.source.cluster
			if templates || (*cluster != kubeFlags{} && connection.source.found == nil) {
				report.fail(incident.Target{}, markKeptTemplates(ctx, cluster, report.Versions))
			}

			w := bufio.NewWriter(cmd.OutOrStdout())
			if output.isJSON() {
				err = printJSON(w, report)
			} else {
				printVersionsText(w, report, inventories, options.Deployment != "")
			}
			return errors.Join(err, w.Flush(), report.err())
		},
	}
	connection.addTo(cmd)
	cmd.Flag("namespace").Usage += "; repeatable"
	connection.source.addIncident(cmd)
	output.addTo(cmd)
	flags := cmd.Flags()
	flags.StringVar(&options.Deployment, "deployment-name", "", "show only this worker deployment, with what holds each version open")
	flags.IntVar(&options.Sample, "sample", 10, "with --deployment-name: how many of a version's oldest runs, and of its newest, to describe")
	flags.IntVar(&limits.Controller, "controller-limit", incident.DefaultLimits.Controller, "versions, not yet eligible for deletion, at which the worker controller stops deploying")
	flags.IntVar(&limits.Versions, "version-limit", incident.DefaultLimits.Versions, "the server's matching.maxVersionsInDeployment")
	flags.IntVar(&limits.Deployments, "deployment-limit", incident.DefaultLimits.Deployments, "the server's matching.maxDeployments")
	flags.IntVar(&limits.Queues, "queue-limit", incident.DefaultLimits.Queues, queueLimitUsage)
	flags.BoolVar(&templates, "templates", false, "also say which builds have a kept pod template; any Kubernetes flag implies it, unless that is for an incident or a WorkerDeployment")
	connection.completeVersions(cmd)
	return cmd
}

// maxVersionsSample is half of a page of runs.
const maxVersionsSample = 500

func newVersionsReport(ctx context.Context, inventories []inventory.Inventory, limits incident.Limits, to reader) *versionsReport {
	r := &versionsReport{
		Complete: true, Versions: []inventory.Version{}, Deployments: []deploymentView{}, Warnings: []warningView{}, Overrides: []overrideView{}, Errors: []errorJSON{},
	}
	for _, taken := range inventories {
		r.Versions = append(r.Versions, taken.Versions...)
		for _, d := range taken.Deployments {
			r.Deployments = append(r.Deployments, deploymentView{d, limits.Versions})
		}
		for _, f := range taken.Warnings(limits) {
			r.Warnings = append(r.Warnings, warningView{f, to.plan(f)})
		}
		r.Overrides = append(r.Overrides, overrideViews(taken.Overrides, taken.Target, "", to)...)
		r.OverridesSampled = r.OverridesSampled || taken.OverridesSampled
		r.fail(taken.Target, explainStop(ctx, taken.Err))
	}
	return r
}

func (r *versionsReport) fail(target incident.Target, err error) {
	if err != nil {
		r.Complete, r.Errors = false, append(r.Errors, errorJSON{target, err.Error()})
	}
}

func (r *versionsReport) err() error {
	var problems []string
	for _, e := range r.Errors {
		if e.Namespace != "" {
			e.Error = fmt.Sprintf("namespace %s at %s: %s", e.Namespace, e.Address, e.Error)
		}
		problems = append(problems, e.Error)
	}
	return incompleteList(problems)
}

// markKeptTemplates says of each version whether `rescue revive` would find its pod template.
func markKeptTemplates(ctx context.Context, flags *kubeFlags, versions []inventory.Version) error {
	cluster, err := flags.connect()
	if err != nil {
		return err
	}
	namespace := flags.ledgerNamespace("")
	kept, err := revive.List(ctx, cluster.Typed, namespace)
	if err == nil && len(kept) == 0 {
		err = checkStateNamespace(ctx, cluster, namespace)
	}
	for i, v := range versions {
		found := slices.ContainsFunc(kept, func(k revive.Kept) bool { return k.Revives(v.Namespace, v.Version) })
		if found || err == nil {
			versions[i].KeptTemplate = &found
		}
	}
	return err
}
