package tests

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	deploymentpb "go.temporal.io/api/deployment/v1"
	enumspb "go.temporal.io/api/enums/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// backdate makes all that has happened so far look older by age, and every backlog that old.
func backdate(proxy *harness.TemporalProxy, age time.Duration) {
	now := time.Now()
	shift := func(t *timestamppb.Timestamp) {
		if t != nil && t.AsTime().Before(now) {
			t.Seconds -= int64(age.Seconds())
		}
	}
	harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.DescribeWorkflowExecutionResponse) {
		shift(r.GetPendingWorkflowTask().GetScheduledTime())
	})
	harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.GetWorkflowExecutionHistoryReverseResponse) {
		for _, event := range r.GetHistory().GetEvents() {
			shift(event.GetEventTime())
		}
	})
	claimBacklog(proxy, &taskqueuepb.TaskQueueStats{ApproximateBacklogCount: 1, ApproximateBacklogAge: durationpb.New(age)})
}

// claimBacklog gives every queue the same figures.
func claimBacklog(proxy *harness.TemporalProxy, stats *taskqueuepb.TaskQueueStats) {
	harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.DescribeWorkerDeploymentVersionResponse) {
		for _, q := range r.GetVersionTaskQueues() {
			q.Stats = stats
		}
	})
	harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.DescribeTaskQueueResponse) {
		r.Stats = stats
		for _, version := range r.GetVersionsInfo() { //nolint:staticcheck // What Server 1.29 is asked.
			for _, info := range version.GetTypesInfo() {
				info.Stats = stats
			}
		}
	})
}

func TestExplainNeverCallsABlockedRunHealthyAroundAFailedCanary(t *testing.T) {
	t.Parallel()
	ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	v1 := crawlerBuild("v1")
	worker := ns.StartCurrent(v1)
	run := ns.StartPinned(v1, 1)[0]
	ns.StartWorker(harness.WorkerSpec{Version: crawlerBuild("v2"), Incompatible: true})
	worker.Stop()
	ns.WaitNoPollers(v1)
	ns.Signal(harness.Nudge, run)
	backdate(proxy, 8*time.Minute)
	// A production server lists a worker that has just been killed, and marks a run only at its fifth failure.
	var production atomic.Bool
	harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.DescribeTaskQueueResponse) {
		if production.Load() {
			r.Pollers = append(r.Pollers, &taskqueuepb.PollerInfo{LastAccessTime: timestamppb.Now(), DeploymentOptions: &deploymentpb.WorkerDeploymentOptions{
				DeploymentName: v1.Deployment, BuildId: v1.BuildID, WorkerVersioningMode: enumspb.WORKER_VERSIONING_MODE_VERSIONED,
			}})
		}
	})
	harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.DescribeWorkflowExecutionResponse) {
		if production.Load() {
			delete(r.GetWorkflowExecutionInfo().GetSearchAttributes().GetIndexedFields(), "TemporalReportedProblems")
		}
	})
	explain := func() (e explanation) {
		result := harness.Pinwatch(t, "explain", "-w", run.WorkflowID, "--address", proxy.Address, "-n", ns.Name, "-o", "json")
		assert.Equal(t, 2, result.Code, result)
		result.JSON(t, &e)
		return e
	}
	assertBlocked := func(when string) {
		production.Store(true)
		e := explain()
		assert.Equal(t, []string{"delayed", ""}, []string{e.Verdict, e.Kind}, when)
		assert.Regexp(t, `waited (8|9|1\d)m`, e.Summary, when)
		production.Store(false)
		e = explain()
		assert.Equal(t, []string{"stuck", "VersionUnserved"}, []string{e.Verdict, e.Kind}, when)
		assert.Regexp(t, `waited (8|9|1\d)m`, e.Summary, when)
		var kinds []string
		for _, f := range scanJSON(t, proxy.Address, ns, "scan", "--grace", "5m").Findings {
			if len(f.Runs) > 0 {
				kinds = append(kinds, f.Kind+" "+f.Runs[0].State)
			}
		}
		assert.Equal(t, []string{"VersionUnserved blocked"}, kinds, when)
	}
	assertBlocked("before the canary")

	// The rescue is held before it puts the canary back, until the bad build has taken a retry.
	putBack := proxy.Hang(clearsOverride)
	rescue := harness.Command{Args: rescueArgs(proxy.Address, ns, moveToV2, "--yes", "--call-timeout", "2m")}.Start(t)
	proxy.WaitCalls(1, clearsOverride)
	e := explain()
	assert.Equal(t, []string{"failing", "ReplayFailing"}, []string{e.Verdict, e.Kind}, "on the bad build")
	taskIs := func(state enumspb.PendingWorkflowTaskState) func() bool {
		return func() bool { return ns.Describe(run).GetPendingWorkflowTask().GetState() == state }
	}
	harness.Eventually(t, "a retry to start", taskIs(enumspb.PENDING_WORKFLOW_TASK_STATE_STARTED))
	putBack()
	require.Contains(t, rescue.Wait().Stderr, "put back")
	ns.WaitVisible(v1, run)

	// This one describes the run before the retry times out, and reads its history afterwards.
	slow := harness.NewTemporalProxy(t, harness.ProxySpec{})
	readOn := slow.Hang(harness.Method(readHistory))
	torn := harness.Command{Args: []string{"explain", "-w", run.WorkflowID, "--address", slow.Address, "-n", ns.Name, "--call-timeout", "2m"}}.Start(t)
	assertBlocked("while the bad build holds the retry")
	harness.Eventually(t, "the retry to time out", taskIs(enumspb.PENDING_WORKFLOW_TASK_STATE_SCHEDULED))
	readOn()
	assertExit(t, torn, 2)
	assertBlocked("with a new task")
	assert.Regexp(t, "Before it was last moved.*NonDeterministic", explain().Evidence)

	ns.StartWorker(harness.WorkerSpec{Version: v1})
	harness.Eventually(t, "the run to resume", taskIs(enumspb.PENDING_WORKFLOW_TASK_STATE_UNSPECIFIED))
	assert.Equal(t, "healthy", explainJSON(t, ns, 0, run).Verdict)
}
