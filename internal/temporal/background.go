package temporal

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"

	"github.com/pinwatch/pinwatch/internal/retry"
)

// background is what a client has that makes its calls through another's connection, in the turns which that one leaves unused.
type background struct {
	through *Client
	// turn is held for each call, so that one unused turn goes to one call.
	turn *semaphore.Weighted
}

// Background returns a client for work that can wait. It holds nothing that c's calls wait
// for, neither a turn of the rate limit nor a lock, and it needs no closing.
func (c *Client) Background() *Client {
	b := newClient(c.pool, c.target, c.source)
	b.background = &background{through: c, turn: semaphore.NewWeighted(1)}
	b.writes = c.writes
	b.namespace.Store(c.namespace.Load())
	b.hintRefused.Store(c.hintRefused.Load())
	return b
}

func (b *background) call(ctx context.Context, class class, method string, do func(context.Context, service) error) error {
	if err := b.turn.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("%s: waiting for earlier calls to be answered: %w", method, err)
	}
	defer b.turn.Release(1)
	for attempt := 0; ; attempt++ {
		if err := b.through.pool.limitsOf(b.through.target).waitUnused(ctx, class); err != nil {
			return fmt.Errorf("%s: waiting for the rate limit: %w", method, err)
		}
		// Being throttled pauses this call only.
		err := b.through.attempt(ctx, method, do)
		if code(err) != codes.ResourceExhausted || attempt == throttleRetries || !retry.Sleep(ctx, throttleBackoff.Delay(attempt), nil) {
			return err
		}
	}
}

// waitUnused waits until a turn has gone to waste: the bucket was full both before and after
// the time that it takes to gain one. A call made then costs no other call anything.
func (l *limits) waitUnused(ctx context.Context, c class) error {
	bucket := l.buckets[c]
	interval := time.Duration(float64(time.Second) / float64(bucket.Limit()))
	full := func(at time.Time) bool { return bucket.TokensAt(at) >= float64(bucket.Burst()) }
	for {
		start := time.Now()
		wasFull := full(start)
		if !retry.Sleep(ctx, interval, nil) {
			return ctx.Err()
		}
		l.mu.Lock()
		paused := l.pausedUntil.After(start)
		l.mu.Unlock()
		if wasFull && full(start.Add(interval)) && !paused {
			return nil
		}
	}
}
