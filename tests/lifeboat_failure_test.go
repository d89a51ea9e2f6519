package tests

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/serviceerror"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// waitFailed checks that the failure reaches each sink with its cause, and that no scan then resolves the incident.
func (r *boatRig) waitFailed(slack *harness.Slack, reason, cause string) {
	t := r.t
	t.Helper()
	line := r.d.WaitEvent("LifeboatFailed", "reason", reason, "build_id", "v1")
	assert.Contains(t, line.Str("detail"), cause)
	r.waitState("failed")
	slack.WaitMessage("The lifeboat cannot run the build", cause)
	boat, code := r.listed()
	assert.Equal(t, 2, code)
	assert.Equal(t, []string{"failed", reason, line.Str("incident_id")}, []string{boat.State, boat.Reason, boat.IncidentID})

	harness.Eventually(t, "the incident to be open", func() bool { return r.Pinwatch("incidents", boat.IncidentID).Code == 2 })
	resolutions := len(r.d.Events("StrandedExecutionsResolved"))
	for range 3 {
		r.d.WaitScan(r.Temporal.Name)
	}
	shown := r.Pinwatch("incidents", boat.IncidentID)
	assert.Equal(t, 2, shown.Code, shown)
	assert.Contains(t, shown.Stdout, cause)
	assert.Len(t, r.d.Events("StrandedExecutionsResolved"), resolutions)
}

func TestLifeboatFailsForAMissingSecretAndThenAQuotaAndStartsOnceBothAreMended(t *testing.T) {
	t.Parallel()
	r, slack := newBoatRig(t, harness.TWDSpec{}), harness.NewSlack(t)
	r.Object(harness.SecretKind, r.refs.Secret).Delete() // Before the daemon could read it.
	r.d = r.StartDaemon(lifeboatOn, slack.Config())
	r.d.WaitMetric(2, "pinwatch_lifeboat_cached_objects")
	r.waitKept()

	r.twd.Uninstall()
	r.waitFailed(slack, "MissingObject", "Secret "+r.Namespace+"/"+r.refs.Secret)
	assert.Empty(t, r.boats())
	r.d.WaitEvent("PinnedExecutionsStranded", "count", 2)
	r.d.WaitEvent("TeardownCompleted")

	quota := r.CreateQuota("pods", "0")
	r.SetSecret(r.refs.Secret, corev1.SecretTypeOpaque, map[string]string{harness.PasswordKey: "restored"})
	r.waitFailed(slack, "PodsRefused", "exceeded quota")

	quota.Delete()
	r.waitState("running")
	r.Temporal.Complete(r.runs...)
	r.waitNothingLeft()
}

func TestLifeboatFailsIfItsPodNeverPolls(t *testing.T) {
	t.Parallel()
	r, slack := newBoatRig(t, harness.TWDSpec{}), harness.NewSlack(t)
	r.start(slack.Config())
	r.kubelet.Mute(harness.OtherPod)

	r.uninstall()

	r.waitFailed(slack, "NotPolling", "no worker of it polls workflow queue")
	assert.Empty(t, r.d.Events("StrandedExecutionsResolved"), "the old workers' pollers prove nothing")
}

func TestLifeboatFailsAtTheServersVersionLimit(t *testing.T) {
	t.Parallel()
	harness.StartTemporal(t, harness.ServerSpec{DynamicConfig: []string{"matching.maxVersionsInDeployment=1"}})
	r, slack := newBoatRig(t, harness.TWDSpec{Kind: harness.WorkerDeploymentKind}), harness.NewSlack(t)
	r.start(slack.Config(), "lifeboat: {automatic: false}")
	r.twd.Delete()
	r.twd.WaitGone()
	r.waitState("standby")
	r.Deploy(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Refs: r.refs}, "v2")

	boat, _ := r.listed()
	require.Zero(t, r.Pinwatch("lifeboat", "launch", boat.IncidentID).Code)

	r.waitFailed(slack, "VersionLimit", "matching.maxVersionsInDeployment")
}

func TestLifeboatFailsWithItsNamespaceAndGivesNothingToTheNextOfThatName(t *testing.T) {
	t.Parallel()
	r, slack := newBoatRig(t, harness.TWDSpec{}), harness.NewSlack(t)
	r.start(slack.Config())

	r.NamespaceObject().Delete()
	r.waitFailed(slack, "NamespaceGone", "the namespace "+r.Namespace+" was deleted")
	r.NamespaceObject().WaitGone()

	_, err := r.Cluster.Client.CoreV1().Namespaces().Create(harness.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace}}, metav1.CreateOptions{})
	require.NoError(t, err)
	r.waitFailed(slack, "NamespaceGone", "was deleted")
	boat, _ := r.listed()
	assert.Contains(t, boat.Detail, "may be another's")
	assert.Empty(t, createdIn(t, r.Fixture))
}

func TestLifeboatThatServer130DoesNotRegisterAgainIsRunning(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, workerDeployment)
	r.proxy.ClaimVersion("1.30.2")
	r.startWithoutTakeover()
	r.uninstall()
	harness.Eventually(t, "the lifeboat to know its queues", func() bool {
		return slices.ContainsFunc(r.Ledger(), func(record corev1.ConfigMap) bool {
			return record.Labels["pinwatch.dev/record"] == "lifeboat" && strings.Contains(record.Data["record.json"], `"queues"`)
		})
	})

	r.proxy.FailWith(harness.Method("DescribeWorkerDeploymentVersion"), serviceerror.ToStatus(serviceerror.NewNotFound("no such version")).Err())

	r.waitState("running")
	assert.Empty(t, r.d.Events("LifeboatFailed"))
}
