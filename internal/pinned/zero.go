// Package pinned has the one rule for believing that no run is pinned.
//
// Visibility lags, so a count can miss a run that has only just started, and an index that takes no
// writes misses them all. A zero is believed once a second count bears it out that began a settling
// time after the first had ended, and after the index was seen to be up to date.
package pinned

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/retry"
)

// Index is the visibility index that the counts come from. A *temporal.Client is one.
type Index interface {
	AwaitIndex(ctx context.Context, deployments ...string) error
}

// Zero is a version's counts that found no run, in a row. The zero value is none, which is
// also what must follow a count that found a run or failed.
type Zero struct {
	since    time.Time
	believed bool
}

// ZeroFromNow is a pending zero for a version that could get runs until now.
func ZeroFromNow() Zero { return Zero{since: time.Now()} }

// Believed reports whether no run is pinned.
func (z Zero) Believed() bool { return z.believed }

// Pending reports whether a count found no run, and another has yet to bear that out.
func (z Zero) Pending() bool { return !z.since.IsZero() && !z.believed }

// Due returns when a count can bear a pending zero out.
func (z Zero) Due() time.Time { return z.since.Add(config.SettlingTime()) }

// Round is the counts that follow one call of Begin.
type Round struct {
	before map[incident.Version]Zero
	began  time.Time
	// stale is why the index was not seen to be up to date.
	stale error
}

// Begin is called just before counting, with what the earlier counts left. An empty build ID stands
// for a whole deployment. It waits for the index if a zero is due, and otherwise makes no call.
func Begin(ctx context.Context, index Index, before map[incident.Version]Zero) Round {
	r := Round{before: before, began: time.Now()}
	var deployments []string
	for v, z := range before {
		if r.settles(z) && !slices.Contains(deployments, v.Deployment) {
			deployments = append(deployments, v.Deployment)
		}
	}
	if len(deployments) > 0 {
		r.stale = index.AwaitIndex(ctx, deployments...)
	}
	return r
}

func (r Round) settles(z Zero) bool { return z.Pending() && !r.began.Before(z.Due()) }

// None takes in a count of this round that found no run pinned to v. If the index is stale, that is
// a failed count, and the zero stays due.
func (r Round) None(v incident.Version) (Zero, error) {
	z := r.before[v]
	switch {
	case z.since.IsZero():
		return ZeroFromNow(), nil
	case r.settles(z):
		z.believed = r.stale == nil
		return z, r.stale
	}
	return z, nil
}

// Confirm is for a caller that can wait. It calls count until that reports anything but a clean zero,
// or the zero is believed. An error says that a zero could not be believed.
func Confirm(ctx context.Context, index Index, v incident.Version, count func() (none bool)) (err error) {
	var z Zero
	for !z.Believed() && err == nil {
		if z.Pending() && !retry.Sleep(ctx, time.Until(z.Due()), nil) {
			return fmt.Errorf("waiting for visibility to show the latest runs: %w", context.Cause(ctx))
		}
		round := Begin(ctx, index, map[incident.Version]Zero{v: z})
		if !count() {
			return nil
		}
		z, err = round.None(v)
	}
	return err
}
