package main

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pinwatch/pinwatch/internal/temporal"
)

// temporalChoices finds names in one namespace. The command and its arguments are those typed so far.
type temporalChoices func(ctx context.Context, client *temporal.Client, cmd *cobra.Command, args []string) []string

// completeVersions completes those of the flags for deployments and builds that the command has by now.
func (t *temporalFlags) completeVersions(cmd *cobra.Command) {
	completeFlag(cmd, "deployment-name", t.completing(deploymentNames))
	completeFlag(cmd, "to-deployment-name", t.completing(deploymentNames))
	completeFlag(cmd, "build-id", t.completing(sourceBuilds))
	completeFlag(cmd, "to-build-id", t.completing(destinationBuilds))
}

// completing offers the names from every namespace that the flags choose.
func (t *temporalFlags) completing(find temporalChoices) cobra.CompletionFunc {
	return completion(func(ctx context.Context, cmd *cobra.Command, args []string) (choices []choice) {
		if t.source.apply(ctx, cmd) != nil {
			return nil
		}
		clients, _ := t.newClients(ctx)
		for _, client := range clients {
			for _, name := range find(ctx, client, cmd, args) {
				choices = append(choices, choice{value: name})
			}
			client.Close()
		}
		return choices
	})
}

func deploymentNames(ctx context.Context, client *temporal.Client, _ *cobra.Command, _ []string) (names []string) {
	listed, _ := client.ListDeployments(ctx)
	for _, d := range listed {
		names = append(names, d.Name)
	}
	return names
}

// sourceBuilds includes the deleted builds that runs are still pinned to.
func sourceBuilds(ctx context.Context, client *temporal.Client, cmd *cobra.Command, args []string) []string {
	deployment := cmp.Or(firstValue(cmd.Flag("deployment-name")), strings.Join(args, ""))
	builds := buildsOf(ctx, client, deployment)
	deleted, _ := client.OtherPinnedBuilds(ctx, deployment, builds)
	return append(builds, deleted...)
}

func destinationBuilds(ctx context.Context, client *temporal.Client, cmd *cobra.Command, _ []string) []string {
	return buildsOf(ctx, client, cmp.Or(firstValue(cmd.Flag("to-deployment-name")), firstValue(cmd.Flag("deployment-name"))))
}

func buildsOf(ctx context.Context, client *temporal.Client, deployment string) []string {
	if d, _ := client.DescribeDeployment(ctx, deployment); d != nil {
		return d.BuildIDs
	}
	return nil
}
