package harness

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// kubeletRetry is how soon a pod that could not start is tried again.
const kubeletRetry = 200 * time.Millisecond

// Kubelet stands in for the kubelet in a fixture's namespace. A Pod gets a real worker, and becomes Ready,
// once all that it refers to exists; until then it waits with CreateContainerConfigError, whatever is missing.
// A worker outlives the objects that it started with, and stops when its Pod goes. It takes its version
// and queues from the first container's variables, but always dials the server directly.
type Kubelet struct {
	f    *Fixture
	wake chan struct{}

	mu    sync.Mutex
	muted map[*PodMatch]bool
	// unpullable chooses the Pods whose image cannot be pulled. It may be nil.
	unpullable PodMatch
	starts     []PodStart
	// unstopped are the Pods that have started, until their workers have stopped for good.
	unstopped map[types.UID]*corev1.Pod
}

// PodMatch chooses Pods.
type PodMatch func(*corev1.Pod) bool

// AnyPod chooses every Pod.
func AnyPod(*corev1.Pod) bool { return true }

// ChildPod chooses the Pods of the worker controller's Deployments.
func ChildPod(pod *corev1.Pod) bool { return pod.Labels["temporal.io/deployment-name"] != "" }

// OtherPod chooses the Pods that ChildPod does not, such as a lifeboat's.
func OtherPod(pod *corev1.Pod) bool { return !ChildPod(pod) }

// PodStart is what a Pod was given when it started.
type PodStart struct {
	Pod            *corev1.Pod
	At             time.Time
	Env            map[string]string // of the first container
	Files          map[string]string // from Secrets and ConfigMaps, by volume name and path: "settings/app.yaml"
	ServiceAccount *corev1.ServiceAccount
}

// runningPod has no worker while it is muted.
type runningPod struct {
	env    map[string]string
	worker *Worker
}

// RunKubelet returns the fixture's Kubelet, which runs from the first call until the test ends.
// The fixture must be on the WorkloadCluster.
func (f *Fixture) RunKubelet() *Kubelet {
	f.t.Helper()
	if !f.Cluster.workloads {
		f.t.Fatalf("this cluster makes no Pods: use harness.New(t, harness.WithWorkloads())")
	}
	f.pods.Do(func() {
		f.kubelet = &Kubelet{f: f, wake: make(chan struct{}, 1), muted: map[*PodMatch]bool{}, unstopped: map[types.UID]*corev1.Pod{}}
		f.inBackground(f.kubelet.run)
	})
	return f.kubelet
}

// Mute keeps the chosen Pods from polling until undo is called, though they start and are Ready.
// A worker that already polls is stopped, a moment after the call.
func (k *Kubelet) Mute(match PodMatch) (undo func()) {
	edit := func(change func()) {
		k.mu.Lock()
		defer k.mu.Unlock()
		change()
		select {
		case k.wake <- struct{}{}:
		default:
		}
	}
	edit(func() { k.muted[&match] = true })
	return func() { edit(func() { delete(k.muted, &match) }) }
}

// FailPulls keeps the chosen Pods that have yet to start waiting with ImagePullBackOff. nil ends that.
func (k *Kubelet) FailPulls(match PodMatch) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.unpullable = match
}

func (k *Kubelet) canPull(pod *corev1.Pod) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.unpullable == nil || !k.unpullable(pod)
}

// Digest is that which every image is said to have.
const Digest = "sha256:7d865e959b2466918c9863afca942d0fb89d7c9ac0c99bafc3749504ded97730"

func (k *Kubelet) isMuted(pod *corev1.Pod) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Keys(k.muted)), func(match *PodMatch) bool { return (*match)(pod) })
}

// Starts returns the chosen Pods that have ever started, in order.
func (k *Kubelet) Starts(match PodMatch) []PodStart {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(k.starts), func(s PodStart) bool { return !match(s.Pod) })
}

// WaitStart waits until a chosen Pod has started, and returns the first.
func (k *Kubelet) WaitStart(match PodMatch) PodStart {
	k.f.t.Helper()
	Eventually(k.f.t, "a Pod to start", func() bool { return len(k.Starts(match)) > 0 })
	return k.Starts(match)[0]
}

// Pods returns the chosen Pods that exist now. The API server drops a Pod with no node at once,
// where a kubelet would keep it until its worker has stopped, so such a Pod is among them.
func (k *Kubelet) Pods(match PodMatch) []corev1.Pod {
	k.f.t.Helper()
	list, err := k.f.Cluster.Client.CoreV1().Pods(k.f.Namespace).List(Context(), metav1.ListOptions{})
	must(k.f.t, err, "list Pods")
	k.mu.Lock()
	defer k.mu.Unlock()
	for uid, pod := range k.unstopped {
		if !slices.ContainsFunc(list.Items, func(listed corev1.Pod) bool { return listed.UID == uid }) {
			list.Items = append(list.Items, *pod)
		}
	}
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return !match(&pod) })
}

// run lists the Pods after any change. An error only means that the test is over or that the next round must try again.
func (k *Kubelet) run(ctx context.Context) {
	running := map[types.UID]*runningPod{}
	defer k.sync(ctx, running, nil)
	pods := k.f.Cluster.Client.CoreV1().Pods(k.f.Namespace)
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		list, err := pods.List(ctx, metav1.ListOptions{})
		if err != nil {
			continue
		}
		var again <-chan time.Time
		if !k.sync(ctx, running, list.Items) {
			again = time.After(kubeletRetry)
		}
		if changes, err := pods.Watch(ctx, metav1.ListOptions{ResourceVersion: list.ResourceVersion}); err == nil {
			select {
			case <-changes.ResultChan():
			case <-k.wake:
			case <-again:
			}
			changes.Stop()
		}
	}
}

// sync reports whether every Pod runs and is Ready.
func (k *Kubelet) sync(ctx context.Context, running map[types.UID]*runningPod, pods []corev1.Pod) (settled bool) {
	settled = true
	gone := maps.Clone(running)
	var stopping sync.WaitGroup
	defer stopping.Wait()
	for i := range pods {
		pod := &pods[i]
		if pod.DeletionTimestamp != nil {
			continue
		}
		delete(gone, pod.UID)
		if running[pod.UID] == nil && !k.canPull(pod) {
			settled = false
			_ = k.setStatus(ctx, pod, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}})
			continue
		}
		if running[pod.UID] == nil {
			start, err := k.configure(ctx, pod)
			if err != nil {
				settled = false
				if apierrors.IsNotFound(err) || errors.Is(err, errNoKey) {
					_ = k.setStatus(ctx, pod, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CreateContainerConfigError", Message: err.Error()}})
				}
				continue
			}
			running[pod.UID] = &runningPod{env: start.Env}
			k.mu.Lock()
			k.starts, k.unstopped[pod.UID] = append(k.starts, start), pod
			k.mu.Unlock()
		}
		switch r, muted := running[pod.UID], k.isMuted(pod); {
		case r.worker == nil && !muted:
			r.worker = k.f.startPod(pod.Name, r.env)
		case r.worker != nil && muted:
			stopping.Go(r.worker.Stop)
			r.worker = nil
		}
		if pod.Status.Phase != corev1.PodRunning {
			err := k.setStatus(ctx, pod, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}})
			settled = settled && err == nil
		}
	}
	for uid, r := range gone {
		delete(running, uid)
		stopping.Go(func() {
			if r.worker != nil {
				r.worker.Stop()
			}
			k.mu.Lock()
			defer k.mu.Unlock()
			delete(k.unstopped, uid)
		})
	}
	return settled
}

// setStatus puts every container in one state, and writes nothing if they already wait for the same cause.
func (k *Kubelet) setStatus(ctx context.Context, pod *corev1.Pod, state corev1.ContainerState) error {
	ready := state.Running != nil
	if old := pod.Status.ContainerStatuses; !ready && len(old) > 0 && old[0].State.Waiting != nil && *old[0].State.Waiting == *state.Waiting {
		return nil
	}
	phase, condition := corev1.PodPending, corev1.ConditionFalse
	if ready {
		phase, condition = corev1.PodRunning, corev1.ConditionTrue
	}
	pod = pod.DeepCopy()
	pod.Status.Phase, pod.Status.ContainerStatuses = phase, nil
	pod.Status.Conditions = []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: pod.CreationTimestamp},
		{Type: corev1.PodReady, Status: condition, LastTransitionTime: metav1.Now()},
	}
	for _, c := range pod.Spec.Containers {
		repository, _, _ := strings.Cut(c.Image, ":")
		status := corev1.ContainerStatus{Name: c.Name, Image: c.Image, ImageID: repository + "@" + Digest, Ready: ready, State: state}
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, status)
	}
	_, err := k.f.Cluster.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}
