package harness

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// What CreatePodRefs puts in its objects, and where a PodStart shows it.
const (
	PasswordKey        = "password" // of the Secret
	PasswordVariable   = "DATABASE_PASSWORD"
	Password           = "correct-horse-battery-staple"
	SettingsKey        = "settings.yaml" // of the ConfigMap
	SettingsFile       = "settings/" + SettingsKey
	Settings           = "batchSize: 50"
	IdentityAnnotation = "eks.amazonaws.com/role-arn" // of the ServiceAccount
	CloudIdentity      = "arn:aws:iam::111122223333:role/worker"
)

// PodRefs names what a worker's pods refer to. An empty name means no such reference.
type PodRefs struct {
	Secret         string // its PasswordKey becomes PasswordVariable
	ConfigMap      string // mounted whole, as the volume "settings"
	ServiceAccount string
}

// CreatePodRefs creates a Secret, a ConfigMap and a ServiceAccount, all with one name.
func (f *Fixture) CreatePodRefs(name string) PodRefs {
	f.t.Helper()
	f.SetSecret(name, corev1.SecretTypeOpaque, map[string]string{PasswordKey: Password})
	f.CreateSettings(name)
	f.Object(ServiceAccountKind, name).create(corev1.ServiceAccount{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{IdentityAnnotation: CloudIdentity}},
	})
	return PodRefs{Secret: name, ConfigMap: name, ServiceAccount: name}
}

// CreateSettings creates the ConfigMap alone.
func (f *Fixture) CreateSettings(name string) {
	f.t.Helper()
	f.Object(ConfigMapKind, name).create(corev1.ConfigMap{Data: map[string]string{SettingsKey: Settings}})
}

// DeletePodRefs deletes the named objects, as an uninstall would.
func (f *Fixture) DeletePodRefs(r PodRefs) {
	f.t.Helper()
	for kind, name := range map[Kind]string{SecretKind: r.Secret, ConfigMapKind: r.ConfigMap, ServiceAccountKind: r.ServiceAccount} {
		if name != "" {
			f.Object(kind, name).Delete()
		}
	}
}

func (r PodRefs) addTo(pod corev1.PodSpec) corev1.PodSpec {
	worker := &pod.Containers[0]
	pod.ServiceAccountName = r.ServiceAccount
	if r.Secret != "" {
		worker.Env = append(worker.Env, corev1.EnvVar{Name: PasswordVariable, ValueFrom: &corev1.EnvVarSource{
			SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: r.Secret}, Key: PasswordKey},
		}})
	}
	if r.ConfigMap != "" {
		worker.VolumeMounts = append(worker.VolumeMounts, corev1.VolumeMount{Name: "settings", MountPath: "/etc/worker"})
		pod.Volumes = append(pod.Volumes, corev1.Volume{Name: "settings", VolumeSource: corev1.VolumeSource{
			ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: r.ConfigMap}},
		}})
	}
	return pod
}

// CreateQuota limits one resource, such as "pods" or "count/secrets", and waits until the quota is
// enforced. The fixture must be on the WorkloadCluster.
func (f *Fixture) CreateQuota(name corev1.ResourceName, limit string) Object {
	f.t.Helper()
	o := f.Object(ResourceQuotaKind, slug(string(name))).
		create(corev1.ResourceQuota{Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{name: resource.MustParse(limit)}}})
	Eventually(f.t, o.String()+" to be counted", func() bool {
		quota, err := f.Cluster.Client.CoreV1().ResourceQuotas(f.Namespace).Get(Context(), o.Name, metav1.GetOptions{})
		must(f.t, err, "get "+o.String())
		return len(quota.Status.Used) > 0
	})
	return o
}
