package tests

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// shortGrace spares a test the minute for which a poller could still be one of the TWD's own pods.
var shortGrace = harness.TWDSpec{EditChild: editPod(func(pod *corev1.PodSpec, _ *corev1.Container) {
	pod.TerminationGracePeriodSeconds = new(int64(10))
})}

func waitRouting(t *testing.T, f *harness.Fixture, deployment string, want harness.Routing) {
	t.Helper()
	harness.Eventually(t, "the routing to be as wanted", func() bool { return f.Temporal.Routing(deployment) == want })
}

func TestTeardownPutsTheRoutingBackForAsLongAsOtherWorkersPoll(t *testing.T) {
	t.Parallel()
	r := newUnwatchedRig(t, shortGrace)
	v2 := r.twd.AddVersion("v2")
	r.Temporal.SetRamping(v2, 25)
	current, ramping := r.Temporal.StartWorker(harness.WorkerSpec{Version: r.v1}), r.Temporal.StartWorker(harness.WorkerSpec{Version: v2})
	r.d = r.StartDaemon(asShipped)
	r.twd.WaitHeld()

	r.twd.Uninstall()
	r.twd.WaitGone()
	waiting := r.Temporal.Launch(harness.RunSpec{Queue: r.v1.Queue(), Steps: []harness.Step{harness.Finish}})

	assert.NotEmpty(t, r.Temporal.Await(waiting...)[0])
	waitRouting(t, r.Fixture, r.twd.Deployment, harness.Routing{Current: "v1", Ramping: "v2"})
	assert.EqualValues(t, 25, r.Temporal.DescribeDeployment(r.twd.Deployment).GetRoutingConfig().GetRampingVersionPercentage())
	r.d.WaitEvent("RoutingRestored", "build_id", "v1")
	r.WaitEvent("RoutingRestored")

	// A new leader knows the routing for its own.
	r.d.Restart()
	ramping.Stop()
	waitRouting(t, r.Fixture, r.twd.Deployment, harness.Routing{Current: "v1"})
	current.Stop()
	r.waitTornDown(t)
	assert.Empty(t, r.d.Events("TeardownSkipped"))
}

func TestTeardownLeavesNewWorkWithTheWorkersThatReplacedTheTWD(t *testing.T) {
	t.Parallel()
	for name, successor := range map[string]harness.Version{
		"unversioned":        {},
		"another deployment": {Deployment: "prod/successor", BuildID: "s1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newHeldRig(t, harness.TWDSpec{}, asShipped, "teardown: {pollerTimeout: 8s}")
			r.Temporal.StartWorker(harness.WorkerSpec{Version: r.v1})
			r.Temporal.StartWorker(harness.WorkerSpec{Version: successor, Queue: r.v1.Queue()})
			goOn := r.proxy.Hang(aboutBuild("v1"))

			r.twd.Uninstall()
			if r.proxy.WaitCalls(1, aboutBuild("v1")); successor.BuildID != "" {
				r.Temporal.SetCurrent(successor)
			}
			goOn()

			r.d.WaitEvent("TeardownSkipped", "reason", "InUse")
			assert.Equal(t, 1, r.proxy.Count(routingWrites))
			assert.Equal(t, []string{successor.BuildID}, r.Temporal.Complete(r.Temporal.StartRun(harness.RunSpec{Queue: r.v1.Queue()})))
		})
	}
}

func TestTeardownTellsOtherWorkersFromTheLifeboats(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, shortGrace)
	other := r.Temporal.StartWorker(harness.WorkerSpec{Version: r.v1})
	r.start(asShipped)

	r.uninstall()

	r.d.WaitEvent("RoutingRestored")
	r.waitState("running")
	other.Stop()
	r.d.WaitEvent("TeardownSkipped", "reason", "Lifeboat")
	assert.Equal(t, harness.Routing{}, r.Temporal.Routing(r.twd.Deployment), "the lifeboat gets no new work")
	assert.Equal(t, []string{"v1", "v1"}, r.Temporal.Complete(r.runs...))
}

func TestTeardownSendsNoNewWorkToARevivedBuild(t *testing.T) {
	t.Parallel()
	r := newHeldRig(t, harness.TWDSpec{}, asShipped, "teardown: {pollerTimeout: 8s}")
	waitTemplates(t, r.Fixture, 1)
	applyRevival(t, r.Fixture, r.v1)

	r.twd.Uninstall()

	r.d.WaitEvent("TeardownSkipped", "reason", "InUse")
	assert.Equal(t, harness.Routing{}, r.Temporal.Routing(r.twd.Deployment))
	assert.Equal(t, []string{"v1", "v1"}, r.Temporal.Complete(r.runs...))
}

func TestReinstallThatNobodyPromotesIsNotToldToPromoteTheLifeboat(t *testing.T) {
	t.Parallel()
	r, slack := newBoatRig(t, harness.TWDSpec{}), harness.NewSlack(t)
	r.start(asShipped, slack.Config(), "teardown: {stuckAfter: 1s}")
	r.uninstall()
	r.twd.WaitGone()

	back := r.CreateTWD(harness.TWDSpec{})

	r.waitState("running")
	slack.WaitMessage("no version was made current again", "check that its pods run")
	back.AddVersion("v2")
	slack.WaitMessage("set-current-version", "--build-id v2")
	for _, m := range slack.Messages() {
		assert.NotRegexp(t, "set-current-version.*--build-id v1", m.Content())
	}
}

func TestTeardownLeavesARestoredRoutingAsAPersonThenSetsIt(t *testing.T) {
	t.Parallel()
	r := newHeldRig(t, shortGrace, asShipped)
	r.Temporal.StartWorker(harness.WorkerSpec{Version: r.v1})
	r.twd.Uninstall()
	r.d.WaitEvent("RoutingRestored")

	r.Temporal.SetCurrent(harness.Version{Deployment: r.twd.Deployment})

	r.d.WaitEvent("TeardownSkipped", "reason", "InUse")
	assert.Equal(t, harness.Routing{}, r.Temporal.Routing(r.twd.Deployment))
}

func TestTeardownTakesNoPodThatIsSlowToStopForASurvivor(t *testing.T) {
	t.Parallel()
	r := newHeldRig(t, harness.TWDSpec{}, asShipped)
	r.twd.Child("v1").Patch(`{"spec": {"template": {"spec": {"terminationGracePeriodSeconds": 300}}}}`)
	slowPod := r.Temporal.StartWorker(harness.WorkerSpec{Version: r.v1})

	r.twd.Uninstall()

	r.proxy.WaitCalls(6, aboutBuild("v1"))
	slowPod.Stop()
	r.waitTornDown(t)
	assert.Empty(t, r.d.Events("RoutingRestored"))
}
