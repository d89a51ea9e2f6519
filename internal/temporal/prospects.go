package temporal

import (
	"context"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// freshPoll is the most that a live worker's last poll can be old, by a clock that is not the server's.
const freshPoll = LongestPoll + 15*time.Second

// PolledLately reports whether a worker of v has polled as lately as a live one would have. Pollers also counts dead ones.
func (q *QueueInfo) PolledLately(v incident.Version) bool {
	return q.Pollers[v] > 0 && time.Since(q.lastPoll[v]) < freshPoll
}

// MayHaveHadRuns is false only if visibility shows no run on v, open or closed.
func (c *Client) MayHaveHadRuns(ctx context.Context, v incident.Version) (bool, error) {
	if !matchable(v.String()) {
		return true, nil
	}
	everOn := query{precise: onVersion(v) + " AND " + anyDivision, plain: versionAttribute + "=" + literal(v.String())}
	rows, _, err := (&asker{Client: c}).page(ctx, everOn, 1, nil)
	return err != nil || len(rows) > 0, err
}
