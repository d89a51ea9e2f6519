//go:build e2e && linux

package realnode

import (
	"os"
	"path/filepath"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
	"github.com/pinwatch/pinwatch/tests/internal/sandbox"
)

const (
	updateVariable = "PINWATCH_TEST_UPDATE"
	// updatedFolder is the one place where the sandbox can leave a file.
	updatedFolder = "updated"
)

// AssertGolden compares a text with a file of tests/e2e/testdata. With PINWATCH_TEST_UPDATE set, it replaces that file.
func AssertGolden(t harness.T, name, text string) {
	t.Helper()
	if os.Getenv(updateVariable) != "" {
		require.NoError(t, os.WriteFile(staged("tests", "e2e", updatedFolder, name), []byte(text), 0o644))
		return
	}
	golden, err := os.ReadFile(staged("tests", "e2e", "testdata", name))
	require.NoError(t, err)
	assert.Equal(t, string(golden), text, "if this is meant, run the test with %s=1, and read the change", updateVariable)
}

// keepGoldenFiles copies those that the tests have replaced into the repository.
func keepGoldenFiles(t harness.T, program sandbox.Program) {
	files, err := filepath.Glob(filepath.Join(program.Dir, updatedFolder, "*"))
	require.NoError(t, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(harness.Root(t), "tests", "e2e", "testdata", filepath.Base(file)), text, 0o644))
	}
}
