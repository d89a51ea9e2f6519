/*
Package harness runs pinwatch against real servers on loopback, for the black-box tests, the demo
and the benchmarks. A test binary calls it through [Main], and a plain program through [Run].
Helpers fail the test themselves, and whatever they start is stopped for you.

A complete test:

	func TestTeardownProceedsWhenCountFails(t *testing.T) {
		t.Parallel()
		f := harness.New(t)
		proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
		slack := harness.NewSlack(t)
		f.CreateConnection(harness.ConnectionSpec{Address: proxy.Address})
		twd := f.Deploy(harness.TWDSpec{}, "v1") // TWD, child Deployment, worker; v1 is current
		f.Temporal.StartPinned(twd.Version("v1"), 2)
		d := f.StartDaemon(slack.Config(), "teardown: {holdTimeout: 1m}")
		twd.WaitHeld()

		proxy.Deny(harness.Method("CountWorkflowExecutions"))
		twd.Uninstall()

		line := d.WaitEvent("PinnedExecutionCheckFailed", "build_id", "v1")
		assert.Contains(t, line.Str("error"), "unauthorized")
		twd.WaitGone()
		f.Temporal.WaitDeploymentGone(twd.Deployment)
	}

A WorkerDeployment with a ClusterConnection, which the controller tears down:

	f.RunController(harness.ChildrenFirst)
	wd := f.Deploy(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, ObjectRef: harness.ClusterConnectionKind}, "v1")
	wd.Delete()
	wd.WaitGone()

A test that needs Pods runs on a second cluster, with Kubernetes' own Deployment, ReplicaSet, ServiceAccount
and quota controllers. There a Pod has a worker only once all that it refers to exists:

	f := harness.New(t, harness.WithWorkloads())
	kubelet := f.RunKubelet()
	refs := f.CreatePodRefs("crawler") // a Secret, a ConfigMap and a ServiceAccount
	twd := f.Deploy(harness.TWDSpec{Refs: refs}, "v1")
	unmute := kubelet.Mute(harness.OtherPod) // any Pod but a child's is Ready, and does not poll
	f.DeletePodRefs(refs)
	twd.Uninstall()
	assert.Equal(t, harness.Password, kubelet.WaitStart(harness.OtherPod).Env[harness.PasswordVariable])
	unmute()

A test of a command that needs no Kubernetes starts no cluster:

	ns := harness.NewNamespace(t)
	ns.Strand(harness.Version{Deployment: "prod/crawler", BuildID: "v1"}, 6)
	result := ns.Pinwatch("scan", "-o", "json")
	assert.Equal(t, 2, result.Code, result)

A test's pinwatch is linked with short waits, such as a settling time of two seconds. One that depends on
the real ones starts with [RealWaits]. The demo, the benchmarks and the tests on a stack always have those.

# The parts

  - [Namespace]: workers, routing and runs in Temporal.
  - [Server] and [Index]: what a test runs on, a server with chosen settings, and faults in OpenSearch.
  - [Fixture], [TWD] and [Object]: Kubernetes objects, and the workers that stand in for their pods.
  - [Controller]: the worker controller's finalizers, and either of its two deletions.
  - [Cluster]: the shared one, the [WorkloadCluster], or a private one with chosen CRDs.
  - [Kubelet] and [PodRefs]: real Pods, and the objects that they cannot start without.
  - [Release] and [WorkerChart]: pinwatch's Helm chart, and a team's.
  - [Command] and [Daemon]: the binary, its log and its metrics.
  - [Registry] and Container: an OCI registry, and on Linux an image that was pulled from it.
  - [TemporalProxy], [KubeProxy], [Slack] and [OTLP]: all four record calls (Calls, Count, WaitCalls),
    take hooks (Fail, Deny, Throttle, Hang, Before, Drop, DropReply, Intercept) chosen by a [Match],
    and have network faults (Down, Up, BlackHole).

# Variables

	PINWATCH_TEST_BINARY  a pinwatch to test, in place of both fresh builds
	PINWATCH_TEST_RACE    if set, pinwatch is built with the race detector, and any report fails its test
	PINWATCH_TEST_CRDS    a folder with the controller's CRDs under v1.5.2/, v1.8.1/ and v1.14/, in place of small ones
	PINWATCH_TEST_STACK   1.32-opensearch, 1.32-postgresql or 1.29-postgresql, in place of the dev server
	PINWATCH_TEST_SETTINGS  more dynamic config for every Temporal server, as key=value with spaces between
	PINWATCH_TEST_CACHE   where servers are installed, in place of the user's cache folder
	PINWATCH_TEST_PINNED  if set, the pinned servers and tools are used even if others are on PATH
	PINWATCH_TEST_LOGS    if set, the daemon's output is shown for tests that pass too
*/
package harness
