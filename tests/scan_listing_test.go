package tests

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// listsChangedDeployments matches the listing that finds the deployments which the server's own has left out.
func listsChangedDeployments(c harness.Call) bool {
	return c.Method == listRuns && strings.Contains(c.Query(), "temporal-sys-worker-deployment-workflow")
}

// listingOnce returns a proxy whose first listing of deployments is the given one.
func listingOnce(t *testing.T, listed []*workflowservice.ListWorkerDeploymentsResponse_WorkerDeploymentSummary) *harness.TemporalProxy {
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
	harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.ListWorkerDeploymentsResponse) {
		if proxy.Count(harness.Method(listDeployments)) == 1 {
			r.WorkerDeployments = listed
		}
	})
	return proxy
}

func TestCommandsFindADeploymentThatOneListingLeavesOut(t *testing.T) {
	t.Parallel()
	ns, v1 := harness.NewNamespace(t), crawlerBuild("v1")
	ns.StartCurrent(v1).Stop()
	ns.WaitNoPollers(v1)
	ns.StartRun(harness.RunSpec{Queue: v1.Queue()})
	scanUntil(t, ns, 1)
	ns.SetManager(v1.Deployment, controllerIdentity) // Any change makes the deployment's workflow continue as new.
	ns.WaitListed(v1)

	doc := scanJSON(t, listingOnce(t, nil).Address, ns, "scan", "--grace", "1s", "--all-queues=false")
	require.Len(t, doc.Findings, 1)
	assert.Equal(t, []string{"DeadRouting", "v1"}, []string{doc.Findings[0].Kind, doc.Findings[0].BuildID})

	result := harness.Pinwatch(t, "versions", "--address", listingOnce(t, nil).Address, "-n", ns.Name)
	assert.Contains(t, result.Stdout, v1.Deployment, result)

	proxy := listingOnce(t, nil)
	proxy.Fail(listsChangedDeployments)
	assert.False(t, scanJSON(t, proxy.Address, ns, "scan").Complete)
}

func TestScanGoesByTheDescribedRoutingWhenTheListingIsBehind(t *testing.T) {
	t.Parallel()
	ns, v1, v2 := harness.NewNamespace(t), crawlerBuild("v1"), crawlerBuild("v2")
	old := ns.StartWorker(harness.WorkerSpec{Version: v1, ActivityQueue: "fetch"})
	ns.SetCurrent(v1)
	run := ns.StartRun(harness.RunSpec{Version: v1, Type: harness.AutoUpgradeWorkflow, ActivityQueue: "fetch"})
	beforeTheRollout := ns.WaitListed(v1)
	ns.StartCurrent(v2)
	old.Stop()
	ns.Signal(harness.RunActivity, run)
	scanUntil(t, ns, 1)

	doc := scanJSON(t, listingOnce(t, beforeTheRollout).Address, ns, "scan", "--grace", "1s")

	require.Len(t, doc.Findings, 1)
	assert.Equal(t, []scanQueue{{"fetch", "activity"}}, doc.Findings[0].Queues)
}
