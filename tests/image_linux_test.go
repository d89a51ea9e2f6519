package tests

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const (
	ownPlatform = "linux/" + runtime.GOARCH
	rootsFile   = "/etc/ssl/certs/ca-certificates.crt"
)

func goBuild(t *testing.T, pkg string, flags ...string) string {
	t.Helper()
	path := filepath.Join(harness.TempDir(t), filepath.Base(pkg))
	result := harness.Command{
		Path: "go", Args: slices.Concat([]string{"build", "-buildvcs=false", "-o", path}, flags, []string{pkg}),
		Dir: harness.Root(t), Env: os.Environ(), Timeout: 15 * time.Minute,
	}.Run(t)
	require.Zero(t, result.Code, result)
	return path
}

// treeOf gives the mode and the size of everything in a folder.
func treeOf(t *testing.T, root string) map[string]string {
	t.Helper()
	tree := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if tree[path] = info.Mode().String(); !info.IsDir() {
			tree[path] += fmt.Sprint(" ", info.Size())
		}
		return nil
	}))
	return tree
}

// assertImageFindsStrandedRuns runs a scan, and then the daemon as a pod would, with nothing but the image's files and the pod's.
func assertImageFindsStrandedRuns(t *testing.T, c *harness.Container) {
	f := harness.New(t)
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{TLS: true})
	runs := f.Temporal.Strand(crawlerBuild("v1"), 2)

	roots, err := os.ReadFile(filepath.Join(c.Root, rootsFile))
	require.NoError(t, err)
	assert.True(t, x509.NewCertPool().AppendCertsFromPEM(roots))
	assert.Greater(t, bytes.Count(roots, []byte("BEGIN CERTIFICATE")), 80)

	// The scan trusts just what that file holds.
	scan := c.Command("scan", "--address", proxy.Address, "--tls", "--namespace", f.Temporal.Name, "-o", "json")
	refused := scan.Run(t)
	assert.Equal(t, 1, refused.Code, refused)
	assert.Contains(t, refused.Stdout+refused.Stderr, "unknown authority")
	c.Mount(rootsFile, string(roots)+harness.TrustedCA().PEM)
	result := scan.Run(t)
	require.Equal(t, 2, result.Code, result)
	var doc scanDocument
	result.JSON(t, &doc)
	require.Len(t, doc.Findings, 1)
	assert.Equal(t, "VersionDeleted", doc.Findings[0].Kind)
	assert.ElementsMatch(t, runs, doc.Findings[0].executions())

	config, err := os.ReadFile(f.ConfigFile(harness.TargetConfig("https://"+proxy.Address, f.Temporal.Name), "detector: {schedule: 'TZ=Europe/Paris 0 3 * * *'}"))
	require.NoError(t, err)
	c.Mount("/etc/pinwatch/config.yaml", string(config))
	const account = "/var/run/secrets/kubernetes.io/serviceaccount/"
	c.Mount(account+"token", f.Cluster.Token)
	c.Mount(account+"ca.crt", harness.TrustedCA().PEM)
	c.Mount(account+"namespace", f.StateNamespace)
	api, err := url.Parse(f.Cluster.URL)
	require.NoError(t, err)
	run := c.Command()
	run.Env = append(run.Env, "KUBERNETES_SERVICE_HOST="+api.Hostname(), "KUBERNETES_SERVICE_PORT="+api.Port())
	daemon := run.Start(t)
	harness.Eventually(t, "the incident to be in the ledger", func() bool {
		require.True(t, daemon.Running(), daemon.Stdout()+daemon.Stderr())
		return len(recordsOfKind(f, "incident")) == 1
	})
	assert.Contains(t, daemon.Stdout(), runs[0].RunID)

	// Outside a user namespace the process shows under its real owner.
	user := 65532
	if os.Geteuid() != 0 {
		user = os.Geteuid()
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", daemon.PID()))
	require.NoError(t, err)
	assert.Contains(t, string(status), fmt.Sprintf("Uid:\t%[1]d\t%[1]d\t", user))
	assert.Contains(t, string(status), "CapEff:\t0000000000000000")
}

// The binary here is the tests' usual build, linked statically, since a release build takes minutes. TestShippedRelease… has that one.
func TestImageIsPushedPulledAndRunAsItsUser(t *testing.T) {
	t.Parallel()
	linking := "-ldflags=-s -w -linkmode=external -extldflags=-static"
	cgo := harness.Command{Path: "go", Args: []string{"env", "CGO_ENABLED"}, Env: os.Environ()}.Run(t).Stdout == "1\n"
	if !cgo {
		linking = "-ldflags=-s -w"
	}
	binary, builder := goBuild(t, "./cmd/pinwatch", linking), goBuild(t, "./deploy/image", "-ldflags=-s -w")
	registry := harness.NewRegistry(t)
	image := func(env []string, args ...string) harness.Result {
		return harness.Command{Path: builder, Args: args, Env: env, Dir: harness.Root(t)}.Run(t)
	}
	tag := registry.Address + "/team/pinwatch:1.2.3"

	pushed := image([]string{registry.Login()}, "-version", "v1.2.3", "-push", tag, binary)
	require.Zero(t, pushed.Code, pushed)
	images := registry.Pull(strings.TrimSpace(pushed.Stdout))
	require.Equal(t, []string{ownPlatform}, slices.Collect(maps.Keys(images)))
	assert.Len(t, registry.Pull(tag), 1)
	c := harness.Unpack(t, images[ownPlatform])

	t.Run("the digest does not depend on the time", func(t *testing.T) {
		require.NoError(t, os.Chtimes(binary, time.Time{}, time.Now().Add(time.Hour)))
		assert.Equal(t, pushed.Stdout, tag+"@"+image(nil, "-version", "v1.2.3", binary).Stdout)
	})

	t.Run("the layout names the image", func(t *testing.T) {
		dir := harness.TempDir(t)
		written := image(nil, "-version", "v1.2.3+fork", "-layout", dir, binary)
		require.Zero(t, written.Code, written)
		data, err := os.ReadFile(filepath.Join(dir, "index.json"))
		require.NoError(t, err)
		var index v1.IndexManifest
		require.NoError(t, json.Unmarshal(data, &index))
		require.Len(t, index.Manifests, 1)
		assert.Equal(t, strings.TrimSpace(written.Stdout), index.Manifests[0].Digest.String())
		assert.Equal(t, map[string]string{
			"io.containerd.image.name": "localhost/pinwatch:1.2.3_fork", "org.opencontainers.image.ref.name": "1.2.3_fork",
		}, index.Manifests[0].Annotations)
	})

	t.Run("the Dockerfile gives the same files and settings", func(t *testing.T) {
		root := filepath.Join(harness.TempDir(t), "root")
		require.Zero(t, image(nil, "-root", root, binary).Code)
		assert.Equal(t, treeOf(t, c.Root), treeOf(t, root))

		list := func(words []string) string { return `["` + strings.Join(words, `", "`) + `"]` }
		build, last, _ := strings.Cut(deployFile(t, "Dockerfile"), "FROM scratch\n")
		assert.Contains(t, build, "go run ./deploy/image -root /tmp/root ")
		assert.Equal(t, fmt.Sprintf("COPY --from=build /tmp/root/ /\nUSER %s\nEXPOSE %s\nENTRYPOINT %s\nCMD %s\n", c.Config.User,
			strings.Join(slices.Sorted(maps.Keys(c.Config.ExposedPorts)), " "), list(c.Config.Entrypoint), list(c.Config.Cmd)), last)
		var settings map[string]json.RawMessage
		data, err := json.Marshal(c.Config)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(data, &settings))
		assert.Len(t, settings, 4, "a new setting belongs in the Dockerfile too")
	})

	t.Run("what cannot work is refused", func(t *testing.T) {
		refusals := map[string][]string{
			"write it as registry/repository:tag": {"-push", registry.Address + "/team/pinwatch", binary},
			"LICENSE":                             {"LICENSE"},
		}
		if cgo {
			refusals["needs a C library"] = []string{builder}
		}
		for message, args := range refusals {
			result := image([]string{registry.Login()}, args...)
			assert.Equal(t, 1, result.Code, result)
			assert.Contains(t, result.Stderr, message)
		}
	})

	assert.Equal(t, "65532:65532", c.Config.User)
	assertImageFindsStrandedRuns(t, c)
}
