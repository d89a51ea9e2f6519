package harness

import (
	"context"
	"fmt"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// RunPods stands in for the kubelet until the test ends. Each Deployment in the fixture's namespace,
// whoever made it, has one real worker while it exists with more than zero replicas. The worker takes
// its version and queues from the pod template's variables, but always dials the server directly.
func (f *Fixture) RunPods() {
	f.pods.Do(func() {
		ctx, cancel := context.WithCancel(context.Background())
		var wg sync.WaitGroup
		wg.Go(func() { f.runPods(ctx) })
		f.t.Cleanup(func() {
			cancel()
			wg.Wait()
		})
	})
}

func (f *Fixture) runPods(ctx context.Context) {
	workers := map[types.UID]*Worker{}
	defer f.syncPods(workers, nil)
	deployments := f.Cluster.Client.AppsV1().Deployments(f.Namespace)
	// List, then wait for any change. An error only means that the test is over or that the next round must try again.
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		list, err := deployments.List(ctx, metav1.ListOptions{})
		if err != nil {
			continue
		}
		f.syncPods(workers, list.Items)
		if changes, err := deployments.Watch(ctx, metav1.ListOptions{ResourceVersion: list.ResourceVersion}); err == nil {
			<-changes.ResultChan()
			changes.Stop()
		}
	}
}

func (f *Fixture) syncPods(workers map[types.UID]*Worker, deployments []appsv1.Deployment) {
	wanted := map[types.UID]bool{}
	for _, d := range deployments {
		wanted[d.UID] = *d.Spec.Replicas > 0
		if !wanted[d.UID] || workers[d.UID] != nil {
			continue
		}
		w, err := startPod(d)
		if err != nil {
			f.t.Errorf("run the pod of %s: %v", d.Name, err)
			w = &Worker{stop: func() {}}
		}
		workers[d.UID] = w
	}
	var stopping sync.WaitGroup
	for uid, w := range workers {
		if !wanted[uid] {
			delete(workers, uid)
			stopping.Go(w.Stop)
		}
	}
	stopping.Wait()
}

// startPod runs nothing for a Deployment that is not a worker.
func startPod(d appsv1.Deployment) (*Worker, error) {
	env := map[string]string{}
	for _, v := range d.Spec.Template.Spec.Containers[0].Env {
		env[v.Name] = v.Value
	}
	if env[envQueue] == "" {
		return &Worker{stop: func() {}}, nil
	}
	n, err := findNamespace(env[envNamespace])
	if err != nil {
		return nil, err
	}
	return n.startWorker(WorkerSpec{
		Version: Version{env[envDeploymentName], env[envBuildID]}, Queue: env[envQueue], ActivityQueue: env[envActivityQueue],
	})
}

func findNamespace(name string) (*Namespace, error) {
	n, ok := namespaces.Load(name)
	if !ok {
		return nil, fmt.Errorf("no test has made the Temporal namespace %q", name)
	}
	return n.(*Namespace), nil
}
