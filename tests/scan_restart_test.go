package tests

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// From 1.33 a server stops listing a worker as soon as that shuts down.
var forgetsPollers = harness.ServerSpec{DynamicConfig: []string{"frontend.enableCancelWorkerPollsOnShutdown=true", realPollerTTL}}

func TestScanCountsTheGracePeriodFromWhenABusyWorkerStopped(t *testing.T) {
	t.Parallel()
	if !harness.StartTemporal(t, forgetsPollers).AtLeast("1.31") {
		return
	}
	subtests := together(t)
	defer subtests.Wait()
	for name, c := range map[string]struct {
		grace     time.Duration
		heartbeat time.Duration
		step      harness.Step
		runs      int
		daemon    bool
	}{
		"by the runs that it served": {grace: 40 * time.Second, step: harness.RunSlowActivity, runs: 30},
		// The server's rate of tasks reaches back further than this.
		"by the runs that it served, with a short grace period": {grace: 12 * time.Second, step: harness.RunSlowActivity, runs: 15},
		// A long activity leaves nothing in a history.
		"by its heartbeats":      {grace: 12 * time.Second, heartbeat: time.Second, step: harness.RunLongActivity, runs: 2},
		"by the daemon's memory": {grace: 12 * time.Second, step: harness.RunLongActivity, runs: 2, daemon: true},
	} {
		subtests.Go(name, func(t *testing.T) {
			f, v1 := harness.New(t), crawlerBuild("v1")
			ns := f.Temporal
			worker := ns.StartWorker(harness.WorkerSpec{Version: v1, ActivitySlots: 1, Heartbeat: c.heartbeat})
			ns.SetCurrent(v1)
			ns.StartRuns(harness.RunSpec{Version: v1, Count: c.runs, Steps: []harness.Step{c.step}})
			reports := func() bool { return len(scanFindings(t, ns, "--grace", c.grace.String())) > 0 }
			if c.daemon {
				d := f.StartDaemon(harness.TargetConfig(ns.Address, ns.Name), fmt.Sprintf("detector: {grace: %s}", c.grace))
				reports = func() bool { return len(d.Events("StrandedExecutionsDetected")) > 0 }
			}
			time.Sleep(c.grace + 5*time.Second)
			require.False(t, reports(), "the worker is only behind")

			stopped := time.Now()
			worker.Stop()
			require.False(t, ns.HasPollers(v1))

			harness.Eventually(t, "the queue to be reported", func() bool {
				time.Sleep(3 * time.Second)
				return reports()
			})
			// The last sign of the worker can be a moment older than its stop.
			assert.Greater(t, time.Since(stopped), c.grace-5*time.Second)
		})
	}
}

func TestServerWithPollersForgottenAtOnceHandlesUninstalls(t *testing.T) {
	t.Parallel()
	harness.OwnTemporal(t, forgetsPollers.DynamicConfig[0])
	t.Run("by pinwatch", TestUninstallReportsPinnedRunsToEverySinkAndCleansUp)
	t.Run("by the controller", TestDeletionByTheControllerIsReportedWithNoWrite)
	t.Run("with workers that outlive the TWD", TestTeardownTellsOtherWorkersFromTheLifeboats)
}
