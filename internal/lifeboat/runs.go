package lifeboat

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/pinned"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// relearnAfter is well inside the time for which a target with no TWD is remembered.
const relearnAfter = 24 * time.Hour

// tally is the counts of a version's open pinned runs. A restart begins it anew.
type tally struct {
	runFacts
	// count is the last that succeeded.
	count int64
	zero  pinned.Zero
	due   time.Time
}

// note takes in a count. A zero has settled only once the boat's own count, begun a settling time after the first, bears it out.
func (t *tally) note(count int64, failed bool, next time.Time) {
	if failed {
		t.runFacts, t.due = runFacts{failed: true}, next
		return
	}
	t.count = count
	if count > 0 {
		t.runFacts, t.due = runFacts{open: true}, next
	} else if !t.none {
		t.settleAgain()
	}
}

// settleAgain believes no zero before a count that is a settling time from now.
func (t *tally) settleAgain() {
	t.runFacts, t.zero = runFacts{none: true}, pinned.ZeroFromNow()
	t.due = t.zero.Due()
}

// askTemporal takes a step whose calls run under callCtx.
func (b *boat) askTemporal(ctx, callCtx context.Context, s step) error {
	ref := b.reachableRef(callCtx)
	client := b.fleet.o.Registry.ClientToChange(ref)
	if client == nil {
		client, b.rec.KeepVersion = b.fleet.o.Registry.Client(ref.Endpoint), true
	}
	switch s {
	case count:
		return b.count(ctx, callCtx, client)
	case readRouting:
		return b.readRouting(callCtx, client)
	case restoreRouting:
		return b.restoreRouting(ctx, callCtx, client)
	case watch:
		return b.watch(ctx, callCtx, client)
	default:
		return b.cleanUp(ctx, callCtx, client, s)
	}
}

// reachableRef falls back on the lifeboat's copies of the Connection's Secrets, which are all that a restart leaves of them.
// It also keeps the target scanned, and with those credentials.
func (b *boat) reachableRef(ctx context.Context) incident.DeploymentRef {
	registry, ref := b.fleet.o.Registry, b.rec.DeploymentRef
	if registry.Unusable(ctx, ref.Endpoint) != nil {
		for _, name := range []*string{&ref.TLSSecret, &ref.APIKeySecret, &ref.CASecret} {
			if *name != "" {
				*name = b.rec.copyName(*name)
			}
		}
		if registry.Unusable(ctx, ref.Endpoint) != nil {
			return b.rec.DeploymentRef
		}
	}
	if b.entry.Exists() && time.Since(b.learnt) > relearnAfter {
		registry.Learn(ref)
		b.learnt = time.Now()
	}
	return ref
}

func (b *boat) count(ctx, callCtx context.Context, client *temporal.Client) error {
	pinned, err := b.countPinned(callCtx, client)
	if callCtx.Err() != nil {
		return err
	}
	if !b.entry.Exists() {
		return err
	}
	if err == nil && len(b.rec.Queues) == 0 && pinned.Count > 0 {
		_, err = b.describe(callCtx, client) // While the version still exists.
	}
	if err != nil {
		return err
	}
	if err := b.publish(ctx); err != nil {
		return err
	}
	return b.raise(ctx, callCtx, client, pinned)
}

// countPinned counts and takes note. A count that was cut short is neither a success nor a failure.
func (b *boat) countPinned(ctx context.Context, client *temporal.Client) (temporal.Pinned, error) {
	v := b.rec.Version()
	var before pinned.Zero
	if b.runs.none {
		before = b.runs.zero
	}
	open, zero, err := pinned.Count(ctx, client, v, before)
	if err == nil && open.Count > 0 {
		var namespaceID string
		if namespaceID, err = client.NamespaceID(ctx); err == nil {
			b.rec.IncidentID = incident.ID(incident.AtRisk, namespaceID, v)
		}
	}
	if ctx.Err() != nil {
		return open, ctx.Err()
	}
	next := b.fleet.schedule.Next(time.Now())
	b.runs.note(open.Count, err != nil, next)
	if zero.Believed() {
		b.runs.zero, b.runs.settled, b.runs.due = zero, true, next
	}
	return open, err
}

// describe adds the version's queues to those on record: one that is deleted comes back with only those that are polled.
func (b *boat) describe(ctx context.Context, client *temporal.Client) (*temporal.VersionInfo, error) {
	info, err := client.DescribeVersion(ctx, b.rec.Version())
	if err != nil {
		return nil, fmt.Errorf("describe the version: %w", err)
	} else if info == nil {
		return nil, nil
	}
	for _, q := range info.Queues {
		if !slices.Contains(b.rec.Queues, q) && !info.Serverless(q.Type) {
			b.rec.Queues = append(b.rec.Queues, q)
		}
	}
	return info, nil
}
