package main

import (
	"fmt"
	"slices"
	"time"

	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// benchPollers keeps a worker polling after its TWD is deleted, as a real
// server believes a stopped one does for five minutes.
func benchPollers(b *bench) {
	wait := b.duration(5 * time.Minute)
	f := harness.New(b)
	proxy := harness.NewTemporalProxy(b, harness.ProxySpec{})
	f.CreateConnection(harness.ConnectionSpec{Address: proxy.Address})
	twd := f.CreateTWD(harness.TWDSpec{})
	v := twd.Version("v1")
	worker := f.Temporal.StartCurrent(v)
	f.Temporal.StartPinned(v, fewStranded)
	// No scan or inventory is due during the wait, so every call is the teardown's.
	d := f.StartDaemon(defaults, `{detector: {schedule: "@every 24h"}, inventory: {enabled: false}}`)
	twd.WaitHeld()
	d.WaitMetric(0, "pinwatch_target_stranded_executions")

	proxy.Reset()
	twd.Delete()
	baseline := 0
	for end := time.Now().Add(wait); time.Now().Before(end); time.Sleep(10 * time.Second) {
		f.Temporal.Count(pinnedQuery)
		_, err := f.Temporal.Service.ListWorkflowExecutions(harness.Context(), &workflowservice.ListWorkflowExecutionsRequest{
			Namespace: f.Temporal.Name, Query: pinnedQuery,
		})
		b.must(err)
		baseline += 2
	}
	worker.Stop()
	completed := b.loggedAt(d.WaitEvent("TeardownCompleted"))
	calls, byMethod := 0, map[string]int{}
	for _, c := range proxy.Calls(harness.Visibility, func(c harness.Call) bool { return c.Time.Before(completed) }) {
		calls++
		byMethod[c.Method]++
	}
	b.target(4*calls <= baseline, "waiting %s: %d visibility calls, against %d for a count and a listing every 10 s: %.2f (at most 0.25)",
		wait, calls, baseline, ratio(calls, baseline))
	b.note("by method: %v", byMethod)
}

// serverLimits are what a Temporal server allows a namespace by default, in calls a second.
var serverLimits = []struct {
	name  string
	calls harness.Match
	limit float64
}{
	{"visibility calls", harness.Visibility, 10},
	{"deployment reads", harness.Method("DescribeWorkerDeployment", "DescribeWorkerDeploymentVersion"), 50},
	{"deployment writes", harness.Writes, 10},
}

// benchMass deletes many TWDs together, first alone and then beside some on a target that never answers.
// The rate limit sets the time: each TWD takes four writes, at five a second.
// The server must count draining versions at its default pace. At the tests' 5 s, hundreds of them saturate it.
func benchMass(b *bench) {
	count, unreachable := b.size(200), b.size(20)
	alone := b.deleteAtOnce(count, 0)
	beside := b.deleteAtOnce(count, unreachable)
	b.target(ratio(beside, alone) <= 1.1, "beside %d TWDs on a target that hangs: %.2f times as long (at most 1.1)", unreachable, ratio(beside, alone))
}

// deleteAtOnce returns how long the teardowns on the working target took.
func (b *bench) deleteAtOnce(count, unreachable int) time.Duration {
	f := harness.New(b)
	proxy, hung := harness.NewTemporalProxy(b, harness.ProxySpec{}), harness.NewTemporalProxy(b, harness.ProxySpec{})
	hung.Hang(harness.Any)
	f.CreateConnection(harness.ConnectionSpec{Address: proxy.Address})
	f.CreateConnection(harness.ConnectionSpec{Name: "hung", Address: hung.Address})
	twds := make([]*harness.TWD, unreachable+count)
	b.each(len(twds), 4, func(i int) {
		spec := harness.TWDSpec{Name: fmt.Sprint("worker-", i)}
		if i < unreachable {
			spec.Connection, spec.TemporalNamespace = "hung", "another"
		}
		twds[i] = f.CreateTWD(spec)
		twds[i].CreateChild(harness.ChildSpec{BuildID: "v1"})
		if i >= unreachable {
			register(f.Temporal, twds[i].Version("v1"), true)
			pin(f.Temporal, twds[i].Version("v1"), 1)
		}
	})
	b.awaitPinned(f.Temporal, count)
	f.Temporal.WaitNoPollers(twds[len(twds)-1].Version("v1"))
	slack := harness.NewSlack(b)
	d := f.StartDaemon(defaults, slack.Config())
	defer d.Stop()
	b.each(len(twds), 1, func(i int) { twds[i].WaitHeld() })
	d.WaitMetric(0, "pinwatch_target_stranded_executions", "temporal_namespace", f.Temporal.Name)

	proxy.Reset()
	deleted := time.Now()
	b.each(len(twds), 16, func(i int) { twds[i].Delete() })
	b.await("the teardowns", func() bool { return len(d.Events("TeardownCompleted")) == count })
	took := b.loggedAt(d.Events("TeardownCompleted")[count-1]).Sub(deleted)

	reported := d.Events("PinnedExecutionsStranded", "count", 1)
	left := slices.IndexFunc(twds[unreachable:], func(w *harness.TWD) bool { return w.Exists() || f.Temporal.DescribeDeployment(w.Deployment) != nil })
	b.target(len(reported) == count && left < 0, "%d TWDs, and %d unreachable: all gone in %s, %d reported, %d Slack posts, peak %.0f MiB, load average %s",
		count, unreachable, took.Round(time.Second), len(reported), len(slack.Posts()), mebibytes(d.Process(), "VmHWM"), loadAverage())
	for _, class := range serverLimits {
		calls := proxy.Calls(class.calls)
		rate := busiest(calls, 2*time.Second)
		b.target(rate <= class.limit, "  %d %s, at most %.1f a second over any 2 s (the server allows %g)", len(calls), class.name, rate, class.limit)
	}
	return took
}

// busiest returns the highest rate of calls in any window.
func busiest(calls []harness.Call, window time.Duration) float64 {
	most, first := 0, 0
	for last, c := range calls {
		for c.Time.Sub(calls[first].Time) >= window {
			first++
		}
		most = max(most, last-first+1)
	}
	return float64(most) / window.Seconds()
}
