package tests

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestScanFindsTheWorkOfAPodWhoseQueueTheVersionRefuses(t *testing.T) {
	t.Parallel()
	server := harness.StartTemporal(t, harness.ServerSpec{DynamicConfig: []string{"matching.maxTaskQueuesInDeploymentVersion=3"}})
	ns, v1 := harness.NewNamespace(t), crawlerBuild("v1")
	ns.StartCurrent(v1)
	for _, pod := range []string{"pod-1", "pod-2"} {
		ns.StartWorker(harness.WorkerSpec{Version: v1, NoWorkflows: true, ActivityQueue: pod}).Stop()
	}
	newPod := harness.WorkerSpec{Version: v1, NoWorkflows: true, ActivityQueue: "pod-3", Refused: true}
	ns.StartWorker(newPod)
	ns.StartPinned(v1, 2)
	require.Empty(t, scanFindings(t, ns, "--grace", "0s", "--queue-limit", "3"), "nothing waits yet")

	run := ns.StartRun(harness.RunSpec{Version: v1, ActivityQueue: "pod-3", Steps: []harness.Step{harness.RunActivity}})

	const namesTheLimit = "has 3 task queues.*matching.maxTaskQueuesInDeploymentVersion"
	var found scanFinding
	// Between two refusals the worker pauses for longer than the tests' server lists it.
	harness.Eventually(t, "the limit to be named", func() bool {
		found = scanUntil(t, ns, 1, "--queue-limit", "3")[0]
		return found.RefusedBuildID == "v1"
	})
	assert.Equal(t, []any{"DeadRouting", v1.Deployment, []harness.Execution{run}}, []any{found.Kind, found.Deployment, found.executions()})
	assert.Regexp(t, namesTheLimit, found.Advice)
	harness.Eventually(t, "explain to give the same advice", func() bool {
		return assert.ObjectsAreEqual(found.Commands, explainJSON(t, ns, 2, run).Commands)
	})

	if server.AtLeast("1.30") {
		newPod.Heartbeat = time.Second
		ns.StartWorker(newPod)
		assert.Equal(t, []harness.Execution{run}, scanUntil(t, ns, 1)[0].executions(), "with heartbeats, the limit need not be known")
	}
}

func TestVersionsThatPileUpAreWarnedOfBeforeTheControllerStops(t *testing.T) {
	t.Parallel()
	f, slack := harness.New(t), harness.NewSlack(t)
	ns := f.Temporal
	var holders []harness.Execution
	rollOut := func() {
		v := crawlerBuild(fmt.Sprint("v", len(holders)+1))
		ns.StartCurrent(v)
		holders = append(holders, ns.StartPinned(v, 1)...)
	}
	rollOut()
	rollOut()
	d := f.StartDaemon(harness.TargetConfig(ns.Address, ns.Name), slack.Config(), inventoryOn, "{inventory: {controllerLimit: 4}, slack: {mention: '@here'}}")
	d.WaitMetric(2, "pinwatch_deployment_versions")
	require.Empty(t, d.Events("RolloutLimitNear"))

	rollOut()

	near := slack.WaitMessage("3 of 4 undrained versions", "worker controller stops deploying", holders[0].WorkflowID, holders[1].WorkflowID)
	assert.NotContains(t, near.Text, "<!here>", "it is only a warning")
	line := d.WaitEvent("RolloutLimitNear", "kind", "LimitNear", "deployment", "prod/crawler")
	d.WaitMetric(0.75, "pinwatch_rollout_limit_used_ratio", "limit", "controller")
	printed := ns.Pinwatch("versions", "--controller-limit", "4")
	assert.Equal(t, 0, printed.Code, printed)
	assert.Regexp(t, `LimitNear: prod/crawler .*\n.*hold 2 old versions open: v1 \(1 run\), v2 \(1 run\)`, printed.Stdout)

	rollOut()
	slack.WaitMessage("<!here>", "is reached: 4 of 4")

	ns.Complete(holders...)
	d.WaitEvent("RolloutLimitResolved", "incident_id", line.Str("incident_id"))
	assert.Empty(t, d.Events("StrandedExecutionsDetected"))
}

func TestVersionsDeploymentsAndQueuesNearTheServersLimitsAreWarnedOf(t *testing.T) {
	t.Parallel()
	f, slack := harness.New(t), harness.NewSlack(t)
	ns := f.Temporal
	for _, build := range []string{"v1", "v2", "v3"} {
		ns.StartWorker(harness.WorkerSpec{Version: crawlerBuild(build), NoActivities: true})
	}
	ns.StartWorker(harness.WorkerSpec{Version: harness.Version{Deployment: "prod/fetcher", BuildID: "f1"}, ActivityQueue: "pod-1"})
	target := harness.TargetConfig(ns.Address, ns.Name)

	d := f.StartDaemon(target, slack.Config(), inventoryOn, "inventory: {versionLimit: 4, deploymentLimit: 3, queueLimit: 3}")

	slack.WaitMessage("3 of 4 versions", "matching.maxVersionsInDeployment")
	slack.WaitMessage("2 of 3 deployments", "matching.maxDeployments")
	slack.WaitMessage("2 of 3 task queues", "`f1`", "matching.maxTaskQueuesInDeploymentVersion")

	d.Stop()
	d = f.StartDaemon(target, slack.Config(), "inventory: {enabled: false}")
	harness.Eventually(t, "the warnings to end with the inventory", func() bool { return len(d.Events("RolloutLimitResolved")) == 3 })
}
