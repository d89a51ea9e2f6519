package deletion

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// The file sets every field of format 1, a Subject's included. Never edit it.
func TestFormat1OpensWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/teardown-format-1.json")
	require.NoError(t, err)
	var record Record
	require.NoError(t, json.Unmarshal(stored, &record))
	require.NoError(t, record.Validate())

	again, err := json.Marshal(record)
	require.NoError(t, err)
	require.JSONEq(t, string(stored), string(again))
}

func TestRecordThatNamesNothingIsCorrupt(t *testing.T) {
	require.Error(t, new(Record).Validate())
}
