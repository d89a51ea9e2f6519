package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/pinwatch/pinwatch/cmd/pinwatch/internal/daemon"
	"github.com/pinwatch/pinwatch/internal/doctor"
)

func newDoctorCommand() *cobra.Command {
	var (
		kubernetes kubeFlags
		output     outputFormat
		file       configFlag
		notify     bool
	)
	cmd := &cobra.Command{
		Use:   "doctor [--config FILE]",
		Short: "Test the CRDs, rights, targets and sinks that a configuration needs",
		Long: `Test the CRDs, rights, targets and sinks that a configuration needs, and say how
to fix what is wrong. It exits 1 if a check fails, and 0 if there are only warnings.
With the lifeboat on, it also says which versions could not get one, and why.
It names each revived Deployment, and says whether that is still needed.

It tests the rights and the network of whoever runs it, so run it in the daemon's
pod. It writes nothing to Temporal, and so does not test the right to.`,
		Example: "  kubectl exec -n pinwatch deploy/pinwatch -- /pinwatch doctor --config /etc/pinwatch/config.yaml --notify",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := file.load()
			if err != nil {
				return err
			}
			cluster, err := kubernetes.connect()
			if err != nil {
				return err
			}
			d := doctor.Doctor{Config: cfg, Cluster: cluster, StateNamespace: kubernetes.ledgerNamespace(cfg.StateNamespace)}
			if notify {
				d.Notify = func(ctx context.Context) map[string]error {
					return daemon.TestSinks(ctx, cfg, cluster, d.StateNamespace)
				}
			}
			report := d.Run(cmd.Context())
			if output.isJSON() {
				err = printJSON(cmd.OutOrStdout(), report)
			} else {
				err = report.WriteText(cmd.OutOrStdout())
			}
			if err == nil && !report.Healthy {
				err = errors.New("a check failed")
			}
			return err
		},
	}
	file.addTo(cmd)
	cmd.Flags().BoolVar(&notify, "notify", false, "also send a test message to each sink")
	kubernetes.addTo(cmd)
	output.addTo(cmd)
	return cmd
}
