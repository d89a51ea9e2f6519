package watcher

import (
	"cmp"
	"context"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/twds"
)

// surveyor finds the TWDs that cannot be watched, for one term.
type surveyor struct {
	*Watcher
	term *term
	// since holds when each unwatched TWD, by UID, and each failing listing, by problem ID, was first seen so.
	since map[string]time.Time
}

func (s *surveyor) run(ctx context.Context) {
	ticker := time.NewTicker(s.o.Config.Teardown.RetryInterval)
	defer ticker.Stop()
	for {
		if survey := s.survey(ctx); ctx.Err() == nil {
			s.term.reporter.Surveyed(survey)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (s *surveyor) survey(ctx context.Context) incident.Survey {
	started, l := time.Now(), s.o.TWDs.Listings()
	groups, complete := s.groups(ctx, l)
	survey := incident.Survey{Started: started, Complete: complete, Partial: len(l.Unlisted) > 0, Covers: l.Covers}
	since := map[string]time.Time{}
	age := func(key string) time.Duration {
		since[key] = cmp.Or(s.since[key], started)
		return started.Sub(since[key])
	}
	for id, group := range groups {
		// Each TWD has its own clock: a stream of installs through one connection is no lasting problem.
		var longest time.Duration
		for _, t := range group.TWDs {
			longest = max(longest, age(string(t.UID)))
		}
		if group.Unlisted || group.Outage {
			longest = age(id)
		}
		finding := group.Finding()
		if group.Unlisted {
			finding.WorkerDeployments = max(1, len(group.TWDs)+s.onlyRemembered(group.About.Namespace))
		}
		if longest >= s.grace(group.Problem) {
			survey.Findings = append(survey.Findings, finding)
		} else {
			survey.Recent = append(survey.Recent, finding)
		}
	}
	s.since = since
	return survey
}

// grace gives an outage of the API server as long as one of Temporal has.
func (s *surveyor) grace(p twds.Problem) time.Duration {
	if p.Outage {
		return s.o.Config.Detector.BlindAfter
	}
	return s.o.Config.Timing().UnwatchedGrace
}

// groups puts each unwatched TWD under the first of its problems.
func (s *surveyor) groups(ctx context.Context, l twds.Listings) (groups twds.Groups, complete bool) {
	groups, complete = twds.Groups{}, l.Settled
	for _, problem := range l.Unlisted {
		groups.Add(problem)
	}
	all := s.o.TWDs.All()
	twds.Sort(all)
	for _, t := range all {
		var problem *twds.Problem
		c, known := s.o.TWDs.Connection(t.Connection)
		switch {
		case t.Terminating() && s.handedOver(t):
		case l.Hiding(t.Kind, t.Namespace) != nil:
			problem = l.Hiding(t.Kind, t.Namespace)
		case t.Malformed == "" && t.Connection.Kind == kube.ClusterConnection && l.ClusterConnections != nil:
			problem = twds.ClusterConnectionsUnreadable(l.ClusterConnections)
		case t.Malformed == "" && !known:
			complete = false
		default:
			if problem = twds.ProblemOf(t, c); problem == nil {
				if err := s.o.Registry.Unusable(ctx, targets.EndpointOf(t, c)); err != nil {
					problem = twds.NoCredentials(t, err)
				}
			}
		}
		if problem != nil {
			groups.Add(problem, t)
		}
	}
	return groups, complete
}

// handedOver reports whether a deleted TWD's teardown knows where to look, and so reports its own failures.
func (s *surveyor) handedOver(t *kube.TWD) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry := s.tracked[string(t.UID)]
	return entry != nil && entry.subject.Known()
}

// onlyRemembered counts the TWDs of a namespace, or of all, that the ledger has and no cache does.
func (s *surveyor) onlyRemembered(namespace string) (count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, subject := range s.term.unmatched {
		if namespace == "" || subject.Object.Namespace == namespace {
			count++
		}
	}
	return count
}
