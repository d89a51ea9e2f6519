package lifeboat

import (
	"context"
	"fmt"
	"time"

	"github.com/pinwatch/pinwatch/internal/temporal"
)

// readRouting asks whether the version gets new work. It asks the deployment, since the version's own view lags.
func (b *boat) readRouting(ctx context.Context, client *temporal.Client) error {
	d, err := client.DescribeDeployment(ctx, b.rec.Deployment)
	if ctx.Err() != nil {
		return err
	}
	if err != nil {
		if b.rec.Phase == Retiring {
			b.runs.note(0, true, time.Now().Add(b.fleet.timing.Retry)) // It goes back up, as after a failed count.
		}
		return fmt.Errorf("read the routing: %w", err)
	}
	routed := d.RoutesTo(b.rec.BuildID)
	if !routed && b.rec.GetsNewWork && b.runs.none {
		b.runs.settleAgain() // Until now, a new run could be pinned to it.
	}
	b.unrouted = !routed
	// One that never ran is not started for the routing's sake: a teardown is about to clear that.
	b.rec.GetsNewWork = routed && (b.rec.GetsNewWork || b.rec.Launches > 0)
	return nil
}
