package tests

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestTeardownFinishesUnaidedWhilePodsPoll(t *testing.T) {
	t.Parallel()
	for _, policy := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground} {
		t.Run(string(policy), func(t *testing.T) {
			t.Parallel()
			r := newHeldRig(t, harness.TWDSpec{}, "teardown: {holdTimeout: 1h}")

			r.twd.DeleteWith(policy)

			r.waitTornDown(t)
			assert.Equal(t, controllerIdentity, r.d.WaitRecord("msg", "took the manager identity").Str("previous_manager"))
			assert.Len(t, r.d.Events("PinnedExecutionsStranded", "count", 2), 1)
			r.twd.Connection.WaitNoFinalizer(harness.InUseFinalizer)
			assert.Empty(t, recordsOfKind(r.Fixture, "twd"))
		})
	}
}

func TestOrphanDeletionLeavesTheWorkersServing(t *testing.T) {
	t.Parallel()
	r := newHeldRig(t, harness.TWDSpec{})
	// With pinwatch down, the garbage collector removes the orphan finalizer unseen.
	r.d.Kill()
	r.twd.DeleteWith(metav1.DeletePropagationOrphan)
	r.twd.WaitNoFinalizer("orphan")
	r.d.Start()

	r.d.WaitEvent("TeardownSkipped", "reason", "Orphaned")
	r.twd.WaitGone()
	r.assertUntouched(t)
	assert.Len(t, r.d.Events("PinnedExecutionsAtRisk", "count", 2), 1)
	assert.Equal(t, []string{"v1", "v1"}, r.Temporal.Complete(r.runs...))
	r.d.WaitEvent("StrandedExecutionsResolved")
}

func TestThreeTWDsAndTheirConnectionDeletedTogether(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	var twds []*harness.TWD
	for i := range 3 {
		twds = append(twds, f.Deploy(harness.TWDSpec{Name: fmt.Sprint("app-", i)}, "v1"))
		f.Temporal.StartPinned(twds[i].Version("v1"), i+1)
	}
	d := f.StartDaemon()
	for _, twd := range twds {
		twd.WaitHeld()
	}

	twds[0].Connection.Delete()
	for _, twd := range twds {
		twd.Delete()
	}

	for i, twd := range twds {
		d.WaitEvent("TeardownCompleted", "deployment", twd.Deployment)
		twd.WaitGone()
		assert.Nil(t, f.Temporal.DescribeDeployment(twd.Deployment))
		assert.Len(t, d.Events("PinnedExecutionsStranded", "deployment", twd.Deployment, "count", i+1), 1)
	}
	twds[0].Connection.WaitGone()
}

func TestNamespaceDeletionWithItsAPIKeyInIt(t *testing.T) {
	t.Parallel()
	f, proxy := harness.New(t), harness.NewTemporalProxy(t, harness.ProxySpec{APIKeys: []string{"tenant-key"}})
	secret := f.SetAPIKeySecret("key", "tenant-key\n")
	f.CreateConnection(harness.ConnectionSpec{Address: proxy.Address, APIKeySecret: "key"})
	r := deployRig(f, proxy, harness.TWDSpec{})
	r.d = f.StartDaemon()
	r.twd.WaitHeld()
	// Nothing is changed until the Secret is gone, whatever order the namespace is emptied in.
	resume := proxy.Fail(harness.Writes)

	f.NamespaceObject().Delete()
	secret.WaitGone()
	resume()

	r.waitTornDown(t)
	f.NamespaceObject().WaitGone()
	event := f.WaitEvent("PinnedExecutionsStranded")
	assert.Equal(t, f.StateNamespace, event.Namespace)
	assert.Equal(t, f.Namespace, event.Regarding.Namespace)
}

func TestRoutingIsNotTouchedTwiceWhenSomethingElseRunsTheDeployment(t *testing.T) {
	t.Parallel()
	r := newHeldRig(t, harness.TWDSpec{})
	r.Temporal.StartWorker(harness.WorkerSpec{Version: r.v1})       // As in another cluster.
	r.Temporal.StartWorker(harness.WorkerSpec{Queue: r.v1.Queue()}) // So that pinwatch does not put the routing back first.

	r.twd.Delete()
	r.twd.WaitGone()
	promoteAsController(t, r.Fixture, r.v1)

	r.d.WaitEvent("TeardownSkipped", "reason", "InUse")
	waitTeardownsClosed(t, r.Fixture)
	assert.Equal(t, 1, r.proxy.Count(routingWrites))
	assert.Equal(t, harness.Routing{Current: "v1", Manager: controllerIdentity}, r.Temporal.Routing(r.twd.Deployment))
	r.d.WaitEvent("StrandedExecutionsResolved")
}

func TestPollersThatOutlastTheTWDEndTheTeardown(t *testing.T) {
	t.Parallel()
	r := newHeldRig(t, harness.TWDSpec{}, "teardown: {pollerTimeout: 3s}")
	r.Temporal.StartWorker(harness.WorkerSpec{Version: r.v1})

	r.twd.Delete()

	r.d.WaitEvent("TeardownSkipped", "reason", "InUse")
	waitTeardownsClosed(t, r.Fixture)
	assert.Equal(t, harness.Routing{Current: "v1"}, r.Temporal.Routing(r.twd.Deployment))
	assert.Equal(t, []string{"v1", "v1", "v1"}, r.Temporal.Complete(append(r.runs, r.Temporal.StartPinned(r.v1, 1)...)...))
}

func TestHelmUninstallAndReinstall(t *testing.T) {
	t.Parallel()
	for name, build := range map[string]string{"the same build": "v1", "a new build": "v2", "nothing": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, proxy := harness.New(t), harness.NewTemporalProxy(t, harness.ProxySpec{APIKeys: []string{"helm-key"}})
			helm := func(args ...string) {
				result := f.Cluster.Run(t, "helm", append(args, "--namespace", f.Namespace)...)
				require.Zero(t, result.Code, result)
			}
			install := func() {
				helm("upgrade", "--install", "crawler", filepath.Join(harness.Root(t), "tests", "testdata", "worker-chart"),
					"--set", "apiKey=helm-key,address="+proxy.Address+",temporalNamespace="+f.Temporal.Name)
			}
			install()
			twd := f.TWD(harness.TWDSpec{})
			v1 := twd.RollOut("v1")
			f.Temporal.SetManager(twd.Deployment, controllerIdentity)
			runs := f.Temporal.StartPinned(v1, 2)
			slack := harness.NewSlack(t)
			d := f.StartDaemon(slack.Config(), "detector: {grace: 1s}")
			twd.WaitHeld()
			oldUID := twd.Get().GetUID()
			// A real server lists stopped workers for minutes. This worker stands for that.
			ghost := f.Temporal.StartWorker(harness.WorkerSpec{Version: v1})

			helm("uninstall", "crawler")
			if build != "" {
				// An install over Terminating objects loses them, so a remediation repeats it.
				harness.Eventually(t, "the reinstall to last", func() bool {
					install()
					gone := len(recordsOfKind(f, "teardown")) == 0 || len(d.Records("msg", "handed back the manager identity")) > 0
					return gone && twd.Exists() && twd.Get().GetUID() != oldUID && twd.Connection.Exists() &&
						twd.Connection.Get().GetDeletionTimestamp() == nil
				})
				twd.Child("v1").WaitGone()
				promoteAsController(t, f, twd.AddVersion(build))
				twd.WaitHeld()
				d.WaitEvent("TeardownSkipped", "reason", "Claimed")
			}
			ghost.Stop()

			slack.WaitMessage("Helm release " + f.Namespace + "/crawler")
			waitTeardownsClosed(t, f)
			if build == "v1" {
				d.WaitEvent("StrandedExecutionsResolved")
				assert.Equal(t, []string{"v1", "v1"}, f.Temporal.Complete(runs...))
				return
			}
			f.Temporal.WaitNoPollers(v1)
			f.Temporal.Signal(harness.Nudge, runs[0])
			d.WaitEvent("StrandedExecutionsDetected", "build_id", "v1", "count", 2)
			d.WaitMetric(2, "pinwatch_stranded_executions", "build_id", "v1")
			assert.Equal(t, build, f.Temporal.Routing(twd.Deployment).Current)
		})
	}
}

func TestReinstallBetweenTheTwoReadsOfAPassIsStillAClaim(t *testing.T) {
	t.Parallel()
	r := newHeldRig(t, harness.TWDSpec{}, `detector: {schedule: "@every 24h"}`)
	r.Temporal.StartWorker(harness.WorkerSpec{Version: r.v1})
	r.twd.Delete()
	r.d.WaitRecord("msg", "handed back the manager identity")
	waitPasses(r.proxy)
	describes := harness.Method("DescribeWorkerDeployment")
	release := r.proxy.Hang(describes)
	r.proxy.WaitCalls(1, describes, func(c harness.Call) bool { return !c.Done && time.Since(c.Time) > time.Second })

	r.CreateTWD(harness.TWDSpec{})
	promoteAsController(t, r.Fixture, r.v1)
	release()

	assert.Equal(t, "Claimed", r.d.WaitEvent("TeardownSkipped").Str("reason"))
}

func TestReinstallThatNobodyPromotesIsStuck(t *testing.T) {
	t.Parallel()
	slack := harness.NewSlack(t)
	r := newHeldRig(t, harness.TWDSpec{}, slack.Config(), "teardown: {stuckAfter: 1s}")
	r.Temporal.StartWorker(harness.WorkerSpec{Version: r.v1})
	r.twd.Delete()
	r.twd.WaitGone()

	r.CreateTWD(harness.TWDSpec{}) // Controllers up to v1.3 do not promote a version twice.

	r.d.WaitEvent("TeardownSkipped", "reason", "Claimed")
	slack.WaitMessage("set-current-version", "--deployment-name "+r.twd.Deployment+" --build-id v1")
	r.d.WaitMetric(1, "pinwatch_incident_open", "kind", "TeardownStuck")
	promoteAsController(t, r.Fixture, r.v1)
	waitTeardownsClosed(t, r.Fixture)
	harness.Eventually(t, "the incident to end", func() bool { return len(r.d.Samples("pinwatch_incident_open", "kind", "TeardownStuck")) == 0 })
}

func TestTWDDeletedWhilePinwatchIsDown(t *testing.T) {
	t.Parallel()
	t.Run("with its finalizer it is torn down", func(t *testing.T) {
		t.Parallel()
		r := newHeldRig(t, harness.TWDSpec{})
		r.d.Kill()
		r.twd.Uninstall()
		r.d.Start()

		r.waitTornDown(t)
		r.twd.Connection.WaitGone()
		assert.Len(t, r.d.Events("PinnedExecutionsStranded", "count", 2), 1)
	})
	t.Run("without it there is only an audit", func(t *testing.T) {
		t.Parallel()
		r := newHeldRig(t, harness.TWDSpec{})
		waitRemembered(t, r.Fixture, 1)
		r.d.Kill()
		r.twd.RemoveFinalizer(harness.CleanupFinalizer)
		r.twd.Connection.RemoveFinalizer(harness.InUseFinalizer)
		r.twd.Uninstall()
		r.twd.WaitGone()
		r.d.Start()

		r.d.WaitEvent("PinnedExecutionsAtRisk", "count", 2, "k8s_name", r.twd.Name)
		r.d.WaitEvent("TeardownSkipped", "reason", "NoFinalizer")
		waitRemembered(t, r.Fixture, 0)
		r.assertUntouched(t)
	})
	t.Run("held only by another finalizer there is only an audit", func(t *testing.T) {
		t.Parallel()
		r := newUnwatchedRig(t, harness.TWDSpec{Finalizers: []string{"example.com/backup"}})
		r.twd.Delete()
		r.d = r.StartDaemon("teardown: {stuckAfter: 1s}")

		r.d.WaitEvent("PinnedExecutionsAtRisk", "count", 2)
		assert.Contains(t, fmt.Sprint(r.d.WaitEvent("TeardownStuck")), "example.com/backup")
		r.assertUntouched(t)
	})
}
