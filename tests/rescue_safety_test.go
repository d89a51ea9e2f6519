package tests

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	deploymentpb "go.temporal.io/api/deployment/v1"
	enumspb "go.temporal.io/api/enums/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func overrideOf(ns *harness.Namespace, run harness.Execution) *workflowpb.VersioningOverride {
	return ns.Describe(run).GetWorkflowExecutionInfo().GetVersioningInfo().GetVersioningOverride()
}

// startOdd starts runs on v1 with other code, whose histories no ordinary worker can replay.
func startOdd(t *testing.T, ns *harness.Namespace, count int) []harness.Execution {
	t.Helper()
	v1 := crawlerBuild("v1")
	worker := ns.StartWorker(harness.WorkerSpec{Version: v1, Incompatible: true})
	defer worker.Stop()
	ns.SetCurrent(v1)
	runs := ns.StartPinned(v1, count)
	harness.Eventually(t, "the runs to get past their timers", func() bool {
		return !slices.ContainsFunc(runs, func(run harness.Execution) bool {
			resp := ns.Describe(run)
			return resp.GetWorkflowExecutionInfo().GetHistoryLength() <= 6 || resp.GetPendingWorkflowTask() != nil
		})
	})
	return runs
}

func TestRescueProbesEverySleepingRunAndPutsBackThoseThatFail(t *testing.T) {
	t.Parallel()
	for name, method := range map[string][]string{"move": moveToV2, "auto-upgrade": autoUpgrading} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns, proxy, v1 := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{}), crawlerBuild("v1")
			odd := startOdd(t, ns, 3)
			newest := ns.Strand(v1, 1)[0]
			ns.StartCurrent(crawlerBuild("v2"))

			report := rescueJSON(t, 1, plainRescue(proxy.Address, ns, method, "--yes"))

			assert.Equal(t, "3 of 4 runs failed", report.Error)
			assert.Equal(t, "waiting", report.outcomes()[newest.WorkflowID])
			assert.Zero(t, proxy.Count(harness.Method("SignalWorkflowExecution", "SignalWithStartWorkflowExecution")))
			assert.Equal(t, []string{"v2"}, ns.Complete(newest))
			ns.StartWorker(harness.WorkerSpec{Version: v1, Incompatible: true})
			assert.Equal(t, []string{"v1", "v1", "v1"}, ns.Complete(odd...))
		})
	}
}

func TestRescueStopsAtTheFirstRunThatUnversionedWorkersKeep(t *testing.T) {
	t.Parallel()
	ns, v1 := harness.NewNamespace(t), crawlerBuild("v1")
	startOdd(t, ns, 3)
	ns.Strand(v1, 1)
	ns.StartWorker(harness.WorkerSpec{Queue: v1.Queue()})
	args := plainRescue(ns.Address, ns, autoUpgrading)
	harness.Eventually(t, "the new workers to poll", func() bool { return harness.Pinwatch(t, args...).Code == 0 })

	report := rescueJSON(t, 1, append(args, "--yes"))

	// A run goes back if that comes before the retry of its task, so the first may not be the one that they keep.
	lost := slices.IndexFunc(report.Runs, func(r rescuedRun) bool { return strings.Contains(r.Detail, "cannot take it back") })
	require.Positive(t, lost, report)
	assert.Equal(t, len(report.Runs)-1-lost, report.Outcomes["untouched"], report)
	assert.Equal(t, 1, report.Outcomes["waiting"], report)
}

func TestRescueAutoUpgradePinsRunsToTheVersionThatTookThem(t *testing.T) {
	t.Parallel()
	ns, v1, v3 := harness.NewNamespace(t), crawlerBuild("v1"), crawlerBuild("v3")
	runs := ns.Strand(v1, 3)
	ns.StartCurrent(crawlerBuild("v2"))
	if ns.Server().AtLeast("1.30") { // An earlier release left this on a sleeping run.
		_, err := ns.Service.UpdateWorkflowExecutionOptions(harness.Context(), harness.OverrideRequest(ns.Name, runs[2], "pinwatch rescue auto-upgrade "+v1.String(),
			&workflowpb.VersioningOverride{Override: &workflowpb.VersioningOverride_AutoUpgrade{AutoUpgrade: true}}))
		require.NoError(t, err)
		harness.Eventually(t, "visibility to show that", func() bool { return ns.Count(`TemporalWorkflowVersioningBehavior="AutoUpgrade"`) == 1 })
	}

	assert.Equal(t, 3, rescueJSON(t, 0, plainRescue(ns.Address, ns, autoUpgrading, "--yes")).Outcomes["waiting"])
	ns.StartWorker(harness.WorkerSpec{Version: v3, Incompatible: true})
	ns.SetCurrent(v3)
	ns.WaitVisible(crawlerBuild("v2"), runs...)
	rescueJSON(t, 0, plainRescue(ns.Address, ns, autoUpgrading, "--yes"))

	assert.Equal(t, []string{"v2", "v2", "v2"}, ns.Complete(runs...))
}

func TestRescueUsesAOneTimeOverrideWhereTheServerHasIt(t *testing.T) {
	t.Parallel()
	ns, proxy, v2 := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{}), crawlerBuild("v2")
	proxy.ClaimVersion("") // A managed server gives none, so the rescue has to try.
	run := ns.Strand(crawlerBuild("v1"), 1)[0]
	ns.StartCurrent(v2)

	result := harness.Pinwatch(t, plainRescue(proxy.Address, ns, moveToV2, "--yes")...)

	require.Equal(t, 0, result.Code, result)
	first := proxy.Calls(setsOverride)[0].Request.(*workflowservice.UpdateWorkflowExecutionOptionsRequest)
	assert.NotNil(t, first.GetWorkflowExecutionOptions().GetVersioningOverride().GetOneTime())
	oneTime := ns.Server().AtLeast("1.32")
	assert.Equal(t, oneTime, overrideOf(ns, run).GetOneTime() != nil)
	assert.Equal(t, oneTime, !strings.Contains(result.Stdout, "Run this command again"), result)
	child := ns.Child(v2, run)
	assert.Equal(t, []bool{!oneTime, !oneTime}, []bool{hasOverride(ns, run), hasOverride(ns, child)})
}

func TestRescueRepeatedShowsAndClearsTheHeirsOfASleepingRun(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		method []string
		byID   bool
	}{"move": {moveToV2, false}, "move by ID": {moveToV2, true}, "auto-upgrade": {autoUpgrading, false}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns, v2 := harness.NewNamespace(t), crawlerBuild("v2")
			run := ns.Strand(crawlerBuild("v1"), 1)[0]
			ns.StartCurrent(v2)
			args := plainRescue(withoutOneTime(t, ns), ns, c.method)
			if c.byID {
				args = append(args, "-w", run.WorkflowID)
			}
			rescueJSON(t, 0, append(args, "--yes"))
			child := ns.Child(v2, run)
			heirs := []harness.Execution{child, ns.Child(v2, child)}
			if successor := ns.Continue(v2, ns.Continue(v2, run)); hasOverride(ns, successor) { // On 1.29 it inherits only the version.
				heirs = append(heirs, successor)
			}
			byHand := ns.StartRun(harness.RunSpec{Version: v2, Override: true})
			notOurs := []harness.Execution{byHand, ns.Child(v2, byHand)}
			if name == "move" { // More runs than are searched with no sign that they are heirs.
				ns.StartRuns(harness.RunSpec{Version: v2, Override: true, Dormant: true, Count: 210})
			}

			if ns.Server().AtLeast("1.30") {
				left := versionsJSON(t, 0, ns.Address, ns).Overrides
				require.Len(t, left, 1)
				assert.Equal(t, len(heirs), left[0].Count)
			}
			assert.Equal(t, len(heirs), strings.Count(harness.Pinwatch(t, args...).Stdout, "heir of "+run.WorkflowID+"\n"))
			report := rescueJSON(t, 0, append(args, "--yes"))

			assert.Equal(t, len(heirs), report.Outcomes["resumed"], report)
			for _, heir := range heirs {
				assert.False(t, hasOverride(ns, heir), heir.WorkflowID)
			}
			for _, other := range notOurs {
				assert.True(t, hasOverride(ns, other), other.WorkflowID)
			}
			assert.Empty(t, rescueJSON(t, 0, append(args, "--yes")).Runs)
			assert.Equal(t, slices.Repeat([]string{"v2"}, len(heirs)), ns.Complete(heirs...))
		})
	}
}

func TestRescueTellsNamesThatNeverExistedFromAFinishedRescue(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	ns.Strand(crawlerBuild("v1"), 0)
	ns.StartCurrent(crawlerBuild("v2"))
	rescue := func(args ...string) harness.Result {
		return harness.Pinwatch(t, slices.Concat([]string{"rescue"}, args, []string{"--yes", "--address", ns.Address, "-n", ns.Name})...)
	}

	for says, args := range map[string][]string{
		"version no/such:b2 does not exist":           {"move", "--deployment-name", "no/such", "--build-id", "b1", "--to-build-id", "b2"},
		"version prod/crawler:v22 does not exist":     {"move", "--deployment-name", "prod/crawler", "--build-id", "v1", "--to-build-id", "v22"},
		"has no version prod/crawler:v11":             {"move", "--deployment-name", "prod/crawler", "--build-id", "v11", "--to-build-id", "v2"},
		"Did you mean --deployment-name prod/crawler": {"auto-upgrade", "--deployment-name", "prod/crawlr", "--build-id", "v1"},
	} {
		result := rescue(args...)
		assert.Equal(t, 1, result.Code, result)
		assert.Contains(t, result.Stderr, says)
	}
	done := rescue("move", "--deployment-name", "prod/crawler", "--build-id", "v1", "--to-build-id", "v2")
	assert.Equal(t, 0, done.Code, done)
	assert.Contains(t, done.Stdout, "Nothing to do")
}

func TestRescueLeavesTheControllersGateWorkflowAlone(t *testing.T) {
	t.Parallel()
	ns, v1 := harness.NewNamespace(t), crawlerBuild("v1")
	worker := ns.StartWorker(harness.WorkerSpec{Version: v1})
	ns.StartCurrent(crawlerBuild("v2"))
	gate := ns.StartRun(harness.RunSpec{Version: v1, Override: true, IDs: []string{"test-" + v1.String() + "-" + v1.Queue()}})
	gatesChild := ns.Child(v1, gate)
	other := ns.StartRun(harness.RunSpec{Version: v1, Override: true})
	worker.Stop()
	ns.Signal(harness.Finish, gate)

	report := rescueJSON(t, 0, plainRescue(ns.Address, ns, moveToV2, "--yes"))

	assert.Equal(t, []string{other.WorkflowID}, slices.Collect(maps.Keys(report.outcomes())))
	assert.Contains(t, strings.Join(report.Notes, "\n"), gate.WorkflowID)
	ns.StartWorker(harness.WorkerSpec{Version: v1})
	assert.Equal(t, []string{"v1"}, ns.Await(gate))
	assert.Equal(t, []string{"v1"}, ns.Complete(gatesChild))
}

func TestRescuePlanNamesASessionThatStaysBehind(t *testing.T) {
	t.Parallel()
	ns, v1 := harness.NewNamespace(t), crawlerBuild("v1")
	ns.StartWorker(harness.WorkerSpec{Version: v1, Sessions: true})
	ns.SetCurrent(v1)
	runs := ns.StartPinned(v1, 3)
	startActivity(t, ns, harness.OpenSession, runs[0])
	startActivity(t, ns, harness.RunLongActivity, runs[1])
	ns.StartCurrent(crawlerBuild("v2"))

	plan := harness.Pinwatch(t, plainRescue(ns.Address, ns, moveToV2)...)

	require.Equal(t, 0, plan.Code, plan)
	assert.Regexp(t, "A session stays on its worker of "+v1.String()+".*: "+runs[0].WorkflowID+`\.`, plan.Stdout)
	assert.Regexp(t, "An activity that is under way stays.*: "+runs[1].WorkflowID+`\.`, plan.Stdout)
}

func TestRescueFailsForARunWhoseActivityTheTargetDoesNotRun(t *testing.T) {
	t.Parallel()
	v1, v2 := crawlerBuild("v1"), crawlerBuild("v2")
	for name, c := range map[string]struct {
		method []string
		worker harness.WorkerSpec
		says   string
	}{
		"it lacks it":              {moveToV2, harness.WorkerSpec{Version: v2, LacksFetch: true}, "do not have its activity Fetch; it was put back"},
		"it has no free slot":      {moveToV2, harness.WorkerSpec{Version: v2, ActivitySlots: 1}, "took its activity Fetch in 2s (see --wait); it was put back"},
		"unversioned ones lack it": {autoUpgrading, harness.WorkerSpec{Queue: v1.Queue(), LacksFetch: true}, "do not have its activity Fetch"},
		"they are slow to say so":  {autoUpgrading, harness.WorkerSpec{Queue: v1.Queue(), LacksFetch: true, SlowToRefuse: true}, "do not have its activity Fetch"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns := harness.NewNamespace(t)
			// The activity has failed on v1, which Temporal goes on naming as its last worker.
			old := ns.StartWorker(harness.WorkerSpec{Version: v1, LacksFetch: true})
			ns.SetCurrent(v1)
			run := ns.StartRun(harness.RunSpec{Version: v1, Steps: []harness.Step{harness.RunActivity}})
			harness.Eventually(t, "an attempt to fail", func() bool {
				pending := ns.Describe(run).GetPendingActivities()
				return len(pending) == 1 && pending[0].GetAttempt() > 1
			})
			old.Stop()
			ns.SetCurrent(harness.Version{Deployment: v1.Deployment})
			ns.StartWorker(c.worker)
			args := plainRescue(ns.Address, ns, c.method)
			harness.Eventually(t, "the new workers to poll", func() bool { return harness.Pinwatch(t, args...).Code == 0 })
			if c.worker.ActivitySlots == 1 {
				startActivity(t, ns, harness.RunLongActivity, ns.StartRun(harness.RunSpec{Version: v2, Override: true}))
				args = plainRescue(listingAPollerOf(t, v2), ns, c.method, "--wait", "2s")
			}

			assert.Contains(t, rescueJSON(t, 1, append(args, "--yes")).Error, c.says)
		})
	}
}

// listingAPollerOf returns an address at which every queue lists a poller of v, as for minutes after its last poll.
func listingAPollerOf(t *testing.T, v harness.Version) string {
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
	harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.DescribeTaskQueueResponse) {
		r.Pollers = append(r.Pollers, &taskqueuepb.PollerInfo{DeploymentOptions: &deploymentpb.WorkerDeploymentOptions{
			DeploymentName: v.Deployment, BuildId: v.BuildID, WorkerVersioningMode: enumspb.WORKER_VERSIONING_MODE_VERSIONED,
		}})
	})
	return proxy.Address
}

func TestRescuePutsBackTheOverrideOfAnEarlierRescueAsItWas(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	run := ns.Strand(crawlerBuild("v1"), 1)[0]
	ns.StartCurrent(crawlerBuild("v2"))
	ns.StartWorker(harness.WorkerSpec{Version: crawlerBuild("v3"), Incompatible: true})
	first := plainRescue(ns.Address, ns, moveToV2, "--yes", "-w", run.WorkflowID)
	rescueJSON(t, 0, first)

	second := rescueJSON(t, 1, append(slices.Clone(first), "--build-id", "v2", "--to-build-id", "v3"))

	require.Contains(t, second.Error, "put back on prod/crawler:v2")
	ns.Signal(harness.Nudge, run)
	harness.Eventually(t, "the run to resume", func() bool { return ns.Describe(run).GetPendingWorkflowTask() == nil })
	report := rescueJSON(t, 0, first)
	assert.False(t, hasOverride(ns, run), report)
}

func TestRescueNeitherWakesADormantRunNorMovesAPausedOne(t *testing.T) {
	t.Parallel()
	ns, v1, v2 := harness.NewNamespace(t), crawlerBuild("v1"), crawlerBuild("v2")
	ns.StartCurrent(v1)
	dormant := ns.StartRun(harness.RunSpec{Version: v1, Override: true, Dormant: true, Steps: []harness.Step{harness.Finish}})
	want, code := map[string]string{dormant.WorkflowID: "waiting"}, 0
	var paused []harness.Execution
	if ns.Server().CanPause() {
		paused = ns.StartPinned(v1, 1)
		ns.Pause(paused[0])
		want[paused[0].WorkflowID], code = "failed", 1
	}
	ns.StartCurrent(v2)

	report := rescueJSON(t, code, plainRescue(ns.Address, ns, moveToV2, "--yes"))

	assert.Equal(t, want, report.outcomes(), report)
	ns.WaitVisible(v2, dormant)
	assert.EqualValues(t, 2, ns.Describe(dormant).GetWorkflowExecutionInfo().GetHistoryLength(), "its start, and the override")
	for _, run := range paused {
		assert.False(t, hasOverride(ns, run))
	}
}
