package pinned

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
)

var v1 = incident.Version{Deployment: "prod/crawler", BuildID: "v1"}

type fakeIndex struct {
	stale error
	calls int
}

func (i *fakeIndex) AwaitIndex(context.Context, ...string) error {
	i.calls++
	return i.stale
}

func TestZeroIsBelievedOnlyAfterASettlingTimeAndAFreshIndex(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		index := &fakeIndex{stale: errors.New("stale")}
		var z Zero
		count := func(takes time.Duration) (err error) {
			round := Begin(t.Context(), index, map[incident.Version]Zero{v1: z})
			time.Sleep(takes)
			z, err = round.None(v1)
			return err
		}

		require.NoError(t, count(time.Minute))
		require.NoError(t, count(time.Minute))
		assert.True(t, z.Pending(), "the second count began too early, however late it ended")
		assert.Zero(t, index.calls)

		require.ErrorIs(t, count(0), index.stale)
		assert.False(t, z.Believed())

		index.stale = nil
		require.NoError(t, count(0))
		require.NoError(t, count(0))
		assert.True(t, z.Believed())
		assert.Equal(t, 2, index.calls, "a zero that is believed costs no more calls")
	})
}

func TestConfirmWaitsOnlyForAZero(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		confirm := func(ctx context.Context, none bool) (counted []time.Duration, err error) {
			start := time.Now()
			err = Confirm(ctx, &fakeIndex{}, v1, func() bool {
				counted = append(counted, time.Since(start))
				return none
			})
			return counted, err
		}

		counted, err := confirm(t.Context(), false)
		require.NoError(t, err)
		assert.Equal(t, []time.Duration{0}, counted)

		counted, err = confirm(t.Context(), true)
		require.NoError(t, err)
		assert.Equal(t, []time.Duration{0, config.SettlingTime()}, counted)

		short, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = confirm(short, true)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
}
