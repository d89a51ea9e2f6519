package detector

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/pinned"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// maxFailures ends a round on a server that fails call after call.
const maxFailures = 3

// counter counts for the TWDs that share a client, one round after another.
type counter struct {
	// hadRuns holds the versions that had runs in the last round. Leaving them out of the listing makes it one call.
	hadRuns []incident.Version
	// zeros holds the deployments whose annotation waits for a zero to be believed.
	zeros     map[incident.Version]pinned.Zero
	lastRound time.Time
	failures  retry.Log
}

// totalsOf returns a total for each TWD's deployment, also with an error.
func (c *counter) totalsOf(ctx context.Context, client *temporal.Client, twds []*kube.TWD) (map[string]*total, error) {
	totals := map[string]*total{}
	for _, t := range twds {
		totals[t.Deployment()] = &total{}
	}
	round := pinned.Begin(ctx, client, c.zeros)
	countErr := c.count(ctx, client, totals)
	indexErr := c.doubtZeros(round, twds, totals)
	return totals, cmp.Or(countErr, indexErr)
}

// zerosDue returns when one round can bear out every pending zero, or the zero time if there is none.
func (c *counter) zerosDue() (due time.Time) {
	for _, zero := range c.zeros {
		if zero.Pending() && zero.Due().After(due) {
			due = zero.Due()
		}
	}
	return due
}

// doubtZeros marks as partial each total that would clear an annotation, until its zero is believed.
func (c *counter) doubtZeros(round pinned.Round, twds []*kube.TWD, totals map[string]*total) (err error) {
	c.zeros = map[incident.Version]pinned.Zero{}
	for _, t := range twds {
		sum := totals[t.Deployment()]
		if t.PinnedRuns == "" || sum.runs > 0 || sum.partial {
			continue
		}
		deployment := incident.Version{Deployment: t.Deployment()}
		zero, stale := round.None(deployment)
		c.zeros[deployment] = zero
		sum.partial = !zero.Believed()
		err = cmp.Or(err, stale)
	}
	return err
}

// count fills in the total of each deployment, and returns the first failure.
func (c *counter) count(ctx context.Context, client *temporal.Client, totals map[string]*total) error {
	found, err := client.PinnedVersions(ctx, c.hadRuns)
	for _, sum := range totals {
		sum.partial = err != nil
	}
	versions := slices.Concat(c.hadRuns, found)
	c.hadRuns = nil
	failures := 0
	for _, v := range versions {
		sum := totals[v.Deployment]
		if sum == nil {
			continue
		}
		if failures == maxFailures {
			sum.partial = true
			continue
		}
		open, countErr := client.CountPinned(ctx, v)
		switch {
		case countErr != nil:
			failures++
			err = cmp.Or(err, countErr)
			sum.partial = true
		case open.Count > 0:
			sum.runs += open.Count
			c.hadRuns = append(c.hadRuns, v)
		}
	}
	return err
}

// total is one deployment's open pinned runs.
type total struct {
	runs int64
	// partial says that there may be more.
	partial bool
}

// annotation returns the value that should follow old. A partial total only ever raises it.
func (t *total) annotation(old string) string {
	before, _ := strconv.ParseInt(old, 10, 64) // What is not a number counts as none.
	switch {
	case t.partial && t.runs <= max(before, 0):
		return old
	case t.runs == 0:
		return ""
	}
	return strconv.FormatInt(t.runs, 10)
}
