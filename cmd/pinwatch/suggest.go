package main

import (
	"context"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

const (
	maxChoices   = 3
	suggestCalls = 8
)

// suggestionFor returns a sentence with the flags that were likely meant in place of v, or "". Other
// namespaces are looked at only if nobody chose this one. What it cannot read it leaves out.
func suggestionFor(ctx context.Context, client *temporal.Client, v incident.Version, namespaceDefaulted bool) string {
	if d, _ := client.DescribeDeployment(ctx, v.Deployment); d != nil {
		return forBuild(v.BuildID, d.BuildIDs)
	}
	var here []string
	for _, name := range nearest(v.Deployment, deployments(ctx, client)) {
		if name != v.Deployment { // The listing can be behind a deletion.
			here = append(here, text.Shell("--deployment-name", name))
		}
	}
	if !namespaceDefaulted {
		return ask(here)
	}
	exact, near := elsewhere(ctx, client, v.Deployment)
	if len(exact)+len(here) > 0 {
		return ask(append(exact, here...))
	}
	return ask(near)
}

func forBuild(typed string, builds []string) string {
	var choices []string
	for _, build := range nearest(typed, builds) {
		choices = append(choices, text.Shell("--build-id", build))
	}
	if len(choices) > 0 || len(builds) == 0 {
		return ask(choices)
	}
	return "Its newest builds are: " + text.Shell(builds[:min(len(builds), maxChoices)]...)
}

// elsewhere returns the flags for the deployments of other namespaces that have the name, and a near one.
func elsewhere(ctx context.Context, client *temporal.Client, typed string) (exact, near []string) {
	namespaces, _ := client.Neighbours(ctx)
	slices.Sort(namespaces)
	found := make([][]string, len(namespaces))
	var group errgroup.Group
	group.SetLimit(suggestCalls)
	for i, namespace := range namespaces {
		group.Go(func() error {
			neighbour := client.Neighbour(namespace)
			defer neighbour.Close()
			found[i] = nearest(typed, deployments(ctx, neighbour))
			return nil
		})
	}
	_ = group.Wait()
	for i, names := range found {
		if slices.Contains(names, typed) {
			exact = append(exact, text.Shell("-n", namespaces[i]))
		} else if len(names) > 0 {
			near = append(near, text.Shell("-n", namespaces[i], "--deployment-name", names[0]))
		}
	}
	return exact, near
}

func deployments(ctx context.Context, client *temporal.Client) (names []string) {
	listed, _ := client.ListDeployments(ctx)
	for _, d := range listed {
		names = append(names, d.Name)
	}
	return names
}

func ask(choices []string) string {
	if len(choices) == 0 {
		return ""
	}
	return "Did you mean " + strings.Join(choices[:min(len(choices), maxChoices)], " or ") + "?"
}
