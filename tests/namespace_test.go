package tests

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// proxyListing hides the namespaces of the other tests, which share the server.
func proxyListing(t *testing.T, namespaces ...string) *harness.TemporalProxy {
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
	harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.ListNamespacesResponse) {
		r.Namespaces = slices.DeleteFunc(r.Namespaces, func(n *workflowservice.DescribeNamespaceResponse) bool {
			return !slices.Contains(namespaces, n.GetNamespaceInfo().GetName())
		})
	})
	return proxy
}

func TestScanAndOthersFailInANamespaceThatNobodyChose(t *testing.T) {
	t.Parallel()
	stranded, healthy, idle := harness.NewNamespace(t), harness.NewNamespace(t), harness.NewNamespace(t)
	v1 := crawlerBuild("v1")
	run := stranded.Strand(v1, 1)[0]
	stranded.DeleteDeployment(v1.Deployment) // Only its pinned run is left.
	healthy.StartCurrent(v1)
	healthy.WaitListed(v1)
	start := func(proxy *harness.TemporalProxy, args ...string) *harness.Process {
		return harness.Command{Args: append(args, "--address", proxy.Address, "--call-timeout", "2m")}.Start(t)
	}

	all := proxyListing(t, "default", stranded.Name, healthy.Name, idle.Name)
	for _, args := range [][]string{
		{"scan"}, {"versions"}, {"check", v1.Deployment}, {"check", v1.Deployment, "--strict=false"}, {"explain", run.WorkflowID},
		append([]string{"rescue", "auto-upgrade", "--yes"}, v1.Flags()...),
	} {
		result := assertExit(t, start(all, args...), 1, "no namespace was chosen", "-n "+stranded.Name, "-n "+healthy.Name)
		assert.NotContains(t, result.Stderr, idle.Name)
		assert.NotContains(t, result.Stdout, "No ")
	}
	for _, command := range []string{"scan", "versions"} {
		assertExit(t, start(all, command, "-o", "json"), 1, `"complete": false`)
		assertExit(t, start(all, command, "-n", "default"), 0)
	}

	unused := proxyListing(t, "default", idle.Name)
	assertExit(t, start(unused, "scan"), 0, "No stranded workflows")
	assertExit(t, start(unused, "versions"), 0)
	allow := unused.Deny(func(c harness.Call) bool {
		request, ok := c.Request.(*workflowservice.ListWorkerDeploymentsRequest)
		return ok && request.GetNamespace() == idle.Name
	})
	assertExit(t, start(unused, "scan"), 1, "could not be looked at", idle.Name)
	allow()
	unused.Deny(harness.Method("ListNamespaces"))
	assertExit(t, start(unused, "scan"), 1, "could not be looked at", "-n default")

	stored := homeWith(t, fmt.Sprintf("env: {default: {namespace: %s}}", stranded.Name))
	assertExit(t, harness.Command{Args: []string{"scan", "--address", all.Address}, Env: []string{stored}}.Start(t), 2, run.WorkflowID)
}

func TestMisspeltSettingIsNotTakenForTheDefaultNamespace(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	proxy := proxyListing(t, "default") // Only the setting shows that another was meant.
	toml := func(content string) string {
		return "TEMPORAL_CONFIG_FILE=" + harness.WriteFile(t, "temporal.toml", content)
	}
	scan := func(variable string, args ...string) *harness.Process {
		return harness.Command{Args: append([]string{"scan", "--address", proxy.Address}, args...), Env: []string{variable}}.Start(t)
	}
	for _, c := range [][2]string{
		{toml("[profile.default]\nnamespce = 'secret'"), `profile.default.namespce: did you mean "namespace"`},
		{toml("[profile.default]\nns = 'secret'"), "unknown key profile.default.ns"},
		{toml("[profiles.default]\nnamespace = 'secret'"), "profiles.default.namespace: did you mean \"namespace\" under [profile.default]"},
		{toml("[default]\nnamespace = 'secret'"), "under [profile.default]"},
		{toml("namespace = 'secret'"), "under [profile.default]"},
		{toml("[profile.default.tls]\ndisabled = true\nnamespace = 'secret'"), "profile.default.tls.namespace"},
		{toml("[profile.dfault]\nnamespace = 'secret'"), `"dfault": did you mean "default"`},
		{homeWith(t, "env: {default: {namespce: secret}}"), `did you mean "namespace"`},
		{homeWith(t, "env: {Default: {namespace: secret}}"), `no environment "default"; it has "Default"`},
		{homeWith(t, "envs: {default: {namespace: secret}}"), `unknown key "envs"`},
		{homeWith(t, "env: ["), "temporal.yaml"},
		{"TEMPORAL_NAMESPCE=secret", "did you mean TEMPORAL_NAMESPACE"},
	} {
		assert.NotContains(t, assertExit(t, scan(c[0]), 1, c[1]).Stderr, "secret")
		assertExit(t, scan(c[0], "-n", ns.Name), 0, "warning", c[1])
	}

	sound := toml(`
[profile.default]
grpc_meta = { namespace = "a header" }
codec = { endpoint = "unused" }
ext.tool.namespace = "another program's"
retries = 3
[profile.other]
namespce = "not the selected profile's"
`)
	assert.Empty(t, assertExit(t, scan(sound), 0).Stderr)
}

func TestHugeSettingsAreRefusedUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 30; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	keys := func(n int) (lines string) {
		for i := range n {
			lines += fmt.Sprintf("k%d = 1\n", i)
		}
		return lines
	}
	large := harness.WriteFile(t, "large", "")
	require.NoError(t, os.Truncate(large, 4<<30))
	file := func(content string) string { return harness.WriteFile(t, "settings", content) }
	scan := func(flag, path string) *harness.Process {
		// Go dies with exit code 2 when it reaches the cap, which is the hook's memory limit.
		args := slices.Concat([]string{"-c", `ulimit -d 262144; exec "$0" scan "$@"`, harness.Binary(t), flag, path}, ns.Flags())
		return harness.Command{Path: "/bin/sh", Args: args}.Start(t)
	}
	for _, c := range [][3]string{
		{"--config-file", file("[" + strings.Repeat("a.", 40_000) + "a]"), "limit of 8 levels"},
		{"--config-file", file(strings.Repeat(`"a".`, 20_000) + "a = 1"), "limit of 8 levels"},
		{"--config-file", file("a = " + strings.Repeat("{a=", 2000) + "1" + strings.Repeat("}", 2000)), "limit of 8 levels"},
		{"--config-file", file("a = " + strings.Repeat("[", 80_000)), "limit of 5000 keys"},
		{"--config-file", file("['" + strings.Repeat("a", 500_000) + "']\n" + keys(4000)), "limit of 256 bytes"},
		{"--config-file", file(keys(6000)), "limit of 5000 keys"},
		{"--config-file", large, "limit of 1 MiB"},
		{"--env-file", large, "limit of 1 MiB"},
		{"--env-file", file(bomb), "limit of 5000 keys"},
		{"--env-file", file("env: &e {<<: *e}"), "limit of 8 levels"},
		{"--env-file", file(strings.Repeat("a: 1\n", 20_000)), "given twice"},
		{"--env-file", file(strings.Repeat("[", 1<<20)), "is not UTF-8 YAML"},
		{"--tls-ca-path", large, "limit of 1 MiB"},
	} {
		assertExit(t, scan(c[0], c[1]), 1, c[2])
	}
	long := strings.Repeat("[{a.b=\n", 20_000)
	assertExit(t, scan("--config-file", file("[profile.other.tls] # "+strings.Repeat("[", 50)+"\nserver_ca_cert_data = '''"+long+"'''\nclient_key_data = \"\"\""+long+"\"\"\"")), 0)
}
