package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// homeWith returns the HOME variable of a user whose `temporal env` file has that content.
func homeWith(t *testing.T, stored string) string {
	home := harness.TempDir(t)
	folder := filepath.Join(home, ".config", "temporalio")
	require.NoError(t, os.MkdirAll(folder, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(folder, "temporal.yaml"), []byte(stored), 0o600))
	return "HOME=" + home
}

// arrival is where a command's calls went, and what they carried.
type arrival struct{ server, namespace, apiKey, client, team string }

type namedProxies map[string]*harness.TemporalProxy

// arrivals runs a command, and returns the distinct arrivals of its calls that name a namespace.
func (p namedProxies) arrivals(t *testing.T, command harness.Command) ([]arrival, harness.Result) {
	for _, proxy := range p {
		proxy.Reset()
	}
	result := command.Run(t)
	var seen []arrival
	for name, proxy := range p {
		for _, c := range proxy.Calls() {
			if request, ok := c.Request.(interface{ GetNamespace() string }); ok {
				if a := (arrival{name, request.GetNamespace(), c.APIKey(), c.ClientName, c.Header.Get("X-Team")}); !slices.Contains(seen, a) {
					seen = append(seen, a)
				}
			}
		}
	}
	return seen, result
}

func TestPinwatchAndTheTemporalCLIArriveAtTheSamePlace(t *testing.T) {
	t.Parallel()
	shop, other := harness.NewNamespace(t).Name, harness.NewNamespace(t).Name
	ca := harness.NewCA()
	proxies := namedProxies{
		"decoy":  harness.NewTemporalProxy(t, harness.ProxySpec{}),
		"plain":  harness.NewTemporalProxy(t, harness.ProxySpec{}),
		"tls":    harness.NewTemporalProxy(t, harness.ProxySpec{TLS: true}),
		"mutual": harness.NewTemporalProxy(t, harness.ProxySpec{CA: ca, Clients: []string{"ann", "bob"}, ServerName: "temporal.internal"}),
	}
	ann, bob := ca.Issue("ann"), ca.Issue("bob")
	words := []string{"SHOP", shop, "OTHER", other, "ANN_CERT_PEM", ann.CertPEM, "ANN_KEY_PEM", ann.KeyPEM, "CA_PEM", ca.PEM}
	for name, content := range map[string]string{"ANN_CERT": ann.CertPEM, "ANN_KEY": ann.KeyPEM, "BOB_CERT": bob.CertPEM, "BOB_KEY": bob.KeyPEM, "CA_FILE": ca.PEM} {
		words = append(words, name, harness.WriteFile(t, "pem", content))
	}
	for name, proxy := range proxies {
		words = append(words, "@"+name, proxy.Address)
	}
	words = append(words, "@template", strings.Replace(proxies["plain"].Address, "127.0.0.1", "${namespace}", 1))
	fill := strings.NewReplacer(words...).Replace
	// The default profile keeps a program that misses a setting away from localhost:7233.
	profiles := harness.WriteFile(t, "temporal.toml", fill(`
[profile.default]
address = "@decoy"
[profile.prod]
address = "@tls"
namespace = "OTHER"
api_key = "profile-key"
grpc_meta = { x-team = "profile" }
[profile.login]
address = "@tls"
namespace = "SHOP"
oauth = { access_token = "login-token", expires_at = "2999-01-01T00:00:00Z" }
`))
	home := homeWith(t, fill(`
env:
  default: {address: "@plain", namespace: OTHER}
  shop: {address: "@plain", namespace: SHOP, codec-auth: unused, deployment-name: not/this}
  cloud: {address: "@tls", namespace: SHOP, api-key: stored-key, grpc-meta: x-team=stored}
  keyed-plain: {address: "@plain", namespace: SHOP, api-key: stored-key, tls: false}
  secure: {address: "@tls", namespace: SHOP, tls: true}
  name-only: {address: "@plain", namespace: SHOP, tls-server-name: temporal.internal}
  mutual: {address: "@mutual", namespace: SHOP, tls-cert-path: ANN_CERT, tls-key-path: ANN_KEY, tls-ca-path: CA_FILE, tls-server-name: temporal.internal}
  via-profile: {profile: prod, namespace: SHOP}
`))
	words = append(words, "ELSEWHERE", harness.WriteFile(t, "envs.yaml", fill(`env: {default: {address: "@plain", namespace: SHOP}, shop: {address: "@tls", namespace: OTHER, tls: "true"}}`)))
	fill = strings.NewReplacer(words...).Replace
	const mutual = "TEMPORAL_ADDRESS=@mutual TEMPORAL_NAMESPACE=SHOP TEMPORAL_TLS_SERVER_NAME=temporal.internal "
	const older = "TEMPORAL_TLS_CERT=ANN_CERT TEMPORAL_TLS_KEY=ANN_KEY TEMPORAL_TLS_CA=CA_FILE "

	for _, c := range []struct {
		name, args, env string
		stored          bool
		want            arrival
	}{
		{"TEMPORAL_ENV", "", "TEMPORAL_ENV=shop", true, arrival{"plain", shop, "", "", ""}},
		{"--env over TEMPORAL_ENV", "--env cloud", "TEMPORAL_ENV=shop", true, arrival{"tls", shop, "stored-key", "", "stored"}},
		{"the stored default", "--env default", "", true, arrival{"plain", other, "", "", ""}},
		{"the stored default, unasked", "", "TEMPORAL_ADDRESS=@decoy TEMPORAL_NAMESPACE=SHOP", true, arrival{"plain", other, "", "", ""}},
		{"flags over the stored default", "--address @decoy", "", true, arrival{"decoy", other, "", "", ""}},
		{"--env-file", "--env shop --env-file ELSEWHERE", "", true, arrival{"tls", other, "", "", ""}},
		{"--env-file alone", "--env-file ELSEWHERE", "", true, arrival{"plain", shop, "", "", ""}},
		{"flags over an environment", "--env cloud -n OTHER --api-key flag-key --grpc-meta x-other=1", "", true, arrival{"tls", other, "flag-key", "", ""}},
		{"an environment over variables", "--env cloud", "TEMPORAL_ADDRESS=@decoy TEMPORAL_NAMESPACE=OTHER TEMPORAL_API_KEY=k TEMPORAL_GRPC_META_X_TEAM=v", true, arrival{"tls", shop, "stored-key", "", "stored"}},
		{"variables beside an environment", "--env secure", "TEMPORAL_API_KEY=k TEMPORAL_GRPC_META_X_TEAM=v", true, arrival{"tls", shop, "k", "", "v"}},
		{"an environment over a profile", "--env secure --profile prod", "", true, arrival{"tls", shop, "profile-key", "", "profile"}},
		{"an environment that names a profile", "--env via-profile", "", true, arrival{"tls", shop, "profile-key", "", "profile"}},
		{"an environment with variables off", "--disable-config-env", "TEMPORAL_ENV=shop TEMPORAL_API_KEY=k " + older, true, arrival{"plain", shop, "", "", ""}},
		{"a stored key without TLS", "--env keyed-plain", "", true, arrival{"plain", shop, "stored-key", "", ""}},
		{"a stored server name alone", "--env name-only", "", true, arrival{"plain", shop, "", "", ""}},
		{"stored certificates", "--env mutual", "TEMPORAL_TLS_CERT=BOB_CERT TEMPORAL_TLS_KEY=BOB_KEY", true, arrival{"mutual", shop, "", "ann", ""}},
		{"older variables", "", mutual + older, false, arrival{"mutual", shop, "", "ann", ""}},
		{"older variables with PEM", "", mutual + "TEMPORAL_TLS_CERT_DATA=ANN_CERT_PEM TEMPORAL_TLS_KEY_DATA=ANN_KEY_PEM TEMPORAL_TLS_CA_DATA=CA_PEM", false, arrival{"mutual", shop, "", "ann", ""}},
		{"older variables over newer", "", mutual + older + "TEMPORAL_TLS_CLIENT_CERT_PATH=BOB_CERT TEMPORAL_TLS_CLIENT_KEY_PATH=BOB_KEY", false, arrival{"mutual", shop, "", "ann", ""}},
		{"flags over older variables", "--tls-cert-path BOB_CERT --tls-key-path BOB_KEY", mutual + older, false, arrival{"mutual", shop, "", "bob", ""}},
		{"older variables with TLS off", "--address @plain -n SHOP", older + "TEMPORAL_TLS=false", false, arrival{"plain", shop, "", "", ""}},
		{"variables over a profile", "", "TEMPORAL_PROFILE=prod TEMPORAL_NAMESPACE=SHOP TEMPORAL_GRPC_META_X_TEAM=", false, arrival{"tls", shop, "profile-key", "", ""}},
		{"an OAuth login", "--profile login", "TEMPORAL_API_KEY=k", false, arrival{"tls", shop, "login-token", "", ""}},
		{"an OAuth login alone", "", "TEMPORAL_PROFILE=login", false, arrival{"tls", shop, "login-token", "", ""}},
		{"--api-key over a login", "--profile login --api-key flag-key", "", false, arrival{"tls", shop, "flag-key", "", ""}},
		{"the namespace in the address", "--address @template -n localhost", "", false, arrival{"plain", "localhost", "", "", ""}},
		{"the variables of tctl, which neither reads", "-n SHOP", "TEMPORAL_CLI_ADDRESS=@plain", false, arrival{"decoy", shop, "", "", ""}},
	} {
		t.Run(c.name, func(t *testing.T) {
			split := func(s string) (filled []string) {
				for word := range strings.FieldsSeq(s) {
					name, value, _ := strings.Cut(word, "=")
					if strings.HasPrefix(name, "TEMPORAL_") {
						filled = append(filled, name+"="+fill(value))
					} else {
						filled = append(filled, fill(word))
					}
				}
				return filled
			}
			env := append(split(c.env), "TEMPORAL_CONFIG_FILE="+profiles)
			if c.stored {
				env = append(env, home)
			}
			for _, command := range []harness.Command{
				{Path: harness.Tool(t, "temporal"), Args: []string{"workflow", "count"}},
				{Args: []string{"check", "--deployment-name", "prod/crawler"}},
			} {
				command.Args, command.Env = append(command.Args, split(c.args)...), env
				got, result := proxies.arrivals(t, command)
				assert.Equal(t, []arrival{c.want}, got, "%v\n%s", command.Args, result)
			}
		})
	}
}

func TestStoredEnvironmentIsReadOrTheCommandSaysWhyNot(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	runs := ns.Strand(crawlerBuild("v1"), 1)
	ns.StartCurrent(crawlerBuild("v2")) // So that a command which calls Temporal is printed.
	const key = "key-that-is-secret"
	keyed := harness.NewTemporalProxy(t, harness.ProxySpec{APIKeys: []string{key}})
	file := filepath.Join(harness.TempDir(t), "my envs.yaml")
	for name, value := range map[string]string{"address": keyed.Address, "namespace": ns.Name, "api-key": key} {
		result := harness.Command{Path: harness.Tool(t, "temporal"), Args: []string{"env", "set", "--env-file", file, "--env", "shop", "-k", name, "-v", value}}.Run(t)
		require.Zero(t, result.Code, result)
	}
	content, err := os.ReadFile(file)
	require.NoError(t, err)
	saved := string(content)
	// Whatever is missed, the address is never the default.
	loopback := "TEMPORAL_ADDRESS=" + ns.Address
	shop := func(stored string) []string { return []string{"TEMPORAL_ENV=shop", homeWith(t, stored)} }
	expired := harness.WriteFile(t, "temporal.toml", fmt.Sprintf("[profile.default.oauth]\naccess_token = %q\nexpires_at = \"2020-01-01T00:00:00Z\"\n", key))

	for name, c := range map[string]struct {
		args, env []string
		code      int
		says      string
	}{
		"as saved":                      {nil, shop(saved), 2, "prod/crawler"},
		"as saved on Windows":           {nil, shop("\ufeff" + strings.ReplaceAll(saved, "\n", "\r\n")), 2, "prod/crawler"},
		"an unknown environment":        {[]string{"--env", "shpo"}, shop(saved), 1, `no environment "shpo"; it has "shop"`},
		"an empty name":                 {[]string{"--env", ""}, shop(saved), 1, "--env is empty"},
		"no stored environments":        {nil, []string{"TEMPORAL_ENV=shop"}, 1, `no environment "shop"`},
		"a missing file":                {[]string{"--env-file", "nowhere.yaml"}, nil, 1, "nowhere.yaml"},
		"a folder":                      {nil, []string{"TEMPORAL_ENV_FILE=."}, 1, "is a directory"},
		"a file with no default":        {[]string{"--env-file", file}, nil, 1, `no environment "default"`},
		"a file that is not needed":     {[]string{"-n", ns.Name}, []string{"TEMPORAL_ENV_FILE=" + file}, 2, "prod/crawler"},
		"a file of another shape":       {nil, shop("env:\n  shop: " + key), 1, "line 2"},
		"a value that is no boolean":    {nil, shop("env: {shop: {tls: " + key + "}}"), 1, "tls must be true or false"},
		"a misspelt key":                {nil, shop("env: {shop: {Namespace: " + ns.Name + "}}"), 1, `did you mean "namespace"`},
		"a default that is not chosen":  {nil, []string{homeWith(t, strings.Replace(saved, "shop:", "default:", 1))}, 2, "prod/crawler"},
		"a bad file that is not chosen": {[]string{"-n", ns.Name}, []string{homeWith(t, "env: [")}, 2, "temporal.yaml"},
		"a missing TOML file":           {nil, []string{"TEMPORAL_CONFIG_FILE=nowhere.toml"}, 1, "TEMPORAL_CONFIG_FILE"},
		"an expired login":              {[]string{"--config-file", expired}, nil, 1, "has expired"},
	} {
		t.Run(name, func(t *testing.T) {
			args := append([]string{"check", "--deployment-name", "prod/crawler"}, c.args...)
			result := harness.Command{Args: args, Env: append(c.env, loopback)}.Run(t)
			assert.Equal(t, c.code, result.Code, result)
			assert.Contains(t, result.Stdout+result.Stderr, c.says)
			assert.NotContains(t, result.Stdout+result.Stderr, key[:7])
		})
	}

	profiles := harness.WriteFile(t, "temporal.toml", fmt.Sprintf("[profile.prod]\napi_key = %q\n", key))
	for name, env := range map[string][]string{
		"an environment": {loopback, "TEMPORAL_ENV=shop", "TEMPORAL_ENV_FILE=" + file},
		"a profile":      {"TEMPORAL_ADDRESS=" + keyed.Address, "TEMPORAL_NAMESPACE=" + ns.Name, "TEMPORAL_PROFILE=prod", "TEMPORAL_CONFIG_FILE=" + profiles},
	} {
		t.Run("a printed command carries "+name+" to another shell", func(t *testing.T) {
			result := harness.Command{Args: []string{"explain", "-o", "json", "-w", runs[0].WorkflowID}, Env: env}.Run(t)
			assert.NotContains(t, result.Stdout, key)
			var explained explanation
			result.JSON(t, &explained)
			line := commandWith(t, explained.Commands, "rescue auto-upgrade")
			flags, _, _ := strings.Cut(strings.TrimPrefix(line, "pinwatch rescue auto-upgrade"), " --deployment-name")
			assert.Equal(t, 2, runPrinted(t, "pinwatch scan"+flags).Code, line)
			assert.Contains(t, runPrinted(t, "temporal workflow list"+flags).Stdout, runs[0].WorkflowID, line)
		})
	}
}
