package config

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// testHost has the given variables, and only the files under /secrets.
func testHost(env map[string]string) host {
	return host{
		getenv: func(name string) string { return env[name] },
		checkFile: func(path string) error {
			if !strings.HasPrefix(path, "/secrets/") {
				return fs.ErrNotExist
			}
			return nil
		},
	}
}

func parseText(source string) (Config, error) {
	return parse("c.yaml", []byte(source), testHost(nil))
}

const clean = `cluster: prod-é
targets:
  - address: temporal:7233
    namespaces: [payments]
teardown:
  drainTimeout: 36h
slack:
  tokenFile: /secrets/slack
  channel: "#incidents"
`

func inUTF16(order binary.AppendByteOrder, s string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestEverySpellingOfAFileGivesTheSameConfig(t *testing.T) {
	want := Default()
	want.Cluster = "prod-é"
	want.Targets = []Target{{Address: "temporal:7233", Namespaces: []string{"payments"}}}
	want.Teardown.DrainTimeout = 36 * time.Hour
	want.Slack.TokenFile, want.Slack.Channel = "/secrets/slack", "#incidents"
	with := func(old, replacement string) string { return strings.ReplaceAll(clean, old, replacement) }

	for name, source := range map[string]string{
		"clean":              clean,
		"BOM":                "\ufeff" + clean,
		"CRLF":               with("\n", "\r\n"),
		"CR":                 with("\n", "\r"),
		"UTF-16 LE":          inUTF16(binary.LittleEndian, "\ufeff"+with("\n", "\r\n")),
		"UTF-16 BE":          inUTF16(binary.BigEndian, "\ufeff"+clean),
		"document marks":     "---\n# nothing\n---\n" + clean + "---\n",
		"empty sections":     clean + "kubernetes:\ndetector: {}\nguard: null\ntemporal:\n  visibilityRPS:\n",
		"days":               with("36h", "1d12h"),
		"scheme":             with("temporal:7233", "grpc://Temporal:7233/"),
		"no port":            with("temporal:7233", "temporal"),
		"one item as a list": with("[payments]", "payments"),
		"repeated item":      with("[payments]", "[payments, payments]"),
		"loose scalars":      clean + "listen: 8080\nleaderElection: yes\ntemporal: {visibilityRPS: \"5\"}\n",
		"URL without slash":  clean + "  apiURL: https://slack.com/api\n",
		"merge":              with("  drainTimeout: 36h", "  drainTimeout: 36h\n  <<: {drainTimeout: 1h, mode: Enforce}"),
		"JSON": "{\n\t\"cluster\": \"prod-\\u00e9\",\n\t\"targets\":[{\"address\":\"temporal:7233\",\"namespaces\":[\"payments\"],\"tls\":null}],\n" +
			"\t\"teardown\":{\"drainTimeout\":\"36h\"},\"slack\":{\"tokenFile\":\"/secrets/slack\",\"channel\":\"#incidents\"}\n}",
	} {
		got, err := parseText(source)
		if assert.NoError(t, err, name) {
			assert.Equal(t, want, got, name)
		}
	}
}

func TestAnEmptyFileGivesTheDefaults(t *testing.T) {
	for _, source := range []string{"", "\n", "---\n", "# comment", "{}", "\ufeff"} {
		got, err := parseText(source)
		require.NoError(t, err)
		assert.Equal(t, Default(), got)
	}
}

func TestTLSIsOnWhenTheFileImpliesIt(t *testing.T) {
	for lines, on := range map[string]bool{
		"address: https://t":       true,
		"address: t\n  tls:":       true,
		"address: t\n  tls: {}":    true,
		"address: t\n  tls: true":  true,
		"address: t\n  tls: false": false,
		"address: http://t":        false,
	} {
		got, err := parseText("targets:\n- namespaces: [a]\n  " + lines)
		require.NoError(t, err, lines)
		assert.Equal(t, on, got.Targets[0].TLS != nil, lines)
	}
}

var mistakes = map[string]string{
	"teardown:\n  drainTimout: 1h":               `line 2: teardown.drainTimout: unknown key; did you mean "drainTimeout"?`,
	"state_namespace: a":                         `did you mean "stateNamespace"?`,
	"teardown:\nmode: observe":                   "line 2: mode: unknown key; check the indentation: it belongs at teardown.mode",
	"zzzzzz: 1":                                  "unknown key; the keys here are cluster, listen",
	"slack:\n  token: abc":                       "name that in tokenFile",
	"cluster: a\ncluster: b":                     "line 2: cluster: is already set on line 1",
	"cluster: a\n---\ncluster: b":                "line 2: a second YAML document",
	"slack:\n  channel: #incidents":              "line 2: slack.channel: YAML took the channel for a comment",
	"slack:\n  routes:\n  - channel: #a":         "line 3: slack.routes[0].channel: YAML took",
	"slack:\n  tokenFile: /secrets/s":            "line 1: slack.channel: is missing",
	"slack:\n  tokenFile: /nowhere/s":            `slack.tokenFile: cannot read "/nowhere/s"`,
	"detector:\n\tgrace: 1m":                     "indent with spaces",
	"detector:\n  schedule: @every 1m":           "put quotes around a value that starts with @",
	"detector:\n  schedule: */5 * * * *":         "put quotes around",
	"detector: {schedule: 0 0 30 2 *}":           "detector.schedule: \"0 0 30 2 *\" is not a schedule: it never fires",
	"detector: {grace: 10}":                      `detector.grace: "10" is not a duration`,
	"detector: {grace: -1s}":                     "detector.grace: cannot be negative",
	"detector: {grace: [1m]}":                    "detector.grace: must be a single value",
	"```yaml\ncluster: a\n```":                   "remove the ``` lines",
	"cluster:\u00a0a\nlisten: 80":                "non-breaking spaces",
	"// mine\n{\n\"cluster\": \"a\"}":            "starts with #, not //",
	"detector: 5":                                "the keys here are schedule, grace, allQueues, blindAfter",
	"teardown: {drainTimeout: 3d1s}":             "teardown.drainTimeout: is over the limit of 72h",
	"teardown: {retryInterval: 0s}":              "teardown.retryInterval: must be above zero",
	"teardown: {mode: audit}":                    "write enforce or observe",
	"temporal: {visibilityRPS: .nan}":            "temporal.visibilityRPS: must be a number above zero",
	"temporal: {visibilityRPS: fast}":            "is not a number",
	"leaderElection: maybe":                      "neither true nor false",
	"leaseDuration: 500ms":                       "must be 1s or more",
	"listen: localhost":                          "listen: is not an address",
	"teardown:\n  mode:":                         "line 2: teardown.mode: has no value; write enforce or observe",
	"teardown: {mode: null}":                     "teardown.mode: has no value",
	"teardown: {mode: ''}":                       "is not a mode",
	"teardown: {<<: {mode: ~}}":                  "teardown.mode: has no value",
	"kubernetes:\n  namespaces:":                 "kubernetes.namespaces: has no value",
	"lifeboat:\n  automatic:":                    "lifeboat.automatic: has no value",
	"slack:\n  routes:\n  - temporalNamespaces:": "slack.routes[0].temporalNamespaces: has no value",
	"runbookURL: wiki/page":                      "runbookURL: is not a web address",
	"kubernetes: {namespaces: [a, B]}":           `kubernetes.namespaces[1]: "B" is not a Kubernetes namespace`,
	"kubernetes:\n  namespaces:\n  -":            "kubernetes.namespaces[0]",
	"targets: [{address: t}]":                    "targets[0].namespaces: is missing",
	"targets: [{namespaces: [a]}]":               "targets[0].address: the address is missing",
	"cluster: caf\xe9":                           "save it as UTF-8",
	"targets: &t [*t]":                           "aliases expanded",
	"slack: {routes: [{}]}":                      "slack.routes[0]: changes nothing",
	"targets: {address: t, namespaces: '*'}":     "is not a Temporal namespace",

	"teardown: {mode: observe}\nlifeboat: {enabled: true}":                      "line 2: lifeboat.enabled",
	"kubernetes: {readSecrets: false}\nlifeboat: {enabled: true}":               "line 2: lifeboat.enabled",
	"kubernetes: {keepPodTemplates: false}\nlifeboat: {enabled: true}":          "line 2: lifeboat.enabled",
	"kubernetes: {namespaces: [a]}\nlifeboat: {enabled: true, namespaces: [b]}": "line 2: lifeboat.namespaces",
	"lifeboat: {replicas: 0}":                                                      "line 1: lifeboat.replicas",
	"teardown: {mode: observe}\nguard: {enabled: true}":                            "line 2: guard.enabled",
	"slack: {tokenFile: /secrets/a, webhookURLFile: /secrets/b}":                   "keep one",
	"slack: {webhookURLFile: /secrets/b, routes: [{channel: a}]}":                  "a webhook posts only to its own channel",
	"targets: [{address: t, namespaces: [a], tls: {certFile: /secrets/c}}]":        "both certFile and keyFile",
	"targets: [{address: 'http://t', namespaces: [a], apiKeyFile: /secrets/k}]":    "remove the scheme",
	"targets: [{address: t, namespaces: [a]}, {address: 'T:7233', namespaces: a}]": "same address and namespace as targets[0]",
}

func TestAMistakeIsNamedWithItsKeyAndFix(t *testing.T) {
	for source, want := range mistakes {
		_, err := parseText(source)
		assert.ErrorContains(t, err, want, source)
	}
}

func TestAllMistakesAreListedUpToALimit(t *testing.T) {
	_, err := parseText(strings.Repeat("nope: 1\n", 25))
	require.Error(t, err)
	assert.Equal(t, maxProblemsShown, strings.Count(err.Error(), "unknown key"))
	assert.ErrorContains(t, err, "and 5 more")
}

func TestSlackVariablesAreValidatedLikeFiles(t *testing.T) {
	h := testHost(map[string]string{"SLACK_BOT_TOKEN": "xoxb-1"})
	_, err := parse("c.yaml", nil, h)
	assert.ErrorContains(t, err, "slack.channel: is missing, and a bot token (SLACK_BOT_TOKEN) needs it")
	_, err = parse("c.yaml", []byte("slack: {channel: a, webhookURLFile: /secrets/w}"), h)
	assert.ErrorContains(t, err, "both a bot token (SLACK_BOT_TOKEN) and a webhook (slack.webhookURLFile)")
}

func TestErrorsNeverRepeatAPastedSecret(t *testing.T) {
	for _, secret := range []string{"xoxb-12-Ahunter2", "https://hooks.example/T0/hunter2", "eyJhbGciOi.hunter2.c2ln", "me:hunter2@host"} {
		for _, place := range []string{
			"%s", "%s: 1", "cluster: *%s", "slack: %s", "slack: {token: '%s'}", "slack: {tokenFile:%s}", "slack: {tokenFile: '%s'}",
			"slack: {webhookURLFile: '%s'}", "slack: {repeatInterval: '%s'}", "leaderElection: '%s'", "listen: '%s'",
			"stateNamespace: '%s'", "detector: {schedule: '%s * * * *'}", "teardown: {mode: '%s'}",
			"targets: [{address: '%s'}]", "targets: [{apiKeyFile: '%s'}]", "targets: [{tls: '%s'}]",
		} {
			_, err := parseText(fmt.Sprintf(place, secret))
			require.Error(t, err, place)
			assert.NotContains(t, err.Error(), "hunter2", place)
		}
	}
}

func TestLoadChecksTheFilesOnDisk(t *testing.T) {
	dir := t.TempDir()
	write := func(name, content string) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	withKey := func(path string) string {
		return write("c.yaml", "targets: [{address: t, namespaces: [a], apiKeyFile: "+path+"}]")
	}
	t.Setenv("SLACK_BOT_TOKEN", "")

	_, err := Load(withKey(write("key", "k\n")))
	require.NoError(t, err)
	_, err = Load(withKey(write("empty", "")))
	assert.ErrorContains(t, err, "it is empty")
	_, err = Load(withKey(dir))
	assert.ErrorContains(t, err, "it is a directory")
	_, err = Load(filepath.Join(dir, "absent.yaml"))
	assert.ErrorIs(t, err, fs.ErrNotExist)
	_, err = Load(write("limit.yaml", strings.Repeat("#", maxFileBytes)))
	require.NoError(t, err)
	_, err = Load(write("large.yaml", strings.Repeat("#", maxFileBytes+1)))
	assert.ErrorContains(t, err, "1 MiB")
}

func TestUTF16WithNoByteOrderMarkIsRefusedByName(t *testing.T) {
	for _, order := range []binary.AppendByteOrder{binary.LittleEndian, binary.BigEndian} {
		_, err := parse("c.yaml", []byte(inUTF16(order, clean)), testHost(nil))
		assert.ErrorContains(t, err, "UTF-16 with no byte order mark", order)
	}
}

func FuzzConfig(f *testing.F) {
	f.Add([]byte(clean))
	f.Add([]byte(inUTF16(binary.LittleEndian, "\ufeff"+clean)))
	for source := range mistakes {
		f.Add([]byte(source))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		cfg, err := parse("c.yaml", data, testHost(nil))
		if err != nil {
			require.True(t, strings.HasPrefix(err.Error(), "c.yaml: "), err)
			return
		}
		_, err = ParseSchedule(cfg.Detector.Schedule)
		require.NoError(t, err)
		require.Contains(t, []Mode{Enforce, Observe}, cfg.Teardown.Mode)
		require.LessOrEqual(t, cfg.Teardown.DrainTimeout, MaxDrainTimeout)
		require.Positive(t, cfg.Teardown.RetryInterval)
		for _, target := range cfg.Targets {
			again, err := NormalizeAddress(target.Address)
			require.NoError(t, err)
			require.Equal(t, target.Address, again)
		}
	})
}
