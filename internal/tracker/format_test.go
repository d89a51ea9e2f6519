package tracker

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// The files in testdata stand for the records in users' clusters, with every
// field set. Never edit them to make a test pass.
func TestFormat1RecordsOpenWhole(t *testing.T) {
	for file, record := range map[string]interface{ Validate() error }{
		"testdata/incident.format1.json": &incident.Incident{},
		"testdata/audit.format1.json":    &storedAudit{},
	} {
		golden, err := os.ReadFile(file)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(golden, record), file)
		assert.NoError(t, record.Validate(), file)
		rewritten, err := json.Marshal(record)
		require.NoError(t, err)
		assert.JSONEq(t, string(golden), string(rewritten), file)
	}
}
