package main

import (
	"bytes"
	"fmt"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// runConfig is repeated at the end of deploy/Dockerfile, and a test compares the two.
// The user is a number, since Kubernetes cannot check runAsNonRoot against a name.
var runConfig = v1.Config{
	User:         "65532:65532",
	ExposedPorts: map[string]struct{}{"8080/tcp": {}},
	Entrypoint:   []string{"/pinwatch"},
	Cmd:          []string{"run", "--config", "/etc/pinwatch/config.yaml"},
}

// newIndex returns the multi-architecture image of the binaries.
func newIndex(version string, binaries []string) (v1.ImageIndex, error) {
	annotations := map[string]string{
		"org.opencontainers.image.title":   "pinwatch",
		"org.opencontainers.image.version": version,
	}
	index := mutate.Annotations(empty.Index, annotations).(v1.ImageIndex)
	byArchitecture := map[string]string{}
	for _, binary := range binaries {
		arch, err := architecture(binary)
		if err != nil {
			return nil, err
		}
		if other, taken := byArchitecture[arch]; taken {
			return nil, fmt.Errorf("%s and %s are both for %s: give one binary for each architecture", other, binary, arch)
		}
		byArchitecture[arch] = binary
		platform := v1.Platform{OS: "linux", Architecture: arch}
		image, err := newImage(binary, platform)
		if err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: mutate.Annotations(image, annotations).(v1.Image), Descriptor: v1.Descriptor{Platform: &platform},
		})
	}
	return index, nil
}

func newImage(binary string, platform v1.Platform) (v1.Image, error) {
	layer, err := newLayer(binary)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, Created: v1.Time{Time: epoch}, Config: runConfig, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(base, mutate.Addendum{Layer: layer, History: v1.History{Created: v1.Time{Time: epoch}}})
}

func newLayer(binary string) (v1.Layer, error) {
	files, err := imageFiles(binary)
	if err != nil {
		return nil, err
	}
	data, err := archive(files)
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}
