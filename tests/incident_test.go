package tests

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// Users' detection queries match this letter for letter.
const forceDeletingMsg = "force-deleting worker deployment version with open pinned executions"

// viaProxy returns a fixture whose default Connection leads through a proxy.
func viaProxy(t *testing.T) (*harness.Fixture, *harness.TemporalProxy) {
	t.Helper()
	f, proxy := harness.New(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	f.CreateConnection(harness.ConnectionSpec{Address: proxy.Address})
	return f, proxy
}

// loggedBeforeDelete returns a channel that gives the records of an event as they stood when the
// first attempt to delete a version reached Temporal.
func loggedBeforeDelete(proxy *harness.TemporalProxy, d *harness.Daemon, event string) <-chan []harness.Record {
	logged := make(chan []harness.Record, 1)
	proxy.Before(harness.Nth(1, harness.Method("DeleteWorkerDeploymentVersion")), func(harness.Call) { logged <- d.Events(event) })
	return logged
}

func TestUninstallReportsPinnedRunsToEverySinkAndCleansUp(t *testing.T) {
	t.Parallel()
	f, proxy := viaProxy(t)
	slack, otlp := harness.NewSlack(t), harness.NewOTLP(t, harness.OTLPOverHTTP)
	twd := f.Deploy(harness.TWDSpec{}, "v1")
	v1 := twd.Version("v1")
	pinned := harness.WorkflowIDs(f.Temporal.StartRuns(harness.RunSpec{Version: v1, Count: 6, Prefix: "cust"}))
	autoUpgrade := f.Temporal.StartRun(harness.RunSpec{Version: v1, Type: harness.AutoUpgradeWorkflow})
	d := f.StartDaemonWith(harness.DaemonSpec{Config: []string{"cluster: prod-eu", slack.Config()}, Env: otlp.Env()})
	twd.WaitHeld()
	evidence := loggedBeforeDelete(proxy, d, "PinnedExecutionsStranded")

	twd.Uninstall()

	d.WaitEvent("TeardownCompleted")
	twd.WaitGone()
	twd.Connection.WaitGone()
	assert.False(t, f.Temporal.VersionExists(v1))
	assert.Nil(t, f.Temporal.DescribeDeployment(twd.Deployment))

	require.Len(t, evidence, 1, "no version was deleted through the Connection")
	lines := <-evidence
	require.Len(t, lines, 1, "the line must be written before the version is deleted")
	line := lines[0]
	for key, want := range map[string]string{
		"msg": forceDeletingMsg, "level": "WARN", "owner": "pinwatch", "cluster": "prod-eu",
		"temporal_address": proxy.Address, "temporal_namespace": f.Temporal.Name, "deployment": twd.Deployment, "build_id": "v1",
		"k8s_namespace": f.Namespace, "k8s_name": twd.Name,
	} {
		assert.Equal(t, want, line.Str(key), key)
	}
	assert.NotEmpty(t, line.Str("incident_id"))
	assert.Equal(t, 6, line.Int("count"))
	assert.ElementsMatch(t, pinned, line.Strings("workflow_ids"))
	assert.Equal(t, 6, f.Temporal.Count(line.Str("query")), "the query must find the runs after the deletion")

	record := otlp.WaitEvent("PinnedExecutionsStranded")
	assert.Equal(t, forceDeletingMsg, record.Body)
	for _, key := range []string{"count", "workflow_ids", "query", "deployment", "build_id", "incident_id", "owner"} {
		assert.Equal(t, line[key], record.Attributes[key], key)
	}

	event := f.WaitEvent("PinnedExecutionsStranded")
	assert.Equal(t, "Warning", event.Type)
	assert.Equal(t, twd.Name, event.Regarding.Name)
	assert.Regexp(t, `\b6\b`, event.Note)

	message := slack.WaitMessage(twd.Deployment, "cust-")
	assert.Equal(t, harness.SlackChannel, message.Channel)
	assert.Regexp(t, `\b6 `, message.Text)
	assert.NotContains(t, message.Content(), autoUpgrade.WorkflowID)

	d.WaitMetric(6, "pinwatch_stranded_executions", "kind", "VersionDeleted", "deployment", twd.Deployment, "build_id", "v1")
	d.WaitMetric(6, "pinwatch_target_stranded_executions", "temporal_namespace", f.Temporal.Name)

	// The retries of the teardown and the scans that follow it tell nobody twice.
	d.WaitScan(f.Temporal.Name)
	assert.Len(t, d.Events("PinnedExecutionsStranded"), 1)
	assert.Len(t, otlp.Records("PinnedExecutionsStranded"), 1)
	assert.Len(t, f.Events("PinnedExecutionsStranded"), 1)
	assert.Len(t, slack.Posts(), 1)
	assert.Empty(t, slack.Rejections())
}

func TestNewWorkReachesUnversionedWorkersAfterTeardown(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	twd := f.Deploy(harness.TWDSpec{}, "v1")
	f.Temporal.SetRamping(twd.AddVersion("v2"), 100)
	neighbour := f.Deploy(harness.TWDSpec{Name: "billing"}, "v1")
	d := f.StartDaemon()
	twd.WaitHeld()
	neighbour.WaitHeld()
	queue := harness.QueueOf(twd.Deployment)
	f.Temporal.StartWorker(harness.WorkerSpec{Queue: queue})

	twd.Uninstall()

	d.WaitEvent("TeardownCompleted", "k8s_name", twd.Name)
	twd.WaitGone()
	run := f.Temporal.StartRun(harness.RunSpec{Queue: queue, Steps: []harness.Step{harness.RunActivity, harness.Finish}})
	assert.Equal(t, []string{""}, f.Temporal.Await(run), "an unversioned worker must finish the run")
	assert.Nil(t, f.Temporal.DescribeDeployment(twd.Deployment))

	assert.True(t, twd.Connection.HasFinalizer(harness.InUseFinalizer), "the neighbour still needs the Connection")
	assert.Equal(t, harness.Routing{Current: "v1"}, f.Temporal.Routing(neighbour.Deployment))
	neighbour.Delete()
	twd.Connection.WaitGone()
}

func TestDeletionByTheControllerIsReportedWithNoWrite(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	proxy, kube := harness.NewTemporalProxy(t, harness.ProxySpec{}), harness.NewKubeProxy(t, f.Cluster)
	f.CreateConnection(harness.ConnectionSpec{Kind: harness.ConnectionKind, Address: proxy.Address})
	wd := f.Deploy(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Finalizers: []string{harness.ControllerFinalizer}}, "v1")
	runs := f.Temporal.StartPinned(wd.Version("v1"), 2)
	d := f.StartDaemonWith(harness.DaemonSpec{Kubeconfig: kube.Kubeconfig})
	d.WaitScan(f.Temporal.Name)

	wd.Delete()

	line := d.WaitEvent("PinnedExecutionsStranded")
	assert.Equal(t, forceDeletingMsg, line.Str("msg"))
	assert.Equal(t, "controller", line.Str("owner"))
	assert.Equal(t, 2, line.Int("count"))
	assert.ElementsMatch(t, harness.WorkflowIDs(runs), line.Strings("workflow_ids"))

	d.WaitScan(f.Temporal.Name)
	assert.Empty(t, proxy.Calls(harness.Writes))
	assert.Empty(t, kube.Calls(harness.Writes, harness.Resource("workerdeployments", "connections", "deployments")))
	assert.Equal(t, []string{harness.ControllerFinalizer}, wd.Get().GetFinalizers())
	assert.Equal(t, harness.Routing{Current: "v1"}, f.Temporal.Routing(wd.Deployment))
}
