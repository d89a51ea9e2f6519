package main

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/revive"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

// unneededRevivals returns the revived Deployments that can go. They harm no run, so a failure to look is only a warning.
func (c *checkFlags) unneededRevivals(ctx context.Context, cmd *cobra.Command, client *temporal.Client, findings []incident.Finding) (unneeded []revive.Revived) {
	warn := func(err error) {
		if err != nil {
			cmd.PrintErrln("pinwatch: warning: could not look for revived Deployments that are no longer needed:", text.Terminal(err.Error()))
		}
	}
	all, err := c.revivals(ctx, client)
	warn(err)
	all = slices.DeleteFunc(all, func(r revive.Revived) bool {
		return slices.ContainsFunc(findings, func(f incident.Finding) bool {
			return f.Version == r.Version || (f.Kind == incident.ActivityAtRisk && f.BuildID == "")
		})
	})
	type need struct {
		reason string
		err    error
	}
	needs := reconcile.Map(all, max(1, len(all)), func(r revive.Revived) need {
		reason, err := r.NeededFor(ctx, client)
		return need{reason, err}
	})
	place := c.connection.source.place()
	for i, r := range all {
		warn(needs[i].err)
		if needs[i] == (need{}) {
			r.Removal = place.Fit(advice.Plan{Commands: []incident.Command{{Line: r.Removal}}}).Commands[0].Line
			unneeded = append(unneeded, r)
		}
	}
	return unneeded
}

// revivals asks Kubernetes if a TWD was named and its address is in use, and otherwise Temporal.
func (c *checkFlags) revivals(ctx context.Context, client *temporal.Client) ([]revive.Revived, error) {
	v, twd := c.version.Version, c.connection.source.found
	if twd != nil && twd.endpoint.Target == client.Target() {
		if all, err := revive.ListRevived(ctx, twd.cluster, twd.endpoint.K8sNamespace); err == nil {
			return slices.DeleteFunc(all, func(r revive.Revived) bool {
				return r.Deployment != v.Deployment || (v.BuildID != "" && r.BuildID != v.BuildID) || !r.Polls(twd.Target)
			}), nil
		}
	}
	return revive.InferRevived(ctx, client, v)
}

func printUnneededRevivals(w io.Writer, all []revive.Revived) {
	for _, r := range all {
		say := fmt.Sprintf("The revived Deployment %s/%s %s.", r.Namespace, r.Name, r.Unneeded())
		if r.Inferred {
			say += " Temporal lists them for five minutes after it has gone."
		}
		fmt.Fprintln(w)
		printAdvice(w, "", advice.Plan{Say: say, Commands: []incident.Command{{Purpose: "Delete it", Line: r.Removal}}})
	}
}
