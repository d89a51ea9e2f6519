package harness

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

// T is the part of testing.TB that the harness needs, so that plain programs can use it too.
// It satisfies testify's interfaces.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	FailNow()
	Failed() bool
	Cleanup(func())
}

// testName is empty for a plain program.
func testName(t T) string {
	if named, ok := t.(interface{ Name() string }); ok {
		return named.Name()
	}
	return ""
}

// lineage returns the test's name, and then those of its ancestors.
func lineage(t T) []string {
	name := testName(t)
	names := []string{name}
	for strings.Contains(name, "/") {
		name = name[:strings.LastIndex(name, "/")]
		names = append(names, name)
	}
	return names
}

// Main calls run, then stops every process and removes every file of the harness.
// It returns run's exit code. On Ctrl-C it cleans up likewise, and exits.
func Main(run func() int) int {
	if _, err := chosenStack(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		sig := <-signals
		interrupted.Store(true)
		shutdown()
		os.Exit(128 + int(sig.(syscall.Signal)))
	}()
	defer shutdown()
	return run()
}

var interrupted atomic.Bool

// Run is Main for a plain program. It gives body a T, and returns 1 if body failed.
func Run(body func(t T)) int {
	return Main(func() int {
		if Scope(body) {
			return 0
		}
		return 1
	})
}

// Scope runs body with a T of its own, runs that T's cleanups, and reports whether it passed.
// It is t.Run for a plain program.
func Scope(body func(t T)) bool {
	p := &program{}
	untilExit(func() { body(p) })
	for _, cleanup := range slices.Backward(p.cleanups) {
		untilExit(cleanup)
	}
	return !p.Failed()
}

// untilExit waits until f returns or calls FailNow.
func untilExit(f func()) {
	var wg sync.WaitGroup
	wg.Go(f)
	wg.Wait()
}

type program struct {
	failed   atomic.Bool
	mu       sync.Mutex
	cleanups []func()
}

func (p *program) Helper()      {}
func (p *program) Failed() bool { return p.failed.Load() }

func (p *program) Logf(format string, args ...any) {
	// After Ctrl-C everything fails, and none of it is news.
	if !interrupted.Load() {
		fmt.Fprintf(os.Stderr, format+"\n", args...)
	}
}

func (p *program) Errorf(format string, args ...any) {
	p.failed.Store(true)
	p.Logf(format, args...)
}

func (p *program) Fatalf(format string, args ...any) {
	p.Errorf(format, args...)
	p.FailNow()
}

func (p *program) FailNow() {
	p.failed.Store(true)
	runtime.Goexit()
}

func (p *program) Cleanup(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, f)
}
