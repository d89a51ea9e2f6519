package harness

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"

	"sigs.k8s.io/yaml"
)

// DaemonSpec describes `pinwatch run`.
type DaemonSpec struct {
	// Config is YAML snippets, merged in order over the fixture's defaults. Maps merge, lists
	// replace, and null removes a key.
	Config []string
	// OnlyConfig leaves out the fixture's defaults, but for a port on loopback and the state namespace.
	// The daemon then watches every namespace, so it needs NewCluster.
	OnlyConfig bool
	Env        []string // KEY=value
	Kubeconfig string   // default: the administrator's
	Binary     string   // default: Binary(t)
	// Pipe makes stdout a pipe, for BlockStdout. Records then lag a moment behind the daemon.
	Pipe bool
}

const placeConfig = `{listen: "127.0.0.1:0", stateNamespace: %s}`

const defaultConfig = `
leaderElection: false
kubernetes: {namespaces: [%s]}
detector: {schedule: "@every 2s"}
teardown: {retryInterval: 500ms}
# Its calls would use up the faults, and add to the counts, that tests mean for scans and teardowns.
inventory: {enabled: false}
# A starved server can lose a task of its own, and takes a minute to notice.
temporal: {visibilityRPS: 50, callTimeout: 80s}
`

// ConfigFile writes the fixture's default configuration with snippets merged over it, and returns its path.
func (f *Fixture) ConfigFile(snippets ...string) string {
	f.t.Helper()
	return f.onlyConfigFile(slices.Concat([]string{fmt.Sprintf(defaultConfig, f.Namespace)}, snippets)...)
}

func (f *Fixture) onlyConfigFile(snippets ...string) string {
	f.t.Helper()
	merged := map[string]any{}
	for _, snippet := range slices.Concat([]string{fmt.Sprintf(placeConfig, f.StateNamespace)}, snippets) {
		var layer map[string]any
		must(f.t, yaml.UnmarshalStrict([]byte(snippet), &layer), "parse "+snippet)
		merge(merged, layer)
	}
	return WriteFile(f.t, "pinwatch.yaml", string(sure(yaml.Marshal(merged))))
}

func merge(into, from map[string]any) {
	for key, value := range from {
		inner, isMap := value.(map[string]any)
		existing, wasMap := into[key].(map[string]any)
		switch {
		case value == nil:
			delete(into, key)
		case isMap && wasMap:
			merge(existing, inner)
		default:
			into[key] = value
		}
	}
}

// TargetConfig returns the configuration that has the daemon scan namespaces at an address.
func TargetConfig(address string, namespaces ...string) string {
	return string(sure(yaml.Marshal(map[string]any{"targets": []any{map[string]any{"address": address, "namespaces": namespaces}}})))
}

// Daemon is `pinwatch run`, through any number of restarts. Its output is shown if the test fails.
type Daemon struct {
	// Spec may be changed before a Start or Restart.
	Spec DaemonSpec

	f *Fixture

	mu      sync.Mutex
	lives   []*Process // one for each start
	offset  int64      // how much of the last life's stdout has been parsed
	records []Record
	first   int // index of the last life's first record
}

// StartDaemon starts the daemon with YAML snippets merged over the defaults, and waits until it is ready.
func (f *Fixture) StartDaemon(config ...string) *Daemon {
	f.t.Helper()
	return f.StartDaemonWith(DaemonSpec{Config: config})
}

// StartDaemonWith is StartDaemon with more to choose.
func (f *Fixture) StartDaemonWith(spec DaemonSpec) *Daemon {
	f.t.Helper()
	d := f.NewDaemon(spec)
	d.Start()
	return d
}

// NewDaemon returns a daemon that has not been started, so that hooks can refer to it first.
func (f *Fixture) NewDaemon(spec DaemonSpec) *Daemon { return &Daemon{Spec: spec, f: f} }

// Launch starts the daemon and waits for nothing.
func (d *Daemon) Launch() {
	t := d.f.t
	t.Helper()
	configFile := d.f.ConfigFile
	if d.Spec.OnlyConfig {
		configFile = d.f.onlyConfigFile
	}
	c := Command{
		Path: cmp.Or(d.Spec.Binary, Binary(t)), Env: d.Spec.Env, piped: d.Spec.Pipe,
		Args: []string{"run", "--config", configFile(d.Spec.Config...), "--kubeconfig", cmp.Or(d.Spec.Kubeconfig, d.f.Cluster.Kubeconfig)},
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.parseNewLines()
	p := c.start(t)
	d.lives, d.offset, d.first = append(d.lives, p), 0, len(d.records)
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() || os.Getenv("PINWATCH_TEST_LOGS") != "" {
			p.show()
		}
	})
}

// Start starts the daemon and waits until /readyz answers 200.
func (d *Daemon) Start() {
	d.f.t.Helper()
	d.Launch()
	d.WaitReady()
}

// Process returns the process of the latest start.
func (d *Daemon) Process() *Process {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.lives[len(d.lives)-1]
}

// Running reports whether the daemon is alive.
func (d *Daemon) Running() bool { return d.Process().Running() }

// Kill sends SIGKILL and waits for the end. It may be called from a proxy's hook.
func (d *Daemon) Kill() { d.Process().Kill() }

// Stop sends SIGTERM, waits for the end, and returns the exit code.
func (d *Daemon) Stop() int {
	d.f.t.Helper()
	d.Process().Signal(syscall.SIGTERM)
	return d.Process().Wait().Code
}

// Restart kills the daemon if it is alive, and starts it again.
func (d *Daemon) Restart() {
	d.f.t.Helper()
	d.Kill()
	d.Start()
}

// Output returns all that the daemon has written to stdout and stderr, over every start.
func (d *Daemon) Output() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	var out string
	for _, p := range d.lives {
		out += p.Stdout() + p.Stderr()
	}
	return out
}

// await is Retry, but gives up as soon as the daemon has ended.
func (d *Daemon) await(what string, try func() error) {
	d.f.t.Helper()
	Retry(d.f.t, what, func() error {
		alive := d.Running()
		err := try()
		if err != nil && !alive {
			return permanent{fmt.Errorf("the daemon has ended: %w", err)}
		}
		return err
	})
}
