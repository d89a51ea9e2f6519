//go:build e2e && linux

package realnode

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"

	"github.com/pinwatch/pinwatch/tests/internal/crawl"
	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// Run is one run of the workflow in the package crawl.
type Run struct {
	harness.Execution
	Started time.Time
	Pace    time.Duration // zero if it waits for a signal, or has only one step
	// Build is the one that it is pinned to. For new work that is known only once the run has completed.
	Build string
	// Steps is empty until it has completed.
	Steps []crawl.Step
}

// LongestGap returns the longest time between two steps of a completed run.
func (r Run) LongestGap() (gap time.Duration) {
	for i := 1; i < len(r.Steps); i++ {
		gap = max(gap, r.Steps[i].At.Sub(r.Steps[i-1].At))
	}
	return gap
}

var runSerial atomic.Int64

func (team *Team) start(prefix string, in crawl.Input) (Run, error) {
	id, started := fmt.Sprintf("%s-%d", prefix, runSerial.Add(1)), time.Now()
	run, err := team.Temporal.Client.ExecuteWorkflow(harness.Context(), client.StartWorkflowOptions{ID: id, TaskQueue: crawl.Queue}, crawl.Workflow, in)
	if err != nil {
		return Run{}, fmt.Errorf("start %s: %w", id, err)
	}
	return Run{Execution: harness.Execution{WorkflowID: id, RunID: run.GetRunID()}, Started: started, Pace: in.Pace}, nil
}

// StartPinned starts two runs on a build that is current, which go on until Finish. The first takes a step at the pace.
// The second waits for a signal, with nothing pending.
func (team *Team) StartPinned(build string, pace time.Duration) []Run {
	team.t.Helper()
	// The queues learn of a new current version a moment after the deployment.
	Wait(team.t, "new work to go to "+build, func() error {
		probe, err := team.start("probe", crawl.Input{})
		require.NoError(team.t, err)
		if ran := team.await(probe).Build; ran != build {
			return errors.New("it goes to " + ran)
		}
		return nil
	})
	var runs []Run
	for _, in := range []crawl.Input{{UntilFinish: true, Pace: pace}, {UntilFinish: true}} {
		run, err := team.start("pinned-"+build, in)
		require.NoError(team.t, err)
		run.Build = build
		runs = append(runs, run)
	}
	for _, run := range runs {
		harness.Eventually(team.t, run.WorkflowID+" to be pinned", func() bool {
			return team.Temporal.Describe(run.Execution).GetWorkflowExecutionInfo().GetVersioningInfo().GetBehavior() == enumspb.VERSIONING_BEHAVIOR_PINNED
		})
	}
	return runs
}

// Finish has each pinned run take a last step, and returns them completed. Every step must have run on the run's own build.
func (team *Team) Finish(runs ...Run) []Run {
	team.t.Helper()
	for _, run := range runs {
		require.NoError(team.t, team.Temporal.Client.SignalWorkflow(harness.Context(), run.WorkflowID, run.RunID, crawl.FinishSignal, nil))
	}
	return team.awaitAll(runs)
}

func (team *Team) awaitAll(runs []Run) []Run {
	team.t.Helper()
	var completed []Run
	for _, run := range runs {
		completed = append(completed, team.await(run))
	}
	return completed
}

func (team *Team) await(run Run) Run {
	team.t.Helper()
	if err := team.Temporal.Client.GetWorkflow(harness.Context(), run.WorkflowID, run.RunID).Get(harness.Context(), &run.Steps); err != nil {
		state := team.Temporal.Describe(run.Execution)
		team.t.Fatalf("%s, started at %s, did not complete: %v\nversion: %v\nworkflow task: %v\nactivities: %v", run.WorkflowID, run.Started.Format(time.TimeOnly), err,
			state.GetWorkflowExecutionInfo().GetVersioningInfo(), state.GetPendingWorkflowTask(), state.GetPendingActivities())
	}
	run.Build = cmp.Or(run.Build, run.Steps[0].WorkflowBuild)
	strays := slices.DeleteFunc(slices.Clone(run.Steps), func(s crawl.Step) bool { return s.WorkflowBuild == run.Build && s.ActivityBuild == run.Build })
	assert.Empty(team.t, strays, "steps of %s that did not run on %s", run.WorkflowID, run.Build)
	return run
}

// NewWork is a stream of runs of one step each.
type NewWork struct {
	team *Team
	stop func()

	mu   sync.Mutex
	runs []Run
}

// SendNewWork starts a run after each interval, until Finish.
func (team *Team) SendNewWork(interval time.Duration) *NewWork {
	w := &NewWork{team: team}
	w.stop = repeat(team.t, interval, func() {
		run, err := team.start("new", crawl.Input{})
		if !assert.NoError(team.t, err) {
			return
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.runs = append(w.runs, run)
	})
	return w
}

// WaitServed waits until a run that starts after this call has completed on one of the builds.
func (w *NewWork) WaitServed(builds ...string) {
	t := w.team.t
	t.Helper()
	w.mu.Lock()
	next := len(w.runs)
	w.mu.Unlock()
	Wait(t, fmt.Sprintf("new work to be done by %v", builds), func() error {
		w.mu.Lock()
		runs := w.runs[next:]
		w.mu.Unlock()
		err := errors.New("none has started")
		for _, run := range runs {
			run = w.team.await(run)
			if slices.Contains(builds, run.Build) {
				return nil
			}
			next++
			err = errors.New("it goes to " + run.Build)
		}
		return err
	})
}

// CatchUp waits until every run that has started so far has completed.
func (w *NewWork) CatchUp() {
	w.team.t.Helper()
	w.mu.Lock()
	runs := w.runs
	w.mu.Unlock()
	w.team.awaitAll(runs)
}

// Finish ends the stream, and returns every run completed. Each must have had its activity run by its own build.
func (w *NewWork) Finish() []Run {
	w.team.t.Helper()
	w.stop()
	return w.team.awaitAll(w.runs)
}
