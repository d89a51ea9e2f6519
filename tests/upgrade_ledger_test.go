package tests

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// The files in testdata/format-1 are the ledger that the first release left when it was killed,
// and the marker of its `pinwatch release`. They are never edited. What differs between runs is a
// ${placeholder}, and times count from ${now}, the moment of the kill. It ran beside four TWDs:
//
//   - live: held, and never deleted.
//   - vanished: held, with one pinned run.
//   - retired: torn down, with two pinned runs, in a Temporal namespace of its own. Their incident was acknowledged.
//   - halfway: gone, with one pinned run. Its routing was cleared, and Temporal failed to delete its version.
//
// Slack took everything, and the OTLP receiver nothing.

// storedRecord is a ConfigMap or a Secret of the ledger.
type storedRecord struct {
	Name     string            `json:"name"`
	Labels   map[string]string `json:"labels"`
	Format   string            `json:"format"`
	Record   json.RawMessage   `json:"record"`
	Template json.RawMessage   `json:"template,omitempty"`
}

// upgradeRig has the objects and runs that the stored records are about.
type upgradeRig struct {
	*harness.Fixture
	t     *testing.T
	proxy *harness.TemporalProxy
	slack *harness.Slack
	otlp  *harness.OTLP
	// other is the Temporal namespace of the TWD "retired".
	other *harness.Namespace
	twds  map[string]*harness.TWD
	runs  map[string][]harness.Execution
	// values fills the placeholders.
	values map[string]string
}

func newUpgradeRig(t *testing.T) *upgradeRig {
	f, proxy := viaProxy(t)
	r := &upgradeRig{
		Fixture: f, t: t, proxy: proxy, slack: harness.NewSlack(t), otlp: harness.NewOTLP(t, harness.OTLPOverHTTP), other: harness.NewNamespace(t),
		twds: map[string]*harness.TWD{}, runs: map[string][]harness.Execution{},
	}
	r.values = map[string]string{
		"address": proxy.Address, "server": f.Temporal.Address, "tenant": f.Namespace, "state-namespace": f.StateNamespace,
		"namespace": f.Temporal.Name, "other-namespace": r.other.Name,
		"target": shortHash(proxy.Address, f.Temporal.Name), "other-target": shortHash(proxy.Address, r.other.Name),
	}
	r.deploy("live", f.Temporal)
	r.deploy("vanished", f.Temporal, "vanished-1")
	r.deploy("halfway", f.Temporal, "halfway-1")
	r.deploy("retired", r.other, "retired-1", "retired-2")
	return r
}

func (r *upgradeRig) deploy(name string, ns *harness.Namespace, workflowIDs ...string) {
	twd := r.Deploy(harness.TWDSpec{Name: name, TemporalNamespace: ns.Name}, "v1")
	if workflowIDs != nil {
		r.runs[name] = ns.StartRuns(harness.RunSpec{Version: twd.Version("v1"), IDs: workflowIDs})
	}
	r.twds[name] = twd
	r.addValues(twd, ns, r.runs[name])
}

func (r *upgradeRig) addValues(twd *harness.TWD, ns *harness.Namespace, runs []harness.Execution) {
	name := twd.Name
	described, err := ns.Service.DescribeNamespace(harness.Context(), &workflowservice.DescribeNamespaceRequest{Namespace: ns.Name})
	require.NoError(r.t, err)

	r.values[name+".uid"] = string(twd.Get().GetUID())
	r.values[name+".incident"] = shortHash("Pinned", described.GetNamespaceInfo().GetId(), twd.Deployment, "v1")
	r.values[name+".version"] = longHash(twd.Deployment, "v1")
	r.values[name+".template"] = longHash(r.Namespace, twd.Child("v1").Name, r.proxy.Address, ns.Name, twd.Deployment, "v1")
	for _, run := range runs {
		mark := sha256.Sum256(fmt.Appendf(nil, "%q %q", run.WorkflowID, run.RunID))
		r.values[run.WorkflowID+".run"], r.values[run.WorkflowID+".mark"] = run.RunID, base64.RawStdEncoding.EncodeToString(mark[:6])
	}
}

// shortHash and longHash are part of format 1: records are found by the names that they give.
func shortHash(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:5])
}

func longHash(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, `["%s"]`, strings.Join(parts, `","`)))
	return hex.EncodeToString(sum[:16])
}

var placeholder = regexp.MustCompile(`\$\{[^}]+\}`)

// load reads the stored records whose files match a pattern, by the names of those.
func (r *upgradeRig) load(pattern string, now time.Time) map[string]storedRecord {
	paths, err := filepath.Glob(filepath.Join("testdata", "format-1", pattern+".json"))
	require.NoError(r.t, err)
	require.NotEmpty(r.t, paths)
	records := map[string]storedRecord{}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(r.t, err)
		var record storedRecord
		require.NoError(r.t, json.Unmarshal(r.fill(content, now), &record), path)
		records[strings.TrimSuffix(filepath.Base(path), ".json")] = record
	}
	return records
}

func (r *upgradeRig) fill(content []byte, now time.Time) []byte {
	return placeholder.ReplaceAllFunc(content, func(match []byte) []byte {
		name := string(match[2 : len(match)-1])
		if offset, isTime := strings.CutPrefix(name, "now"); isTime {
			d, err := time.ParseDuration(offset)
			require.NoError(r.t, err)
			return now.Add(d).UTC().AppendFormat(nil, time.RFC3339Nano)
		}
		require.Contains(r.t, r.values, name)
		return []byte(r.values[name])
	})
}

func (r *upgradeRig) store(record storedRecord) {
	core, meta := r.Cluster.Client.CoreV1(), metav1.ObjectMeta{Name: record.Name, Labels: record.Labels}
	compact := func(indented json.RawMessage) string {
		var out bytes.Buffer
		require.NoError(r.t, json.Compact(&out, indented))
		return out.String()
	}
	data := map[string]string{"format": record.Format, "record.json": compact(record.Record)}
	var err error
	if record.Template == nil {
		_, err = core.ConfigMaps(r.StateNamespace).Create(harness.Context(), &corev1.ConfigMap{ObjectMeta: meta, Data: data}, metav1.CreateOptions{})
	} else {
		data["template.json"] = compact(record.Template)
		_, err = core.Secrets(r.StateNamespace).Create(harness.Context(), &corev1.Secret{ObjectMeta: meta, StringData: data}, metav1.CreateOptions{})
	}
	require.NoError(r.t, err)
}
