package tools

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// unpackRuntime takes the programs out of Debian's or Ubuntu's packages. Installing those would need root, and would start containerd.
const unpackRuntime = `set -e
apt-get download containerd runc containernetworking-plugins
for package in ./*.deb; do dpkg-deb --extract "$package" files; done
mkdir bin
for name in containerd containerd-shim-runc-v2 ctr runc bridge host-local loopback; do
	mv "$(find files/usr/bin files/usr/sbin files/usr/lib/cni -type f -name "$name")" bin/
done
mv bin "$1"`

// ContainerRuntime returns a folder with containerd, its shim, ctr, runc and three CNI plugins, and fills it first
// if need be. It takes nothing from PATH, where Docker leaves only some of them.
func ContainerRuntime() (string, error) {
	cache, unlock, err := lockCache()
	if err != nil {
		return "", err
	}
	defer unlock()
	dir := filepath.Join(cache, "container-runtime")
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if _, err := exec.LookPath("apt-get"); err != nil {
		return "", fmt.Errorf("containerd: %w: it is taken from apt, so this needs Debian or Ubuntu", ErrUnavailable)
	}
	fmt.Fprintf(os.Stderr, "unpacking containerd, runc and the CNI plugins from apt into %s\n", dir)
	ctx, cancel := context.WithTimeout(context.Background(), installTimeout)
	defer cancel()
	return dir, unpack(ctx, "containerd, runc and the CNI plugins", unpackRuntime, dir)
}

// unpack runs a script in an empty folder beside the target, which is its argument.
func unpack(ctx context.Context, what, script, target string) error {
	dir, err := os.MkdirTemp(filepath.Dir(target), "unpack-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	cmd := exec.CommandContext(ctx, "sh", "-c", script, "sh", target)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("get %s from apt: %w; run apt-get update\n%s", what, err, out)
	}
	return nil
}
