package tests

import (
	"testing"

	"github.com/stretchr/testify/assert"
	enumspb "go.temporal.io/api/enums/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// These tests hold the harness to the promises that other tests build on.

func TestHarnessStrandedRunsResumeOnlyOnCompatibleCode(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	v1 := harness.Version{Deployment: "prod/crawler", BuildID: "v1"}
	v2 := harness.Version{Deployment: "prod/crawler", BuildID: "v2"}
	runs := ns.Strand(v1, 2)
	assert.False(t, ns.VersionExists(v1))

	ns.StartWorker(harness.WorkerSpec{Version: v2, Incompatible: true})
	ns.Override(v2, runs[0])
	ns.Signal(harness.Finish, runs[0])
	harness.Eventually(t, "replay to fail", func() bool { return ns.Describe(runs[0]).GetPendingWorkflowTask().GetAttempt() > 1 })
	assert.Equal(t, enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING, ns.Describe(runs[0]).GetWorkflowExecutionInfo().GetStatus())

	ns.StartWorker(harness.WorkerSpec{Version: v1})
	ns.Signal(harness.RunActivity, runs[1])
	assert.Equal(t, []string{"v1"}, ns.Complete(runs[1]))
}
