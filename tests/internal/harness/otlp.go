package harness

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"net/http"
	"slices"
	"sync"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// The values of OTEL_EXPORTER_OTLP_PROTOCOL.
const (
	OTLPOverHTTP = "http/protobuf"
	OTLPOverGRPC = "grpc"
)

// OTLP receives log records. For outages use Down, Fail, Throttle, ThrottleFor and Hang.
type OTLP struct {
	Endpoint string
	*gate
	*tap

	protocol string
	mu       sync.Mutex
	records  []OTLPRecord
}

// OTLPRecord is one accepted log record.
type OTLPRecord struct {
	Body       string
	Attributes Record
	Resource   Record
	Raw        *logspb.LogRecord
}

// NewOTLP starts a receiver for one test.
func NewOTLP(t T, protocol string) *OTLP {
	t.Helper()
	o := &OTLP{gate: newGate(t), tap: &tap{t: t}, protocol: protocol}
	o.Endpoint = "http://" + o.address
	if protocol == OTLPOverGRPC {
		server := grpc.NewServer()
		collectorpb.RegisterLogsServiceServer(server, logsService{otlp: o})
		o.serveGRPC(server)
	} else {
		o.serveHTTP(nil, o.serve)
	}
	return o
}

// Env returns the variables that make the daemon export to this receiver.
func (o *OTLP) Env() []string {
	env := []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + o.Endpoint}
	if o.protocol != OTLPOverHTTP {
		env = append(env, "OTEL_EXPORTER_OTLP_PROTOCOL="+o.protocol)
	}
	return env
}

// Records returns the accepted records of an event, or all if it is empty.
func (o *OTLP) Records(event string) []OTLPRecord {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(o.records), func(r OTLPRecord) bool { return event != "" && r.Attributes.Str("event") != event })
}

// WaitEvent waits for a record of an event, and returns the first.
func (o *OTLP) WaitEvent(event string) OTLPRecord {
	o.tap.t.Helper()
	Eventually(o.tap.t, "an OTLP record of "+event, func() bool { return len(o.Records(event)) > 0 })
	return o.Records(event)[0]
}

type logsService struct {
	collectorpb.UnimplementedLogsServiceServer
	otlp *OTLP
}

func (s logsService) Export(ctx context.Context, req *collectorpb.ExportLogsServiceRequest) (*collectorpb.ExportLogsServiceResponse, error) {
	return &collectorpb.ExportLogsServiceResponse{}, s.otlp.receive(ctx, grpcCall(ctx, "Export", req), req)
}

func (o *OTLP) serve(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost || r.URL.Path != "/v1/logs" {
		http.NotFound(w, r)
		return
	}
	c := httpCall(r)
	req, err := decodeExport(c)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	c.Method, c.Write, c.Request = "Export", true, req
	w.Header().Set("Content-Type", "application/x-protobuf")
	if err := o.receive(r.Context(), c, req); err != nil {
		writeFaultHeader(w, err)
	}
}

func decodeExport(c Call) (*collectorpb.ExportLogsServiceRequest, error) {
	body := c.Body
	if c.Header.Get("Content-Encoding") == "gzip" {
		r, err := gzip.NewReader(bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		if body, err = io.ReadAll(r); err != nil {
			return nil, err
		}
	}
	req := &collectorpb.ExportLogsServiceRequest{}
	return req, proto.Unmarshal(body, req)
}

func (o *OTLP) receive(ctx context.Context, c Call, req *collectorpb.ExportLogsServiceRequest) error {
	return o.handle(ctx, c, func() error {
		o.mu.Lock()
		defer o.mu.Unlock()
		for _, resource := range req.GetResourceLogs() {
			for _, scope := range resource.GetScopeLogs() {
				for _, r := range scope.GetLogRecords() {
					o.records = append(o.records, OTLPRecord{
						Body: r.GetBody().GetStringValue(), Raw: r,
						Attributes: attributes(r.GetAttributes()), Resource: attributes(resource.GetResource().GetAttributes()),
					})
				}
			}
		}
		return nil
	})
}

// attributes gives values the types that they would have in JSON, so that they compare with stdout's.
func attributes(pairs []*commonpb.KeyValue) Record {
	r := Record{}
	for _, pair := range pairs {
		r[pair.GetKey()] = plainValue(pair.GetValue())
	}
	return r
}

func plainValue(v *commonpb.AnyValue) any {
	switch value := v.GetValue().(type) {
	case *commonpb.AnyValue_BoolValue:
		return value.BoolValue
	case *commonpb.AnyValue_IntValue:
		return float64(value.IntValue)
	case *commonpb.AnyValue_DoubleValue:
		return value.DoubleValue
	case *commonpb.AnyValue_KvlistValue:
		return map[string]any(attributes(value.KvlistValue.GetValues()))
	case *commonpb.AnyValue_ArrayValue:
		list := []any{}
		for _, item := range value.ArrayValue.GetValues() {
			list = append(list, plainValue(item))
		}
		return list
	default:
		return v.GetStringValue()
	}
}
