package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/pinwatch/pinwatch/internal/text"
	"github.com/pinwatch/pinwatch/internal/verdict"
)

func newExplainCommand() *cobra.Command {
	var (
		connection        temporalFlags
		output            outputFormat
		workflowID, runID string
	)
	cmd := &cobra.Command{
		Use:   "explain ID [-r RUN]",
		Short: "Say why one run is stuck, or that it is not, and what to do",
		Long: `Say why one workflow run is stuck, or that it is not, with the evidence and the
next command. It only reads.

Exits 0 if the run is not stuck, 2 if it or an open child of it is stuck, failing
or delayed, and 1 if it is unknown.`,
		Example: "  pinwatch explain -n payments cust-1",
		Args:    standsFor("workflow-id"),

		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if workflowID == "" {
				return errors.New("--workflow-id is empty: give the workflow's ID, as the argument or with -w")
			}
			client, err := connection.client()
			if err != nil {
				return err
			}
			defer client.Close()
			ctx, cancel := connection.context(cmd)
			defer cancel()

			explanation, err := verdict.Explain(ctx, client, workflowID, runID, connection.carried())
			if err != nil {
				return explainStop(ctx, err)
			}
			explanation.Plan = connection.source.place().Fit(explanation.Plan)
			if output.isJSON() {
				err = printJSON(cmd.OutOrStdout(), explanation)
			} else {
				err = printExplanation(cmd.OutOrStdout(), explanation)
			}
			switch {
			case err != nil:
				return err
			case explanation.Verdict == verdict.Unknown:
				return errors.New("the run was not found")
			case explanation.Verdict == verdict.Stuck, explanation.Verdict == verdict.Failing, explanation.Verdict == verdict.Delayed:
				return errFindings
			}
			return nil
		},
	}
	connection.addTo(cmd)
	connection.source.addIncident(cmd)
	output.addTo(cmd)
	cmd.Flags().StringVarP(&workflowID, "workflow-id", "w", "", "workflow ID (required, or give it as ID)")
	cmd.Flags().StringVarP(&runID, "run-id", "r", "", "run ID (default: the latest run)")
	return cmd
}

func printExplanation(stdout io.Writer, e verdict.Explanation) error {
	w := bufio.NewWriter(stdout)
	fmt.Fprintf(w, "%s\n\n  Workflow: %s\n", text.Terminal(e.Summary), text.Terminal(e.Run.WorkflowID))
	if e.Status != "" {
		fmt.Fprintf(w, "  Run:      %s (%s, %s, started %s ago)\n", text.Terminal(e.Run.RunID), text.Terminal(e.Run.WorkflowType), e.Status, text.Since(e.Run.StartTime))
	}
	if e.Kind != "" {
		fmt.Fprintf(w, "  Problem:  %s\n", e.Kind)
	}
	if len(e.Evidence) > 0 {
		fmt.Fprintln(w, "\nEvidence:")
	}
	for _, fact := range e.Evidence {
		fmt.Fprintf(w, "  - %s\n", text.Terminal(fact))
	}
	if len(e.Commands) > 0 {
		fmt.Fprintln(w, "\nNext:")
	}
	printAdvice(w, "  ", e.Plan)
	return w.Flush()
}
