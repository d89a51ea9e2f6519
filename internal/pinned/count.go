package pinned

import (
	"context"
	"maps"
	"slices"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// batchSize bounds the versions that one count asks about.
const batchSize = 100

// Counter counts pinned runs. A *temporal.Client is one.
type Counter interface {
	Index
	CountPinned(context.Context, incident.Version) (temporal.Pinned, error)
	NonePinned(context.Context, []incident.Version) (bool, error)
}

// Count counts a version's open pinned runs. It takes the zero that the last count left, and returns
// the one that this count leaves.
func Count(ctx context.Context, counter Counter, v incident.Version, before Zero) (temporal.Pinned, Zero, error) {
	round := Begin(ctx, counter, map[incident.Version]Zero{v: before})
	open, err := counter.CountPinned(ctx, v)
	if err != nil || open.Count > 0 {
		return open, Zero{}, err
	}
	zero, err := round.None(v)
	return open, zero, err
}

// CountAll is Count for the many versions that are the keys of before, and takes few calls if few of
// them have runs. A version that has runs is left out of the result.
func CountAll(ctx context.Context, counter Counter, before map[incident.Version]Zero) (map[incident.Version]Zero, error) {
	round := Begin(ctx, counter, before)
	zeros := map[incident.Version]Zero{}
	for batch := range slices.Chunk(slices.Collect(maps.Keys(before)), batchSize) {
		unpinned, err := withoutRuns(ctx, counter, batch)
		if err != nil {
			return nil, err
		}
		for _, v := range unpinned {
			if zeros[v], err = round.None(v); err != nil {
				return nil, err
			}
		}
	}
	return zeros, nil
}

// withoutRuns halves the versions until a count finds no run, or one version is left.
func withoutRuns(ctx context.Context, counter Counter, versions []incident.Version) ([]incident.Version, error) {
	if len(versions) == 1 {
		open, err := counter.CountPinned(ctx, versions[0])
		if err != nil || open.Count > 0 {
			return nil, err
		}
		return versions, nil
	}
	if none, err := counter.NonePinned(ctx, versions); none || err != nil {
		return versions, err
	}
	first, err := withoutRuns(ctx, counter, versions[:len(versions)/2])
	if err != nil {
		return nil, err
	}
	second, err := withoutRuns(ctx, counter, versions[len(versions)/2:])
	return slices.Concat(first, second), err
}
