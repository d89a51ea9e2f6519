package tests

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const replayNotChecked = "ReplayFailing was not checked"

func TestScanFindsRunsThatTheNewBuildCannotReplay(t *testing.T) {
	t.Parallel()
	f, slack := harness.New(t), harness.NewSlack(t)
	ns := f.Temporal
	v1, v2 := crawlerBuild("v1"), crawlerBuild("v2")
	ns.StartCurrent(v1)
	runs := ns.StartRuns(harness.RunSpec{Version: v1, Type: harness.AutoUpgradeWorkflow, Count: 3})
	// Unversioned workers that fail replay are no matter of versioning.
	plain := ns.StartWorker(harness.WorkerSpec{Queue: "plain"})
	unversioned := ns.StartRun(harness.RunSpec{Queue: "plain"})
	waitFirstTask(t, ns, unversioned)
	plain.Stop()
	ns.StartWorker(harness.WorkerSpec{Queue: "plain", Incompatible: true})
	broken := ns.StartWorker(harness.WorkerSpec{Version: v2, Incompatible: true})
	ns.SetCurrent(v2)

	ns.Signal(harness.Nudge, unversioned, runs[0], runs[1])

	if !ns.Server().AtLeast("1.30") {
		assert.Contains(t, ns.Pinwatch("scan").Stdout, replayNotChecked)
		return
	}
	d := f.StartDaemon(harness.TargetConfig(ns.Address, ns.Name), slack.Config(), shortScanGrace, withRunbook)
	d.WaitMetric(2, "pinwatch_stranded_executions", "kind", "ReplayFailing", "build_id", "v2")
	slack.WaitMessage("2 workflows failing replay", "#replayfailing")
	finding := scanUntil(t, ns, 1, "--all", "--sample", "1")[0]
	assert.Equal(t, []any{"ReplayFailing", "v2", 2}, []any{finding.Kind, finding.BuildID, finding.Count})
	assert.ElementsMatch(t, runs[:2], finding.executions())
	assert.Equal(t, 2, ns.Count(finding.Query))
	assert.Contains(t, runPrinted(t, commandWith(t, finding.Commands, "workflow list")).Stdout, runs[0].WorkflowID)
	assert.Equal(t, "ReplayFailing", explainJSON(t, ns, 2, runs[0]).Kind)

	broken.Stop()
	d.WaitEvent("StrandedExecutionsDetected", "kind", "DeadRouting")
	d.WaitScan(ns.Name)
	d.WaitScan(ns.Name)
	assert.Empty(t, d.Events("StrandedExecutionsResolved"), "stopping the workers cures nothing")
	ns.StartWorker(harness.WorkerSpec{Version: v2})
	assert.Equal(t, []string{"v2", "v2", "v2"}, ns.Complete(runs...))
	d.WaitEvent("StrandedExecutionsResolved", "kind", "ReplayFailing")
}

func TestScanSaysThatReplayWasNotCheckedOnAServerWithoutTheAttribute(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	for name, without := range map[string]func(*harness.TemporalProxy){
		"the namespace does not report problems": func(p *harness.TemporalProxy) {
			harness.EditReplies(p, func(_ harness.Call, r *workflowservice.DescribeNamespaceResponse) { r.NamespaceInfo.Capabilities = nil })
		},
		"the store refuses the query": func(p *harness.TemporalProxy) {
			p.FailWith(func(c harness.Call) bool { return strings.Contains(c.Query(), "TemporalReportedProblems") }, status.Error(codes.InvalidArgument, "invalid search attribute"))
		},
	} {
		proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
		without(proxy)
		for _, format := range []string{"text", "json"} {
			result := harness.Pinwatch(t, "scan", "--address", proxy.Address, "-n", f.Temporal.Name, "-o", format)
			require.Equal(t, 0, result.Code, result)
			assert.Contains(t, result.Stdout, replayNotChecked, name)
		}
		d := f.StartDaemon(harness.TargetConfig(proxy.Address, f.Temporal.Name))
		d.WaitRecord("msg", "runs that fail replay are not looked for")
		d.Stop()
	}
}

func TestDoctorWarnsOfAServerThatDoesNotMarkReplayFailures(t *testing.T) {
	t.Parallel()
	f, proxy := harness.New(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.DescribeNamespaceResponse) { r.NamespaceInfo.Capabilities = nil })

	lines := doctorLines(t, 0, nil, "--kubeconfig", f.Cluster.Kubeconfig, "--config", f.ConfigFile(harness.TargetConfig(proxy.Address, f.Temporal.Name)))

	assert.Regexp(t, "(?m)^warning "+proxy.Address+".*ReplayFailing is not checked", lines)
}

func TestScanFindsRunsWhoseTypeARollbackLacks(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	v1, v2 := crawlerBuild("v1"), crawlerBuild("v2")
	ns.StartWorker(harness.WorkerSpec{Version: v1, LacksAutoUpgradeWorkflow: true})
	ns.StartCurrent(v2)
	runs := ns.StartRuns(harness.RunSpec{Version: v2, Type: harness.AutoUpgradeWorkflow, Count: 2})
	// More than a page of newer runs fail for a bug of the only build that has run them.
	buggy := harness.Version{Deployment: "prod/buggy", BuildID: "b1"}
	ns.StartCurrent(buggy)
	crowd := ns.StartRuns(harness.RunSpec{Version: buggy, Count: 101})
	ns.Signal(harness.Panic, crowd...)
	// No build has run this one, although it has a version from its start.
	crowd = append(crowd, ns.StartRun(harness.RunSpec{Version: buggy, Override: true, Steps: []harness.Step{harness.Panic}}))
	ns.SetCurrent(v1)

	ns.Signal(harness.Nudge, runs[0])

	var e explanation
	harness.Eventually(t, "the task to fail", func() bool {
		ns.Pinwatch("explain", runs[0].WorkflowID, "-o", "json").JSON(t, &e)
		return e.Verdict == "failing"
	})
	assert.Equal(t, "ReplayFailing", e.Kind)
	assert.Contains(t, e.Summary, "may lack workflow type "+harness.AutoUpgradeWorkflow)
	if !ns.Server().AtLeast("1.30") {
		return
	}
	harness.Eventually(t, "Temporal to mark the runs", func() bool { return ns.Count("TemporalReportedProblems IS NOT NULL") == len(crowd)+1 })
	f := scanUntil(t, ns, 1)[0]
	assert.Equal(t, []any{"ReplayFailing", "v1", 1, runs[:1]}, []any{f.Kind, f.BuildID, f.Count, f.executions()})
	assert.Contains(t, f.Cause, "may lack these workflow types: "+harness.AutoUpgradeWorkflow)
	assert.Equal(t, 1, ns.Count(f.Query))
	assert.Empty(t, explainJSON(t, ns, 2, crowd[0]).Kind)
}
