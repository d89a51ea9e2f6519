package tests

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func explainJSON(t *testing.T, ns *harness.Namespace, wantCode int, run harness.Execution) (e explanation) {
	t.Helper()
	result := ns.For(t).Pinwatch("explain", "-w", run.WorkflowID, "-r", run.RunID, "-o", "json")
	require.Equal(t, wantCode, result.Code, result)
	result.JSON(t, &e)
	return e
}

func waitFirstTask(t *testing.T, ns *harness.Namespace, run harness.Execution) {
	t.Helper()
	harness.Eventually(t, "the run's first task", func() bool { return ns.Describe(run).GetWorkflowExecutionInfo().GetHistoryLength() >= 4 })
}

func TestExplainFollowsWhatADeletedVersionHoldsUp(t *testing.T) {
	t.Parallel()
	f, slack := harness.New(t), harness.NewSlack(t)
	ns := f.Temporal
	lost, parents := crawlerBuild("v1"), harness.Version{Deployment: "prod/planner", BuildID: "p1"}
	worker := ns.StartCurrent(lost)
	ns.StartCurrent(parents)
	parent := ns.StartRun(harness.RunSpec{Version: parents, ChildQueue: lost.Queue(), Steps: []harness.Step{harness.AwaitChild}})
	child := harness.Execution{WorkflowID: parent.WorkflowID + "-child"}
	harness.Eventually(t, "the child to start", func() bool {
		children := ns.Describe(parent).GetPendingChildren()
		return len(children) == 1 && children[0].GetRunId() != ""
	})
	waitFirstTask(t, ns, child)
	assert.Contains(t, explainJSON(t, ns, 0, parent).Evidence, "None of its open children is stuck.")
	scheduled := ns.CreateSchedule("nightly", lost.Queue()).WaitSkipped()
	ns.WaitVisible(lost, scheduled)
	closed := ns.StartPinned(lost, 1)[0]
	ns.Complete(closed)
	assert.NotContains(t, explainJSON(t, ns, 0, closed).Summary, "Queries")
	ns.StartCurrent(crawlerBuild("v2"))
	worker.Stop()

	ns.ForceDeleteVersion(lost)

	e := explainJSON(t, ns, 2, parent)
	assert.Equal(t, []string{"stuck", "VersionDeleted", child.WorkflowID}, []string{e.Verdict, e.Kind, e.Child.WorkflowID})
	assert.Contains(t, e.Summary, child.WorkflowID)
	assert.Contains(t, commandWith(t, e.Commands, "rescue move"), "--workflow-id "+child.WorkflowID)

	e = explainJSON(t, ns, 2, scheduled)
	assert.Regexp(t, `blocks Schedule nightly.* has skipped [1-9]\d* firing`, e.Summary)
	assert.NotContains(t, e.Summary, "healthy")
	assert.Regexp(t, "1 version. At the server's version limit.*defeats.*revive.*delete-version", e.Evidence)

	assert.Regexp(t, "Queries to it still need the workers of version prod/crawler:v1, which was deleted", explainJSON(t, ns, 0, closed).Summary)

	assert.Regexp(t, "Schedules .*: nightly", ns.Pinwatch("scan").Stdout)
	f.StartDaemon(harness.TargetConfig(ns.Address, ns.Name), slack.Config())
	slack.WaitMessage("Schedules that may skip every firing", "`nightly`")
}

func TestExplainTellsBusyWorkersFromDeadOnes(t *testing.T) {
	t.Parallel()
	ns, v1 := harness.NewNamespace(t), crawlerBuild("v1")
	worker := ns.StartWorker(harness.WorkerSpec{Version: v1, ActivitySlots: 1})
	ns.SetCurrent(v1)
	spec := harness.RunSpec{Version: v1, Steps: []harness.Step{harness.RunLongActivity}}
	started := ns.StartRun(spec)
	waitActivityStarted(t, ns, started)
	queued := ns.StartRun(spec)

	f := scanUntil(t, ns, 1)[0]
	for _, text := range []string{f.Cause, explainJSON(t, ns, 2, queued).Summary} {
		assert.Regexp(t, "are alive.*slots for this one may be full", text)
	}
	for _, c := range f.Commands {
		assert.NotContains(t, c.Command, "revive")
	}
	assert.Equal(t, "healthy", explainJSON(t, ns, 0, started).Verdict)

	worker.Stop()
	ns.WaitNoPollers(v1)

	e := explainJSON(t, ns, 0, started)
	timesOut := ns.Describe(started).GetPendingActivities()[0].GetLastStartedTime().AsTime().Add(6 * time.Hour)
	assert.Contains(t, e.Summary, "no worker is left for activity Export")
	assert.Contains(t, e.Summary, "times out at "+timesOut.Format(time.RFC3339))
}
