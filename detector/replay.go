package detector

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
	"github.com/pinwatch/pinwatch/internal/verdict"
)

// replayFailures are the runs that one version fails to replay.
type replayFailures struct {
	runs []incident.Run
	// unseen counts more that are presumed to, and listedOn are the versions on which visibility has them all.
	unseen   int64
	listedOn []incident.Version
	// otherCause names the workflow types of those that fail for another cause than non-determinism.
	otherCause []string
	// anyCause is set if Temporal has not marked them all as non-deterministic.
	anyCause bool
}

// markedRuns are those that Temporal has marked as failing their workflow task.
type markedRuns struct {
	groups []*temporal.ReplayFailures
	err    error
}

func (s *scan) listMarked(ctx context.Context) (m markedRuns) {
	m.groups, m.err = s.client.ListReplayFailures(ctx)
	return m
}

// checkReplay reports the versioned runs whose workflow task keeps failing as non-deterministic, or on another build than their last.
func (s *scan) checkReplay(ctx context.Context, marked markedRuns) {
	groups, err := marked.groups, marked.err
	if errors.Is(err, temporal.ErrNoReportedProblems) {
		s.result.ReplayUnchecked = err.Error()
		return
	}
	s.failures.Add(err)
	failing := map[incident.Version]*replayFailures{}
	temporal.Each(&s.failures, groups, 1, func(g *temporal.ReplayFailures) error {
		if g.Version.BuildID != "" && !s.covered(g.Version.Deployment) {
			return nil
		}
		described, err := s.describe(ctx, g.Sample)
		var last *replayFailures
		bugs := 0
		for _, e := range described {
			if e != nil && e.KeepsFailing && !e.FailsReplay && !e.ChangedBuild() {
				bugs++
				continue
			}
			p, found, judgeErr := s.problemOf(ctx, e, nil, func(p verdict.Problem) bool { return p.Kind == incident.ReplayFailing })
			if err = errors.Join(err, judgeErr); !found || !s.covered(p.Deployment) {
				continue
			}
			if failing[p.Version] == nil {
				failing[p.Version] = &replayFailures{}
			}
			last = failing[p.Version]
			if last.runs = append(last.runs, blockedBy(e, p)); !slices.Contains(last.listedOn, g.Version) {
				last.listedOn = append(last.listedOn, g.Version)
			}
			last.anyCause = last.anyCause || !e.FailsReplay
			if !e.FailsReplay && e.Stall != nil && !e.Stall.FailsReplay && !slices.Contains(last.otherCause, e.WorkflowType) {
				last.otherCause = append(last.otherCause, e.WorkflowType)
			}
		}
		if last != nil && bugs == 0 {
			last.unseen += g.Count - int64(len(g.Sample))
		}
		return err
	})
	for _, v := range slices.SortedFunc(maps.Keys(failing), compareVersions) {
		f, workers := failing[v], "This version's workers"
		if v.BuildID == "" {
			workers = "The unversioned workers"
		}
		slices.SortFunc(f.listedOn, compareVersions)
		cause := fmt.Sprintf("%s cannot replay these workflows: each workflow task fails as non-deterministic.", workers)
		if slices.Sort(f.otherCause); len(f.otherCause) > 0 {
			cause = fmt.Sprintf("%s keep failing the workflow tasks of runs that another build has run so far. They may lack these workflow types: %s.",
				workers, text.FirstOf(f.otherCause, maxNamed))
		}
		s.report(ctx, incident.Finding{
			Kind: incident.ReplayFailing, Version: v, Count: int64(len(f.runs)) + f.unseen, Query: temporal.ReplayQuery(f.listedOn, f.anyCause), Cause: cause,
		}, f.runs)
	}
}
