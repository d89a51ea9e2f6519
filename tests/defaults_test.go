package tests

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// Here nothing is turned off, raised or shortened. That takes minutes: an incident resolves after two scans.
func TestWholeIncidentOnTheShippedDefaults(t *testing.T) {
	t.Parallel()
	harness.RealWaits(t)
	cluster := harness.NewCluster(t, harness.TemporalWorkerDeploymentKind, harness.TemporalConnectionKind)
	f, slack := harness.New(t, harness.WithCluster(cluster)), harness.NewSlack(t)
	twd := f.Deploy(harness.TWDSpec{}, "v1")
	v1 := twd.Version("v1")
	runs := f.Temporal.StartPinned(v1, 3)
	d := f.StartDaemonWith(harness.DaemonSpec{OnlyConfig: true, Config: []string{slack.Config()}})
	twd.WaitHeld()
	waitTemplates(t, f, 1)

	// The election and the inventory are on, and the scan finds nothing wrong.
	d.WaitMetric(1, "pinwatch_leader")
	leases, err := cluster.Client.CoordinationV1().Leases(f.StateNamespace).List(harness.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Len(t, leases.Items, 1)
	assert.EqualValues(t, 15, *leases.Items[0].Spec.LeaseDurationSeconds)
	d.WaitMetric(3, "pinwatch_pinned_executions", "deployment", twd.Deployment, "build_id", "v1")
	d.WaitMetric(0, "pinwatch_target_stranded_executions", "temporal_namespace", f.Temporal.Name)

	twd.Uninstall()

	line := d.WaitEvent("PinnedExecutionsStranded", "deployment", twd.Deployment, "build_id", "v1")
	assert.Equal(t, forceDeletingMsg, line.Str("msg"))
	assert.Equal(t, 3, line.Int("count"))
	assert.ElementsMatch(t, harness.WorkflowIDs(runs), line.Strings("workflow_ids"))
	assert.Equal(t, twd.Name, f.WaitEvent("PinnedExecutionsStranded").Regarding.Name)
	d.WaitMetric(3, "pinwatch_stranded_executions", "kind", "VersionDeleted", "deployment", twd.Deployment, "build_id", "v1")
	first := slack.WaitMessage("3 workflows stranded", runs[0].WorkflowID)
	d.WaitEvent("TeardownCompleted")
	twd.WaitGone()
	twd.Connection.WaitGone()
	assert.False(t, f.Temporal.VersionExists(v1))

	person := &onCall{t: t, f: f, slack: slack}
	person.followUntilSafe()
	assert.Equal(t, []string{"v1", "v1", "v1"}, f.Temporal.Complete(runs...))

	// One wait for the resolution alone could time out, with a minute between scans.
	d.WaitScan(f.Temporal.Name)
	d.WaitEvent("StrandedExecutionsResolved", "incident_id", line.Str("incident_id"))
	f.WaitEvent("StrandedExecutionsResolved")
	d.WaitMetric(0, "pinwatch_target_stranded_executions", "temporal_namespace", f.Temporal.Name)
	harness.Eventually(t, "the thread to say that it is resolved", func() bool {
		return slices.ContainsFunc(slack.Replies(first.TS), func(m harness.SlackMessage) bool { return strings.Contains(m.Content(), "Resolved") })
	})
	assert.Len(t, d.Events("PinnedExecutionsStranded"), 1)
	assert.Len(t, f.Events("PinnedExecutionsStranded"), 1)
	assert.Len(t, slack.Posts(), 1)
	assert.Empty(t, slack.Rejections())
	assert.Empty(t, d.Records("level", "ERROR"))
	assert.Zero(t, d.Stop())
}
