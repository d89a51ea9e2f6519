package revive

import (
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
)

func TestADigestIsUsedOnlyWhereTheImageCanBePulledByIt(t *testing.T) {
	const digest = "sha256:0123"
	for _, c := range []struct{ image, imageID, want string }{
		{"registry.example.com:5000/shop/worker:latest", "registry.example.com:5000/shop/worker@" + digest, digest},
		{"registry.example.com:5000/shop/worker", "docker-pullable://registry.example.com:5000/shop/worker@" + digest, digest},
		{"worker:v1", "docker.io/library/worker@" + digest, digest},
		{"shop/worker:v1", "docker.io/shop/worker@" + digest, digest},
		{"worker:v1", "docker.io/library/import-2026-01-01@" + digest, ""},
		{"worker:v1", digest, ""},
		{"worker@sha256:4567", "docker.io/library/worker@" + digest, ""},
	} {
		assert.Equal(t, c.want, pulledDigest(c.image, c.imageID), "%+v", c)
	}
}

// A new Kubernetes release can bring a kind of volume that names a Secret.
func TestEveryKindOfVolumeThatNamesASecretIsFollowed(t *testing.T) {
	found := 0
	for source := range reflect.TypeFor[corev1.VolumeSource]().Fields() {
		for field := range source.Type.Elem().Fields() {
			if !strings.HasSuffix(field.Name, "SecretRef") && field.Name != "SecretName" {
				continue
			}
			var volume corev1.Volume
			settings := reflect.New(source.Type.Elem())
			reflect.ValueOf(&volume.VolumeSource).Elem().FieldByName(source.Name).Set(settings)
			if field.Name == "SecretName" {
				settings.Elem().FieldByName(field.Name).SetString("key")
			} else {
				settings.Elem().FieldByName(field.Name).Set(reflect.ValueOf(&corev1.LocalObjectReference{Name: "key"}))
			}
			pod := &corev1.PodSpec{Volumes: []corev1.Volume{volume}}
			for _, ref := range References(pod) {
				ref.Rename("copy")
			}
			assert.Equal(t, []Need{{Kind: SecretKind, Name: "copy"}}, Needs(pod), source.Name)
			found++
		}
	}
	assert.GreaterOrEqual(t, found, 10)
}
