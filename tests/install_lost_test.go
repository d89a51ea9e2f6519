package tests

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const otherFinalizer = "example.com/other"

func TestInstallOverATerminatingObjectIsReportedWithTheCommandThatRepairsIt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		values string
		// unseen has pinwatch down until the object has gone.
		unseen bool
	}{
		"lifeboat off":     {"config: {lifeboat: {enabled: false}}", false},
		"lifeboat on":      {"config: {lifeboat: {enabled: true}}", false},
		"pinwatch is down": {"config: {lifeboat: {enabled: false}}", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, slack := harness.New(t, harness.WithWorkloads()), harness.NewSlack(t)
			f.RunController(harness.ChildrenFirst)
			chart := f.WorkerChart(harness.WorkerDeploymentKind, f.Temporal.Address, "")
			twd := chart.TWD
			chart.Install()
			twd.WaitControlled()
			runs := f.Temporal.StartPinned(twd.RollOut("v1"), 1)
			twd.AddFinalizer(otherFinalizer)
			release := f.InstallChart(c.values)
			d := f.StartDaemonWith(harness.DaemonSpec{
				Kubeconfig: f.Cluster.KubeconfigFor(t, release.RESTConfig().BearerToken), Config: []string{c.values[len("config: "):], slack.Config()},
			})
			waitRemembered(t, f, 1)
			if c.unseen {
				d.Stop()
			}

			chart.Uninstall()
			twd.Connection.WaitGone()
			require.Contains(t, chart.Install(), "deployed")

			if !c.unseen {
				id := d.WaitEvent("InstallLost").Str("incident_id")
				assert.Contains(t, commandWith(t, planOf(t, f, id, "helm"), "helm"), "wait --for=delete")
			}
			twd.WaitNoFinalizer(harness.ControllerFinalizer)
			twd.RemoveFinalizer(otherFinalizer)
			if c.unseen {
				d.Start()
			}
			id := d.WaitEvent("InstallLost").Str("incident_id")
			slack.WaitMessage("An install was lost", "helm rollback")
			for range 3 {
				d.WaitScan(f.Temporal.Name)
			}
			assert.Empty(t, d.Events("StrandedExecutionsResolved"))

			(&onCall{t: t, f: f}).run(commandWith(t, planOf(t, f, id, "helm"), "helm"))

			assert.Nil(t, twd.Get().GetDeletionTimestamp())
			d.WaitEvent("InstallLostResolved", "incident_id", id)
			twd.AddVersion("v1")
			assert.Equal(t, []string{"v1"}, f.Temporal.Complete(runs...))
			assertNeverForbidden(t, d)
		})
	}
}

func TestOnlyAnInstallIsTakenForALostOne(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	chart := f.WorkerChart(harness.WorkerDeploymentKind, f.Temporal.Address, "")
	chart.Install()
	chart.TWD.AddFinalizer(otherFinalizer)
	// Its release has pruned its first revision, which is all that pinwatch may read with the lifeboat off.
	applied := f.CreateTWD(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Name: "applied", Finalizers: []string{otherFinalizer}, Annotations: map[string]string{
		"meta.helm.sh/release-name": "old", "meta.helm.sh/release-namespace": f.Namespace,
	}})
	d := f.StartDaemon()
	waitRemembered(t, f, 2)

	// Helm still calls its release deployed, and an autoscaler goes on writing.
	for _, twd := range []*harness.TWD{chart.TWD, applied} {
		twd.Delete()
		d.WaitEvent("TeardownSkipped", "deployment", twd.Deployment)
		twd.Patch(`{"spec": {"replicas": 7}}`)
	}
	d.WaitScan(f.Temporal.Name)
	d.WaitScan(f.Temporal.Name)
	assert.Empty(t, d.Events("InstallLost"))

	applied.Patch(`{"spec": {"rollout": {"strategy": "Manual"}}}`)

	lost := d.WaitEvent("InstallLost", "deployment", applied.Deployment)
	for _, twd := range []*harness.TWD{chart.TWD, applied} {
		twd.RemoveFinalizer(otherFinalizer)
	}
	d.Restart()
	harness.Eventually(t, "the other teardown to close", func() bool { return len(recordsOfKind(f, "teardown")) == 1 })
	assert.Empty(t, d.Events("InstallLostResolved"))
	assert.Contains(t, f.Pinwatch("incidents", lost.Str("incident_id")).Stdout, "Apply it again")
	f.CreateTWD(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Name: "applied"})
	d.WaitEvent("InstallLostResolved")
	waitTeardownsClosed(t, f)
	assert.Empty(t, d.Events("InstallLost", "deployment", chart.TWD.Deployment))
}
