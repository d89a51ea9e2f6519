package tests

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestIncidentOpensGrowsWorsensResolvesAndReopens(t *testing.T) {
	t.Parallel()
	r := newAlertRig(t)
	runs := append(r.unserve(), r.pin(1)...)
	d := r.StartDaemonWith(r.spec())

	id := d.WaitEvent("StrandedExecutionsDetected", "kind", "VersionUnserved", "count", 2).Str("incident_id")
	first := r.slack.WaitMessage("2 workflows stranded on a version with no workers", "*Blocked now:* 1 of 2", id)

	runs = append(runs, r.pin(1)...)
	d.WaitMetric(3, "pinwatch_stranded_executions")
	assert.Equal(t, "chat.update", r.slack.WaitMessage("3 workflows stranded").Method)
	r.waitQuiet(d)
	assert.Len(t, r.slack.Messages(), 2, "less than double corrects the count, and is no news")

	runs = append(runs, r.pin(1)...)
	assert.Equal(t, first.TS, r.slack.WaitMessage("at least doubled", "4 workflows").ThreadTS)

	r.Temporal.ForceDeleteVersion(r.version)
	assert.Equal(t, first.TS, r.slack.WaitMessage("got worse", "deleted version").ThreadTS)
	d.WaitMetric(4, "pinwatch_stranded_executions", "kind", "VersionDeleted")
	assert.Len(t, d.Samples("pinwatch_stranded_executions"), 1)

	// A scan that saw only some of them end would correct the count once more.
	r.waitQuiet(d)
	assert.Zero(t, d.Stop())
	r.Temporal.Terminate(runs...)
	d.Start()
	d.WaitEvent("StrandedExecutionsResolved", "incident_id", id)
	r.waitQuiet(d)
	replies, updates := r.slack.Replies(first.TS), r.slack.Updates(first.TS)
	require.Len(t, replies, 3)
	assert.Regexp(t, "^✅ Resolved after .* the runs of `v1` have ended or moved.$", replies[2].Text)
	require.Len(t, updates, 4)
	assert.Contains(t, updates[3].Text, "Resolved")
	assert.NotContains(t, updates[3].Content(), "What to do")
	d.WaitMetric(0, "pinwatch_target_stranded_executions")
	assert.Empty(t, d.Samples("pinwatch_stranded_executions"))
	assert.Empty(t, d.Samples("pinwatch_incident_open"))

	strandEach(r.Temporal, harness.RunSpec{}, r.version)
	d.WaitEvent("StrandedExecutionsDetected", "reason", "reopened", "incident_id", id, "revision", 5)
	r.waitQuiet(d)
	assert.Len(t, r.slack.Posts(), 2)
	assert.Equal(t, []string{"opened", "grew", "worsened", "reopened"}, valuesOfKey(d.Events("StrandedExecutionsDetected"), "reason"))
	assert.Len(t, r.Events("StrandedExecutionsDetected"), 4)
	assert.Len(t, r.Events("StrandedExecutionsResolved"), 1)
	assert.Empty(t, r.slack.Rejections())
}

// A backlog is only the server's estimate.
func TestIncidentDoesNotResolveOnAnEmptyBacklogWhileItsRunWaits(t *testing.T) {
	t.Parallel()
	r, proxy := newAlertRig(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	runs := r.unserve()
	d := r.StartDaemon(harness.TargetConfig(proxy.Address, r.Temporal.Name), "detector: {schedule: '@every 1s', grace: 1s}")
	d.WaitEvent("StrandedExecutionsDetected", "kind", "VersionUnserved")

	claimBacklog(proxy, &taskqueuepb.TaskQueueStats{})
	for range 3 {
		d.WaitScan(r.Temporal.Name)
	}
	require.Empty(t, d.Events("StrandedExecutionsResolved"))

	r.Temporal.Terminate(runs...)
	d.WaitEvent("StrandedExecutionsResolved")
}

func TestEveryStrandedRunIsLoggedOnceAndARestartRepeatsNothing(t *testing.T) {
	t.Parallel()
	r := newAlertRig(t)
	runs := append(r.unserve(), r.pin(119)...)
	api, otlp := harness.NewKubeProxy(t, r.Cluster), harness.NewOTLP(t, harness.OTLPOverHTTP)
	spec := r.spec()
	spec.Kubeconfig, spec.Env = api.Kubeconfig, otlp.Env()
	d := r.StartDaemonWith(spec)
	logged := func() (all []harness.Execution) {
		for _, batch := range d.Events("StrandedExecutionsListed") {
			assert.LessOrEqual(t, len(batch.Strings("run_ids")), 100)
			for n, runID := range batch.Strings("run_ids") {
				all = append(all, harness.Execution{WorkflowID: batch.Strings("workflow_ids")[n], RunID: runID})
			}
		}
		return all
	}
	harness.Eventually(t, "every run to be logged", func() bool { return len(logged()) >= len(runs) })
	r.waitStored(1, "log", "otlp", "events", "slack")
	r.waitQuiet(d)
	harness.Eventually(t, "delivered records to leave the ledger", func() bool { return len(r.records("audit")) == 0 })

	d.Kill()
	api.Reset()
	exports := otlp.Count()
	d.Start()
	r.waitQuiet(d)
	r.waitQuiet(d)
	assert.Zero(t, api.Count(harness.Writes), "an idle daemon writes nothing")
	assert.Equal(t, exports, otlp.Count())
	assert.Len(t, r.slack.Calls(), 1)

	runs = append(runs, r.pin(3)...)
	harness.Eventually(t, "the new runs to be logged", func() bool { return len(logged()) >= len(runs) })
	r.waitQuiet(d)
	assert.ElementsMatch(t, runs, logged())
	assert.Len(t, d.Events("StrandedExecutionsDetected"), 1)
	assert.Len(t, otlp.Records("StrandedExecutionsListed"), len(d.Events("StrandedExecutionsListed")))
	assert.Empty(t, r.Events("StrandedExecutionsListed"))
}

func TestAcknowledgementMutesRemindersUntilSomethingChanges(t *testing.T) {
	t.Parallel()
	r := newAlertRig(t)
	run := r.unserve()[0]
	d := r.StartDaemonWith(r.spec("slack: {repeatInterval: 2s}"))
	first := r.slack.WaitMessage("1 workflow stranded")
	assert.Equal(t, first.TS, r.slack.WaitMessage("Still open").ThreadTS)
	id := d.WaitEvent("StrandedExecutionsDetected").Str("incident_id")
	waitReply := func() {
		before := len(r.slack.Replies(first.TS))
		harness.Eventually(t, "a reply", func() bool { return len(r.slack.Replies(first.TS)) > before })
	}

	list := r.Pinwatch("incidents")
	assert.Equal(t, 2, list.Code, list)
	assert.Regexp(t, id+` +open +VersionUnserved +`+r.Temporal.Name, list.Stdout)

	acked := r.Pinwatch("ack", id, "--for", "1d", "--reason", "rebuilding <v1>", "--author", "on-call")
	require.Zero(t, acked.Code, acked)
	assert.Equal(t, "chat.update", r.slack.WaitMessage("Acknowledged", "on-call", "rebuilding &lt;v1&gt;").Method)
	r.waitQuiet(d)
	muted := len(r.slack.Messages())
	d.Restart()
	for range 3 { // Each takes a second at least, so a reminder falls due.
		d.WaitScan(r.Temporal.Name)
	}
	assert.Len(t, r.slack.Messages(), muted)
	d.WaitMetric(1, "pinwatch_incident_open", "incident_id", id, "acknowledged", "true")
	d.WaitMetric(1, "pinwatch_stranded_executions")
	shown := r.Pinwatch("incidents", id).Stdout
	for _, want := range []string{"acknowledged", "rebuilding <v1>", run.WorkflowID, "Bring this build's workers back"} {
		assert.Contains(t, shown, want)
	}

	require.Zero(t, r.Pinwatch("unack", id).Code)
	waitReply()

	var view struct {
		Status string
		Ack    struct {
			Author string
			Until  time.Time
		}
	}
	r.Pinwatch("ack", id, "--reason", "again", "-o", "json").JSON(t, &view)
	assert.Equal(t, "acknowledged", view.Status)
	assert.NotEmpty(t, view.Ack.Author)
	assert.WithinDuration(t, time.Now().Add(4*time.Hour), view.Ack.Until, harness.Timeout)
	d.WaitMetric(1, "pinwatch_incident_open", "acknowledged", "true")
	r.pin(1)
	r.slack.WaitMessage("at least doubled")
	d.WaitMetric(1, "pinwatch_incident_open", "acknowledged", "false")
	waitReply()
}

func resolvedIncidentRecord(id string, ago time.Duration) string {
	at := time.Now().Add(-ago).UTC().Format(time.RFC3339)
	return fmt.Sprintf(`{"id":%[1]q,"kind":"VersionDeleted","revision":2,"opened_at":%[2]q,"resolved_at":%[2]q,"history":[
		{"number":1,"change":"opened","time":%[2]q,"kind":"VersionDeleted"},{"number":2,"change":"resolved","time":%[2]q,"kind":"VersionDeleted"}]}`, id, at)
}

func TestLedgerDropsOldIncidentsAndLeavesUnreadableOnes(t *testing.T) {
	t.Parallel()
	const day = 24 * time.Hour
	r := newAlertRig(t)
	strandEach(r.Temporal, harness.RunSpec{}, r.version)
	var scan struct{ Findings []struct{ ID string } }
	r.Temporal.Pinwatch("scan", "-o", "json").JSON(t, &scan)
	live := scan.Findings[0].ID
	old := r.putRecord("0000000031", "1", resolvedIncidentRecord("0000000031", 31*day))
	recent := r.putRecord("0000000029", "1", resolvedIncidentRecord("0000000029", 29*day))
	newer := r.putRecord("00000000f2", "2", resolvedIncidentRecord("00000000f2", 31*day))
	corrupt := r.putRecord(live, "1", `{"id":`)
	d := r.StartDaemonWith(r.spec())

	r.slack.WaitMessage("1 workflow stranded", live)
	r.Cluster.Object(t, harness.ConfigMapKind, r.StateNamespace, old.Name).WaitGone()
	d.WaitMetric(2, "pinwatch_ledger_unreadable_records")
	r.waitQuiet(d)
	var versions []string
	for _, record := range r.records("incident") {
		versions = append(versions, record.ResourceVersion)
	}
	assert.ElementsMatch(t, []string{recent.ResourceVersion, newer.ResourceVersion, corrupt.ResourceVersion}, versions)
	reports := valuesOfKey(d.Events("LedgerRecordUnreadable"), "error")
	assert.Len(t, reports, 2)
	assert.Regexp(t, newer.Name+".*upgrade pinwatch", strings.Join(reports, "\n"))
	assert.Regexp(t, corrupt.Name+".*corrupt", strings.Join(reports, "\n"))

	list := r.Pinwatch("incidents", "--all")
	assert.Equal(t, 1, list.Code, list)
	assert.Regexp(t, "0000000029 +resolved", list.Stdout)
	assert.Contains(t, list.Stderr, corrupt.Name)

	r.Cluster.Object(t, harness.ConfigMapKind, r.StateNamespace, corrupt.Name).Delete()
	d.WaitMetric(1, "pinwatch_ledger_unreadable_records")
	harness.Eventually(t, "the incident to be stored", func() bool { return r.Pinwatch("incidents", live).Code == 2 })
	assert.Len(t, r.slack.Messages(), 1, "neither the repair nor the resolved incidents are news")
}

func TestIncidentCommandsNameWhatIsWrong(t *testing.T) {
	t.Parallel()
	r := newAlertRig(t)
	r.putRecord("0000000001", "1", resolvedIncidentRecord("0000000001", time.Hour))
	clean := r.Pinwatch("incidents", "-o", "json")
	assert.Zero(t, clean.Code, clean)
	assert.JSONEq(t, `{"incidents":[],"errors":[]}`, clean.Stdout)
	newer := r.putRecord("0000000002", "2", "{}")

	for args, want := range map[string]string{
		"incidents ../secrets":                   "not an incident ID",
		"incidents 00000000ff":                   "there is no incident 00000000ff",
		"unack 00000000ff":                       "there is no incident 00000000ff",
		"ack 0000000001":                         "--reason is required",
		"ack 0000000001 --reason r --for soon":   "--for",
		"ack 0000000001 --reason r --for 31d":    "at most 30d",
		"ack 0000000001 --reason r":              "is resolved",
		"ack 0000000002 --reason r":              "upgrade pinwatch",
		"ack 0000000001 0000000002 --reason why": "exactly one incident ID",
	} {
		result := r.Pinwatch(strings.Fields(args)...)
		assert.Equal(t, 1, result.Code, args)
		assert.Contains(t, result.Stderr, want, args)
	}
	records := r.records("incident")
	require.Len(t, records, 2)
	assert.Equal(t, newer.ResourceVersion, records[1].ResourceVersion)

	mistyped := harness.Pinwatch(t, "incidents", "--kubeconfig", r.Cluster.Kubeconfig, "--state-namespace", "pinwacth")
	assert.Equal(t, 1, mistyped.Code, mistyped)
	assert.Contains(t, mistyped.Stderr, "--state-namespace")
}
