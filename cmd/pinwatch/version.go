package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/pinwatch/pinwatch/config"
)

func newVersionCommand() *cobra.Command {
	var output outputFormat
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if output.isJSON() {
				return printJSON(cmd.OutOrStdout(), map[string]string{"version": config.BuildVersion(), "go": runtime.Version()})
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "pinwatch %s (%s)\n", config.BuildVersion(), runtime.Version())
			return err
		},
	}
	output.addTo(cmd)
	return cmd
}
