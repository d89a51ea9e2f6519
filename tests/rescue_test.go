package tests

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

type rescueReport struct {
	Applied  bool
	Outcomes map[string]int
	Notes    []string
	Error    string
	Runs     []rescuedRun
}

type rescuedRun struct {
	WorkflowID             string `json:"workflow_id"`
	RunID                  string `json:"run_id"`
	State, Outcome, Detail string
	Canary                 bool
	MovedEarlier           bool `json:"moved_earlier"`
	KeepsOverride          bool `json:"keeps_override"`
}

func (r rescueReport) outcomes() map[string]string {
	outcomes := map[string]string{}
	for _, run := range r.Runs {
		outcomes[run.WorkflowID] = run.Outcome
	}
	return outcomes
}

var (
	moveToV2      = []string{"move", "--to-build-id", "v2"}
	autoUpgrading = []string{"auto-upgrade"}
	setsOverride  = harness.Method("UpdateWorkflowExecutionOptions")
)

func clearsOverride(c harness.Call) bool {
	r, ok := c.Request.(*workflowservice.UpdateWorkflowExecutionOptionsRequest)
	return ok && r.GetWorkflowExecutionOptions().GetVersioningOverride() == nil
}

// plainRescue is a rescue of prod/crawler:v1, with the default limits.
func plainRescue(address string, ns *harness.Namespace, method []string, args ...string) []string {
	return slices.Concat([]string{"rescue"}, method, crawlerBuild("v1").Flags(), []string{"--address", address, "-n", ns.Name}, args)
}

// rescueArgs is a quicker and more patient one.
func rescueArgs(address string, ns *harness.Namespace, method []string, args ...string) []string {
	return plainRescue(address, ns, method, append([]string{"--visibility-rps", "100", "--wait", harness.Timeout.String()}, args...)...)
}

func rescueJSON(t *testing.T, wantCode int, args []string) (report rescueReport) {
	t.Helper()
	result := harness.Pinwatch(t, append(args, "-o", "json")...)
	require.Equal(t, wantCode, result.Code, result)
	result.JSON(t, &report)
	return report
}

func hasOverride(ns *harness.Namespace, run harness.Execution) bool {
	return overrideOf(ns, run) != nil
}

// hideOneTime makes a rescue set the lasting overrides that it must on a server before 1.32.
func hideOneTime(ns *harness.Namespace, proxy *harness.TemporalProxy) {
	if ns.Server().AtLeast("1.32") {
		proxy.ClaimVersion("1.31.0")
	}
}

// withoutOneTime returns an address at which the server has no one-time overrides.
func withoutOneTime(t *testing.T, ns *harness.Namespace) string {
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
	hideOneTime(ns, proxy)
	return proxy.Address
}

// strandThreeWays deletes v1 under runs that wait for a workflow task, an activity and a signal.
func strandThreeWays(t *testing.T, ns *harness.Namespace) (onTask, onActivity, onSignal harness.Execution) {
	t.Helper()
	v1 := crawlerBuild("v1")
	worker := ns.StartWorker(harness.WorkerSpec{Version: v1, NoActivities: true})
	ns.StartWorker(harness.WorkerSpec{Version: v1, NoWorkflows: true}).Stop()
	ns.SetCurrent(v1)
	runs := ns.StartPinned(v1, 3)
	ns.Signal(harness.RunActivity, runs[1])
	harness.Eventually(t, "the activity to be scheduled", func() bool { return len(ns.Describe(runs[1]).GetPendingActivities()) == 1 })
	worker.Stop()
	ns.ForceDeleteVersion(v1)
	ns.Signal(harness.Nudge, runs[0])
	return runs[0], runs[1], runs[2]
}

func TestRescueTakesRunsBlockedOnATaskAnActivityAndASignalToCompletion(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		method []string
		to     harness.Version
	}{
		"move":                        {moveToV2, crawlerBuild("v2")},
		"move to another deployment":  {[]string{"move", "--to-deployment-name", "prod/other", "--to-build-id", "o1"}, harness.Version{Deployment: "prod/other", BuildID: "o1"}},
		"auto-upgrade to current":     {autoUpgrading, crawlerBuild("v2")},
		"auto-upgrade to unversioned": {autoUpgrading, harness.Version{}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
			onTask, onActivity, onSignal := strandThreeWays(t, ns)
			ns.StartWorker(harness.WorkerSpec{Version: c.to, Queue: crawlerBuild("v1").Queue()})
			if name == "auto-upgrade to current" {
				ns.SetCurrent(c.to)
			}
			args := rescueArgs(proxy.Address, ns, c.method)

			var plan harness.Result
			harness.Eventually(t, "the new workers to poll", func() bool { plan = harness.Pinwatch(t, args...); return plan.Code == 0 })
			assert.Contains(t, plan.Stdout, " blocked (canary)")
			assert.Contains(t, plan.Stdout, "Nothing was changed")
			assert.False(t, rescueJSON(t, 0, args).Applied)
			require.Zero(t, proxy.Count(harness.Writes), "a plan changes nothing")

			report := rescueJSON(t, 0, append(args, "--yes"))
			assert.Equal(t, map[string]string{onTask.WorkflowID: "resumed", onActivity.WorkflowID: "resumed", onSignal.WorkflowID: "waiting"}, report.outcomes(), report)
			for _, r := range report.Runs {
				waits := r.WorkflowID == onSignal.WorkflowID
				assert.Equal(t, waits, r.KeepsOverride, r.WorkflowID)
				assert.Equal(t, waits, hasOverride(ns, harness.Execution{WorkflowID: r.WorkflowID}), r.WorkflowID)
			}
			assert.Empty(t, scanFindings(t, ns))

			// Once the last run has resumed, the same command clears its override too, unless the server has.
			ns.Signal(harness.Nudge, onSignal)
			harness.Eventually(t, "the run to resume", func() bool { return ns.Describe(onSignal).GetPendingWorkflowTask() == nil })
			again := harness.Pinwatch(t, append(args, "--yes")...)
			assert.Equal(t, 0, again.Code, again)
			if serverClears := ns.Server().AtLeast("1.32") && c.to.BuildID != ""; !serverClears {
				assert.Regexp(t, onSignal.WorkflowID+` .* resumed +cleared`, again.Stdout)
			}
			assert.Empty(t, again.Stderr, "no progress bar without a terminal")
			assert.False(t, hasOverride(ns, onSignal))

			assert.Empty(t, rescueJSON(t, 0, append(args, "--yes")).Runs)
			assert.Equal(t, slices.Repeat([]string{c.to.BuildID}, 3), ns.Complete(onTask, onActivity, onSignal))
		})
	}
}

func TestRescueRefusesATargetThatCouldNotRunTheRuns(t *testing.T) {
	t.Parallel()
	ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	ns.StartWorker(harness.WorkerSpec{Version: crawlerBuild("stopped")}).Stop()
	ns.StartWorker(harness.WorkerSpec{Version: crawlerBuild("no-activities"), NoActivities: true})
	strandThreeWays(t, ns)
	ns.WaitNoPollers(crawlerBuild("stopped"))

	for says, method := range map[string][]string{
		"does not exist": {"move", "--to-build-id", "mistyped"},
		"no live pollers of version prod/crawler:stopped": {"move", "--to-build-id", "stopped"},
		"activity queue prod-crawler has no live pollers": {"move", "--to-build-id", "no-activities"},
		"already on that version":                         {"move", "--to-build-id", "v1"},
		"--query is empty":                                {"auto-upgrade", "--query", " "},
		"--workflow-id is empty":                          {"auto-upgrade", "-w", ""},
		`no workflow "mistyped"`:                          {"auto-upgrade", "-w", "mistyped"},
		"listing the runs with --query":                   {"auto-upgrade", "--query", "Nonsense ="},
	} {
		result := harness.Pinwatch(t, rescueArgs(proxy.Address, ns, method, "--yes")...)
		assert.Equal(t, 1, result.Code, result)
		assert.Contains(t, result.Stderr, says)
	}
	assert.Zero(t, proxy.Count(harness.Writes))
}

func TestRescueTouchesOnlyTheRunsThatItWasAskedTo(t *testing.T) {
	t.Parallel()
	ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	v2 := crawlerBuild("v2")
	runs := ns.Strand(crawlerBuild("v1"), 5)
	ns.StartCurrent(v2)
	ns.StartPinned(v2, 1)
	ns.StartRun(harness.RunSpec{Version: v2, Override: true})
	byHand := runs[4]
	ns.Override(v2, byHand)
	ns.Signal(harness.Nudge, byHand)
	planned := func(args ...string) (ids []string) {
		for _, r := range rescueJSON(t, 0, rescueArgs(ns.Address, ns, moveToV2, args...)).Runs {
			ids = append(ids, r.WorkflowID)
		}
		return ids
	}
	ids := harness.WorkflowIDs(runs[:4])

	if !ns.Server().AtLeast("1.30") {
		// Nothing tells this override from a rescue's there, and the plan says so.
		assert.Contains(t, rescueJSON(t, 0, rescueArgs(ns.Address, ns, moveToV2, "-w", byHand.WorkflowID)).Notes[0], "does not record who")
		ns.StartWorker(harness.WorkerSpec{Version: crawlerBuild("v3")})
		ns.Override(crawlerBuild("v3"), byHand)
	}
	assert.ElementsMatch(t, ids, planned())
	assert.ElementsMatch(t, ids[:2], planned("-w", ids[0], "-w", ids[1], "-w", byHand.WorkflowID))
	assert.ElementsMatch(t, ids[:2], planned("--query", "WorkflowId='"+ids[0]+"' OR WorkflowId='"+ids[1]+"'"))
	assert.Empty(t, planned("-w", ids[0], "--query", "WorkflowId='"+ids[1]+"'"))
	assert.ElementsMatch(t, ids, planned("--query", "WorkflowId='x') OR (WorkflowId!='x'"), "no text widens the set")

	// One run closes under the rescue, and another's move is refused.
	of := func(run harness.Execution) harness.Match {
		return harness.All(setsOverride, func(c harness.Call) bool {
			return c.Request.(*workflowservice.UpdateWorkflowExecutionOptionsRequest).GetWorkflowExecution().GetRunId() == run.RunID
		})
	}
	ns.Signal(harness.Nudge, runs[0])
	proxy.Before(of(runs[1]), func(harness.Call) {
		assert.NoError(t, ns.Client.TerminateWorkflow(harness.Context(), ids[1], "", "closed meanwhile"))
	})
	proxy.Deny(of(runs[2]))
	report := rescueJSON(t, 1, rescueArgs(proxy.Address, ns, moveToV2, "--yes"))
	assert.Equal(t, map[string]string{ids[0]: "resumed", ids[1]: "closed", ids[2]: "failed", ids[3]: "waiting"}, report.outcomes())
	assert.True(t, hasOverride(ns, byHand), "an override that someone else set stays")
}

func TestRescueProvesTheTargetWithARunThatOnlyWaitsForASignal(t *testing.T) {
	t.Parallel()
	for name, method := range map[string][]string{"move": moveToV2, "auto-upgrade": autoUpgrading} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns := harness.NewNamespace(t)
			runs := ns.Strand(crawlerBuild("v1"), 2)
			ns.StartCurrent(crawlerBuild("v2"))

			report := rescueJSON(t, 0, rescueArgs(ns.Address, ns, method, "--yes"))

			assert.Equal(t, 2, report.Outcomes["waiting"], report)
			for _, run := range runs {
				ns.WaitVisible(crawlerBuild("v2"), run)
				assert.False(t, overrideOf(ns, run).GetAutoUpgrade(), "it is pinned there")
			}
			assert.Equal(t, []string{"v2", "v2"}, ns.Complete(runs...))
		})
	}
}

func TestRescueWaitsForAQueueThatHasYetToLearnOfTheDestination(t *testing.T) {
	t.Parallel()
	ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	runs := ns.Strand(crawlerBuild("v1"), 1)
	ns.StartCurrent(crawlerBuild("v2"))
	proxy.FailWith(harness.First(2, setsOverride), status.Error(codes.FailedPrecondition, "Pinned version is not present in task queue"))

	rescueJSON(t, 0, rescueArgs(proxy.Address, ns, moveToV2, "--yes"))

	assert.Equal(t, []string{"v2"}, ns.Complete(runs...))
}

func TestRescueClearsTheOverrideFromRunsThatInheritedIt(t *testing.T) {
	t.Parallel()
	ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	hideOneTime(ns, proxy)
	runs := ns.Strand(crawlerBuild("v1"), 2)
	parent, continuing := runs[0], runs[1]
	ns.Signal(harness.StartChild, parent)
	ns.Signal(harness.ContinueAsNew, continuing)
	ns.StartCurrent(crawlerBuild("v2"))
	child := harness.Execution{WorkflowID: parent.WorkflowID + "-child"}

	heirs := map[harness.Execution]harness.Execution{parent: child, continuing: {WorkflowID: continuing.WorkflowID}}
	if !ns.Server().AtLeast("1.30") {
		// On 1.29 a run that continues as new hands on its version, but not its override.
		report := rescueJSON(t, 0, rescueArgs(ns.Address, ns, moveToV2, "--yes", "-w", continuing.WorkflowID))
		require.Len(t, report.Runs, 1, report)
		assert.Equal(t, "resumed", report.Runs[0].Outcome)
		assert.NotEqual(t, continuing.RunID, ns.Describe(heirs[continuing]).GetWorkflowExecutionInfo().GetExecution().GetRunId())
		assert.False(t, hasOverride(ns, heirs[continuing]))
		delete(heirs, continuing)
	}

	for run, heir := range heirs {
		release := proxy.Hang(clearsOverride)
		rescue := harness.Command{Args: rescueArgs(proxy.Address, ns, moveToV2, "--yes", "-w", run.WorkflowID, "--call-timeout", "2m")}.Start(t)
		harness.Eventually(t, "the heir to start with the override", func() bool {
			require.True(t, rescue.Running(), "the rescue ended before %s had the override:\n%s%s", heir.WorkflowID, rescue.Stdout(), rescue.Stderr())
			resp, _ := ns.Service.DescribeWorkflowExecution(harness.Context(), &workflowservice.DescribeWorkflowExecutionRequest{
				Namespace: ns.Name, Execution: &commonpb.WorkflowExecution{WorkflowId: heir.WorkflowID},
			})
			info := resp.GetWorkflowExecutionInfo()
			return info.GetExecution().GetRunId() != run.RunID && info.GetVersioningInfo().GetVersioningOverride() != nil
		})
		release()
		result := rescue.Wait()

		require.Equal(t, 0, result.Code, result)
		assert.Contains(t, result.Stdout, "it inherited the override of "+run.WorkflowID)
		assert.False(t, hasOverride(ns, heir), result)
	}
	ns.Signal(harness.Finish, parent, child, continuing)
	assert.Equal(t, []string{"v2", "v2", "v2"}, ns.Await(parent, child, continuing))
}

func TestRescueOf2000RunsKilledHalfWayFinishesOnTheSecondTry(t *testing.T) {
	t.Parallel()
	harness.OwnTemporal(t)
	const total, blocked = 2000, 40
	ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	hideOneTime(ns, proxy)
	v1, v2 := crawlerBuild("v1"), crawlerBuild("v2")
	worker := ns.StartCurrent(v1)
	busy := ns.StartPinned(v1, blocked)
	worker.Stop()
	ns.StartRuns(harness.RunSpec{Version: v1, Override: true, Dormant: true, Count: total - blocked})
	ns.ForceDeleteVersion(v1)
	ns.Signal(harness.Nudge, busy...)
	ns.StartCurrent(v2)
	command := harness.Command{Args: rescueArgs(proxy.Address, ns, moveToV2, "--yes", "-o", "json", "--call-timeout", "5m"), Timeout: 4 * harness.Timeout}
	// The kill finds some runs resumed, with their overrides still on.
	letThrough := harness.First(blocked-5, harness.Any)
	release := proxy.Hang(func(c harness.Call) bool { return clearsOverride(c) && !letThrough(c) })

	first := command.Start(t)
	for moved := 100; moved <= total/2; moved += 100 {
		proxy.WaitCalls(moved, setsOverride, harness.Not(clearsOverride))
	}
	first.Kill()
	harness.Eventually(t, "the held calls to end", func() bool {
		return proxy.Count(func(c harness.Call) bool { return !c.Done }) == 0
	})
	release()
	require.Len(t, slices.DeleteFunc(slices.Clone(busy), func(run harness.Execution) bool { return !hasOverride(ns, run) }), 5)
	require.Positive(t, ns.Count(`TemporalWorkerDeploymentVersion="`+v1.String()+`"`))

	second := command.Run(t)

	require.Equal(t, 0, second.Code, second.Stderr)
	var report rescueReport
	second.JSON(t, &report)
	assert.Equal(t, 5, report.Outcomes["resumed"])
	harness.Eventually(t, "every run to be on v2", func() bool { return ns.Count(`TemporalWorkerDeploymentVersion="`+v2.String()+`"`) == total })
	for _, run := range busy {
		assert.False(t, hasOverride(ns, run), run.WorkflowID)
	}
	assert.Empty(t, scanFindings(t, ns))
}
