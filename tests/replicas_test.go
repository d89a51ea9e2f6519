package tests

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const elected = "{leaderElection: true, leaseDuration: 10s}"

func TestStandbyTakesOverMidTeardownAndNothingIsToldTwice(t *testing.T) {
	t.Parallel()
	r, slack := keyedRig(t, harness.TWDSpec{}, "tenant-key"), harness.NewSlack(t)
	secret := r.SetAPIKeySecret("key", "tenant-key")
	leader := r.StartDaemon(elected, slack.Config())
	leader.WaitMetric(1, "pinwatch_leader")
	kube := harness.NewKubeProxy(t, r.Cluster)
	standby := r.StartDaemonWith(harness.DaemonSpec{Kubeconfig: kube.Kubeconfig, Config: []string{elected, slack.Config()}})
	r.twd.WaitHeld()
	kube.WaitCalls(2, harness.Resource("secrets"))
	secret.Delete()
	deletions := harness.Method("DeleteWorkerDeploymentVersion")
	resume := r.proxy.Fail(deletions)

	r.twd.Uninstall()
	r.proxy.WaitCalls(2, deletions)
	slack.WaitMessage(r.twd.Deployment)
	leader.WaitMetric(0, "pinwatch_notifications_pending")
	waitPasses(r.proxy)

	assert.Empty(t, kube.Calls(harness.Writes, harness.Not(harness.Resource("leases"))), "a standby writes nothing")
	assert.Empty(t, standby.Samples("pinwatch_at_risk_executions"))
	standby.WaitMetric(0, "pinwatch_leader")
	leader.Kill()
	resume()

	r.d = standby
	r.waitTornDown(t)
	standby.WaitMetric(2, "pinwatch_stranded_executions", "kind", "VersionDeleted")
	assert.Len(t, slices.Concat(leader.Events("PinnedExecutionsStranded"), standby.Events("PinnedExecutionsStranded")), 1)
	assert.Len(t, r.Events("PinnedExecutionsStranded"), 1)
	assert.Len(t, slack.Posts(), 1)
}

func TestLeaderThatLosesItsLeaseStandsByAndLeadsAgain(t *testing.T) {
	t.Parallel()
	r, kube := newUnwatchedRig(t, harness.TWDSpec{}), harness.NewKubeProxy(t, harness.SharedCluster(t))
	r.d = r.StartDaemonWith(harness.DaemonSpec{Kubeconfig: kube.Kubeconfig, Config: []string{elected}})
	r.twd.WaitHeld()

	allow := kube.Fail(harness.Resource("leases"))
	r.d.WaitRecord("msg", "stopped leading")
	r.twd.Delete()
	kube.WaitCalls(kube.Count(harness.Resource("leases"))+2, harness.Resource("leases"))
	r.assertUntouched(t)
	allow()

	r.waitTornDown(t)
	assert.Zero(t, r.d.Stop())
	lease, err := r.Cluster.Client.CoordinationV1().Leases(r.StateNamespace).Get(harness.Context(), "pinwatch", metav1.GetOptions{})
	if assert.NoError(t, err) {
		assert.Empty(t, *lease.Spec.HolderIdentity, "a shutdown hands the Lease over at once")
	}
}
