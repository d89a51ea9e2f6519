//go:build e2e && linux

package realnode

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"runtime"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Broken is the build whose worker exits as it starts. Any other name is a build that works.
const Broken = "broken"

// programImage returns an image of one staged program, which runs as a user other than root.
func programImage(name string) (v1.Image, error) {
	program, err := os.ReadFile(staged("bin", name))
	if err != nil {
		return nil, err
	}
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(program))}); err != nil {
		return nil, err
	}
	if _, err := archive.Write(program); err != nil {
		return nil, err
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithCompressionLevel(gzip.BestSpeed), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{User: "65532:65532", Entrypoint: []string{"/" + name}},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

var workerBase = sync.OnceValues(func() (v1.Image, error) { return programImage("worker") })

// workerImage returns one build of a team's worker. No two teams share an image, since a pod's status
// names any one of the repositories from which the node has pulled it.
func workerImage(team, build string) (v1.Image, error) {
	base, err := workerBase()
	if err != nil {
		return nil, err
	}
	file, err := base.ConfigFile()
	if err != nil {
		return nil, err
	}
	config := file.Config
	config.Env = []string{"IMAGE_BUILD=" + build}
	config.Labels = map[string]string{"team": team}
	return mutate.Config(base, config)
}
