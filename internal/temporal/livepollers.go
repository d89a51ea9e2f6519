package temporal

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/retry"
)

// LongestPoll is how long an idle worker's poll can last, with a margin. The server ends one after a minute.
const LongestPoll = 75 * time.Second

// AwaitPolls waits until each queue has been polled anew by the workers given for it, and returns the queues
// that were not. Temporal can list a worker for minutes after it has stopped, so only a new poll shows that one lives.
func (c *Client) AwaitPolls(ctx context.Context, workers map[incident.Queue]incident.Version) (silent []incident.Queue, err error) {
	workers = maps.Clone(workers)
	first := map[incident.Queue]time.Time{}
	deadline := time.Now().Add(LongestPoll)
	for tries := 0; ; tries++ {
		late := time.Now().After(deadline)
		for q, v := range workers {
			info, err := c.DescribePollers(ctx, q)
			if err != nil {
				return nil, fmt.Errorf("task queue %s: %w", q.Name, err)
			}
			if tries == 0 {
				first[q] = info.LastPoll(v)
			}
			if info.LastPoll(v).After(first[q]) {
				delete(workers, q)
			} else if late || !info.Lists(v) {
				silent = append(silent, q)
				delete(workers, q)
			}
		}
		if len(workers) == 0 {
			return silent, nil
		}
		if !retry.Sleep(ctx, retry.Backoff{First: 250 * time.Millisecond, Max: 2 * time.Second}.Delay(tries), nil) {
			return nil, fmt.Errorf("waiting for a poll by the workers that would take the queues over: %w", context.Cause(ctx))
		}
	}
}
