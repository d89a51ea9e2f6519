package rescue

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// This file finds the overrides that rescues have left. It only reads, so the daemon uses it too.

// maxHeirs bounds the heirs that are described only to report them.
const maxHeirs = 1000

// Left is one run that still carries a rescue's override.
type Left struct {
	incident.OverriddenRun
	from          incident.Version
	to            temporal.Override
	authorUnknown bool
}

// FindLeft describes the runs, and the heirs of the forebears, and returns those that carry
// a rescue's override. With an error it returns those found so far.
func FindLeft(ctx context.Context, client *temporal.Client, runs []incident.Run, forebears []temporal.Sampled) ([]Left, error) {
	heirs := 0
	listErr := client.ListHeirs(ctx, forebears, func(run incident.Run) error {
		if heirs++; heirs > maxHeirs {
			return temporal.ErrStop
		}
		runs = append(runs, run)
		return nil
	})
	seen := map[string]bool{}
	var distinct []incident.Run
	for _, run := range runs {
		if !seen[run.RunID] {
			seen[run.RunID] = true
			distinct = append(distinct, run)
		}
	}
	origins := temporal.NewOrigins(client)
	found, err := reconcile.TryMap(ctx, distinct, parallelism, func(ctx context.Context, run incident.Run) (Left, error) {
		e, err := client.DescribeRun(ctx, run.WorkflowID, run.RunID)
		if e == nil || !e.Open() || e.Override == (temporal.Override{}) || e.Override.OneTime {
			return Left{}, err
		}
		return leftOn(ctx, client, origins, e)
	})
	return slices.DeleteFunc(found, func(l Left) bool { return l.RunID == "" }), cmp.Or(listErr, err)
}

// leftOn returns the zero Left unless a rescue would take the run's override for its own.
func leftOn(ctx context.Context, client *temporal.Client, origins *temporal.Origins, e *temporal.Execution) (Left, error) {
	origin, err := origins.Of(ctx, e)
	if err != nil || origin.Run.RunID == "" {
		return Left{}, err
	}
	left, ours := Left{to: e.Override, authorUnknown: origin.Author == ""}, false
	if left.authorUnknown {
		if left.from, err = client.VersionBeforeOverride(ctx, origin.Run); err == nil && left.from.BuildID != "" && left.from != left.to.Version {
			ours, err = client.OverriddenFrom(ctx, origin.Run, left.from)
		}
	}
	// An upgrade pins runs too, so the method is the author's and not the override's.
	for _, to := range []temporal.Override{e.Override, {Behavior: temporal.BehaviorAutoUpgrade}} {
		if source, matches := strings.CutPrefix(origin.Author, Request{To: to}.authorPrefix()); matches {
			left.from.Deployment, left.from.BuildID, ours = strings.Cut(source, ":")
			left.to = to
		}
	}
	if err != nil || !ours {
		return Left{}, err
	}
	left.OverriddenRun = incident.OverriddenRun{WorkflowID: e.WorkflowID, RunID: e.RunID, Resumed: Arrived(e, left.from)}
	return left, nil
}

// Arrived reports whether the latest task of a run that has an override was completed where that sends it.
func Arrived(e *temporal.Execution, from incident.Version) bool {
	if e.Override.Behavior == temporal.BehaviorAutoUpgrade {
		return e.LastVersion != from && !e.InTransition
	}
	return e.LastVersion == e.Override.Version
}

// GroupLeft makes one entry for each rescue.
func GroupLeft(runs []Left, sampled bool) (groups []incident.LeftOverride) {
	rank := func(l Left) int {
		if l.Resumed {
			return 0
		}
		return 1
	}
	slices.SortFunc(runs, func(a, b Left) int {
		return cmp.Or(cmp.Compare(a.from.String(), b.from.String()), cmp.Compare(a.to.Version.String(), b.to.Version.String()),
			cmp.Compare(rank(a), rank(b)), cmp.Compare(a.WorkflowID, b.WorkflowID))
	})
	for i, run := range runs {
		if i == 0 || run.from != runs[i-1].from || run.to != runs[i-1].to {
			groups = append(groups, incident.LeftOverride{
				Method: Request{To: run.to}.Method(), Version: run.from, ToDeployment: run.to.Version.Deployment, ToBuildID: run.to.Version.BuildID, Sampled: sampled,
			})
		}
		group := &groups[len(groups)-1]
		group.Count, group.AuthorUnknown = group.Count+1, group.AuthorUnknown || run.authorUnknown
		if run.Resumed {
			group.Resumed++
		}
		if len(group.Runs) < incident.MaxOverriddenRuns {
			group.Runs = append(group.Runs, run.OverriddenRun)
		}
	}
	return groups
}
