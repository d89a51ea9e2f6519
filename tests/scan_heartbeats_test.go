package tests

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// These are the server's own defaults, where the tests' server has seconds.
const (
	realPollerTTL = `matching.PollerHistoryTTL="5m"`
	realLongPoll  = `matching.longPollExpirationInterval="1m"`
)

func TestExplainAndVersionsTellKilledWorkersWithin90Seconds(t *testing.T) {
	t.Parallel()
	harness.RealWaits(t)
	harness.StartTemporal(t, harness.ServerSpec{DynamicConfig: []string{realPollerTTL, realLongPoll}})
	ns := harness.NewNamespace(t)
	type fleet struct {
		heartbeat time.Duration
		killed    bool
		worker    *harness.Worker
		run       harness.Execution
	}
	fleets := map[string]*fleet{
		"killed": {killed: true}, "killed-with-heartbeats": {heartbeat: time.Minute, killed: true},
		"idle": {}, "idle-with-heartbeats": {heartbeat: time.Minute},
	}
	for name, f := range fleets {
		v := harness.Version{Deployment: "prod/" + name, BuildID: name}
		f.worker = ns.StartWorker(harness.WorkerSpec{Version: v, Heartbeat: f.heartbeat})
		ns.SetCurrent(v)
		f.run = ns.StartPinned(v, 1)[0]
	}
	for _, f := range fleets {
		if f.killed {
			f.worker.Kill()
			ns.Signal(harness.Nudge, f.run)
		}
	}

	time.Sleep(85 * time.Second)

	report := versionsJSON(t, 0, ns.Address, ns)
	for name, f := range fleets {
		if !f.killed {
			assert.Equal(t, "polling", report.of(t, name).Workers, name)
			assert.Equal(t, "healthy", explainJSON(t, ns, 0, f.run).Verdict, name)
			continue
		}
		require.True(t, ns.HasPollers(harness.Version{Deployment: "prod/" + name, BuildID: name}), "Temporal still lists them")
		assert.Equal(t, "none", report.of(t, name).Workers, name)
		e := explainJSON(t, ns, 2, f.run)
		assert.Equal(t, []string{"stuck", "VersionUnserved"}, []string{e.Verdict, e.Kind}, name)
	}
	assert.Empty(t, scanFindings(t, ns), "the grace period decides when a scan reports")
	assert.Len(t, scanFindings(t, ns, "--grace", "1m"), 2)
}

func TestExplainAndVersionsTellBusyWorkersFromStoppedOnesByTheirHeartbeats(t *testing.T) {
	t.Parallel()
	ns, v1 := harness.NewNamespace(t), crawlerBuild("v1")
	ns.StartWorker(harness.WorkerSpec{Version: v1, NoActivities: true})
	worker := ns.StartWorker(harness.WorkerSpec{Version: v1, NoWorkflows: true, ActivitySlots: 1, Heartbeat: time.Second})
	ns.SetCurrent(v1)
	spec := harness.RunSpec{Version: v1, Steps: []harness.Step{harness.RunLongActivity}}
	waitActivityStarted(t, ns, ns.StartRun(spec))
	queued := ns.StartRun(spec)

	f := scanUntil(t, ns, 1)[0]
	if !ns.Server().AtLeast("1.30") {
		assert.Contains(t, f.Cause, "may be full")
		return
	}
	assert.Contains(t, f.Cause, "all their slots for it are taken")
	assert.Contains(t, explainJSON(t, ns, 2, queued).Summary, "all their slots for it are taken")
	assert.Equal(t, "busy", versionsJSON(t, 0, ns.Address, ns).of(t, "v1").Workers)
	terse := harness.NewTemporalProxy(t, harness.ProxySpec{})
	harness.EditReplies(terse, func(_ harness.Call, r *workflowservice.ListWorkersResponse) { r.WorkersInfo = nil }) //nolint:staticcheck // As a later server will.
	assert.Equal(t, "busy", versionsJSON(t, 0, terse.Address, ns).of(t, "v1").Workers)
	terse.Deny(harness.Method("ListWorkers"))
	assert.Equal(t, "partial", versionsJSON(t, 0, terse.Address, ns).of(t, "v1").Workers, "the polls alone still give an answer")

	worker.Stop()

	// The workflow queue is still polled, which without heartbeats would pass for busy workers.
	assert.Contains(t, explainJSON(t, ns, 2, queued).Summary, "has no pollers")
	assert.Contains(t, scanUntil(t, ns, 1)[0].Cause, "No worker of this version polls")
	assert.Equal(t, "partial", versionsJSON(t, 0, ns.Address, ns).of(t, "v1").Workers)
}

func TestExplainKnowsAtOnceOfAWorkerThatSaidItStops(t *testing.T) {
	t.Parallel()
	server := harness.StartTemporal(t, harness.ServerSpec{DynamicConfig: []string{realPollerTTL}})
	ns, v1 := harness.NewNamespace(t), crawlerBuild("v1")
	worker := ns.StartWorker(harness.WorkerSpec{Version: v1, Heartbeat: time.Minute})
	ns.SetCurrent(v1)
	run := ns.StartPinned(v1, 1)[0]

	worker.Stop()

	require.True(t, ns.HasPollers(v1), "Temporal still lists it")
	want := []string{"idle", "none"}
	if !server.AtLeast("1.30") {
		want = []string{"healthy", "polling"}
	}
	assert.Equal(t, want, []string{explainJSON(t, ns, 0, run).Verdict, versionsJSON(t, 0, ns.Address, ns).of(t, "v1").Workers})
}
