package revive

import (
	"encoding/json"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// start is what a child's pods started with. A tag can move, and an upgrade can rewrite a Secret under its name. Its JSON is stored.
type start struct {
	// Digests holds that of each container's image, by the container's name.
	Digests map[string]string `json:"image_digests,omitempty"`
	// Contents holds a hash of each Secret and ConfigMap, by kind and name.
	Contents map[string]string `json:"contents,omitempty"`
}

func (n Need) key() string { return n.Kind + "/" + n.Name }

func contentHash(object metav1.Object) string {
	var encoded []byte // Strings and bytes always encode.
	switch o := object.(type) {
	case *corev1.Secret:
		encoded, _ = json.Marshal(corev1.Secret{Data: o.Data})
	case *corev1.ConfigMap:
		encoded, _ = json.Marshal(corev1.ConfigMap{Data: o.Data, BinaryData: o.BinaryData})
	}
	return digest(string(encoded))
}

// noteDigests takes those of a child's oldest pod.
func (s *start) noteDigests(pods []corev1.Pod, child string) {
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
		owner := metav1.GetControllerOf(&pod)
		return owner == nil || owner.Name != child+"-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
	})
	if len(pods) == 0 {
		return
	}
	pod := slices.MinFunc(pods, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		for _, c := range containersOf(&pod.Spec) {
			if digest := pulledDigest(c.Image, status.ImageID); c.Name == status.Name && digest != "" {
				s.Digests[c.Name] = digest
			}
		}
	}
}

// pulledDigest returns "" unless an image that has none can be pulled by the digest that ran. One that was loaded onto a node has another's name, or none.
func pulledDigest(image, imageID string) string {
	ran, digest, _ := strings.Cut(strings.TrimPrefix(imageID, "docker-pullable://"), "@")
	repository, _ := splitTag(image)
	if strings.Contains(image, "@") || !slices.Contains([]string{repository, "docker.io/" + repository, "docker.io/library/" + repository}, ran) {
		return ""
	}
	return digest
}

func splitTag(image string) (repository, tag string) {
	if colon := strings.LastIndex(image, ":"); colon > strings.LastIndex(image, "/") {
		return image[:colon], image[colon+1:]
	}
	return image, ""
}

// movableImage returns an image of the pod that is pulled anew by a tag, or "".
func movableImage(pod *corev1.PodSpec) string {
	for _, c := range containersOf(pod) {
		_, tag := splitTag(c.Image)
		if !strings.Contains(c.Image, "@") && (tag == "" || tag == "latest" || c.ImagePullPolicy == corev1.PullAlways) {
			return c.Image
		}
	}
	return ""
}

// RanWithOther reports whether the version's own pods are known to have started with other content than an object has now.
func (t Template) RanWithOther(n Need, object metav1.Object) bool {
	hash, known := t.contents[n.key()]
	return known && hash != contentHash(object)
}
