package tests

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestMigrationAndDowngradeChangeNothingAndAlertNobody(t *testing.T) {
	t.Parallel()
	newKind := harness.TWDSpec{Kind: harness.WorkerDeploymentKind}
	for name, c := range map[string]struct {
		deleted harness.TWDSpec
		twin    *harness.TWDSpec
		reason  string
	}{
		"only the label":  {deleted: harness.TWDSpec{Labels: map[string]string{"temporal.io/migrated-to-wd": "true"}}, reason: "Migrating"},
		"only the guard":  {deleted: harness.TWDSpec{Finalizers: []string{harness.MigrationFinalizer}}, reason: "Migrating"},
		"only a twin":     {twin: &newKind, reason: "Claimed"},
		"a downgrade":     {deleted: newKind, twin: &harness.TWDSpec{}, reason: "Claimed"},
		"a shared name":   {twin: &harness.TWDSpec{Name: "other", DeploymentName: "/crawler"}, reason: "Claimed"},
		"a sharer leaves": {deleted: harness.TWDSpec{Name: "other", DeploymentName: "/crawler"}, twin: &harness.TWDSpec{}, reason: "Claimed"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, proxy := viaProxy(t)
			inNamespace := func(s harness.TWDSpec) harness.TWDSpec {
				if s.DeploymentName != "" {
					s.DeploymentName = f.Namespace + s.DeploymentName
				}
				return s
			}
			f.CreateConnection(harness.ConnectionSpec{Kind: harness.ConnectionKind, Address: proxy.Address})
			r, slack, twds := deployRig(f, proxy, inNamespace(c.deleted)), harness.NewSlack(t), 1
			r.Temporal.StartWorker(harness.WorkerSpec{Version: r.v1}) // The twin's.
			if c.twin != nil {
				f.CreateTWD(inNamespace(*c.twin))
				twds++
			}
			d := f.StartDaemon(slack.Config())
			waitRemembered(t, f, twds)

			r.twd.Delete()

			d.WaitEvent("TeardownSkipped", "reason", c.reason)
			if len(c.deleted.Finalizers) > 0 {
				assert.Equal(t, c.deleted.Finalizers, r.twd.Get().GetFinalizers())
				r.twd.RemoveFinalizer(harness.MigrationFinalizer)
			}
			r.twd.WaitGone()
			waitRemembered(t, f, twds-1)
			d.WaitScan(f.Temporal.Name)
			r.assertUntouched(t)
			assert.Empty(t, d.Records("level", "WARN"))
			assert.Empty(t, slack.Messages())
		})
	}
}

func TestTwinThatAppearsMidTeardownStopsIt(t *testing.T) {
	t.Parallel()
	r, kube := newUnwatchedRig(t, harness.TWDSpec{}), harness.NewKubeProxy(t, harness.SharedCluster(t))
	// pinwatch's cache never learns of the twin, so only an uncached check can.
	kube.Hang(harness.All(harness.Method("watch"), harness.Resource("workerdeployments")))
	r.d = r.StartDaemonWith(harness.DaemonSpec{Kubeconfig: kube.Kubeconfig})
	r.twd.WaitHeld()
	reached, proceed := make(chan struct{}), make(chan struct{})
	r.proxy.Before(harness.Nth(1, harness.Method("SetWorkerDeploymentManager")), func(harness.Call) { close(reached); <-proceed })

	r.twd.Delete()
	<-reached
	r.CreateTWD(harness.TWDSpec{Kind: harness.WorkerDeploymentKind})
	close(proceed)

	r.d.WaitEvent("TeardownSkipped", "reason", "Claimed")
	r.twd.WaitGone()
	waitTeardownsClosed(t, r.Fixture)
	assert.Equal(t, harness.Routing{Current: "v1"}, r.Temporal.Routing(r.twd.Deployment))
	assert.Equal(t, r.proxy.Count(harness.Method("SetWorkerDeploymentManager")), r.proxy.Count(harness.Writes))
}

func TestTeardownWaitsWhileItCannotLookForATwin(t *testing.T) {
	t.Parallel()
	r, kube := newUnwatchedRig(t, harness.TWDSpec{}), harness.NewKubeProxy(t, harness.SharedCluster(t))
	r.d = r.StartDaemonWith(harness.DaemonSpec{Kubeconfig: kube.Kubeconfig})
	r.twd.WaitHeld()
	lookups := harness.All(harness.Method("get"), harness.Resource("workerdeployments"))
	allow := kube.Deny(lookups)

	r.twd.Delete()
	kube.WaitCalls(4, lookups)

	r.assertUntouched(t)
	allow()
	r.waitTornDown(t)
}

func TestTWDsThatShareADeploymentAndGoTogetherTearItDownOnce(t *testing.T) {
	t.Parallel()
	r := newHeldRig(t, harness.TWDSpec{DeploymentName: "shared-crawler"})
	other := r.CreateTWD(harness.TWDSpec{Name: "other", DeploymentName: "shared-crawler"})
	other.WaitHeld()
	r.d.Kill()
	r.twd.Delete()
	other.Delete()
	r.d.Start()

	r.waitTornDown(t)
	other.WaitGone()
	assert.Len(t, r.d.Events("PinnedExecutionsStranded"), 1)
	assert.Len(t, r.d.Events("TeardownSkipped", "reason", "Claimed"), 1)
	r.d.WaitMetric(2, "pinwatch_stranded_executions", "deployment", "shared-crawler")
}

// Their teardowns run one after the other, and the first may let its TWD go before the second has looked.
func TestTwinThatHasJustGoneStillCounts(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		annotation, value string
		stranded          int
		endsFirst         bool
	}{
		"it drains longer": {"pinwatch.dev/drain-timeout", "6s", 1, false},
		"it has ended too": {"pinwatch.dev/drain-timeout", "6s", 1, true},
		"it asks for skip": {"pinwatch.dev/teardown", "skip", 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newUnwatchedRig(t, harness.TWDSpec{DeploymentName: "shared-crawler", Annotations: map[string]string{c.annotation: c.value}})
			other := r.CreateTWD(harness.TWDSpec{Name: "other", DeploymentName: "shared-crawler"})
			kube := harness.NewKubeProxy(t, r.Cluster)
			r.d = r.StartDaemonWith(harness.DaemonSpec{Kubeconfig: kube.Kubeconfig})
			r.twd.WaitHeld()
			other.WaitHeld()
			// The second is deleted as the first teardown reads it. The answer comes once the drain is over.
			readsOther := harness.All(harness.Method("get"), func(c harness.Call) bool { return c.Name == other.Name })
			deletedAt := time.Now()
			kube.Before(harness.First(1, readsOther), func(harness.Call) {
				other.Delete()
				time.Sleep(time.Until(deletedAt.Add(7 * time.Second)))
			})
			if c.endsFirst {
				// Temporal is so slow that the first teardown has no pollers and no second count left to wait for.
				r.proxy.Before(harness.Nth(2, harness.Method("SetWorkerDeploymentManager")), func(harness.Call) { r.Temporal.WaitNoPollers(r.v1) })
				r.proxy.Before(harness.Method("DeleteWorkerDeployment"), func(harness.Call) { time.Sleep(6 * time.Second) })
			}

			r.twd.Delete()

			r.twd.WaitGone()
			other.WaitGone()
			waitTeardownsClosed(t, r.Fixture)
			assert.Len(t, r.d.Events("PinnedExecutionsStranded"), c.stranded)
			assert.Len(t, r.d.Events("TeardownSkipped", "reason", "Claimed", "k8s_name", other.Name), 1)
		})
	}
}

func TestControllerUpgradeTakesPinwatchsFinalizersOff(t *testing.T) {
	t.Parallel()
	r := newHeldRig(t, harness.TWDSpec{})

	r.twd.AddFinalizer(harness.ControllerFinalizer)
	r.twd.WaitNoFinalizer(harness.CleanupFinalizer)
	r.twd.Connection.WaitNoFinalizer(harness.InUseFinalizer)

	r.twd.RemoveFinalizer(harness.ControllerFinalizer)
	r.twd.WaitHeld()
}

func TestControllersTeardownIsAuditedAfterItHasFinished(t *testing.T) {
	t.Parallel()
	for _, kind := range []harness.Kind{harness.WorkerDeploymentKind, harness.TemporalWorkerDeploymentKind} {
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			f, proxy := viaProxy(t)
			f.CreateConnection(harness.ConnectionSpec{Kind: harness.ConnectionKind, Address: proxy.Address})
			f.RunControllerFor(kind, harness.ChildrenFirst)
			twd := f.Deploy(harness.TWDSpec{Kind: kind}, "v1")
			runs := f.Temporal.StartPinned(twd.Version("v1"), 3)
			d := f.StartDaemon("detector: {schedule: '@every 1h'}")
			waitRemembered(t, f, 1)
			// pinwatch gets no answer until the controller has deleted everything.
			resume := proxy.Hang(harness.Any)

			twd.Uninstall()
			twd.WaitGone()
			require.Nil(t, f.Temporal.DescribeDeployment(twd.Deployment))
			resume()

			line := d.WaitEvent("PinnedExecutionsStranded", "owner", "controller", "build_id", "v1", "count", 3)
			assert.ElementsMatch(t, harness.WorkflowIDs(runs), line.Strings("workflow_ids"))
			assert.Equal(t, line.Str("incident_id"), d.WaitEvent("StrandedExecutionsDetected").Str("incident_id"))
			waitRemembered(t, f, 0)
			assert.Empty(t, proxy.Calls(harness.Writes))
		})
	}
}

func TestControllerDeadlockedOnItsPollersIsReportedAsStuck(t *testing.T) {
	t.Parallel()
	r, slack := newUnwatchedRig(t, harness.TWDSpec{Finalizers: []string{harness.ControllerFinalizer}}), harness.NewSlack(t)
	r.d = r.StartDaemon(slack.Config(), "teardown: {stuckAfter: 2s}")
	waitRemembered(t, r.Fixture, 1)

	r.twd.Delete()

	stuck := r.d.WaitEvent("TeardownStuck", "count", 2, "owner", "controller")
	assert.Contains(t, fmt.Sprint(stuck), "stop polling")
	assert.Equal(t, "Warning", r.WaitEvent("TeardownStuck").Type)
	r.assertUntouched(t)
	for range 3 {
		r.d.WaitScan(r.Temporal.Name)
	}
	assert.Empty(t, r.d.Events("StrandedExecutionsResolved"), "the workers still poll, but the teardown is open")

	lockedOut := slack.WaitMessage("manager-identity unset")
	assert.NotContains(t, lockedOut.Content(), "delete deployments", "that would strand the runs, and end no wait yet")
	r.Temporal.SetCurrent(harness.Version{Deployment: r.twd.Deployment})

	// The printed command removes the workers, which is what frees the controller.
	command := "kubectl --namespace " + r.Namespace + " delete deployments --ignore-not-found crawler-v1"
	slack.WaitMessage(command)
	result := r.Cluster.Run(t, "kubectl", strings.Fields(command)[1:]...)
	require.Zero(t, result.Code, result)
	assert.False(t, r.twd.Child("v1").Exists())
	r.twd.RemoveFinalizer(harness.ControllerFinalizer)
	waitTeardownsClosed(t, r.Fixture)
	harness.Eventually(t, "the incident to end", func() bool { return len(r.d.Samples("pinwatch_incident_open", "kind", "TeardownStuck")) == 0 })
	assert.Len(t, r.d.Events("TeardownStuck"), 1)
}

func TestPrintedCommandEndsTheControllersDeadlock(t *testing.T) {
	t.Parallel()
	f, slack := harness.New(t), harness.NewSlack(t)
	controller := f.RunController(harness.ChildrenKept)
	spec := clusterConnected
	spec.Groups = []string{"flows", "parsers"}
	wd := f.Deploy(spec, "v1")
	f.Temporal.StartPinned(wd.Version("v1"), 2)
	d := f.StartDaemon(slack.Config(), "teardown: {stuckAfter: 2s}")
	waitRemembered(t, f, 1)

	wd.Delete()

	command := "kubectl --namespace " + f.Namespace + " delete deployments --ignore-not-found crawler-flows-v1 crawler-parsers-v1"
	slack.WaitMessage("will not end by itself", command)
	controller.WaitRefused(wd, "active pollers")
	result := f.Cluster.Run(t, "kubectl", strings.Fields(command)[1:]...)
	require.Zero(t, result.Code, result)
	wd.WaitGone()
	d.WaitEvent("TeardownStuckResolved")
	d.WaitMetric(2, "pinwatch_stranded_executions", "kind", "VersionDeleted")
}

func TestCRDsComeAndGoWhilePinwatchRuns(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t)
	f, proxy := harness.New(t, harness.WithCluster(cluster)), harness.NewTemporalProxy(t, harness.ProxySpec{})
	d := f.StartDaemon("kubernetes: {namespaces: []}")

	cluster.InstallCRDs(t, harness.OldKinds...)
	f.CreateConnection(harness.ConnectionSpec{Address: proxy.Address})
	r := deployRig(f, proxy, harness.TWDSpec{})
	r.twd.WaitHeld()

	cluster.RemoveCRDs(t, harness.OldKinds...)
	d.WaitEvent("TeardownSkipped", "reason", "CRDDeleted")
	assert.Len(t, d.Events("PinnedExecutionsAtRisk", "count", 2), 1)
	waitTeardownsClosed(t, f)
	r.assertUntouched(t)

	cluster.InstallCRDs(t, harness.NewKinds...)
	f.CreateConnection(harness.ConnectionSpec{Kind: harness.ConnectionKind, Address: proxy.Address})
	renamed := f.CreateTWD(harness.TWDSpec{Kind: harness.WorkerDeploymentKind})
	waitRemembered(t, f, 1)
	renamed.Delete()
	d.WaitEvent("PinnedExecutionsStranded", "owner", "controller", "count", 2)
	d.WaitReady()
}

func TestTWDEditedToAnotherTargetIsAuditedOnBoth(t *testing.T) {
	t.Parallel()
	r, second := newHeldRig(t, harness.TWDSpec{}), harness.NewNamespace(t)
	secondProxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
	connection := r.CreateConnection(harness.ConnectionSpec{Name: "second", Address: secondProxy.Address})
	worker := second.StartCurrent(r.v1)
	second.StartPinned(r.v1, 1)
	worker.Stop()
	waitRemembered(t, r.Fixture, 1)
	// The edit is made while pinwatch is down, so only the ledger knows the first target.
	r.d.Kill()
	r.twd.Patch(fmt.Sprintf(`{"spec":{"workerOptions":{"connectionRef":{"name":"second"},"temporalNamespace":%q}}}`, second.Name))
	r.d.Start()
	connection.WaitFinalizer(harness.InUseFinalizer)
	r.twd.Connection.WaitNoFinalizer(harness.InUseFinalizer)

	r.twd.Delete()

	r.d.WaitEvent("TeardownCompleted", "temporal_namespace", second.Name)
	assert.Nil(t, second.DescribeDeployment(r.twd.Deployment))
	assert.Len(t, r.d.Events("PinnedExecutionsStranded", "temporal_namespace", second.Name, "count", 1), 1)
	assert.Len(t, r.d.Events("PinnedExecutionsAtRisk", "temporal_namespace", r.Temporal.Name, "count", 2), 1)
	r.assertUntouched(t)
}

func TestNameWithADotIsNeverSentToTemporal(t *testing.T) {
	t.Parallel()
	f, proxy := viaProxy(t)
	// Temporal would read {ns/my.app, v1} as this version.
	victim := harness.Version{Deployment: f.Namespace + "/my", BuildID: "app.v1"}
	f.Temporal.StartWorker(harness.WorkerSpec{Version: victim})
	twd := f.CreateTWD(harness.TWDSpec{Name: "my.app"})
	d := f.StartDaemon()
	twd.WaitHeld()

	twd.Delete()

	d.WaitEvent("TeardownSkipped", "reason", "UnsafeName")
	twd.WaitGone()
	assert.Empty(t, proxy.Calls(func(c harness.Call) bool { return strings.Contains(fmt.Sprint(c.Request), "my.app") }))
	assert.True(t, f.Temporal.VersionExists(victim))
}

func TestSkipAnnotationLeavesTemporalAloneButAudits(t *testing.T) {
	t.Parallel()
	r := newHeldRig(t, harness.TWDSpec{Annotations: map[string]string{"pinwatch.dev/teardown": "skip"}})

	r.twd.Uninstall()

	r.d.WaitEvent("TeardownSkipped", "reason", "Annotated")
	r.twd.WaitGone()
	r.twd.Connection.WaitGone()
	assert.Len(t, r.d.Events("PinnedExecutionsAtRisk", "count", 2), 1)
	r.assertUntouched(t)
}
