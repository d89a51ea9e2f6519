package revive

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
)

const (
	// revivedLabel selects the pods of one revived Deployment.
	revivedLabel = "pinwatch.dev/revived"
	// versionAnnotation says which version it runs.
	versionAnnotation = "pinwatch.dev/revived-version"

	nameSuffix = "-revived"
)

// detachedPod returns a pod that runs the version, and has none of the controller's marks. Its labels are not nil.
func (t template) detachedPod() *corev1.PodTemplateSpec {
	pod := t.pod.DeepCopy()
	for _, c := range containersOf(&pod.Spec) {
		inlineControllerFields(c.Env, pod.ObjectMeta)
	}
	keptFields := keepControllerFields(pod)
	for _, c := range containersOf(&pod.Spec) {
		if digest := t.start.Digests[c.Name]; digest != "" && !strings.Contains(c.Image, "@") {
			c.Image += "@" + digest
		}
	}
	for i := range pod.Spec.Containers {
		c := &pod.Spec.Containers[i]
		c.Env = withVariable(withVariable(c.Env, kube.DeploymentVariable, t.Deployment), kube.BuildVariable, t.BuildID)
	}
	own := map[string]string{}
	maps.Copy(own, pod.Labels)
	maps.DeleteFunc(own, isControllers)
	maps.DeleteFunc(pod.Annotations, isControllers)
	pod.ObjectMeta = metav1.ObjectMeta{Labels: own, Annotations: pod.Annotations}
	for key, value := range keptFields {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value)
	}
	return pod
}

func containersOf(pod *corev1.PodSpec) (all []*corev1.Container) {
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			all = append(all, &containers[i])
		}
	}
	return all
}

// IsGitOpsMark reports a label or an annotation by which Argo CD, Flux, kapp or kubectl would take an object for its own, and prune it.
func IsGitOpsMark(key, _ string) bool {
	prefix, _, _ := strings.Cut(key, "/")
	return strings.HasSuffix(prefix, "argoproj.io") || strings.HasSuffix(prefix, "fluxcd.io") ||
		prefix == "applyset.kubernetes.io" || prefix == "kapp.k14s.io" || key == "app.kubernetes.io/instance"
}

// portableLabels encodes those of a child's labels that a stand-in for it keeps, since a policy may require them.
func portableLabels(all map[string]string) string {
	kept := maps.Clone(all)
	maps.DeleteFunc(kept, func(key, value string) bool {
		return isControllers(key, value) || IsGitOpsMark(key, value) || strings.HasPrefix(key, "pinwatch.dev/")
	})
	return labels.Set(kept).String()
}

func (r record) labels() map[string]string {
	kept, _ := labels.ConvertSelectorToLabelsMap(r.Labels) // They were valid when they were stored.
	return kept
}

// deployment returns a Deployment that the controller will neither adopt nor
// scale: it has no owner, none of the controller's labels, and a name of its own.
func (t template) deployment(replicas int32) *appsv1.Deployment {
	pod, selector := t.detachedPod(), map[string]string{revivedLabel: digest(t.Child)}
	maps.Copy(pod.Labels, selector)
	name := t.Child[:min(len(t.Child), validation.DNS1123SubdomainMaxLength-len(nameSuffix))]
	return &appsv1.Deployment{
		TypeMeta: metav1.TypeMeta{APIVersion: appsv1.SchemeGroupVersion.String(), Kind: "Deployment"},
		// The pods' labels are not the Deployment's: a GitOps tool would take it for its own, and prune it.
		ObjectMeta: metav1.ObjectMeta{
			Namespace: t.K8sNamespace, Name: strings.TrimRight(name, ".") + nameSuffix,
			Labels: labels.Merge(t.labels(), selector), Annotations: map[string]string{versionAnnotation: t.version().String()},
		},
		Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: selector}, Template: *pod},
	}
}

func isControllers(key, _ string) bool { return strings.HasPrefix(key, kube.GroupVersion.Group+"/") }

// controllerField returns the label or annotation of the controller's that a field reads. The revived pod will not have it.
func controllerField(ref *corev1.ObjectFieldSelector, pod metav1.ObjectMeta) (value string, found bool) {
	for field, values := range map[string]map[string]string{"labels": pod.Labels, "annotations": pod.Annotations} {
		for key, value := range values {
			if ref != nil && isControllers(key, value) && ref.FieldPath == "metadata."+field+"['"+key+"']" {
				return value, true
			}
		}
	}
	return "", false
}

// inlineControllerFields gives their value to the variables that read such a field.
func inlineControllerFields(env []corev1.EnvVar, pod metav1.ObjectMeta) {
	for i, variable := range env {
		if variable.ValueFrom == nil {
			continue
		}
		if value, found := controllerField(variable.ValueFrom.FieldRef, pod); found {
			env[i] = corev1.EnvVar{Name: variable.Name, Value: value}
		}
	}
}

// keepControllerFields has the files that read such a field read an annotation instead, and returns those annotations.
func keepControllerFields(pod *corev1.PodTemplateSpec) map[string]string {
	var files []corev1.DownwardAPIVolumeFile
	for _, volume := range pod.Spec.Volumes {
		if volume.DownwardAPI != nil {
			files = append(files, volume.DownwardAPI.Items...)
		}
		for _, source := range cmp.Or(volume.Projected, &corev1.ProjectedVolumeSource{}).Sources {
			if source.DownwardAPI != nil {
				files = append(files, source.DownwardAPI.Items...)
			}
		}
	}
	annotations := map[string]string{}
	for _, file := range files {
		if value, found := controllerField(file.FieldRef, pod.ObjectMeta); found {
			key := "pinwatch.dev/field-" + incident.Hash(file.FieldRef.FieldPath)
			annotations[key], file.FieldRef.FieldPath = value, "metadata.annotations['"+key+"']"
		}
	}
	return annotations
}

// withVariable sets a variable once, in its first place, since later ones may refer to it.
func withVariable(env []corev1.EnvVar, name, value string) []corev1.EnvVar {
	named := func(v corev1.EnvVar) bool { return v.Name == name }
	at := slices.IndexFunc(env, named)
	if at < 0 {
		at = len(env)
	}
	return slices.Insert(slices.DeleteFunc(env, named), at, corev1.EnvVar{Name: name, Value: value})
}
