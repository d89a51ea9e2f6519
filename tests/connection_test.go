package tests

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// Connections with no credentials are what every other teardown test uses.

func TestTeardownThroughAConnectionWithAnAPIKey(t *testing.T) {
	t.Parallel()
	const key = "key-3f9a1c77e2"
	f, proxy := harness.New(t), harness.NewTemporalProxy(t, harness.ProxySpec{APIKeys: []string{key}})
	f.SetAPIKeySecret("credentials", key+"\n")
	f.CreateConnection(harness.ConnectionSpec{Address: proxy.Address, APIKeySecret: "credentials"})

	tearDownKeepingSecret(t, f, key)

	assert.NotEmpty(t, proxy.Calls(harness.Writes))
	for _, call := range proxy.Calls() {
		assert.Equal(t, key, call.APIKey(), call.Method)
	}
}

func TestTeardownThroughAConnectionWithMutualTLS(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA() // trusted only through the Secret's ca.crt
	cert := ca.Issue("worker")
	f, proxy := harness.New(t), harness.NewTemporalProxy(t, harness.ProxySpec{CA: ca, Clients: []string{"worker"}})
	f.SetTLSSecret("credentials", cert, ca)
	f.CreateConnection(harness.ConnectionSpec{Address: proxy.Address, TLSSecret: "credentials"})

	tearDownKeepingSecret(t, f, strings.Split(cert.KeyPEM, "\n")[1])

	assert.NotEmpty(t, proxy.Calls(harness.Writes))
}

func TestScanThroughAConnectionWithAServerName(t *testing.T) {
	t.Parallel()
	const serverName = "payments.example.com"
	f, proxy := harness.New(t), harness.NewTemporalProxy(t, harness.ProxySpec{ServerName: serverName, Clients: []string{"worker"}})
	f.SetTLSSecret("credentials", harness.TrustedCA().Issue("worker"), nil)
	f.CreateConnection(harness.ConnectionSpec{Kind: harness.ConnectionKind, Address: proxy.Address, TLSSecret: "credentials", ServerName: serverName})
	f.CreateTWD(harness.TWDSpec{Kind: harness.WorkerDeploymentKind})

	d := f.StartDaemon()

	d.WaitMetric(0, "pinwatch_target_stranded_executions", "temporal_address", proxy.Address)
}

// tearDownKeepingSecret runs a teardown and a scan through the default Connection, and checks that the secret shows nowhere.
func tearDownKeepingSecret(t *testing.T, f *harness.Fixture, secret string) {
	t.Helper()
	twd := f.Deploy(harness.TWDSpec{}, "v1")
	f.Temporal.StartPinned(twd.Version("v1"), 1)
	d := f.StartDaemon()
	twd.WaitHeld()

	twd.Uninstall()

	assert.Equal(t, 1, d.WaitEvent("PinnedExecutionsStranded").Int("count"))
	f.Temporal.WaitDeploymentGone(twd.Deployment)
	d.WaitMetric(1, "pinwatch_stranded_executions", "kind", "VersionDeleted")
	_, metrics := d.Get("/metrics")
	assert.NotContains(t, d.Output()+metrics, secret)
	for _, record := range f.Ledger() {
		assert.NotContains(t, record.String(), secret)
	}
	for _, event := range f.Events("") {
		assert.NotContains(t, event.String(), secret)
	}
}
