package tests

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const (
	lifeboatOn = "lifeboat: {enabled: true}"
	// noReinstall lets the lifeboat of a deletion that was taken over retire as soon as its runs have ended.
	noReinstall = "lifeboat: {reinstallWindow: 0s}"
	// rareScans is for a sweep, which repeats one story dozens of times and restarts the daemon, and so scans, in each.
	rareScans     = "detector: {schedule: '@every 15s'}"
	lifeboatLabel = "pinwatch.dev/lifeboat"
)

var ofLifeboats = metav1.ListOptions{LabelSelector: lifeboatLabel}

// boatRig is a heldRig whose pods are real, and refer to a Secret, a ConfigMap and a ServiceAccount.
type boatRig struct {
	*heldRig
	t       *testing.T
	kubelet *harness.Kubelet
	refs    harness.PodRefs
}

// newBoatRig starts no daemon. A WorkerDeployment gets a controller that deletes the children first.
func newBoatRig(t *testing.T, spec harness.TWDSpec) *boatRig {
	t.Helper()
	return newBoatRigBeside(t, harness.ChildrenFirst, spec)
}

func newBoatRigBeside(t *testing.T, deletion harness.Deletion, spec harness.TWDSpec) *boatRig {
	t.Helper()
	f := harness.New(t, harness.WithWorkloads())
	r := &boatRig{heldRig: &heldRig{Fixture: f}, t: t, kubelet: f.RunKubelet(), refs: f.CreatePodRefs("crawler")}
	r.proxy = harness.NewTemporalProxy(t, harness.ProxySpec{})
	connection := harness.ConnectionSpec{Address: r.proxy.Address}
	if spec.Kind == harness.WorkerDeploymentKind {
		connection.Kind = harness.ConnectionKind
		f.RunController(deletion)
	}
	f.CreateConnection(connection)
	spec.Refs = r.refs
	r.twd = f.Deploy(spec, "v1")
	r.v1 = r.twd.Version("v1")
	r.runs = f.Temporal.StartPinned(r.v1, 2)
	return r
}

// start returns once the daemon has all that a lifeboat needs.
func (r *boatRig) start(config ...string) {
	r.t.Helper()
	r.d = r.StartDaemon(append([]string{lifeboatOn}, config...)...)
	r.waitProvisioned(r.d)
}

// startBehindProxy is start for a test that breaks the daemon's calls to Kubernetes.
func (r *boatRig) startBehindProxy(config ...string) *harness.KubeProxy {
	r.t.Helper()
	kube := harness.NewKubeProxy(r.t, r.Cluster)
	r.d = r.StartDaemonWith(harness.DaemonSpec{Kubeconfig: kube.Kubeconfig, Config: append([]string{lifeboatOn}, config...)})
	r.waitProvisioned(r.d)
	return kube
}

// startWithoutTakeover leaves a WorkerDeployment's deletion to the controller, for want of a right.
func (r *boatRig) startWithoutTakeover(config ...string) {
	r.t.Helper()
	r.startBehindProxy(config...).Deny(harness.All(harness.Method("patch"), harness.Resource("workerdeployments")))
}

func (r *boatRig) waitProvisioned(d *harness.Daemon) {
	r.t.Helper()
	d.WaitMetric(3, "pinwatch_lifeboat_cached_objects")
	r.waitKept()
}

func (r *boatRig) waitKept() {
	r.t.Helper()
	if r.twd.Kind == harness.WorkerDeploymentKind {
		r.twd.WaitControlled()
	} else {
		r.twd.WaitHeld()
	}
	harness.Eventually(r.t, "every pod template to be kept", func() bool {
		kept, err := r.Cluster.Client.CoreV1().Secrets(r.StateNamespace).List(harness.Context(), metav1.ListOptions{LabelSelector: "pinwatch.dev/record=pod-template"})
		require.NoError(r.t, err)
		children, err := r.Cluster.Client.AppsV1().Deployments(r.Namespace).List(harness.Context(), metav1.ListOptions{})
		require.NoError(r.t, err)
		return len(kept.Items) >= len(children.Items) && len(recordsOfKind(r.Fixture, "twd")) > 0
	})
}

func (r *boatRig) uninstall() {
	r.DeletePodRefs(r.refs)
	r.twd.Uninstall()
}

func (r *boatRig) waitState(state string) {
	r.t.Helper()
	r.d.WaitMetric(1, "pinwatch_lifeboats", "state", state, "deployment", r.twd.Deployment, "build_id", "v1")
}

func (r *boatRig) boats() []appsv1.Deployment {
	list, err := r.Cluster.Client.AppsV1().Deployments(r.Namespace).List(harness.Context(), ofLifeboats)
	require.NoError(r.t, err)
	return list.Items
}

// replicas returns those of each of the lifeboats' Deployments.
func (r *boatRig) replicas() (replicas []int32) {
	for _, d := range r.boats() {
		replicas = append(replicas, *d.Spec.Replicas)
	}
	return replicas
}

// createdIn names every object in a fixture's namespace that a lifeboat has made.
func createdIn(t *testing.T, f *harness.Fixture) (names []string) {
	t.Helper()
	for _, kind := range lifeboatKinds {
		list, err := f.Cluster.Dynamic.Resource(kind.GVR).Namespace(f.Namespace).List(harness.Context(), ofLifeboats)
		require.NoError(t, err)
		for _, object := range list.Items {
			names = append(names, kind.Name+"/"+object.GetName())
		}
	}
	return names
}

func (r *boatRig) isClosed() bool { return len(recordsOfKind(r.Fixture, "lifeboat")) == 0 }

func (r *boatRig) waitNothingLeft() {
	r.t.Helper()
	harness.Eventually(r.t, "the lifeboat's record to go", r.isClosed)
	assert.Empty(r.t, createdIn(r.t, r.Fixture))
	r.Temporal.WaitDeploymentGone(r.twd.Deployment)
}

// waitCounts waits until the daemon has tried to count some more times.
func (r *boatRig) waitCounts(n int) {
	counts := harness.Method("CountWorkflowExecutions")
	r.proxy.WaitCalls(r.proxy.Count(counts)+n, counts)
}

type listedLifeboat struct {
	ID, State, Reason, Detail string
	IncidentID                string `json:"incident_id"`
	Deployments               []string
}

// listed returns the one lifeboat that the CLI lists, and its exit code.
func (r *boatRig) listed() (listedLifeboat, int) {
	r.t.Helper()
	var list struct{ Lifeboats []listedLifeboat }
	result := r.Pinwatch("lifeboat", "list", "-o", "json")
	result.JSON(r.t, &list)
	require.Len(r.t, list.Lifeboats, 1, result)
	return list.Lifeboats[0], result.Code
}

// restartUntil starts the daemon again whenever it has been killed.
func (r *boatRig) restartUntil(what string, done func() bool) {
	r.t.Helper()
	harness.Eventually(r.t, what, func() bool {
		if !r.d.Running() {
			r.d.Launch()
		}
		return done()
	})
}
