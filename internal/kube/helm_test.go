package kube

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pinwatch/pinwatch/internal/incident"
)

func TestAReleaseOfFluxsIsFoundInEitherNamespace(t *testing.T) {
	twd := incident.Object{Release: "Flux HelmRelease flux-system/crawler"}
	for _, storage := range []string{"prod", "flux-system"} {
		r, err := FindRevision(types.NamespacedName{Namespace: "prod", Name: "prod-crawler"}, twd, func(stored types.NamespacedName) (Revision, error) {
			if stored.Namespace != storage {
				return Revision{}, assert.AnError
			}
			return Revision{Number: 3, Stored: stored}, nil
		})

		assert.NoError(t, err)
		assert.Equal(t, storage+"/prod-crawler", r.Stored.String())
	}
}
