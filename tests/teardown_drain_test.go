package tests

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func waitDrainStatus(t *testing.T, twd *harness.TWD, want string) (status string) {
	t.Helper()
	harness.Eventually(t, "the TWD to say "+want, func() bool {
		status = twd.Get().GetAnnotations()["pinwatch.dev/teardown-status"]
		return strings.Contains(status, want)
	})
	return status
}

func TestDrainKeepsWorkersUntilTheirRunsFinish(t *testing.T) {
	t.Parallel()
	slack := harness.NewSlack(t)
	r := newHeldRig(t, harness.TWDSpec{}, slack.Config(), "teardown: {drainTimeout: 1h}")

	r.twd.Uninstall()

	r.d.WaitEvent("PinnedExecutionsAtRisk", "count", 2)
	slack.WaitMessage(r.twd.Deployment)
	until := r.twd.Get().GetDeletionTimestamp().Add(time.Hour).UTC().Format(time.RFC3339)
	assert.Contains(t, waitDrainStatus(t, r.twd, "2 open pinned runs"), until)
	assert.Equal(t, harness.Routing{Manager: "pinwatch"}, r.Temporal.Routing(r.twd.Deployment))
	assert.Error(t, r.Temporal.TrySetCurrent(r.v1, controllerIdentity), "controller v1.5 must not win the routing back")

	r.Temporal.Complete(r.runs[0])
	waitDrainStatus(t, r.twd, "1 open pinned run")
	r.d.WaitMetric(1, "pinwatch_at_risk_executions")
	r.d.Restart()
	waitPasses(r.proxy)
	assert.Contains(t, waitDrainStatus(t, r.twd, "1 open pinned run"), until)
	r.Temporal.Complete(r.runs[1])

	r.waitTornDown(t)
	assert.Len(t, r.d.Events("PinnedExecutionsAtRisk"), 1)
	assert.Empty(t, r.d.Events("PinnedExecutionsStranded"))
	r.d.WaitEvent("StrandedExecutionsResolved")
}

func TestDrainCountsFromTheDeletionAndThenForceDeletes(t *testing.T) {
	t.Parallel()
	const drain = 12 * time.Second
	r := newHeldRig(t, harness.TWDSpec{Annotations: map[string]string{"pinwatch.dev/drain-timeout": drain.String()}})

	r.twd.Delete()
	deadline := r.twd.Get().GetDeletionTimestamp().Add(drain)
	assert.Contains(t, waitDrainStatus(t, r.twd, "2 open"), deadline.UTC().Format(time.RFC3339))
	r.d.Restart()

	r.waitTornDown(t)
	assert.False(t, r.proxy.Calls(harness.Method("DeleteWorkerDeploymentVersion"))[0].Time.Before(deadline))
	stranded := r.d.Events("PinnedExecutionsStranded", "count", 2)
	if assert.Len(t, stranded, 1) {
		assert.Equal(t, r.d.WaitEvent("PinnedExecutionsAtRisk").Str("incident_id"), stranded[0].Str("incident_id"))
	}
}

func TestDrainCanBeCutShortOrCancelled(t *testing.T) {
	t.Parallel()
	t.Run("cut short", func(t *testing.T) {
		t.Parallel()
		r := newHeldRig(t, harness.TWDSpec{}, "teardown: {drainTimeout: 1h}")
		r.twd.Delete()
		waitDrainStatus(t, r.twd, "2 open")

		r.twd.Annotate("pinwatch.dev/drain-timeout", "0s")

		r.waitTornDown(t)
		assert.Len(t, r.d.Events("PinnedExecutionsStranded", "count", 2), 1)
	})
	t.Run("cancelled", func(t *testing.T) {
		t.Parallel()
		r := newHeldRig(t, harness.TWDSpec{}, "teardown: {drainTimeout: 1h}")
		r.twd.Delete()
		waitDrainStatus(t, r.twd, "2 open")

		r.twd.Annotate("pinwatch.dev/teardown", "skip")

		r.d.WaitEvent("TeardownSkipped", "reason", "Annotated")
		r.twd.WaitGone()
		assert.Equal(t, harness.Routing{}, r.Temporal.Routing(r.twd.Deployment))
		assert.Empty(t, r.proxy.Calls(harness.Method("DeleteWorkerDeploymentVersion")))
	})
}
