package tests

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// newTakeoverRig is a boatRig beside the controller, where v2 has become current and has no runs. It starts no daemon.
func newTakeoverRig(t *testing.T, deletion harness.Deletion) *boatRig {
	t.Helper()
	r := newBoatRigBeside(t, deletion, workerDeployment)
	r.twd.RollOut("v2")
	r.Temporal.SetManager(r.twd.Deployment, harness.ControllerIdentity)
	return r
}

// installAgain makes the TWD and its Connection. Nothing is rolled out, as with a broken build or a manual rollout.
func (r *boatRig) installAgain() {
	r.t.Helper()
	r.twd.Connection.WaitGone()
	r.CreateConnection(harness.ConnectionSpec{Kind: harness.ConnectionKind, Address: r.proxy.Address})
	r.twd = r.CreateTWD(harness.TWDSpec{Kind: harness.WorkerDeploymentKind})
}

func (r *boatRig) isCurrent(build string) bool {
	info := r.Temporal.DescribeDeployment(r.twd.Deployment)
	return info.GetRoutingConfig().GetCurrentDeploymentVersion().GetBuildId() == build
}

// startNewWork starts a run that finishes on whichever build takes it.
func (r *boatRig) startNewWork() harness.Execution {
	return r.Temporal.Launch(harness.RunSpec{Queue: r.v1.Queue(), Steps: []harness.Step{harness.RunActivity, harness.Finish}})[0]
}

// replicasOf returns those of a build's lifeboat, or -1 if it has none.
func (r *boatRig) replicasOf(build string) int32 {
	for _, d := range r.boats() {
		if strings.HasSuffix(d.Name, build+"-lifeboat") {
			return *d.Spec.Replicas
		}
	}
	return -1
}

func (r *boatRig) assertNo(events ...string) {
	r.t.Helper()
	for _, event := range events {
		assert.Empty(r.t, r.d.Events(event), event)
	}
}

// planOf returns the commands of an incident, once one has some words.
func planOf(t *testing.T, f *harness.Fixture, incidentID, words string) []printedCommand {
	t.Helper()
	var shown struct{ Commands []printedCommand }
	harness.Eventually(t, "a command with "+words, func() bool {
		if result := f.Pinwatch("incidents", incidentID, "-o", "json"); result.Code == 2 {
			result.JSON(t, &shown)
		}
		return slices.ContainsFunc(shown.Commands, func(c printedCommand) bool { return strings.Contains(c.Command, words) })
	})
	return shown.Commands
}

// watchOrder starts watching. Its result waits for the TWD to go and for a lifeboat to launch, and reports whether the launch came first.
func (r *boatRig) watchOrder() (launchedFirst func() bool) {
	gone := r.watchFor(r.twd.Kind, "", func(change watch.EventType, _ *unstructured.Unstructured) bool { return change == watch.Deleted })
	launched := r.watchFor(harness.DeploymentKind, lifeboatLabel, func(_ watch.EventType, u *unstructured.Unstructured) bool {
		replicas, _, _ := unstructured.NestedInt64(u.Object, "spec", "replicas")
		return replicas > 0
	})
	return func() bool { return launched() < gone() }
}

// watchFor starts a watch. Its result waits for the first wanted change, and returns its place among all the writes to etcd.
func (r *boatRig) watchFor(kind harness.Kind, selector string, wanted func(watch.EventType, *unstructured.Unstructured) bool) func() int {
	t := r.t
	changes, err := r.Cluster.Dynamic.Resource(kind.GVR).Namespace(r.Namespace).Watch(harness.Context(), metav1.ListOptions{LabelSelector: selector, ResourceVersion: "0"})
	require.NoError(t, err)
	t.Cleanup(changes.Stop)
	return func() int {
		for change := range changes.ResultChan() {
			if u, ok := change.Object.(*unstructured.Unstructured); ok && wanted(change.Type, u) {
				revision, err := strconv.Atoi(u.GetResourceVersion())
				require.NoError(t, err)
				return revision
			}
		}
		require.FailNow(t, "the awaited change never came to a "+kind.Name)
		return 0
	}
}
