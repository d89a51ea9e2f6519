package tests

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// With no kubelet a pod never starts, as with an image that cannot be pulled.
func TestChartWithAMistypedImageUninstallsOrFailsFastWithTheWayOut(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t, harness.WorkerDeploymentKind, harness.ConnectionKind)
	cluster.RunJobs(t)
	helm := func(code int, args ...string) harness.Result {
		result := cluster.Run(t, "helm", append(args, "--namespace", "pinwatch")...)
		require.Equal(t, code, result.Code, result)
		return result
	}
	install := []string{"install", "pinwatch", harness.Chart(t), "--create-namespace", "--set", "image.repository=example.com/pinwtach"}

	assert.NotContains(t, helm(0, install...).Stdout, "TemporalWorkerDeployment")
	assert.NotContains(t, helm(0, "get", "hooks", "pinwatch").Stdout, "pre-delete", "there can be nothing to release")
	withLifeboat := helm(0, "upgrade", "pinwatch", harness.Chart(t), "--reuse-values", "--dry-run=server", "--set", "config.lifeboat.enabled=true,rbac.lifeboatClusterWide=true")
	assert.Contains(t, withLifeboat.Stdout, "pinwatch-pre-delete")
	helm(0, "uninstall", "pinwatch", "--timeout", "10s")

	cluster.InstallCRDs(t, harness.TemporalWorkerDeploymentKind, harness.TemporalConnectionKind)
	assert.Regexp(t, `(?s)v1\.5.*TemporalWorkerDeployment`, helm(0, append(install, "--set", "releaseHook.startSeconds=1")...).Stdout)
	assert.Regexp(t, "cannot-start.*uninstall-with-no-hooks", helm(1, "uninstall", "pinwatch").Stderr)
	helm(0, "uninstall", "pinwatch", "--no-hooks")
	left := cluster.Run(t, "kubectl", "get", "jobs,deployments,configmaps", "--namespace", "pinwatch", "--selector", "app.kubernetes.io/name=pinwatch", "--output", "name")
	assert.Empty(t, left.Stdout)
}
