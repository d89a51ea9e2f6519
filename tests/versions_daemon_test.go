package tests

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const inventoryOn = `inventory: {enabled: true, schedule: "@every 1s"}`

type leftOverride struct {
	IncidentID     string `json:"incident_id"`
	Method         string
	BuildID        string `json:"build_id"`
	Count, Resumed int
	Commands       []struct{ Command string }
}

func TestVersionsMetricsSurviveAFailedInventoryWhichHoldsUpNoTeardown(t *testing.T) {
	t.Parallel()
	f, proxy := harness.New(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	f.CreateConnection(harness.ConnectionSpec{Address: proxy.Address})
	twd := f.Deploy(harness.TWDSpec{}, "v1")
	first := f.Temporal.StartPinned(twd.Version("v1"), 1)[0]
	second := f.Temporal.StartPinned(twd.Version("v1"), 1)[0]
	twd.RollOut("v2")
	foreign := harness.Version{Deployment: "elsewhere/crawler", BuildID: "e1"}
	f.Temporal.StartWorker(harness.WorkerSpec{Version: foreign, NoActivities: true})
	f.Temporal.StartRuns(harness.RunSpec{Version: foreign, Override: true, Dormant: true})
	d := f.StartDaemon(inventoryOn)
	twd.WaitHeld()
	oldest := func() float64 {
		at, _ := d.Metric("pinwatch_oldest_pinned_start_timestamp_seconds", "build_id", "v1")
		return at
	}

	d.WaitMetric(2, "pinwatch_pinned_executions", "status", "draining", "deployment", twd.Deployment, "build_id", "v1")
	assert.Len(t, d.Samples("pinwatch_pinned_executions"), 1, "none for a version with no runs, or of a namespace that is not watched")
	assert.Len(t, d.Samples("pinwatch_deployment_versions"), 1)
	d.WaitMetric(2, "pinwatch_deployment_versions", "deployment", twd.Deployment)
	assert.InDelta(t, float64(startOf(f.Temporal, first).UnixMilli())/1000, oldest(), 0.002)

	// The command says the same, and which builds can be revived.
	var report versionsReport
	harness.Eventually(t, "the templates to be kept", func() bool {
		report = versionsJSON(t, 0, f.Temporal.Address, f.Temporal, "--kubeconfig", f.Cluster.Kubeconfig, "--state-namespace", f.StateNamespace)
		return *report.of(t, "v1").KeptTemplate
	})
	assert.False(t, *report.of(t, "e1").KeptTemplate)
	assert.Nil(t, versionsJSON(t, 0, f.Temporal.Address, f.Temporal).of(t, "v1").KeptTemplate)
	assert.Nil(t, versionsJSON(t, 1, f.Temporal.Address, f.Temporal, "--kubeconfig", f.Cluster.Kubeconfig, "--state-namespace", "typo").of(t, "v1").KeptTemplate)

	// A failed inventory lowers nothing.
	ofInventory := func(c harness.Call) bool { return takesCensus(c) || strings.Contains(c.Query(), "StartTime<") }
	proxy.Reset()
	undo := proxy.Deny(ofInventory)
	proxy.WaitCalls(1, ofInventory, func(c harness.Call) bool { return c.Err != nil }) // No earlier one is still under way.
	f.Temporal.Complete(first)
	proxy.WaitCalls(proxy.Count(ofInventory)+3, ofInventory)
	pinned, _ := d.Metric("pinwatch_pinned_executions", "build_id", "v1")
	assert.EqualValues(t, 2, pinned)
	assert.Equal(t, 1, strings.Count(d.Output(), "could not complete the inventory"))
	undo()
	d.WaitMetric(1, "pinwatch_pinned_executions", "build_id", "v1")
	assert.InDelta(t, float64(startOf(f.Temporal, second).UnixMilli())/1000, oldest(), 0.002)

	// One that hangs delays neither a scan nor a teardown: its call is still unanswered when both have ended.
	undo = proxy.Hang(ofInventory)
	proxy.Reset()
	proxy.WaitCalls(1, ofInventory)
	d.WaitScan(f.Temporal.Name)
	twd.Uninstall()
	d.WaitEvent("TeardownCompleted")
	d.WaitMetric(1, "pinwatch_stranded_executions", "kind", "VersionDeleted")
	pinned, _ = d.Metric("pinwatch_pinned_executions", "status", "draining")
	assert.EqualValues(t, 1, pinned)
	undo()
	d.WaitMetric(1, "pinwatch_pinned_executions", "status", "deleted", "build_id", "v1")
	harness.Eventually(t, "the deployment's series to go", func() bool { return len(d.Samples("pinwatch_deployment_versions")) == 0 })
}

func TestVersionsAndIncidentsShowAnOverrideThatARescueLeftUntilItIsCleared(t *testing.T) {
	t.Parallel()
	for _, method := range [][]string{moveToV2, autoUpgrading} {
		t.Run(method[0], func(t *testing.T) {
			t.Parallel()
			f := harness.New(t)
			ns, v1, v2 := f.Temporal, crawlerBuild("v1"), crawlerBuild("v2")
			runs := ns.Strand(v1, 3)
			ns.StartCurrent(v2)
			ns.Signal(harness.Nudge, runs[0]) // The canary resumes, and the others go on waiting.
			d := f.StartDaemon(inventoryOn, harness.TargetConfig(ns.Address, ns.Name))
			id := d.WaitEvent("StrandedExecutionsDetected").Str("incident_id")
			rescueJSON(t, 0, rescueArgs(withoutOneTime(t, ns), ns, method, "--yes", "-w", runs[0].WorkflowID, "-w", runs[1].WorkflowID))
			waitBoth := func(count, resumed int) (fromVersions, fromIncidents []leftOverride) {
				t.Helper()
				shows := func(left []leftOverride) bool {
					if count == 0 {
						return len(left) == 0
					}
					// An inventory taken during the rescue shows the same counts, for the canary.
					return len(left) == 1 && left[0].Count == count && left[0].Resumed == resumed &&
						strings.Contains(left[0].Commands[0].Command, runs[1].WorkflowID)
				}
				harness.Eventually(t, "both commands to show what the rescue left", func() bool {
					var list struct{ Overrides []leftOverride }
					f.Pinwatch("incidents", "-o", "json").JSON(t, &list)
					if fromIncidents = list.Overrides; !shows(fromIncidents) {
						return false
					}
					fromVersions = versionsJSON(t, 0, ns.Address, ns).Overrides
					return shows(fromVersions)
				})
				return fromVersions, fromIncidents
			}

			fromVersions, fromIncidents := waitBoth(1, 0)
			assert.Equal(t, id, fromIncidents[0].IncidentID)
			recorded := method[0]
			if !ns.Server().AtLeast("1.30") { // With no author, a pin to v2 is all that shows.
				recorded = "move"
			}
			assert.Equal(t, []string{recorded, "v1"}, []string{fromVersions[0].Method, fromVersions[0].BuildID})
			command := fromVersions[0].Commands[0].Command
			assert.Equal(t, command, fromIncidents[0].Commands[0].Command)
			if !ns.Server().AtLeast("1.30") { // The override could be someone else's, so the command only prints a plan.
				require.NotContains(t, command, "--yes")
				command += " --yes"
			}

			// Run too early, the command neither strands that run again nor moves the one that the rescue left out.
			require.Zero(t, runPrinted(t, command).Code)
			assert.True(t, hasOverride(ns, runs[1]))
			assert.False(t, hasOverride(ns, runs[2]))

			// It is still shown when the incident has resolved, and through a restart.
			ns.Terminate(runs[2])
			d.WaitEvent("StrandedExecutionsResolved")
			d.Restart()
			ns.Signal(harness.Nudge, runs[1])
			waitBoth(1, 1)
			listed := f.Pinwatch("incidents")
			assert.Equal(t, 0, listed.Code, listed)
			assert.Contains(t, listed.Stdout, fromIncidents[0].Commands[0].Command)
			assert.Contains(t, f.Pinwatch("incidents", id).Stdout, fromIncidents[0].Commands[0].Command)
			assert.Len(t, versionsJSON(t, 0, ns.Address, ns, "--deployment-name", v1.Deployment).Overrides, 1)

			require.Zero(t, runPrinted(t, command).Code)
			assert.False(t, hasOverride(ns, runs[1]))
			waitBoth(0, 0)
		})
	}
}
