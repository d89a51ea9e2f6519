package tests

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

type explanation struct {
	Verdict, Kind, Summary, Behavior string
	BuildID                          string `json:"build_id"`
	Evidence                         []string
	Commands                         []printedCommand
	Child                            struct {
		WorkflowID string `json:"workflow_id"`
	}
	Operation struct {
		Name    string
		Handler struct {
			WorkflowID string `json:"workflow_id"`
		}
	} `json:"nexus_operation"`
}

func TestExplainGivesAPlainAnswerForEveryKindOfRun(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	deleted, unserved, live, broken := crawlerBuild("v1"), crawlerBuild("v2"), crawlerBuild("v3"), crawlerBuild("v4")
	workers := []*harness.Worker{ns.StartCurrent(deleted)}
	onDeleted := ns.StartPinned(deleted, 1)
	workers = append(workers, ns.StartCurrent(unserved))
	onUnserved := ns.StartPinned(unserved, 1)
	for _, w := range workers {
		w.Stop()
	}
	ns.StartCurrent(live)
	onLive := ns.StartPinned(live, 5)
	ns.Complete(onLive[1])
	ns.Continue(live, onLive[3])
	ns.StartWorker(harness.WorkerSpec{Version: broken, Incompatible: true})
	ns.Override(broken, onLive[4])
	ns.StartWorker(harness.WorkerSpec{Queue: "plain"})
	unversioned := ns.StartRun(harness.RunSpec{Queue: "plain"})
	upgrading := ns.StartRun(harness.RunSpec{Version: live, Type: harness.AutoUpgradeWorkflow})
	ns.ForceDeleteVersion(deleted)
	ns.WaitNoPollers(unserved)
	ns.Signal(harness.Nudge, onDeleted[0], onUnserved[0], onLive[4])
	harness.Eventually(t, "a task to fail", func() bool { return ns.Describe(onLive[4]).GetPendingWorkflowTask().GetAttempt() > 1 })

	type answer struct {
		run                 harness.Execution
		code                int
		verdict, kind, says string
	}
	answers := map[string]answer{
		"blocked on a deleted version": {onDeleted[0], 2, "stuck", "VersionDeleted", "has been blocked for"},
		"blocked with no workers":      {onUnserved[0], 2, "stuck", "VersionUnserved", "--to-build-id v3"},
		"failing replay":               {onLive[4], 2, "failing", "ReplayFailing", "NonDeterministicError"},
		"healthy":                      {onLive[0], 0, "healthy", "", "pinned to prod/crawler:v3"},
		"closed":                       {onLive[1], 0, "closed", "", "ended as Completed"},
		"continued as new":             {onLive[3], 0, "closed", "", "pinwatch explain"},
		"AutoUpgrade":                  {upgrading, 0, "healthy", "", "It is AutoUpgrade"},
		"unversioned":                  {unversioned, 0, "healthy", "", "It is unversioned"},
		"unknown":                      {harness.Execution{WorkflowID: "mistyped"}, 1, "unknown", "", "no such run"},
	}
	if ns.Server().CanPause() {
		ns.Pause(onLive[2])
		answers["paused"] = answer{onLive[2], 0, "paused", "", "unpauses"}
	}
	for name, c := range answers {
		t.Run(name, func(t *testing.T) {
			args := []string{"explain", "-w", c.run.WorkflowID, "-r", c.run.RunID}
			text := ns.For(t).Pinwatch(args...)
			assert.Equal(t, c.code, text.Code, text)
			assert.Contains(t, text.Stdout, c.says)
			var e explanation
			ns.For(t).Pinwatch(append(args, "-o", "json")...).JSON(t, &e)
			assert.Equal(t, []string{c.verdict, c.kind}, []string{e.Verdict, e.Kind})
			if name == "closed" {
				shown := runPrinted(t, commandWith(t, e.Commands, "temporal workflow show"))
				assert.Contains(t, shown.Stdout, "WorkflowExecutionCompleted", shown)
			}
		})
	}
}

func TestCheckGatesTheDeletionOfADeploymentOrVersion(t *testing.T) {
	t.Parallel()
	ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	v1, v2, v3 := crawlerBuild("v1"), crawlerBuild("v2"), crawlerBuild("v3")
	neighbour := harness.Version{Deployment: "prod/crawler-two", BuildID: "v1"}
	pinned := map[string][]harness.Execution{}
	for i, v := range []harness.Version{v1, v2, neighbour} {
		ns.StartCurrent(v)
		pinned[v.String()] = ns.StartPinned(v, i+1)
	}
	ns.StartCurrent(v3)
	ns.StartRun(harness.RunSpec{Version: v3, Type: harness.AutoUpgradeWorkflow})
	check := func(args ...string) scanDocument {
		return scanJSON(t, proxy.Address, ns, append([]string{"check"}, args...)...)
	}

	whole := check("--deployment-name", v1.Deployment).Findings
	require.Len(t, whole, 3)
	assert.Equal(t, "QueueAtRisk", whole[0].Kind)
	for i, f := range whole[1:] {
		assert.Equal(t, []any{"AtRisk", i + 1}, []any{f.Kind, f.Count})
		assert.ElementsMatch(t, pinned[f.Deployment+":"+f.BuildID], f.executions())
	}
	assert.Len(t, check(v2.Flags()...).Findings, 1)
	onlyAutoUpgrade := check(append(v3.Flags(), "--strict=false")...)
	assert.True(t, onlyAutoUpgrade.Complete)
	assert.Empty(t, onlyAutoUpgrade.Findings)
	ns.Complete(pinned[v1.String()]...)
	assert.Empty(t, check(v1.Flags()...).Findings)
	assert.Zero(t, proxy.Count(harness.Writes))

	mistyped := ns.Pinwatch("check", "--deployment-name", "prod/crawlre")
	assert.Equal(t, 1, mistyped.Code, mistyped)
	assert.Contains(t, mistyped.Stderr, "Temporal has no prod/crawlre")

	proxy.Reset()
	for _, args := range [][]string{{"--deployment-name", "prod/my.app"}, {"--deployment-name", v1.Deployment, "--build-id", ""}, {}} {
		result := harness.Pinwatch(t, append([]string{"check", "--address", proxy.Address}, args...)...)
		assert.Equal(t, 1, result.Code, strings.Join(args, " "))
	}
	assert.Empty(t, proxy.Calls())

	proxy.Fail(listsOrCountsVersion(v1))
	assert.False(t, check(v1.Flags()...).Complete, "unknown is not zero")
}
