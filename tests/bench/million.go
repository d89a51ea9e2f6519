package main

import (
	"fmt"
	"reflect"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const (
	maxBuffers = 5_000
	// maxOverFloor is how many times its floor a scan may take.
	maxOverFloor = 1.3
)

// These names sort one way by their bytes, another by ICU, and a third by glibc.
var (
	serviceNames = [deployments]string{"prod/crawler", "prod/crawler-api", "prod/crawler2", "prod-eu/billing"}
	buildNames   = [buildsEach]string{"v1-b555", "v1.2-7c9d", "v10-64fd", "V2_rc1-d86b", "v2-5f4c"}
)

// benchMillion grows one namespace to a million open runs, and on PostgreSQL then swaps them for closed ones, and for unversioned ones.
func benchMillion(b *bench) {
	b.ownServer()
	ns := harness.NewNamespace(b)
	store, records := ns.Server().Store, ns.Records()
	strand(ns, fewStranded)
	var versions []harness.Version
	for _, build := range buildNames {
		for _, name := range serviceNames {
			versions = append(versions, harness.Version{Deployment: name, BuildID: build})
		}
	}
	b.each(deployments, deployments, func(d int) {
		for build := range buildsEach {
			register(ns, versions[build*deployments+d], true)
			pin(ns, versions[build*deployments+d], 1) // It keeps the version from being called drained.
		}
	})
	original := ns.StartRun(harness.RunSpec{Version: versions[healthyVersions-1], Override: true, Dormant: true})
	const realRuns = fewStranded + healthyVersions + 1

	copied := 0
	growTo := func(runs int, others ...harness.Copies) (name string) {
		more := max(b.size(runs/healthyVersions)-copied/healthyVersions, 0)
		records.Add(append(others, harness.Copies{Of: original, Versions: versions, Each: more})...)
		copied += more * healthyVersions
		b.awaitPinned(ns, realRuns+copied)
		return fmt.Sprintf("%s, %d open runs", store, copied)
	}
	growTo(10_000)
	few, base := copied, b.timeScan(ns)
	b.raceFloor(ns, growTo(100_000))

	compare := func(name string) {
		took := b.timeScan(ns)
		b.target(ratio(took, base) <= 1.5, "%s: scan %s, against %s for %d: %.2f times (at most 1.5), load average %s", name, ms(took), ms(base), few, ratio(took, base), loadAverage())
		if store == harness.PostgreSQL {
			b.countBuffers(ns, records, name)
			b.noteBuffersWithoutHints(ns, records)
		}
	}
	compare(growTo(1_000_000))
	if store != harness.PostgreSQL {
		return
	}
	// Most closed runs are of versions that have long been deleted.
	closed := harness.Copies{Of: original, Closed: true, Each: b.size(10_000)}
	for i := range 100 - healthyVersions {
		closed.Versions = append(closed.Versions, harness.Version{Deployment: serviceNames[i%deployments], BuildID: fmt.Sprint("v0.", i)})
	}
	closed.Versions = append(closed.Versions, versions...)
	records.Clear()
	copied = 0
	compare(fmt.Sprintf("%s and %d closed", growTo(1_000, closed), closed.Each*len(closed.Versions)))

	plain := harness.Copies{Of: original, Unversioned: true, Versions: versions[:1], Each: b.size(1_000_000)}
	records.Clear()
	copied = 0
	b.countBuffers(ns, records, fmt.Sprintf("%s and %d unversioned", growTo(1_000, plain), plain.Each))
	b.note("pinwatch scan then takes %s", ms(timed(func() { b.checkScan(scanCommand(ns.Address, ns).Run(b), fewStranded) })))
}

// timeScan returns the median time of a scan, once the store has compiled and cached what it will.
func (b *bench) timeScan(ns *harness.Namespace) time.Duration {
	var times []time.Duration
	for range 3 * repeats {
		var result harness.Result
		times = append(times, timed(func() { result = scanCommand(ns.Address, ns).Run(b) }))
		b.checkScan(result, fewStranded)
	}
	return percentile(times[repeats:], 50)
}

// raceFloor compares a scan with what no ordering of its calls could save: the program's start, and the
// server's time to answer those calls when all are sent at once on an open connection.
// Most of that is the descriptions, each a query to a system workflow. None can be left out: only a
// version's own says reliably that it exists, and has its backlog.
func (b *bench) raceFloor(ns *harness.Namespace, name string) {
	proxy := harness.NewTemporalProxy(b, harness.ProxySpec{})
	b.checkScan(scanCommand(proxy.Address, ns).Run(b), fewStranded)
	calls := proxy.Calls()
	replay := func(i int) {
		method := reflect.ValueOf(ns.Service).MethodByName(calls[i].Method)
		err := method.Call([]reflect.Value{reflect.ValueOf(harness.Context()), reflect.ValueOf(calls[i].Request)})[1]
		if err.IsNil() != (calls[i].Err == nil) {
			b.Fatalf("%s ended with %v, and in the scan with %v", calls[i].Method, err, calls[i].Err)
		}
	}
	var ratios []float64
	for range 3 {
		var scans, starts, answers []time.Duration
		for range 3 * repeats {
			var result harness.Result
			scans = append(scans, timed(func() { result = scanCommand(ns.Address, ns).Run(b) }))
			b.checkScan(result, fewStranded)
			starts = append(starts, timed(func() { harness.Command{Args: []string{"version"}}.Run(b) }))
			answers = append(answers, timed(func() { b.each(len(calls), len(calls), replay) }))
		}
		scan, start, answer := percentile(scans, 50), percentile(starts, 50), percentile(answers, 50)
		ratios = append(ratios, ratio(scan, start+answer))
		b.note("scan %s; starting pinwatch takes %s, and its %d calls, sent at once, %s", ms(scan), ms(start), len(calls), ms(answer))
	}
	b.target(percentile(ratios, 50) <= maxOverFloor, "%s: a scan takes %.2f times its floor, as the median of %.2f (at most %g), load average %s",
		name, percentile(ratios, 50), ratios, maxOverFloor, loadAverage())
}

// countBuffers takes medians, since the server now and then counts a draining version's runs itself.
func (b *bench) countBuffers(ns *harness.Namespace, records *harness.Records, name string) {
	var byCommand, byDaemon []int
	for range repeats {
		byCommand = append(byCommand, records.Buffers(func() { b.checkScan(scanCommand(ns.Address, ns).Run(b), fewStranded) }))
	}
	d := harness.New(b, harness.WithTemporal(ns)).StartDaemon(defaults, harness.TargetConfig(ns.Address, ns.Name),
		`{detector: {schedule: "@every 4s"}, inventory: {enabled: false}}`) // An inventory counts every run, on a schedule of its own.
	d.WaitMetric(fewStranded, "pinwatch_target_stranded_executions")
	for range repeats {
		byDaemon = append(byDaemon, records.Buffers(func() {
			before, _ := d.Metric("pinwatch_scans_total", "result", "ok")
			d.WaitMetric(before+1, "pinwatch_scans_total", "result", "ok")
		}))
	}
	d.Stop()
	command, daemon := percentile(byCommand, 50), percentile(byDaemon, 50)
	b.target(daemon > 0 && daemon < maxBuffers, "%s: %d buffers for a later scan of the daemon (under %d), and %d for pinwatch scan", name, daemon, maxBuffers, command)
}

func (b *bench) noteBuffersWithoutHints(ns *harness.Namespace, records *harness.Records) {
	proxy := harness.NewTemporalProxy(b, harness.ProxySpec{})
	proxy.FailWith(func(c harness.Call) bool { return strings.Contains(c.Query(), "ExecutionStatus=8") }, status.Error(codes.InvalidArgument, "invalid query"))
	b.note("%d buffers through a proxy that refuses the cheap wording", records.Buffers(func() {
		b.checkScan(scanCommand(proxy.Address, ns, "--call-timeout", "2m").Run(b), fewStranded)
	}))
}

// benchVersions has one deployment with 2,000 versions, which a proxy describes as healthy. A scan knows
// of them from the deployment's description or, on a store that takes copied records, from their runs alone.
func benchVersions(b *bench) {
	b.ownServer()
	ns := harness.NewNamespace(b)
	store, current := ns.Server().Store, harness.Version{Deployment: serviceNames[0], BuildID: "current"}
	strand(ns, fewStranded)
	register(ns, current, true)
	original := ns.StartRun(harness.RunSpec{Version: current, Override: true, Dormant: true})
	ns.WaitListed(current)
	versions := make([]harness.Version, b.size(2_000))
	for i := range versions {
		versions[i] = harness.Version{Deployment: current.Deployment, BuildID: fmt.Sprintf("v%d.%d-%x", i/20, i%20, i*7919)}
	}
	proxy := harness.NewTemporalProxy(b, harness.ProxySpec{})
	proxy.ClaimVersionsExist(versions)
	scan := func(how string) {
		proxy.Reset()
		took := timed(func() { b.checkScan(scanCommand(proxy.Address, ns, "--visibility-rps", "200").Run(b), fewStranded) })
		longest, refused := 0, proxy.Count(harness.Visibility, func(c harness.Call) bool { return c.Err != nil })
		for _, c := range proxy.Calls() {
			longest = max(longest, len(c.Query()))
		}
		described := proxy.Count(harness.Method("DescribeWorkerDeploymentVersion"))
		b.target(refused == 0 && described > len(versions), "%s, %d versions %s: exact in %s, with %d visibility calls, %d refused (none); the longest query is %d KiB",
			store, len(versions), how, ms(took), proxy.Count(harness.Visibility), refused, longest>>10)
	}
	if store != harness.SQLite {
		const each = 5
		ns.Records().Add(harness.Copies{Of: original, Versions: versions, Each: each})
		b.awaitPinned(ns, fewStranded+1+each*len(versions))
		scan("found by their runs")
	}
	proxy.ListVersions(versions)
	scan("known beforehand")
}
