// Package detector finds workflow runs that cannot make progress because of
// worker versioning. It starts from Temporal alone, and only reads.
package detector

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/verdict"
)

// DefaultSample is how many runs a finding lists unless told otherwise.
const DefaultSample = 20

// parallelism bounds the calls that one scan has under way in each stage.
const parallelism = 8

// Options tune a scan.
type Options struct {
	// Grace is how long a queue with work may go unserved before that is a finding.
	Grace time.Duration
	// Sample is how many runs a finding lists.
	Sample int
	// QueueLimit is how many task queues the server allows a version.
	QueueLimit int
	// AllQueues also checks the queues of AutoUpgrade runs, and of those that have never completed a task.
	AllQueues bool
	// TaskQueues are also checked, even if no version has them.
	TaskQueues []string
}

// Scan scans the client's namespace once.
func Scan(ctx context.Context, client *temporal.Client, options Options) incident.Scan {
	id, err := client.NamespaceID(ctx)
	if err != nil {
		return incident.Scan{Target: client.Target(), Started: time.Now(), Err: err}
	}
	s := &scan{Options: options, client: client, target: client.Target(), namespaceID: id, memory: &memory{}}
	return s.run(ctx)
}

// scan is one pass over one namespace through one client.
type scan struct {
	Options
	client      *temporal.Client
	target      incident.Target
	namespaceID string
	// covers may be nil, for all deployments.
	covers  func(deployment string) bool
	vacated []incident.Vacated
	watched []incident.Version
	// expected are the deployments that Kubernetes has.
	expected []string
	// unresolved are the findings of open incidents about queues.
	unresolved []incident.Finding
	memory     *memory
	observer   *verdict.Observer
	// early may be nil. It is given findings before the scan ends, and newFinding says that there are some.
	early      func(context.Context, incident.Scan)
	newFinding retry.Wake

	// deployments does not change while versions are checked.
	deployments map[string]*temporal.Deployment
	// found are the versions that the listing of pinned runs brought.
	found []incident.Version
	// listed is set if both listings went through.
	listed bool
	ahead  ahead
	// losing has the workflow queues on which a run has lately timed out before its first task.
	losing map[incident.Queue]bool

	failures temporal.Failures

	mu     sync.Mutex
	result incident.Scan
	doubts doubts
	leads  map[incident.Queue]lead
}

// run takes these steps, so calls grow with versions and queues, and never with healthy runs:
//
//  1. List the deployments, for their current and ramping versions.
//  2. List pinned runs a page at a time, leaving out the versions that are already known.
//  3. Describe each version with its backlogs. For a healthy one that is all.
//  4. Where a backlog is old, a run was lost or no version serves a queue, look at that queue's workers.
//  5. For a version that is missing or unserved, count its runs and describe a sample.
//  6. Look at the runs that are marked as failing, and check that the index can be believed.
//
// Visibility lags, and a backlog keeps the tasks of runs that have closed or moved. So those only say
// where to look, and the described runs decide.
func (s *scan) run(ctx context.Context) incident.Scan {
	s.result = incident.Scan{Target: s.target, NamespaceID: s.namespaceID, Started: time.Now()}
	s.observer = verdict.NewObserver(s.client)
	s.leads = map[incident.Queue]lead{}
	losing := startAhead(&s.ahead, func() losingQueues { return s.findLosing(ctx) })
	marked := startAhead(&s.ahead, func() markedRuns { return s.listMarked(ctx) })
	s.listDeployments(ctx)
	versions := s.candidates(ctx)
	// Failures are added in a fixed order, so that one outage gives the same error in every scan.
	s.failures.Add(losing().err)
	s.losing = losing().queues
	s.listed = s.failures.None()

	stop := s.reportEarly(ctx, len(versions))
	temporal.Each(&s.failures, versions, parallelism, func(v incident.Version) error { return s.checkVersion(ctx, v) })
	s.ahead.calls.Wait()
	s.rememberLikely(ctx, versions)
	s.checkUnserved(ctx)
	s.checkReplay(ctx, marked())
	s.checkIndex(ctx)
	s.settle(ctx, versions)
	stop()
	if len(s.result.Findings) > 0 {
		s.result.NamespaceID = s.presentID(ctx)
		identify(s.result.Findings, s.result.NamespaceID)
	}

	result := s.finish()
	s.memory.take(result)
	return result
}

// presentID returns the ID of the namespace as it is now, which may have been made again.
func (s *scan) presentID(ctx context.Context) string {
	if id, _ := s.client.PresentNamespaceID(ctx); id != "" && id == s.client.KnownNamespaceID() {
		return id
	}
	return s.namespaceID
}

func identify(findings []incident.Finding, namespaceID string) {
	for i, f := range findings {
		findings[i].ID = incident.ID(f.Kind, namespaceID, f.Version)
	}
}

func (s *scan) finish() incident.Scan {
	slices.SortFunc(s.result.Findings, func(a, b incident.Finding) int {
		return cmp.Or(compareVersions(a.Version, b.Version), cmp.Compare(a.Kind, b.Kind))
	})
	s.result.Err, s.result.Duration = s.failures.Err(), time.Since(s.result.Started)
	return s.result
}

func (s *scan) covered(deployment string) bool { return s.covers == nil || s.covers(deployment) }

// report completes a finding, given the runs that were described for it, and records it.
func (s *scan) report(ctx context.Context, f incident.Finding, runs []incident.Run) {
	f.ID, f.Target = incident.ID(f.Kind, s.namespaceID, f.Version), s.target
	// Blocked runs lead the sample, the longest wait first.
	slices.SortStableFunc(runs, func(a, b incident.Run) int {
		if aBlocked, bBlocked := a.State == incident.Blocked, b.State == incident.Blocked; aBlocked && !bBlocked {
			return -1
		} else if bBlocked && !aBlocked {
			return 1
		}
		return a.BlockedSince.Compare(b.BlockedSince)
	})
	for _, run := range runs {
		if run.State == incident.Blocked {
			f.Blocked++
			f.WaitingSince = earliest(f.WaitingSince, run.BlockedSince)
		}
	}
	f.Runs = runs
	s.observer.Complete(ctx, &f)
	f.Runs = sampleOf(runs, s.Sample)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.result.Findings = append(s.result.Findings, f)
	s.newFinding.Signal()
}

// sampleOf takes the first runs, and leaves up to half of the room to lost ones, which come last.
func sampleOf(runs []incident.Run, size int) []incident.Run {
	first := slices.IndexFunc(runs, func(run incident.Run) bool { return run.State == incident.Lost })
	if first < 0 {
		first = len(runs)
	}
	lost := runs[first:]
	sample := append([]incident.Run{}, runs[:min(first, size-min(len(lost), size/2))]...)
	return append(sample, lost[:min(len(lost), size-len(sample))]...)
}

// problemOf returns the first of a run's problems that matches, as far as the given queues go; nil is all.
func (s *scan) problemOf(ctx context.Context, e *temporal.Execution, queues []incident.Queue, match func(verdict.Problem) bool) (verdict.Problem, bool, error) {
	v, err := s.observer.Judge(ctx, e, queues)
	if i := slices.IndexFunc(v.Problems, match); i >= 0 {
		return v.Problems[i], true, err
	}
	return verdict.Problem{}, false, err
}

// blockedBy returns the run as a finding lists it.
func blockedBy(e *temporal.Execution, p verdict.Problem) incident.Run {
	run := e.Run
	run.State, run.BlockedSince = incident.Blocked, p.Since
	return run
}

// settle answers for the watched versions. Candidates are all that can have pinned runs.
func (s *scan) settle(ctx context.Context, candidates []incident.Version) {
	if !s.listed {
		return
	}
	watched := slices.DeleteFunc(slices.Clone(s.watched), s.hasPinnedFinding)
	temporal.Each(&s.failures, watched, parallelism, func(v incident.Version) error {
		if slices.Contains(candidates, v) || !s.covered(v.Deployment) {
			if settled, err := s.settled(ctx, v); err != nil || !settled {
				return about(v, err)
			}
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.result.Settled = append(s.result.Settled, v)
		return nil
	})
}

// hasPinnedFinding is for use between stages.
func (s *scan) hasPinnedFinding(v incident.Version) bool {
	return slices.ContainsFunc(s.result.Findings, func(f incident.Finding) bool { return f.Version == v && f.Kind.Pinned() })
}

func (s *scan) settled(ctx context.Context, v incident.Version) (bool, error) {
	if !temporal.SafeName(v.Deployment) {
		return true, nil // No run can be pinned to such a name.
	}
	if pinned, err := s.client.CountPinned(ctx, v); err != nil || pinned.Count == 0 {
		return err == nil, err
	}
	info, err := s.client.DescribeVersion(ctx, v)
	if err != nil || info == nil {
		return false, err
	}
	for _, q := range info.Queues {
		if workers, err := s.observer.Workers(ctx, q, v); err != nil || workers.Serve() {
			return err == nil, err
		}
	}
	return false, nil
}

func about(v incident.Version, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("version %s: %w", v, err)
}

func compareVersions(a, b incident.Version) int {
	return cmp.Or(cmp.Compare(a.Deployment, b.Deployment), cmp.Compare(a.BuildID, b.BuildID))
}

// earliest takes the zero time for unknown.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
