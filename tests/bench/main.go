// Command bench measures the built pinwatch on real servers, each time beside a
// baseline or a bound from the same run. docs/performance.md gives the method.
// It reads /proc, so it runs on Linux only.
package main

import (
	"flag"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

type row struct {
	name string
	run  func(*bench)
}

var rows = []row{
	{"scan", benchScan},
	{"million", benchMillion},
	{"versions", benchVersions},
	{"storm", benchStorm},
	{"namespaces", benchNamespaces},
	{"stranded", benchStranded},
	{"memos", benchMemos},
	{"latency", benchLatency},
	{"pollers", benchPollers},
	{"fleet", benchFleet},
	{"lifeboat", benchLifeboat},
	{"fleet-lifeboat", benchFleetWithLifeboat},
	{"old-versions", benchOldVersions},
	{"restart", benchRestart},
	{"mass", benchMass},
	{"churn", benchChurn},
}

// defaults undoes the harness's short intervals and high rate limit.
const defaults = `{leaderElection: null, detector: null, inventory: null, teardown: null, temporal: null}`

func main() {
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
	}
	only := flag.String("only", "", "rows to run, separated by commas (default: all): "+strings.Join(names, ", "))
	scale := flag.Float64("scale", 1, "factor for every size and duration; below 1, a ratio may miss its target")
	flag.Parse()
	harness.DrainageRefresh = 3 * time.Minute // The server's default.
	chosen := strings.FieldsFunc(*only, func(r rune) bool { return r == ',' || r == ' ' })
	for _, name := range chosen {
		if !slices.Contains(names, name) {
			quit("there is no row %q: choose from %s", name, strings.Join(names, ", "))
		}
	}
	if !(*scale > 0) {
		quit("the scale must be more than 0")
	} else if runtime.GOOS != "linux" {
		quit("memory is read from /proc, so this runs on Linux only")
	}
	os.Exit(harness.Run(func(t harness.T) {
		harness.Binary(t)
		var failed []string
		for _, r := range rows {
			if len(chosen) > 0 && !slices.Contains(chosen, r.name) {
				continue
			}
			started := time.Now()
			fmt.Printf("== %s (scale %g, %d cores, load average %s)\n", strings.TrimSpace(r.name+" "+os.Getenv(stackEnv)), *scale, runtime.NumCPU(), loadAverage())
			met := true
			if !harness.Scope(func(t harness.T) { onEachStack(r, &bench{T: t, scale: *scale, met: &met}) }) || !met {
				failed = append(failed, r.name)
			}
			fmt.Printf("   took %s, load average %s\n\n", time.Since(started).Round(time.Second), loadAverage())
		}
		if len(failed) > 0 {
			t.Fatalf("missed a target or failed: %s", strings.Join(failed, ", "))
		}
	}))
}

func quit(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "bench: "+format+"\n", args...)
	os.Exit(1)
}

// bench is one row's run.
type bench struct {
	harness.T
	scale float64
	met   *bool
	// server is empty for the Temporal server that the rows share.
	server string
}

// Name tells the harness which Temporal server the row has.
func (b *bench) Name() string { return b.server }

// ownServer gives the row a Temporal server that stops with it. Call it first.
func (b *bench) ownServer(dynamicConfig ...string) {
	b.server = "own"
	harness.StartTemporal(b, harness.ServerSpec{DynamicConfig: dynamicConfig})
}

// size scales a count, to no less than 1.
func (b *bench) size(full int) int { return max(1, int(math.Round(float64(full)*b.scale))) }

func (b *bench) duration(full time.Duration) time.Duration {
	return time.Duration(float64(full) * b.scale).Round(time.Second)
}

// note prints a figure that has no target.
func (b *bench) note(format string, args ...any) { fmt.Printf("          "+format+"\n", args...) }

// target prints a figure, and whether it meets its target.
func (b *bench) target(met bool, format string, args ...any) {
	verdict := "ok"
	if !met {
		verdict, *b.met = "MISSED", false
	}
	fmt.Printf("   %-7s"+format+"\n", append([]any{verdict}, args...)...)
}
