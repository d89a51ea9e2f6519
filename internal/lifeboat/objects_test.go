package lifeboat

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/revive"
)

const podWithEveryReference = `
metadata: {labels: {app: crawler}}
spec:
  serviceAccountName: worker
  initContainers: [{name: init, envFrom: [{secretRef: {name: ref-a, optional: true}}, {configMapRef: {name: ref-b}}]}]
  containers:
  - name: worker
    env:
    - {name: A, valueFrom: {secretKeyRef: {name: ref-a, key: k}}}
    - {name: B, valueFrom: {configMapKeyRef: {name: ref-c, key: k, optional: true}}}
  volumes:
  - {name: a, secret: {secretName: ref-d}}
  - {name: b, configMap: {name: ref-e}}
  - {name: c, csi: {driver: d, nodePublishSecretRef: {name: ref-f}}}
  - {name: d, projected: {sources: [{secret: {name: ref-g}}, {configMap: {name: kube-root-ca.crt}}]}}
  - {name: e, persistentVolumeClaim: {claimName: data}}
`

func TestDeploymentRefersToCopiesWhereverItsTemplateNamedAnOriginal(t *testing.T) {
	template := revive.Template{Child: "crawler-v1"}
	require.NoError(t, yaml.UnmarshalStrict([]byte(podWithEveryReference), &template.Pod))
	r := Record{ID: "0123456789", Accounts: []Account{{Name: "worker", PullSecrets: []string{"ref-registry"}}}}

	d := r.deployment("crawler-v1-lifeboat", template)

	encoded, err := json.Marshal(d)
	require.NoError(t, err)
	assert.Equal(t, []corev1.LocalObjectReference{{Name: "ref-registry"}, {Name: "ref-registry-lifeboat-0123456789"}}, d.Spec.Template.Spec.ImagePullSecrets)
	assert.Equal(t, 10, strings.Count(string(encoded), `"ref-`))
	assert.Equal(t, 9, strings.Count(string(encoded), `-lifeboat-0123456789"`))
	for _, kept := range []string{`"worker"`, `"data"`, `"kube-root-ca.crt"`} {
		assert.Contains(t, string(encoded), kept)
	}
	assert.Zero(t, *d.Spec.Replicas)
	needs := revive.Needs(&template.Pod.Spec)
	assert.Contains(t, needs, revive.Need{Kind: revive.SecretKind, Name: "ref-a"}, "one reference that is not optional decides")
	assert.Contains(t, needs, revive.Need{Kind: revive.ConfigMapKind, Name: "ref-c", Optional: true})
}

func TestCopiesOfTheLongestNamesAreValidAndDistinct(t *testing.T) {
	r, long := Record{ID: "0123456789"}, strings.Repeat("a.", 126)
	assert.Empty(t, validation.IsDNS1123Subdomain(r.copyName(long+"x")))
	assert.NotEqual(t, r.copyName(long+"x"), r.copyName(long+"y"))
}

func TestAccountKeepsItsIdentityAndHelmsMarksButNoneThatPruneIt(t *testing.T) {
	kept := metav1.ObjectMeta{
		Labels:      map[string]string{"app.kubernetes.io/managed-by": "Helm", "azure.workload.identity/use": "true"},
		Annotations: map[string]string{"meta.helm.sh/release-name": "crawler", "eks.amazonaws.com/role-arn": "arn"},
	}
	live := &corev1.ServiceAccount{ObjectMeta: *kept.DeepCopy()}
	for _, key := range []string{"app.kubernetes.io/instance", "argocd.argoproj.io/instance", "helm.toolkit.fluxcd.io/name", "kustomize.toolkit.fluxcd.io/name", Label} {
		live.Labels[key] = "x"
	}
	live.Annotations["argocd.argoproj.io/tracking-id"], live.Annotations[corev1.LastAppliedConfigAnnotation] = "x", "x"

	trimAccount(live)

	assert.Equal(t, Account{Name: "worker", Labels: kept.Labels, Annotations: kept.Annotations}, accountOf("worker", live))
}

func TestOneNamespaceCannotUseUpTheBudgetNorAllOfThemExceedIt(t *testing.T) {
	s := NewPodObjectCache(PodObjectOptions{Config: config.Default(), Logger: slog.New(slog.DiscardHandler), Cached: func(int) {}})
	secret := &corev1.Secret{Data: map[string][]byte{"key": make([]byte, 1_000_000)}}
	for namespace := range 6 {
		for name := range 6 {
			s.keep(context.Background(), objectKey{fmt.Sprint(namespace), revive.SecretKind, fmt.Sprint(name)}, secret)
		}
	}

	assert.Equal(t, map[string]int{"0": 4 * secret.Size(), "1": 4 * secret.Size(), "2": 4 * secret.Size(), "3": 4 * secret.Size()}, s.bytesIn)
	assert.LessOrEqual(t, s.bytes, Budget)
}
