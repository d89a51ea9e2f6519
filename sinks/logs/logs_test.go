package logs

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// documented returns the first columns of the table under a heading of the manual.
func documented(t *testing.T, heading, columns string) []string {
	page, err := os.ReadFile("../../docs/metrics-and-logs.md")
	require.NoError(t, err)
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	_, section, _ = strings.Cut(section, "|---")
	var rows []string
	for _, row := range regexp.MustCompile(`(?m)^\| `+columns).FindAllStringSubmatch(section, -1) {
		rows = append(rows, strings.Join(row[1:], " "))
	}
	return rows
}

func TestDocumentedEventsAreTheCodes(t *testing.T) {
	var events []string
	for _, event := range incident.Events() {
		eventType := map[bool]string{true: "Warning", false: "Normal"}[event.Warning()]
		events = append(events, string(event)+" "+eventType+" "+event.Message())
	}
	assert.ElementsMatch(t, events, documented(t, "Events", "`(\\w+)` \\| (\\w+) \\| `(.*?)`"))
}

func TestDocumentedLogKeysAreTheCodes(t *testing.T) {
	full := incident.Audit{
		ID: "x", Event: incident.EventDetected, IncidentID: "x", Revision: 1, Kind: "x", Owner: "x", Count: 1, UpperBound: true,
		Target: incident.Target{Address: "x", Namespace: "x"}, Version: incident.Version{Deployment: "x", BuildID: "x"},
		Object: &incident.Object{APIVersion: "x", Kind: "x", Namespace: "x", Name: "x", UID: "x", Release: "x"},
		Runs:   []incident.Run{{}}, Query: "x", Reason: "x", Detail: "x", Error: "x",
	}
	var keys []string
	for _, attr := range attributes(full, "x") {
		keys = append(keys, attr.Key)
	}
	assert.Equal(t, keys, documented(t, "Log keys", "`(\\w+)`"))
}

func TestStdoutReportsAFailedWrite(t *testing.T) {
	closed, err := os.Create(t.TempDir() + "/log")
	require.NoError(t, err)
	require.NoError(t, closed.Close())
	assert.ErrorIs(t, NewStdout(NewLogger(closed), "").Send(t.Context(), incident.Audit{Event: incident.EventStranded}), os.ErrClosed)
}

func newOTLP(t *testing.T, variables ...string) (*OTLP, error) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv("OTEL_"+name, value)
	}
	return NewOTLP(slog.New(slog.DiscardHandler), "")
}

func TestOTLPFollowsTheStandardVariables(t *testing.T) {
	const endpoint = "EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1"
	for _, off := range [][]string{nil, {endpoint, "SDK_DISABLED=TRUE"}, {endpoint, "LOGS_EXPORTER=none"}} {
		sink, err := newOTLP(t, off...)
		require.NoError(t, err)
		assert.Nil(t, sink, off)
	}
	_, err := newOTLP(t, endpoint, "EXPORTER_OTLP_PROTOCOL=grpc", "EXPORTER_OTLP_LOGS_PROTOCOL=http/json")
	assert.EqualError(t, err, `OTEL_EXPORTER_OTLP_LOGS_PROTOCOL is "http/json": use http/protobuf or grpc`)
	_, err = newOTLP(t, "EXPORTER_OTLP_ENDPOINT=collector:4317")
	assert.ErrorContains(t, err, "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL")
}

func TestOTLPKnowsWhetherARecordArrived(t *testing.T) {
	var status int
	var body string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/x-protobuf")
		w.WriteHeader(status)
		_, _ = w.Write([]byte(strings.ReplaceAll(body, "ECHO", r.Header.Get("Authorization")))) // The echo is the test.
	}))
	defer server.Close()
	sink, err := newOTLP(t, "EXPORTER_OTLP_ENDPOINT="+server.URL, "EXPORTER_OTLP_HEADERS=Authorization=Bearer%20s3cret")
	require.NoError(t, err)
	for _, c := range []struct {
		status        int
		body, failure string
	}{
		{200, "", ""},
		{200, "\x0a\x06\x12\x04slow", ""},             // A partial success with a warning only.
		{200, "\x0a\x08\x08\x01\x12\x04full", "full"}, // One that rejects the record.
		{401, "who is ECHO?", "who is Bearer [redacted]?"},
		{503, "", "OTLP"},
	} {
		status, body = c.status, c.body
		err := sink.Send(t.Context(), incident.Audit{Event: incident.EventDetected, Runs: []incident.Run{{WorkflowID: "\xff"}}})
		if c.failure == "" {
			assert.NoError(t, err, c)
		} else {
			assert.ErrorContains(t, err, c.failure, c)
		}
	}
	require.NoError(t, sink.Close(t.Context()))
	assert.Error(t, sink.Send(t.Context(), incident.Audit{Event: incident.EventDetected}))
}
