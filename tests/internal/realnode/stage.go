//go:build e2e && linux

package realnode

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
	"github.com/pinwatch/pinwatch/tests/internal/sandbox"
	"github.com/pinwatch/pinwatch/tests/internal/tools"
)

const (
	controllerVariable = "PINWATCH_TEST_CONTROLLER"
	// These two tell the tests in the sandbox what was staged.
	stageVariable = "PINWATCH_NODE_STAGE"
	imageVariable = "PINWATCH_NODE_IMAGE"

	imageArchive = "pinwatch-image.tar"
	buildTimeout = 30 * time.Minute
)

var servers = []string{"temporal", "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl", "helm"}

// stager fills a folder that looks like a part of the repository, with every program in bin.
type stager struct {
	t         harness.T
	root, dir string
}

// stage puts all that the tests need in a folder that anyone can read: the sandbox's user may not be able
// to reach the repository or the cache. It returns this program, set up to run from there.
func stage(t harness.T) sandbox.Program {
	syscall.Umask(0o022)
	s := stager{t: t, root: harness.Root(t), dir: harness.TempDir(t)}
	require.NoError(t, os.Chmod(s.dir, 0o755))
	env := []string{"PATH=" + s.dir + "/bin:/usr/sbin:/usr/bin:/sbin:/bin", stageVariable + "=" + s.dir}
	for _, name := range []string{"PINWATCH_TEST_SETTINGS", "PINWATCH_TEST_LOGS", updateVariable} {
		env = append(env, name+"="+os.Getenv(name))
	}
	for name, place := range map[string]string{controllerVariable: "bin/worker-controller", "PINWATCH_TEST_CRDS": "crds"} {
		if path := os.Getenv(name); path != "" {
			s.add(path, place)
			env = append(env, name+"="+filepath.Join(s.dir, place))
		}
	}

	for _, name := range servers {
		s.add(harness.Tool(t, name), "bin/"+name)
	}
	containerRuntime, err := tools.ContainerRuntime()
	require.NoError(t, err)
	s.add(containerRuntime, "bin")
	env = append(env, imageVariable+"="+s.buildImage())
	s.build("env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-tags=e2e",
		"-o", "bin/e2e/", "./tests/e2e/worker", "./tests/e2e/pause")
	s.add("bin/e2e/worker", "bin/worker")
	s.add("bin/e2e/pause", "bin/pause")

	for _, path := range []string{"go.mod", "deploy/helm", "tests/e2e/testdata"} {
		s.add(path, path)
	}
	updated := filepath.Join(s.dir, "tests/e2e", updatedFolder)
	require.NoError(t, errors.Join(os.Mkdir(updated, 0o755), os.Chmod(updated, 0o777)))
	self, err := os.Executable()
	require.NoError(t, err)
	s.add(self, "bin/tests")
	return sandbox.Program{Path: filepath.Join(s.dir, "bin/tests"), Args: os.Args[1:], Dir: filepath.Join(s.dir, "tests/e2e"), Env: env}
}

// buildImage takes the steps of `make image` for this architecture, and returns the name that the layout gives the image.
func (s stager) buildImage() string {
	const version = "e2e"
	binary := os.Getenv("PINWATCH_TEST_BINARY")
	if binary == "" {
		binary = "bin/e2e/pinwatch"
		s.build("deploy/build.sh", version, "linux/"+runtime.GOARCH, binary)
	}
	s.add(binary, "bin/pinwatch")
	layout := harness.TempDir(s.t)
	s.build("go", "run", "./deploy/image", "-version", version, "-layout", layout, binary)
	s.build("tar", "--create", "--file", filepath.Join(s.dir, imageArchive), "--directory", layout, ".")

	data, err := os.ReadFile(filepath.Join(layout, "index.json"))
	require.NoError(s.t, err)
	var index v1.IndexManifest
	require.NoError(s.t, json.Unmarshal(data, &index))
	return index.Manifests[0].Annotations["io.containerd.image.name"]
}

func (s stager) build(program string, args ...string) {
	result := harness.Command{Path: program, Args: args, Dir: s.root, Env: os.Environ(), Timeout: buildTimeout}.Run(s.t)
	require.Zero(s.t, result.Code, "%s %s: %s", program, strings.Join(args, " "), result)
}

// add stages a file or a folder. A relative source starts at the repository's root.
func (s stager) add(source, place string) {
	if !filepath.IsAbs(source) {
		source = filepath.Join(s.root, source)
	}
	source, err := filepath.EvalSymlinks(source)
	require.NoError(s.t, err)
	require.NoError(s.t, filepath.WalkDir(source, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		return share(path, filepath.Join(s.dir, place, strings.TrimPrefix(path, source)))
	}))
}

// share links a program that anyone may run, which saves copying most of a gigabyte, and copies any other file.
func share(source, target string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	if info.Mode()&0o005 == 0o005 && os.Link(source, target) == nil {
		return nil
	}
	data, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	return os.WriteFile(target, data, 0o755)
}
