package temporal

import (
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/pinwatch/pinwatch/internal/retry"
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

var throttleBackoff = retry.Backoff{First: 250 * time.Millisecond, Max: 8 * time.Second, Jitter: true}

// limits paces all calls to one target.
type limits struct {
	buckets [len(shares)]*rate.Limiter
	// checking bounds the calls that have had their turn and are still running their
	// precondition. After a slow spell of the API server they all go out together.
	checking *semaphore.Weighted

	mu          sync.Mutex
	throttled   int
	pausedUntil time.Time
}

// At the default rate, a burst lets through the visibility calls of a scan with one finding, and stays within a server's own burst.
const defaultRPS, defaultBurst = 5, 10

// newLimits allows bursts of one second's worth of calls, and more of visibility calls unless the rate was lowered to spare the server.
func newLimits(visibilityRPS float64) *limits {
	l := &limits{checking: semaphore.NewWeighted(int64(math.Ceil(visibilityRPS * shares[deploymentWrite] / 2)))}
	for c, share := range shares {
		rps := visibilityRPS * share
		burst := int(math.Ceil(rps))
		if class(c) == visibility && rps >= defaultRPS {
			burst = int(rps * defaultBurst / defaultRPS)
		}
		l.buckets[c] = rate.NewLimiter(rate.Limit(rps), burst)
	}
	return l
}

// wait fails only once ctx has ended. The limiter's own Wait gives up at once
// on a turn that comes too late, which a caller could take for a failed call.
func (l *limits) wait(ctx context.Context, c class) error {
	l.mu.Lock()
	pause := time.Until(l.pausedUntil)
	l.mu.Unlock()
	if !retry.Sleep(ctx, pause, nil) {
		return ctx.Err()
	}
	if turn := l.buckets[c].Reserve(); !retry.Sleep(ctx, turn.Delay(), nil) {
		turn.Cancel()
	}
	return ctx.Err()
}

// observe pauses the whole target after a throttled call, for a jittered time
// that doubles until a call gets through.
func (l *limits) observe(throttled bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !throttled {
		l.throttled = 0
		return
	}
	l.pausedUntil = time.Now().Add(throttleBackoff.Delay(l.throttled))
	l.throttled++
}
