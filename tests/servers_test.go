package tests

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	computepb "go.temporal.io/api/compute/v1"
	deploymentpb "go.temporal.io/api/deployment/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/serviceerror"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// asServer129 returns a proxy that gives every version the backlog of the queue's new work, as Server 1.29 does.
func asServer129(t *testing.T, ns *harness.Namespace, newWork bool) *harness.TemporalProxy {
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
	proxy.ClaimVersion("1.29.1")
	harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.DescribeWorkerDeploymentVersionResponse) {
		for _, q := range r.GetVersionTaskQueues() {
			if q.Stats = (&taskqueuepb.TaskQueueStats{}); newWork {
				queue, err := ns.Service.DescribeTaskQueue(harness.Context(), &workflowservice.DescribeTaskQueueRequest{
					Namespace: ns.Name, TaskQueue: &taskqueuepb.TaskQueue{Name: q.GetName()}, TaskQueueType: q.GetType(), ReportStats: true,
				})
				assert.NoError(t, err)
				q.Stats = queue.GetStats()
			}
		}
	})
	return proxy
}

func scanThroughUntil(t *testing.T, address string, ns *harness.Namespace, done func([]scanFinding) bool) (findings []scanFinding) {
	t.Helper()
	harness.Eventually(t, "the findings of a scan", func() bool {
		doc := scanJSON(t, address, ns, "scan", "--grace", "1s")
		require.Empty(t, doc.Errors)
		findings = doc.Findings
		return done(findings)
	})
	return findings
}

func TestScanOfServer129TellsPinnedWorkFromNewWork(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	v1, v2 := crawlerBuild("v1"), crawlerBuild("v2")
	old := ns.StartCurrent(v1)
	oldest := ns.StartPinned(v1, 1)[0]
	// More than a scan describes, so the backlog has to decide.
	ns.StartRuns(harness.RunSpec{Version: v1, Override: true, Dormant: true, Count: 210})
	ns.StartCurrent(v2).Stop()
	old.Stop()
	ns.WaitNoPollers(v1)
	ns.WaitNoPollers(v2)
	kinds := func(findings []scanFinding) (kinds []string) {
		for _, f := range findings {
			kinds = append(kinds, f.Kind+" "+f.BuildID)
		}
		return kinds
	}

	fresh := ns.StartRun(harness.RunSpec{Queue: v1.Queue()})
	withNewWork := asServer129(t, ns, true).Address
	scanThroughUntil(t, withNewWork, ns, func(f []scanFinding) bool { return len(f) > 0 })
	assert.Equal(t, []string{"DeadRouting v2"}, kinds(scanJSON(t, withNewWork, ns, "scan", "--grace", "0s").Findings), "the runs on v1 only sleep")

	ns.StartWorker(harness.WorkerSpec{Version: v2})
	ns.Complete(fresh)
	ns.Signal(harness.Nudge, oldest)
	found := scanThroughUntil(t, asServer129(t, ns, false).Address, ns, func(f []scanFinding) bool { return len(f) > 0 })
	assert.Equal(t, []string{"VersionUnserved v1"}, kinds(found))
}

func TestExplainOnServer129DoesNotTakeOneNotFoundForADeletion(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	ns.StartCurrent(crawlerBuild("v1"))
	run := ns.StartPinned(crawlerBuild("v1"), 1)[0]
	proxy := asServer129(t, ns, false)
	proxy.FailWith(harness.Nth(1, harness.Method("DescribeWorkerDeploymentVersion")),
		serviceerror.ToStatus(serviceerror.NewNotFound("Worker Deployment Version not found")).Err())

	result := harness.Pinwatch(t, "explain", "-w", run.WorkflowID, "--address", proxy.Address, "-n", ns.Name)

	assert.Equal(t, 0, result.Code, result)
}

func TestServerWithDeploymentsTurnedOffIsNotBlamedOnTheCredentials(t *testing.T) {
	t.Parallel()
	harness.StartTemporal(t, harness.ServerSpec{DynamicConfig: []string{"system.enableDeploymentVersions=false"}})
	f := harness.New(t)
	config := harness.TargetConfig(f.Temporal.Address, f.Temporal.Name)
	d := f.StartDaemon(config, "detector: {blindAfter: 1s}")

	scan := f.Temporal.Pinwatch("scan")
	assert.Equal(t, 1, scan.Code, scan)
	for _, output := range []string{
		scan.Stderr,
		doctorLines(t, 1, nil, "--kubeconfig", f.Cluster.Kubeconfig, "--config", f.ConfigFile(config)),
		f.Pinwatch("incidents", d.WaitEvent("TargetBlind").Str("incident_id")).Stdout,
	} {
		assert.Contains(t, output, "system.enableDeploymentVersions")
		assert.NotRegexp(t, "API key|credentials", output)
	}
}

func TestScanReadsAOneTimeOverrideAsAPinToItsTarget(t *testing.T) {
	t.Parallel()
	ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	lost, live := crawlerBuild("v1"), crawlerBuild("v2")
	ns.StartWorker(harness.WorkerSpec{Version: lost}).Stop()
	ns.StartCurrent(live)
	run := ns.StartPinned(live, 1)[0]
	ns.Override(lost, run)
	ns.ForceDeleteVersion(lost)
	// Server 1.32 routes and indexes the two alike.
	harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.DescribeWorkflowExecutionResponse) {
		info := r.GetWorkflowExecutionInfo().GetVersioningInfo()
		info.VersioningOverride = oneTimeOverride(lost)
	})

	assertOneTimeOverrideStrands(t, proxy.Address, ns, run)
}

func oneTimeOverride(v harness.Version) *workflowpb.VersioningOverride {
	return &workflowpb.VersioningOverride{Override: &workflowpb.VersioningOverride_OneTime{OneTime: &workflowpb.VersioningOverride_OneTimeOverride{
		TargetDeploymentVersion: &deploymentpb.WorkerDeploymentVersion{DeploymentName: v.Deployment, BuildId: v.BuildID},
	}}}
}

func assertOneTimeOverrideStrands(t *testing.T, address string, ns *harness.Namespace, run harness.Execution) {
	t.Helper()
	findings := scanJSON(t, address, ns, "scan").Findings
	require.Len(t, findings, 1)
	assert.Equal(t, []any{"VersionDeleted", "v1", 1}, []any{findings[0].Kind, findings[0].BuildID, findings[0].Count})
	explained := harness.Pinwatch(t, "explain", "-w", run.WorkflowID, "--address", address, "-n", ns.Name)
	assert.Equal(t, 2, explained.Code, explained)
	assert.Contains(t, explained.Stdout, "by a one-time override")
	assert.Len(t, rescueJSON(t, 0, rescueArgs(address, ns, moveToV2)).Runs, 1)
}

func TestRescueFindsItsOverridesWhereHistoryNamesNoAuthor(t *testing.T) {
	t.Parallel()
	for name, method := range map[string][]string{"move": moveToV2, "auto-upgrade": autoUpgrading} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
			harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.GetWorkflowExecutionHistoryReverseResponse) {
				for _, event := range r.GetHistory().GetEvents() {
					if a, ok := event.GetAttributes().(*historypb.HistoryEvent_WorkflowExecutionOptionsUpdatedEventAttributes); ok {
						a.WorkflowExecutionOptionsUpdatedEventAttributes.Identity = ""
					}
				}
			})
			hideOneTime(ns, proxy)
			v2, v3 := crawlerBuild("v2"), crawlerBuild("v3")
			runs := ns.Strand(crawlerBuild("v1"), 2)
			ns.StartCurrent(v3)
			foreign := ns.StartPinned(v3, 1)[0]
			ns.StartCurrent(v2)
			if name == "move" {
				ns.Override(v2, foreign)
			} else {
				ns.SetOverride(&workflowpb.VersioningOverride{Override: &workflowpb.VersioningOverride_AutoUpgrade{AutoUpgrade: true}}, foreign)
			}
			args := rescueArgs(proxy.Address, ns, method, "--yes")
			require.Equal(t, 2, rescueJSON(t, 0, args).Outcomes["waiting"])
			ns.Signal(harness.Nudge, append(runs, foreign)...)
			harness.Eventually(t, "the runs to resume", func() bool {
				return !slices.ContainsFunc(runs, func(run harness.Execution) bool { return ns.Describe(run).GetPendingWorkflowTask() != nil })
			})
			ns.WaitVisible(v2, append(runs, foreign)...)

			again := rescueJSON(t, 0, args)

			assert.Equal(t, map[string]string{runs[0].WorkflowID: "resumed", runs[1].WorkflowID: "resumed"}, again.outcomes())
			require.NotEmpty(t, again.Notes)
			assert.Contains(t, again.Notes[0], "does not record who set an override")
			assert.Equal(t, []bool{false, false, true}, []bool{hasOverride(ns, runs[0]), hasOverride(ns, runs[1]), hasOverride(ns, foreign)})
		})
	}
}

func TestRescueAndExplainTakeAnIdleServerlessVersionForLive(t *testing.T) {
	t.Parallel()
	ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	v2 := crawlerBuild("v2")
	stranded := ns.Strand(crawlerBuild("v1"), 1)
	worker := ns.StartCurrent(v2)
	own := ns.StartPinned(v2, 2)
	worker.Stop()
	ns.WaitNoPollers(v2)
	ns.Signal(harness.Nudge, own[0])
	harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.DescribeWorkerDeploymentVersionResponse) {
		r.WorkerDeploymentVersionInfo.ComputeConfig = &computepb.ComputeConfig{ScalingGroups: map[string]*computepb.ComputeConfigScalingGroup{
			"default": {Provider: &computepb.ComputeProvider{Type: "aws-lambda", Details: &commonpb.Payload{}}},
		}}
	})

	for _, run := range own {
		var e explanation
		harness.Pinwatch(t, "explain", "-w", run.WorkflowID, "--address", proxy.Address, "-n", ns.Name, "-o", "json").JSON(t, &e)
		assert.Equal(t, "healthy", e.Verdict, e)
		assert.Contains(t, e.Summary, "serverless")
	}
	for _, method := range [][]string{moveToV2, autoUpgrading} {
		plan := harness.Pinwatch(t, rescueArgs(proxy.Address, ns, method)...)
		assert.Equal(t, 0, plan.Code, plan)
		assert.Contains(t, plan.Stdout, "serverless")
	}

	// The provider starts a worker once the run's task is there.
	rescue := harness.Command{Args: rescueArgs(proxy.Address, ns, moveToV2, "--yes")}.Start(t)
	proxy.WaitCalls(1, setsOverride)
	ns.StartWorker(harness.WorkerSpec{Version: v2})
	result := rescue.Wait()
	assert.Equal(t, 0, result.Code, result)
	assert.Equal(t, []string{"v2"}, ns.Complete(stranded...))
}

func TestDaemonScansThroughTheActiveClusterAcrossFailovers(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	ns := f.Temporal
	east, west := harness.NewTemporalProxy(t, harness.ProxySpec{}), harness.NewTemporalProxy(t, harness.ProxySpec{})
	standBy := func(p *harness.TemporalProxy) func() {
		return p.FailWith(harness.Method("DescribeWorkerDeployment", "DescribeWorkerDeploymentVersion"),
			serviceerror.ToStatus(serviceerror.NewNamespaceNotActive(ns.Name, "this", "other")).Err())
	}
	runs := ns.Strand(crawlerBuild("v1"), 2)
	activate := standBy(east)
	assert.Contains(t, scanJSON(t, east.Address, ns, "scan").Errors[0].Error, "use the active cluster's address")

	d := f.StartDaemon(scanTargets(east.Address, ns.Name, west.Address, ns.Name))

	d.WaitMetric(2, "pinwatch_stranded_executions", "temporal_address", west.Address)
	activate()
	standBy(west)
	ns.Terminate(runs[0])
	d.WaitMetric(1, "pinwatch_stranded_executions", "temporal_address", east.Address)
	assert.Len(t, d.Samples("pinwatch_target_stranded_executions"), 1)
	assert.Len(t, d.Events("StrandedExecutionsDetected"), 1)
	assert.Empty(t, d.Events("StrandedExecutionsResolved"))
}

func TestDaemonDialsAgainToFollowANameThatAFailoverHasMoved(t *testing.T) {
	t.Parallel()
	f, proxy := harness.New(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	ns := f.Temporal
	ns.StartCurrent(crawlerBuild("v1"))
	ns.WaitListed(crawlerBuild("v1"))
	d := f.StartDaemon(harness.TargetConfig(proxy.Address, ns.Name))
	d.WaitMetric(1, "pinwatch_target_up")
	_, dialled := proxy.Connections()

	// The connection that is open still leads to the old cluster, and a new one to the active one.
	proxy.FailWith(func(c harness.Call) bool {
		_, now := proxy.Connections()
		return now == dialled && strings.HasPrefix(c.Method, "DescribeWorkerDeployment")
	}, serviceerror.ToStatus(serviceerror.NewNamespaceNotActive(ns.Name, "this", "other")).Err())

	d.WaitEvent("ScanFailed")
	d.WaitMetric(1, "pinwatch_target_up")
}

func TestExplainLetsReturningWorkersServeADeletedVersionThroughServer130(t *testing.T) {
	t.Parallel()
	ns, v1 := harness.NewNamespace(t), crawlerBuild("v1")
	ns.StartCurrent(v1)
	run := ns.StartPinned(v1, 1)[0]
	for version, want := range map[string]int{"1.30.2": 0, "1.31.0": 2} {
		proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
		proxy.ClaimVersion(version)
		proxy.FailWith(harness.Method("DescribeWorkerDeploymentVersion"), serviceerror.ToStatus(serviceerror.NewNotFound("no such version")).Err())
		result := harness.Pinwatch(t, "explain", run.WorkflowID, "--address", proxy.Address, "-n", ns.Name)
		assert.Equal(t, want, result.Code, "%s: %s", version, result)
	}
}
