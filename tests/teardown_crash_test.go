package tests

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// sideEffects is how many a clean teardown has.
const sideEffects = 22

var (
	recordKind  = regexp.MustCompile(`pinwatch-([a-z]+)-`)
	eventReason = regexp.MustCompile(`PinnedExecutionsStranded|TeardownCompleted`)
)

// crashRig is a teardown with everything in it: a ramp, a manager, pinned runs,
// and pods that poll until the TWD goes. A live TWD stands next to it.
type crashRig struct {
	*heldRig
	kube      *harness.KubeProxy
	neighbour *harness.TWD
	released  atomic.Bool

	mu sync.Mutex
	// seen lists the side effects in order.
	seen []string
}

func newCrashRig(t *testing.T) *crashRig {
	r := &crashRig{heldRig: newUnwatchedRig(t, harness.TWDSpec{})}
	r.Temporal.SetRamping(r.twd.AddVersion("v2"), 10)
	r.CreateConnection(harness.ConnectionSpec{Name: "next-door", Address: r.proxy.Address})
	r.neighbour = r.Deploy(harness.TWDSpec{Name: "next-door", Connection: "next-door"}, "v1")
	r.kube = harness.NewKubeProxy(t, r.Cluster)
	r.d = r.StartDaemonWith(harness.DaemonSpec{Kubeconfig: r.kube.Kubeconfig, Config: []string{
		"{kubernetes: {keepPodTemplates: false}, detector: {schedule: '@every 1h'}}",
	}})
	r.twd.WaitHeld()
	r.neighbour.WaitHeld()
	waitRemembered(t, r.Fixture, 2)
	harness.Eventually(t, "the target to be in the ledger", func() bool { return len(recordsOfKind(r.Fixture, "target")) == 1 })

	evidence := func(harness.Call) {
		assert.NotEmpty(t, r.d.Events("PinnedExecutionsStranded", "build_id", "v1", "count", 2), "evidence must come first")
	}
	r.proxy.Before(aboutBuild("v1"), evidence)
	r.kube.Before(harness.All(harness.Writes, harness.Resource("temporalworkerdeployments")), func(c harness.Call) {
		evidence(c)
		r.released.Store(true)
	})
	// Once the TWD is gone a deletion waits out the pollers, so that every run makes the same calls.
	r.proxy.Before(harness.Method("DeleteWorkerDeploymentVersion"), func(c harness.Call) {
		if !r.twd.Exists() {
			r.Temporal.WaitNoPollers(r.twd.Version(buildDeletedBy(c)))
		}
	})
	return r
}

// effect names a side effect, and returns "" for a call that is none or that
// only repeats one, as the updates of a record do at times that differ from run to run.
func (r *crashRig) effect(c harness.Call) string {
	if !c.Write {
		return ""
	}
	name := strings.TrimSpace(c.Method + " " + c.Resource + buildDeletedBy(c))
	switch {
	case c.Resource == "events" && !eventReason.Match(c.Body):
		return "" // The scan's.
	case c.Resource == "events":
		name += " " + string(eventReason.Find(c.Body))
	case c.Resource == "configmaps":
		name += " " + recordKind.FindStringSubmatch(c.Name + string(c.Body))[1]
	}
	if staged := c.Resource == "" || strings.HasSuffix(name, "update configmaps teardown"); staged && r.released.Load() {
		name += " after the release"
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.Contains(r.seen, name) || strings.HasPrefix(name, "update configmaps") && (strings.HasSuffix(name, "audit") || strings.HasSuffix(name, "incident")) {
		return ""
	}
	r.seen = append(r.seen, name)
	return name
}

func (r *crashRig) assertEndState(t *testing.T) {
	t.Helper()
	r.twd.WaitGone()
	r.twd.Connection.WaitGone()
	r.Temporal.WaitDeploymentGone(r.twd.Deployment)
	r.d.WaitEvent("TeardownCompleted")
	r.WaitEvent("TeardownCompleted")
	r.WaitEvent("PinnedExecutionsStranded")
	waitTeardownsClosed(t, r.Fixture)
	r.d.WaitMetric(2, "pinwatch_stranded_executions", "kind", "VersionDeleted", "deployment", r.twd.Deployment)
	harness.Eventually(t, "the audit records to be delivered", func() bool { return len(recordsOfKind(r.Fixture, "audit")) == 0 })
	assert.Len(t, r.Events("PinnedExecutionsStranded"), 1)
	assert.Len(t, r.Events("TeardownCompleted"), 1)
	assert.Empty(t, r.d.Events("TeardownSkipped"))
	assert.Len(t, recordsOfKind(r.Fixture, "incident"), 1)
	assert.Len(t, recordsOfKind(r.Fixture, "twd"), 1)

	assert.Empty(t, r.proxy.Calls(harness.Writes, func(c harness.Call) bool { return strings.Contains(fmt.Sprint(c.Request), "next-door") }))
	assert.Equal(t, harness.Routing{Current: "v1"}, r.Temporal.Routing(r.neighbour.Deployment))
	assert.True(t, r.neighbour.HasFinalizer(harness.CleanupFinalizer))
}

func (r *crashRig) sideEffects() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.seen)
}

// crashes are the two ways to die at a call: before it has its effect, and after, with the reply lost.
var crashes = map[string]func(tap faultInjector, point harness.Match, kill func(harness.Call)) (undo func()){
	"before": faultInjector.Drop,
	"after":  faultInjector.DropReply,
}

type faultInjector interface {
	Drop(harness.Match, func(harness.Call)) (undo func())
	DropReply(harness.Match, func(harness.Call)) (undo func())
}

// A clean teardown gives the side effects, in whatever order. Each crash point then gets a teardown of its
// own, so that the recovery from one crash cannot hide or repair what another did.
func TestTeardownEndsTheSameWhereverPinwatchIsKilled(t *testing.T) {
	t.Parallel()
	var effects []string
	require.True(t, t.Run("clean", func(t *testing.T) {
		r := newCrashRig(t)
		note := func(c harness.Call) { r.effect(c) }
		r.proxy.Before(harness.Any, note)
		r.kube.Before(harness.Any, note)
		r.twd.Uninstall()
		r.assertEndState(t)
		r.d.Kill()
		effects = r.sideEffects()
		require.Len(t, effects, sideEffects, strings.Join(effects, "\n"))
	}))

	for _, effect := range effects {
		for when, crashAt := range crashes {
			t.Run(when+" "+effect, func(t *testing.T) {
				t.Parallel()
				r := newCrashRig(t)
				isPoint := func(c harness.Call) bool { return r.effect(c) == effect }
				kill := func(harness.Call) { r.d.Kill() }
				crashAt(r.proxy, isPoint, kill)
				crashAt(r.kube, isPoint, kill)

				r.twd.Uninstall()
				harness.Eventually(t, "the crash", func() bool { return !r.d.Running() })
				require.Contains(t, r.sideEffects(), effect, "the daemon ended by itself")
				r.d.Start()

				r.assertEndState(t)
			})
		}
	}
}
