package tests

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestTakeoverGivesAReinstallTheRoutingBackAndKeepsEveryRunOnItsBuild(t *testing.T) {
	t.Parallel()
	for _, deletion := range harness.Deletions {
		t.Run(string(deletion), func(t *testing.T) {
			t.Parallel()
			r := newTakeoverRig(t, deletion)
			ns := r.Temporal
			r.twd.Child("v2").Patch(`{"spec": {"replicas": 2}}`)
			// The controller has cleared the routing before pinwatch first looks.
			kube := r.startBehindProxy()
			letLook := kube.Fail(harness.All(harness.Method("get"), harness.Resource("workerdeployments")))
			r.uninstall()
			harness.Eventually(t, "the controller to clear the routing", func() bool { return r.isCurrent("") })
			letLook()

			r.twd.WaitGone()
			r.d.WaitEvent("TeardownTakenOver", "owner", "pinwatch")
			ns.Signal(harness.RunActivity, r.runs...)
			waiting := r.startNewWork()
			harness.Eventually(t, "v1 to run, and v2 to stand by", func() bool { return r.replicasOf("v1") == 1 && r.replicasOf("v2") == 0 })

			r.installAgain()

			r.d.WaitEvent("RoutingRestored", "build_id", "v2")
			assert.Equal(t, harness.Routing{Current: "v2"}, ns.Routing(r.twd.Deployment))
			assert.Equal(t, []string{"v2"}, ns.Await(waiting))
			assert.EqualValues(t, 2, r.replicasOf("v2"))

			// Again, and now the lifeboats run already.
			launches := len(r.d.Events("LifeboatLaunched"))
			r.twd.Connection.Delete()
			r.twd.DeleteWith(metav1.DeletePropagationForeground)
			r.twd.WaitGone()
			harness.Eventually(t, "the routing to be cleared", func() bool { return r.isCurrent("") })
			waiting = r.startNewWork()
			r.installAgain()
			assert.Equal(t, []string{"v2"}, ns.Await(waiting))
			assert.Len(t, r.d.Events("LifeboatLaunched"), launches, "none was scaled down")

			promoteAsController(t, r.Fixture, r.twd.AddVersion("v3"))
			assert.Equal(t, []string{"v1", "v1"}, ns.Complete(r.runs...))
			harness.Eventually(t, "both lifeboats to retire", r.isClosed)
			assert.Equal(t, harness.Routing{Current: "v3", Manager: controllerIdentity}, ns.Routing(r.twd.Deployment))
			assert.Len(t, r.Events("RoutingRestored"), 2)
			r.assertNo("PinnedExecutionsStranded", "TeardownStuck", "LifeboatFailed", "InstallLost")
		})
	}
}

func TestTakeoverOfAMeantUninstallStartsNoWorkerAndLeavesNothing(t *testing.T) {
	t.Parallel()
	r, slack := newBoatRigBeside(t, harness.ChildrenKept, workerDeployment), harness.NewSlack(t)
	r.Temporal.Complete(r.runs...)
	// They share a Connection, and each could leave that to the other.
	other := r.Deploy(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Name: "other"}, "v1")
	idle := r.twd.AddVersion("v2")
	r.start(slack.Config(), "lifeboat: {reinstallWindow: 45s}")
	harness.Eventually(t, "no run to be listed", func() bool { return r.Temporal.Pinwatch("check", "--deployment-name", r.twd.Deployment).Code == 0 })

	other.Delete()
	r.uninstall()

	r.twd.WaitGone()
	r.twd.Connection.WaitGone()
	prepared := r.d.WaitEvent("LifeboatPrepared", "deployment", r.twd.Deployment)
	assert.Contains(t, prepared.Str("detail"), "only if the deployment is installed again")
	// Neither a restart nor a count that fails launches it.
	r.d.Restart()
	r.d.WaitRecord("msg", "deleted worker deployment version", "deployment", idle.Deployment, "build_id", idle.BuildID)
	r.waitCounts(3)
	mend := r.proxy.Fail(harness.Method("CountWorkflowExecutions"))
	r.d.WaitEvent("PinnedExecutionCheckFailed", "deployment", r.twd.Deployment)
	mend()
	r.d.WaitEvent("TeardownCompleted", "deployment", r.twd.Deployment)
	r.waitNothingLeft()
	r.Temporal.WaitDeploymentGone(other.Deployment)
	waitTeardownsClosed(t, r.Fixture)
	assert.Empty(t, r.kubelet.Starts(harness.OtherPod))
	assert.Empty(t, slack.Posts())
}

func TestTakeoverLeavesTheRoutingToAReinstallThatIsLateOrHasItsOwn(t *testing.T) {
	t.Parallel()
	t.Run("late", func(t *testing.T) {
		t.Parallel()
		r := newBoatRig(t, workerDeployment)
		r.start("lifeboat: {reinstallWindow: 1s}")
		r.uninstall()
		r.waitState("running")

		r.installAgain()

		r.twd.WaitControlled()
		r.waitCounts(3)
		assert.True(t, r.isCurrent(""))
	})
	t.Run("its own", func(t *testing.T) {
		t.Parallel()
		r := newBoatRig(t, workerDeployment)
		r.start()
		r.uninstall()
		r.waitState("running")
		r.d.Stop()
		r.installAgain()
		promoteAsController(t, r.Fixture, r.twd.AddVersion("v2"))

		r.d.Start()

		r.Temporal.Complete(r.runs...)
		r.d.WaitEvent("LifeboatRetired", "reason", "Drained")
		assert.Equal(t, harness.Routing{Current: "v2", Manager: controllerIdentity}, r.Temporal.Routing(r.twd.Deployment))
		r.assertNo("RoutingRestored")
	})
}

func TestReinstallThatComesBeforeTheRoutingIsClearedLosesTheOldRamp(t *testing.T) {
	t.Parallel()
	r := newTakeoverRig(t, harness.ChildrenKept)
	r.Temporal.SetRamping(r.twd.AddVersion("v3"), 50)
	r.twd.Child("v2").Patch(`{"spec": {"replicas": 2}}`)
	r.Temporal.SetManager(r.twd.Deployment, "an earlier controller") // So the controller clears nothing.
	r.start()
	mend := r.proxy.Fail(harness.Writes)
	r.uninstall()
	r.twd.WaitGone()
	r.waitState("running")
	r.installAgain()
	r.d.WaitEvent("TeardownSkipped", "reason", "Claimed")

	mend()

	harness.Eventually(t, "v2 to get all new work, with the replicas that it had", func() bool {
		return r.Temporal.Routing(r.twd.Deployment) == harness.Routing{Current: "v2"} && r.replicasOf("v2") == 2
	})
}

func TestTakeoverWaitsWhileTheOldWorkersServeRunsThatHaveNoLifeboat(t *testing.T) {
	t.Parallel()
	r := newBoatRigBeside(t, harness.ChildrenKept, workerDeployment)
	r.twd.AddFinalizer(otherFinalizer)
	kube := r.startBehindProxy("teardown: {holdTimeout: 1s}")
	mend := kube.Deny(harness.All(harness.Method("create"), harness.Resource("deployments")))

	r.twd.Uninstall()

	r.d.WaitEvent("LifeboatFailed", "reason", "Refused")
	r.d.WaitEvent("TeardownStuck")
	assert.True(t, r.twd.HasFinalizer(harness.ControllerFinalizer) && r.twd.Connection.HasFinalizer(harness.ControllerFinalizer))
	assert.Equal(t, []string{"v1"}, r.Temporal.Complete(r.runs[0]))

	mend()

	r.d.WaitEvent("TeardownTakenOver")
	assert.Equal(t, []string{otherFinalizer}, r.twd.Get().GetFinalizers())
	r.twd.RemoveFinalizer(otherFinalizer)
	r.d.WaitEvent("TeardownStuckResolved")
	r.waitState("running")
	assert.Equal(t, []string{"v1"}, r.Temporal.Complete(r.runs[1]))
}

func TestControllersDeletionRunsItsCourseWherePinwatchCannotTakeItOver(t *testing.T) {
	t.Parallel()
	for name, uninstall := range map[string]func(*boatRig){
		"no right to the Connection": func(r *boatRig) {
			r.startBehindProxy().Deny(harness.All(harness.Method("patch"), harness.Resource("connections")))
			r.uninstall()
		},
		"no right to the TWD": func(r *boatRig) {
			r.startWithoutTakeover()
			r.uninstall()
		},
		"no credentials": func(r *boatRig) {
			r.start()
			mend := r.proxy.Deny(harness.Any)
			r.uninstall()
			r.d.WaitEvent("PinnedExecutionCheckFailed", "owner", "controller")
			mend()
		},
		"pinwatch dies as it begins": func(r *boatRig) {
			kube := r.startBehindProxy()
			live := kube.Drop(harness.All(harness.Method("patch"), harness.Resource("workerdeployments")), func(harness.Call) { r.d.Kill() })
			r.uninstall()
			r.twd.WaitGone()
			live()
			r.d.Restart()
		},
		"pinwatch is down": func(r *boatRig) {
			r.start()
			r.d.Stop()
			r.twd.Uninstall()
			r.twd.WaitGone()
			r.d.Start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newBoatRig(t, workerDeployment)
			launchedFirst := r.watchOrder()

			uninstall(r)

			assert.False(t, launchedFirst(), "any poller would hang the controller")
			r.twd.Connection.WaitGone()
			r.d.WaitEvent("PinnedExecutionsStranded", "owner", "controller", "count", 2)
			r.d.WaitEvent("TeardownSkipped", "reason", "Controller")
			assert.Equal(t, []string{"v1", "v1"}, r.Temporal.Complete(r.runs...))
			r.d.WaitEvent("LifeboatRetired", "reason", "Drained")
			r.assertNo("TeardownTakenOver")
		})
	}
}

func TestNoTakeoverOfATWDThatOptsOutOrWithAManualLifeboat(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	f.CreateConnection(harness.ConnectionSpec{Kind: harness.ConnectionKind, Finalizers: []string{harness.ControllerFinalizer}})
	create := func(name string, annotations map[string]string) *harness.TWD {
		return f.CreateTWD(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Name: name, Annotations: annotations, Finalizers: []string{harness.ControllerFinalizer}})
	}
	orphaned, manual, control := create("orphaned", nil), create("manual", nil), create("control", nil)
	left := []*harness.TWD{create("no-lifeboat", map[string]string{lifeboatLabel: "skip"}), create("no-teardown", map[string]string{"pinwatch.dev/teardown": "skip"})}
	orphaned.CreateChild(harness.ChildSpec{BuildID: "v1"})
	d := f.StartDaemon(lifeboatOn)

	orphaned.DeleteWith(metav1.DeletePropagationOrphan)
	for _, twd := range append(left, control) {
		twd.Delete()
	}
	control.WaitGone()
	for _, twd := range append(left, orphaned) {
		d.WaitEvent("TeardownSkipped", "reason", "Controller", "deployment", twd.Deployment)
	}
	d.Spec.Config = []string{lifeboatOn, "lifeboat: {automatic: false}"}
	d.Restart()
	manual.Delete()
	d.WaitEvent("TeardownSkipped", "reason", "Controller", "deployment", manual.Deployment)

	for _, twd := range append(left, orphaned, manual) {
		require.True(t, twd.HasFinalizer(harness.ControllerFinalizer), twd)
	}
	assert.True(t, control.Connection.HasFinalizer(harness.ControllerFinalizer), "the others need it")
}

func TestLifeboatLaunchesBeforePinwatchReleasesATWDOfItsOwn(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, harness.TWDSpec{})
	r.start()
	launchedFirst := r.watchOrder()

	r.uninstall()

	assert.True(t, launchedFirst())
	assert.NotContains(t, r.d.Output(), "step failed", "the wait for the new ServiceAccount is no failure")
}
