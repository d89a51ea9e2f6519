package tests

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// printedFor returns the words that follow the prefix in a printed command, up to any pipe. None of them is quoted.
func printedFor(t *testing.T, result harness.Result, prefix, command string) []string {
	t.Helper()
	found := regexp.MustCompile(`(?m)^ *` + regexp.QuoteMeta(prefix) + ` (` + command + ` [^|\n]*)`).FindStringSubmatch(result.Stdout)
	require.NotNil(t, found, "no %s %s in %s", prefix, command, result)
	return strings.Fields(found[1])
}

func assertFailsSaying(t *testing.T, result harness.Result, pattern string) {
	t.Helper()
	assert.Equal(t, 1, result.Code, result)
	assert.Regexp(t, pattern, result.Stderr)
}

func TestIncidentCommandsWorkInTheDaemonsPodWithNoOtherFlag(t *testing.T) {
	t.Parallel()
	f, ca := harness.New(t), harness.NewCA()
	ns := f.Temporal
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{Clients: []string{"crawler"}, CA: ca})
	configured := harness.NewTemporalProxy(t, harness.ProxySpec{APIKeys: []string{"own-key"}})
	secret := f.SetTLSSecret("tls", ca.Issue("crawler"), ca)
	f.CreateConnection(harness.ConnectionSpec{Address: proxy.Address, TLSSecret: "tls"})
	twd := f.Deploy(harness.TWDSpec{}, "v1")
	runs := ns.StartPinned(twd.Version("v1"), 2)
	createStateSecret(t, f, "temporal", "key", "own-key")
	release := f.InstallChart(observeValues)
	pod := release.StartPod()
	harness.Eventually(t, "the template to be kept", func() bool {
		return f.Pinwatch(append([]string{"rescue", "revive"}, twd.Version("v1").Flags()...)...).Code == 0
	})
	twd.Child("v1").Delete()
	ns.ForceDeleteVersion(twd.Version("v1"))
	ns.StartCurrent(twd.Version("v2"))
	twd.CreateChild(harness.ChildSpec{BuildID: "v2"})
	ns.Signal(harness.Nudge, runs...)
	id := pod.WaitEvent("StrandedExecutionsDetected", "kind", "VersionDeleted").Str("incident_id")
	harness.Eventually(t, "the incident to advise a move", func() bool { return strings.Contains(f.Pinwatch("incidents", id).Stdout, "rescue move") })
	pod.Stop()
	inPod := "kubectl exec -n " + f.StateNamespace + " deploy/pinwatch -- /pinwatch"
	works := func(code int, says string, args ...string) harness.Result {
		t.Helper()
		result := release.Exec(args...)
		require.Equal(t, code, result.Code, result)
		assert.Contains(t, result.Stdout, says)
		assert.NotRegexp(t, `(?m)^ *pinwatch |own-key|BEGIN`, result.Stdout)
		return result
	}

	works(0, "kind: Deployment", "rescue", "revive", "--incident", id)
	works(0, "Plan: hand 2 runs", "rescue", "auto-upgrade", "--incident", id)
	works(0, twd.Deployment, "versions", "--incident", id)
	works(0, "Plan: move 2 runs", printedFor(t, release.Exec("incidents", id), inPod, "rescue move")...)
	explained := works(2, "stuck", "explain", "--incident", id, "--workflow-id", runs[0].WorkflowID)
	works(0, "Plan: move 1 run", printedFor(t, explained, inPod, "rescue move")...)
	works(0, "kind: Deployment", printedFor(t, explained, inPod, "rescue revive")...)

	configured.Reset()
	assertFailsSaying(t, release.Exec("scan", "--incident", id, "--address", configured.Address), "never those of incident "+id)
	assertFailsSaying(t, release.Exec("scan", "--incident", id, "--tls=false"), "unreachable")
	secret.Delete()
	assertFailsSaying(t, release.Exec("rescue", "move", "--incident", id, "--to-build-id", "v2"),
		`(?s)read Secret `+f.Namespace+`/tls: .*not found.*add --address `+proxy.Address+` and your own`)
	assert.Empty(t, configured.Calls())

	// A configured target's incident, with no deployment.
	release.Upgrade(observeValues, fmt.Sprintf(`config: {targets: [{address: %q, namespaces: [%s], apiKeyFile: /secrets/temporal/key}]}`, configured.Address, ns.Name))
	(&alertRig{Fixture: f, t: t}).putRecord("00000000b1", "1", fmt.Sprintf(
		`{"id": "00000000b1", "kind": "TargetBlind", "temporal_address": %q, "temporal_namespace": %q, "revision": 1, "history": [{"number": 1}]}`, configured.Address, ns.Name))
	scanned := works(2, "VersionDeleted", "scan", "--incident", "00000000b1")
	works(0, "1 resumed", append(printedFor(t, scanned, inPod, "rescue move"), "-w", runs[0].WorkflowID, "--yes", "--wait", harness.Timeout.String())...)

	// The ledger still names the Secret when the TWD has gone.
	twd.Delete()
	twd.WaitGone()
	f.SetTLSSecret("tls", ca.Issue("crawler"), ca)
	ns.StartWorker(harness.WorkerSpec{Version: twd.Version("v2")})
	works(0, "0 failed", "rescue", "move", "--incident", id, "--to-build-id", "v2", "--yes", "--wait", harness.Timeout.String())
	assert.Equal(t, []string{"v2", "v2"}, ns.Complete(runs...))
}

func TestWorkerDeploymentFlagGivesTheAddressTheCredentialsAndTheName(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	ns := f.Temporal
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{APIKeys: []string{"tenant-key"}})
	elsewhere := harness.NewTemporalProxy(t, harness.ProxySpec{APIKeys: []string{"mine"}})
	f.SetAPIKeySecret("key", "tenant-key")
	f.CreateConnection(harness.ConnectionSpec{Address: proxy.Address, APIKeySecret: "key"})
	f.CreateConnection(harness.ConnectionSpec{Kind: harness.ClusterConnectionKind, Address: proxy.Address, APIKeySecret: "key"})
	twd := f.CreateTWD(harness.TWDSpec{})
	renamed := f.CreateTWD(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Name: "shared", ObjectRef: harness.ClusterConnectionKind})
	f.CreateTWD(harness.TWDSpec{Name: "loose", Connection: "absent"})
	ns.StartCurrent(twd.Version("v1"))
	run := ns.StartPinned(twd.Version("v1"), 1)[0]
	ns.StartCurrent(twd.Version("v2"))
	with := func(name string, args ...string) harness.Result {
		return f.Pinwatch(slices.Concat(args, []string{"--worker-deployment", f.Namespace + "/" + name})...)
	}

	checked := with("crawler", "check", "--build-id", "v1", "--strict=false")
	require.Equal(t, 2, checked.Code, checked)
	assert.NotContains(t, checked.Stdout, "tenant-key")
	pasted := harness.Command{Args: printedFor(t, checked, "pinwatch", "rescue move"), Env: []string{"KUBECONFIG=" + f.Cluster.Kubeconfig}}
	assert.Contains(t, pasted.Run(t).Stdout, "Plan: move 1 run")
	assert.Contains(t, with("crawler", "rescue", "move", "--build-id", "v1", "--to-current").Stdout, "Plan: move 1 run")
	assert.Contains(t, with("crawler", "versions").Stdout, run.WorkflowID)
	assert.Zero(t, with("shared", "explain", run.WorkflowID).Code)
	assertFailsSaying(t, with("shared", "check"), "Temporal has no "+renamed.Deployment)

	assertFailsSaying(t, with("typo", "scan"), "there is no WorkerDeployment or TemporalWorkerDeployment "+f.Namespace+"/typo")
	assertFailsSaying(t, with("loose", "scan"), `its TemporalConnection "absent" does not exist`)
	assertFailsSaying(t, f.Pinwatch("scan", "--worker-deployment", "crawler"), "takes NAMESPACE/NAME")
	assertFailsSaying(t, with("crawler", "check", "prod/other"), `--deployment-name is "prod/other", but that of TemporalWorkerDeployment`)
	assertFailsSaying(t, with("crawler", "scan", "-n", ns.Name, "-n", "other"), `--namespace is "other"`)
	assertFailsSaying(t, with("crawler", "scan", "--incident", "0000000000"), "give only one of --incident and --worker-deployment")

	proxy.Reset()
	assertFailsSaying(t, with("crawler", "scan", "--api-key", "mine"), "if you trust it, add --address "+proxy.Address)
	assertFailsSaying(t, with("crawler", "scan", "--address", elsewhere.Address), "Only your own credentials are sent")
	assert.Zero(t, with("crawler", "versions", "--address", elsewhere.Address, "--api-key", "mine").Code)
	assert.Empty(t, proxy.Calls())
	assert.Zero(t, elsewhere.Count(func(c harness.Call) bool { return c.APIKey() == "tenant-key" }))
	proxy.Down()
	assertFailsSaying(t, with("crawler", "check"), "From outside the cluster, give your own --address and credentials, or run this after: kubectl exec")
}
