package tests

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	deploymentpb "go.temporal.io/api/deployment/v1"
	enumspb "go.temporal.io/api/enums/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/protobuf/types/known/timestamppb"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const sendsWorkToABuild = "set-current-version|rescue (move|auto-upgrade)"

// keepPollersListed has a proxy list a poller of v that has only just stopped. The test server forgets one within seconds.
func keepPollersListed(proxy *harness.TemporalProxy, v harness.Version) {
	proxy.Fail(harness.Method("DeleteWorkerDeploymentVersion")) // A version with pollers cannot be deleted.
	harness.EditReplies(proxy, func(_ harness.Call, reply *workflowservice.DescribeTaskQueueResponse) {
		reply.Pollers = append(reply.Pollers, &taskqueuepb.PollerInfo{
			LastAccessTime: timestamppb.Now(),
			DeploymentOptions: &deploymentpb.WorkerDeploymentOptions{
				DeploymentName: v.Deployment, BuildId: v.BuildID, WorkerVersioningMode: enumspb.WORKER_VERSIONING_MODE_VERSIONED,
			},
		})
	})
}

// withoutListedDeployments returns a proxy whose first listing has yet to show a deployment that a lifeboat's workers made again.
func withoutListedDeployments(t *testing.T) *harness.TemporalProxy {
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
	var first sync.Once
	harness.EditReplies(proxy, func(_ harness.Call, reply *workflowservice.ListWorkerDeploymentsResponse) {
		first.Do(func() { reply.WorkerDeployments = nil })
	})
	harness.EditReplies(proxy, func(c harness.Call, reply *workflowservice.ListWorkflowExecutionsResponse) {
		if listsChangedDeployments(c) {
			reply.Executions = nil
		}
	})
	return proxy
}

// withoutVersionQueues returns a proxy whose versions have yet to register the queues that their workers poll.
func withoutVersionQueues(t *testing.T) *harness.TemporalProxy {
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
	harness.EditReplies(proxy, func(_ harness.Call, reply *workflowservice.DescribeWorkerDeploymentVersionResponse) {
		reply.VersionTaskQueues = nil
		if info := reply.GetWorkerDeploymentVersionInfo(); info != nil {
			info.TaskQueueInfos = nil
		}
	})
	return proxy
}

func TestNewWorkBesideALifeboatGetsTheAdviceToReinstall(t *testing.T) {
	t.Parallel()
	for name, spec := range map[string]harness.TWDSpec{"pinwatch": {}, "the controller": workerDeployment} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, slack := newBoatRig(t, spec), harness.NewSlack(t)
			if spec.Kind == harness.WorkerDeploymentKind {
				r.startWithoutTakeover(slack.Config(), "detector: {grace: 1s}") // So the version is deleted, and made again.
			} else {
				r.start(slack.Config(), "detector: {grace: 1s}")
			}
			r.uninstall()
			r.waitState("running")
			run := r.Temporal.StartRun(harness.RunSpec{Queue: r.v1.Queue()})
			id := r.d.WaitEvent("StrandedExecutionsDetected", "kind", "DeadRouting").Str("incident_id")
			assertAdvice := func(when string, proxy *harness.TemporalProxy) {
				flags := []string{"--address", proxy.Address, "--namespace", r.Temporal.Name}
				for _, printed := range []harness.Result{
					r.Pinwatch("incidents", id),
					harness.Pinwatch(t, append([]string{"scan", "--grace", "1s", "--task-queue", r.v1.Queue()}, flags...)...),
					harness.Pinwatch(t, append([]string{"explain", "--workflow-id", run.WorkflowID}, flags...)...),
				} {
					assert.Contains(t, printed.Stdout, "Install the deployment again", "%s: %v", when, printed)
					assert.NotRegexp(t, sendsWorkToABuild, printed.Stdout, when)
				}
			}

			slack.WaitNotification("New work has no workers", "safe to reinstall")
			assert.Len(t, slack.Posts(), 1, "it is part of the deletion's story")
			harness.Eventually(t, "the advice to be stored", func() bool {
				shown := r.Pinwatch("incidents", id).Stdout
				// An older server may not have created the version again.
				return strings.Contains(shown, "Install the deployment again") && (strings.Contains(shown, "only from a lifeboat") || !r.Temporal.Server().AtLeast("1.31"))
			})
			assertAdvice("while the lifeboat runs", r.proxy)
			assertAdvice("before the deployment is listed again", withoutListedDeployments(t))
			assertAdvice("before the version has its queues again", withoutVersionQueues(t))

			keepPollersListed(r.proxy, r.v1)
			r.Temporal.Complete(r.runs...)
			r.d.WaitEvent("LifeboatRetired")
			assertAdvice("once the lifeboat has retired", r.proxy)
			for _, m := range slack.Messages() {
				assert.NotRegexp(t, sendsWorkToABuild, m.Content())
			}
		})
	}
}

func TestNoMoveIsAdvisedToWorkersThatMayBeDeadOrAreALifeboats(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, harness.TWDSpec{Annotations: map[string]string{"pinwatch.dev/teardown": "skip"}})
	ns := r.Temporal
	v2 := r.twd.RollOut("v2")
	ns.StartPinned(v2, 1)
	r.start("detector: {grace: 1s}")
	r.uninstall()
	r.waitState("running")
	r.d.WaitMetric(1, "pinwatch_lifeboats", "state", "running", "build_id", "v2")

	// The current version polls, but from a lifeboat.
	id := r.d.WaitEvent("LifeboatLaunched", "build_id", "v1").Str("incident_id")
	require.Zero(t, r.Pinwatch("lifeboat", "stop", id).Code)
	ns.WaitNoPollers(r.v1)
	ns.Signal(harness.Nudge, r.runs...)
	var shown harness.Result
	harness.Eventually(t, "a scan to find the runs, and the other version's pollers", func() bool {
		shown = r.Pinwatch("incidents", id, "-o", "json")
		return strings.Contains(shown.Stdout, `"live_build_id": "v2"`) && strings.Contains(shown.Stdout, `"status": "open"`)
	})
	assert.NotRegexp(t, sendsWorkToABuild, shown.Stdout)

	// It is listed, but has not polled for three minutes.
	harness.EditReplies(r.proxy, func(_ harness.Call, reply *workflowservice.DescribeTaskQueueResponse) {
		for _, poller := range reply.GetPollers() {
			poller.LastAccessTime = timestamppb.New(time.Now().Add(-3 * time.Minute))
		}
	})
	scan := harness.Pinwatch(t, "scan", "--grace", "1s", "--address", r.proxy.Address, "--namespace", ns.Name)
	assert.Equal(t, 2, scan.Code, scan)
	assert.NotRegexp(t, sendsWorkToABuild, scan.Stdout)
}

// waitRoutingReads waits until the daemon has asked for the deployment's routing some more times.
func (r *boatRig) waitRoutingReads(n int) {
	reads := harness.Method("DescribeWorkerDeployment")
	r.proxy.WaitCalls(r.proxy.Count(reads)+n, reads)
}

func TestLifeboatDoesNotRetireWhileItsVersionGetsNewWork(t *testing.T) {
	t.Parallel()
	r, slack := newBoatRig(t, harness.TWDSpec{}), harness.NewSlack(t)
	ns := r.Temporal
	r.start(slack.Config())
	r.uninstall()
	r.waitState("running")
	waitTeardownsClosed(t, r.Fixture)
	assertStays := func(why string) {
		t.Helper()
		r.waitRoutingReads(14) // Seven seconds of passes, in which a zero settles.
		require.Len(t, r.d.Events("LifeboatLaunched"), 1, why)
		require.Empty(t, r.d.Events("LifeboatRetired"), why)
		require.Equal(t, []int32{1}, r.replicas(), why)
	}

	ns.SetCurrent(r.v1)
	ns.Complete(r.runs...)
	slack.WaitMessage("cannot retire", "Reinstall the deployment")
	r.d.Restart()
	assertStays("it is current")
	assert.Equal(t, []string{"v1"}, ns.Complete(ns.StartPinned(r.v1, 1)...))

	// The same build is installed again, but its pods cannot start.
	r.twd.Connection.WaitGone()
	r.CreateConnection(harness.ConnectionSpec{Address: r.proxy.Address})
	twd := r.CreateTWD(harness.TWDSpec{})
	broken := twd.CreateChild(harness.ChildSpec{BuildID: "v1", Edit: func(d *appsv1.Deployment) {
		d.Spec.Template.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{
			SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "absent"}},
		}}
	}})
	assertStays("nothing else serves it")
	broken.Delete()

	v2 := twd.AddVersion("v2")
	allow := r.proxy.Deny(harness.Method("DescribeWorkerDeployment"))
	ns.SetCurrent(v2)
	assertStays("the routing cannot be read")
	ns.SetRamping(r.v1, 0)
	allow()
	assertStays("it is ramping")

	ns.SetRamping(harness.Version{Deployment: v2.Deployment}, 0)
	assert.Equal(t, "Drained", r.d.WaitEvent("LifeboatRetired").Str("reason"))
}

func TestLifeboatComesBackIfItsVersionIsMadeCurrentAsItRetires(t *testing.T) {
	t.Parallel()
	for name, moment := range map[string]harness.Match{
		"as it is scaled down": harness.Writes,
		"as it is removed":     harness.Method("delete"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newBoatRig(t, harness.TWDSpec{})
			kube := harness.NewKubeProxy(t, r.Cluster)
			r.d = r.StartDaemonWith(harness.DaemonSpec{Kubeconfig: kube.Kubeconfig, Config: []string{lifeboatOn}})
			r.waitProvisioned(r.d)
			r.uninstall()
			r.waitState("running")
			waitTeardownsClosed(t, r.Fixture)
			kube.Before(harness.First(1, harness.All(moment, harness.Resource("deployments"))), func(harness.Call) { r.Temporal.SetCurrent(r.v1) })

			r.Temporal.Complete(r.runs...)

			harness.Eventually(t, "a second launch", func() bool { return len(r.d.Events("LifeboatLaunched")) == 2 })
			assert.Equal(t, []string{"v1"}, r.Temporal.Complete(r.Temporal.StartPinned(r.v1, 1)...))
		})
	}
}
