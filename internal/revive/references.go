package revive

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// The kinds of object that a pod refers to.
const (
	SecretKind    = "Secret"
	ConfigMapKind = "ConfigMap"
	AccountKind   = "ServiceAccount"
	ClaimKind     = "PersistentVolumeClaim"
)

// Need is an object in a pod's namespace that the pod refers to.
type Need struct {
	Kind, Name string
	Optional   bool
}

// Reference is one place in a pod that names an object.
type Reference struct {
	Need
	// Field holds the name, and may be written to.
	Field *string
	// ForPull marks an image pull Secret, without which a pod may start all the same.
	ForPull bool
}

// References returns all of a pod's, but for those to what Kubernetes makes in every namespace.
func References(pod *corev1.PodSpec) (found []Reference) {
	add := func(kind string, name *string, optional *bool) {
		builtIn := (kind == AccountKind && *name == "default") || (kind == ConfigMapKind && *name == "kube-root-ca.crt")
		if *name != "" && !builtIn {
			found = append(found, Reference{Need: Need{kind, *name, optional != nil && *optional}, Field: name})
		}
	}
	for i := range pod.ImagePullSecrets {
		add(SecretKind, &pod.ImagePullSecrets[i].Name, nil)
	}
	for i := range found {
		found[i].ForPull = true
	}
	add(AccountKind, &pod.ServiceAccountName, nil)
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, from := range container.EnvFrom {
			if ref := from.SecretRef; ref != nil {
				add(SecretKind, &ref.Name, ref.Optional)
			}
			if ref := from.ConfigMapRef; ref != nil {
				add(ConfigMapKind, &ref.Name, ref.Optional)
			}
		}
		for _, variable := range container.Env {
			from := cmp.Or(variable.ValueFrom, &corev1.EnvVarSource{})
			if ref := from.SecretKeyRef; ref != nil {
				add(SecretKind, &ref.Name, ref.Optional)
			}
			if ref := from.ConfigMapKeyRef; ref != nil {
				add(ConfigMapKind, &ref.Name, ref.Optional)
			}
		}
	}
	for _, volume := range pod.Volumes {
		switch {
		case volume.Secret != nil:
			add(SecretKind, &volume.Secret.SecretName, volume.Secret.Optional)
		case volume.ConfigMap != nil:
			add(ConfigMapKind, &volume.ConfigMap.Name, volume.ConfigMap.Optional)
		case volume.PersistentVolumeClaim != nil:
			add(ClaimKind, &volume.PersistentVolumeClaim.ClaimName, nil)
		case volume.CSI != nil && volume.CSI.NodePublishSecretRef != nil:
			add(SecretKind, &volume.CSI.NodePublishSecretRef.Name, nil)
		case volume.Projected != nil:
			for _, source := range volume.Projected.Sources {
				if ref := source.Secret; ref != nil {
					add(SecretKind, &ref.Name, ref.Optional)
				}
				if ref := source.ConfigMap; ref != nil {
					add(ConfigMapKind, &ref.Name, ref.Optional)
				}
			}
		}
	}
	return found
}

// Needs returns each object that a pod refers to, once. An image pull Secret counts as optional.
func Needs(pod *corev1.PodSpec) (needs []Need) {
	for _, ref := range References(pod) {
		ref.Optional = ref.Optional || ref.ForPull
		needs = AddNeed(needs, ref.Need)
	}
	slices.SortFunc(needs, compareNeeds)
	return needs
}

// AddNeed adds an object unless it is there. It stays optional only if both say so.
func AddNeed(needs []Need, n Need) []Need {
	i := slices.IndexFunc(needs, func(other Need) bool { return compareNeeds(other, n) == 0 })
	if i < 0 {
		return append(needs, n)
	}
	needs[i].Optional = needs[i].Optional && n.Optional
	return needs
}

func compareNeeds(a, b Need) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
}
