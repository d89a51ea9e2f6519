package tests

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// startActivity has a run start an activity, and waits until a worker has it.
func startActivity(t *testing.T, ns *harness.Namespace, step harness.Step, run harness.Execution) {
	t.Helper()
	ns.Signal(step, run)
	harness.Eventually(t, "the activity to start", func() bool {
		pending := ns.Describe(run).GetPendingActivities()
		return len(pending) == 1 && pending[0].GetState() == enumspb.PENDING_ACTIVITY_STATE_STARTED
	})
}

func TestTeardownKeepsAVersionWhoseActivityOtherWorkersWouldTake(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		countFails, countFailsLater bool
		// dormant runs are newer, and push the one with the activity out of the audit record.
		dormant int
	}{
		"few runs":              {},
		"many runs":             {dormant: 110},
		"the count fails":       {countFails: true},
		"the count fails later": {countFailsLater: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newUnwatchedRig(t, harness.TWDSpec{})
			step := harness.RunInterruptedActivity
			if c.countFailsLater {
				step = harness.RunLongActivity // It is in no backlog.
			}
			startActivity(t, r.Temporal, step, r.runs[0])
			if c.dormant > 0 {
				r.Temporal.StartRuns(harness.RunSpec{Version: r.v1, Override: true, Dormant: true, Count: c.dormant})
			}
			v2 := r.twd.RollOut("v2")
			r.Temporal.StartPinned(v2, 1)
			r.Temporal.StartWorker(harness.WorkerSpec{Queue: r.v1.Queue()})
			r.d = r.StartDaemon(asShipped)
			r.twd.WaitHeld()
			if c.countFails {
				r.proxy.Deny(harness.Method("CountWorkflowExecutions"))
			}

			r.twd.Uninstall()

			r.twd.WaitGone()
			if c.countFailsLater {
				r.proxy.Deny(harness.Method("CountWorkflowExecutions"))
			}
			r.d.WaitEvent("TeardownSkipped", "reason", "ActivitiesPending")
			if !c.countFails {
				assert.Equal(t, forceDeletingMsg, r.d.WaitEvent("PinnedExecutionsStranded", "build_id", "v1", "count", 2+c.dormant).Str("msg"))
			}
			assert.False(t, r.Temporal.VersionExists(v2), "its run has no activity")
			require.True(t, r.Temporal.VersionExists(r.v1))
			assert.Equal(t, harness.Routing{}, r.Temporal.Routing(r.twd.Deployment))
			fresh := r.Temporal.StartRun(harness.RunSpec{Queue: r.v1.Queue(), Steps: []harness.Step{harness.RunActivity}})
			assert.Equal(t, []string{""}, r.Temporal.Complete(fresh), "the plain workers get new work")
			assert.Len(t, r.Temporal.Describe(r.runs[0]).GetPendingActivities(), 1, "but not the pinned run's activity")
			waitTeardownsClosed(t, r.Fixture)
			assert.Empty(t, r.d.Events("StrandedExecutionsResolved", "build_id", "v1"))

			if step == harness.RunInterruptedActivity {
				r.Temporal.StartWorker(harness.WorkerSpec{Version: r.v1})
				assert.Equal(t, []string{"v1", "v1"}, r.Temporal.Complete(r.runs...))
			}
		})
	}
}

func TestTeardownKeepsAVersionUntilItsRunsCanBeDescribed(t *testing.T) {
	t.Parallel()
	describes := harness.Method("DescribeWorkflowExecution")
	for name, fault := range map[string]func(*harness.TemporalProxy) func(){
		"denied":     func(p *harness.TemporalProxy) func() { return p.Deny(describes) },
		"unanswered": func(p *harness.TemporalProxy) func() { return p.Hang(describes) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newHeldRig(t, harness.TWDSpec{}, asShipped)
			mend := fault(r.proxy)

			r.twd.Uninstall()

			r.twd.WaitGone()
			r.d.WaitEvent("PinnedExecutionsStranded", "count", 2)
			r.Temporal.WaitNoPollers(r.v1)
			assert.Zero(t, r.proxy.Count(aboutBuild("v1")))
			assert.Empty(t, r.Temporal.Routing(r.twd.Deployment).Current)
			mend()
			r.waitTornDown(t)
		})
	}
}

func TestStoppedLifeboatKeepsAVersionForAsLongAsAnActivityIsPending(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, harness.TWDSpec{})
	startActivity(t, r.Temporal, harness.RunLongActivity, r.runs[0])
	r.start(asShipped)
	r.uninstall()
	r.d.WaitEvent("TeardownSkipped", "reason", "Lifeboat")
	boat, _ := r.listed()

	require.Zero(t, r.Pinwatch("lifeboat", "stop", boat.IncidentID).Code)

	r.d.WaitEvent("PinnedExecutionsStranded", "count", 2)
	r.Temporal.WaitNoPollers(r.v1)
	describes := harness.Method("DescribeWorkflowExecution")
	r.proxy.WaitCalls(r.proxy.Count(describes)+4, describes)
	assert.Zero(t, r.proxy.Count(aboutBuild("v1")))
	r.Temporal.Terminate(r.runs[0])
	r.Temporal.WaitDeploymentGone(r.twd.Deployment)
}
