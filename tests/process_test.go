package tests

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestDaemonIsHealthyAtOnceAndReadyWhenItHasListedTheCluster(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	kube := harness.NewKubeProxy(t, f.Cluster)
	twds := harness.Resource("temporalworkerdeployments")
	release := kube.Hang(twds)
	d := f.NewDaemon(harness.DaemonSpec{Kubeconfig: kube.Kubeconfig})

	d.Launch()

	kube.WaitCalls(1, twds)
	status, _ := d.Get("/healthz")
	assert.Equal(t, http.StatusOK, status)
	status, _ = d.Get("/readyz")
	assert.Equal(t, http.StatusServiceUnavailable, status)

	release()

	d.WaitReady()
	d.WaitMetric(1, "pinwatch_build_info")
	d.WaitMetric(1, "pinwatch_leader")
}

func TestSIGTERMStopsTheDaemonCleanlyInTheMiddleOfACall(t *testing.T) {
	t.Parallel()
	f, proxy := viaProxy(t)
	twd := f.CreateTWD(harness.TWDSpec{})
	listing := harness.Method("ListWorkflowExecutions")
	proxy.Hang(listing)
	d := f.StartDaemon()
	twd.WaitHeld()
	proxy.WaitCalls(1, listing)

	assert.Equal(t, 0, d.Stop())

	assert.Empty(t, d.Events("ScanFailed"), "a shutdown is not a failed scan")
	assert.Empty(t, d.Records("level", "ERROR"))
	assert.Empty(t, d.Process().Stderr())
	assert.True(t, twd.HasFinalizer(harness.CleanupFinalizer), "a deletion must wait for the next start")
}

func TestGoInstallGivesABinaryThatWorksInAnyFolder(t *testing.T) {
	t.Parallel()
	bin := harness.TempDir(t)
	install := harness.Command{
		Path: "go", Args: []string{"install", "./cmd/pinwatch"}, Dir: harness.Root(t),
		Env: append(os.Environ(), "GOBIN="+bin), Timeout: 10 * time.Minute,
	}.Run(t)
	require.Zero(t, install.Code, install)
	installed := filepath.Join(bin, "pinwatch")

	// Every command of the harness starts in an empty folder.
	f := harness.New(t)
	scan := harness.Command{Path: installed, Args: append([]string{"scan"}, f.Temporal.Flags()...)}.Run(t)
	assert.Zero(t, scan.Code, scan)
	d := f.StartDaemonWith(harness.DaemonSpec{Binary: installed, Config: []string{harness.TargetConfig(f.Temporal.Address, f.Temporal.Name)}})
	d.WaitMetric(0, "pinwatch_target_stranded_executions")
}
