package tests

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestNamesakeOnAnotherServerDoesNotClaimADeletedTWDsVersions(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, harness.TWDSpec{})
	other := r.Temporal.Namesake()
	r.CreateConnection(harness.ConnectionSpec{Name: "other-server", Address: other.Address})
	r.CreateTWD(harness.TWDSpec{Name: "successor", DeploymentName: r.twd.Deployment, Connection: "other-server"})
	r.start()

	r.twd.Delete()

	require.Equal(t, "Lifeboat", r.d.WaitEvent("TeardownSkipped").Str("reason"))
	r.d.WaitEvent("PinnedExecutionsAtRisk", "count", 2)
	assert.Equal(t, []int32{1}, r.replicas())
	assert.True(t, r.Temporal.VersionExists(r.v1))
}

func TestLifeboatKeepsItsVersionThroughAnUninstallUnderAnotherAddress(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, harness.TWDSpec{})
	r.start()
	r.uninstall()
	r.waitState("running")
	r.twd.Connection.WaitGone()
	waitTeardownsClosed(t, r.Fixture)

	alias := harness.NewTemporalProxy(t, harness.ProxySpec{})
	r.CreateConnection(harness.ConnectionSpec{Address: alias.Address})
	// Until the namespace's ID is known there, the lifeboat may or may not be this version's.
	mend := alias.Fail(harness.Method("DescribeNamespace"))
	again := r.Deploy(harness.TWDSpec{}, "v2")
	again.WaitHeld()
	again.Uninstall()
	r.d.WaitEvent("PinnedExecutionsAtRisk", "temporal_address", alias.Address)
	waitPasses(alias)
	// A scan learns the ID, and the lifeboats have passes before the teardown counts again.
	letLifeboatCount := r.proxy.Fail(harness.Method("CountWorkflowExecutions"))
	letTeardownOn := alias.Fail(harness.Method("DescribeWorkerDeployment"))
	mend()
	alias.WaitCalls(alias.Count(harness.Method("DescribeNamespace"))+1, harness.Method("DescribeNamespace"))
	waitPasses(alias)
	letTeardownOn()

	ended := func() []harness.Record { return r.d.Events("TeardownSkipped", "temporal_address", alias.Address) }
	harness.Eventually(t, "the second teardown to end", func() bool { return len(ended())+len(r.d.Events("LifeboatFailed")) > 0 })
	require.Empty(t, r.d.Events("LifeboatFailed"))
	letLifeboatCount()
	assert.Equal(t, "Lifeboat", ended()[0].Str("reason"))
	assert.Empty(t, r.d.Events("PinnedExecutionsStranded"))
	// The outage can fail a count of v2, which then gets one of its own.
	ofV2 := len(r.d.Events("LifeboatPrepared", "build_id", "v2"))
	assert.Len(t, r.d.Events("LifeboatPrepared", "build_id", "v1"), 1)
	assert.LessOrEqual(t, len(recordsOfKind(r.Fixture, "lifeboat")), 1+ofV2)
	assert.Equal(t, []string{"v1", "v1"}, r.Temporal.Complete(r.runs...))
	r.waitNothingLeft()
}

func TestTeardownWaitsUntilItCanTellANamesakeFromATwin(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, harness.TWDSpec{})
	other := harness.NewTemporalProxy(t, harness.ProxySpec{})
	mend := other.Fail(harness.Any)
	r.CreateConnection(harness.ConnectionSpec{Name: "other-address", Address: other.Address})
	r.CreateTWD(harness.TWDSpec{Name: "successor", DeploymentName: r.twd.Deployment, Connection: "other-address"})
	r.start()

	r.twd.Delete()

	harness.Eventually(t, "the teardown to wait or end", func() bool {
		return len(r.d.Records("msg", "teardown step failed; retrying"))+len(r.d.Events("TeardownSkipped")) > 0
	})
	require.Empty(t, r.d.Events("TeardownSkipped"))
	assert.True(t, r.twd.HasFinalizer(harness.CleanupFinalizer))
	mend()
	assert.Equal(t, "Claimed", r.d.WaitEvent("TeardownSkipped").Str("reason"))
	assert.Empty(t, r.proxy.Calls(harness.Writes))
	assert.Empty(t, r.boats())
}

// withNamesake has a lifeboat that runs, and the same build installed against another server with runs of its own.
func withNamesake(t *testing.T) (r *boatRig, again *harness.TWD, other *harness.Namespace) {
	r = newBoatRig(t, harness.TWDSpec{})
	r.start()
	r.uninstall()
	r.waitState("running")
	r.twd.Connection.WaitGone()
	waitTeardownsClosed(t, r.Fixture)

	other = r.Temporal.Namesake()
	r.CreateConnection(harness.ConnectionSpec{Address: other.Address})
	again = r.CreateTWD(harness.TWDSpec{})
	again.CreateChild(harness.ChildSpec{BuildID: "v1"})
	again.WaitHeld()
	r.waitKept()
	harness.Eventually(t, "the namesake's workers", func() bool { return other.VersionExists(r.v1) })
	return r, again, other
}

func TestLifeboatIsNotSupersededByANamesakeOnAnotherServer(t *testing.T) {
	t.Parallel()
	r, again, _ := withNamesake(t)
	r.waitCounts(8)
	require.Empty(t, r.d.Events("LifeboatRetired"))

	again.DeleteWith(metav1.DeletePropagationOrphan)
	again.WaitGone()
	r.waitCounts(8)
	require.Empty(t, r.d.Events("LifeboatRetired"), "nor by its orphans")

	assert.Equal(t, []string{"v1", "v1"}, r.Temporal.Complete(r.runs...))
	assert.Equal(t, "Drained", r.d.WaitEvent("LifeboatRetired").Str("reason"))
}

func TestNamesakesOnTwoServersEachGetALifeboat(t *testing.T) {
	t.Parallel()
	r, again, other := withNamesake(t)
	theirs := other.StartRuns(harness.RunSpec{Version: r.v1, Override: true, IDs: []string{"theirs"}})

	again.Uninstall()

	harness.Eventually(t, "a second lifeboat", func() bool { return len(r.d.Events("LifeboatLaunched"))+len(r.d.Events("LifeboatFailed")) > 1 })
	require.Empty(t, r.d.Events("LifeboatFailed"))
	again.WaitGone()
	assert.Equal(t, []string{"v1"}, other.Complete(theirs...))
	assert.Equal(t, []string{"v1", "v1"}, r.Temporal.Complete(r.runs...))
}
