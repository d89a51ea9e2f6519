package detector

import (
	"context"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/retry"
)

// A finding waits for others before it is handed on, so that people get them in one message.
const (
	// gatherTime is longer than most scans take, which then report all at once.
	gatherTime = 10 * time.Second
	// With more than manyVersions to check, the end is too far off to wait for.
	manyVersions    = 4 * parallelism
	shortGatherTime = 500 * time.Millisecond
)

// reportEarly hands new findings to s.early while the scan goes on. None is handed on after stop has returned.
func (s *scan) reportEarly(ctx context.Context, versions int) (stop func()) {
	if s.early == nil {
		return func() {}
	}
	gather := gatherTime
	if versions > manyVersions {
		gather = shortGatherTime
	}
	s.newFinding = retry.NewWake()
	stopped, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		s.handOnFindings(ctx, gather, stopped)
	}()
	return func() {
		close(stopped)
		<-done
	}
}

// handOnFindings waits for a finding, gathers those that follow it, and repeats until stopped.
func (s *scan) handOnFindings(ctx context.Context, gather time.Duration, stopped <-chan struct{}) {
	told := 0
	for arrives(s.newFinding, stopped) && arrives(time.After(gather), stopped) {
		id := s.presentID(ctx)
		s.mu.Lock()
		findings := slices.Clone(s.result.Findings[told:])
		s.mu.Unlock()
		told += len(findings)
		if len(findings) > 0 && ctx.Err() == nil {
			identify(findings, id)
			s.early(ctx, incident.Scan{Target: s.target, NamespaceID: id, Findings: findings})
		}
	}
}

func arrives[T any](event <-chan T, stopped <-chan struct{}) bool {
	select {
	case <-event:
		return true
	case <-stopped:
		return false
	}
}
