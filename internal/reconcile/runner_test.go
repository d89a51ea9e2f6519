package reconcile

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// passes runs a runner for an hour of fake time, and returns when each key's passes began.
func passes(t *testing.T, pass func(key string, earlier int) time.Time, drive func(*Runner[string])) map[string][]time.Duration {
	began := map[string][]time.Duration{}
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		start := time.Now()
		r := New(func(_ context.Context, key string) time.Time {
			mu.Lock()
			earlier := len(began[key])
			began[key] = append(began[key], time.Since(start))
			mu.Unlock()
			return pass(key, earlier)
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		go drive(r)
		r.Run(ctx)
	})
	return began
}

func TestKeyComesBackWhenItsPassSays(t *testing.T) {
	got := passes(t, func(_ string, earlier int) time.Time {
		if earlier == 2 {
			return time.Time{}
		}
		return time.Now().Add(time.Minute)
	}, func(r *Runner[string]) { r.Wake("a") })
	assert.Equal(t, []time.Duration{0, time.Minute, 2 * time.Minute}, got["a"])
}

func TestEarlyPassReplacesTheOneThatWasScheduled(t *testing.T) {
	got := passes(t, func(string, int) time.Time { return time.Now().Add(40 * time.Minute) }, func(r *Runner[string]) {
		r.Wake("a")
		time.Sleep(10 * time.Minute)
		r.Wake("a")
	})
	assert.Equal(t, []time.Duration{0, 10 * time.Minute, 50 * time.Minute}, got["a"])
}

func TestKeyThatHangsDelaysNoOtherAndItsWakesGiveOnePassAfterIt(t *testing.T) {
	got := passes(t, func(key string, _ int) time.Time {
		if key == "slow" {
			time.Sleep(10 * time.Minute)
		}
		return time.Time{}
	}, func(r *Runner[string]) {
		for range 3 {
			r.Wake("slow")
			r.Wake("quick")
			time.Sleep(time.Minute)
		}
	})
	assert.Equal(t, []time.Duration{0, 10 * time.Minute}, got["slow"])
	assert.Equal(t, []time.Duration{0, time.Minute, 2 * time.Minute}, got["quick"])
}

func TestWakeEndsThePartOfAPassThatCanWait(t *testing.T) {
	var runner atomic.Pointer[Runner[string]]
	got := passes(t, func(key string, earlier int) time.Time {
		ctx, cancel := runner.Load().UntilWoken(context.Background(), key)
		defer cancel()
		if earlier == 0 {
			<-ctx.Done()
		}
		return time.Time{}
	}, func(r *Runner[string]) {
		runner.Store(r)
		r.Wake("a")
		time.Sleep(time.Minute)
		r.Wake("b")
		time.Sleep(time.Minute)
		r.Wake("a")
		r.Wake("b")
	})
	assert.Equal(t, []time.Duration{0, 2 * time.Minute}, got["a"])
}
