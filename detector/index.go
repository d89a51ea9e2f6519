package detector

import (
	"context"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// maxDoubted bounds the deployments that a scan compares with their listing. A stale index shows in any.
const maxDoubted = 5

// doubts is where visibility disagreed with what the server described. Noting them costs no call.
type doubts struct {
	deployments []string
	// closed is the latest close of a run that was listed as open.
	closed time.Time
}

// compareWithListing is given a version's description, or nil if it does not exist.
func (s *scan) compareWithListing(v incident.Version, info *temporal.VersionInfo) {
	var listed, described [2]bool
	d, isListed := s.deployments[v.Deployment]
	if isListed {
		listed = [2]bool{d.Current == v.BuildID, d.RampingBuildID == v.BuildID}
	}
	if info != nil {
		described = [2]bool{info.Current, info.Ramping}
	}
	if listed != described || (info != nil && !isListed) {
		s.doubt(v.Deployment)
	}
}

// correctListing has the later stages go by a description that the listing has yet to catch up with.
func (s *scan) correctListing(described *temporal.Deployment) {
	s.doubt(described.Name)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deployments[described.Name] = described
}

func (s *scan) doubt(deployment string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.doubts.deployments) < maxDoubted && !slices.Contains(s.doubts.deployments, deployment) {
		s.doubts.deployments = append(s.doubts.deployments, deployment)
	}
}

func (s *scan) compareWithRow(e *temporal.Execution) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e != nil && e.Closed.After(s.doubts.closed) {
		s.doubts.closed = e.Closed
	}
}

// doubtUnlisted asks after a few of the expected deployments that are not listed. Most have just had no worker yet.
func (s *scan) doubtUnlisted(ctx context.Context) {
	unlisted := slices.DeleteFunc(slices.Clone(s.expected), func(name string) bool {
		_, listed := s.deployments[name]
		return listed || !temporal.SafeName(name) || !s.covered(name)
	})
	slices.Sort(unlisted)
	temporal.Each(&s.failures, s.memory.unlisted.next(slices.Compact(unlisted), maxDoubted), parallelism, func(name string) error {
		d, err := s.observer.Deployment(ctx, name)
		if s.memory.unlisted.checked(name, d != nil); d != nil {
			s.doubt(name)
		}
		return err
	})
}

// checkIndex fails the scan if the doubts are more than ordinary lag.
func (s *scan) checkIndex(ctx context.Context) {
	if !s.failures.None() {
		return
	}
	s.doubtUnlisted(ctx)
	s.failures.Add(s.client.AwaitIndex(ctx, s.doubts.deployments...))
	s.failures.Add(s.client.CheckIndexSince(ctx, s.doubts.closed))
	s.listed = s.listed && s.failures.None()
}
