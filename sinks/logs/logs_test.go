package logs

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	collectorpb "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/sinks"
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

func TestOTLPRefusesSettingsThatWouldMisdirectRecords(t *testing.T) {
	const endpoint = "EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1"
	for _, protocol := range []string{"EXPORTER_OTLP_PROTOCOL=http/protobuf", "EXPORTER_OTLP_PROTOCOL=GRPC"} {
		for setting, says := range map[string]string{
			endpoint + "\n":                          "OTEL_EXPORTER_OTLP_ENDPOINT",
			"EXPORTER_OTLP_HEADERS=Bearer s3cret":    "OTEL_EXPORTER_OTLP_HEADERS",
			"EXPORTER_OTLP_CERTIFICATE=/nowhere.pem": "/nowhere.pem",
			"RESOURCE_ATTRIBUTES=prod":               "OTEL_RESOURCE_ATTRIBUTES",
		} {
			_, err := newOTLP(t, protocol, endpoint, setting)
			require.ErrorContains(t, err, says, protocol)
			assert.NotContains(t, err.Error(), "s3cret")
		}
		sink, err := newOTLP(t, protocol, endpoint, "EXPORTER_OTLP_COMPRESSION=zstd")
		require.NoError(t, err)
		assert.ErrorContains(t, sink.Ignored(), "compression")
		require.NoError(t, sink.Close(t.Context()))
	}
}

func TestOTLPKnowsWhetherARecordArrivedAndWhetherToRetry(t *testing.T) {
	var status int
	var body string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status == 0 {
			panic(http.ErrAbortHandler)
		}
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
		permanent     bool
	}{
		{200, "", "", false},
		{200, "\x0a\x06\x12\x04slow", "", false},            // A partial success with a warning only.
		{200, "\x0a\x08\x08\x01\x12\x04full", "full", true}, // Two that reject the record.
		{200, "\x0a\x08\x08\x01\x12\x04(0 x", "(0 x", true},
		{200, "\xff", "OTLP", true},
		{400, "", "400", true},
		{401, "who is ECHO?", "who is Bearer [redacted]?", true},
		{413, "", "413", true},
		{500, "", "500", true},
		{429, "", "OTLP", false},
		{502, "failed to send logs to http://next: 400 Bad Request", "OTLP", false},
		{503, "OTLP partial success: (0 logs rejected)", "OTLP", false},
		{504, "", "OTLP", false},
		{0, "", "EOF", false},
	} {
		status, body = c.status, c.body
		err := sink.Send(t.Context(), incident.Audit{Event: incident.EventDetected, Runs: []incident.Run{{WorkflowID: "\xff"}}})
		if c.failure == "" {
			assert.NoError(t, err, c)
			continue
		}
		var failure *sinks.Failure
		require.ErrorAs(t, err, &failure, c)
		assert.ErrorContains(t, err, c.failure, c)
		assert.Equal(t, c.permanent, failure.Permanent, c)
	}
	require.NoError(t, sink.Close(t.Context()))
	assert.Error(t, sink.Send(t.Context(), incident.Audit{Event: incident.EventDetected}))
}

// collector gives each export the next of its answers.
type collector struct {
	collectorpb.UnimplementedLogsServiceServer
	answers chan error
}

// Export rejects the record with a partial success when the answer is no error.
func (c collector) Export(context.Context, *collectorpb.ExportLogsServiceRequest) (*collectorpb.ExportLogsServiceResponse, error) {
	return &collectorpb.ExportLogsServiceResponse{PartialSuccess: &collectorpb.ExportLogsPartialSuccess{RejectedLogRecords: 1}}, <-c.answers
}

func TestOTLPOverGRPCRetriesOnlyWhatTheSpecificationAllows(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server, answers := grpc.NewServer(), make(chan error, 1)
	collectorpb.RegisterLogsServiceServer(server, collector{answers: answers})
	go func() { _ = server.Serve(listener) }() // It ends when the server is stopped.
	defer server.Stop()
	sink, err := newOTLP(t, "EXPORTER_OTLP_PROTOCOL=grpc", "EXPORTER_OTLP_ENDPOINT=http://"+listener.Addr().String())
	require.NoError(t, err)
	defer sink.Close(t.Context())
	send := func(answer *status.Status) (failure *sinks.Failure) {
		answers <- answer.Err()
		require.ErrorAs(t, sink.Send(t.Context(), incident.Audit{Event: incident.EventDetected}), &failure, answer)
		return failure
	}

	var retried []string
	for code := codes.OK; code <= codes.Unauthenticated; code++ {
		if !send(status.New(code, "no")).Permanent {
			retried = append(retried, code.String())
		}
	}
	assert.Equal(t, []string{"Canceled", "DeadlineExceeded", "Aborted", "OutOfRange", "Unavailable", "DataLoss"}, retried)

	throttled, err := status.New(codes.ResourceExhausted, "later").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(time.Minute)})
	require.NoError(t, err)
	failure := send(throttled)
	assert.False(t, failure.Permanent)
	assert.Equal(t, time.Minute, failure.Wait)
}
