package tests

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// controllerIdentity is the manager identity that the tests give a worker controller.
const controllerIdentity = "temporal-worker-controller/abc123"

// asShipped undoes what the harness changes in the configuration, but for its short intervals.
const asShipped = `{leaderElection: null, inventory: null, temporal: null}`

// heldRig is a TWD that pinwatch holds. Its build v1 is current, is managed by
// a controller, and has two pinned runs.
type heldRig struct {
	*harness.Fixture
	proxy *harness.TemporalProxy
	twd   *harness.TWD
	v1    harness.Version
	runs  []harness.Execution
	d     *harness.Daemon
}

// newUnwatchedRig starts no daemon.
func newUnwatchedRig(t *testing.T, spec harness.TWDSpec) *heldRig {
	t.Helper()
	f, proxy := viaProxy(t)
	return deployRig(f, proxy, spec)
}

func deployRig(f *harness.Fixture, proxy *harness.TemporalProxy, spec harness.TWDSpec) *heldRig {
	r := &heldRig{Fixture: f, proxy: proxy, twd: f.Deploy(spec, "v1")}
	r.v1 = r.twd.Version("v1")
	r.runs = f.Temporal.StartPinned(r.v1, 2)
	f.Temporal.SetManager(r.twd.Deployment, controllerIdentity)
	return r
}

func newHeldRig(t *testing.T, spec harness.TWDSpec, config ...string) *heldRig {
	t.Helper()
	r := newUnwatchedRig(t, spec)
	r.d = r.StartDaemon(config...)
	r.twd.WaitHeld()
	return r
}

func (r *heldRig) assertUntouched(t *testing.T) {
	t.Helper()
	assert.Empty(t, r.proxy.Calls(harness.Writes))
	assert.Equal(t, harness.Routing{Current: "v1", Manager: controllerIdentity}, r.Temporal.Routing(r.twd.Deployment))
}

func (r *heldRig) waitTornDown(t *testing.T) {
	t.Helper()
	r.d.WaitEvent("TeardownCompleted", "deployment", r.twd.Deployment)
	r.twd.WaitGone()
	assert.Nil(t, r.Temporal.DescribeDeployment(r.twd.Deployment))
	waitTeardownsClosed(t, r.Fixture)
}

// recordsOfKind returns the names of the ledger's records of one kind.
func recordsOfKind(f *harness.Fixture, kind string) []string {
	var names []string
	for _, record := range f.Ledger() {
		if record.Labels["pinwatch.dev/record"] == kind {
			names = append(names, record.Name)
		}
	}
	return names
}

func waitTeardownsClosed(t *testing.T, f *harness.Fixture) {
	t.Helper()
	harness.Eventually(t, "the teardown records to go", func() bool { return len(recordsOfKind(f, "teardown")) == 0 })
}

func waitRemembered(t *testing.T, f *harness.Fixture, twds int) {
	t.Helper()
	harness.Eventually(t, "the TWDs to be in the ledger", func() bool { return len(recordsOfKind(f, "twd")) == twds })
}

func waitManager(t *testing.T, f *harness.Fixture, deployment, manager string) {
	t.Helper()
	harness.Eventually(t, "the manager to be "+manager, func() bool { return f.Temporal.Routing(deployment).Manager == manager })
}

// promoteAsController does what controller v1.4 and v1.5 do: claim the manager
// identity once it is empty, and make the version current.
func promoteAsController(t *testing.T, f *harness.Fixture, v harness.Version) {
	t.Helper()
	waitManager(t, f, v.Deployment, "")
	f.Temporal.SetManager(v.Deployment, controllerIdentity)
	f.Temporal.SetCurrent(v)
}

func routingWrites(c harness.Call) bool {
	return strings.HasSuffix(c.Method, "CurrentVersion") || strings.HasSuffix(c.Method, "RampingVersion")
}

// waitPasses waits until a teardown that is waiting has looked at Temporal a few more times.
func waitPasses(proxy *harness.TemporalProxy) {
	describes := harness.Method("DescribeWorkerDeployment")
	proxy.WaitCalls(proxy.Count(describes)+5, describes)
}

// aboutBuild matches the attempts to delete a build.
func aboutBuild(build string) harness.Match {
	return func(c harness.Call) bool { return buildDeletedBy(c) == build }
}

func buildDeletedBy(c harness.Call) string {
	request, _ := c.Request.(*workflowservice.DeleteWorkerDeploymentVersionRequest)
	return request.GetDeploymentVersion().GetBuildId()
}

func putRecord(t *testing.T, f *harness.Fixture, kind, name, format, record string) {
	t.Helper()
	_, err := f.Cluster.Client.CoreV1().ConfigMaps(f.StateNamespace).Create(harness.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"pinwatch.dev/record": kind}},
		Data:       map[string]string{"format": format, "record.json": record},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
}
