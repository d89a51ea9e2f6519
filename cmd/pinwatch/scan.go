package main

import (
	"errors"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/detector"
)

func newScanCommand() *cobra.Command {
	var (
		connection temporalFlags
		report     reportFlags
		grace      time.Duration
	)
	cmd := &cobra.Command{
		Use:   "scan",
		Short: "Find stranded workflows, once",
		Long: `Find the workflows that cannot make progress because their worker version is
deleted or has no workers. It only reads, and needs no Kubernetes.

Exits 0 if there are none, 2 if there are, and 1 if the scan was incomplete.`,
		Example: `  pinwatch scan --address temporal:7233 -n payments -n billing
  pinwatch scan --profile prod --all -o json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if grace < 0 {
				return errors.New("--grace cannot be negative")
			}
			if err := report.validate(); err != nil {
				return err
			}
			clients, err := connection.clients()
			if err != nil {
				return err
			}
			ctx, cancel := connection.context(cmd)
			defer cancel()

			scans := make([]scanned, len(clients))
			var group sync.WaitGroup
			for i, client := range clients {
				defer client.Close()
				group.Go(func() {
					scans[i] = scanned{client, detector.Scan(ctx, client, detector.Options{Grace: grace, Sample: report.sample})}
				})
			}
			group.Wait()
			return report.print(ctx, cmd.OutOrStdout(), scans, connection.carried(), "No stranded workflows")
		},
	}
	connection.addTo(cmd)
	cmd.Flag("namespace").Usage += "; repeatable"
	report.addTo(cmd)
	cmd.Flags().DurationVar(&grace, "grace", config.Default().Detector.Grace, "how long work may wait for a worker before that is a finding")
	return cmd
}
