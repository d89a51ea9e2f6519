package tests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const observeMode = "teardown: {mode: observe}"

func writesToTWDsOrConnections(c harness.Call) bool {
	return c.Write && strings.Contains(c.Path, "/apis/temporal.io/")
}

func TestObserveModeReportsAndWritesNothing(t *testing.T) {
	t.Parallel()
	r, kube := newUnwatchedRig(t, harness.TWDSpec{}), harness.NewKubeProxy(t, harness.SharedCluster(t))
	r.d = r.StartDaemonWith(harness.DaemonSpec{Kubeconfig: kube.Kubeconfig, Config: []string{observeMode}})
	waitRemembered(t, r.Fixture, 1)

	r.twd.Uninstall()

	line := r.d.WaitEvent("PinnedExecutionsAtRisk", "count", 2)
	assert.ElementsMatch(t, harness.WorkflowIDs(r.runs), line.Strings("workflow_ids"))
	r.d.WaitEvent("TeardownSkipped", "reason", "ObserveMode")
	waitRemembered(t, r.Fixture, 0)
	r.assertUntouched(t)
	assert.Empty(t, kube.Calls(writesToTWDsOrConnections))
}

func TestObserveModeSaysWhatEnforceLeftAndReleaseRemovesIt(t *testing.T) {
	t.Parallel()
	r := newHeldRig(t, harness.TWDSpec{}, "teardown: {drainTimeout: 1h}")
	live := r.CreateTWD(harness.TWDSpec{Name: "live", Finalizers: []string{"example.com/backup"}})
	live.WaitHeld()
	r.twd.Delete()
	waitDrainStatus(t, r.twd, "2 open")
	r.d.Stop()
	r.proxy.Reset()

	r.d.Spec.Config = []string{observeMode}
	r.d.Start()

	for _, name := range []string{live.Name, r.twd.Name, live.Connection.Name} {
		assert.Contains(t, r.d.WaitEvent("FinalizersLeft", "k8s_name", name).Str("msg"), "pinwatch release")
	}
	r.d.WaitEvent("TeardownSkipped", "reason", "ObserveMode")
	assert.Empty(t, r.proxy.Calls(harness.Writes))
	assert.True(t, r.twd.HasFinalizer(harness.CleanupFinalizer))

	result := r.Pinwatch("release", "--k8s-namespace", r.Namespace)

	require.Zero(t, result.Code, result)
	assert.Contains(t, result.Stdout, "Handed back the manager identity of "+r.twd.Deployment)
	assert.False(t, r.twd.Exists())
	assert.Equal(t, []string{"example.com/backup"}, live.Get().GetFinalizers())
	assert.Empty(t, live.Connection.Get().GetFinalizers())
	assert.Empty(t, r.Temporal.Routing(r.twd.Deployment).Manager)
	r.d.WaitMetric(0, "pinwatch_teardowns_open")
	waitTeardownsClosed(t, r.Fixture)
}

func TestReleaseHoldsAgainstARunningDaemonUntilItRestarts(t *testing.T) {
	t.Parallel()
	r := newHeldRig(t, harness.TWDSpec{})

	result := r.Pinwatch("release", "--config", r.ConfigFile(), "-o", "json")

	require.Zero(t, result.Code, result)
	var released struct {
		Complete   bool                `json:"complete"`
		Finalizers []map[string]string `json:"finalizers_removed"`
	}
	result.JSON(t, &released)
	assert.True(t, released.Complete)
	assert.Contains(t, released.Finalizers, map[string]string{"kind": "TemporalWorkerDeployment", "k8s_namespace": r.Namespace, "k8s_name": "crawler"})
	later := r.CreateTWD(harness.TWDSpec{Name: "later"})
	waitRemembered(t, r.Fixture, 2)
	for _, o := range []harness.Object{r.twd.Object, later.Object, r.twd.Connection} {
		assert.Empty(t, o.Get().GetFinalizers(), o)
	}
	r.assertUntouched(t)

	r.d.Restart()
	r.twd.WaitHeld()
}

func TestReleaseFreesDeletionsButFailsWhileTemporalIsDown(t *testing.T) {
	t.Parallel()
	r := newHeldRig(t, harness.TWDSpec{}, "teardown: {drainTimeout: 1h}")
	r.twd.Uninstall()
	waitDrainStatus(t, r.twd, "2 open")
	r.d.Kill()
	r.proxy.Down()

	result := r.Pinwatch("release", "--k8s-namespace", r.Namespace)

	assert.Equal(t, 1, result.Code, result)
	assert.Contains(t, result.Stderr, fmt.Sprintf("%s may still have pinwatch as its manager", r.twd.Deployment))
	assert.False(t, r.twd.Exists())
	assert.False(t, r.twd.Connection.Exists())

	r.proxy.Up()
	result = r.Pinwatch("release", "--k8s-namespace", r.Namespace)
	assert.Zero(t, result.Code, result)
	assert.Empty(t, r.Temporal.Routing(r.twd.Deployment).Manager)
	assert.Empty(t, recordsOfKind(r.Fixture, "teardown"))
}

func TestDeadWorkersThatAreStillListedResolveNothing(t *testing.T) {
	t.Parallel()
	r := newUnwatchedRig(t, harness.TWDSpec{})
	// Several scans fit into the time for which this server lists a stopped worker.
	r.d = r.StartDaemon("{teardown: {mode: observe, retryInterval: 2s}, detector: {schedule: '@every 1s'}}")
	waitRemembered(t, r.Fixture, 1)

	r.twd.Uninstall()

	r.d.WaitEvent("PinnedExecutionsAtRisk", "count", 2)
	r.Temporal.WaitNoPollers(r.v1)
	r.d.WaitMetric(0, "pinwatch_teardowns_open")
	r.d.WaitScan(r.Temporal.Name)
	assert.Empty(t, r.d.Events("StrandedExecutionsResolved"))
	r.d.WaitMetric(2, "pinwatch_at_risk_executions")
}

func TestTWDThatOnlySeemedDeletedIsTornDownWhenItIs(t *testing.T) {
	t.Parallel()
	r, kube := newUnwatchedRig(t, harness.TWDSpec{}), harness.NewKubeProxy(t, harness.SharedCluster(t))
	r.d = r.StartDaemonWith(harness.DaemonSpec{Kubeconfig: kube.Kubeconfig})
	r.twd.WaitHeld()
	waitRemembered(t, r.Fixture, 1)
	discovery := func(c harness.Call) bool { return c.Path == "/apis/temporal.io/v1alpha1" }

	kube.FailWith(harness.Nth(1, discovery), status.Error(codes.NotFound, "no such group"))

	harness.Eventually(t, "the kinds to go and come back", func() bool { return len(r.d.Records("msg", "watching the installed kinds")) == 3 })
	r.d.WaitMetric(0, "pinwatch_teardowns_open")
	r.d.WaitReady()
	r.assertUntouched(t)
	assert.Empty(t, r.d.Events("PinnedExecutionsAtRisk"))
	r.twd.Delete()
	r.waitTornDown(t)
}

func TestWatchedNamespaceThatIsForbiddenHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	r, kube := newUnwatchedRig(t, harness.TWDSpec{}), harness.NewKubeProxy(t, harness.SharedCluster(t))
	kube.Deny(func(c harness.Call) bool { return strings.Contains(c.Path, "/namespaces/deleted/") })
	r.d = r.StartDaemonWith(harness.DaemonSpec{
		Kubeconfig: kube.Kubeconfig, Config: []string{fmt.Sprintf("kubernetes: {namespaces: [deleted, %s]}", r.Namespace)},
	})
	r.twd.WaitHeld()

	r.twd.Delete()

	r.waitTornDown(t)
}
