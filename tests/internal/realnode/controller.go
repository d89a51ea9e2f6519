//go:build e2e && linux

package realnode

import (
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// RealController reports whether a real worker controller runs, in which case TeamSpec.Deletion has no effect.
func RealController() bool { return os.Getenv(controllerVariable) != "" }

// realController is one process for all tests, since the port of its webhooks is fixed. Nothing calls those.
var realController struct {
	once    sync.Once
	process *harness.Process
}

// lasting is a test whose processes outlive it. They end when the harness shuts down.
type lasting struct{ harness.T }

func (lasting) Cleanup(func()) {}

func needRealController(t harness.T, cluster *harness.Cluster) {
	t.Helper()
	realController.once.Do(func() {
		require.NoError(t, cluster.InstallSmallCRD("WorkerResourceTemplate"))
		tmp, cert := harness.TempDir(t), harness.TrustedCA().Issue("webhook")
		certs := filepath.Join(tmp, "k8s-webhook-server", "serving-certs")
		require.NoError(t, os.MkdirAll(certs, 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(certs, "tls.crt"), []byte(cert.CertPEM), 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(certs, "tls.key"), []byte(cert.KeyPEM), 0o600))
		realController.process = harness.Command{
			Path: os.Getenv(controllerVariable),
			Args: []string{"--metrics-bind-address=0", "--health-probe-bind-address=0"},
			Env:  []string{"KUBECONFIG=" + cluster.Kubeconfig, "TMPDIR=" + tmp, "POD_NAMESPACE=kube-system", "CONTROLLER_IDENTITY=temporal-worker-controller"},
		}.Start(lasting{t})
	})
	p := realController.process
	require.NotNil(t, p, "the worker controller could not be started")
	if !p.Running() {
		t.Fatalf("the worker controller has ended: %s", p.Wait())
	}
}

// realControllerLog returns the last lines about a namespace, or the last of all if the controller has ended.
func realControllerLog(namespace string) string {
	const maxLines, maxLength = 60, 600
	p := realController.process
	var lines []string
	for line := range strings.Lines(p.Stderr()) {
		if strings.Contains(line, `"`+namespace+`"`) || !p.Running() {
			lines = append(lines, strings.TrimSpace(line[:min(len(line), maxLength)]))
		}
	}
	return strings.Join(lines[max(0, len(lines)-maxLines):], "\n")
}
