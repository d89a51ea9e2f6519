package metrics

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDocumentedMetricsAndLabelsAreTheCodes(t *testing.T) {
	page, err := os.ReadFile("../../docs/metrics-and-logs.md")
	require.NoError(t, err)
	words := func(s string) []string {
		return slices.Sorted(slices.Values(regexp.MustCompile(`[a-z_]+`).FindAllString(s, -1)))
	}
	expand := strings.NewReplacer("*target*", "temporal_address temporal_namespace", "*version*", "temporal_address temporal_namespace deployment build_id")
	documented := map[string][]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(pinwatch_\\w+)` \\|([^|]*)\\|").FindAllStringSubmatch(string(page), -1) {
		documented[row[1]] = words(expand.Replace(row[2]))
	}

	descriptions := make(chan *prometheus.Desc, 1000)
	New(nil).registry.Describe(descriptions)
	close(descriptions)
	exported := map[string][]string{}
	parts := regexp.MustCompile(`fqName: "(pinwatch_\w+)".*constLabels: \{(\w*).*variableLabels: \{(.*?)\}`)
	for description := range descriptions {
		if match := parts.FindStringSubmatch(description.String()); match != nil {
			exported[match[1]] = words(match[2] + " " + match[3])
		}
	}
	require.NotEmpty(t, exported)
	assert.Equal(t, exported, documented)
}
