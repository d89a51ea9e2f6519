package tests

import (
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestLifeboatRetiresOnlyOnASettledZero(t *testing.T) {
	t.Parallel()
	harness.RealWaits(t)
	r := newBoatRig(t, harness.TWDSpec{})
	kube := harness.NewKubeProxy(t, r.Cluster)
	r.d = r.StartDaemonWith(harness.DaemonSpec{Kubeconfig: kube.Kubeconfig, Config: []string{lifeboatOn, "teardown: {holdTimeout: 2s}"}})
	r.waitProvisioned(r.d)
	counts := harness.Method("CountWorkflowExecutions")

	// A count that fails is reason enough for one.
	r.proxy.Down()
	r.uninstall()
	r.d.WaitEvent("LifeboatLaunched")
	r.twd.WaitGone()
	r.proxy.Up()
	r.d.WaitEvent("TeardownSkipped", "reason", "Lifeboat")
	r.waitState("running")
	assert.Empty(t, r.d.Events("PinnedExecutionsStranded"))

	// Neither a failed count nor an outage retires it, though its runs have ended.
	allow := r.proxy.Deny(counts)
	r.Temporal.Complete(r.runs...)
	r.waitCounts(6)
	r.proxy.Down()
	allow()
	lists := harness.All(harness.Method("list"), harness.Resource("deployments"))
	kube.WaitCalls(kube.Count(lists)+30, lists)
	assert.Equal(t, []int32{1}, r.replicas())

	// A run starts as the workers are stopped for the last count.
	var late, later []harness.Execution
	var started sync.WaitGroup
	started.Add(1)
	kube.Before(harness.First(1, harness.All(harness.Writes, harness.Resource("deployments"))), func(harness.Call) {
		defer started.Done()
		late = r.Temporal.Launch(harness.RunSpec{Version: r.v1, Override: true})
	})
	r.proxy.Up()
	harness.Eventually(t, "a second launch", func() bool { return len(r.d.Events("LifeboatLaunched")) == 2 })
	started.Wait()
	assert.Empty(t, r.d.Events("LifeboatRetired"))

	// Another starts after the last count, and the lifeboat is made again from memory.
	started.Add(1)
	kube.Before(harness.First(1, harness.All(harness.Method("delete"), harness.Resource("deployments"))), func(harness.Call) {
		defer started.Done()
		later = r.Temporal.Launch(harness.RunSpec{Version: r.v1, Override: true})
	})
	r.Temporal.Complete(late...)
	harness.Eventually(t, "a third launch", func() bool { return len(r.d.Events("LifeboatLaunched")) == 3 })
	started.Wait()
	r.Temporal.Complete(later...)
	r.waitNothingLeft()
	assert.Empty(t, r.d.Events("LifeboatFailed"))
}

func TestLifeboatRunsEveryWorkerGroupOfADrainingVersionWhoseDeploymentsWereRemoved(t *testing.T) {
	t.Parallel()
	groups := []string{"workflows", "activities"}
	r := newBoatRig(t, harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Groups: groups})
	r.twd.RollOut("v2")
	r.twd.RollOut("v3")
	r.start("lifeboat: {replicas: 2}")

	for _, build := range []string{"v1", "v2"} { // Nothing is pinned to v2.
		for _, group := range groups {
			r.twd.GroupChild(build, group).Delete()
		}
	}

	r.waitState("running")
	assert.Equal(t, []int32{2, 2}, r.replicas())
	boat, _ := r.listed()
	harness.Eventually(t, "its incident", func() bool {
		return strings.Contains(r.Pinwatch("incidents", boat.IncidentID).Stdout, "The version's Deployments were removed")
	})
	r.Temporal.Complete(r.runs...)
	harness.Eventually(t, "the lifeboat's record to go", r.isClosed)
	assert.Empty(t, createdIn(t, r.Fixture))
	assert.Len(t, r.d.Events("LifeboatPrepared"), 1)
	assert.Empty(t, r.proxy.Calls(harness.Writes), "the versions of a live WorkerDeployment are its controller's")
	assert.True(t, r.Object(harness.ServiceAccountKind, r.refs.ServiceAccount).Exists())
}

func TestLifeboatStandsByDuringADrainAndIsNeverLaunchedIfThatEndsTheRuns(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, harness.TWDSpec{})
	r.start("teardown: {drainTimeout: 1h}")

	r.uninstall()
	r.waitState("standby")
	assert.Equal(t, []int32{0}, r.replicas())
	r.Temporal.Complete(r.runs...)

	r.d.WaitEvent("TeardownCompleted")
	r.waitNothingLeft()
	assert.Equal(t, "Drained", r.d.WaitEvent("LifeboatRetired").Str("reason"))
	assert.Empty(t, r.d.Events("LifeboatLaunched"))
}

func TestLifeboatCountsWithItsCopyOfTheAPIKeyAfterARestart(t *testing.T) {
	t.Parallel()
	const key = "key-of-the-release"
	f := harness.New(t, harness.WithWorkloads())
	r := &boatRig{heldRig: &heldRig{Fixture: f, proxy: harness.NewTemporalProxy(t, harness.ProxySpec{APIKeys: []string{key}})}, t: t}
	secret := f.SetAPIKeySecret("temporal-key", key)
	f.CreateConnection(harness.ConnectionSpec{Address: r.proxy.Address, APIKeySecret: secret.Name})
	r.twd = f.Deploy(harness.TWDSpec{EditChild: func(d *appsv1.Deployment) {
		c := &d.Spec.Template.Spec.Containers[0]
		c.Env = append(c.Env, corev1.EnvVar{
			Name: "TEMPORAL_API_KEY", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
				LocalObjectReference: corev1.LocalObjectReference{Name: secret.Name}, Key: harness.APIKeyField,
			}},
		})
	}}, "v1")
	r.runs = f.Temporal.StartPinned(r.twd.Version("v1"), 1)
	r.d = f.StartDaemon(lifeboatOn)
	r.d.WaitMetric(1, "pinwatch_lifeboat_cached_objects")
	r.waitKept()
	secret.Delete()
	r.twd.Uninstall()
	r.waitState("running")
	waitTeardownsClosed(t, f)

	r.d.Restart()

	r.d.WaitMetric(1, "pinwatch_target_up")
	require.Equal(t, []int32{1}, r.replicas())
	f.Temporal.Complete(r.runs...)
	r.waitNothingLeft()
}
