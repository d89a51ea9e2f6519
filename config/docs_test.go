package config

import (
	"encoding/json"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readFile(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

// settableKeys returns the keys that take a value, leaving out the sections.
func settableKeys() []string {
	all := keyPaths("", reflect.TypeFor[Config]())
	return slices.DeleteFunc(slices.Clone(all), func(key string) bool {
		return slices.ContainsFunc(all, func(other string) bool {
			return strings.HasPrefix(other, key+".") || strings.HasPrefix(other, key+"[].")
		})
	})
}

func TestTheManualHasEveryKeyWithItsDefault(t *testing.T) {
	_, tables, _ := strings.Cut(readFile(t, "../docs/configuration.md"), "## Keys")
	tables, _, _ = strings.Cut(tables, "\n## ")
	var keys []string
	var documented Config
	for _, row := range regexp.MustCompile("(?m)^\\| `(.+?)` \\|(?: `(.+?)`)? \\|").FindAllStringSubmatch(tables, -1) {
		key, value := row[1], row[2]
		if keys = append(keys, key); value == "" {
			continue
		}
		depth := strings.Count(key, ".")
		root, err := onlyDocument(strings.ReplaceAll(key, ".", ": {") + ": '" + value + "'" + strings.Repeat("}", depth))
		require.NoError(t, err)
		found := &problems{lines: map[string]int{}}
		decoder{problems: found}.decode("", root, reflect.ValueOf(&documented).Elem())
		require.NoError(t, found.err())
	}
	assert.ElementsMatch(t, settableKeys(), keys)
	assert.Equal(t, Default(), documented)
}

func TestEveryKeyThatNeedsAValueExistsAndIsInTheManual(t *testing.T) {
	_, section, _ := strings.Cut(readFile(t, "../docs/configuration.md"), "## How values are read")
	for key := range needsValue {
		assert.Contains(t, settableKeys(), key)
		assert.Contains(t, section, "`"+key+"`")
	}
}

func TestTheManualsExampleIsValid(t *testing.T) {
	_, example, _ := strings.Cut(readFile(t, "../docs/configuration.md"), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	cfg, err := parseText(example)
	require.NoError(t, err)
	assert.NotEmpty(t, cfg.Targets)
}

type schema struct {
	Properties map[string]schema
	Items      *schema
}

func (s schema) keys(prefix string) []string {
	if s.Items != nil && s.Items.Properties != nil {
		return s.Items.keys(prefix + "[]")
	} else if s.Properties == nil {
		return []string{prefix}
	}
	var keys []string
	for name := range maps.Keys(s.Properties) {
		keys = append(keys, s.Properties[name].keys(join(prefix, name))...)
	}
	return keys
}

func TestTheChartsSchemaHasEveryKey(t *testing.T) {
	var values schema
	require.NoError(t, json.Unmarshal([]byte(readFile(t, "../deploy/helm/pinwatch/values.schema.json")), &values))
	setByTheChart := []string{"listen", "stateNamespace", "guard.enabled"}
	assert.ElementsMatch(t, settableKeys(), append(values.Properties["config"].keys(""), setByTheChart...))
}
