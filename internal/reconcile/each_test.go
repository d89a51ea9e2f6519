package reconcile

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestMapKeepsTheOrderAndTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		startedAfter := Map([]time.Duration{3, 1, 1, 5, 1}, 2, func(takes time.Duration) time.Duration {
			defer time.Sleep(takes)
			return time.Since(began)
		})
		assert.Equal(t, []time.Duration{0, 0, 1, 2, 3}, startedAfter)
	})
}

func TestTryMapStopsAtTheFirstError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failure := errors.New("refused")
		results, err := TryMap(t.Context(), []string{"hangs", "works", "fails", "is left out"}, 2, func(ctx context.Context, item string) (string, error) {
			switch item {
			case "hangs":
				<-ctx.Done()
				return "", ctx.Err()
			case "fails":
				time.Sleep(time.Second)
				return "", failure
			}
			return item, nil
		})
		assert.Equal(t, failure, err)
		assert.Equal(t, []string{"", "works", "", ""}, results)
	})
}

func TestTryMapLeavesNothingOutInSilenceWhenItsContextHasEnded(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := TryMap(ctx, []int{1, 2}, 1, func(ctx context.Context, n int) (int, error) { return n, ctx.Err() })
	assert.ErrorIs(t, err, context.Canceled)
}
