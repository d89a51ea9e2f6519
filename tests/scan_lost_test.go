package tests

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestScanFindsNewWorkThatTimesOutWithinTheGracePeriod(t *testing.T) {
	t.Parallel()
	f, slack := harness.New(t), harness.NewSlack(t)
	ns, v1 := f.Temporal, crawlerBuild("v1")
	worker := ns.StartCurrent(v1)
	d := f.StartDaemon(harness.TargetConfig(ns.Address, ns.Name), slack.Config(), "detector: {grace: 4s}")
	d.WaitScan(ns.Name)
	worker.Stop()
	ns.WaitNoPollers(v1)

	lost := ns.Launch(harness.RunSpec{Queue: v1.Queue(), Count: 25, Timeout: 2 * time.Second})
	ns.WaitClosed(lost...)

	found := scanUntil(t, ns, 1)[0]
	assert.Equal(t, []any{"DeadRouting", "v1", 25, 25, 0}, []any{found.Kind, found.BuildID, found.Count, found.Lost, found.Blocked})
	assert.Equal(t, "lost", found.Runs[0].State)
	assert.ElementsMatch(t, lost, scanUntil(t, ns, 1, "--all")[0].executions())
	assert.Contains(t, explainJSON(t, ns, 0, lost[0]).Summary, "No worker completed its first task")
	d.WaitMetric(25, "pinwatch_stranded_executions", "kind", "DeadRouting")
	slack.WaitMessage("Timed out before a worker came", "start that work again")
	for range 3 {
		d.WaitScan(ns.Name)
	}
	require.Empty(t, d.Events("StrandedExecutionsResolved"), "nothing waits, but the next run would be lost too")

	worker = ns.StartWorker(harness.WorkerSpec{Version: v1})
	ns.Complete(ns.StartPinned(v1, 1)...)
	d.WaitEvent("StrandedExecutionsResolved")
	worker.Stop()
	ns.WaitNoPollers(v1)
	assert.Empty(t, scanFindings(t, ns, "--grace", "1s"), "those losses were another outage's, and now the version has only scaled to zero")
}

func TestScanFindsActivitiesThatTimeOutWithinTheGracePeriod(t *testing.T) {
	t.Parallel()
	ns, v1 := harness.NewNamespace(t), crawlerBuild("v1")
	ns.StartWorker(harness.WorkerSpec{Version: v1, NoActivities: true})
	worker := ns.StartWorker(harness.WorkerSpec{Version: v1, NoWorkflows: true})
	ns.SetCurrent(v1)
	worker.Stop()

	var lost []harness.Execution
	var found []scanFinding
	harness.Eventually(t, "a scan to find the losses", func() bool {
		run := ns.Launch(harness.RunSpec{Version: v1, Steps: []harness.Step{harness.RunImpatientActivity}})
		ns.WaitClosed(run...)
		lost = append(lost, run...)
		found = scanFindings(t, ns, "--grace", "5s")
		return len(found) > 0
	})

	require.Len(t, found, 1)
	assert.Equal(t, []any{"DeadRouting", []scanQueue{{v1.Queue(), "activity"}}}, []any{found[0].Kind, found[0].Queues})
	assert.Positive(t, found[0].Lost)
	assert.Subset(t, lost, found[0].executions())
}

func TestScanFindsWorkOnADeletedDeploymentsQueueWithNoFlag(t *testing.T) {
	t.Parallel()
	ns, v1 := harness.NewNamespace(t), crawlerBuild("v1")
	replaced := harness.Version{Deployment: "prod/replaced", BuildID: "r1"}
	workers := []*harness.Worker{ns.StartCurrent(v1), ns.StartCurrent(replaced)}
	upgrading := ns.StartRuns(harness.RunSpec{Version: v1, Type: harness.AutoUpgradeWorkflow, Count: 2})
	taken := ns.StartRun(harness.RunSpec{Version: replaced, Type: harness.AutoUpgradeWorkflow})
	for _, w := range workers {
		w.Stop()
	}
	for _, v := range []harness.Version{v1, replaced} {
		ns.ForceDeleteVersion(v)
		ns.DeleteDeployment(v.Deployment)
	}
	ns.StartWorker(harness.WorkerSpec{Queue: replaced.Queue()})
	ns.Signal(harness.Nudge, taken)
	ns.StartRun(harness.RunSpec{Queue: v1.Queue(), Dormant: true})
	ns.StartRun(harness.RunSpec{Queue: v1.Queue(), Cron: "@every 24h"})
	ns.CreateYearlySchedule("yearly", v1.Queue(), false, time.Time{})
	require.Empty(t, scanFindings(t, ns, "--grace", "0s"), "sleeping runs, a delayed start, cron, a Schedule and live unversioned workers")

	ns.Signal(harness.Nudge, upgrading[0])

	found := scanUntil(t, ns, 1)[0]
	assert.Equal(t, []any{"DeadRouting", v1.Deployment, upgrading[:1]}, []any{found.Kind, found.Deployment, found.executions()})
	assert.Equal(t, "DeadRouting", explainJSON(t, ns, 2, upgrading[0]).Kind)

	ns.Terminate(upgrading...)
	fresh := ns.StartRun(harness.RunSpec{Queue: v1.Queue()})
	assert.Equal(t, []harness.Execution{fresh}, scanUntil(t, ns, 1)[0].executions())
}

func TestScanHoldsLostRunsAgainstTheVersionThatShouldHaveRunThem(t *testing.T) {
	t.Parallel()
	ns, v1, v2 := harness.NewNamespace(t), crawlerBuild("v1"), crawlerBuild("v2")
	worker := ns.StartCurrent(v1)
	ns.StartPinned(v1, 1)
	worker.Stop()
	ns.WaitClosed(ns.Launch(harness.RunSpec{Queue: v1.Queue(), Timeout: 2 * time.Second})...)
	ns.StartCurrent(v2).Stop()
	ns.WaitNoPollers(v2)
	require.Empty(t, scanFindings(t, ns, "--grace", "1s"), "v2 has only scaled to zero, and v1 gets no new work")

	lost := ns.Launch(harness.RunSpec{Version: v1, Override: true, Timeout: 2 * time.Second})
	ns.WaitClosed(lost...)

	found := scanUntil(t, ns, 1, "--all")[0]
	assert.Equal(t, []any{"DeadRouting", "v1", 1, lost}, []any{found.Kind, found.BuildID, found.Lost, found.executions()})
	assert.Contains(t, explainJSON(t, ns, 0, lost[0]).Summary, "No worker completed its first task")
}

func TestDaemonScanFindsABurstOfActivitiesThatHasTimedOutAndRemembersIt(t *testing.T) {
	t.Parallel()
	f, proxy := viaProxy(t)
	ns, v1 := f.Temporal, crawlerBuild("v1")
	ns.StartWorker(harness.WorkerSpec{Version: v1, NoActivities: true})
	worker := ns.StartWorker(harness.WorkerSpec{Version: v1, NoWorkflows: true})
	ns.SetCurrent(v1)
	worker.Stop()
	harness.Eventually(t, "the activity's poller to expire", func() bool { return versionsJSON(t, 0, ns.Address, ns).of(t, "v1").Workers == "partial" })
	// With timeouts of minutes, the burst has left the server's rate of tasks before any is lost.
	harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.DescribeWorkerDeploymentVersionResponse) {
		for _, q := range r.GetVersionTaskQueues() {
			if q.GetStats() != nil {
				q.Stats.TasksAddRate = 0
			}
		}
	})
	d := f.StartDaemon(harness.TargetConfig(proxy.Address, ns.Name))
	d.WaitScan(ns.Name)

	ns.WaitClosed(ns.Launch(harness.RunSpec{Version: v1, Count: 2, Steps: []harness.Step{harness.RunPatientActivity}})...)

	d.WaitMetric(2, "pinwatch_stranded_executions", "kind", "DeadRouting")
	(&alertRig{Fixture: f, t: t}).waitStored(d.WaitEvent("StrandedExecutionsDetected", "count", 2).Int("revision"), "log")
	d.Restart()
	for range 3 {
		d.WaitScan(ns.Name)
	}
	assert.Empty(t, d.Events("StrandedExecutionsResolved"))
}
