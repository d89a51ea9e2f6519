package main

import "github.com/spf13/cobra"

func newRescueCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rescue",
		Short: "Get stranded workflows running again",
		// With these two, a mistyped subcommand is an error and not a page of help.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		newReviveCommand(),
		newMoveCommand(),
		newAutoUpgradeCommand(),
	)
	return cmd
}
