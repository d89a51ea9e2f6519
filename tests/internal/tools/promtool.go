package tools

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// unpackPromtool takes promtool out of Debian's or Ubuntu's package, whose name depends on the release.
// Installing that package would need root, and would start a Prometheus server.
const unpackPromtool = `set -e
apt-get download promtool 2>/dev/null || apt-get download prometheus
dpkg-deb --extract ./*.deb .
mv usr/bin/promtool "$1"`

// fetchPromtool exists because conda-forge's prometheus comes without promtool.
func fetchPromtool(ctx context.Context, name, _, cache string) (string, error) {
	path := filepath.Join(cache, name)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if _, err := exec.LookPath("apt-get"); err != nil {
		return "", fmt.Errorf("%s: %w: it comes with Prometheus (brew install prometheus); put it on PATH", name, ErrUnavailable)
	}
	return path, unpack(ctx, name, unpackPromtool, path)
}
