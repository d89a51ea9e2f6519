package temporal

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

// class is a group of calls that the server limits together.
type class int

const (
	// visibility is counts, listings, ListWorkerDeployments and DescribeTaskQueue.
	visibility class = iota
	deploymentRead
	deploymentWrite
	// execution is calls about one workflow run, and DescribeNamespace.
	execution
)

// shares scales each class from the visibility rate. At the default of 5, each
// of the first three takes half of what a server allows a namespace.
var shares = [...]float64{visibility: 1, deploymentRead: 5, deploymentWrite: 1, execution: 10}

// newUnderWay bounds one client's unanswered calls about deployments. The server
// runs a workflow for each, so a rate alone would bury one that has slowed down.
// The bound is not the target's, or an address that hangs would hold up its aliases.
func newUnderWay() map[class]*semaphore.Weighted {
	return map[class]*semaphore.Weighted{deploymentRead: semaphore.NewWeighted(8), deploymentWrite: semaphore.NewWeighted(4)}
}

const (
	firstBackoff = 250 * time.Millisecond
	maxBackoff   = 8 * time.Second
)

// limits paces all calls to one target.
type limits struct {
	buckets [len(shares)]*rate.Limiter
	// checking bounds the calls that have had their turn and are still running their
	// precondition. After a slow spell of the API server they all go out together.
	checking *semaphore.Weighted

	mu          sync.Mutex
	backoff     time.Duration
	pausedUntil time.Time
}

// newLimits allows bursts of one second's worth of calls.
func newLimits(visibilityRPS float64) *limits {
	l := &limits{checking: semaphore.NewWeighted(int64(math.Ceil(visibilityRPS * shares[deploymentWrite] / 2)))}
	for c, share := range shares {
		rps := visibilityRPS * share
		l.buckets[c] = rate.NewLimiter(rate.Limit(rps), int(math.Ceil(rps)))
	}
	return l
}

func (l *limits) wait(ctx context.Context, c class) error {
	l.mu.Lock()
	pause := time.Until(l.pausedUntil)
	l.mu.Unlock()
	if pause > 0 {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return l.buckets[c].Wait(ctx)
}

// observe pauses the whole target after a throttled call, for a jittered time
// that doubles until a call gets through.
func (l *limits) observe(throttled bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !throttled {
		l.backoff = 0
		return
	}
	l.backoff = min(max(2*l.backoff, firstBackoff), maxBackoff)
	l.pausedUntil = time.Now().Add(l.backoff/2 + rand.N(l.backoff/2)) // Jitter.
}
