// Package tools finds the programs that the tests, the demo and the Makefile run, and installs
// those that are missing. It is the one place that holds their pinned versions.
package tools

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

const (
	// cacheEnv names a folder to use in place of the user's cache folder.
	cacheEnv = "PINWATCH_TEST_CACHE"
	// pinnedEnv, when set, passes over PATH. Asking a program for its version would not do,
	// since several of conda-forge's builds do not know theirs.
	pinnedEnv = "PINWATCH_TEST_PINNED"
)

const installTimeout = 10 * time.Minute

// pin is one program at one version.
type pin struct {
	pkg, version string // on conda-forge; empty for a program that it lacks
	// fetch gets the program when conda-forge cannot be used; nil if there is no other way.
	fetch func(ctx context.Context, name, version, cache string) (string, error)
}

const kubernetesVersion = "1.34.3"

var pins = map[string]pin{
	"temporal":                {"temporalio-cli", "1.7.0", fetchTemporal},
	"kube-apiserver":          {"kubernetes-server", kubernetesVersion, fetchEnvtest},
	"kube-controller-manager": {"kubernetes-server", kubernetesVersion, nil},
	"kube-scheduler":          {"kubernetes-server", kubernetesVersion, nil},
	"kubelet":                 {"kubernetes-server", kubernetesVersion, nil},
	"kubectl":                 {"kubernetes-client", kubernetesVersion, fetchEnvtest},
	"etcd":                    {"etcd", "3.4.16", fetchEnvtest},
	"helm":                    {"kubernetes-helm", "4.2.0", nil},
	"prometheus":              {"prometheus", "2.34.0", nil},
	"promtool":                {"", "", fetchPromtool},
	"alertmanager":            {"", "", findDebiansAlertmanager},
	"syft":                    {"syft", "1.44.0", nil},
	"golangci-lint":           {"golangci-lint", "2.12.2", nil},
	"actionlint":              {"actionlint", "1.7.12", nil},
}

// ErrUnavailable means that a program is not on PATH and that nothing here can install it.
var ErrUnavailable = errors.New("not found")

var found sync.Map // name → func() (string, error)

// Find returns the path of a program. It takes the one on PATH, whatever its version, else the
// pinned version from conda-forge, else from the makers' own download.
func Find(name string) (string, error) {
	once, _ := found.LoadOrStore(name, sync.OnceValues(func() (string, error) { return find(name) }))
	return once.(func() (string, error))()
}

func find(name string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), installTimeout)
	defer cancel()

	p, pinned := pins[name]
	if path, err := exec.LookPath(name); err == nil && (p.version == "" || os.Getenv(pinnedEnv) == "") {
		return path, nil
	}
	if !pinned {
		return "", fmt.Errorf("%s: %w: install it and put it on PATH", name, ErrUnavailable)
	}

	cache, unlock, err := lockCache()
	if err != nil {
		return "", err
	}
	defer unlock()

	prefix := filepath.Join(cache, p.pkg+"-"+p.version)
	cached := filepath.Join(prefix, "bin", name)
	if installed(prefix) {
		return cached, nil
	}
	if conda := condaClient(); conda != "" && p.pkg != "" {
		return cached, p.install(ctx, conda, prefix)
	}
	if p.fetch != nil {
		return p.fetch(ctx, name, p.version, cache)
	}
	return "", fmt.Errorf("%s: %w: put version %s on PATH, or install micromamba, mamba or conda", name, ErrUnavailable, p.version)
}

// installedMark tells a finished install from one that was interrupted.
const installedMark = ".installed"

func installed(prefix string) bool {
	_, err := os.Stat(filepath.Join(prefix, installedMark))
	return err == nil
}

func (p pin) install(ctx context.Context, conda, prefix string, with ...string) error {
	fmt.Fprintf(os.Stderr, "installing %s %s from conda-forge into %s\n", p.pkg, p.version, prefix)
	if err := os.RemoveAll(prefix); err != nil {
		return err
	}
	args := []string{"create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "-c", "conda-forge", p.pkg + "=" + p.version}
	cmd := exec.CommandContext(ctx, conda, append(args, with...)...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("install %s %s with %s: %w\n%s", p.pkg, p.version, conda, err, out)
	}
	return os.WriteFile(filepath.Join(prefix, installedMark), nil, 0o644)
}

func condaClient() string {
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return ""
}

func cacheDir(defaultBase func() (string, error)) (string, error) {
	dir := os.Getenv(cacheEnv)
	if dir == "" {
		base, err := defaultBase()
		if err != nil {
			return "", fmt.Errorf("find a cache folder: %w; set %s", err, cacheEnv)
		}
		dir = filepath.Join(base, "pinwatch", "tools")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	return dir, os.MkdirAll(dir, 0o755)
}

// lock keeps two processes from installing into the cache at once.
func lock(path string) (unlock func(), err error) {
	f, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX); err != nil {
		f.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return func() { f.Close() }, nil
}

// lockCache returns the cache folder, in which no other process installs anything until unlock is called.
func lockCache() (cache string, unlock func(), err error) {
	if cache, err = cacheDir(os.UserCacheDir); err != nil {
		return "", nil, err
	}
	unlock, err = lock(filepath.Join(cache, ".lock"))
	return cache, unlock, err
}
