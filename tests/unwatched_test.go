package tests

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const (
	unwatchedGauge = "pinwatch_unwatched_worker_deployments"
	// quickGrace has a worker deployment count as unwatched after 1.2 s.
	quickGrace = "teardown: {retryInterval: 200ms}"
)

func TestEachCauseOfAnUnwatchedWorkerIsLoud(t *testing.T) {
	t.Parallel()
	f, slack := harness.New(t), harness.NewSlack(t)
	f.SetSecret("empty", corev1.SecretTypeOpaque, map[string]string{"other": "hunter2"})
	cases := map[string]struct {
		connection *harness.ConnectionSpec
		cause      string
	}{
		"absent":   {nil, "does not exist"},
		"xds":      {&harness.ConnectionSpec{Address: "xds:///temporal"}, "does not support xds://"},
		"port":     {&harness.ConnectionSpec{Address: "127.0.0.1:99999"}, "has a port that is not"},
		"token":    {&harness.ConnectionSpec{ServiceAccountToken: true}, "does not support spec.serviceAccountToken"},
		"keyless":  {&harness.ConnectionSpec{APIKeySecret: "gone"}, f.Namespace + "/gone"},
		"no-ca":    {&harness.ConnectionSpec{CASecret: "empty"}, "ca.crt"},
		"nameless": {nil, "objectRef.name must be set"},
		"with.dot": {nil, "name cannot be empty or hold"},
	}
	for name, c := range cases {
		spec := harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Name: name}
		if c.connection != nil {
			c.connection.Kind, c.connection.Name, spec.Connection = harness.ConnectionKind, name, name
			f.CreateConnection(*c.connection)
		}
		f.CreateTWD(spec)
	}
	f.Object(harness.WorkerDeploymentKind, "nameless").Patch(
		`{"spec": {"workerOptions": {"connectionRef": {"name": null, "objectRef": {"apiGroup": "temporal.io", "kind": "Connection", "name": ""}}}}}`)
	f.Deploy(harness.TWDSpec{Name: "healthy"})

	d := f.StartDaemon(slack.Config(), quickGrace)

	d.WaitMetric(float64(len(cases)), unwatchedGauge)
	doctor := runDoctor(t, f, 1)
	for name, c := range cases {
		assert.Contains(t, d.WaitEvent("WorkerDeploymentUnwatched", "k8s_name", name).Str("detail"), c.cause)
		assert.Regexp(t, "(?m)^failed .*"+c.cause, doctor)
		slack.WaitMessage("cannot be watched", f.Namespace+"/"+name)
	}
	assert.Contains(t, d.WaitEvent("InvalidObject", "k8s_name", "xds").Str("error"), "xds://")
	assert.Equal(t, "Warning", f.WaitEvent("WorkerDeploymentUnwatched").Type)
	assert.NotContains(t, d.Output()+doctor, "hunter2")
	for _, post := range slack.Posts() {
		assert.NotContains(t, post.Content(), "0 workflows")
	}
}

func TestConfiguredCredentialsWatchAConnectionWithAServiceAccountToken(t *testing.T) {
	t.Parallel()
	f, proxy := harness.New(t), harness.NewTemporalProxy(t, harness.ProxySpec{APIKeys: []string{"own-key"}})
	f.CreateConnection(harness.ConnectionSpec{Kind: harness.ConnectionKind, Address: proxy.Address, ServiceAccountToken: true})
	wd := f.Deploy(harness.TWDSpec{Kind: harness.WorkerDeploymentKind}, "v1")
	f.Temporal.StartPinned(wd.Version("v1"), 2)
	config := fmt.Sprintf("targets: [{address: %q, namespaces: [%s], apiKeyFile: %q}]", proxy.Address, f.Temporal.Name, harness.WriteFile(t, "key", "own-key"))

	d := f.StartDaemon(config)

	d.WaitMetric(0, unwatchedGauge)
	runDoctor(t, f, 0, config)
	waitRemembered(t, f, 1)
	wd.Delete()
	d.WaitEvent("PinnedExecutionsStranded", "count", 2)
}

func TestOneBadClusterConnectionIsOneAlertThatOutlastsARestart(t *testing.T) {
	t.Parallel()
	const users = 30
	f, slack := harness.New(t), harness.NewSlack(t)
	other := harness.New(t, harness.WithTemporal(f.Temporal))
	connection := f.CreateConnection(harness.ConnectionSpec{Kind: harness.ClusterConnectionKind, Address: "xds:///temporal"})
	for n := range users {
		spec := clusterConnected
		spec.Name, spec.Connection = fmt.Sprint("worker-", n), connection.Name
		[]*harness.Fixture{f, other}[n%2].CreateTWD(spec)
	}
	both := fmt.Sprintf("kubernetes: {namespaces: [%s, %s]}", f.Namespace, other.Namespace)
	d := f.StartDaemon(slack.Config(), both, quickGrace, withRunbook)

	first := slack.WaitMessage("30 worker deployments", "ClusterConnection", connection.Name, "xds://", "dns:///host:port", "#unwatched")
	d.WaitMetric(users, unwatchedGauge)
	shown := f.Pinwatch("incidents", d.WaitEvent("WorkerDeploymentUnwatched").Str("incident_id"))
	assert.Equal(t, 2, shown.Code, shown)
	assert.Contains(t, shown.Stdout, "and 25 more")
	assert.Regexp(t, `(?m)^failed WorkerDeployment .* and 25 more: its ClusterConnection`, runDoctor(t, f, 1, both))

	// A daemon that cannot list the users has no evidence that they are well.
	require.Zero(t, d.Stop())
	kube := harness.NewKubeProxy(t, f.Cluster)
	allow := kube.Deny(harness.Resource("workerdeployments"))
	d.Spec.Kubeconfig = kube.Kubeconfig
	d.Start()
	d.WaitEvent("WorkerDeploymentUnwatched", "k8s_kind", "Namespace", "k8s_name", other.Namespace)
	slack.WaitMessage("cannot list and watch workerdeployments in the namespace "+f.Namespace, "verbs: [get, list, watch]")
	assert.Empty(t, d.Events("WorkerDeploymentUnwatchedResolved"))
	allow()
	d.WaitEvent("WorkerDeploymentUnwatchedResolved", "k8s_name", other.Namespace)
	d.WaitMetric(users, unwatchedGauge)
	assert.Empty(t, slack.Replies(first.TS))

	connection.Patch(fmt.Sprintf(`{"spec": {"hostPort": %q}}`, f.Temporal.Address))

	d.WaitMetric(0, unwatchedGauge)
	d.WaitEvent("WorkerDeploymentUnwatchedResolved", "k8s_kind", "ClusterConnection")
	harness.Eventually(t, "the resolution in Slack", func() bool { return len(slack.Replies(first.TS)) == 1 })
	assert.Len(t, d.Events("WorkerDeploymentUnwatched", "k8s_kind", "ClusterConnection"), 1)
	assert.Len(t, slack.Posts(), 3, "one for the connection, and one for each namespace")
	runDoctor(t, f, 0, both)
}

func TestOrdinaryInstallAndUninstallAreNeverUnwatched(t *testing.T) {
	t.Parallel()
	f, slack := harness.New(t), harness.NewSlack(t)
	// The objects come and go one scan apart, which is long enough for a survey to see each state.
	d := f.StartDaemon(slack.Config(), harness.TargetConfig(f.Temporal.Address, f.Temporal.Name), "{teardown: {retryInterval: 2s}, detector: {schedule: '@every 2s'}}")
	d.WaitMetric(0, unwatchedGauge)

	wd := f.CreateTWD(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Finalizers: []string{harness.ControllerFinalizer}})
	d.WaitScan(f.Temporal.Name)
	f.CreateConnection(harness.ConnectionSpec{Kind: harness.ConnectionKind})
	d.WaitScan(f.Temporal.Name)
	wd.Connection.Delete()
	d.WaitScan(f.Temporal.Name)
	wd.Delete()
	d.WaitEvent("TeardownSkipped", "reason", "Controller")

	// This one is reported only after the other has been Terminating, with no Connection, for the whole grace period.
	f.CreateTWD(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Name: "loose", Connection: "absent"})
	slack.WaitMessage(f.Namespace + "/loose")
	assert.Len(t, d.Events("WorkerDeploymentUnwatched"), 1)
	assert.Len(t, slack.Posts(), 1)
	d.WaitMetric(1, unwatchedGauge)
}

func TestKindThatMayNotBeListedLeavesTheOtherGenerationWatched(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	f.Deploy(harness.TWDSpec{Name: "old"})
	for _, name := range []string{"first", "second"} {
		f.Deploy(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Name: name})
	}
	loose := f.CreateTWD(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Name: "loose", Connection: "late"})
	kube := harness.NewKubeProxy(t, f.Cluster)
	kube.Deny(harness.Resource("temporalconnections"))

	d := f.StartDaemonWith(harness.DaemonSpec{Kubeconfig: kube.Kubeconfig, Config: []string{quickGrace}})

	assert.Contains(t, d.WaitEvent("WorkerDeploymentUnwatched", "k8s_kind", "Namespace").Str("detail"), "resources: [temporalconnections]")
	d.WaitMetric(2, unwatchedGauge)
	f.CreateConnection(harness.ConnectionSpec{Kind: loose.Connection.Kind, Name: loose.Connection.Name})
	d.WaitEvent("WorkerDeploymentUnwatchedResolved", "k8s_name", "loose")
	d.WaitMetric(1, unwatchedGauge)
	d.WaitScan(f.Temporal.Name)
}

func TestLongAPIServerOutageIsUnwatchedAndNeverZero(t *testing.T) {
	t.Parallel()
	f, slack := harness.New(t), harness.NewSlack(t)
	f.Deploy(harness.TWDSpec{Kind: harness.WorkerDeploymentKind})
	api := harness.NewKubeProxy(t, f.Cluster)
	d := f.StartDaemonWith(harness.DaemonSpec{Kubeconfig: api.Kubeconfig, Config: []string{slack.Config(), "detector: {blindAfter: 3s}"}})
	d.WaitMetric(0, unwatchedGauge)

	api.Down()

	harness.Eventually(t, "the gauge to leave zero", func() bool {
		value, present := d.Metric(unwatchedGauge)
		return !present || value > 0
	})
	slack.WaitMessage("cannot list and watch", "Check the API server")
	d.WaitMetric(1, unwatchedGauge)
	api.Up()
	d.WaitMetric(0, unwatchedGauge)
	slack.WaitMessage("Resolved", f.Namespace)
}

func TestChartWithRolesSaysThatItCannotReadAClusterConnection(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	shared := harness.NewTemporalProxy(t, harness.ProxySpec{})
	f.CreateConnection(harness.ConnectionSpec{Kind: harness.ClusterConnectionKind, Address: shared.Address})
	doomed := clusterConnected
	doomed.Name = "doomed"
	kept := clusterConnected
	kept.TemporalNamespace = harness.NewNamespace(t).Name // Two addresses of one namespace would be one target.
	f.CreateTWD(kept)
	deleted := f.CreateTWD(doomed)
	ordinary := f.Deploy(harness.TWDSpec{Name: "ordinary"})
	release := f.InstallChart()

	pod := release.StartPod()

	ordinary.WaitHeld()
	pod.WaitMetric(0, "pinwatch_target_stranded_executions", "temporal_address", f.Temporal.Address)
	pod.WaitMetric(2, unwatchedGauge)
	assert.Contains(t, pod.WaitEvent("WorkerDeploymentUnwatched").Str("detail"), "rbac.clusterConnections=true")
	doctor := release.Exec("doctor", "--config", "/etc/pinwatch/config.yaml")
	assert.Equal(t, 1, doctor.Code, doctor)
	assert.Contains(t, doctor.Stdout, "may not get, list, watch clusterconnections")
	assert.Contains(t, doctor.Stdout, "rbac.clusterConnections=true")
	deleted.Delete()
	pod.WaitEvent("PinnedExecutionCheckFailed", "k8s_name", "doomed")

	release.Upgrade("rbac: {clusterConnections: true}")

	pod.WaitMetric(0, unwatchedGauge)
	pod.WaitMetric(0, "pinwatch_target_stranded_executions", "temporal_address", shared.Address)
	doctor = release.Exec("doctor", "--config", "/etc/pinwatch/config.yaml")
	assert.Zero(t, doctor.Code, doctor)
	release.Helm("uninstall", "pinwatch")
	assert.False(t, ordinary.HasFinalizer(harness.CleanupFinalizer))
}

func TestDaemonFollowsTheControllersCRDsFromV18UnderThePreviousClusterRole(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t)
	cluster.InstallV18CRDs(t)
	f := harness.New(t, harness.WithCluster(cluster))
	release := f.InstallChart("config: {kubernetes: {namespaces: []}}")
	previous := cluster.Run(t, "kubectl", "patch", "clusterrole", "pinwatch:"+f.StateNamespace, "--type", "json", "-p",
		`[{"op": "test", "path": "/rules/0/resources/4", "value": "clusterconnections"}, {"op": "remove", "path": "/rules/0/resources/4"}]`)
	require.Zero(t, previous.Code, previous)
	doctor := func(wantCode int) string {
		result := release.Exec("doctor", "--config", "/etc/pinwatch/config.yaml")
		assert.Equal(t, wantCode, result.Code, result)
		return result.Stdout
	}

	// Under v1.8.1 nothing is missing.
	wd := f.Deploy(harness.TWDSpec{Kind: harness.WorkerDeploymentKind}, "v1")
	f.Temporal.StartPinned(wd.Version("v1"), 2)
	pod := release.StartPod()
	waitRemembered(t, f, 1)
	pod.WaitMetric(0, unwatchedGauge)
	assert.NotContains(t, doctor(0), "lusterConnection")
	wd.Uninstall()
	pod.WaitEvent("PinnedExecutionsStranded", "owner", "controller", "count", 2)
	assertNeverForbidden(t, pod)

	// The newer CRDs need the right only once a ClusterConnection is used.
	cluster.RemoveCRDs(t, harness.WorkerDeploymentKind, harness.ConnectionKind)
	cluster.InstallCRDs(t, harness.NewKinds...)
	assert.Regexp(t, `warning +ClusterConnections: may not get, list, watch`, doctor(0))
	shared := f.Deploy(clusterConnected)
	pod.Restart()
	pod.WaitMetric(1, unwatchedGauge)
	assert.Contains(t, doctor(1), "resources: [clusterconnections]")
	shared.Delete()
	pod.WaitMetric(0, unwatchedGauge)

	// A controller that has left pinwatch's API version behind is not taken for no controller.
	crd := cluster.CRD(t, harness.WorkerDeploymentKind)
	const anything = `"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}`
	crd.Patch(`{"spec": {"versions": [{"name": "v1alpha1", "served": false, "storage": false, ` + anything + `}, {"name": "v1", "served": true, "storage": true, ` + anything + `}]}}`)
	pod.WaitMetric(1, unwatchedGauge)
	assert.Contains(t, doctor(1), "served only as temporal.io/v1,")
}
