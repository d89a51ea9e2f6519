package reconcile

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTurnEndsWhenItsHolderIsDoneOrHasHadItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns, began := NewTurns[string](2*time.Second), time.Now()
		take := func(key string) func() {
			end, err := turns.Take(t.Context(), key)
			require.NoError(t, err)
			return end
		}

		take("a")()
		hanging := take("a")
		take("b")
		assert.Zero(t, time.Since(began))

		take("a")
		assert.Equal(t, 2*time.Second, time.Since(began))

		hanging()
		take("a")
		assert.Equal(t, 4*time.Second, time.Since(began), "a late end frees nobody else's turn")
	})
}

func TestOnlyAFreeTurnIsTakenOnceTheWaitHasEnded(t *testing.T) {
	turns := NewTurns[string](time.Hour)
	ended, cancel := context.WithCancel(t.Context())
	cancel()

	end, err := turns.Take(ended, "a")
	require.NoError(t, err)
	defer end()

	_, err = turns.Take(ended, "a")
	assert.ErrorIs(t, err, context.Canceled)
}
