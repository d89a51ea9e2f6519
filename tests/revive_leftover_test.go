package tests

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestDoctorAndCheckNameARevivedDeploymentOnlyOnceItIsNotNeeded(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	ns := f.Temporal
	f.CreateConnection(harness.ConnectionSpec{})
	twd := f.CreateTWD(harness.TWDSpec{})
	v1 := twd.Version("v1")
	child := twd.CreateChild(harness.ChildSpec{BuildID: "v1"})
	kubectl := func(args ...string) {
		result := f.Cluster.Run(t, "kubectl", args...)
		require.Zero(t, result.Code, result)
	}
	d := f.StartDaemon("teardown: {mode: observe}")
	var manifest harness.Result
	harness.Eventually(t, "the template to be kept", func() bool {
		manifest = f.Pinwatch(append([]string{"rescue", "revive"}, v1.Flags()...)...)
		return manifest.Code == 0
	})
	d.Stop()
	kubectl("apply", "-f", harness.WriteFile(t, "revived.yaml", manifest.Stdout))
	revived := f.Object(harness.DeploymentKind, child.Name+"-revived")
	ns.StartWorker(harness.WorkerSpec{Version: v1, Host: revived.Name + "-5d4f8b7c9d-x2k9q"})
	ns.SetCurrent(v1)
	run := ns.StartPinned(v1, 1)
	doctor := func() string {
		return doctorLines(t, 0, nil, "--kubeconfig", f.Cluster.Kubeconfig, "--config", f.ConfigFile())
	}
	subject := "Deployment " + f.Namespace + "/" + revived.Name
	removal := regexp.MustCompile(`kubectl (.* delete deployments .*)`)

	assert.Contains(t, doctor(), "ok "+subject+": is still needed: "+v1.String()+" has 1 open pinned run")
	assert.NotRegexp(t, removal, ns.Pinwatch("check", twd.Deployment, "--strict=false").Stdout)

	ns.Complete(run...)
	ns.WaitVisible(v1)
	assert.Contains(t, doctor(), "is still needed: "+v1.String()+" gets new work", "its own Deployment has no pod that is ready")

	run = ns.StartPinned(v1, 1) // A current version may never be without one.
	kubectl("patch", "deployment", child.Name, "--namespace", f.Namespace, "--subresource", "status", "--patch", `{"status": {"replicas": 1, "readyReplicas": 1}}`)
	lines := doctor()
	require.Regexp(t, "warning "+subject+": is no longer needed.* has its own workers again.* Fix: "+removal.String(), lines)
	kubectl(append(strings.Fields(removal.FindStringSubmatch(lines)[1]), "--dry-run=server")...)

	ns.Complete(run...)
	ns.WaitVisible(v1)
	ns.StartCurrent(twd.Version("v2"))
	seen := harness.Command{
		Args: []string{"check", "--worker-deployment", twd.Deployment, "--strict=false", "-o", "json"}, Env: []string{"KUBECONFIG=" + f.Cluster.Kubeconfig},
	}.Start(t)
	inferred := ns.Pinwatch("check", twd.Deployment, "--strict=false")
	var report struct {
		Revivals []struct{ Command string } `json:"unneeded_revivals"`
	}
	seen.Wait().JSON(t, &report)
	require.Len(t, report.Revivals, 1)
	assert.Equal(t, removal.FindString(lines), report.Revivals[0].Command)
	require.Zero(t, inferred.Code, inferred)
	require.Contains(t, inferred.Stdout, subject+" is no longer needed")
	kubectl(strings.Fields(removal.FindStringSubmatch(inferred.Stdout)[1])...)
	revived.WaitGone()
	assert.True(t, child.Exists())
}
