package tests

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
	again := r.Deploy(harness.TWDSpec{}, "v2")
	again.WaitHeld()
	again.Uninstall()

	ended := func() []harness.Record { return r.d.Events("TeardownSkipped", "temporal_address", alias.Address) }
	harness.Eventually(t, "the second teardown to end", func() bool { return len(ended())+len(r.d.Events("LifeboatFailed")) > 0 })
	require.Empty(t, r.d.Events("LifeboatFailed"))
	assert.Equal(t, "Lifeboat", ended()[0].Str("reason"))
	assert.Empty(t, r.d.Events("PinnedExecutionsStranded"))
	assert.Len(t, recordsOfKind(r.Fixture, "lifeboat"), 1)
	assert.Equal(t, []string{"v1", "v1"}, r.Temporal.Complete(r.runs...))
	r.waitNothingLeft()
}
