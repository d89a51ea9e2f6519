package inventory

import (
	"context"
	"slices"

	"github.com/pinwatch/pinwatch/internal/rescue"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// Visibility does not show overrides, so the command describes the runs that are most likely to have one.

// maxSuspects bounds the runs of one version that are described only to see whether they have an override.
const maxSuspects = 100

// suspect notes the runs that may have been moved to a version: those that are older than it, or have run on another.
func (t *taking) suspect(ctx context.Context, v Version, census temporal.Census) (err error) {
	runs := census.Oldest
	if !census.Whole() {
		var older []temporal.Sampled
		if v.OldestStartTime.Before(v.Created) {
			older, err = t.client.ListPinnedBefore(ctx, v.Version, v.Created)
		}
		runs = slices.Concat(runs, older, census.Newest)
	}
	runs = slices.DeleteFunc(slices.Clone(runs), func(run temporal.Sampled) bool { return !run.RanElsewhere && !run.StartTime.Before(v.Created) })
	t.lookAt(runs[:min(len(runs), maxSuspects)], census.Whole() && len(runs) <= maxSuspects)
	return err
}

func (t *taking) lookAt(runs []temporal.Sampled, whole bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, run := range runs {
		t.suspects = append(t.suspects, run.Run)
		if run.RanElsewhere {
			t.forebears = append(t.forebears, run)
		}
	}
	t.result.OverridesSampled = t.result.OverridesSampled || !whole
}

func (t *taking) findOverrides(ctx context.Context) {
	if !t.failures.None() {
		t.result.OverridesSampled = true
		return
	}
	upgrading, whole, err := t.client.ListUpgrading(ctx, t.Deployment)
	t.failures.Add(err)
	closed, err := t.client.ListClosedRepinned(ctx, t.Deployment)
	t.failures.Add(err)
	forebears := append(closed, t.forebears...) // Only a pinned override is handed down.
	t.lookAt(upgrading, whole)
	left, err := rescue.FindLeft(ctx, t.client, t.suspects, forebears)
	t.failures.Add(err)
	t.result.Overrides = rescue.GroupLeft(left, t.result.OverridesSampled || !t.failures.None())
}
