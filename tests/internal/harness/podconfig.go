package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

var errNoKey = errors.New("couldn't find key")

// configure reads all that a Pod refers to, as the kubelet does before it starts one.
// It shares no code with pinwatch, so that it can catch what pinwatch overlooks.
func (k *Kubelet) configure(ctx context.Context, pod *corev1.Pod) (PodStart, error) {
	r := &podReader{ctx: ctx, core: k.f.Cluster.Client.CoreV1(), namespace: pod.Namespace, pod: pod}
	start := PodStart{Pod: pod, Files: map[string]string{}}
	start.ServiceAccount, r.err = r.core.ServiceAccounts(r.namespace).Get(ctx, pod.Spec.ServiceAccountName, metav1.GetOptions{})
	for _, volume := range pod.Spec.Volumes {
		for name, content := range r.files(volume) {
			start.Files[path.Join(volume.Name, name)] = content
		}
	}
	start.Env = r.env(pod.Spec.Containers[0])
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers[1:]) {
		r.env(c)
	}
	start.At = time.Now()
	return start, r.err
}

// podReader keeps its first error.
type podReader struct {
	ctx       context.Context
	core      typedcorev1.CoreV1Interface
	namespace string
	pod       *corev1.Pod
	err       error
}

func (r *podReader) env(c corev1.Container) map[string]string {
	env := map[string]string{}
	for _, from := range c.EnvFrom {
		var data map[string]string
		if s := from.SecretRef; s != nil {
			data = r.read(SecretKind, s.Name, s.Optional, nil)
		} else if m := from.ConfigMapRef; m != nil {
			data = r.read(ConfigMapKind, m.Name, m.Optional, nil)
		}
		for key, value := range data {
			env[from.Prefix+key] = value
		}
	}
	for _, v := range c.Env {
		if v.ValueFrom == nil {
			env[v.Name] = v.Value
		} else if s := v.ValueFrom.SecretKeyRef; s != nil {
			maps.Copy(env, r.read(SecretKind, s.Name, s.Optional, []corev1.KeyToPath{{Key: s.Key, Path: v.Name}}))
		} else if m := v.ValueFrom.ConfigMapKeyRef; m != nil {
			maps.Copy(env, r.read(ConfigMapKind, m.Name, m.Optional, []corev1.KeyToPath{{Key: m.Key, Path: v.Name}}))
		}
	}
	return env
}

func (r *podReader) files(v corev1.Volume) map[string]string {
	files := map[string]string{}
	switch {
	case strings.HasPrefix(v.Name, "kube-api-access-"):
		// Admission adds it. Its ConfigMap is in every namespace of a full cluster, but not here.
	case v.Secret != nil:
		return r.read(SecretKind, v.Secret.SecretName, v.Secret.Optional, v.Secret.Items)
	case v.ConfigMap != nil:
		return r.read(ConfigMapKind, v.ConfigMap.Name, v.ConfigMap.Optional, v.ConfigMap.Items)
	case v.Projected != nil:
		for _, source := range v.Projected.Sources {
			if s := source.Secret; s != nil {
				maps.Copy(files, r.read(SecretKind, s.Name, s.Optional, s.Items))
			} else if m := source.ConfigMap; m != nil {
				maps.Copy(files, r.read(ConfigMapKind, m.Name, m.Optional, m.Items))
			}
		}
	case v.AzureFile != nil:
		r.read(SecretKind, v.AzureFile.SecretName, nil, nil)
	case v.DownwardAPI != nil:
		for _, item := range v.DownwardAPI.Items {
			field, key, _ := strings.Cut(strings.TrimSuffix(item.FieldRef.FieldPath, "']"), "['")
			files[item.Path] = map[string]map[string]string{"metadata.labels": r.pod.Labels, "metadata.annotations": r.pod.Annotations}[field][key]
		}
	case v.CSI != nil && v.CSI.NodePublishSecretRef != nil:
		r.read(SecretKind, v.CSI.NodePublishSecretRef.Name, nil, nil)
	case v.PersistentVolumeClaim != nil:
		claim, err := r.core.PersistentVolumeClaims(r.namespace).Get(r.ctx, v.PersistentVolumeClaim.ClaimName, metav1.GetOptions{})
		if err == nil && claim.DeletionTimestamp != nil {
			err = apierrors.NewNotFound(corev1.Resource("persistentvolumeclaims"), claim.Name)
		}
		r.err = cmp.Or(r.err, err)
	}
	return files
}

// read returns the items of a Secret or a ConfigMap by their paths or, if there are none, all of it by key.
func (r *podReader) read(kind Kind, name string, optional *bool, items []corev1.KeyToPath) map[string]string {
	data, err := r.data(kind, name)
	required := optional == nil || !*optional
	if required || !apierrors.IsNotFound(err) {
		r.err = cmp.Or(r.err, err)
	}
	if len(items) == 0 {
		return data
	}
	chosen := map[string]string{}
	for _, item := range items {
		if value, ok := data[item.Key]; ok {
			chosen[item.Path] = value
		} else if required {
			r.err = cmp.Or(r.err, fmt.Errorf("%w %s in %s %s/%s", errNoKey, item.Key, kind.Name, r.namespace, name))
		}
	}
	return chosen
}

func (r *podReader) data(kind Kind, name string) (map[string]string, error) {
	data := map[string]string{}
	var binary map[string][]byte
	if kind == SecretKind {
		secret, err := r.core.Secrets(r.namespace).Get(r.ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		binary = secret.Data
	} else {
		configMap, err := r.core.ConfigMaps(r.namespace).Get(r.ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		maps.Copy(data, configMap.Data)
		binary = configMap.BinaryData
	}
	for key, value := range binary {
		data[key] = string(value)
	}
	return data, nil
}
