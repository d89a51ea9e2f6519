package main

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const (
	churnLanes = 4
	// heapPerQueue is what a remembered queue adds to the heap's goal, in MiB: 2 KiB, with the record's cached copy
	// and the buffers that carry it, and half as much again for the collector.
	heapPerQueue = 3.0 / 1024
)

// rest is a daemon's state with no work under way.
type rest struct {
	harness.Levels
	connections int
	// heap is the garbage collector's goal, which is in proportion to what was live at its last run.
	heap, resident float64
}

// benchChurn installs and uninstalls TWDs with nothing pinned, and compares the daemon at rest after the first few and at the end.
func benchChurn(b *bench) {
	length := b.duration(30 * time.Minute)
	f := harness.New(b)
	proxy, api, slack := harness.NewTemporalProxy(b, harness.ProxySpec{}), harness.NewKubeProxy(b, f.Cluster), harness.NewSlack(b)
	d := f.StartDaemonWith(harness.DaemonSpec{Kubeconfig: api.Kubeconfig, Config: []string{defaults, slack.Config(), "guard: {enabled: true}"}})
	var twds atomic.Int64
	churn := func(length time.Duration) {
		end := time.Now().Add(length)
		b.each(churnLanes, churnLanes, func(int) {
			for again := true; again; again = time.Now().Before(end) && !b.Failed() {
				d.Churn(fmt.Sprint("preview-", twds.Add(1)), proxy.Address)
				api.Reset()
				proxy.Reset()
			}
		})
	}
	// Go collects garbage at least every two minutes, and hands the memory back after that.
	quiet := max(b.duration(150*time.Second), time.Minute)
	measure := func() (r rest) {
		time.Sleep(quiet)
		r.Levels = d.Levels()
		for range 10 {
			time.Sleep(500 * time.Millisecond)
			r.Levels = r.Lowest(d.Levels())
		}
		toTemporal, _ := proxy.Connections()
		toKubernetes, _ := api.Connections()
		heap, _ := d.Metric("go_memstats_next_gc_bytes")
		r.connections, r.heap, r.resident = toTemporal+toKubernetes, heap/(1<<20), mebibytes(d.Process(), "VmRSS")
		return r
	}

	churn(0) // The starting level is that of a daemon which has met its target.
	before := measure()
	churn(length)
	after := measure()

	b.note("%d TWDs came and went in %s", twds.Load()-churnLanes, length)
	for _, level := range []struct {
		name          string
		before, after int
	}{
		{"goroutines", before.Goroutines, after.Goroutines},
		{"connections", before.connections, after.connections},
		{"open files", before.Files, after.Files},
		{"metric series", before.Series, after.Series},
		{"ledger records and templates", before.Records, after.Records},
		{"Slack calls", 0, slack.Count()},
	} {
		b.target(level.after <= level.before, "%s: %d before, %d after", level.name, level.before, level.after)
	}
	// A deleted deployment's queues are remembered on purpose, so that scans still look at them.
	queues := 0
	for _, record := range f.Ledger() {
		queues += strings.Count(record.Data["record.json"], `"since"`)
	}
	kept := heapPerQueue * float64(queues)
	b.target(after.heap <= 1.2*before.heap+kept, "heap goal: %.1f MiB before, %.1f MiB after (within 20 %%, and %.1f MiB for %d remembered queues)",
		before.heap, after.heap, kept, queues)
	b.target(ratio(after.resident, before.resident) <= 1.2, "resident: %.1f MiB before, %.1f MiB after (within 20 %%)", before.resident, after.resident)
}
