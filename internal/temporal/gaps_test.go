package temporal

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// chains evaluates, for a value in a store of the given order, each of the conditions that gaps joins with AND.
func chains(t require.TestingT, condition, value string, order func(a, b string) int) (holds []bool) {
	shape, bounds := lex(t, condition)
	shape = strings.ReplaceAll(shape, versionAttribute, "")
	for chain := range strings.SplitSeq(shape, ") AND (") {
		var inSome bool
		for gap := range strings.SplitSeq(chain, " OR ") {
			inside := true
			for comparison := range strings.SplitSeq(gap, " AND ") {
				want, known := map[string]int{"<?": -1, ">?": 1}[strings.Trim(comparison, "()")]
				require.True(t, known, comparison)
				inside = inside && order(value, bounds[0]) == want
				bounds = bounds[1:]
			}
			inSome = inSome || inside
		}
		holds = append(holds, inSome)
	}
	return holds
}

func TestGapsHoldEveryOtherVersionInAnyOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := rapid.SliceOfNDistinct(awkwardText.Filter(matchable), 2, 12, rapid.ID).Draw(t, "versions")
		ranked := rapid.Permutation(all).Draw(t, "the store's order")
		order := func(a, b string) int { return cmp.Compare(slices.Index(ranked, a), slices.Index(ranked, b)) }
		require.NotContains(t, chains(t, gaps(versionAttribute, all[1:]), all[0], order), false)
	})
}

func TestGapsLeaveOutTheKnownVersionsInTheCommonCollations(t *testing.T) {
	for name, ranked := range map[string][]string{
		"C":     {"prod-eu/a:1", "prod/app-api:v1", "prod/app2:v1", "prod/app:V2", "prod/app:v1-b555", "prod/app:v1.2-c", "prod/app:v10-a"},
		"ICU":   {"prod-eu/a:1", "prod/app-api:v1", "prod/app:v1-b555", "prod/app:v1.2-c", "prod/app:v10-a", "prod/app:V2", "prod/app2:v1"},
		"glibc": {"prod/app2:v1", "prod/app-api:v1", "prod/app:v10-a", "prod/app:v1.2-c", "prod/app:v1-b555", "prod/app:V2", "prod-eu/a:1"},
	} {
		order := func(a, b string) int { return cmp.Compare(slices.Index(ranked, a), slices.Index(ranked, b)) }
		free := []bool{true, true, true}
		for _, known := range ranked {
			for i, holds := range chains(t, gaps(versionAttribute, ranked), known, order) {
				free[i] = free[i] && !holds
			}
		}
		assert.Contains(t, free, true, "under %s every condition takes in a known version", name)
	}
	assert.Len(t, chains(t, gaps(versionAttribute, []string{"a:1", "b:1"}), "c:1", strings.Compare), 1, "orders that agree are given once")
}

func TestGapsStopGrowing(t *testing.T) {
	var many []string
	for i := range 2000 {
		many = append(many, fmt.Sprintf("app:%04d", i))
	}
	assert.Equal(t, maxGapBounds, strings.Count(gaps(versionAttribute, many), " OR "))
	assert.Equal(t, []bool{true}, chains(t, gaps(versionAttribute, many), "app:2000", strings.Compare))
}
