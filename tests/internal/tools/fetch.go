package tools

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"go.temporal.io/sdk/testsuite"
)

// The makers' own downloads are the last resort. They are untested, and bring no controller manager.

const setupEnvtest = "sigs.k8s.io/controller-runtime/tools/setup-envtest@release-0.22"

// fetchEnvtest gets etcd, kube-apiserver and kubectl, which come as one bundle per Kubernetes minor version.
func fetchEnvtest(ctx context.Context, name, _, cache string) (string, error) {
	minor := kubernetesVersion[:strings.LastIndex(kubernetesVersion, ".")]
	cmd := exec.CommandContext(ctx, "go", "run", setupEnvtest,
		"use", minor+".x", "--bin-dir", filepath.Join(cache, "envtest"), "--print", "path")
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("download %s with setup-envtest: %w; installing micromamba gives another way", name, err)
	}
	return filepath.Join(strings.TrimSpace(string(out)), name), nil
}

// fetchTemporal uses the SDK's download, which is offered only as a part of starting a server.
func fetchTemporal(ctx context.Context, _, version, cache string) (string, error) {
	path := filepath.Join(cache, "temporal-cli-v"+version)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	server, err := testsuite.StartDevServer(ctx, testsuite.DevServerOptions{
		CachedDownload: testsuite.CachedDownload{Version: "v" + version, DestDir: cache},
		LogLevel:       "never",
	})
	if err != nil {
		return "", fmt.Errorf("download the temporal CLI: %w; installing micromamba gives another way", err)
	}
	server.Client().Close()
	return path, server.Stop()
}
