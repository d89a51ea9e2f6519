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
// On the WorkloadCluster it is RunKubelet.
func (f *Fixture) RunPods() {
	if f.Cluster.workloads {
		f.RunKubelet()
		return
	}
	f.pods.Do(func() { f.inBackground(f.runPods) })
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
		env := map[string]string{}
		for _, v := range d.Spec.Template.Spec.Containers[0].Env {
			env[v.Name] = v.Value
		}
		workers[d.UID] = f.startPod(d.Name, env)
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

// startPod runs nothing for a pod that is not a worker.
func (f *Fixture) startPod(name string, env map[string]string) *Worker {
	idle := &Worker{stop: func() {}}
	if env[envQueue] == "" {
		return idle
	}
	var w *Worker
	version := Version{env[envDeploymentName], env[envBuildID]}
	n, err := findNamespace(env[envNamespace])
	if err == nil {
		w, err = n.startWorker(WorkerSpec{
			Version: version, Queue: env[envQueue], ActivityQueue: env[envActivityQueue], Incompatible: env[DefinitionVariable] == ChangedDefinition,
		})
	}
	if err == nil && env[OwnQueueVariable] != "" {
		shared := w
		var own *Worker
		own, err = n.startWorker(WorkerSpec{Version: version, Queue: name, NoWorkflows: true})
		w = &Worker{stop: func() { shared.Stop(); own.Stop() }}
	}
	if err != nil {
		f.t.Errorf("run the pod of %s: %v", name, err)
		return idle
	}
	return w
}

func findNamespace(name string) (*Namespace, error) {
	n, ok := namespaces.Load(name)
	if !ok {
		return nil, fmt.Errorf("no test has made the Temporal namespace %q", name)
	}
	return n.(*Namespace), nil
}
