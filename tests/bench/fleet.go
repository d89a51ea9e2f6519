package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const twdsPerNamespace = 100

// benchFleet grows one cluster. At each size a daemon meets the TWDs that are
// new to it, and then a second one starts on what the first has stored.
func benchFleet(b *bench) {
	cluster := harness.NewCluster(b, harness.AllKinds...)
	home := harness.New(b, harness.WithCluster(cluster))
	api := harness.NewKubeProxy(b, cluster)
	d := home.NewDaemon(harness.DaemonSpec{Kubeconfig: api.Kubeconfig, Config: []string{defaults, "{kubernetes: null, guard: {enabled: true}}"}})
	idle := max(b.duration(150*time.Second), 10*time.Second)

	sizes, peaks, made := []int{b.size(500), b.size(5_000)}, []float64{0, 0}, 0
	for i, size := range sizes {
		for made < size {
			batch := min(twdsPerNamespace, size-made)
			b.addTenant(home, batch)
			made += batch
		}
		// Each TWD has a record and a template, and the target a record.
		stored := func(c harness.Call) bool { return c.Method == "create" && harness.Resource("configmaps", "secrets")(c) }
		want := 2*size + 1
		if i > 0 {
			want = 2 * (size - sizes[i-1])
		}
		api.Reset()
		took := timed(func() {
			d.Start()
			b.await("the daemon to store every TWD", func() bool { return api.Count(stored) >= want })
		})
		time.Sleep(10 * time.Second)
		first := mebibytes(d.Process(), "VmHWM")
		d.Stop()

		api.Reset()
		ready := timed(d.Start)
		time.Sleep(idle)
		resident, second := mebibytes(d.Process(), "VmRSS"), mebibytes(d.Process(), "VmHWM")
		cpu, _ := d.Metric("process_cpu_seconds_total")
		leases, writes := api.Count(harness.Writes, harness.Resource("leases")), api.Calls(harness.Writes, harness.Not(harness.Resource("leases")))
		d.Stop()

		peaks[i] = max(first, second)
		b.target(peaks[i] < 100, "%d TWDs: peak %.1f MiB at first sight, %.1f MiB after a restart, then %.1f MiB resident (under 100)", size, first, second, resident)
		b.note("all stored in %s; ready %s after a restart; %.1f s of CPU for that and the idle time; load average %s", took.Round(time.Second), ms(ready), cpu, loadAverage())
		b.target(len(writes) == 0 && leases > 0, "a restart and %s idle: %d API writes, besides %d to the Lease (none)", idle, len(writes), leases)
		for _, write := range writes[:min(len(writes), 5)] {
			b.note("%s %s", write.Method, write.Path)
		}
	}
	growth := ratio(sizes[1], sizes[0])
	b.target(ratio(peaks[1], peaks[0]) <= growth, "%.0f times the TWDs take %.2f times the memory (no more than %.0f)", growth, ratio(peaks[1], peaks[0]), growth)
}

// addTenant adds a namespace of TWDs, each with one child Deployment.
func (b *bench) addTenant(home *harness.Fixture, twds int) {
	f := harness.New(b, harness.WithCluster(home.Cluster), harness.WithTemporal(home.Temporal), harness.WithStateNamespace(home.StateNamespace))
	f.CreateConnection(harness.ConnectionSpec{})
	var settings []corev1.EnvVar
	for i := range 30 {
		settings = append(settings, corev1.EnvVar{Name: fmt.Sprint("APPLICATION_SETTING_", i), Value: strings.Repeat("value-", 8)})
	}
	// kubectl apply keeps a second copy of the TWD in this annotation.
	applied, err := json.Marshal(settings)
	b.must(err)
	b.each(twds, 4, func(i int) {
		twd := f.CreateTWD(harness.TWDSpec{
			Name: fmt.Sprint("worker-", i), Annotations: map[string]string{corev1.LastAppliedConfigAnnotation: string(applied)},
		})
		twd.CreateChild(harness.ChildSpec{BuildID: "v1", Edit: func(d *appsv1.Deployment) {
			worker := &d.Spec.Template.Spec.Containers[0]
			worker.Env = append(worker.Env, settings...)
		}})
	})
}
