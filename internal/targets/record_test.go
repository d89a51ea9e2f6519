package targets

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The file sets every field of format 1. Never edit it.
func storedRecord(t *testing.T) (*record, string) {
	stored, err := os.ReadFile("testdata/target-format-1.json")
	require.NoError(t, err)
	var r record
	require.NoError(t, json.Unmarshal(stored, &r))
	require.NoError(t, r.Validate())
	return &r, string(stored)
}

func TestFormat1OpensWhole(t *testing.T) {
	r, stored := storedRecord(t)
	again, err := json.Marshal(r)
	require.NoError(t, err)
	assert.JSONEq(t, stored, string(again))
}

func TestTargetIsForgottenAfterSevenDaysWithNoTWDAndNoStrandedRun(t *testing.T) {
	const day = 24 * time.Hour
	r, _ := storedRecord(t)
	start := r.UnusedSince

	assert.True(t, r.age(start.Add(6*day), nil, false))
	assert.Len(t, r.Vacated, 1)
	assert.True(t, r.age(start.Add(8*day), nil, true), "runs are stranded")
	assert.Empty(t, r.Vacated)
	assert.True(t, r.age(start.Add(9*day), nil, false), "the seven days begin anew")
	assert.True(t, r.age(start.Add(20*day), r.Endpoints, false), "it has a TWD")
	assert.True(t, r.age(start.Add(21*day), nil, false))
	assert.Len(t, r.Endpoints, 1, "the last route is what the scan uses")
	assert.False(t, r.age(start.Add(29*day), nil, false))
}
