package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const (
	deployments, buildsEach = 4, 5
	healthyVersions         = deployments * buildsEach
	fewStranded             = 6
	repeats                 = 5
)

var lostVersion = harness.Version{Deployment: "prod/lost", BuildID: "v1"}

// strand leaves runs pinned to a version that is gone.
func strand(ns *harness.Namespace, count int) {
	register(ns, lostVersion, false)
	pin(ns, lostVersion, count)
	ns.ForceDeleteVersion(lostVersion)
}

func scanCommand(address string, ns *harness.Namespace, flags ...string) harness.Command {
	return harness.Command{Args: append([]string{"scan", "-o", "json", "--address", address, "--namespace", ns.Name}, flags...)}
}

// checkScan stops the row unless the scan found exactly the stranded runs. It returns the distinct runs listed.
func (b *bench) checkScan(result harness.Result, want int) (listed int) {
	var report struct {
		Complete bool
		Findings []struct {
			Count int
			Runs  []struct {
				RunID string `json:"run_id"`
			}
		}
	}
	result.JSON(b, &report)
	if !report.Complete || len(report.Findings) != 1 || report.Findings[0].Count != want {
		b.Fatalf("the scan should find %d runs: %s", want, result)
	}
	ids := map[string]bool{}
	for _, run := range report.Findings[0].Runs {
		ids[run.RunID] = true
	}
	return len(ids)
}

// benchScan counts a scan's calls, with the healthy runs interleaved and grouped by version, and races it against a script.
// The runs are pinned by an override and start with a delay, so they need no workers.
func benchScan(b *bench) {
	for _, order := range []string{"interleaved", "grouped"} {
		for _, runs := range []int{1_000, 10_000} {
			ns := harness.NewNamespace(b)
			each := b.size(runs / healthyVersions)
			b.populate(ns, each, order == "grouped")
			name := fmt.Sprintf("%d runs, %s", each*healthyVersions, order)

			proxy := harness.NewTemporalProxy(b, harness.ProxySpec{})
			b.checkScan(scanCommand(proxy.Address, ns).Run(b), fewStranded)
			bound := 3*healthyVersions + fewStranded
			b.target(proxy.Count() <= bound, "%s: %d calls, %d of them visibility (at most %d)", name, proxy.Count(), proxy.Count(harness.Visibility), bound)
			if runs == 10_000 {
				b.raceScript(ns, name)
			}
		}
	}
}

// populate starts the stranded runs first, so that a listing, which is newest first, reaches them last.
func (b *bench) populate(ns *harness.Namespace, each int, grouped bool) {
	strand(ns, fewStranded)
	version := func(i int) harness.Version {
		return harness.Version{Deployment: fmt.Sprint("prod/service-", i/buildsEach), BuildID: fmt.Sprint("v", i%buildsEach)}
	}
	b.each(deployments, deployments, func(d int) {
		for build := range buildsEach {
			register(ns, version(d*buildsEach+build), build == buildsEach-1)
		}
	})
	if grouped {
		for i := range healthyVersions {
			pin(ns, version(i), each)
		}
	} else {
		b.each(each*healthyVersions, 8, func(i int) { pin(ns, version(i%healthyVersions), 1) })
	}
	b.awaitPinned(ns, each*healthyVersions+fewStranded)
}

// raceScript times the scan and the script in turn, both straight at the server.
func (b *bench) raceScript(ns *harness.Namespace, name string) {
	const want = 10.0
	var scans, scripts []time.Duration
	for range repeats {
		var result harness.Result
		scans = append(scans, timed(func() { result = scanCommand(ns.Address, ns).Run(b) }))
		b.checkScan(result, fewStranded)
		scripts = append(scripts, b.script(ns))
	}
	scan, script := percentile(scans, 50), percentile(scripts, 50)
	b.target(ratio(script, scan) >= want, "%s: scan %s, script %s: %.1f times faster (at least %g), load average %s",
		name, ms(scan), ms(script), ratio(script, scan), want, loadAverage())
}

// script does the scan's job with the temporal CLI, and returns the time spent in that program alone.
func (b *bench) script(ns *harness.Namespace) (took time.Duration) {
	cli := harness.Tool(b, "temporal")
	run := func(args ...string) (result harness.Result) {
		took += timed(func() {
			result = harness.Command{Path: cli, Args: append(args, ns.Flags()...), Timeout: patience}.Run(b)
		})
		return result
	}
	runs := map[string]int{}
	listing := run("workflow", "list", "--query", pinnedQuery, "-o", "jsonl")
	if listing.Code != 0 {
		b.Fatalf("the script's listing failed: %s", listing.Stderr)
	}
	for line := range strings.Lines(listing.Stdout) {
		var listed struct {
			SearchAttributes struct {
				IndexedFields struct {
					TemporalWorkerDeploymentVersion struct{ Data []byte }
				}
			}
		}
		var version string
		b.must(json.Unmarshal([]byte(line), &listed))
		b.must(json.Unmarshal(listed.SearchAttributes.IndexedFields.TemporalWorkerDeploymentVersion.Data, &version))
		runs[version]++
	}
	stranded := 0
	for version, count := range runs {
		deployment, build, _ := strings.Cut(version, ":")
		if run("worker", "deployment", "describe-version", "--deployment-name", deployment, "--build-id", build).Code != 0 {
			stranded += count
		}
	}
	if stranded != fewStranded {
		b.Fatalf("the script found %d stranded runs, not %d, among these: %v", stranded, fewStranded, runs)
	}
	return took
}

// benchStranded compares a scan's peak memory with few and with many stranded runs, and shows that --all streams them.
func benchStranded(b *bench) {
	many := b.size(10_000)
	small, large := harness.NewNamespace(b), harness.NewNamespace(b)
	strand(small, fewStranded)
	strand(large, many)
	b.awaitPinned(small, fewStranded)
	b.awaitPinned(large, many)

	memory := func(ns *harness.Namespace, want int, flags ...string) (peak float64, listed int) {
		var peaks []float64
		for range repeats {
			p := scanCommand(ns.Address, ns, flags...).Start(b)
			peaks = append(peaks, peakMemory(p))
			listed = b.checkScan(p.Wait(), want)
		}
		return percentile(peaks, 50), listed
	}
	base, _ := memory(small, fewStranded)
	sampled, _ := memory(large, many)
	b.target(ratio(sampled, base) <= 1.2, "%d stranded, counted exactly: peak %.1f MiB, against %.1f MiB for %d: %.2f times (at most 1.2)",
		many, sampled, base, fewStranded, ratio(sampled, base))
	all, listed := memory(large, many, "--all")
	b.target(listed == many, "--all lists %d distinct runs: peak %.1f MiB, %.2f times", listed, all, ratio(all, base))

	proxy := harness.NewTemporalProxy(b, harness.ProxySpec{})
	var process atomic.Pointer[harness.Process]
	var printed atomic.Int64
	proxy.Before(harness.Method("ListWorkflowExecutions"), func(c harness.Call) {
		if p := process.Load(); p != nil && len(c.Request.(*workflowservice.ListWorkflowExecutionsRequest).GetNextPageToken()) > 0 {
			printed.Store(int64(strings.Count(p.Stdout(), `"run_id"`)))
		}
	})
	process.Store(scanCommand(proxy.Address, large, "--all").Start(b))
	b.checkScan(process.Load().Wait(), many)
	const page = 1000
	b.target(int(printed.Load()) >= many-2*page, "--all had printed %d runs when it asked for its last page (all but two pages)", printed.Load())
}
