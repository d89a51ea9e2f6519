package tests

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestBuildThatWasUninstalledAndReplacedWhilePinwatchWasDownGetsALifeboat(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, workerDeployment)
	r.start()
	r.d.Stop()
	r.twd.Uninstall()
	r.twd.WaitGone()
	r.installAgain()
	r.twd.RollOut("v2")

	r.d.Start()

	r.d.WaitEvent("PinnedExecutionsAtRisk", "build_id", "v1", "count", 2)
	assert.Equal(t, []string{"v1", "v1"}, r.Temporal.Complete(r.runs...))
}

func TestBuildsOfADeletedTWDThatSharesItsDeploymentAreReportedAndGetLifeboats(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, harness.TWDSpec{})
	twin := r.Deploy(harness.TWDSpec{Name: "twin", DeploymentName: r.twd.Deployment}, "v2")
	r.start()
	twin.WaitHeld()

	r.twd.Delete()

	r.d.WaitEvent("TeardownSkipped", "reason", "Claimed")
	r.d.WaitEvent("PinnedExecutionsAtRisk", "build_id", "v1", "count", 2)
	r.waitState("running")
	assert.Equal(t, []string{"v1", "v1"}, r.Temporal.Complete(r.runs...))
	assert.Empty(t, r.proxy.Calls(harness.Writes))
}

func TestReinstallWhileTheLifeboatStartsIsNoStranding(t *testing.T) {
	t.Parallel()
	r, slack := newBoatRig(t, workerDeployment), harness.NewSlack(t)
	r.startWithoutTakeover(slack.Config(), "teardown: {retryInterval: 2s}")
	r.uninstall()
	unmute := r.kubelet.Mute(harness.AnyPod)
	r.waitState("starting")
	slack.WaitMessage("waiting for their lifeboat to start")

	r.installAgain()
	r.twd.CreateChild(harness.ChildSpec{BuildID: "v1"})
	harness.Eventually(t, "the new pod to be ready", func() bool { return len(r.kubelet.Starts(harness.ChildPod)) == 2 })
	r.d.WaitScan(r.Temporal.Name)
	r.d.WaitScan(r.Temporal.Name)
	r.assertNo("LifeboatRetired")
	unmute()

	r.d.WaitEvent("LifeboatRetired", "reason", "Superseded")
	slack.WaitMessage("Resolved")
	for _, message := range slack.Messages() {
		assert.NotRegexp(t, "🚨|stranded on a deleted version", message.Content())
	}
}

func TestLifeboatOutlastsAReinstalledBuildWhosePodsDoNotStayUp(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, workerDeployment)
	r.start(noReinstall, "teardown: {retryInterval: 2s}")
	r.uninstall()
	r.waitState("running")

	r.installAgain()
	r.twd.AddVersion("v1")
	harness.Eventually(t, "its pod to be ready", func() bool { return len(r.kubelet.Starts(harness.ChildPod)) == 2 })
	harness.Eventually(t, "its Deployment to be available", func() bool {
		available, _, _ := unstructured.NestedInt64(r.twd.Child("v1").Get().Object, "status", "availableReplicas")
		return available > 0
	})
	r.waitCounts(1)
	r.kubelet.FailPulls(harness.ChildPod)
	r.Object(harness.PodKind, r.kubelet.Pods(harness.ChildPod)[0].Name).Delete()

	r.waitCounts(8)
	r.assertNo("LifeboatRetired")
	assert.Equal(t, []string{"v1", "v1"}, r.Temporal.Complete(r.runs...))
}

func TestLifeboatIsNotNamedAsWhatHangsADeletionThatHasJustEnded(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, harness.TWDSpec{})
	kube := r.startBehindProxy("detector: {schedule: '@every 1h'}")
	r.twd.AddFinalizer(harness.ControllerFinalizer)
	r.twd.WaitNoFinalizer(harness.CleanupFinalizer)
	kube.Deny(harness.Method("patch"))
	r.Temporal.SetCurrent(harness.Version{Deployment: r.twd.Deployment})
	// The controller lets go just as pinwatch, after five seconds, looks at why it has not.
	deleted := time.Now()
	r.proxy.Before(harness.First(1, func(c harness.Call) bool {
		return c.Method == "DescribeTaskQueue" && c.Time.Sub(deleted) > 4*time.Second
	}), func(harness.Call) {
		r.twd.RemoveFinalizer(harness.ControllerFinalizer)
		r.d.WaitEvent("LifeboatLaunched")
	})

	r.twd.Delete()

	r.d.WaitEvent("LifeboatLaunched")
	waitTeardownsClosed(t, r.Fixture)
	r.assertNo("TeardownStuck")
}

func TestVersionThatWasSeenDrainedGetsNoLifeboatOnAFailedCountAfterARestart(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, harness.TWDSpec{})
	r.twd.AddVersion("v0")
	r.start()
	r.twd.Child("v0").Delete()
	harness.Eventually(t, "v0 to be marked", func() bool {
		kept, err := r.Cluster.Client.CoreV1().Secrets(r.StateNamespace).List(harness.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		return len(kept.Items[0].Data["drained"])+len(kept.Items[1].Data["drained"]) > 0
	})
	r.proxy.Fail(harness.Method("CountWorkflowExecutions"))
	r.d.Restart()

	r.uninstall()

	r.twd.WaitGone()
	r.d.WaitEvent("LifeboatLaunched", "build_id", "v1")
	assert.Len(t, r.boats(), 1)
}
