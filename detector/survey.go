package detector

import (
	"context"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/verdict"
)

// maxDescribed bounds the search for a run that bears a finding out.
const maxDescribed = 200

// describe returns runs that were listed as open as they are now, in order, with nil for one that is gone.
func (s *scan) describe(ctx context.Context, runs []incident.Run) ([]*temporal.Execution, error) {
	return reconcile.TryMap(ctx, runs, parallelism, func(ctx context.Context, run incident.Run) (*temporal.Execution, error) {
		e, err := s.client.DescribeRun(ctx, run.WorkflowID, run.RunID)
		s.compareWithRow(e)
		return e, err
	})
}

// survey is what is known of the runs pinned to a version. Visibility lags, so
// each run that was described has had the last word on whether it counts.
type survey struct {
	temporal.Pinned
	runs []incident.Run
	// pending are those of them that have a task.
	pending []*temporal.Execution
	// proven is set if a run met the test, and refuted if every run failed it.
	proven, refuted bool
}

// surveyPinned counts the runs pinned to v and describes a sample. It
// describes more, up to maxDescribed, until one meets the test. With an error
// it returns what it has learnt.
func (s *scan) surveyPinned(ctx context.Context, v incident.Version, test test) (survey, error) {
	var result survey
	limit := max(s.Sample, maxDescribed)
	pinned, listed, err := s.client.SamplePinned(ctx, v, limit)
	if result.Pinned = pinned; err != nil || result.Count == 0 {
		result.refuted = err == nil
		return result, err
	}
	complete := len(listed) < limit
	for len(listed) > 0 && (!result.proven || len(result.runs) < s.Sample) {
		size := max(s.Sample-len(result.runs), 1)
		if !result.proven && len(result.runs) >= max(s.Sample, 1) {
			size = DefaultSample
		}
		batch := listed[:min(size, len(listed))]
		listed = listed[len(batch):]
		described, err := s.describe(ctx, batch)
		if err != nil {
			result.runs = append(result.runs, batch...)
			return result, err
		}
		if err := result.take(described, v, test); err != nil {
			return result, err
		}
	}
	result.refuted = result.Count <= 0 || (complete && !result.proven)
	return result, nil
}

func (r *survey) take(described []*temporal.Execution, v incident.Version, test test) (err error) {
	for _, e := range described {
		switch {
		case e != nil && e.PinnedTo(v):
			if len(e.Tasks) > 0 {
				r.pending = append(r.pending, e)
			}
			if !r.proven && err == nil {
				r.proven, err = test(e)
			}
			r.runs = append(r.runs, e.Stranded())
		case !r.UpperBound: // An upper bound stays what its query counts.
			r.Count--
		}
	}
	return err
}

// test says whether a run bears a finding out.
type test func(*temporal.Execution) (bool, error)

func anyRun(*temporal.Execution) (bool, error) { return true, nil }

// stuckAs returns a test for a problem of a kind on one of the queues. Only a deleted version needs no waiting task.
func (s *scan) stuckAs(ctx context.Context, kind incident.Kind, queues []incident.Queue) test {
	return func(e *temporal.Execution) (bool, error) {
		p, found, err := s.problemOf(ctx, e, queues, func(p verdict.Problem) bool { return p.Kind == kind })
		if found && err == nil && kind != incident.VersionDeleted && !s.overdue(p.Since) {
			// A failed canary gives a run a new task, but not a new grace period.
			err = s.client.ReadStall(ctx, e)
			if task, pending := e.WorkflowTask(); pending && task.Queue == p.Queue {
				p.Since = task.Due
			}
		}
		return found && (kind == incident.VersionDeleted || s.overdue(p.Since)), err
	}
}

func (s *scan) overdue(since time.Time) bool { return !since.IsZero() && time.Since(since) > s.Grace }
