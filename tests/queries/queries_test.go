//go:build chdb

// Package queries runs deploy/queries in ClickHouse, on the daemon's real output. It needs the npm
// package chdb on NODE_PATH, which `make test-queries` sees to.
package queries

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	collogspb "go.opentelemetry.io/proto/otlp/collector/logs/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m.Run)) }

// table has those columns of the ClickHouse exporter's log table (v0.165) that a query could use.
const table = `CREATE TABLE otel_logs (
	Timestamp DateTime64(9), ServiceName LowCardinality(String), ScopeName String, Body String,
	ResourceAttributes Map(LowCardinality(String), String), LogAttributes Map(LowCardinality(String), String)
) ENGINE = MergeTree PARTITION BY toDate(Timestamp) ORDER BY (toStartOfFiveMinutes(Timestamp), ServiceName, Timestamp)`

type row struct {
	Timestamp                         time.Time
	ServiceName, ScopeName, Body      string
	ResourceAttributes, LogAttributes map[string]string
}

// scraped returns the rows of stdout, as the collector's filelog receiver would make them.
func scraped(d *harness.Daemon, container string) (rows []row) {
	for line := range strings.Lines(d.Output()) {
		rows = append(rows, row{
			Timestamp: time.Now(), Body: strings.TrimSpace(line),
			ResourceAttributes: map[string]string{"k8s.container.name": container},
		})
	}
	return rows
}

// exported returns the rows of the OTLP records. The exporter stores a value that is not a string as JSON.
func exported(t *testing.T, otlp *harness.OTLP) (rows []row) {
	asStrings := func(record harness.Record) map[string]string {
		values := map[string]string{}
		for key, value := range record {
			if values[key] = record.Str(key); values[key] == "" {
				values[key] = marshal(t, value)
			}
		}
		return values
	}
	scope := otlp.Calls()[0].Request.(*collogspb.ExportLogsServiceRequest).GetResourceLogs()[0].GetScopeLogs()[0].GetScope().GetName()
	for _, r := range otlp.Records("") {
		rows = append(rows, row{
			Timestamp: time.Unix(0, int64(r.Raw.GetTimeUnixNano())), ServiceName: r.Resource.Str("service.name"), ScopeName: scope,
			Body: r.Body, ResourceAttributes: asStrings(r.Resource), LogAttributes: asStrings(r.Attributes),
		})
	}
	return rows
}

func marshal[T any](t *testing.T, value T) string {
	data, err := json.Marshal(value)
	require.NoError(t, err)
	return string(data)
}

// oddID is a workflow ID that has to survive JSON inside a string inside SQL.
const oddID = `cust "1" <ü>`

// engine runs statements in order in a database that has otel_logs, and returns the rows of each.
type engine func(statements []string) [][]harness.Record

// loaded is a new database with the rows.
func loaded(t *testing.T, rows []row) engine {
	setup := []string{"SET date_time_input_format = 'best_effort'", table}
	if len(rows) > 0 {
		file := harness.WriteFile(t, "rows.json", marshal(t, rows))
		setup = append(setup, "INSERT INTO otel_logs FROM INFILE '"+file+"' FORMAT JSONEachRow")
	}
	return func(statements []string) (results [][]harness.Record) {
		result := harness.Command{
			Path: harness.Tool(t, "node"), Args: []string{filepath.Join(harness.Root(t), "tests", "queries", "chdb.js"), harness.TempDir(t)},
			Env: []string{"NODE_PATH=" + os.Getenv("NODE_PATH")}, Stdin: marshal(t, slices.Concat(setup, statements)),
		}.Run(t)
		require.Zero(t, result.Code, result)
		result.JSON(t, &results)
		return results[len(setup):]
	}
}

// ask returns the answer to every query by its file's name. edit may change the SQL.
func ask(t *testing.T, db engine, edit *strings.Replacer) map[string][]harness.Record {
	dir := filepath.Join(harness.Root(t), "deploy", "queries")
	read := func(name string) string {
		sql, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		return edit.Replace(string(sql))
	}
	statements := []string{"SET param_workflow_id = '" + oddID + "'", read("view.sql")}
	paths, err := filepath.Glob(filepath.Join(dir, "*.sql"))
	require.NoError(t, err)
	first := len(statements)
	var names []string
	for _, path := range paths {
		if name := filepath.Base(path); name != "view.sql" {
			names, statements = append(names, strings.TrimSuffix(name, ".sql")), append(statements, read(name))
		}
	}
	require.Len(t, names, 5, "a new query needs a case in this test")

	results := db(statements)
	answers := map[string][]harness.Record{}
	for i, name := range names {
		answers[name] = results[first+i]
	}
	return answers
}

func column(rows []harness.Record, name string) (values []string) {
	for _, r := range rows {
		values = append(values, r.Str(name))
	}
	return values
}

var asIs = strings.NewReplacer()

// scenario is what a daemon, now stopped, has been through.
type scenario struct {
	daemon                    *harness.Daemon
	open, resolved, unchecked *harness.TWD
	stranded                  []harness.Execution
	odd                       harness.Execution
}

// playIncidents gives the daemon the variables for OTLP. arrived counts the records of an event that are there.
func playIncidents(t *testing.T, env []string, arrived func(event string) int) scenario {
	f := harness.New(t)
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
	f.CreateConnection(harness.ConnectionSpec{Address: proxy.Address})
	deploy := func(name string) *harness.TWD { return f.Deploy(harness.TWDSpec{Name: name}, "v1") }
	open, resolved, unchecked := deploy("open"), deploy("resolved"), deploy("unchecked")
	stranded := f.Temporal.StartPinned(open.Version("v1"), 6)
	odd := f.Temporal.StartRun(harness.RunSpec{Version: resolved.Version("v1"), IDs: []string{oddID}})
	d := f.StartDaemonWith(harness.DaemonSpec{Config: []string{"cluster: eu"}, Env: env})

	proxy.Deny(harness.All(harness.Method("CountWorkflowExecutions"), func(c harness.Call) bool {
		return strings.Contains(c.Query(), unchecked.Deployment)
	}))
	for _, twd := range []*harness.TWD{open, resolved, unchecked} {
		twd.WaitHeld()
		twd.Delete()
	}
	for _, twd := range []*harness.TWD{open, resolved} {
		d.WaitEvent("StrandedExecutionsDetected", "deployment", twd.Deployment, "kind", "VersionDeleted")
	}
	f.Temporal.Terminate(odd)
	d.WaitEvent("StrandedExecutionsResolved")
	d.WaitEvent("TeardownCompleted", "deployment", unchecked.Deployment)
	harness.Eventually(t, "each teardown's last count, which the outage would fail", func() bool {
		for _, record := range f.Ledger() {
			if record.Labels["pinwatch.dev/record"] == "teardown" {
				return false
			}
		}
		return true
	})
	// A scan may have failed on the denial already, and the outage must be the last failure.
	d.WaitScan(f.Temporal.Name)
	earlier := len(d.Events("ScanFailed"))
	proxy.Down()
	harness.Eventually(t, "the outage to be exported", func() bool {
		return len(d.Events("ScanFailed")) > earlier && arrived("ScanFailed") > earlier && arrived("StrandedExecutionsResolved") > 0
	})
	d.Stop()
	return scenario{d, open, resolved, unchecked, stranded, odd}
}

func (s scenario) assertAnswers(t *testing.T, db engine) {
	answers := ask(t, db, asIs)

	deletions := answers["force-deletions"]
	require.ElementsMatch(t, []string{s.open.Deployment, s.resolved.Deployment}, column(deletions, "deployment"))
	deletion := deletions[slices.Index(column(deletions, "deployment"), s.open.Deployment)]
	assert.Equal(t, 6, deletion.Int("runs"))
	assert.Equal(t, "pinwatch", deletion.Str("owner"))
	assert.ElementsMatch(t, harness.WorkflowIDs(s.stranded), deletion.Strings("workflow_ids"))

	incidents := answers["open-incidents"]
	require.Equal(t, []string{s.open.Deployment}, column(incidents, "deployment"))
	assert.Equal(t, "VersionDeleted", incidents[0].Str("kind"))
	assert.Equal(t, 6, incidents[0].Int("runs"))

	history := answers["workflow-history"]
	events := column(history, "event")
	require.Subset(t, events, []string{"PinnedExecutionsStranded", "StrandedExecutionsDetected"})
	assert.Equal(t, "StrandedExecutionsResolved", events[len(events)-1])
	assert.Equal(t, s.odd.RunID, history[0].Str("run_id"))
	assert.Equal(t, []string{s.resolved.Deployment}, slices.Compact(column(history, "deployment")))

	failures := answers["failed-checks"]
	require.Equal(t, []string{"ScanFailed", "PinnedExecutionCheckFailed"}, column(failures, "event"))
	assert.Equal(t, s.unchecked.Deployment, failures[1].Str("deployment"))
	assert.Contains(t, failures[1].Str("last_error"), "denied")

	assert.Empty(t, answers["silent-daemon"])
	later := ask(t, db, strings.NewReplacer("now()", "(now() + INTERVAL 20 MINUTE)"))
	assert.Equal(t, []string{"eu"}, column(later["silent-daemon"], "cluster"))
}

func TestQueriesFindTheIncidentsInTheDaemonsOutput(t *testing.T) {
	otlp := harness.NewOTLP(t, harness.OTLPOverHTTP)
	played := playIncidents(t, otlp.Env(), func(event string) int { return len(otlp.Records(event)) })
	d := played.daemon

	for name, rows := range map[string][]row{
		"otlp":   exported(t, otlp),
		"stdout": scraped(d, "pinwatch"),
		"both":   slices.Concat(exported(t, otlp), scraped(d, "pinwatch")),
	} {
		t.Run(name, func(t *testing.T) {
			played.assertAnswers(t, loaded(t, rows))
		})
	}

	t.Run("another container's lines are ignored", func(t *testing.T) {
		answers := ask(t, loaded(t, scraped(d, "other")), asIs)
		assert.Empty(t, answers["force-deletions"])
		assert.Equal(t, []string{"never"}, column(answers["silent-daemon"], "last_seen"))
	})
}

func TestAnIdleDaemonIsNotSilent(t *testing.T) {
	otlp := harness.NewOTLP(t, harness.OTLPOverHTTP)
	d := harness.New(t).StartDaemonWith(harness.DaemonSpec{Config: []string{"heartbeatInterval: 1s"}, Env: otlp.Env()})
	d.WaitEvent("Heartbeat")
	otlp.WaitEvent("Heartbeat")
	for _, rows := range [][]row{exported(t, otlp), scraped(d, "pinwatch")} {
		for name, answer := range ask(t, loaded(t, rows), asIs) {
			assert.Empty(t, answer, name)
		}
	}
}
