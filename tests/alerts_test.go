package tests

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// alertRig is a fixture whose Temporal namespace is a configured target, with a Slack.
type alertRig struct {
	*harness.Fixture
	t       *testing.T
	slack   *harness.Slack
	version harness.Version
}

func newAlertRig(t *testing.T) *alertRig {
	f := harness.New(t)
	return &alertRig{Fixture: f, t: t, slack: harness.NewSlack(t), version: harness.Version{Deployment: f.Namespace + "/crawler", BuildID: "v1"}}
}

// spec describes a daemon that scans the rig's namespace and posts with a bot token.
func (r *alertRig) spec(config ...string) harness.DaemonSpec {
	base := fmt.Sprintf("detector: {schedule: '@every 1s', grace: 1s}\ntargets: [{address: %q, namespaces: [%q], uiURL: 'https://ui.example'}]",
		r.Temporal.Address, r.Temporal.Name)
	return harness.DaemonSpec{Config: append([]string{base, r.slack.Config()}, config...)}
}

// unserve leaves one blocked run on the rig's version, which goes on existing, so that pin can add more.
func (r *alertRig) unserve() []harness.Execution {
	worker := r.Temporal.StartCurrent(r.version)
	runs := r.Temporal.StartPinned(r.version, 1)
	worker.Stop()
	r.Temporal.SetCurrent(harness.Version{Deployment: r.version.Deployment})
	r.Temporal.WaitNoPollers(r.version)
	r.Temporal.Signal(harness.Nudge, runs...)
	return runs
}

func (r *alertRig) pin(count int) []harness.Execution {
	return r.Temporal.StartRuns(harness.RunSpec{Version: r.version, Count: count, Override: true, Dormant: true})
}

// strandEach leaves runs on each of the versions, and deletes them all in one wait for pollers.
func strandEach(ns *harness.Namespace, spec harness.RunSpec, versions ...harness.Version) (runs []harness.Execution) {
	for _, v := range versions {
		ns.StartWorker(harness.WorkerSpec{Version: v, NoActivities: true}).Stop()
		spec.Version, spec.Override, spec.Dormant = v, true, true
		runs = append(runs, ns.StartRuns(spec)...)
	}
	for _, v := range versions {
		ns.ForceDeleteVersion(v)
	}
	return runs
}

func (r *alertRig) records(kind string) []corev1.ConfigMap {
	return slices.DeleteFunc(r.Ledger(), func(m corev1.ConfigMap) bool { return m.Labels["pinwatch.dev/record"] != kind })
}

func (r *alertRig) putRecord(id, format, record string) *corev1.ConfigMap {
	stored, err := r.Cluster.Client.CoreV1().ConfigMaps(r.StateNamespace).Create(harness.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "pinwatch-incident-" + id, Labels: map[string]string{"pinwatch.dev/record": "incident"}},
		Data:       map[string]string{"format": format, "record.json": record},
	}, metav1.CreateOptions{})
	require.NoError(r.t, err)
	return stored
}

// waitStored waits until the ledger's one incident shows that the sinks have a revision.
func (r *alertRig) waitStored(revision int, sinks ...string) {
	r.t.Helper()
	harness.Retry(r.t, fmt.Sprintf("revision %d to be stored for %v", revision, sinks), func() error {
		records := r.records("incident")
		if len(records) != 1 {
			return fmt.Errorf("there are %d incidents", len(records))
		}
		var stored struct {
			Deliveries map[string]struct{ Revision int }
		}
		require.NoError(r.t, json.Unmarshal([]byte(records[0].Data["record.json"]), &stored))
		if slices.ContainsFunc(sinks, func(sink string) bool { return stored.Deliveries[sink].Revision != revision }) {
			return fmt.Errorf("the deliveries are %v", stored.Deliveries)
		}
		return nil
	})
}

// waitQuiet waits for a fresh scan, and until the sinks have whatever it gave them.
func (r *alertRig) waitQuiet(d *harness.Daemon) {
	r.t.Helper()
	d.WaitScan(r.Temporal.Name)
	d.WaitMetric(0, "pinwatch_notifications_pending")
}

func valuesOfKey(records []harness.Record, key string) (values []string) {
	for _, record := range records {
		values = append(values, record.Str(key))
	}
	return values
}
