package harness

import (
	"path/filepath"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

// WorkerChart is a team's Helm release in a fixture's namespace: a TWD, its Connection, and the
// Secret, ConfigMap and ServiceAccount of its pods, which hold what those of CreatePodRefs do.
// The ServiceAccount has the marks of Argo CD and Flux too.
type WorkerChart struct {
	TWD  *TWD
	Refs PodRefs

	values string
}

// WorkerChart installs nothing yet. With a proxy's address, apiKey may be a key that the proxy wants.
func (f *Fixture) WorkerChart(kind Kind, address, apiKey string) *WorkerChart {
	refs := PodRefs{Secret: "crawler", ConfigMap: "crawler", ServiceAccount: "crawler"}
	twd := f.TWD(TWDSpec{Kind: kind, Refs: refs})
	return &WorkerChart{TWD: twd, Refs: refs, values: WriteFile(f.t, "values.yaml", string(sure(yaml.Marshal(map[string]any{
		"kind": kind.Name, "address": address, "apiKey": apiKey, "temporalNamespace": f.Temporal.Name,
		"refs": map[string]string{"password": Password, "settings": Settings, "identity": CloudIdentity},
	}))))}
}

// Install runs helm install, and returns what it printed. It rolls out no build.
func (c *WorkerChart) Install() string {
	c.TWD.t.Helper()
	return c.helm("install", c.TWD.Name, filepath.Join(Root(c.TWD.t), "tests", "testdata", "worker-chart"), "--values", c.values)
}

// Uninstall runs helm uninstall with any more flags, and returns what it printed.
func (c *WorkerChart) Uninstall(flags ...string) string {
	c.TWD.t.Helper()
	return c.helm(append([]string{"uninstall", c.TWD.Name}, flags...)...)
}

func (c *WorkerChart) helm(args ...string) string {
	f := c.TWD.f
	f.t.Helper()
	result := f.Cluster.Run(f.t, "helm", append(args, "--namespace", f.Namespace)...)
	require.Zero(f.t, result.Code, result)
	return result.Stdout
}
