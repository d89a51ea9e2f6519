package tests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func childMounting(sources ...corev1.VolumeSource) func(*appsv1.Deployment) {
	return func(d *appsv1.Deployment) {
		for i, source := range sources {
			d.Spec.Template.Spec.Volumes = append(d.Spec.Template.Spec.Volumes, corev1.Volume{Name: fmt.Sprint("extra-", i), VolumeSource: source})
		}
	}
}

func TestDoctorSaysWhichVersionsCouldNotGetALifeboat(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	large, outside := harness.New(t, harness.WithTemporal(f.Temporal)), harness.New(t, harness.WithTemporal(f.Temporal))
	secret := func(name string, optional bool) corev1.VolumeSource {
		return corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name, Optional: &optional}}
	}
	claim := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "cache"}}

	// No pod runs here: doctor reads only what Kubernetes shows.
	crawler := f.Deploy(harness.TWDSpec{Refs: f.CreatePodRefs("crawler")})
	crawler.CreateChild(harness.ChildSpec{BuildID: "sound", Edit: childMounting(secret("optional", true))})
	crawler.CreateChild(harness.ChildSpec{BuildID: "claim", Edit: childMounting(claim)})
	f.Deploy(harness.TWDSpec{Name: "bare", Refs: harness.PodRefs{Secret: "a", ConfigMap: "b", ServiceAccount: "c"}}).CreateChild(harness.ChildSpec{BuildID: "v1"})
	var bulk []corev1.VolumeSource
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		large.SetSecret(name, corev1.SecretTypeOpaque, map[string]string{"bulk": strings.Repeat("x", 900<<10)})
		bulk = append(bulk, secret(name, false))
	}
	heavy := large.Deploy(harness.TWDSpec{})
	heavy.CreateChild(harness.ChildSpec{BuildID: "heavy", Edit: childMounting(bulk...)})
	heavy.CreateChild(harness.ChildSpec{BuildID: "plain"})
	f.Deploy(harness.TWDSpec{Name: "skipped", Annotations: map[string]string{"pinwatch.dev/lifeboat": "skip"}})
	f.Deploy(harness.TWDSpec{Name: "foreign", DeploymentName: outside.Namespace + "/theirs"})
	outside.Deploy(harness.TWDSpec{})

	watched := fmt.Sprintf("kubernetes: {namespaces: [%s, %s, %s]}", f.Namespace, large.Namespace, outside.Namespace)
	release := f.InstallChart("config: {"+watched+"}", fmt.Sprintf("config: {lifeboat: {enabled: true, namespaces: [%s, %s]}}", f.Namespace, large.Namespace))
	pod := release.StartPod()
	harness.Eventually(t, "the five pod templates", func() bool {
		kept, err := f.Cluster.Client.CoreV1().Secrets(f.StateNamespace).List(harness.Context(), metav1.ListOptions{LabelSelector: "pinwatch.dev/record=pod-template"})
		require.NoError(t, err)
		return len(kept.Items) == 5
	})
	pod.Stop()
	assertNeverForbidden(t, pod)
	crawler.CreateChild(harness.ChildSpec{BuildID: "unseen"})

	kubeconfig := f.Cluster.KubeconfigFor(t, f.Cluster.ServiceAccountToken(t, f.StateNamespace, "pinwatch"))
	doctor := func(wantCode int, config string) string {
		lines := doctorLines(t, wantCode, nil, "--kubeconfig", kubeconfig, "--config", f.ConfigFile(watched, config))
		assert.NotContains(t, lines, harness.Password)
		return lines
	}
	lines := doctor(0, fmt.Sprintf("lifeboat: {enabled: true, namespaces: [%s, %s]}", f.Namespace, large.Namespace))
	names := strings.NewReplacer("HERE", f.Namespace, "LARGE", large.Namespace, "OUTSIDE", outside.Namespace)
	for _, want := range []string{
		"ok lifeboat in namespace HERE: has all",
		"ok versions: 3 of 6 versions can get a lifeboat, not counting those of 3 worker deployments",
		"warning TemporalWorkerDeployment HERE/skipped: gets no lifeboat: it is annotated pinwatch.dev/lifeboat=skip",
		"warning TemporalWorkerDeployment HERE/foreign: gets no lifeboat: its deployment name starts with another namespace's",
		"warning TemporalWorkerDeployment OUTSIDE/crawler: gets no lifeboat: its namespace is not in lifeboat.namespaces",
		"warning version HERE/crawler:unseen: no pod template is kept",
		"warning version HERE/crawler:claim: its pods mount PersistentVolumeClaim HERE/cache, which a lifeboat never re-creates",
		"warning version HERE/bare:v1: its pods need Secret HERE/a, which does not exist",
		"warning version HERE/bare:v1: its pods need ConfigMap HERE/b, which does not exist",
		"warning version HERE/bare:v1: its pods need ServiceAccount HERE/c, which does not exist",
		"warning version LARGE/crawler:heavy: the objects that workers' pods refer to in LARGE take 4.4 MiB, and pinwatch keeps 4.0 MiB",
	} {
		assert.Contains(t, lines, names.Replace(want))
	}
	assert.Equal(t, 6, strings.Count(lines, "warning version "), lines)
	off := doctor(0, "lifeboat: {enabled: false}")
	assert.Regexp(t, `ok lifeboat: is off, so uninstalling a worker deployment \(6 found\) strands its pinned runs.* `+
		`set lifeboat.enabled; or gate uninstalls with pinwatch check; or .*helm.sh/resource-policy=keep`, off)
	assert.NotContains(t, off, "lifeboat in")

	// From here on pinwatch may only list in one of the namespaces.
	for _, args := range [][]string{
		{"delete", "role", "pinwatch:" + f.StateNamespace + ":lifeboat"},
		{"patch", "role", "pinwatch:" + f.StateNamespace, "--type", "merge", "--patch", `{"rules": [{"apiGroups": ["temporal.io", "apps"], "resources": ["*"], "verbs": ["list"]}]}`},
	} {
		result := f.Cluster.Run(t, "kubectl", append(args, "--namespace", f.Namespace)...)
		require.Zero(t, result.Code, result)
	}
	waitLifeboatRights(t, f, f.Namespace, false)
	lines = doctor(1, fmt.Sprintf("lifeboat: {enabled: true, namespaces: [%s]}", f.Namespace))
	assert.Regexp(t, names.Replace(`failed lifeboat in namespace HERE: may not update deployments/scale, which lifeboat.enabled needs Fix: .*resources: \[deployments/scale\], verbs: \[update\]`), lines)
	assert.Equal(t, 9, strings.Count(lines, "failed lifeboat in "), lines)
	assert.Regexp(t, names.Replace("warning version HERE/crawler:claim, HERE/crawler:sound, HERE/crawler:unseen: cannot read Secret HERE/crawler, .*forbidden"), lines)
	assert.Contains(t, lines, "0 of 4 versions")
}
