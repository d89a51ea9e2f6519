package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// No cluster is configured, so naming the key shows that the file is judged before anything is dialled.
func TestRunRefusesABadConfigAtOnce(t *testing.T) {
	t.Parallel()
	for content, want := range map[string]string{
		"teardown: {holdTimout: 1m}":               `line 1: teardown.holdTimout: unknown key; did you mean "holdTimeout"?`,
		"detector: {grace: 10 minutes}":            `detector.grace: "10 minutes" is not a duration; write a number with the unit`,
		"kubernetes:\n  namespaces:\n  # - prod\n": "line 2: kubernetes.namespaces: has no value",
		"teardown:\n  mode:\n":                     "line 2: teardown.mode: has no value; write enforce or observe",
		"slack: {webhookURLFile: /no/such/file}":   `slack.webhookURLFile: cannot read "/no/such/file"`,
		"{\x00}\x00":                               "UTF-16 with no byte order mark",
		"slack:\r\n  channel: #incidents\r\n":      "line 2: slack.channel: YAML took the channel for a comment",
	} {
		result := harness.Pinwatch(t, "run", "--config", harness.WriteFile(t, "pinwatch.yaml", content))
		assert.Equal(t, 1, result.Code, result)
		assert.Contains(t, result.Stderr, want)
		assert.Empty(t, result.Stdout)
	}

	result := harness.Pinwatch(t, "run", "--config", filepath.Join(t.TempDir(), "absent.yaml"))
	assert.Equal(t, 1, result.Code, result)
	assert.Contains(t, result.Stderr, "no such file or directory; give --config the path")
}

func TestRunRefusesAHugeConfigUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 30; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	large := harness.WriteFile(t, "large.yaml", "")
	require.NoError(t, os.Truncate(large, 4<<30))

	for path, want := range map[string]string{
		large:                                   "over the limit of 1 MiB",
		harness.WriteFile(t, "bomb.yaml", bomb): "aliases expanded",
		harness.WriteFile(t, "cycle.yaml", "slack: &s {<<: *s}"):                  "aliases expanded",
		harness.WriteFile(t, "deep.yaml", strings.Repeat("[", 1<<20)):             "max depth",
		harness.WriteFile(t, "wide.yaml", "["+strings.Repeat("1,", 500_000)+"1]"): "50000 values",
	} {
		// The cap is the chart's memory limit. Go dies with exit code 2 when it is reached.
		result := harness.Command{Path: "/bin/sh", Args: []string{"-c", `ulimit -d 262144; exec "$0" run --config "$1"`, harness.Binary(t), path}}.Run(t)
		assert.Equal(t, 1, result.Code, result)
		assert.Contains(t, result.Stderr, want)
	}
}
