package main

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// patience bounds the waits that are longer than the harness allows.
const patience = 20 * time.Minute

func loadAverage() string {
	content, _ := os.ReadFile("/proc/loadavg") // Without it the figures still stand.
	minute, _, _ := strings.Cut(string(content), " ")
	return cmp.Or(minute, "unknown")
}

// mebibytes reads a field of a process's status: VmRSS, or its peak VmHWM. It is 0 once the process has ended.
func mebibytes(p *harness.Process, field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	for line := range strings.Lines(string(status)) {
		if words := strings.Fields(line); len(words) == 3 && words[0] == field+":" {
			kibibytes, _ := strconv.ParseFloat(words[1], 64)
			return kibibytes / 1024
		}
	}
	return 0
}

// peakMemory follows a process to its end. Its resource usage is no use here:
// the peak in it starts from that of the parent.
func peakMemory(p *harness.Process) (peak float64) {
	for ; p.Running(); time.Sleep(time.Millisecond) {
		peak = max(peak, mebibytes(p, "VmHWM"))
	}
	return peak
}

// percentile is by nearest rank.
func percentile[T cmp.Ordered](values []T, p float64) T {
	return slices.Sorted(slices.Values(values))[int(math.Ceil(p/100*float64(len(values))))-1]
}

func timed(f func()) time.Duration {
	started := time.Now()
	f()
	return time.Since(started)
}

func ratio[T int | float64 | time.Duration](a, b T) float64 { return float64(a) / float64(b) }

func ms(d time.Duration) time.Duration { return d.Round(time.Millisecond) }

func (b *bench) must(err error) {
	if err != nil {
		b.Fatalf("%v", err)
	}
}

// await polls slowly, so as not to load what is measured.
func (b *bench) await(what string, cond func() bool) {
	for deadline := time.Now().Add(patience); !cond(); time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			b.Fatalf("waited %s for %s", patience, what)
		}
	}
}

// each calls f for 0 to n-1, width at a time.
func (b *bench) each(n, width int, f func(i int)) {
	var calls sync.WaitGroup
	slots := make(chan struct{}, width)
	for i := 0; i < n && !b.Failed(); i++ {
		slots <- struct{}{}
		calls.Go(func() {
			defer func() { <-slots }()
			f(i)
		})
	}
	if calls.Wait(); b.Failed() {
		b.FailNow()
	}
}

// register makes a version exist, and leaves it with no worker.
func register(ns *harness.Namespace, v harness.Version, current bool) {
	worker := ns.StartWorker(harness.WorkerSpec{Version: v})
	defer worker.Stop()
	if current {
		ns.SetCurrent(v)
	}
}

// pin starts runs that are open and pinned, and need no worker to stay healthy.
func pin(ns *harness.Namespace, v harness.Version, count int) {
	ns.Launch(harness.RunSpec{Version: v, Count: count, Override: true, Dormant: true})
}

// pinnedQuery is how an operator would ask for the open pinned runs.
const pinnedQuery = `ExecutionStatus="Running" AND TemporalWorkflowVersioningBehavior="Pinned"`

func (b *bench) awaitPinned(ns *harness.Namespace, want int) {
	b.await("the runs to be listed", func() bool { return ns.Count(pinnedQuery) == want })
}

// loggedAt returns the time of a log record.
func (b *bench) loggedAt(r harness.Record) time.Time {
	at, err := time.Parse(time.RFC3339Nano, r.Str("time"))
	b.must(err)
	return at
}
