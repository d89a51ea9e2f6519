package tests

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/serviceerror"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestCheckFailsOnAWrongNameAndBothModesSuggestTheRightOne(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	proxy := proxyListing(t, "default", ns.Name)
	deleted, v := harness.Version{Deployment: "prod/mailer", BuildID: "m1"}, crawlerBuild("v1-b555")
	ns.StartCurrent(v)
	ns.StartPinned(v, 2)
	ns.Strand(deleted, 1)
	start := func(namespace string, args ...string) *harness.Process {
		return harness.Command{
			Args: append([]string{"check", "--address", proxy.Address, "--visibility-rps", "100", "--call-timeout", "2m"}, args...),
			Env:  []string{"TEMPORAL_NAMESPACE=" + namespace},
		}.Start(t)
	}
	check := func(namespace string, args ...string) harness.Result { return start(namespace, args...).Wait() }
	// The loose check takes seconds to believe its zero, so the cases run together.
	var assertions []func()
	bothModes := func(namespace, says string, args ...string) {
		strict, loose := start(namespace, args...), start(namespace, append(args, "--strict=false")...)
		looseCode := 0
		if namespace == "" { // Nobody chose it.
			looseCode = 1
		}
		assertions = append(assertions, func() {
			for process, code := range map[*harness.Process]int{strict: 1, loose: looseCode} {
				result := assertExit(t, process, code)
				assert.Regexp(t, "Temporal has no .*the name is wrong"+says+"\n$", result.Stderr)
				assert.Equal(t, code == 0, result.Stdout != "", result)
			}
		})
	}
	assertAll := func() {
		for _, assertion := range assertions {
			assertion()
		}
		assertions = nil
	}

	bothModes("", `\. Did you mean -n `+ns.Name+`\?`, "prod/crawler")
	bothModes("", `\. Did you mean -n `+ns.Name+` --deployment-name prod/crawler\?`, "crawler")
	bothModes(ns.Name, `\. Did you mean --deployment-name prod/crawler\?`, "--deployment-name", "crawler")
	bothModes(ns.Name, `\. Did you mean --build-id v1-b555\?`, "prod/crawler", "--build-id", "v1")
	bothModes(ns.Name, `\. Its newest builds are: v1-b555`, "prod/crawler", "--build-id", "v2")
	bothModes("default", "", "prod/crawler") // A namespace that was chosen is the only one looked at.
	assertAll()
	restore := proxy.FailWith(harness.Method("DescribeNamespace"), serviceerror.ToStatus(serviceerror.NewNamespaceNotFound("default")).Err())
	assert.Regexp(t, "default is not found.*Did you mean -n "+ns.Name, check("", "prod/crawler").Stderr)
	restore()
	assert.False(t, scanJSON(t, proxy.Address, ns, "check", "--strict", "prod/crawlre").Complete)
	proxy.Deny(harness.Method("ListNamespaces"))
	bothModes("", "", "prod/crawler")
	assertAll()

	assert.Equal(t, 2, check(ns.Name, "--strict", "prod/crawler").Code)
	assert.Equal(t, 2, check(ns.Name, append(deleted.Flags(), "--strict")...).Code, "a deleted version with pinned runs")
	ns.DeleteDeployment(deleted.Deployment)
	assert.Equal(t, 2, check(ns.Name, "--strict", deleted.Deployment).Code, "a deleted deployment with pinned runs")

	assert.Contains(t, check(ns.Name, "crawler", "--deployment-name", "prod/crawler").Stderr, "differ")
	assert.Contains(t, check(ns.Name, "prod/crawler", "v1").Stderr, "takes one argument")
	assert.Zero(t, proxy.Count(harness.Writes))
}

func TestCheckFindsTheRunsThatNeedAQueueWhichOnlyItServes(t *testing.T) {
	t.Parallel()
	ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	old, current, planner := crawlerBuild("v1"), crawlerBuild("v2"), harness.Version{Deployment: "prod/planner", BuildID: "p1"}
	strict := func(args ...string) (runs []harness.Execution) {
		doc := scanJSON(t, proxy.Address, ns, append([]string{"check", "--all", "--sample", "1"}, args...)...)
		require.True(t, doc.Complete)
		for _, f := range doc.Findings {
			assert.Equal(t, []any{"QueueAtRisk", len(f.Runs)}, []any{f.Kind, f.Count})
			runs = append(runs, f.executions()...)
		}
		return runs
	}
	ns.StartWorker(harness.WorkerSpec{Version: current})
	unstarted := ns.StartRun(harness.RunSpec{Queue: current.Queue(), Type: harness.AutoUpgradeWorkflow})
	assert.Equal(t, []harness.Execution{unstarted}, strict(current.Deployment), "its only version was never promoted")

	ns.StartWorker(harness.WorkerSpec{Version: old})
	ns.SetCurrent(current)
	ns.WaitVisible(current, unstarted)
	ns.StartCurrent(planner)
	ns.StartPinned(planner, 1)
	caller := ns.StartRun(harness.RunSpec{Version: planner, ActivityQueue: current.Queue(), Steps: []harness.Step{harness.RunLongActivity}})
	harness.Eventually(t, "the activity", func() bool { return len(ns.Describe(caller).GetPendingActivities()) == 1 })

	found := func(p *harness.Process) (runs []harness.Execution) {
		var doc scanDocument
		assertExit(t, p, 2).JSON(t, &doc)
		require.Len(t, doc.Findings, 1)
		assert.Equal(t, []any{"QueueAtRisk", len(doc.Findings[0].Runs)}, []any{doc.Findings[0].Kind, doc.Findings[0].Count})
		return doc.Findings[0].executions()
	}
	check := func(args ...string) *harness.Process { return startCheck(t, ns.Address, ns, args...) }
	listAll := []string{"--all", "--sample", "1", "-o", "json"}
	denying := harness.NewTemporalProxy(t, harness.ProxySpec{})
	denying.Deny(harness.Method("DescribeTaskQueue"))
	whole, one := check(append(listAll, current.Deployment)...), check(append(current.Flags(), listAll...)...)
	stays, loose, table := check(old.Flags()...), check(current.Deployment, "--strict=false"), check(current.Deployment)
	unknown := startCheck(t, denying.Address, ns, current.Deployment)

	assert.ElementsMatch(t, []harness.Execution{unstarted, caller}, found(whole))
	assert.ElementsMatch(t, []harness.Execution{unstarted, caller}, found(one))
	assertExit(t, stays, 0)
	assertExit(t, loose, 0)
	assert.Regexp(t, `QueueAtRisk .* prod/crawler +\(all\) +2 `, table.Wait().Stdout)
	assertExit(t, unknown, 1, "DescribeTaskQueue")

	// With a finding and more runs than it need describe, it goes by the count and the backlog, and says so.
	restore := harness.EditReplies(proxy, func(c harness.Call, r *workflowservice.ListWorkflowExecutionsResponse) {
		if c.Query() == `ExecutionStatus="Running"` {
			r.Executions = slices.Repeat(r.Executions, 501)
		}
	})
	restoreBacklog := harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.DescribeTaskQueueResponse) {
		for _, version := range r.GetVersionsInfo() { //nolint:staticcheck // Only this mode tells pinned tasks from others.
			for _, info := range version.GetTypesInfo() {
				info.Stats = &taskqueuepb.TaskQueueStats{ApproximateBacklogCount: 700}
			}
		}
	})
	many := harness.Pinwatch(t, "check", "--strict", current.Deployment, "--address", proxy.Address, "-n", ns.Name, "--visibility-rps", "1000", "-o", "json")
	assert.Equal(t, 2, many.Code, many)
	assert.Contains(t, many.Stdout, "the activities of all but 500 open runs")
	assert.Contains(t, many.Stdout, `"count": 701`)
	restoreBacklog()
	restore()

	ns.StartWorker(harness.WorkerSpec{Queue: current.Queue()})
	ns.Terminate(caller) // No other worker can finish an activity that is under way.
	harness.Eventually(t, "unversioned workers to be there for the queues", func() bool { return len(strict(current.Deployment)) == 0 })
}
