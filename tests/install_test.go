package tests

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const observeValues = "config: {teardown: {mode: observe}}"

func createStateSecret(t *testing.T, f *harness.Fixture, name, key, value string) {
	result := f.Cluster.Run(t, "kubectl", "create", "secret", "generic", name, "--namespace", f.StateNamespace, "--from-literal", key+"="+value)
	require.Zero(t, result.Code, result)
}

func assertNeverForbidden(t *testing.T, pods ...*harness.Daemon) {
	for _, pod := range pods {
		assert.NotContains(t, pod.Output(), "forbidden")
	}
}

func TestChartInstallHandlesTheIncidentAndUninstallsCleanly(t *testing.T) {
	t.Parallel()
	f, slack := harness.New(t), harness.NewSlack(t)
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{APIKeys: []string{"tenant-key"}})
	f.SetAPIKeySecret("key", "tenant-key")
	f.CreateConnection(harness.ConnectionSpec{Address: proxy.Address, APIKeySecret: "key"})
	twd := f.Deploy(harness.TWDSpec{}, "v1")
	survivor := f.CreateTWD(harness.TWDSpec{Name: "survivor"})
	f.Temporal.StartPinned(twd.Version("v1"), 6)
	createStateSecret(t, f, "slack", "token", slack.Token)

	release := f.InstallChart(fmt.Sprintf(`config: {slack: {tokenFile: /secrets/slack/token, channel: "#incidents", apiURL: %q}}`, slack.APIURL))
	leader := release.StartPod()
	twd.WaitHeld()
	survivor.WaitHeld()
	standby := release.StartPod()
	container := release.Pod().Containers[0]
	for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe} {
		status, _ := standby.Get(probe.HTTPGet.Path)
		assert.Equal(t, http.StatusOK, status, probe.HTTPGet.Path)
	}

	twd.Delete()
	assert.Equal(t, 6, leader.WaitEvent("PinnedExecutionsStranded").Int("count"))
	twd.WaitGone()
	f.Temporal.WaitDeploymentGone(twd.Deployment)
	leader.WaitMetric(6, "pinwatch_stranded_executions", "kind", "VersionDeleted")
	f.WaitEvent("PinnedExecutionsStranded")
	slack.WaitMessage(twd.Deployment)

	// The commands in the chart's notes.
	doctor := release.Exec("doctor", "--config", "/etc/pinwatch/config.yaml", "--notify")
	assert.Contains(t, doctor.Stdout, "0 with a warning, 0 failed", doctor)
	assert.Contains(t, release.Exec("incidents", "--state-namespace", f.StateNamespace).Stdout, twd.Deployment)
	assertNeverForbidden(t, leader, standby)

	// Both replicas still run, and must not put the finalizers back. Slack's Secret is not needed.
	f.Cluster.Object(t, harness.SecretKind, f.StateNamespace, "slack").Delete()
	release.Helm("uninstall", "pinwatch")
	assert.False(t, survivor.HasFinalizer(harness.CleanupFinalizer))
	assert.False(t, survivor.Connection.HasFinalizer(harness.InUseFinalizer))
	assert.Contains(t, f.Pinwatch("incidents").Stdout, twd.Deployment, "the ledger stays")
	for _, left := range f.Ledger() {
		assert.Contains(t, left.Labels, "pinwatch.dev/record", left.Name)
	}
}

func TestChartInObserveModeReportsTheIncidentWithNoWritesAndNoSecrets(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{APIKeys: []string{"own-key"}})
	f.CreateConnection(harness.ConnectionSpec{Address: proxy.Address, APIKeySecret: "unreadable"})
	twd := f.Deploy(harness.TWDSpec{}, "v1")
	f.Temporal.StartPinned(twd.Version("v1"), 6)
	createStateSecret(t, f, "temporal", "key", "own-key\n")

	release := f.InstallChart(observeValues, fmt.Sprintf(`config:
  kubernetes: {readSecrets: false, keepPodTemplates: false}
  targets: [{address: %q, namespaces: [%s], apiKeyFile: /secrets/temporal/key}]`, proxy.Address, f.Temporal.Name))
	pod := release.StartPod()
	pod.WaitScan(f.Temporal.Name)
	assert.Empty(t, twd.Get().GetFinalizers())

	twd.Uninstall()
	assert.Equal(t, 6, pod.WaitEvent("PinnedExecutionsAtRisk").Int("count"))
	f.WaitEvent("PinnedExecutionsAtRisk")
	f.Temporal.ForceDeleteVersion(twd.Version("v1"))
	pod.WaitMetric(6, "pinwatch_stranded_executions", "kind", "VersionDeleted")
	assert.Zero(t, proxy.Count(harness.Writes))
	doctor := release.Exec("doctor", "--config", "/etc/pinwatch/config.yaml")
	assert.Zero(t, doctor.Code, doctor)
	assertNeverForbidden(t, pod)

	release.Upgrade(observeValues)
	release.Helm("uninstall", "pinwatch")
	assert.Empty(t, release.Hooks, "there is nothing to release")
}

func TestChartReleasesFinalizersBeforeItGivesUpTheRightTo(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	other := harness.New(t, harness.WithTemporal(f.Temporal))
	hold := func(f *harness.Fixture) *harness.TWD {
		f.CreateConnection(harness.ConnectionSpec{})
		return f.CreateTWD(harness.TWDSpec{})
	}
	kept, dropped := hold(f), hold(other)
	free := func(twd *harness.TWD) bool {
		return !twd.HasFinalizer(harness.CleanupFinalizer) && !twd.Connection.HasFinalizer(harness.InUseFinalizer)
	}
	both := fmt.Sprintf("config: {kubernetes: {namespaces: [%s, %s]}}", f.Namespace, other.Namespace)
	release := f.InstallChart(both)
	pod := release.StartPod()
	kept.WaitHeld()
	dropped.WaitHeld()

	release.Upgrade(both, "replicas: 3")
	assert.Empty(t, release.Hooks, "an ordinary upgrade releases nothing")

	release.Upgrade()
	assert.True(t, free(dropped), "the dropped namespace")
	assert.True(t, kept.HasFinalizer(harness.CleanupFinalizer), "the namespace that stays")

	release.Upgrade(observeValues) // Revision 4.
	assert.True(t, free(kept), "after the switch to observe")

	pod.Stop()
	release.Upgrade()
	release.StartPod()
	kept.WaitHeld()
	release.Helm("rollback", "pinwatch", "4")
	assert.True(t, free(kept), "after a rollback to observe")
}

func TestChartWatchesAllNamespacesWithAClusterRole(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t, harness.AllKinds...)
	f := harness.New(t, harness.WithCluster(cluster))
	deploy := func(name string) *harness.TWD {
		twd := f.Deploy(harness.TWDSpec{Name: name}, "v1")
		f.Temporal.StartPinned(twd.Version("v1"), 6)
		return twd
	}
	observed, enforced := deploy("observed"), deploy("enforced")
	const everywhere = "config: {kubernetes: {namespaces: []}}"

	release := f.InstallChart(everywhere, observeValues)
	observer := release.StartPod()
	observer.WaitScan(f.Temporal.Name)
	observed.Delete()
	assert.Equal(t, 6, observer.WaitEvent("PinnedExecutionsAtRisk", "k8s_name", "observed").Int("count"))
	observer.Stop()

	release.Upgrade(everywhere)
	enforcer := release.StartPod()
	enforced.WaitHeld()
	enforced.Delete()
	assert.Equal(t, 6, enforcer.WaitEvent("PinnedExecutionsStranded", "k8s_name", "enforced").Int("count"))
	f.Temporal.WaitDeploymentGone(enforced.Deployment)
	assert.True(t, f.Temporal.VersionExists(observed.Version("v1")))
	assertNeverForbidden(t, observer, enforcer)

	outside := harness.New(t, harness.WithCluster(cluster), harness.WithTemporal(f.Temporal)).Deploy(harness.TWDSpec{})
	outside.WaitHeld()
	release.Upgrade()
	assert.False(t, outside.HasFinalizer(harness.CleanupFinalizer), "narrowing from all namespaces releases the others")
	roles := cluster.Run(t, "kubectl", "get", "clusterroles,clusterrolebindings", "--output", "name")
	assert.False(t, slices.ContainsFunc(strings.Fields(roles.Stdout), func(name string) bool { return strings.Contains(name, "pinwatch") }))
}

func TestTheManualsPatchFreesADeletionWhilePinwatchIsDown(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	_, patch, _ := strings.Cut(deployFile(t, "../docs/controller-v1.5.md"), "--type json -p '")
	patch, _, _ = strings.Cut(patch, "'")
	free := func(twd *harness.TWD) harness.Result {
		twd.Delete()
		return f.Cluster.Run(t, "kubectl", "patch", "-n", f.Namespace, "temporalworkerdeployment", twd.Name, "--type", "json", "-p", patch)
	}

	held := f.CreateTWD(harness.TWDSpec{Name: "held", Finalizers: []string{harness.CleanupFinalizer}})
	require.Zero(t, free(held).Code)
	held.WaitGone()

	foreign := f.CreateTWD(harness.TWDSpec{Name: "foreign", Finalizers: []string{harness.ControllerFinalizer}})
	assert.NotZero(t, free(foreign).Code)
	assert.True(t, foreign.HasFinalizer(harness.ControllerFinalizer))
}
