package detector

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// A visibility call costs five times what describing a version does, and a SQL store may read
// every newer run to reach one version's. So a version that is likely to have pinned runs is
// checked on a guess, and left out of the listing. These bound the guesses; none of them decides a finding.
const (
	// maxSkipped bounds the length of the listing's query.
	maxSkipped = 500
	// At a crowded page, each one's versions are guessed up to fewDeployments, and its latest up to
	// someDeployments. Up to that many, a first scan guesses each one's versions beforehand.
	fewDeployments  = 8
	someDeployments = 50
)

// listDeployments goes by the listing alone once the daemon is primed: it resolves nothing on one scan.
func (s *scan) listDeployments(ctx context.Context) {
	s.deployments = map[string]*temporal.Deployment{}
	if !s.memory.primed {
		s.ahead.calls.Go(func() { s.client.LearnServer(ctx) })
	}
	listed, err := s.client.ListDeployments(ctx)
	s.addDeployments(listed)
	if err == nil && !s.memory.primed {
		s.describeDeploymentsAhead(ctx)
		listed, err = s.client.LeftOut(ctx, listed)
		s.addDeployments(listed)
	}
	s.failures.Add(err)
}

func (s *scan) addDeployments(listed []*temporal.Deployment) {
	// One that continues as new can be listed twice, the newer first.
	for _, d := range slices.Backward(listed) {
		if s.covered(d.Name) && temporal.SafeName(d.Name) {
			s.deployments[d.Name] = d
		}
	}
}

// routed returns the current and ramping versions, sorted.
func (s *scan) routed() (routed []incident.Version) {
	for _, d := range s.deployments {
		for _, id := range []string{d.Current, d.RampingBuildID} {
			if id != "" {
				routed = append(routed, incident.Version{Deployment: d.Name, BuildID: id})
			}
		}
	}
	slices.SortFunc(routed, compareVersions)
	return routed
}

// candidates returns the versions to check: every covered one that has an open
// pinned run, the current and ramping ones whose turn it is, and some guesses.
func (s *scan) candidates(ctx context.Context) []incident.Version {
	routed := s.routed()
	due := s.memory.routed.next(routed, s.memory.limit(routedPerScan))
	s.describeAhead(ctx, due)
	likely := s.likely(ctx, routed)
	s.describeAhead(ctx, likely)

	g := &guesser{scan: s, asked: map[string]bool{}}
	var err error
	s.found, err = s.client.PinnedVersionsWith(ctx, slices.Concat(due[:min(len(due), maxSkipped)], likely), g.guess)
	s.failures.Add(err)

	// Versions known to have pinned runs go first, in case the scan is cut short.
	var versions []incident.Version
	seen := map[incident.Version]bool{}
	for _, v := range slices.Concat(s.found, likely, due, g.guesses) {
		if s.covered(v.Deployment) && !seen[v] {
			seen[v] = true
			versions = append(versions, v)
		}
	}
	return versions
}

// likely returns the versions, other than the routed ones, that probably have pinned runs.
func (s *scan) likely(ctx context.Context, routed []incident.Version) []incident.Version {
	versions := slices.Collect(maps.Keys(s.memory.likely))
	if !s.memory.primed && len(s.deployments) <= someDeployments {
		// This costs no call, since a first scan describes them all for their queues.
		versions = append(versions, s.undrained(ctx, slices.Collect(maps.Keys(s.deployments)), nil)...)
	}
	slices.SortFunc(versions, compareVersions)
	return slices.DeleteFunc(slices.Compact(versions), func(v incident.Version) bool {
		_, isRouted := slices.BinarySearchFunc(routed, v, compareVersions)
		return isRouted
	})
}

// rememberLikely notes which of the candidates the next scan need not find again.
func (s *scan) rememberLikely(ctx context.Context, candidates []incident.Version) {
	likely := map[incident.Version]bool{}
	for _, v := range candidates {
		hadRuns := s.memory.likely[v] || slices.Contains(s.found, v)
		keep := hadRuns
		if s.observer.Described(v) {
			// A routed version is kept for the scan after its replacement.
			info, _ := s.observer.Version(ctx, v)
			hasFinding := slices.ContainsFunc(s.result.Findings, func(f incident.Finding) bool { return f.Version == v })
			keep = hasFinding || (info != nil && !info.Drained && (hadRuns || info.Draining || info.Current || info.Ramping))
		}
		if keep {
			likely[v] = true
		}
	}
	s.memory.likely = likely
}

// guesser saves a page a version when runs are grouped by version.
type guesser struct {
	scan    *scan
	asked   map[string]bool
	guesses []incident.Version
}

func (g *guesser) guess(ctx context.Context, crowded []incident.Version) []incident.Version {
	deployments, before := g.scan.deployments, len(g.guesses)
	var ask []string
	for name, d := range deployments {
		isCrowded := slices.ContainsFunc(crowded, func(v incident.Version) bool { return v.Deployment == name })
		if !g.asked[name] && (isCrowded || len(deployments) <= fewDeployments) {
			g.asked[name] = true
			ask = append(ask, name)
		}
		if before == 0 && d.Latest != "" && len(deployments) <= someDeployments {
			g.guesses = append(g.guesses, incident.Version{Deployment: name, BuildID: d.Latest})
		}
	}
	g.guesses = append(g.guesses, g.scan.undrained(ctx, ask, crowded)...)
	return g.guesses[before:]
}

// undrained returns the versions of the deployments that the server does not call drained, and all
// the versions of one where it says that of a crowded version.
func (s *scan) undrained(ctx context.Context, deployments []string, crowded []incident.Version) (versions []incident.Version) {
	var mu sync.Mutex
	temporal.Each(&s.failures, deployments, parallelism, func(name string) error {
		// Without this answer the listing finds the same versions, only later.
		d, _ := s.observer.Deployment(ctx, name)
		if d == nil {
			return nil
		}
		trustDrained := !slices.ContainsFunc(crowded, func(v incident.Version) bool { return v.Deployment == name && slices.Contains(d.Drained, v.BuildID) })
		mu.Lock()
		defer mu.Unlock()
		for _, id := range d.BuildIDs {
			if id != "" && (!slices.Contains(d.Drained, id) || !trustDrained) {
				versions = append(versions, incident.Version{Deployment: name, BuildID: id})
			}
		}
		return nil
	})
	return versions
}
