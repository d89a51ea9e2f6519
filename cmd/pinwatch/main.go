// Command pinwatch finds, reports and recovers Temporal workflows that are
// stranded on a deleted worker version.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	_ "time/tzdata" // Schedules may name a time zone, and the image has no zone files.

	"github.com/spf13/cobra"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/text"
)

const (
	exitError    = 1
	exitFindings = 2
)

// errFindings ends a command that ran to the end and has printed findings.
var errFindings = errors.New("there are findings")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal kills.
	err := newRootCommand().ExecuteContext(ctx)
	if err == nil {
		return
	}
	code := exitFindings
	if !errors.Is(err, errFindings) {
		code = exitError
		for line := range strings.SplitSeq("pinwatch: "+strings.TrimSpace(err.Error()), "\n") {
			fmt.Fprintln(os.Stderr, text.Terminal(strings.ReplaceAll(line, "\t", "  ")))
		}
	}
	printHelmRepair(os.Stderr)
	os.Exit(code)
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "pinwatch",
		Short:         "Find, report and recover Temporal workflows stranded on a deleted worker version",
		Version:       config.BuildVersion(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
	})
	root.AddCommand(
		newRunCommand(),
		newReleaseCommand(),
		newScanCommand(),
		newCheckCommand(),
		newVersionsCommand(),
		newIncidentsCommand(),
		newAckCommand(),
		newUnackCommand(),
		newExplainCommand(),
		newRescueCommand(),
		newLifeboatCommand(),
		newDoctorCommand(),
		newVersionCommand(),
	)
	return root
}
