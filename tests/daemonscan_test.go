package tests

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestDaemonsFirstScanFindsExactlyTheRunsStrandedBeforeItStarted(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	ns := f.Temporal
	lost, live := harness.Version{Deployment: "prod/crawler", BuildID: "v1"}, harness.Version{Deployment: "prod/crawler", BuildID: "v2"}
	worker, stranded := pinEverySortOfRun(ns, lost, live)
	worker.Stop()
	ns.ForceDeleteVersion(lost)

	d := f.StartDaemon(harness.TargetConfig(ns.Address, ns.Name), `detector: {schedule: "@every 24h"}`)

	line := d.WaitEvent("StrandedExecutionsDetected")
	assert.Equal(t, "running workflows cannot make progress", line.Str("msg"))
	assert.Equal(t, "VersionDeleted", line.Str("kind"))
	assert.Equal(t, lost, harness.Version{Deployment: line.Str("deployment"), BuildID: line.Str("build_id")})
	assert.Equal(t, len(stranded), line.Int("count"))
	assert.ElementsMatch(t, harness.WorkflowIDs(stranded), line.Strings("workflow_ids"))
	assert.Equal(t, "Warning", f.WaitEvent("StrandedExecutionsDetected").Type)
	d.WaitMetric(float64(len(stranded)), "pinwatch_target_stranded_executions", "temporal_namespace", ns.Name)
	assert.Len(t, d.Samples("pinwatch_stranded_executions"), 1)
}

func TestTargetIsScannedAfterItsLastTWDAndAfterARestart(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	twd := f.Deploy(harness.TWDSpec{}, "v1")
	runs := f.Temporal.StartPinned(twd.Version("v1"), 3)
	d := f.StartDaemon()
	twd.WaitHeld()
	twd.Uninstall()
	d.WaitEvent("TeardownCompleted")
	twd.WaitGone()
	twd.Connection.WaitGone()
	waitStranded := func(count float64) {
		t.Helper()
		d.WaitMetric(count, "pinwatch_target_stranded_executions", "temporal_namespace", f.Temporal.Name)
	}
	waitStranded(3)

	// Only a new scan can see these changes.
	f.Temporal.Terminate(runs[0])
	waitStranded(2)

	d.Kill()
	f.Temporal.Terminate(runs[1])
	d.Start()
	waitStranded(1)
}

func TestDaemonKeepsItsFindingsWhileScansFail(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct {
		inject func(*harness.TemporalProxy) (undo func())
		cause  string
	}{
		"Temporal is down": {
			func(p *harness.TemporalProxy) func() { p.Down(); return p.Up },
			"(?i)connection|unavailable|reach",
		},
		"a call is denied": {
			func(p *harness.TemporalProxy) func() { return p.Deny(harness.Method("ListWorkflowExecutions")) },
			"(?i)unauthorized",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, proxy := harness.New(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
			ns := f.Temporal
			runs := ns.Strand(harness.Version{Deployment: "prod/crawler", BuildID: "v1"}, 2)
			d := f.StartDaemon(harness.TargetConfig(proxy.Address, ns.Name))
			d.WaitMetric(2, "pinwatch_stranded_executions")

			undo := fault.inject(proxy)

			line := d.WaitEvent("ScanFailed", "temporal_namespace", ns.Name)
			assert.Equal(t, "could not scan for stranded workflows", line.Str("msg"))
			assert.Regexp(t, fault.cause, line.Str("error"))
			assert.Equal(t, "Warning", f.WaitEvent("ScanFailed").Type)
			// Two scans that find nothing would resolve the incident, so see more than that fail.
			harness.Eventually(t, "three failed scans", func() bool {
				failed, _ := d.Metric("pinwatch_scans_total", "result", "error")
				return failed >= 3
			})
			status, _ := d.Get("/healthz")
			assert.Equal(t, http.StatusOK, status)
			stranded, _ := d.Metric("pinwatch_stranded_executions", "kind", "VersionDeleted")
			assert.Equal(t, 2.0, stranded, "a failed scan must not lower the gauge")

			ns.Terminate(runs[0])
			undo()

			d.WaitMetric(1, "pinwatch_stranded_executions", "kind", "VersionDeleted")
			assert.Empty(t, d.Events("StrandedExecutionsResolved", "build_id", "v1"))
		})
	}
}

func TestDaemonReportsAWrongNamespaceAndScansTheOthers(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	d := f.StartDaemon(harness.TargetConfig(f.Temporal.Address, "mistyped", f.Temporal.Name))

	line := d.WaitEvent("ScanFailed", "temporal_namespace", "mistyped")
	assert.Regexp(t, "(?i)not found|not exist", line.Str("error"))
	d.WaitMetric(0, "pinwatch_target_stranded_executions", "temporal_namespace", f.Temporal.Name)
	d.WaitMetric(0, "pinwatch_scan_last_success_timestamp_seconds", "temporal_namespace", "mistyped")
	assert.Empty(t, d.Samples("pinwatch_target_stranded_executions", "temporal_namespace", "mistyped"), "unknown is not zero")
	assert.Empty(t, d.Events("ScanFailed", "temporal_namespace", f.Temporal.Name))
}
