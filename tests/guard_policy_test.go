package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const guardCount = "pinwatch.dev/open-pinned-runs"

// tryDelete asks the API server what it would say to a deletion.
func tryDelete(t *testing.T, f *harness.Fixture, twd *harness.TWD, flags ...string) harness.Result {
	return f.Cluster.Run(t, "kubectl", append([]string{
		"delete", twd.Kind.GVR.GroupResource().String(), twd.Name, "--namespace", twd.Namespace, "--dry-run=server",
	}, flags...)...)
}

// waitGuardSays waits for a message, since a new policy takes a moment to apply.
func waitGuardSays(t *testing.T, f *harness.Fixture, twd *harness.TWD, message string) (result harness.Result) {
	harness.Retry(t, "the guard to say "+message, func() error {
		if result = tryDelete(t, f, twd); !strings.Contains(result.Stderr, message) {
			return fmt.Errorf("%s", result)
		}
		return nil
	})
	return result
}

func TestGuardWarnsInKubectlAndHelmWithTheDaemonsCount(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	twd := f.Deploy(harness.TWDSpec{
		Labels:      map[string]string{"app.kubernetes.io/managed-by": "Helm"},
		Annotations: map[string]string{"meta.helm.sh/release-name": "workers", "meta.helm.sh/release-namespace": f.Namespace},
	}, "v1")
	renamed := f.CreateTWD(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Name: "renamed"})
	f.CreateConnection(harness.ConnectionSpec{Kind: harness.ConnectionKind})
	idle := f.CreateTWD(harness.TWDSpec{Name: "idle"})
	f.Temporal.StartPinned(twd.Version("v1"), 6)
	f.Temporal.StartPinned(renamed.RollOut("v1"), 2)

	// A team's own release, which adopts the TWD.
	workers := filepath.Dir(harness.WriteFile(t, "Chart.yaml", "{apiVersion: v2, name: workers, version: 1.0.0}"))
	require.NoError(t, os.Mkdir(filepath.Join(workers, "templates"), 0o700))
	manifest := fmt.Sprintf("apiVersion: temporal.io/v1alpha1\nkind: %s\nmetadata: {name: %s}\n", twd.Kind.Name, twd.Name)
	require.NoError(t, os.WriteFile(filepath.Join(workers, "templates", "twd.yaml"), []byte(manifest), 0o600))
	installed := f.Cluster.Run(t, "helm", "install", "workers", workers, "--namespace", f.Namespace)
	require.Zero(t, installed.Code, installed)

	pod := f.InstallChart("guard: {enabled: true}").StartPod()
	warning := twd.Deployment + " has 6 open pinned workflow run(s)"
	assert.Zero(t, waitGuardSays(t, f, twd, warning).Code, "a warning does not refuse")
	waitGuardSays(t, f, renamed, renamed.Deployment+" has 2 open pinned")
	assert.NotContains(t, tryDelete(t, f, idle).Stderr, "pinned")

	uninstalled := f.Cluster.Run(t, "helm", "uninstall", "workers", "--namespace", f.Namespace)
	require.Zero(t, uninstalled.Code, uninstalled)
	assert.Contains(t, uninstalled.Stderr, warning)
	twd.WaitGone()
	assertNeverForbidden(t, pod)
}

func TestGuardDeniesPeopleButNotKubernetesItself(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	counted := func(f *harness.Fixture, name, count string, labels map[string]string) *harness.TWD {
		return f.CreateTWD(harness.TWDSpec{Name: name, Labels: labels, Annotations: map[string]string{guardCount: count}})
	}
	guarded, overridden := counted(f, "guarded", "6", nil), counted(f, "overridden", "6", nil)
	f.InstallChart("guard: {enabled: true, deny: true}")

	refusal := waitGuardSays(t, f, overridden, "To delete it anyway: ")
	assert.Equal(t, 1, refusal.Code)
	_, command, _ := strings.Cut(refusal.Stderr, "To delete it anyway: kubectl ")
	annotated := f.Cluster.Run(t, "kubectl", strings.Fields(command)...)
	require.Zero(t, annotated.Code, annotated)
	assert.Zero(t, waitGuardSays(t, f, overridden, "has 6 open pinned").Code, "the override still warns")

	for name, result := range map[string]harness.Result{
		"the garbage collector": tryDelete(t, f, guarded, "--as", "system:serviceaccount:kube-system:generic-garbage-collector"),
		"a migration":           tryDelete(t, f, counted(f, "migrated", "6", map[string]string{"temporal.io/migrated-to-wd": "true"})),
		"a malformed count":     tryDelete(t, f, counted(f, "malformed", "many", nil)),
		"another namespace":     tryDelete(t, f, counted(harness.New(t, harness.WithTemporal(f.Temporal)), "elsewhere", "6", nil)),
	} {
		assert.Zero(t, result.Code, "%s: %s", name, result)
	}

	// The release's second revision is the one to go back to.
	chart := f.WorkerChart(harness.WorkerDeploymentKind, f.Temporal.Address, "")
	chart.Install()
	helm := func(args ...string) harness.Result {
		return f.Cluster.Run(t, "helm", append(args, "--namespace", f.Namespace)...)
	}
	upgrade := []string{"upgrade", "crawler", filepath.Join(harness.Root(t), "tests", "testdata", "worker-chart"), "--reuse-values", "--set", "apiKey=second"}
	require.Zero(t, helm(upgrade...).Code)
	chart.TWD.Annotate(guardCount, "6")
	key := f.Object(harness.SecretKind, "temporal-key")
	refusal = helm("uninstall", "crawler")
	require.Equal(t, 1, refusal.Code, refusal)
	assert.Contains(t, helm("status", "crawler").Stdout, "STATUS: uninstalling")
	assert.False(t, key.Exists())
	pasteHelmRollback(t, f, refusal.Stderr)
	assert.True(t, key.Exists() && chart.TWD.Connection.Exists())
	assert.Contains(t, helm(upgrade...).Stdout, "STATUS: deployed")

	assert.Equal(t, 1, tryDelete(t, f, guarded).Code)
	assert.NotContains(t, tryDelete(t, f, guarded).Stderr, "helm")
	f.NamespaceObject().Delete()
	f.NamespaceObject().WaitGone()
}
