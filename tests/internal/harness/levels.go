package harness

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Visibility matches the calls that count against a namespace's visibility limit.
var Visibility = Method("CountWorkflowExecutions", "ListWorkflowExecutions", "ListWorkerDeployments", "DescribeTaskQueue")

// Levels are what a daemon holds, and must give back when its work is done.
type Levels struct {
	Goroutines int
	// Files counts the open file descriptors, and so the connections.
	Files int
	// Series counts the call counter once a target, since its series appear as each method is first used.
	Series int
	// Records counts the ConfigMaps and Secrets in pinwatch's namespace.
	Records int
}

// Levels returns the daemon's levels at this moment. Work under way, such as a scan, adds to them.
func (d *Daemon) Levels() Levels {
	d.f.t.Helper()
	var l Levels
	series := map[string]bool{}
	for _, s := range d.Samples("") {
		switch name := string(s.Metric["__name__"]); {
		case name == "go_goroutines":
			l.Goroutines = int(s.Value)
		case name == "process_open_fds":
			l.Files = int(s.Value)
		case name == "pinwatch_temporal_calls_total":
			delete(s.Metric, "method")
			delete(s.Metric, "result")
			fallthrough
		case strings.HasPrefix(name, "pinwatch_"):
			series[s.Metric.String()] = true
		}
	}
	secrets, err := d.f.Cluster.Client.CoreV1().Secrets(d.f.StateNamespace).List(Context(), metav1.ListOptions{})
	must(d.f.t, err, "list the kept pod templates")
	l.Series, l.Records = len(series), len(d.f.Ledger())+len(secrets.Items)
	return l
}

// Lowest returns the lower of each level.
func (l Levels) Lowest(o Levels) Levels {
	return Levels{min(l.Goroutines, o.Goroutines), min(l.Files, o.Files), min(l.Series, o.Series), min(l.Records, o.Records)}
}

// Churn installs a TWD with a Connection of its own, a child and a worker, as a preview environment
// would, and uninstalls it with nothing pinned. It returns when the teardown is completed.
func (d *Daemon) Churn(name, address string) {
	d.f.t.Helper()
	d.f.CreateConnection(ConnectionSpec{Name: name, Address: address})
	twd := d.f.Deploy(TWDSpec{Name: name, Connection: name}, "v1")
	twd.WaitHeld()
	twd.Uninstall()
	d.WaitEvent("TeardownCompleted", "deployment", twd.Deployment)
	twd.Connection.WaitGone()
}
