package tests

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestLifeboatWaitsForAPersonIsToldInTheThreadAndStaysStopped(t *testing.T) {
	t.Parallel()
	r, slack := newBoatRig(t, harness.TWDSpec{}), harness.NewSlack(t)
	r.start(slack.Config(), "slack: {mention: '@here'}", "lifeboat: {automatic: false}")

	r.uninstall()
	r.twd.WaitGone()
	r.waitState("standby")
	boat, code := r.listed()
	require.Zero(t, code)
	first := slack.WaitMessage("pinwatch lifeboat launch " + boat.IncidentID)
	assert.Contains(t, first.Content(), "RoleBindings and volume claims")
	assert.Equal(t, []int32{0}, r.replicas())
	assert.Equal(t, 1, r.Pinwatch("lifeboat", "launch", "0123456789").Code)
	harness.Eventually(t, "the shell to be offered its ID", func() bool {
		return slices.Contains(offers(t, []string{"KUBECONFIG=" + r.Cluster.Kubeconfig}, "lifeboat", "launch", "--state-namespace", r.StateNamespace, ""), boat.IncidentID)
	})

	require.Zero(t, r.Pinwatch("lifeboat", "launch", boat.IncidentID).Code)
	r.waitState("running")
	r.d.WaitEvent("StrandedExecutionsResolved", "incident_id", boat.IncidentID)
	harness.Eventually(t, "a reply", func() bool {
		return slices.ContainsFunc(slack.Replies(first.TS), func(m harness.SlackMessage) bool {
			return strings.Contains(m.Content(), "served by a lifeboat")
		})
	})
	for _, reply := range slack.Replies(first.TS) {
		assert.NotContains(t, reply.Text, "<!here>")
	}

	// The age is on record, so a shorter limit makes it overdue. That is news to a resolved incident.
	r.d.Spec.Config = append(r.d.Spec.Config, "lifeboat: {overdueAfter: 1s}")
	r.d.Restart()
	r.d.WaitEvent("LifeboatOverdue")
	r.waitState("overdue")
	overdue := slack.WaitNotification("The lifeboat is overdue")
	assert.Equal(t, first.TS, overdue.ThreadTS)
	assert.Contains(t, overdue.Text, "<!here>")
	assert.Equal(t, []int32{1}, r.replicas())

	r.proxy.Before(aboutBuild("v1"), func(harness.Call) {
		assert.NotEmpty(t, r.d.Events("PinnedExecutionsStranded", "count", 2), "evidence must come first")
	})
	r.Object(harness.DeploymentKind, boat.Deployments[0]).Delete()
	r.d.WaitEvent("LifeboatRetired", "reason", "Deleted")
	r.Temporal.WaitDeploymentGone(r.twd.Deployment)
	r.d.WaitMetric(2, "pinwatch_stranded_executions", "kind", "VersionDeleted")
	assert.Empty(t, createdIn(t, r.Fixture))

	// Only a person starts it again.
	require.Zero(t, r.Pinwatch("lifeboat", "launch", boat.IncidentID).Code)
	harness.Eventually(t, "a second pod", func() bool { return len(r.kubelet.Starts(harness.OtherPod)) == 2 })
	// Stopped at once, its worker creates the version only after pinwatch has found none to delete.
	harness.Eventually(t, "the version to return", func() bool { return r.Temporal.VersionExists(r.twd.Version("v1")) })
	var foundAbsent atomic.Bool
	r.proxy.FailWith(harness.All(harness.Method("DescribeWorkerDeploymentVersion"), func(harness.Call) bool {
		if !foundAbsent.Load() && strings.Contains(fmt.Sprint(r.Ledger()), "version_deleted_at") {
			foundAbsent.Store(true)
		}
		return !foundAbsent.Load()
	}), status.Error(codes.NotFound, "no such version"))
	require.Zero(t, r.Pinwatch("lifeboat", "stop", boat.IncidentID).Code)
	r.d.WaitEvent("LifeboatRetired", "reason", "Stopped")
	r.d.Restart()
	r.waitState("stopped")
	r.waitCounts(4)
	assert.Empty(t, createdIn(t, r.Fixture))

	r.Temporal.Terminate(r.runs...)
	r.waitNothingLeft()
	assert.Len(t, r.d.Events("LifeboatLaunched"), 2)
}

func TestLifeboatKeepsSecretsInTheirNamespaceAndOutlastsARelease(t *testing.T) {
	t.Parallel()
	r, slack := newBoatRig(t, harness.TWDSpec{}), harness.NewSlack(t)
	// Another tenant's TWD names the deployment, has a pod that refers to the same names, and is deleted.
	other := harness.New(t, harness.WithWorkloads(), harness.WithTemporal(r.Temporal), harness.WithStateNamespace(r.StateNamespace))
	other.CreateConnection(harness.ConnectionSpec{Address: r.proxy.Address})
	kube := harness.NewKubeProxy(t, r.Cluster)
	r.d = r.StartDaemonWith(harness.DaemonSpec{Kubeconfig: kube.Kubeconfig, Config: []string{
		lifeboatOn, slack.Config(), fmt.Sprintf("kubernetes: {namespaces: [%s, %s]}", r.Namespace, other.Namespace),
	}})
	r.waitProvisioned(r.d)
	r.uninstall()
	r.waitState("running")
	waitTeardownsClosed(t, r.Fixture)

	impostor := other.CreateTWD(harness.TWDSpec{DeploymentName: r.twd.Deployment, Refs: r.refs})
	impostor.CreateChild(harness.ChildSpec{BuildID: "v1"})
	impostor.WaitHeld()
	r.waitCounts(2)
	impostor.Uninstall()
	impostor.WaitGone()
	r.d.WaitEvent("PinnedExecutionsStranded", "k8s_namespace", other.Namespace)
	assert.Empty(t, createdIn(t, other))
	assert.Len(t, recordsOfKind(r.Fixture, "lifeboat"), 1)
	assert.Equal(t, []int32{1}, r.replicas())

	told := fmt.Sprint(r.d.Records(), r.Pinwatch("lifeboat", "list", "-o", "json").Stdout, r.Pinwatch("incidents", "--all", "-o", "json").Stdout)
	for _, m := range slack.Messages() {
		told += m.Content()
	}
	copies := 0
	for _, c := range kube.Calls(harness.Writes) {
		if c.Resource == "secrets" && strings.Contains(c.Path, "/namespaces/"+r.Namespace+"/") && strings.Contains(string(c.Body), harness.Password) {
			copies++
		} else {
			told += string(c.Body)
		}
	}
	assert.Equal(t, 1, copies)
	assert.NotContains(t, told, harness.Password)
	assert.NotContains(t, told, base64.StdEncoding.EncodeToString([]byte(harness.Password)))

	r.d.Stop()
	var released struct {
		Lifeboats []struct{ Command string } `json:"lifeboats_left"`
	}
	r.Pinwatch("release", "-o", "json", "--k8s-namespace", r.Namespace).JSON(t, &released)
	require.Len(t, released.Lifeboats, 1)
	r.Temporal.Complete(r.runs...)
	removal := harness.Command{Path: harness.Tool(t, "kubectl"), Args: strings.Fields(released.Lifeboats[0].Command)[1:], Env: []string{"KUBECONFIG=" + r.Cluster.Kubeconfig}}.Run(t)
	assert.Zero(t, removal.Code, removal)
	assert.Equal(t, []string{"ServiceAccount/" + r.refs.ServiceAccount}, createdIn(t, r.Fixture))
}

func TestNoLifeboatWhereTheWorkersLiveOnOrNoneIsWanted(t *testing.T) {
	t.Parallel()
	f := harness.New(t, harness.WithWorkloads())
	f.RunController(harness.ChildrenFirst)
	f.CreateConnection(harness.ConnectionSpec{})
	f.CreateConnection(harness.ConnectionSpec{Kind: harness.ConnectionKind})
	twds := map[string]*harness.TWD{}
	for name, spec := range map[string]harness.TWDSpec{
		"annotated": {Annotations: map[string]string{lifeboatLabel: "skip"}}, "twin": {}, "migrated": {Labels: map[string]string{"temporal.io/migrated-to-wd": "true"}},
		"orphaned": {}, "orphaned-new": {Kind: harness.WorkerDeploymentKind}, "control": {},
	} {
		spec.Name = name
		twds[name] = f.Deploy(spec, "v1")
		f.Temporal.StartPinned(twds[name].Version("v1"), 1)
	}
	f.CreateTWD(harness.TWDSpec{Name: "twin", Kind: harness.WorkerDeploymentKind}).CreateChild(harness.ChildSpec{BuildID: "v1", Group: "again"})
	d := f.StartDaemon(lifeboatOn)
	waitRemembered(t, f, len(twds)+1)
	twds["orphaned-new"].WaitControlled()
	harness.Eventually(t, "every pod template to be kept", func() bool {
		kept, err := f.Cluster.Client.CoreV1().Secrets(f.StateNamespace).List(harness.Context(), metav1.ListOptions{})
		return err == nil && len(kept.Items) == len(twds)+1
	})

	for name, twd := range twds {
		if strings.HasPrefix(name, "orphaned") {
			twd.DeleteWith(metav1.DeletePropagationOrphan)
		} else {
			twd.Delete()
		}
	}

	d.WaitEvent("TeardownCompleted", "k8s_name", "annotated")
	for _, name := range []string{"twin", "migrated", "orphaned", "orphaned-new", "control"} {
		d.WaitEvent("TeardownSkipped", "k8s_name", name)
	}
	assert.Equal(t, []string{"Deployment/" + twds["control"].Child("v1").Name + "-lifeboat"}, createdIn(t, f))
	assert.Len(t, d.Events("LifeboatPrepared"), 1)
	assert.Empty(t, d.Events("LifeboatFailed"))
}
