package main

import (
	"context"
	"strings"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

const maxSuggestions = 3

// suggestionFor returns a sentence with the flags that were likely meant in place of v, or "". Other
// namespaces are looked at only if nobody chose this one. What it cannot read it leaves out.
func suggestionFor(ctx context.Context, client *temporal.Client, v incident.Version, namespaceDefaulted bool) string {
	if d, _ := client.DescribeDeployment(ctx, v.Deployment); d != nil {
		return suggestBuilds(v.BuildID, d.BuildIDs)
	}
	var here []string
	for _, name := range nearestNames(v.Deployment, listedDeployments(ctx, client)) {
		if name != v.Deployment { // The listing can be behind a deletion.
			here = append(here, text.Shell("--deployment-name", name))
		}
	}
	if !namespaceDefaulted {
		return didYouMean(here)
	}
	exact, near := suggestOtherNamespaces(ctx, client, v.Deployment)
	if len(exact)+len(here) > 0 {
		return didYouMean(append(exact, here...))
	}
	return didYouMean(near)
}

func suggestBuilds(typed string, builds []string) string {
	var choices []string
	for _, build := range nearestNames(typed, builds) {
		choices = append(choices, text.Shell("--build-id", build))
	}
	if len(choices) > 0 || len(builds) == 0 {
		return didYouMean(choices)
	}
	return "Its newest builds are: " + text.Shell(builds[:min(len(builds), maxSuggestions)]...)
}

func listedDeployments(ctx context.Context, client *temporal.Client) (names []string) {
	listed, _ := client.ListDeployments(ctx)
	for _, d := range listed {
		names = append(names, d.Name)
	}
	return names
}

func didYouMean(choices []string) string {
	if len(choices) == 0 {
		return ""
	}
	return "Did you mean " + strings.Join(choices[:min(len(choices), maxSuggestions)], " or ") + "?"
}
