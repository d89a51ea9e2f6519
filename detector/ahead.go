package detector

import (
	"context"
	"sync"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

const (
	// maxAhead keeps a version that the listing finds from waiting for the rate limit behind those that were guessed.
	maxAhead = 5 * parallelism / 2
	// aheadAtOnce leaves it room among the calls under way.
	aheadAtOnce = parallelism - 2
)

// ahead describes the first few versions that a scan is sure to check, while it is still listing the rest.
// It judges nothing: each answer, or failure, waits for the version's check.
type ahead struct {
	calls   sync.WaitGroup
	answers map[incident.Version]func() description
	slots   chan struct{}
}

type description struct {
	info *temporal.VersionInfo
	err  error
}

// startAhead starts a call whose answer is needed later, and returns the way to wait for that.
func startAhead[T any](a *ahead, call func() T) (answer func() T) {
	answer = sync.OnceValue(call)
	a.calls.Go(func() { answer() })
	return answer
}

// describeDeploymentsAhead is for a first scan, whose listing of pinned runs waits for their versions.
func (s *scan) describeDeploymentsAhead(ctx context.Context) {
	for name := range s.deployments {
		if len(s.deployments) <= fewDeployments {
			s.ahead.calls.Go(func() { _, _ = s.observer.Deployment(ctx, name) })
		}
	}
}

// describeAhead must not be called once the checks have started.
func (s *scan) describeAhead(ctx context.Context, versions []incident.Version) {
	if s.ahead.answers == nil {
		s.ahead.answers = map[incident.Version]func() description{}
		s.ahead.slots = make(chan struct{}, aheadAtOnce)
	}
	for _, v := range versions {
		if len(s.ahead.answers) < maxAhead && s.ahead.answers[v] == nil && s.covered(v.Deployment) {
			s.ahead.answers[v] = startAhead(&s.ahead, func() description {
				s.ahead.slots <- struct{}{}
				defer func() { <-s.ahead.slots }()
				info, err := s.client.DescribeVersionBacklogs(ctx, v)
				return description{info, err}
			})
		}
	}
}

// describeVersion returns the first description of v, with its backlogs.
func (s *scan) describeVersion(ctx context.Context, v incident.Version) (*temporal.VersionInfo, error) {
	if answer := s.ahead.answers[v]; answer != nil {
		return answer().info, answer().err
	}
	return s.client.DescribeVersionBacklogs(ctx, v)
}
