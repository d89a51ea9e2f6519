package tests

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// listsOrCountsVersion matches the visibility calls about one version, which the search for unknown versions is not.
func listsOrCountsVersion(v harness.Version) harness.Match {
	return func(c harness.Call) bool {
		// The version's own workflow is named after it too.
		return strings.Contains(c.Query(), `"`+v.String()) && !strings.Contains(c.Query(), "NOT IN")
	}
}

func TestTeardownWithNothingPinnedIsQuietAndListsNothing(t *testing.T) {
	t.Parallel()
	f, proxy := viaProxy(t)
	slack := harness.NewSlack(t)
	twd := f.Deploy(harness.TWDSpec{}, "v1")
	v1 := twd.Version("v1")
	f.Temporal.Complete(f.Temporal.StartPinned(v1, 1)...)
	f.Temporal.StartRun(harness.RunSpec{Version: v1, Type: harness.AutoUpgradeWorkflow})
	d := f.StartDaemon(slack.Config())
	twd.WaitHeld()

	twd.Uninstall()

	d.WaitEvent("TeardownCompleted")
	d.WaitScan(f.Temporal.Name)
	assert.Nil(t, f.Temporal.DescribeDeployment(twd.Deployment))
	assert.NotZero(t, proxy.Count(harness.Method("CountWorkflowExecutions"), listsOrCountsVersion(v1)), "the check must have run")
	assert.Empty(t, proxy.Calls(harness.Method("ListWorkflowExecutions"), listsOrCountsVersion(v1)))
	assert.Empty(t, d.Records("level", "WARN"))
	assert.Empty(t, d.Records("level", "ERROR"))
	assert.Empty(t, slack.Calls(harness.Writes))
	for _, event := range f.Events("") {
		assert.Equal(t, "Normal", event.Type, event.Reason)
	}
	d.WaitMetric(0, "pinwatch_target_stranded_executions", "temporal_namespace", f.Temporal.Name)
}

func TestTeardownProceedsWhenCountFails(t *testing.T) {
	t.Parallel()
	f, proxy := viaProxy(t)
	twd := f.Deploy(harness.TWDSpec{}, "v1")
	f.Temporal.StartPinned(twd.Version("v1"), 2)
	d := f.StartDaemon()
	twd.WaitHeld()
	evidence := loggedBeforeDelete(proxy, d, "PinnedExecutionCheckFailed")
	proxy.Deny(harness.Method("CountWorkflowExecutions"))

	twd.Uninstall()

	f.Temporal.WaitDeploymentGone(twd.Deployment)
	twd.WaitGone()
	require.Len(t, evidence, 1)
	lines := <-evidence
	require.Len(t, lines, 1, "the line must be written before the version is deleted")
	assert.Equal(t, "could not check worker deployment version for open pinned executions", lines[0].Str("msg"))
	assert.Equal(t, "v1", lines[0].Str("build_id"))
	assert.Contains(t, lines[0].Str("error"), "unauthorized")
	assert.NotContains(t, lines[0], "count", "unknown is not zero")
	assert.Equal(t, "Warning", f.WaitEvent("PinnedExecutionCheckFailed").Type)
	failures, _ := d.Metric("pinwatch_pinned_check_failures_total")
	assert.Positive(t, failures)
}

func TestTeardownReportsTheCountWhenListingFails(t *testing.T) {
	t.Parallel()
	f, proxy := viaProxy(t)
	twd := f.Deploy(harness.TWDSpec{}, "v1")
	f.Temporal.StartPinned(twd.Version("v1"), 3)
	d := f.StartDaemon()
	twd.WaitHeld()
	evidence := loggedBeforeDelete(proxy, d, "PinnedExecutionsStranded")
	allow := proxy.Deny(harness.Method("ListWorkflowExecutions"))

	twd.Uninstall()

	twd.WaitGone()
	assert.Contains(t, d.WaitRecord("msg", "teardown step failed; retrying").Str("error"), "v1 is kept")
	assert.Empty(t, evidence, "runs that cannot be listed may have pending activities")
	allow()
	f.Temporal.WaitDeploymentGone(twd.Deployment)
	require.Len(t, evidence, 1)
	lines := <-evidence
	require.Len(t, lines, 1, "the line must be written before the version is deleted")
	assert.Equal(t, forceDeletingMsg, lines[0].Str("msg"))
	assert.Equal(t, 3, lines[0].Int("count"))
	assert.Empty(t, lines[0].Strings("workflow_ids"))
	assert.Equal(t, 3, f.Temporal.Count(lines[0].Str("query")))
}
