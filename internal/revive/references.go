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

	providerClassKind = "SecretProviderClass"
	deviceClaimKind   = "ResourceClaim"
	deviceClaimsKind  = "ResourceClaimTemplate"
)

// Need is an object in a pod's namespace that the pod refers to.
type Need struct {
	Kind, Name string
	Optional   bool
	// forPull marks an image pull Secret, without which a pod may start all the same.
	forPull bool
}

// Copied reports whether a lifeboat can do without the original.
func (n Need) Copied() bool {
	return n.Kind == SecretKind || n.Kind == ConfigMapKind || n.Kind == AccountKind
}

// Reference is one place in a pod that names an object.
type Reference struct {
	Need
	// Rename makes the pod name another object there.
	Rename func(string)
}

// References returns all of a pod's, but for those to what Kubernetes makes in every namespace.
func References(pod *corev1.PodSpec) (found []Reference) {
	add := func(kind string, name *string, optional *bool) {
		builtIn := (kind == AccountKind && *name == "default") || (kind == ConfigMapKind && *name == "kube-root-ca.crt")
		if *name != "" && !builtIn {
			found = append(found, Reference{Need: Need{Kind: kind, Name: *name, Optional: optional != nil && *optional}, Rename: func(other string) { *name = other }})
		}
	}
	for i := range pod.ImagePullSecrets {
		add(SecretKind, &pod.ImagePullSecrets[i].Name, nil)
	}
	for i := range found {
		found[i].forPull = true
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
		case volume.CSI != nil:
			found = append(found, driverReferences(volume.CSI)...)
		case volume.AzureFile != nil:
			add(SecretKind, &volume.AzureFile.SecretName, nil)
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
		if ref := mountSecret(volume.VolumeSource); ref != nil {
			add(SecretKind, &ref.Name, nil)
		}
	}
	for _, claim := range pod.ResourceClaims {
		add(deviceClaimKind, cmp.Or(claim.ResourceClaimName, new(string)), nil)
		add(deviceClaimsKind, cmp.Or(claim.ResourceClaimTemplateName, new(string)), nil)
	}
	return found
}

// mountSecret returns the Secret with which a volume is mounted, or nil.
func mountSecret(v corev1.VolumeSource) *corev1.LocalObjectReference {
	switch {
	case v.CSI != nil:
		return v.CSI.NodePublishSecretRef
	case v.CephFS != nil:
		return v.CephFS.SecretRef
	case v.Cinder != nil:
		return v.Cinder.SecretRef
	case v.FlexVolume != nil:
		return v.FlexVolume.SecretRef
	case v.ISCSI != nil:
		return v.ISCSI.SecretRef
	case v.RBD != nil:
		return v.RBD.SecretRef
	case v.ScaleIO != nil:
		return v.ScaleIO.SecretRef
	case v.StorageOS != nil:
		return v.StorageOS.SecretRef
	}
	return nil
}

// driverAttributes holds, by CSI driver, the attribute that names an object in the pod's namespace.
var driverAttributes = map[string]struct{ key, kind string }{
	"secrets-store.csi.k8s.io":     {"secretProviderClass", providerClassKind},
	"secrets-store-gke.csi.k8s.io": {"secretProviderClass", providerClassKind},
	"file.csi.azure.com":           {"secretName", SecretKind},
	"blob.csi.azure.com":           {"secretName", SecretKind},
}

func driverReferences(v *corev1.CSIVolumeSource) []Reference {
	attribute, known := driverAttributes[v.Driver]
	name := v.VolumeAttributes[attribute.key]
	if !known || name == "" {
		return nil
	}
	return []Reference{{Need: Need{Kind: attribute.kind, Name: name}, Rename: func(other string) { v.VolumeAttributes[attribute.key] = other }}}
}

// Needs returns each object that a pod refers to, once. An image pull Secret counts as optional.
func Needs(pod *corev1.PodSpec) (needs []Need) {
	for _, ref := range References(pod) {
		ref.Optional = ref.Optional || ref.forPull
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
	needs[i].forPull = needs[i].forPull && n.forPull
	return needs
}

func compareNeeds(a, b Need) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
}
