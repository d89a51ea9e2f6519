package tests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func annotatedRuns(twd *harness.TWD) string {
	return twd.Get().GetAnnotations()["pinwatch.dev/open-pinned-runs"]
}

func waitAnnotatedRuns(t *testing.T, twd *harness.TWD, want string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%s to be annotated with %q runs", twd, want), func() bool { return annotatedRuns(twd) == want })
}

func TestGuardKeepsTheCountOnEachTWD(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	api, proxy, hung := harness.NewKubeProxy(t, f.Cluster), harness.NewTemporalProxy(t, harness.ProxySpec{}), harness.NewTemporalProxy(t, harness.ProxySpec{})
	f.CreateConnection(harness.ConnectionSpec{Address: proxy.Address})
	f.CreateConnection(harness.ConnectionSpec{Kind: harness.ConnectionKind, Address: proxy.Address})
	old := f.Deploy(harness.TWDSpec{}, "v1")
	first := f.Temporal.StartPinned(old.Version("v1"), 2)
	second := f.Temporal.StartPinned(old.RollOut("v2"), 1)
	renamed := f.Deploy(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Name: "indexer"}, "v1")
	f.Temporal.StartPinned(renamed.Version("v1"), 4)
	var idle []*harness.TWD
	for i := range 10 {
		idle = append(idle, f.CreateTWD(harness.TWDSpec{Name: fmt.Sprint("idle-", i), Annotations: map[string]string{"pinwatch.dev/open-pinned-runs": "9"}}))
	}
	hung.Hang(harness.Any)
	f.CreateConnection(harness.ConnectionSpec{Name: "hung", Address: hung.Address})
	unknown := f.CreateTWD(harness.TWDSpec{
		Name: "unknown", Connection: "hung", TemporalNamespace: "another", Annotations: map[string]string{"pinwatch.dev/open-pinned-runs": "7"},
	})

	d := f.StartDaemonWith(harness.DaemonSpec{Kubeconfig: api.Kubeconfig, Config: []string{
		`{guard: {enabled: true}, detector: {schedule: "@every 1s"}, temporal: {callTimeout: 5m}}`,
	}})
	waitAnnotatedRuns(t, old, "3")
	waitAnnotatedRuns(t, renamed, "4")
	for _, twd := range idle {
		waitAnnotatedRuns(t, twd, "")
		twd.WaitHeld()
	}

	// The scan counts nothing while all is healthy, so the counts are the guard's: one a version and round.
	counts := harness.Method("CountWorkflowExecutions")
	ofRenamed := harness.All(counts, func(c harness.Call) bool { return strings.Contains(c.Query(), renamed.Deployment) })
	proxy.Reset()
	proxy.WaitCalls(2, ofRenamed)
	api.Reset()
	proxy.Reset()
	rounds := proxy.WaitCalls(3, ofRenamed)
	assert.Equal(t, 2*3, proxy.Count(counts, func(c harness.Call) bool { return c.Seq >= rounds[0].Seq && c.Seq < rounds[2].Seq }))
	assert.Empty(t, api.Calls(harness.Writes, harness.Resource("temporalworkerdeployments", "workerdeployments")))

	// One version's count fails: what is left must not lower the total, and other deployments go on.
	undo := proxy.Deny(harness.All(counts, func(c harness.Call) bool { return strings.Contains(c.Query(), old.Version("v1").String()) }))
	d.WaitRecord("msg", "could not update the counts of open pinned runs; retrying", "temporal_namespace", f.Temporal.Name)
	f.Temporal.Complete(second...)
	for _, want := range []string{"5", "6"} {
		f.Temporal.StartPinned(renamed.Version("v1"), 1)
		waitAnnotatedRuns(t, renamed, want)
	}
	assert.Equal(t, "3", annotatedRuns(old))
	undo()
	waitAnnotatedRuns(t, old, "2")
	f.Temporal.Complete(first...)
	waitAnnotatedRuns(t, old, "")
	assert.Equal(t, "7", annotatedRuns(unknown))
}
