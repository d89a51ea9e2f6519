package detector

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/pinned"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/verdict"
)

const wouldStrand = "Deleting this version, or its workers, would strand these workflows."

// CheckOptions tune a check.
type CheckOptions struct {
	// Sample is how many runs a finding lists.
	Sample int
	// Strict also looks for what needs the workers without being pinned to them: QueueAtRisk and ActivityAtRisk.
	Strict bool
	// MaxRuns bounds the runs that a strict check describes for that. With 0 it describes all that it must.
	MaxRuns int
	// LongSearch, if set, is called once when that search goes beyond its first runs.
	LongSearch func()
}

// Checked is the outcome of a check.
type Checked struct {
	incident.Scan
	// Exists is false if Temporal has no such version or deployment.
	Exists bool
	// Schedules are those that make up the QueueAtRisk finding, with its runs.
	Schedules []string
	// NotChecked says what the check did not look at.
	NotChecked []string
}

// Check says whether deleting a version would strand anything, or with an empty build ID any version
// of the deployment. It returns a clean result only once its zero can be believed.
func Check(ctx context.Context, client *temporal.Client, v incident.Version, options CheckOptions) Checked {
	c := &check{CheckOptions: options, doomed: v}
	started := time.Now()
	namespaceID, err := client.NamespaceID(ctx)
	if err != nil {
		return Checked{Scan: incident.Scan{Target: client.Target(), Started: started, Err: err}}
	}
	stale := client.AwaitIndex(ctx, v.Deployment)
	doubt := pinned.Confirm(ctx, client, v, func() bool {
		c.scan = &scan{
			Options: Options{Sample: c.Sample}, client: client, target: client.Target(), namespaceID: namespaceID,
			memory: &memory{}, observer: verdict.NewObserver(client),
			result: incident.Scan{Target: client.Target(), NamespaceID: namespaceID, Started: started},
		}
		c.failures.Add(stale)
		c.checkPinned(ctx)
		// A strict check fails on an unknown name, with no need to wait.
		return c.failures.None() && len(c.result.Findings) == 0 && (c.Exists || !c.Strict)
	})
	c.failures.Add(doubt)
	// The search rests on the same index as the count, and takes far longer to fail.
	if c.Strict && c.Exists && c.failures.None() {
		c.failures.Add(c.checkDependents(ctx))
	}
	c.keepRunsOffDoomedVersions()
	c.checkIndex(ctx)
	c.Scan = c.finish()
	return c.Checked
}

// check is one call of Check.
type check struct {
	*scan
	CheckOptions
	Checked
	doomed incident.Version
	// deployment is nil if Temporal does not have it.
	deployment *temporal.Deployment
}

// checkPinned finds out whether the name exists, and reports each version that has pinned runs.
func (c *check) checkPinned(ctx context.Context) {
	s, v := c.scan, c.doomed
	var err error
	c.deployment, err = s.observer.Deployment(ctx, v.Deployment)
	s.failures.Add(err)
	c.Exists = c.deployment != nil && (v.BuildID == "" || slices.Contains(c.deployment.BuildIDs, v.BuildID))
	if c.Strict && c.deployment != nil && v.BuildID != "" {
		// The summaries can be wrong either way, and here the answer decides the result.
		info, err := s.observer.Version(ctx, v)
		s.failures.Add(err)
		c.Exists = info != nil
	}
	builds := []string{v.BuildID}
	if v.BuildID == "" {
		// The runs say which versions matter. The deployment's summaries can miss one.
		builds, err = s.client.OtherPinnedBuilds(ctx, v.Deployment, nil)
		s.failures.Add(err)
	}
	temporal.Each(&s.failures, builds, parallelism, func(build string) error {
		v := incident.Version{Deployment: v.Deployment, BuildID: build}
		found, err := s.surveyPinned(ctx, v, anyRun)
		if found.refuted || found.Count <= 0 {
			return about(v, err)
		}
		f := incident.Finding{
			Kind: incident.AtRisk, Version: v, Count: found.Count, UpperBound: found.UpperBound, Query: found.Query, Cause: wouldStrand,
		}
		info, describeErr := s.observer.Version(ctx, v)
		if info == nil && describeErr == nil {
			f.Workers, f.Cause = incident.WorkersDeleted, "The version no longer exists, so these workflows are already stranded."
		} else if describeErr == nil {
			f.StuckWorkflowID, describeErr = s.firstStuck(ctx, found.pending)
		}
		s.report(ctx, f, found.runs)
		return about(v, cmp.Or(err, describeErr))
	})
}

// keepRunsOffDoomedVersions keeps the advice from naming a version that would go with the deployment.
func (c *check) keepRunsOffDoomedVersions() {
	for i := range c.result.Findings {
		if f := &c.result.Findings[i]; c.doomed.BuildID == "" && f.Kind == incident.AtRisk && f.Workers != incident.WorkersDeleted {
			f.LiveBuildID, f.NewWorkServed = "", f.NewWorkServed && f.CurrentBuildID == ""
		}
	}
}

// firstStuck returns the workflow ID of a run that has a problem, or "".
func (s *scan) firstStuck(ctx context.Context, runs []*temporal.Execution) (string, error) {
	for _, e := range runs {
		if v, err := s.observer.Judge(ctx, e, nil); err != nil {
			return "", err
		} else if len(v.Problems) > 0 {
			return e.WorkflowID, nil
		}
	}
	return "", nil
}

// EachRun streams every run of a finding, its sample first, and holds one page at a time.
func EachRun(ctx context.Context, client *temporal.Client, f incident.Finding, each func(incident.Run) error) error {
	sampled := map[string]bool{}
	for _, run := range f.Runs {
		sampled[run.RunID] = true
		if err := each(run); err != nil {
			return err
		}
	}
	if int64(len(f.Runs)) >= f.Count && f.Kind != incident.DeadRouting {
		return nil
	}
	s := &scan{observer: verdict.NewObserver(client)}
	// described passes on the runs that pick takes. Visibility knows nothing of tasks.
	described := func(pick func(*temporal.Execution) (incident.Run, bool, error)) func(incident.Run) error {
		return func(run incident.Run) error {
			if sampled[run.RunID] {
				return nil
			}
			e, err := client.DescribeRun(ctx, run.WorkflowID, run.RunID)
			if e == nil {
				return err
			}
			run, taken, err := pick(e)
			if taken {
				return each(run)
			}
			return err
		}
	}
	judged := func(match func(verdict.Problem) bool) func(incident.Run) error {
		return described(func(e *temporal.Execution) (incident.Run, bool, error) {
			p, found, err := s.problemOf(ctx, e, f.Queues, match)
			return blockedBy(e, p), found, err
		})
	}
	switch f.Kind {
	case incident.DeadRouting:
		return cmp.Or(client.ListRouted(ctx, f.Queues, judged(routedTo(f.Version))), eachLost(ctx, client, f, sampled, each))
	case incident.QueueAtRisk:
		return client.ListRouted(ctx, f.Queues, described(func(e *temporal.Execution) (incident.Run, bool, error) {
			depends, err := s.dependsOn(ctx, e, f.Version, f.Queues)
			return e.Stranded(), depends, err
		}))
	case incident.ActivityAtRisk:
		return client.ListBegun(ctx, time.Time{}, described(func(e *temporal.Execution) (incident.Run, bool, error) {
			return e.Run, len(activitiesOn(e, f.Version)) > 0, nil
		}))
	case incident.ReplayFailing:
		return client.EachReplayFailure(ctx, judged(func(p verdict.Problem) bool { return p.Kind == f.Kind && p.Version == f.Version }))
	}
	return client.ListPinned(ctx, f.Version, 0, func(run incident.Run) error {
		if sampled[run.RunID] {
			return nil
		}
		return each(run)
	})
}
