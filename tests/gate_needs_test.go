package tests

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// startCheck starts check on its defaults. One that passes takes the settling time, so a test starts several at once.
func startCheck(t *testing.T, address string, ns *harness.Namespace, args ...string) *harness.Process {
	t.Helper()
	return harness.Command{Args: slices.Concat([]string{"check", "--address", address, "-n", ns.Name, "--call-timeout", "2m"}, args)}.Start(t)
}

// assertExit waits for a command, and checks its exit code and that it says each of the things.
func assertExit(t *testing.T, p *harness.Process, code int, says ...string) harness.Result {
	t.Helper()
	result := p.Wait()
	assert.Equal(t, code, result.Code, result)
	for _, words := range says {
		assert.Contains(t, result.Stdout+result.Stderr, words)
	}
	return result
}

func waitActivityStarted(t *testing.T, ns *harness.Namespace, run harness.Execution) {
	t.Helper()
	harness.Eventually(t, "the activity to start", func() bool {
		pending := ns.Describe(run).GetPendingActivities()
		return len(pending) == 1 && pending[0].GetState() == enumspb.PENDING_ACTIVITY_STATE_STARTED
	})
}

func TestCheckFailsWhileAScheduleWouldStartRunsThatNobodyServes(t *testing.T) {
	t.Parallel()
	ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	old, current := crawlerBuild("v1"), crawlerBuild("v2")
	mailer, shared := harness.Version{Deployment: "prod/mailer", BuildID: "m1"}, harness.Version{Deployment: "prod/shared", BuildID: "s1"}
	for _, v := range []harness.Version{old, current, mailer, shared} {
		ns.StartCurrent(v)
	}
	plain := ns.StartWorker(harness.WorkerSpec{Queue: shared.Queue()})
	const nightly = "it's nightly"
	ns.CreateYearlySchedule(nightly, current.Queue(), false, time.Time{})
	ns.CreateYearlySchedule("paused", mailer.Queue(), true, time.Time{})
	ns.CreateYearlySchedule("ends-first", mailer.Queue(), false, time.Now().Add(time.Hour))
	ns.CreateYearlySchedule("shared", shared.Queue(), false, time.Time{})
	check := func(args ...string) *harness.Process { return startCheck(t, ns.Address, ns, args...) }
	proxy.Deny(harness.Method("DescribeSchedule"))

	whole, one, unreadable := check(current.Deployment, "-o", "json"), check(current.Flags()...), startCheck(t, proxy.Address, ns, mailer.Deployment)
	for _, passes := range []*harness.Process{check(old.Flags()...), check(mailer.Deployment), check(shared.Deployment)} {
		assertExit(t, passes, 0, "No open workflow")
	}
	assertExit(t, one, 2, "QueueAtRisk", "1 unpaused Schedule", nightly)
	assertExit(t, unreadable, 1, "DescribeSchedule")
	var doc struct {
		Findings []struct {
			Schedules []string
			Commands  []printedCommand
		}
	}
	assertExit(t, whole, 2).JSON(t, &doc)
	require.Len(t, doc.Findings, 1)
	assert.Equal(t, []string{nightly}, doc.Findings[0].Schedules)

	paused := runPrinted(t, commandWith(t, doc.Findings[0].Commands, "schedule toggle"))
	require.Zero(t, paused.Code, paused)
	// Temporal goes on listing the workers that have stopped.
	var stopped atomic.Pointer[workflowservice.DescribeTaskQueueResponse]
	lingering := harness.NewTemporalProxy(t, harness.ProxySpec{})
	var described atomic.Int32
	harness.EditReplies(lingering, func(c harness.Call, r *workflowservice.DescribeTaskQueueResponse) {
		if c.Request.(*workflowservice.DescribeTaskQueueRequest).GetTaskQueueType() != enumspb.TASK_QUEUE_TYPE_WORKFLOW {
			return
		}
		forgotten := described.Add(1) > 3
		r.Pollers = slices.DeleteFunc(slices.Clone(stopped.Load().GetPollers()), func(p *taskqueuepb.PollerInfo) bool {
			return forgotten && p.GetDeploymentOptions().GetBuildId() == ""
		})
	})
	listed, err := ns.Client.DescribeTaskQueue(harness.Context(), shared.Queue(), enumspb.TASK_QUEUE_TYPE_WORKFLOW)
	require.NoError(t, err)
	stopped.Store(listed)
	plain.Stop()
	whole, abandoned := check(current.Deployment), startCheck(t, lingering.Address, ns, shared.Deployment)
	assertExit(t, whole, 0)
	assertExit(t, abandoned, 2, "1 unpaused Schedule")
}

func TestCheckFailsWhileAnActivityIsUnderWayOnItsWorkers(t *testing.T) {
	t.Parallel()
	ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	v1, v2, planner := crawlerBuild("v1"), crawlerBuild("v2"), harness.Version{Deployment: "prod/planner", BuildID: "p1"}
	ns.StartCurrent(v1)
	ns.StartCurrent(planner)
	long := []harness.Step{harness.RunLongActivity}
	moved := ns.StartRun(harness.RunSpec{Version: v1, Steps: long})
	caller := ns.StartRun(harness.RunSpec{Version: planner, Type: harness.AutoUpgradeWorkflow, ActivityQueue: v1.Queue(), Steps: long})
	waitActivityStarted(t, ns, moved)
	waitActivityStarted(t, ns, caller)
	bystander := ns.StartPinned(planner, 1)[0]
	ns.StartCurrent(v2)
	ns.Override(v2, moved)
	ns.StartWorker(harness.WorkerSpec{Queue: v1.Queue()}) // So that no queue is at risk.
	atRisk := func(p *harness.Process) (runs []harness.Execution) {
		var doc scanDocument
		assertExit(t, p, 2).JSON(t, &doc)
		for _, f := range doc.Findings {
			if f.Kind == "ActivityAtRisk" {
				assert.Contains(t, f.Cause, "Export")
				assert.NotContains(t, f.Commands[0].Command, "rescue")
				runs = append(runs, f.executions()...)
			}
		}
		return runs
	}
	check := func(args ...string) *harness.Process {
		return startCheck(t, ns.Address, ns, append(args, "-o", "json", "--all", "--sample", "1")...)
	}

	one, whole, loose := check(v1.Flags()...), check(v1.Deployment), check(append(v1.Flags(), "--strict=false")...)
	assert.ElementsMatch(t, []harness.Execution{moved, caller}, atRisk(one))
	assert.Equal(t, []harness.Execution{caller}, atRisk(whole), "the moved run is pinned to the deployment")
	assertExit(t, loose, 0)

	// No number of other runs hides one.
	ns.Terminate(moved)
	harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.ListWorkflowExecutionsResponse) {
		i := slices.IndexFunc(r.Executions, func(e *workflowpb.WorkflowExecutionInfo) bool { return e.GetExecution().GetRunId() == bystander.RunID })
		if i >= 0 {
			r.Executions = append(slices.Repeat(r.Executions[i:i+1], 510), r.Executions...)
		}
	})
	crowded := func(args ...string) *harness.Process {
		return startCheck(t, proxy.Address, ns, slices.Concat(v1.Flags(), []string{"--visibility-rps", "100"}, args)...)
	}
	all, part, whole := crowded(), crowded("--max-runs", "5"), check(v1.Deployment)
	assertExit(t, all, 2, caller.WorkflowID, "--max-runs cuts it short")
	assertExit(t, part, 0, "Not looked at: the activities of all but 5 open runs")
	assert.Equal(t, []harness.Execution{caller}, atRisk(whole))

	ns.Terminate(caller)
	assertExit(t, check(v1.Flags()...), 0)
}

func TestCheckFailsWhileAMovedRunHasASessionOnItsWorkers(t *testing.T) {
	t.Parallel()
	ns, v1, v2 := harness.NewNamespace(t), crawlerBuild("v1"), crawlerBuild("v2")
	ns.StartWorker(harness.WorkerSpec{Version: v1, Sessions: true})
	ns.SetCurrent(v1)
	run := ns.StartRun(harness.RunSpec{Version: v1, Steps: []harness.Step{harness.OpenSession}})
	waitActivityStarted(t, ns, run)
	ns.StartCurrent(v2)
	ns.Override(v2, run)

	result := assertExit(t, startCheck(t, ns.Address, ns, v1.Flags()...), 2, "ActivityAtRisk", run.WorkflowID)

	assert.NotContains(t, result.Stdout, "QueueAtRisk")
}

func TestCheckDoesNotBelieveItsFirstZero(t *testing.T) {
	t.Parallel()
	harness.RealWaits(t)
	ns, v1 := harness.NewNamespace(t), crawlerBuild("v1")
	ns.StartCurrent(v1)
	run := ns.StartPinned(v1, 1)[0]
	var checks []*harness.Process
	for _, args := range [][]string{v1.Flags(), {v1.Deployment}, {v1.Deployment, "--strict=false"}} {
		proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
		// The deployment's name alone is in the queries about all of its versions.
		proxy.Lag(run, harness.Version{Deployment: v1.Deployment}, 3*time.Second)
		checks = append(checks, startCheck(t, proxy.Address, ns, args...))
	}
	for _, check := range checks {
		assertExit(t, check, 2, "AtRisk", run.WorkflowID)
	}
}

func TestGuardAndTemplatesOutlastAZeroFromAStaleIndex(t *testing.T) {
	t.Parallel()
	harness.RealWaits(t)
	f, proxy := viaProxy(t)
	f.CreateConnection(harness.ConnectionSpec{Kind: harness.ConnectionKind, Address: proxy.Address})
	twd := f.Deploy(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Annotations: map[string]string{"pinwatch.dev/open-pinned-runs": "2"}})
	v0, v1 := twd.RollOut("v0"), twd.Version("v1")
	proxy.FreezeIndex(f.Temporal, v0)
	twd.RollOut("v1")
	f.Temporal.StartPinned(v1, 2)
	twd.RollOut("v2")
	d := f.StartDaemon("guard: {enabled: true}")
	waitTemplates(t, f, 3)

	twd.Child("v1").Delete()
	f.Temporal.ForceDeleteVersion(v1)

	assert.Contains(t, d.WaitRecord("msg", "could not update the counts of open pinned runs; retrying").Str("error"), staleCause)
	assert.Contains(t, d.WaitRecord("msg", "could not tell whether a pod template is still needed; keeping it").Str("error"), staleCause)
	assert.Equal(t, "2", annotatedRuns(twd))
	assert.Len(t, keptTemplates(t, f), 3)
}
