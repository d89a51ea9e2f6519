//go:build e2e && linux

package realnode

import (
	"context"
	"sync"
	"time"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// PollerTTL is Temporal's default: for so long a version cannot be deleted after its workers have stopped.
const PollerTTL = 5 * time.Minute

// Wait calls try until it succeeds, and fails the test with its last error after harness.Timeout.
// It asks once a second, since the pods need the cores more.
func Wait(t harness.T, what string, try func() error) {
	t.Helper()
	WaitUpTo(t, harness.Timeout, what, try)
}

// WaitUpTo is Wait with a chosen limit.
func WaitUpTo(t harness.T, limit time.Duration, what string, try func() error) {
	t.Helper()
	for deadline := time.Now().Add(limit); ; time.Sleep(time.Second) {
		err := try()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waiting for %s: gave up after %s: %v", what, limit, err)
		}
	}
}

// repeat calls f now and after each interval, until stop is called or the test ends. stop waits for a call that is under way.
func repeat(t harness.T, interval time.Duration, f func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		for ctx.Err() == nil {
			f()
			select {
			case <-ctx.Done():
			case <-time.After(interval):
			}
		}
	})
	stop = func() {
		cancel()
		wg.Wait()
	}
	t.Cleanup(stop)
	return stop
}
