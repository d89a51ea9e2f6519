package main

import (
	"fmt"
	"slices"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const (
	lifeboatOn    = "lifeboat: {enabled: true}"
	lifeboatLabel = "pinwatch.dev/lifeboat"
	cachedObjects = "pinwatch_lifeboat_cached_objects"
	// podStartUp is how long a started Pod takes to poll. The harness's workers need no time of their own.
	podStartUp = 3 * time.Second
)

func benchLifeboat(b *bench) {
	b.launches()
	b.handovers()
}

// launches lets one Terminating object go at a time, in turn under a daemon and by hand.
// The cluster makes no Pods, which would only add noise.
func (b *bench) launches() {
	samples := b.size(40)
	watched := harness.New(b)
	byHand := harness.New(b, harness.WithTemporal(watched.Temporal))
	deploy := func(f *harness.Fixture, i int) *harness.TWD {
		name := fmt.Sprint("worker-", i)
		twd := f.Deploy(harness.TWDSpec{
			Kind: harness.WorkerDeploymentKind, Name: name, Refs: f.CreatePodRefs(name), Finalizers: []string{harness.ControllerFinalizer},
			Annotations: map[string]string{"pinwatch.dev/teardown": "skip"}, // No takeover, so that the benchmark decides when it goes.
		})
		// An account with a cloud identity is waited for on purpose.
		f.Object(harness.ServiceAccountKind, name).Patch(`{"metadata": {"annotations": null}}`)
		twd.CreateChild(harness.ChildSpec{BuildID: "v1"})
		return twd
	}
	twds := make([]*harness.TWD, samples)
	watched.CreateConnection(harness.ConnectionSpec{Kind: harness.ConnectionKind})
	b.each(samples, 4, func(i int) {
		twds[i] = deploy(watched, i)
		register(watched.Temporal, twds[i].Version("v1"), true)
		pin(watched.Temporal, twds[i].Version("v1"), 1)
	})
	b.awaitPinned(watched.Temporal, samples)
	watched.Temporal.WaitNoPollers(twds[samples-1].Version("v1"))
	d := watched.StartDaemon(defaults, lifeboatOn)
	defer d.Stop()
	d.WaitMetric(float64(3*samples), cachedObjects)

	var daemon, bare []time.Duration
	for i, twd := range twds {
		uninstall(watched, twd)
		twd.Child("v1").Delete()
		d.WaitEvent("LifeboatPrepared", "deployment", twd.Deployment)
		daemon = append(daemon, b.timeLaunch(watched, twd, func() {}))
		d.WaitEvent("LifeboatLaunched", "deployment", twd.Deployment)
		bare = append(bare, b.launchByHand(byHand, deploy(byHand, i)))
	}
	for _, p := range []float64{50, 90} {
		got, base := percentile(daemon, p), percentile(bare, p)
		b.target(ratio(got, base) <= 3, "from the object's going to the scale-up, p%g of %d: %s, bare calls %s: %.2f times (at most 3)",
			p, samples, got.Round(100*time.Microsecond), base.Round(100*time.Microsecond), ratio(got, base))
	}
}

// uninstall deletes a TWD, and what CreatePodRefs made under its name.
func uninstall(f *harness.Fixture, twd *harness.TWD) {
	f.DeletePodRefs(harness.PodRefs{Secret: twd.Name, ConfigMap: twd.Name, ServiceAccount: twd.Name})
	twd.Delete()
}

// timeLaunch lets the Terminating object go, and times from when a watch shows that until another shows
// the scale-up. Whoever launches must learn of it by a watch too, so launch is called at the first.
func (b *bench) timeLaunch(f *harness.Fixture, twd *harness.TWD, launch func()) time.Duration {
	named := func(name string) metav1.ListOptions {
		return metav1.ListOptions{FieldSelector: "metadata.name=" + name, ResourceVersion: "0"}
	}
	objects, err := f.Cluster.Dynamic.Resource(twd.Kind.GVR).Namespace(f.Namespace).Watch(harness.Context(), named(twd.Name))
	b.must(err)
	deployments, err := f.Cluster.Client.AppsV1().Deployments(f.Namespace).Watch(harness.Context(), named(twd.Child("v1").Name+"-lifeboat"))
	b.must(err)
	gone := arrival(objects, func(e watch.Event) bool { return e.Type == watch.Deleted })
	scaled := arrival(deployments, func(e watch.Event) bool {
		d, ok := e.Object.(*appsv1.Deployment)
		return ok && *d.Spec.Replicas > 0
	})
	time.Sleep(settleTime / 2)

	var took time.Duration
	b.each(2, 2, func(i int) {
		if i == 0 {
			twd.RemoveFinalizer(harness.ControllerFinalizer)
			return
		}
		from := <-gone
		launch()
		to := <-scaled
		if from.IsZero() || !to.After(from) {
			b.Fatalf("the lifeboat of %s did not launch after the object went", twd)
		}
		took = to.Sub(from)
	})
	return took
}

// arrival gives the time of the first wanted event, or the zero time if the watch ends without one.
func arrival(w watch.Interface, wanted func(watch.Event) bool) <-chan time.Time {
	at := make(chan time.Time, 1)
	go func() {
		defer close(at)
		defer w.Stop()
		for e := range w.ResultChan() {
			if wanted(e) {
				at <- time.Now()
				return
			}
		}
	}()
	return at
}

// launchByHand makes the calls that a launch needs, and keeps no record.
func (b *bench) launchByHand(f *harness.Fixture, twd *harness.TWD) time.Duration {
	ctx, core, deployments := harness.Context(), f.Cluster.Client.CoreV1(), f.Cluster.Client.AppsV1().Deployments(f.Namespace)
	check := func(_ any, err error) { b.must(err) }
	child, err := deployments.Get(ctx, twd.Child("v1").Name, metav1.GetOptions{})
	b.must(err)
	child.Spec.Replicas = new(int32(0))
	standby := metav1.ObjectMeta{Name: child.Name + "-lifeboat", Labels: map[string]string{lifeboatLabel: twd.Name}}
	check(deployments.Create(ctx, &appsv1.Deployment{ObjectMeta: standby, Spec: child.Spec}, metav1.CreateOptions{}))
	uninstall(f, twd)
	twd.Child("v1").Delete()

	return b.timeLaunch(f, twd, func() {
		check(core.Namespaces().Get(ctx, f.Namespace, metav1.GetOptions{}))
		check(deployments.List(ctx, metav1.ListOptions{LabelSelector: lifeboatLabel + "=" + twd.Name}))
		if _, err := core.ServiceAccounts(f.Namespace).Get(ctx, twd.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			b.Fatalf("the ServiceAccount should be gone: %v", err)
		}
		check(core.ServiceAccounts(f.Namespace).Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: twd.Name}}, metav1.CreateOptions{}))
		check(deployments.UpdateScale(ctx, standby.Name, &autoscalingv1.Scale{
			ObjectMeta: metav1.ObjectMeta{Name: standby.Name}, Spec: autoscalingv1.ScaleSpec{Replicas: 1},
		}, metav1.UpdateOptions{}))
	})
}

// handovers uninstalls under pinwatch's own teardown, while a run loops on a one-second timer.
func (b *bench) handovers() {
	var missed, startUps []time.Duration
	for range b.size(5) {
		miss, startUp := b.handOver()
		missed, startUps = append(missed, miss), append(startUps, startUp)
	}
	got, base := percentile(missed, 50), percentile(startUps, 50)
	b.target(got <= base, "pinwatch's own teardown, p50 of %d: a 1 s timer loop is held up for %s; a worker starts in %s (no longer than that)", len(missed), ms(got), ms(base))
	b.note("the longest were %s and %s; each Pod takes %s to poll", ms(slices.Max(missed)), ms(slices.Max(startUps)), podStartUp)
}

// handOver returns the longest that a run waited for a worker: through an uninstall, and when a Deployment was scaled up for it.
func (b *bench) handOver() (miss, startUp time.Duration) {
	f := harness.New(b, harness.WithWorkloads())
	ns, kubelet := f.Temporal, f.RunKubelet()
	twd := f.Deploy(harness.TWDSpec{Refs: f.CreatePodRefs("crawler")}, "v1")
	startSlowly := func(pods harness.PodMatch, cause func()) {
		unmute, earlier := kubelet.Mute(pods), len(kubelet.Starts(pods))
		defer unmute()
		cause()
		harness.Eventually(b, "a Pod to start", func() bool { return len(kubelet.Starts(pods)) > earlier })
		time.Sleep(time.Until(kubelet.Starts(pods)[earlier].At.Add(podStartUp)))
	}

	waiting := ns.StartRun(harness.RunSpec{Version: twd.Version("v1")})
	twd.Child("v1").Patch(`{"spec": {"replicas": 0}}`)
	b.await("the Pod to go", func() bool { return len(kubelet.Pods(harness.ChildPod)) == 0 })
	startSlowly(harness.ChildPod, func() {
		ns.Signal(harness.Finish, waiting)
		twd.Child("v1").Patch(`{"spec": {"replicas": 1}}`)
	})
	ns.Await(waiting)

	d := f.StartDaemon(defaults, lifeboatOn)
	defer d.Stop()
	twd.WaitHeld()
	d.WaitMetric(3, cachedObjects)
	looping := ns.StartRun(harness.RunSpec{Version: twd.Version("v1"), Steps: []harness.Step{harness.SleepUntilNewWorker, harness.Finish}})
	startSlowly(harness.OtherPod, func() { uninstall(f, twd) })
	ns.Await(looping)
	twd.WaitGone()
	return b.longestWait(ns, looping), b.longestWait(ns, waiting)
}

// longestWait is from a workflow task's scheduling to the next completion of one, so a lost task counts in full.
func (b *bench) longestWait(ns *harness.Namespace, run harness.Execution) (longest time.Duration) {
	var since time.Time
	for history := ns.Client.GetWorkflowHistory(harness.Context(), run.WorkflowID, run.RunID, false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); history.HasNext(); {
		e, err := history.Next()
		b.must(err)
		switch at := e.GetEventTime().AsTime(); {
		case e.GetEventType() == enumspb.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED && since.IsZero():
			since = at
		case e.GetEventType() == enumspb.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
			longest, since = max(longest, at.Sub(since)), time.Time{}
		}
	}
	return longest
}
