package revive

import (
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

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
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			inlineControllerFields(containers[i].Env, pod.ObjectMeta)
		}
	}
	for i := range pod.Spec.Containers {
		c := &pod.Spec.Containers[i]
		c.Env = withVariable(withVariable(c.Env, kube.DeploymentVariable, t.Deployment), kube.BuildVariable, t.BuildID)
	}
	labels := map[string]string{}
	maps.Copy(labels, pod.Labels)
	maps.DeleteFunc(labels, isControllers)
	maps.DeleteFunc(pod.Annotations, isControllers)
	pod.ObjectMeta = metav1.ObjectMeta{Labels: labels, Annotations: pod.Annotations}
	return pod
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
			Labels: selector, Annotations: map[string]string{versionAnnotation: t.version().String()},
		},
		Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: selector}, Template: *pod},
	}
}

func isControllers(key, _ string) bool { return strings.HasPrefix(key, kube.GroupVersion.Group+"/") }

// inlineControllerFields gives their value to the variables that read a label
// or an annotation which the revived pod will not have.
func inlineControllerFields(env []corev1.EnvVar, pod metav1.ObjectMeta) {
	for i, variable := range env {
		if variable.ValueFrom == nil || variable.ValueFrom.FieldRef == nil {
			continue
		}
		for field, values := range map[string]map[string]string{"labels": pod.Labels, "annotations": pod.Annotations} {
			for key, value := range values {
				if isControllers(key, value) && variable.ValueFrom.FieldRef.FieldPath == "metadata."+field+"['"+key+"']" {
					env[i] = corev1.EnvVar{Name: variable.Name, Value: value}
				}
			}
		}
	}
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
