package reconcile

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// Turns lets one caller at a time use each key. It paces a part of a pass, where a PacedRunner paces the whole.
type Turns[K comparable] struct {
	turnTime time.Duration

	mu    sync.Mutex
	turns map[K]*semaphore.Weighted
}

// NewTurns returns turns that end by themselves after turnTime, so that a caller which hangs delays others only briefly.
func NewTurns[K comparable](turnTime time.Duration) *Turns[K] {
	return &Turns[K]{turnTime: turnTime, turns: map[K]*semaphore.Weighted{}}
}

// Take waits for the key's turn until ctx ends. A turn that is free is taken even then.
func (t *Turns[K]) Take(ctx context.Context, key K) (end func(), err error) {
	t.mu.Lock()
	if t.turns[key] == nil {
		t.turns[key] = semaphore.NewWeighted(1)
	}
	turn := t.turns[key]
	t.mu.Unlock()
	if !turn.TryAcquire(1) {
		if err := turn.Acquire(ctx, 1); err != nil {
			return nil, err
		}
	}
	return endWithin(t.turnTime, func() { turn.Release(1) }), nil
}

// endWithin calls end once: when the returned function is called, or when the limit has passed.
func endWithin(limit time.Duration, end func()) func() {
	end = sync.OnceFunc(end)
	overrun := time.AfterFunc(limit, end)
	return func() {
		overrun.Stop()
		end()
	}
}
