package reconcile

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// pacedStarts runs two turns of 2 s for each first letter on a fake clock, and returns when each key's passes started.
func pacedStarts(t *testing.T, pass Func[string], drive func(*PacedRunner[string])) map[string][]time.Duration {
	starts := map[string][]time.Duration{}
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		began := time.Now()
		p := NewPaced(func(ctx context.Context, key string) time.Time {
			mu.Lock()
			starts[key] = append(starts[key], time.Since(began))
			mu.Unlock()
			return pass(ctx, key)
		}, Pace[string]{GroupOf: func(key string) string { return key[:1] }, Turns: 2, TurnTime: 2 * time.Second})
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		go drive(p)
		p.Run(ctx)
		assert.Empty(t, p.turns)
		assert.Empty(t, p.groups)
	})
	return starts
}

func wakeAll(keys ...string) func(*PacedRunner[string]) {
	return func(p *PacedRunner[string]) {
		for _, key := range keys {
			p.Wake(key)
		}
	}
}

func takes(d time.Duration) Func[string] {
	return func(context.Context, string) time.Time {
		time.Sleep(d)
		return time.Time{}
	}
}

func TestKeysOfOneGroupTakeTurnsAndWakesThatPileUpGiveOnePass(t *testing.T) {
	starts := pacedStarts(t, takes(time.Second), wakeAll("a1", "a2", "a3", "a3", "a4", "a5", "a3", "b1"))
	assert.Equal(t, map[string][]time.Duration{"a1": {0}, "a2": {0}, "a3": {time.Second}, "a4": {time.Second}, "a5": {2 * time.Second}, "b1": {0}}, starts)
}

func TestKeysThatHangDelayTheirGroupOnlyForATurn(t *testing.T) {
	starts := pacedStarts(t, takes(time.Minute), wakeAll("a1", "a2", "a3", "b1"))
	assert.Equal(t, map[string][]time.Duration{"a1": {0}, "a2": {0}, "a3": {2 * time.Second}, "b1": {0}}, starts)
}

func TestKeyThatIsWokenDuringItsPassGetsAnotherAfterIt(t *testing.T) {
	starts := pacedStarts(t, takes(time.Minute), func(p *PacedRunner[string]) {
		for range 3 {
			p.Wake("a1")
			time.Sleep(10 * time.Second)
		}
	})
	assert.Equal(t, []time.Duration{0, time.Minute}, starts["a1"])
}

func TestKeyThatComesBackWaitsForATurn(t *testing.T) {
	starts := pacedStarts(t, takes(time.Minute), func(p *PacedRunner[string]) {
		p.WakeAt("a3", time.Now().Add(time.Second))
		wakeAll("a1", "a2")(p)
	})
	assert.Equal(t, []time.Duration{2 * time.Second}, starts["a3"])
}
