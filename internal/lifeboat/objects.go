package lifeboat

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/revive"
)

const (
	deploymentKind = "Deployment"
	fieldManager   = "pinwatch"
	// groupLabel tells apart the pods of one lifeboat's Deployments.
	groupLabel = Label + "-group"
	// These tell a person what an object is for.
	versionAnnotation  = Label + "-version"
	originalAnnotation = Label + "-copy-of"
)

// storable is a Secret, a ConfigMap or a ServiceAccount.
type storable interface {
	metav1.Object
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

func newStorable(kind string) storable {
	switch kind {
	case revive.SecretKind:
		return &corev1.Secret{}
	case revive.ConfigMapKind:
		return &corev1.ConfigMap{}
	}
	return &corev1.ServiceAccount{}
}

// getTrimmed reads an object, and drops what a lifeboat has no use for.
func getTrimmed(ctx context.Context, core coreclient.CoreV1Interface, key objectKey) (object storable, err error) {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	switch key.kind {
	case revive.SecretKind:
		object, err = core.Secrets(key.namespace).Get(ctx, key.name, metav1.GetOptions{})
	case revive.ConfigMapKind:
		object, err = core.ConfigMaps(key.namespace).Get(ctx, key.name, metav1.GetOptions{})
	default:
		object, err = core.ServiceAccounts(key.namespace).Get(ctx, key.name, metav1.GetOptions{})
	}
	if err != nil {
		return nil, fmt.Errorf("read %s %s/%s: %w", key.kind, key.namespace, key.name, err)
	}
	if account, ok := object.(*corev1.ServiceAccount); ok {
		trimAccount(account)
		return account, nil
	}
	maps.DeleteFunc(object.GetLabels(), func(key, _ string) bool { return key != Label })
	object.SetAnnotations(nil)
	object.SetManagedFields(nil)
	object.SetOwnerReferences(nil)
	return object, nil
}

func suffixed(name, suffix string) string {
	return strings.TrimRight(name[:min(len(name), validation.DNS1123SubdomainMaxLength-len(suffix))], ".-") + suffix
}

func (r *Record) copyName(original string) string {
	if name := original + "-lifeboat-" + r.ID; len(name) <= validation.DNS1123SubdomainMaxLength {
		return name
	}
	return suffixed(original, "-"+incident.Hash(original)+"-lifeboat-"+r.ID)
}

// meta is that of every object that the lifeboat makes under a new name. With no owner
// and none of their marks, no garbage collector or GitOps tool takes one for its own.
func (r *Record) meta(name, original string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: r.K8sNamespace, Name: name, Labels: map[string]string{Label: r.ID},
		Annotations: map[string]string{versionAnnotation: r.Version().String(), originalAnnotation: original},
	}
}

// copyOf returns the lifeboat's copy of a Secret or a ConfigMap.
func (r *Record) copyOf(name string, original storable) storable {
	meta := r.meta(r.copyName(name), name)
	if secret, ok := original.(*corev1.Secret); ok {
		c := &corev1.Secret{ObjectMeta: meta, Data: secret.Data}
		// Only a pull Secret needs its type. A token's would have Kubernetes manage the copy.
		if secret.Type == corev1.SecretTypeDockerConfigJson || secret.Type == corev1.SecretTypeDockercfg {
			c.Type = secret.Type
		}
		return c
	}
	configMap := original.(*corev1.ConfigMap)
	return &corev1.ConfigMap{ObjectMeta: meta, Data: configMap.Data, BinaryData: configMap.BinaryData}
}

// deployment returns one at zero replicas, whose pods refer to the copies.
func (r *Record) deployment(name string, t revive.Template) *appsv1.Deployment {
	pod := t.Pod.DeepCopy()
	pullSecrets := slices.Clone(pod.Spec.ImagePullSecrets)
	for _, ref := range revive.References(&pod.Spec) {
		if ref.Kind == revive.SecretKind || ref.Kind == revive.ConfigMapKind {
			ref.Rename(r.copyName(ref.Name))
		}
	}
	// Kubernetes gives a pod with no pull Secrets those of its ServiceAccount, which may be gone.
	if i := slices.IndexFunc(r.Accounts, func(a Account) bool { return a.Name == pod.Spec.ServiceAccountName }); i >= 0 && len(pod.Spec.ImagePullSecrets) == 0 {
		for _, secret := range r.Accounts[i].PullSecrets {
			pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: r.copyName(secret)})
			pullSecrets = append(pullSecrets, corev1.LocalObjectReference{Name: secret})
		}
	}
	// A registry's token can last only hours, so an original that still exists, or is back, is tried first.
	pod.Spec.ImagePullSecrets = append(pullSecrets, pod.Spec.ImagePullSecrets...)
	selector := map[string]string{Label: r.ID, groupLabel: incident.Hash(t.Child)}
	maps.Copy(pod.Labels, selector)
	meta := r.meta(name, t.Child)
	maps.Copy(meta.Labels, t.Labels)
	meta.Labels[Label] = r.ID
	return &appsv1.Deployment{
		ObjectMeta: meta,
		Spec:       appsv1.DeploymentSpec{Replicas: new(int32), Selector: &metav1.LabelSelector{MatchLabels: selector}, Template: *pod},
	}
}

// DryRun has the API server and its policies judge the Deployment that a lifeboat would make of a template. It stores nothing.
func DryRun(ctx context.Context, cluster *kube.Cluster, ref incident.DeploymentRef, build string, t revive.Template) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	r := Record{ID: idOf(ref, build), DeploymentRef: ref, BuildID: build}
	options := metav1.CreateOptions{FieldManager: fieldManager, DryRun: []string{metav1.DryRunAll}}
	_, err := cluster.Typed.AppsV1().Deployments(ref.K8sNamespace).Create(ctx, r.deployment(suffixed(t.Child, "-lifeboat"), t), options)
	if apierrors.IsAlreadyExists(err) {
		return nil // It is refused for that only once the policies have passed it.
	}
	return err
}
