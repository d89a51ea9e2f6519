package detector

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/verdict"
)

// replayFailures are the runs that one version fails to replay.
type replayFailures struct {
	runs []incident.Run
	// unseen counts more that are presumed to, and listedOn are the versions on which visibility has them all.
	unseen   int64
	listedOn []incident.Version
}

// checkReplay reports the versioned runs whose workflow task keeps failing as non-deterministic.
func (s *scan) checkReplay(ctx context.Context) {
	groups, err := s.client.ListReplayFailures(ctx)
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
		for _, e := range described {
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
		}
		if last != nil {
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
		s.report(ctx, incident.Finding{
			Kind: incident.ReplayFailing, Version: v, Count: int64(len(f.runs)) + f.unseen, Query: temporal.ReplayQuery(f.listedOn),
			Cause: fmt.Sprintf("%s cannot replay these workflows: each workflow task fails as non-deterministic.", workers),
		}, f.runs)
	}
}
