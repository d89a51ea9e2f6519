//go:build compat

package tests

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// These are the faults of index_test.go, on a real OpenSearch.

func TestOpenSearchIndexWithAnOldMappingIsBlindUntilItIsCured(t *testing.T) {
	t.Parallel()
	index := harness.StartTemporal(t, harness.ServerSpec{OldIndex: true}).Index()
	r := newHeldRig(t, harness.TWDSpec{}, "teardown: {drainTimeout: 1h}")

	assertEveryCommandFails(t, r.Fixture, r.proxy.Address, r.v1, mappingCause, mappingCure)
	assertBlindTeardown(t, r, mappingCause)

	// The new mapping alone shows new runs, and still hides the stranded ones.
	index.UpdateMapping()
	other := harness.Version{Deployment: "prod/other", BuildID: "v1"}
	r.Temporal.StartCurrent(other)
	r.Temporal.StartPinned(other, 25)
	assertEveryCommandFails(t, r.Fixture, r.proxy.Address, r.v1, mappingCause)

	index.UpdateByQuery()
	findings := scanFindings(t, r.Temporal)
	require.Len(t, findings, 1)
	assert.ElementsMatch(t, r.runs, findings[0].executions())
}

func TestOpenSearchIndexThatRefusesWritesIsBlindUntilItTakesThem(t *testing.T) {
	t.Parallel()
	index := harness.StartTemporal(t, harness.ServerSpec{}).Index()
	f, proxy := viaProxy(t)
	twd := f.Deploy(harness.TWDSpec{}, "v0")
	// The deployment drops out of the listing for a moment after each change, and a scan cannot miss what it never hears of.
	harness.Eventually(t, "the index to freeze with the deployment in it", func() bool {
		index.UnblockWrites()
		f.Temporal.WaitListed(twd.Version("v0"))
		index.BlockWrites()
		index.Refresh()
		listing, err := f.Temporal.Service.ListWorkerDeployments(harness.Context(), &workflowservice.ListWorkerDeploymentsRequest{Namespace: f.Temporal.Name})
		return err == nil && len(listing.GetWorkerDeployments()) > 0
	})
	r := &heldRig{Fixture: f, proxy: proxy, twd: twd, v1: twd.RollOut("v1")}
	run := f.Temporal.Launch(harness.RunSpec{Version: r.v1})[0]
	waitFirstTask(t, f.Temporal, run)
	r.d = f.StartDaemon("teardown: {drainTimeout: 1h}")
	twd.WaitHeld()

	assertEveryCommandFails(t, f, proxy.Address, r.v1, staleCause, "refuses writes")
	assertBlindTeardown(t, r, staleCause)
	assert.False(t, scanJSON(t, proxy.Address, f.Temporal, "scan").Complete)

	index.UnblockWrites()
	r.d.WaitEvent("StrandedExecutionsDetected", "kind", "VersionDeleted", "count", 1)
}

func TestOpenSearchLagDoesNotKeepARunOutOfTheAudit(t *testing.T) {
	t.Parallel()
	for name, spec := range map[string]harness.TWDSpec{"pinwatch": {}, "controller": {Finalizers: []string{harness.ControllerFinalizer}}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			index := harness.StartTemporal(t, harness.ServerSpec{}).Index()
			f, _ := viaProxy(t)
			twd := f.Deploy(spec, "v1")
			d := f.StartDaemon()
			waitRemembered(t, f, 1)
			if name == "pinwatch" {
				twd.WaitHeld()
			}
			index.SetRefreshInterval(3 * time.Second)

			run := f.Temporal.Launch(harness.RunSpec{Version: twd.Version("v1")})[0]
			waitFirstTask(t, f.Temporal, run)
			twd.Delete()

			assert.Equal(t, []string{run.WorkflowID}, d.WaitEvent("PinnedExecutionsStranded", "owner", name).Strings("workflow_ids"))
		})
	}
}

func TestOpenSearchIndexesARealOneTimeOverrideAsAPin(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	lost, live := crawlerBuild("v1"), crawlerBuild("v2")
	ns.StartWorker(harness.WorkerSpec{Version: lost}).Stop()
	ns.StartCurrent(live)
	run := ns.StartPinned(live, 1)[0]
	ns.SetOverride(oneTimeOverride(lost), run)
	ns.WaitVisible(lost, run)
	ns.ForceDeleteVersion(lost)

	assertOneTimeOverrideStrands(t, ns.Address, ns, run)
}

func TestOpenSearchIndexThatRefusesWritesShowsInADrainingVersion(t *testing.T) {
	t.Parallel()
	index := harness.StartTemporal(t, harness.ServerSpec{}).Index()
	f, proxy := viaProxy(t)
	current := drainWithNoChange(f)
	f.Temporal.WaitListed(current)

	index.BlockWrites()

	assertDrainageShowsAFrozenIndex(t, f, proxy.Address, current)
}
