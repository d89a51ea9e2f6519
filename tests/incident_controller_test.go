package tests

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestIncidentOnWorkerDeploymentWithClusterConnection(t *testing.T) {
	t.Parallel()
	for _, deletion := range harness.Deletions {
		t.Run(string(deletion), func(t *testing.T) {
			t.Parallel()
			const key = "tenant-key-8c1d"
			f, slack, authority := harness.New(t), harness.NewSlack(t), harness.NewCA()
			proxy := harness.NewTemporalProxy(t, harness.ProxySpec{APIKeys: []string{key}, CA: authority})
			secrets := []harness.Object{f.SetAPIKeySecret("key", key), f.SetCASecret("ca", authority)}
			f.CreateConnection(harness.ConnectionSpec{Kind: harness.ClusterConnectionKind, Address: "dns:///" + proxy.Address, APIKeySecret: "key", CASecret: "ca"})
			controller := f.RunController(deletion)
			wd := f.Deploy(clusterConnected, "v1")
			v1 := wd.Version("v1")
			runs := f.Temporal.StartRuns(harness.RunSpec{Version: v1, Count: 3, Prefix: "cust"})
			f.Temporal.WaitVisible(v1, runs...)
			// The controller then has 30 s before it counts as stuck, which would be a second post.
			d := f.StartDaemon(slack.Config(), "teardown: {retryInterval: 5s}")
			d.WaitMetric(0, "pinwatch_target_stranded_executions", "temporal_address", proxy.Address)
			waitRemembered(t, f, 1)
			waitTemplates(t, f, 1)

			for _, secret := range secrets {
				secret.Delete()
			}
			wd.Uninstall()

			line := d.WaitEvent("PinnedExecutionsStranded", "owner", "controller", "k8s_kind", "WorkerDeployment", "build_id", "v1", "count", 3)
			assert.Equal(t, forceDeletingMsg, line.Str("msg"))
			assert.ElementsMatch(t, harness.WorkflowIDs(runs), line.Strings("workflow_ids"))
			assert.Equal(t, wd.Name, f.WaitEvent("PinnedExecutionsStranded").Regarding.Name)
			slack.WaitMessage(wd.Deployment, "3 workflows", runs[0].WorkflowID, "Do not reinstall yet", "pending activities can go to other workers")
			assert.Contains(t, line.Str("detail"), "pending activities can go to other workers")

			if deletion == harness.ChildrenKept {
				controller.WaitRefused(wd, "active pollers")
				wd.Child("v1").Delete()
			}
			wd.WaitGone()
			wd.Connection.WaitGone()
			assert.False(t, f.Temporal.VersionExists(v1))
			d.WaitMetric(3, "pinwatch_stranded_executions", "kind", "VersionDeleted", "deployment", wd.Deployment)

			applyRevival(t, f, v1)

			assert.Equal(t, []string{"v1", "v1", "v1"}, f.Temporal.Complete(runs...))
			f.Temporal.WaitClosed(runs...)
			d.WaitEvent("StrandedExecutionsResolved", "incident_id", line.Str("incident_id"))
			slack.WaitMessage("Resolved", wd.Deployment)
			d.WaitMetric(0, "pinwatch_target_stranded_executions", "temporal_address", proxy.Address)
			assert.Len(t, d.Events("PinnedExecutionsStranded"), 1)
			assert.Len(t, slack.Posts(), 1)
			assert.Empty(t, proxy.Calls(harness.Writes))
			assert.NotContains(t, d.Output(), key)
		})
	}
}
