package tests

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestRescueStopsAtTheCanaryWhenTheTargetCannotReplay(t *testing.T) {
	t.Parallel()
	for name, method := range map[string][]string{"move": moveToV2, "auto-upgrade": autoUpgrading} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns := harness.NewNamespace(t)
			onTask, onActivity, onSignal := strandThreeWays(t, ns)
			broken := crawlerBuild("v2")
			ns.StartWorker(harness.WorkerSpec{Version: broken, Incompatible: true})
			runs := []harness.Execution{onTask, onActivity, onSignal}
			if name == "auto-upgrade" {
				// The server may hand a deleted version's activity to the current one, and so change what the run waits for.
				runs = []harness.Execution{onTask, onSignal}
				ns.Terminate(onActivity)
				ns.SetCurrent(broken)
			}

			// Each try leaves out the canary before it, so that each kind of run gets its turn.
			for i, canary := range runs {
				proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
				args := rescueArgs(proxy.Address, ns, method, "--yes", "-o", "json", "--call-timeout", "2m")
				for _, run := range runs[i:] {
					args = append(args, "-w", run.WorkflowID)
				}
				// The canary goes back only once visibility shows its move. Otherwise a store that lags
				// could pass the wait below with the record from before the move.
				putBack := proxy.Hang(clearsOverride)
				rescue := harness.Command{Args: args}.Start(t)
				ns.WaitVisible(broken, canary)
				putBack()
				result := rescue.Wait()
				require.Equal(t, 1, result.Code, result)
				var report rescueReport
				result.JSON(t, &report)
				assert.Regexp(t, "stopped at the canary.*"+canary.WorkflowID+".*NonDeterministic(?s).*put back", report.Error)
				assert.Equal(t, []int{1, len(runs[i:]) - 1}, []int{report.Outcomes["failed"], report.Outcomes["untouched"]})
				for _, call := range proxy.Calls(setsOverride) {
					assert.Equal(t, canary.WorkflowID, call.Request.(*workflowservice.UpdateWorkflowExecutionOptionsRequest).GetWorkflowExecution().GetWorkflowId())
				}
				assert.False(t, hasOverride(ns, canary))
			}

			ns.WaitVisible(crawlerBuild("v1"), runs...)
			assert.Equal(t, len(runs), scanFindings(t, ns)[0].Count)
			ns.StartWorker(harness.WorkerSpec{Version: crawlerBuild("v1")})
			assert.Equal(t, slices.Repeat([]string{"v1"}, len(runs)), ns.Complete(runs...))
		})
	}
}

func TestRescuePutsBackACanaryThatAKilledRescueLeftOnABadTarget(t *testing.T) {
	t.Parallel()
	ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	runs := ns.Strand(crawlerBuild("v1"), 2)
	ns.StartWorker(harness.WorkerSpec{Version: crawlerBuild("v2"), Incompatible: true})
	probe := harness.Method("UpdateWorkflowExecution")
	proxy.Hang(probe)
	killed := harness.Command{Args: rescueArgs(proxy.Address, ns, moveToV2, "--yes", "-w", runs[0].WorkflowID)}.Start(t)
	proxy.WaitCalls(1, probe)
	killed.Kill()
	ns.WaitVisible(crawlerBuild("v2"), runs[0])

	report := rescueJSON(t, 1, rescueArgs(ns.Address, ns, moveToV2, "--yes"))

	assert.Equal(t, map[string]string{runs[0].WorkflowID: "failed", runs[1].WorkflowID: "untouched"}, report.outcomes())
	assert.False(t, hasOverride(ns, runs[0]))
}

func TestRescuePutsBackARunThatFailsReplayAfterTheCanaryPassed(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	v1 := crawlerBuild("v1")
	odd := startOdd(t, ns, 1)[0]
	canary := ns.Strand(v1, 1)[0]
	ns.Signal(harness.Nudge, odd, canary)
	ns.StartWorker(harness.WorkerSpec{Version: crawlerBuild("v2")})

	report := rescueJSON(t, 1, rescueArgs(ns.Address, ns, moveToV2, "--yes"))

	assert.Equal(t, map[string]string{canary.WorkflowID: "resumed", odd.WorkflowID: "failed"}, report.outcomes())
	assert.Equal(t, "1 of 2 runs failed", report.Error)
	assert.False(t, hasOverride(ns, odd))
}

func TestRescueSaysSoWhenUnversionedWorkersKeepAFailedCanary(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	v1 := crawlerBuild("v1")
	runs := ns.Strand(v1, 2)
	ns.Signal(harness.Nudge, runs[0])
	broken := ns.StartWorker(harness.WorkerSpec{Queue: v1.Queue(), Incompatible: true})
	args := rescueArgs(ns.Address, ns, autoUpgrading)
	harness.Eventually(t, "the new workers to poll", func() bool { return harness.Pinwatch(t, args...).Code == 0 })

	report := rescueJSON(t, 1, append(args, "--yes"))

	assert.Contains(t, report.Notes[0], "cannot take a run back")
	assert.Contains(t, report.Error, "cannot take it back from unversioned workers")
	assert.Equal(t, map[string]string{runs[0].WorkflowID: "failed", runs[1].WorkflowID: "untouched"}, report.outcomes())
	assert.False(t, hasOverride(ns, runs[1]))
	broken.Stop()
	ns.StartWorker(harness.WorkerSpec{Queue: v1.Queue()})
	assert.Equal(t, []string{""}, ns.Complete(runs[0]))
}
