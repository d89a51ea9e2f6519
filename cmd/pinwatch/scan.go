package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/detector"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

func newScanCommand() *cobra.Command {
	var (
		connection temporalFlags
		report     reportFlags
		options    detector.Options
	)
	cmd := &cobra.Command{
		Use:   "scan",
		Short: "Find stranded workflows, once",
		Long: `Find the workflows that cannot make progress because their worker version is
deleted, has no workers or cannot replay them, or because nobody serves their
task queue. It only reads, and needs no Kubernetes.

Exits 0 if there are none, 2 if there are, and 1 if the scan was incomplete, or
if no namespace was chosen and the deployments may be in another.`,
		Example: `  pinwatch scan --address temporal:7233 -n payments -n billing
  pinwatch scan --profile prod --all -o json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if options.Grace < 0 {
				return errors.New("--grace cannot be negative")
			}
			if options.QueueLimit < 1 {
				return errors.New("--queue-limit must be 1 or more")
			}
			if slices.Contains(options.TaskQueues, "") {
				return errors.New("--task-queue is empty: give the queue's name")
			}
			options.Sample = report.sample
			if err := report.validate(); err != nil {
				return err
			}
			clients, err := connection.clients()
			if err != nil {
				return err
			}
			defer closeAll(clients)
			ctx, cancel := connection.context(cmd)
			defer cancel()

			scans := reconcile.Map(clients, len(clients), func(client *temporal.Client) scanned {
				result := detector.Scan(ctx, client, options)
				result.Err = connection.withNamespaceConfirmed(ctx, client, result.Err)
				return scanned{client: client, Scan: result, notChecked: notChecked(result, options)}
			})
			return report.print(ctx, cmd.OutOrStdout(), scans, connection.reader(), "No stranded workflows")
		},
	}
	connection.addTo(cmd)
	connection.source.addIncident(cmd)
	cmd.Flag("namespace").Usage += "; repeatable"
	report.addTo(cmd)
	cmd.Flags().DurationVar(&options.Grace, "grace", config.Default().Detector.Grace, "how long a queue with work may go unserved before that is a finding")
	cmd.Flags().IntVar(&options.QueueLimit, "queue-limit", incident.DefaultLimits.Queues, queueLimitUsage)
	cmd.Flags().StringArrayVar(&options.TaskQueues, "task-queue", nil, "also check this task queue, even if no version has it (repeatable)")
	cmd.Flags().BoolVar(&options.AllQueues, "all-queues", true, "check the queues of new and AutoUpgrade runs, even if no version has them")
	return cmd
}

func notChecked(scan incident.Scan, options detector.Options) []string {
	gaps := []string{"task queues that no existing version has, such as those of a deleted deployment (leave out --all-queues=false, or add --task-queue)"}
	if options.AllQueues {
		gaps = []string{"task queues that no existing version has and that no new or AutoUpgrade run uses, such as those for activities (add --task-queue)"}
	}
	gaps = append(gaps, "Nexus operations that nobody answers (use pinwatch explain)")
	if options.Grace > 0 {
		gaps = append(gaps, fmt.Sprintf("waits shorter than %s (--grace)", options.Grace))
	}
	if scan.ReplayUnchecked != "" {
		gaps = append(gaps, replayNotChecked(scan))
	}
	return gaps
}

func replayNotChecked(scan incident.Scan) string {
	return "runs that fail replay (ReplayFailing was not checked: " + scan.ReplayUnchecked + ")"
}
