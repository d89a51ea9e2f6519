package tests

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestNexusOperationsOfADeletedDeploymentAreExplained(t *testing.T) {
	t.Parallel()
	callers, handlers := harness.NewNamespace(t), harness.NewNamespace(t)
	planner, crawler := harness.Version{Deployment: "prod/planner", BuildID: "p1"}, crawlerBuild("v1")
	callers.StartCurrent(planner)
	worker := handlers.StartWorker(harness.WorkerSpec{Version: crawler, Nexus: true})
	handlers.SetCurrent(crawler)
	endpoint := handlers.CreateEndpoint(crawler.Queue())
	runs := callers.StartRuns(harness.RunSpec{Version: planner, Endpoint: endpoint, Count: 2})
	accepted, unanswered := runs[0], runs[1]
	callers.Signal(harness.CallNexus, accepted)
	harness.Eventually(t, "the operation to be accepted", func() bool {
		pending := callers.Describe(accepted).GetPendingNexusOperations()
		return len(pending) == 1 && pending[0].GetOperationToken() != ""
	})
	handler := harness.Execution{WorkflowID: accepted.WorkflowID + "-handler"}
	waitFirstTask(t, handlers, handler)
	assert.Regexp(t, "Nexus operation crawls/crawl .* was accepted", explainJSON(t, callers, 0, accepted).Evidence)

	worker.Stop()
	handlers.ForceDeleteVersion(crawler)
	handlers.DeleteDeployment(crawler.Deployment)
	callers.Signal(harness.CallNexus, unanswered)

	e := explainJSON(t, callers, 2, accepted)
	assert.Equal(t, []string{"stuck", "VersionDeleted", harness.NexusOperation, handler.WorkflowID}, []string{e.Verdict, e.Kind, e.Operation.Name, e.Operation.Handler.WorkflowID})
	assert.Regexp(t, harness.NexusOperation+".*"+handler.WorkflowID+".*was deleted", e.Summary)
	assert.Contains(t, commandWith(t, e.Commands, "rescue revive"), "--namespace "+handlers.Name)

	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
	proxy.Deny(func(c harness.Call) bool { return c.Header.Get("Temporal-Namespace") == handlers.Name })
	blind := harness.Pinwatch(t, "explain", accepted.WorkflowID, "--address", proxy.Address, "-n", callers.Name)
	assert.Equal(t, 1, blind.Code, blind)
	assert.Contains(t, blind.Stderr, handler.WorkflowID)

	harness.Eventually(t, "an attempt to go unanswered", func() bool {
		pending := callers.Describe(unanswered).GetPendingNexusOperations()
		return len(pending) == 1 && pending[0].GetLastAttemptFailure() != nil
	})
	e = explainJSON(t, callers, 2, unanswered)
	assert.Regexp(t, harness.NexusOperation+" at endpoint "+endpoint+", which no worker has answered", e.Summary)
	result := runPrinted(t, commandWith(t, e.Commands, "endpoint get"))
	require.Equal(t, 0, result.Code, result)
	assert.Contains(t, result.Stdout, crawler.Queue())
}
