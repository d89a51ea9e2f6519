package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/revive"
	"github.com/pinwatch/pinwatch/internal/text"
)

func newReviveCommand() *cobra.Command {
	var (
		source  sourceFlags
		request revive.Request
		output  string
		strict  bool
	)
	cmd := &cobra.Command{
		Use:   "revive (--incident ID | --deployment-name D --build-id B)",
		Short: "Print a Deployment that runs a lost build again",
		Long: `Print a plain Deployment that runs a lost build again, from the pod template
that the daemon kept. Its workers resume the runs pinned to that version, with
no replay risk unless the image's tag has moved. The worker controller leaves it
alone: delete it once the runs have finished. A version with worker groups gives
a List, with a Deployment for each.

It prints nothing and exits 1 if the workers cannot start, or would hang a
deletion that is under way, or if it cannot look for such a deletion. It changes
nothing, and calls no Temporal server. The manifest holds any literal secret
that the template did.`,
		Example: "  pinwatch rescue revive --deployment-name prod/crawler --build-id v1 | kubectl apply -f -",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := source.apply(cmd.Context(), cmd); err != nil {
				return err
			}
			if source.found != nil {
				request.Address = cmp.Or(request.Address, source.found.Address)
			}
			switch {
			case request.Deployment == "" || request.BuildID == "":
				return errors.New("give both --deployment-name and --build-id, or --incident; pinwatch scan and pinwatch incidents show them")
			case output != "yaml" && output != "text" && output != "json":
				return errors.New("--output: use yaml or json")
			case request.Replicas < 1:
				return errors.New("--replicas must be 1 or more")
			case request.Address != "":
				if request.Address, err = config.NormalizeAddress(request.Address); err != nil {
					return fmt.Errorf("--address: %w", err)
				}
			}
			connected, err := source.cluster.connect()
			if err != nil {
				return err
			}
			revival, err := revive.Prepare(cmd.Context(), connected.Typed, source.ledgerNamespace(), request)
			if err != nil {
				return err
			}
			var dangers []string
			if hang, err := revive.HangWarning(cmd.Context(), connected, revival.Deployments[0].Namespace, request.Deployment); err != nil {
				dangers = append(dangers, err.Error())
			} else if hang != "" {
				dangers = append(dangers, hang)
			}
			for _, obstacle := range revival.Obstacles {
				dangers = append(dangers, "THESE WORKERS CANNOT START: "+obstacle)
			}
			for _, warning := range slices.Concat(dangers, revival.Unverified, revival.Warnings) {
				cmd.PrintErrln("pinwatch: warning:", text.Terminal(warning))
			}
			if strict && len(dangers) > 0 {
				return errors.New("no manifest is printed, because of --strict: see to the first warning, and run this again. --strict=false prints it, to read or edit")
			}
			return printManifest(cmd.OutOrStdout(), revival.Deployments, output == "json")
		},
	}
	source.cluster.addTo(cmd)
	source.addRescuedIncident(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&strict, "strict", true, "print nothing and exit 1 if the workers may hang a deletion or cannot start; with --strict=false, only warn")
	flags.StringVar(&request.Deployment, "deployment-name", "", "the worker deployment's name in Temporal (required, or give --incident)")
	flags.StringVar(&request.BuildID, "build-id", "", "the build to run again (required, or give --incident)")
	flags.StringVar(&request.Address, "address", "", "prefer the template that was kept for this Temporal address")
	flags.StringVarP(&request.Namespace, "namespace", "n", "", "use the template that was kept for this Temporal namespace")
	flags.StringVar(&request.K8sNamespace, "k8s-namespace", "", "use the template of this Kubernetes namespace (default: the one in the deployment's name)")
	flags.Int32Var(&request.Replicas, "replicas", 1, "how many pods to run")
	flags.StringVarP(&output, "output", "o", "yaml", "output format: yaml or json")
	completeFlag(cmd, "output", oneOf("yaml", "json"))
	completeFlag(cmd, "deployment-name", source.cluster.completing(fromIncidents(func(i incident.Incident) choice { return choice{value: i.Deployment} })))
	completeFlag(cmd, "build-id", source.cluster.completing(fromIncidents(func(i incident.Incident) choice {
		if i.Deployment != request.Deployment {
			return choice{}
		}
		return choice{value: i.BuildID}
	})))
	return cmd
}

// printManifest prints one document: the Deployment, or a List of several.
func printManifest(w io.Writer, deployments []*appsv1.Deployment, asJSON bool) error {
	var document any = deployments[0]
	if len(deployments) > 1 {
		document = map[string]any{"apiVersion": "v1", "kind": "List", "items": deployments}
	}
	if asJSON {
		return printJSON(w, document)
	}
	encoded, err := yaml.Marshal(document)
	if err == nil {
		_, err = w.Write(encoded)
	}
	return err
}
