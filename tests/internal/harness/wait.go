package harness

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Timeout bounds every wait. It is generous, since a wait ends as soon as its condition holds.
const Timeout = 150 * time.Second

// Eventually waits until cond holds, and fails the test after Timeout. Unlike testify's, it calls
// cond on the caller's goroutine, so cond may use helpers that fail the test.
func Eventually(t T, what string, cond func() bool) {
	t.Helper()
	Retry(t, what, func() error {
		if cond() {
			return nil
		}
		return errors.New("the condition never held")
	})
}

// Retry calls try until it succeeds, and fails the test with its last error after Timeout.
func Retry(t T, what string, try func() error) {
	t.Helper()
	if err := retry(Timeout, try); err != nil {
		t.Fatalf("waiting for %s: %v", what, err)
	}
}

// permanent is an error that more waiting cannot cure.
type permanent struct{ error }

func retry(timeout time.Duration, try func() error) error {
	deadline := time.Now().Add(timeout)
	for pause := 10 * time.Millisecond; ; pause = min(pause*3/2, 250*time.Millisecond) {
		err := try()
		if err == nil || errors.As(err, new(permanent)) {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("gave up after %s: %w", timeout, err)
		}
		time.Sleep(pause)
	}
}

// Context returns a context for one call to a server. It ends after Timeout.
func Context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	context.AfterFunc(ctx, cancel)
	return ctx
}

func must(t T, err error, what string) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}
