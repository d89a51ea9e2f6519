package tests

import (
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// takeoverEffects are those from a deletion until a reinstall has the routing back, but for those that every lifeboat has.
var takeoverEffects = []string{
	"record the intent", "record the spare lifeboat", "record the takeover", "patch connections", "patch workerdeployments",
	"event TeardownTakenOver", "take the manager identity", "hand the manager identity back",
	"launch the spare lifeboat", "record the restoration", "make v2 current", "event RoutingRestored",
}

var takeoverEvent = regexp.MustCompile(`TeardownTakenOver|RoutingRestored`)

// takeoverEffect names a call. The first with a name is that side effect.
func takeoverEffect(c harness.Call) string {
	body := string(c.Body)
	isRecord := func(kind, field string) bool {
		return c.Resource == "configmaps" && strings.Contains(body, "pinwatch-"+kind+"-") && strings.Contains(body, field)
	}
	manager, setsManager := c.Request.(*workflowservice.SetWorkerDeploymentManagerRequest)
	current, _ := c.Request.(*workflowservice.SetWorkerDeploymentCurrentVersionRequest)
	switch {
	case !c.Write || strings.Contains(c.Path, "dryRun"):
		return ""
	case isRecord("teardown", "taken_over"):
		return "record the takeover"
	case isRecord("teardown", "takeover"):
		return "record the intent"
	case isRecord("lifeboat", `"restoring`):
		return "record the restoration"
	case isRecord("lifeboat", `"spare`):
		return "record the spare lifeboat"
	case harness.Method("patch")(c):
		return "patch " + c.Resource
	case c.Resource == "events" && takeoverEvent.MatchString(body):
		return "event " + takeoverEvent.FindString(body)
	case c.Method == "update" && strings.HasSuffix(c.Name, "v2-lifeboat"):
		return "launch the spare lifeboat"
	case setsManager && manager.GetManagerIdentity() != "":
		return "take the manager identity"
	case setsManager:
		return "hand the manager identity back"
	case current.GetBuildId() == "v2":
		return "make v2 current"
	}
	return ""
}

// assertReinstallIsServed runs from an uninstall until old runs and new work have completed. waitUntil may have to restart the daemon.
func (r *boatRig) assertReinstallIsServed(waitUntil func(what string, done func() bool)) {
	t, ns := r.t, r.Temporal
	waitUntil("the takeover", func() bool {
		return !r.twd.Exists() && !r.twd.Connection.Exists() && len(r.Events("TeardownTakenOver")) > 0 && ns.Routing(r.twd.Deployment) == harness.Routing{}
	})
	waiting := r.startNewWork()
	r.installAgain()
	waitUntil("the routing to be restored", func() bool { return len(r.Events("RoutingRestored")) > 0 && r.replicasOf("v1") == 1 })

	assert.Equal(t, []string{"v2"}, ns.Await(waiting))
	assert.Equal(t, []string{"v1", "v1"}, ns.Complete(r.runs...))
	assert.Equal(t, harness.Routing{Current: "v2"}, ns.Routing(r.twd.Deployment))
	assert.Len(t, r.Events("TeardownTakenOver"), 1)
	assert.Len(t, r.Events("RoutingRestored"), 1)
	assert.Len(t, r.kubelet.Starts(harness.OtherPod), 2)
	r.assertNo("PinnedExecutionsStranded", "LifeboatFailed")
}

func TestTakeoverEndsTheSameWhereverPinwatchIsKilled(t *testing.T) {
	t.Parallel()
	for _, point := range takeoverEffects {
		for when := range crashes {
			t.Run(when+" "+point, func(t *testing.T) {
				t.Parallel()
				r := newTakeoverRig(t, harness.ChildrenKept)
				kube := r.startBehindProxy(rareScans)
				var killed atomic.Bool
				isPoint := func(c harness.Call) bool { return takeoverEffect(c) == point && killed.CompareAndSwap(false, true) }
				crashes[when](r.proxy, isPoint, func(harness.Call) { r.d.Kill() })
				crashes[when](kube, isPoint, func(harness.Call) { r.d.Kill() })

				r.twd.Uninstall()

				r.assertReinstallIsServed(r.restartUntil)
				assert.True(t, killed.Load())
			})
		}
	}
}

func TestStandbyFinishesATakeoverWithWhatItAloneHasInMemory(t *testing.T) {
	t.Parallel()
	r := newTakeoverRig(t, harness.ChildrenKept)
	kube := r.startBehindProxy(elected)
	leader := r.d
	r.start(elected)
	kube.DropReply(func(c harness.Call) bool { return takeoverEffect(c) == "record the spare lifeboat" }, func(harness.Call) { leader.Kill() })

	r.uninstall()

	r.assertReinstallIsServed(func(what string, done func() bool) { harness.Eventually(t, what, done) })
	assert.False(t, leader.Running())
}

func TestReleaseFinishesATakeoverThatWasCutShort(t *testing.T) {
	t.Parallel()
	r := newBoatRigBeside(t, harness.ChildrenKept, workerDeployment)
	kube := r.startBehindProxy()
	kube.DropReply(func(c harness.Call) bool { return takeoverEffect(c) == "patch connections" }, func(harness.Call) { r.d.Kill() })
	r.twd.Uninstall()
	r.twd.Connection.WaitGone() // The controller can no longer end the deletion.
	harness.Eventually(t, "the daemon to end", func() bool { return !r.d.Running() })

	result := r.Pinwatch("release", "--k8s-namespace", r.Namespace)

	assert.Zero(t, result.Code, result)
	assert.False(t, r.twd.Exists())
}
