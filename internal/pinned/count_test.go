package pinned

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

type fakeCounter struct {
	withRuns []string
	// failAt is the number of the call that fails.
	calls, failAt int
}

func (*fakeCounter) AwaitIndex(context.Context, ...string) error { return nil }

func (c *fakeCounter) NonePinned(_ context.Context, versions []incident.Version) (bool, error) {
	if c.calls++; c.calls == c.failAt {
		return false, errors.New("outage")
	}
	return !slices.ContainsFunc(versions, func(v incident.Version) bool { return slices.Contains(c.withRuns, v.BuildID) }), nil
}

func (c *fakeCounter) CountPinned(ctx context.Context, v incident.Version) (temporal.Pinned, error) {
	none, err := c.NonePinned(ctx, []incident.Version{v})
	if none || err != nil {
		return temporal.Pinned{}, err
	}
	return temporal.Pinned{Count: 1}, nil
}

func uncounted(n int) map[incident.Version]Zero {
	versions := map[incident.Version]Zero{}
	for i := range n {
		versions[incident.Version{Deployment: "prod/crawler", BuildID: strconv.Itoa(i)}] = Zero{}
	}
	return versions
}

func TestCountAllFindsTheFewVersionsWithRunsInFewCalls(t *testing.T) {
	counter, want := &fakeCounter{withRuns: []string{"7", "250"}}, uncounted(300)
	maps.DeleteFunc(want, func(v incident.Version, _ Zero) bool { return slices.Contains(counter.withRuns, v.BuildID) })

	zeros, err := CountAll(t.Context(), counter, uncounted(300))

	require.NoError(t, err)
	assert.ElementsMatch(t, slices.Collect(maps.Keys(want)), slices.Collect(maps.Keys(zeros)))
	for _, zero := range zeros {
		assert.True(t, zero.Pending(), "a first zero is not believed")
	}
	assert.LessOrEqual(t, counter.calls, 3+2*2*7, "three batches, and two halves at each of seven levels for each version with runs")
}

func TestCountAllGivesNoZeroIfAnyCountFails(t *testing.T) {
	whole := &fakeCounter{withRuns: []string{"1"}}
	_, err := CountAll(t.Context(), whole, uncounted(8))
	require.NoError(t, err)
	for call := 1; call <= whole.calls; call++ {
		zeros, err := CountAll(t.Context(), &fakeCounter{withRuns: whole.withRuns, failAt: call}, uncounted(8))
		assert.Error(t, err)
		assert.Empty(t, zeros)
	}
}
