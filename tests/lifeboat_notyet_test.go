package tests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

var errInternal = status.Error(codes.Internal, "injected failure")

func (r *boatRig) causes(effect string) harness.Match {
	return func(c harness.Call) bool { return r.effect(c, false) == effect }
}

func (r *boatRig) startBehind(kube *harness.KubeProxy, config ...string) {
	r.t.Helper()
	r.d = r.StartDaemonWith(harness.DaemonSpec{Kubeconfig: kube.Kubeconfig, Config: append([]string{lifeboatOn}, config...)})
	r.waitProvisioned(r.d)
}

func (r *boatRig) assertVersionWasKept() {
	t := r.t
	t.Helper()
	r.d.WaitEvent("LifeboatLaunched")
	require.Empty(t, r.d.Events("PinnedExecutionsStranded"))
	require.Empty(t, r.proxy.Calls(aboutBuild("v1")))
	r.d.WaitEvent("TeardownSkipped", "reason", "Lifeboat")
	assert.Equal(t, []string{"v1", "v1"}, r.Temporal.Complete(r.runs...))
}

func TestVersionIsKeptWhenItsLifeboatsFirstLedgerWriteFails(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, harness.TWDSpec{})
	kube := harness.NewKubeProxy(t, r.Cluster)
	r.startBehind(kube, asShipped)
	kube.FailWith(harness.First(1, r.causes("create record pending")), errInternal)

	r.uninstall()

	r.assertVersionWasKept()
	assert.Equal(t, 2, kube.Count(r.causes("create record pending")))
}

func TestTeardownHoldsTheOldWorkersWhileAnyStepTowardsALifeboatFails(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, harness.TWDSpec{})
	kube := harness.NewKubeProxy(t, r.Cluster)
	r.startBehind(kube)
	steps := []harness.Match{
		harness.All(harness.Method("get"), harness.Resource("namespaces")),
		r.causes("create record pending"),
		harness.All(harness.Method("list"), harness.Resource("secrets")),
		r.causes("update record pending"),
		r.causes("create secrets"),
		r.causes("create deployments"),
		r.causes("create serviceaccounts"),
		r.causes("update deployments up"),
	}
	var mend []func()
	for _, step := range steps {
		mend = append(mend, kube.FailWith(step, errInternal))
	}
	kube.Reset()

	r.uninstall()

	r.d.WaitEvent("PinnedExecutionsAtRisk", "count", 2)
	for i, step := range steps {
		kube.WaitCalls(4, step)
		require.True(t, r.twd.HasFinalizer(harness.CleanupFinalizer), "step %d", i)
		require.Empty(t, r.d.Events("PinnedExecutionsStranded"), "step %d", i)
		mend[i]()
	}
	r.assertVersionWasKept()
}

// retiredVersions are builds of live WorkerDeployments that have a kept pod template, and whose Deployments have been removed.
type retiredVersions struct {
	*boatRig
	children []harness.Object
}

const retiredBuild = "retired-"

func (r *retiredVersions) add(twd *harness.TWD, builds int) {
	for i := range builds {
		r.children = append(r.children, twd.CreateChild(harness.ChildSpec{
			BuildID: fmt.Sprint(retiredBuild, i), Edit: func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32) },
		}))
	}
}

// stopAndRemove removes the Deployments while no daemon runs.
func (r *retiredVersions) stopAndRemove() {
	r.d.Stop()
	for _, child := range r.children {
		child.DeleteWith(metav1.DeletePropagationBackground)
	}
	r.proxy.Reset()
}

func countsOf(text string) harness.Match {
	return func(c harness.Call) bool {
		return c.Method == "CountWorkflowExecutions" && strings.Contains(c.Query(), text)
	}
}

func TestRestartWhileTemporalIsDownStartsNoOldBuild(t *testing.T) {
	t.Parallel()
	r := retiredVersions{boatRig: newBoatRig(t, harness.TWDSpec{})}
	r.twd.RollOut("v2")
	r.children = append(r.children, r.twd.Child("v1")) // The one that has runs.
	r.add(r.twd, 10)
	r.add(r.CreateTWD(harness.TWDSpec{Name: "indexer"}), 10)
	r.start()
	r.stopAndRemove()

	mendCounts := r.proxy.Fail(harness.Method("CountWorkflowExecutions"))
	mendRest := r.proxy.Fail(harness.Any)
	r.d.Start()
	r.proxy.WaitCalls(5, countsOf(retiredBuild+"1"))
	require.Empty(t, recordsOfKind(r.Fixture, "lifeboat"))

	// Its runs are counted, but whether the controller will bring its Deployment back is not known.
	routing := harness.Method("DescribeWorkerDeployment", "DescribeWorkerDeploymentVersion")
	mendRouting := r.proxy.Fail(routing)
	mendRest()
	mendCounts()
	r.proxy.WaitCalls(r.proxy.Count(countsOf(":v1"))+3, countsOf(":v1"))
	require.Empty(t, recordsOfKind(r.Fixture, "lifeboat"))

	mendRouting()
	r.waitState("running")
	assert.Len(t, recordsOfKind(r.Fixture, "lifeboat"), 1)
	assert.Equal(t, []int32{1}, r.replicas())
}

func TestTeardownDoesNotQueueBehindTheChecksOfOldVersions(t *testing.T) {
	t.Parallel()
	r := retiredVersions{boatRig: newBoatRig(t, harness.TWDSpec{})}
	for i := range 6 {
		r.add(r.CreateTWD(harness.TWDSpec{Name: fmt.Sprint("fleet-", i)}), 50)
	}
	r.start(asShipped, "detector: {schedule: null}")
	r.stopAndRemove()
	r.d.Start()
	r.proxy.WaitCalls(1, countsOf(retiredBuild))

	r.twd.Delete()
	before := r.proxy.Count(countsOf(retiredBuild))
	r.d.WaitEvent("PinnedExecutionsAtRisk", "count", 2)

	// They may take the turns that the teardown leaves, and all of them are counted in three calls.
	assert.LessOrEqual(t, r.proxy.Count(countsOf(retiredBuild))-before, 6)
	r.waitState("running")
	assert.Len(t, recordsOfKind(r.Fixture, "lifeboat"), 1)
}

func TestLifeboatIsStoppedWhileItsTeardownsCountsHang(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, harness.TWDSpec{})
	r.twd.RollOut("later")
	r.start("{temporal: {callTimeout: 1h}, detector: {schedule: '@every 1h'}, teardown: {drainTimeout: 1h}}")
	r.uninstall()
	id := r.d.WaitEvent("LifeboatPrepared").Str("incident_id")
	counts := countsOf(":later")
	r.proxy.Reset()
	r.proxy.Hang(counts)
	r.proxy.WaitCalls(1, counts)

	require.Zero(t, r.Pinwatch("lifeboat", "stop", id).Code)

	r.d.WaitEvent("LifeboatRetired", "build_id", "v1")
}

func TestLifeboatLaunchesWhileItsTeardownWaitsForTemporal(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, harness.TWDSpec{Kind: harness.WorkerDeploymentKind})
	r.twd.RollOut("v2")
	r.Temporal.StartPinned(r.twd.Version("v2"), 1)
	r.start("{temporal: {callTimeout: 1h}, detector: {schedule: '@every 1h'}}", noReinstall)
	// The first version is counted, and the teardown never hears of the second.
	r.proxy.Hang(func(harness.Call) bool { return !r.isClosed() })

	r.uninstall()

	r.d.WaitEvent("LifeboatLaunched")
	assert.Len(t, r.d.Events("LifeboatPrepared"), 1)
}
