package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const gatedValues = `
kind: WorkerDeployment
address: %[1]q
temporalNamespace: %[2]q
apiKey: the-key
pinwatchGate:
  image: example.com/pinwatch
  address: %[1]q
  temporalNamespace: %[2]q
  workerDeployment: crawler
  apiKeySecretRef: {name: temporal-key, key: api-key}
  mutualTLSSecretRef: {name: temporal-tls}
  extraArgs: [--visibility-rps=100]
`

// gatedChart returns a worker's chart with the hook, and makes the account that its pod needs.
func gatedChart(t *testing.T, f *harness.Fixture) string {
	_, err := f.Cluster.Client.CoreV1().ServiceAccounts(f.Namespace).Create(harness.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	chart := t.TempDir()
	require.NoError(t, os.CopyFS(chart, os.DirFS(filepath.Join(harness.Root(t), "tests", "testdata", "worker-chart"))))
	require.NoError(t, os.CopyFS(filepath.Join(chart, "templates"), os.DirFS(filepath.Join(harness.Root(t), "deploy", "hook"))))
	return chart
}

// pasteHelmRollback gives a shell the helm rollback in a message, which may be quoted.
func pasteHelmRollback(t *testing.T, f *harness.Fixture, message string) {
	line := regexp.MustCompile(`helm rollback [^"\n]*`).FindString(message)
	require.NotEmpty(t, line, message)
	result := harness.Command{Path: "/bin/sh", Args: []string{"-c", line}, Env: []string{
		"KUBECONFIG=" + f.Cluster.Kubeconfig, "PATH=" + filepath.Dir(harness.Tool(t, "helm")),
	}}.Run(t)
	require.Zero(t, result.Code, result)
}

func TestHookTrustsTheAuthoritiesThatTheControllerDoes(t *testing.T) {
	t.Parallel()
	private, other, system := harness.NewCA(), harness.NewCA(), harness.TrustedCA()
	for name, c := range map[string]struct {
		server, inSecret, named *harness.CA
		says                    string
	}{
		"the system's, with no ca.crt":       {system, nil, nil, "Temporal has no"},
		"the system's, beside a ca.crt":      {system, other, nil, "Temporal has no"},
		"the Secret's, beside a named one":   {private, private, other, "Temporal has no"},
		"the named one, beside the Secret's": {private, other, private, "Temporal has no"},
		"no other":                           {private, other, nil, "unknown authority"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := harness.New(t)
			proxy := harness.NewTemporalProxy(t, harness.ProxySpec{APIKeys: []string{"the-key"}, Clients: []string{"crawler"}, CA: c.server})
			f.SetTLSSecret("temporal-tls", c.server.Issue("crawler"), c.inSecret)
			values := fmt.Sprintf(gatedValues, proxy.Address, f.Temporal.Name)
			if c.named != nil {
				f.SetCASecret("authority", c.named)
				values += "  caCertSecretRef: {name: authority}\n"
			}
			installed, _ := f.Helm("install", "crawler", gatedChart(t, f), "--values", harness.WriteFile(t, "values.yaml", values))
			require.Zero(t, installed.Code, installed)

			_, hooks := f.Helm("uninstall", "crawler")

			require.Len(t, hooks, 1)
			assert.Contains(t, hooks[0].Stderr, c.says)
		})
	}
}

func TestHookStopsHelmUninstallWithNothingDeletedUntilTheRunsHaveEnded(t *testing.T) {
	t.Parallel()
	f, ca := harness.New(t), harness.NewCA()
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{APIKeys: []string{"the-key"}, Clients: []string{"crawler"}, CA: ca})
	proxy.Deny(harness.Method("ListNamespaces"))
	f.SetTLSSecret("temporal-tls", ca.Issue("crawler"), ca)
	f.NamespaceObject().Patch(`{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}`)
	release := []string{"crawler", gatedChart(t, f), "--values", harness.WriteFile(t, "values.yaml", fmt.Sprintf(gatedValues, proxy.Address, f.Temporal.Name))}
	succeed := func(args ...string) string {
		result, _ := f.Helm(args...)
		require.Zero(t, result.Code, result)
		return result.Stdout
	}
	twd := f.TWD(harness.TWDSpec{Kind: harness.WorkerDeploymentKind})
	objects := []harness.Object{twd.Object, twd.Connection, f.Object(harness.SecretKind, "temporal-key")}
	refused := func(wantCode int) harness.Result {
		result, hooks := f.Helm("uninstall", "crawler")
		require.Equal(t, 1, result.Code, result)
		require.Len(t, hooks, 1)
		assert.Equal(t, wantCode, hooks[0].Code, hooks[0])
		for _, o := range objects {
			assert.Nil(t, o.Get().GetDeletionTimestamp(), o)
		}
		return hooks[0]
	}

	succeed(append([]string{"install"}, release...)...)
	assert.Regexp(t, "(?s)Temporal has no "+twd.Deployment+".*helm rollback", refused(1).Stderr, "no worker has ever registered")
	succeed("uninstall", "crawler", "--no-hooks")
	twd.WaitGone()

	succeed(append([]string{"install"}, release...)...)
	f.Temporal.StartCurrent(twd.Version("v1"))
	runs := f.Temporal.StartPinned(twd.Version("v1"), 2)
	blocked := refused(2)
	assert.Contains(t, blocked.Stdout, runs[0].WorkflowID)
	jobs := f.Cluster.Client.BatchV1().Jobs(f.Namespace)
	job, err := jobs.Get(harness.Context(), "crawler-pinwatch-gate", metav1.GetOptions{})
	require.NoError(t, err, "the Job stays, for its log")
	assert.Zero(t, *job.Spec.BackoffLimit)
	assert.False(t, *job.Spec.Template.Spec.AutomountServiceAccountToken)

	assert.Contains(t, succeed("status", "crawler"), "STATUS: uninstalling")
	upgrade, _ := f.Helm(append([]string{"upgrade"}, release...)...)
	assert.Contains(t, upgrade.Stderr, "has no deployed releases")
	pasteHelmRollback(t, f, blocked.Stderr)
	assert.Contains(t, succeed(append([]string{"upgrade"}, release...)...), "STATUS: deployed")

	assert.Contains(t, refused(2).Stderr, "helm rollback --namespace "+f.Namespace+" crawler 3\n")
	f.Temporal.Complete(runs...)
	succeed("uninstall", "crawler")
	for _, o := range objects {
		o.WaitGone()
	}
	left, err := jobs.List(harness.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	assert.Empty(t, left.Items)
}
