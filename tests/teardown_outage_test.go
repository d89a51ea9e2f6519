package tests

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const shortHold = "teardown: {holdTimeout: 3s, stuckAfter: 4s}"

func TestTWDGoesAtTheHoldTimeoutAndTheTeardownFinishesLater(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fault           func(*harness.TemporalProxy) (undo func())
		evidence, cause string
	}{
		"unreachable":   {func(p *harness.TemporalProxy) func() { p.Down(); return p.Up }, "PinnedExecutionCheckFailed", "unreachable"},
		"hanging":       {func(p *harness.TemporalProxy) func() { return p.Hang(harness.Any) }, "PinnedExecutionCheckFailed", "did not answer"},
		"denied":        {func(p *harness.TemporalProxy) func() { return p.Deny(harness.Any) }, "PinnedExecutionCheckFailed", "access denied"},
		"writes denied": {func(p *harness.TemporalProxy) func() { return p.Deny(harness.Writes) }, "PinnedExecutionsAtRisk", "access denied"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The hold outlasts a call, since one that the hold timeout cuts short has not failed.
			r := newHeldRig(t, harness.TWDSpec{}, shortHold, "{teardown: {holdTimeout: 9s}, temporal: {callTimeout: 6s}}")
			undo := c.fault(r.proxy)

			r.twd.Uninstall()

			r.twd.WaitGone()
			assert.Len(t, r.d.Events(c.evidence), 1, "evidence comes before the TWD is let go")
			r.twd.Connection.WaitGone()
			assert.Contains(t, fmt.Sprint(r.d.WaitEvent("TeardownStuck", "owner", "pinwatch")), c.cause)
			assert.Equal(t, "v1", r.Temporal.Routing(r.twd.Deployment).Current)

			r.d.Kill()
			undo()
			r.d.Spec.Config = []string{shortHold}
			r.d.Start()
			r.waitTornDown(t)
			assert.Len(t, r.d.Events("PinnedExecutionsStranded", "count", 2), 1)
			harness.Eventually(t, "the stuck incident to end", func() bool {
				return len(r.d.Samples("pinwatch_incident_open", "kind", "TeardownStuck")) == 0
			})
		})
	}
}

func TestUnwritableLedgerHoldsChangesBackButNotTheTWD(t *testing.T) {
	t.Parallel()
	r, kube := newUnwatchedRig(t, harness.TWDSpec{}), harness.NewKubeProxy(t, harness.SharedCluster(t))
	slack := harness.NewSlack(t)
	r.d = r.StartDaemonWith(harness.DaemonSpec{Kubeconfig: kube.Kubeconfig, Config: []string{shortHold, slack.Config()}})
	r.twd.WaitHeld()
	allow := kube.Deny(harness.All(harness.Writes, harness.Resource("configmaps")))

	r.twd.Uninstall()

	r.twd.WaitGone()
	assert.Len(t, r.d.Events("PinnedExecutionsAtRisk", "count", 2), 1)
	slack.WaitMessage(r.twd.Deployment)
	r.assertUntouched(t)

	r.proxy.Down()
	allow()
	harness.Eventually(t, "the intent to be stored", func() bool { return len(recordsOfKind(r.Fixture, "teardown")) == 1 })
	r.d.Kill()
	r.proxy.Up()
	r.d.Start()
	r.waitTornDown(t)
}

func TestDeploymentThatWasTakenOverDuringAnOutageIsLeftAlone(t *testing.T) {
	t.Parallel()
	t.Run("routed anew", func(t *testing.T) {
		t.Parallel()
		r := newHeldRig(t, harness.TWDSpec{}, shortHold)
		r.proxy.Down()
		r.twd.Delete()
		r.d.WaitEvent("TeardownStuck")
		r.twd.WaitGone()

		r.Temporal.StartCurrent(r.twd.Version("v2"))
		r.proxy.Up()

		r.d.WaitEvent("TeardownSkipped", "reason", "InUse")
		assert.Empty(t, r.proxy.Calls(harness.Writes))
	})
	t.Run("still polled", func(t *testing.T) {
		t.Parallel()
		r := newHeldRig(t, harness.TWDSpec{}, "teardown: {holdTimeout: 1s, pollerTimeout: 1s, stuckAfter: 8s}")
		r.Temporal.StartWorker(harness.WorkerSpec{Version: r.v1})
		r.proxy.Down()
		r.twd.Delete()
		r.d.WaitEvent("TeardownStuck")
		r.proxy.Up()

		r.d.WaitEvent("TeardownSkipped", "reason", "InUse")
		r.assertUntouched(t)
	})
}

func TestOneVersionsFailureDoesNotStopTheOthers(t *testing.T) {
	t.Parallel()
	r := newHeldRig(t, harness.TWDSpec{})
	v2 := r.twd.Version("v2")
	r.Temporal.StartWorker(harness.WorkerSpec{Version: v2}).Stop()
	r.twd.Child("v1").Delete()
	allow := r.proxy.Fail(harness.All(harness.Method("DeleteWorkerDeploymentVersion"), aboutBuild("v2")))

	r.twd.Delete()

	harness.Eventually(t, "v1 to be deleted", func() bool { return !r.Temporal.VersionExists(r.v1) })
	assert.True(t, r.Temporal.VersionExists(v2))
	assert.True(t, r.twd.Exists(), "holding still helps")
	allow()
	r.waitTornDown(t)
}

func TestSkipAnnotationOutlivesItsTWDAndARestart(t *testing.T) {
	t.Parallel()
	r := newUnwatchedRig(t, harness.TWDSpec{Annotations: map[string]string{"pinwatch.dev/teardown": "skip"}})
	kube := harness.NewKubeProxy(t, r.Cluster)
	r.d = r.StartDaemonWith(harness.DaemonSpec{Kubeconfig: kube.Kubeconfig, Config: []string{shortHold}})
	r.twd.WaitHeld()
	allow := kube.Deny(harness.All(harness.Method("get"), harness.Resource("workerdeployments")))
	r.twd.Delete()
	r.twd.WaitGone()
	r.d.Kill()

	allow()
	r.d.Start()

	r.d.WaitEvent("TeardownSkipped", "reason", "Annotated")
	waitTeardownsClosed(t, r.Fixture)
	r.assertUntouched(t)
}

func TestDeletingItsRecordGivesUpAStuckTeardown(t *testing.T) {
	t.Parallel()
	r := newHeldRig(t, harness.TWDSpec{}, shortHold)
	r.proxy.Down()
	r.twd.Delete()
	r.d.WaitEvent("TeardownStuck")
	r.twd.WaitGone()
	records := recordsOfKind(r.Fixture, "teardown")
	require.Len(t, records, 1)

	r.Cluster.Object(t, harness.ConfigMapKind, r.StateNamespace, records[0]).Delete()

	r.d.WaitEvent("TeardownFailed", "reason", "Abandoned")
	r.d.WaitMetric(0, "pinwatch_teardowns_open")
	assert.Empty(t, recordsOfKind(r.Fixture, "teardown"))
}

func TestUnreadableTeardownRecordIsKeptAndChangesNothing(t *testing.T) {
	t.Parallel()
	r := newHeldRig(t, harness.TWDSpec{}, shortHold)
	r.proxy.Down()
	r.d.Kill()
	name := "pinwatch-teardown-" + string(r.twd.Get().GetUID())
	putRecord(t, r.Fixture, "teardown", name, "2", `{"from":"the future"}`)
	r.twd.Delete()
	r.proxy.Up()
	r.d.Start()

	r.twd.WaitGone()
	assert.Contains(t, fmt.Sprint(r.d.WaitEvent("TeardownStuck")), "newer")
	r.d.WaitEvent("PinnedExecutionsAtRisk", "count", 2)
	assert.Len(t, r.d.Events("PinnedExecutionsAtRisk", "count", 2), 1)
	r.assertUntouched(t)
	stored := r.Cluster.Object(t, harness.ConfigMapKind, r.StateNamespace, name).Get()
	assert.Equal(t, map[string]any{"format": "2", "record.json": `{"from":"the future"}`}, stored.Object["data"])

	ledgerObject(t, r.Fixture, name).Delete() // As the alert advises, to give the teardown up.
	r.d.WaitEvent("TeardownFailed", "reason", "Abandoned")
	r.d.WaitMetric(0, "pinwatch_teardowns_open")
	r.assertUntouched(t)
}
