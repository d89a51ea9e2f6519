package detector

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// TestMain seeds the property tests. -rapid.seed=0 explores afresh.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "20260827"); err != nil {
		panic(err)
	}
	m.Run()
}

func TestRotationReachesEveryKeyAndNeverSkipsAFinding(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		keys := rapid.SliceOfNDistinct(rapid.Int(), 1, 40, rapid.ID).Draw(t, "keys")
		limit := rapid.IntRange(1, 10).Draw(t, "limit")
		var r rotation[int]
		findings, lastChecked := map[int]bool{}, map[int]int{}
		for round := 1; round <= 60; round++ {
			due := r.next(keys, limit)
			require.LessOrEqual(t, len(due), limit+len(findings))
			for k := range findings {
				require.Contains(t, due, k)
			}
			for _, k := range due {
				found := rapid.IntRange(0, 4).Draw(t, "outcome") == 0
				if delete(findings, k); found {
					findings[k] = true
				}
				r.checked(k, found)
				lastChecked[k] = round
			}
			for _, k := range keys {
				require.LessOrEqual(t, round-lastChecked[k], len(keys)/limit+1)
			}
		}
	})
}

func TestRotationForgetsKeysThatAreGone(t *testing.T) {
	var r rotation[string]
	r.next([]string{"a", "b"}, 2)
	r.checked("a", true)
	r.checked("stranger", true)
	assert.Equal(t, []string{"b"}, r.next([]string{"b"}, 1))
	assert.Len(t, r.turns, 1)
}

func TestAddressesOfOneNamespaceUniteUnderTheFirstActiveOne(t *testing.T) {
	at := func(address, deployment string) Target {
		return Target{
			Target:  incident.Target{Address: address, Namespace: "payments"},
			Covers:  func(d string) bool { return d == deployment },
			Vacated: []incident.Vacated{{Deployment: deployment}},
		}
	}
	first, second := at("temporal:7233", "a/x"), at("10.0.0.1:7233", "b/y")

	united, addresses, ok := unite([]Target{first, second, first})

	require.True(t, ok)
	assert.Equal(t, []incident.Target{first.Target, second.Target}, addresses)
	assert.Equal(t, first.Target, (&namespace{}).reportedAs(addresses, second.Target))
	assert.Equal(t, second.Target, (&namespace{standby: map[incident.Target]bool{first.Target: true}}).reportedAs(addresses, second.Target))
	assert.Len(t, united.Vacated, 3)
	assert.Equal(t, []bool{true, true, false}, []bool{united.Covers("a/x"), united.Covers("b/y"), united.Covers("c/z")})

	second.Covers = nil
	united, _, _ = unite([]Target{first, second})
	assert.True(t, united.Covers("c/z"))
}
