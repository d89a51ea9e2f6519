package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// standsFor lets one argument take the place of a flag.
func standsFor(flag string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch given := cmd.Flag(flag); {
		case len(args) == 0:
			return nil
		case len(args) > 1:
			return fmt.Errorf("%s takes one argument, for --%s, and was given %q", cmd.CommandPath(), flag, args)
		case given.Changed && given.Value.String() != args[0]:
			return fmt.Errorf("the argument %q and --%s %q differ: give only one", args[0], flag, given.Value)
		}
		return cmd.Flags().Set(flag, args[0])
	}
}

// firstValue returns a flag's value, or the first of a repeatable one.
func firstValue(flag *pflag.Flag) string { return valuesOf(flag)[0] }

// valuesOf returns at least one value.
func valuesOf(flag *pflag.Flag) []string {
	if values, repeatable := flag.Value.(pflag.SliceValue); repeatable && len(values.GetSlice()) > 0 {
		return values.GetSlice()
	}
	return []string{flag.Value.String()}
}
