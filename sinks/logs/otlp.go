package logs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlplog/otlploggrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlplog/otlploghttp"
	"go.opentelemetry.io/otel/log"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	"go.opentelemetry.io/otel/sdk/resource"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
	"github.com/pinwatch/pinwatch/sinks"
)

const (
	// exportTimeout backs up the exporter's own, which OTEL_EXPORTER_OTLP_TIMEOUT sets.
	exportTimeout = time.Minute
	// shortestSecret keeps a header such as "tenant=1" from blanking every 1 in an error.
	shortestSecret = 4
)

// OTLP is the sink that exports to an OpenTelemetry collector.
type OTLP struct {
	provider *sdklog.LoggerProvider
	logger   log.Logger
	cluster  string
	secrets  []string
	ignored  error
}

// NewOTLP returns the sink that the standard OTEL_* variables describe, or nil
// if they name no endpoint or turn it off. It makes no call. An error names a
// setting that cannot be used.
func NewOTLP(logger *slog.Logger, cluster string) (*OTLP, error) {
	endpoint, endpointVariable := setting("ENDPOINT")
	if endpoint == "" || strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") || os.Getenv("OTEL_LOGS_EXPORTER") == "none" {
		return nil, nil
	}
	// The exporters would fall back to localhost without a word.
	address, err := url.Parse(endpoint)
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, fmt.Errorf("%s must be a URL such as http://collector:4318", endpointVariable)
	}
	o := &OTLP{cluster: cluster, secrets: secretsOf(address)}
	identity, err := resource.New(context.Background(),
		resource.WithAttributes(attribute.String("service.name", "pinwatch"), attribute.String("service.version", config.BuildVersion())),
		resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES must be key=value pairs with commas between: %w", err)
	}
	exporter, err := o.checkedExporter(logger)
	if err != nil {
		return nil, sinks.Redact(err, o.secrets...)
	}
	o.provider = sdklog.NewLoggerProvider(sdklog.WithResource(identity),
		sdklog.WithProcessor(sdklog.NewSimpleProcessor(answering{exporter})))
	o.logger = o.provider.Logger("github.com/pinwatch/pinwatch")
	return o, nil
}

// setting returns an exporter variable's value and name, preferring its form for logs.
func setting(suffix string) (value, name string) {
	for _, name = range []string{"OTEL_EXPORTER_OTLP_LOGS_" + suffix, "OTEL_EXPORTER_OTLP_" + suffix} {
		if value = strings.TrimSpace(os.Getenv(name)); value != "" {
			break
		}
	}
	return value, name
}

// checkedExporter listens to what the exporter says of its settings, for it goes on without those
// that it cannot read. With no endpoint, headers or certificates, records would be misdirected or refused.
func (o *OTLP) checkedExporter(logger *slog.Logger) (sdklog.Exporter, error) {
	warn := func(err error) {
		logger.Warn("OpenTelemetry reported a problem", "error", sinks.Redact(err, o.secrets...).Error())
	}
	var unusable error
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		if !essentialSetting.MatchString(err.Error()) {
			warn(err)
			o.ignored = errors.Join(o.ignored, sinks.Redact(err, o.secrets...))
		} else if unusable == nil {
			unusable = err
		}
	}))
	defer otel.SetErrorHandler(otel.ErrorHandlerFunc(warn))
	exporter, err := newExporter()
	if err == nil && unusable != nil {
		return nil, errors.Join(unusable, exporter.Shutdown(context.Background()))
	}
	return exporter, err
}

var essentialSetting = regexp.MustCompile(`^(invalid value for \w+_(ENDPOINT|HEADERS)|failed to load TLS):`)

// newExporter leaves retries to the queue, which outlasts the exporter's own.
func newExporter() (sdklog.Exporter, error) {
	switch protocol, name := setting("PROTOCOL"); strings.ToLower(protocol) {
	case "", "http/protobuf":
		return otlploghttp.New(context.Background(), otlploghttp.WithRetry(otlploghttp.RetryConfig{}))
	case "grpc":
		redial := grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: 10 * time.Second}
		redial.Backoff.MaxDelay = 5 * time.Second
		return otlploggrpc.New(context.Background(), otlploggrpc.WithRetry(otlploggrpc.RetryConfig{}),
			otlploggrpc.WithDialOption(grpc.WithConnectParams(redial)))
	default:
		return nil, fmt.Errorf("%s is %q: use http/protobuf or grpc", name, protocol)
	}
}

// secretsOf returns what a collector's error might echo and must not be shown, longest first.
func secretsOf(endpoint *url.URL) []string {
	password, _ := endpoint.User.Password()
	secrets := []string{password, endpoint.RawQuery}
	headers, _ := setting("HEADERS")
	for header := range strings.SplitSeq(headers, ",") {
		_, value, _ := strings.Cut(header, "=")
		decoded, _ := url.PathUnescape(value)
		secrets = append(secrets, strings.TrimSpace(value))
		if words := strings.Fields(decoded); len(words) > 0 {
			secrets = append(secrets, words[len(words)-1]) // The token of "Bearer token".
		}
	}
	secrets = slices.DeleteFunc(secrets, func(s string) bool { return len(s) < shortestSecret })
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	return secrets
}

// Name implements sinks.Sink.
func (*OTLP) Name() string { return "otlp" }

// Takes implements sinks.Sink.
func (*OTLP) Takes(incident.Event) bool { return true }

// Send returns nil once the collector has accepted the record.
func (o *OTLP) Send(ctx context.Context, audit incident.Audit) error {
	var record log.Record
	record.SetTimestamp(audit.Time)
	record.SetEventName(string(audit.Event))
	record.SetBody(attribute.StringValue(audit.Event.Message()))
	record.SetSeverityText(level(audit).String())
	record.SetSeverity(log.SeverityInfo)
	if audit.Event.Warning() {
		record.SetSeverity(log.SeverityWarn)
	}
	for _, attr := range attributes(audit, o.cluster) {
		record.AddAttributes(convert(attr))
	}

	ctx, cancel := context.WithTimeout(ctx, exportTimeout)
	defer cancel()
	err := errors.New("the exporter is shut down")
	o.logger.Emit(context.WithValue(ctx, answerKey{}, &err), record)
	if err == nil || onlyWarns(err) {
		return nil
	}
	retry, wait := retryable(err)
	cause := text.Truncate(sinks.Redact(err, o.secrets...).Error(), 500)
	return &sinks.Failure{Err: errors.New("export over OTLP: " + cause), Wait: wait, Permanent: !retry}
}

// Ignored describes the malformed settings whose defaults are used instead, if there are any.
func (o *OTLP) Ignored() error { return o.ignored }

// Close ends the connection to the collector.
func (o *OTLP) Close(ctx context.Context) error { return o.provider.Shutdown(ctx) }

// convert mends invalid UTF-8, which protobuf would refuse for ever.
func convert(attr slog.Attr) attribute.KeyValue {
	valid := func(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
	switch value := attr.Value.Any().(type) {
	case int64:
		return attribute.Int64(attr.Key, value)
	case bool:
		return attribute.Bool(attr.Key, value)
	case []string:
		for n := range value {
			value[n] = valid(value[n])
		}
		return attribute.StringSlice(attr.Key, value)
	default:
		return attribute.String(attr.Key, valid(attr.Value.String()))
	}
}

type answerKey struct{}

// answering hands an export's result to the caller of Emit, which returns none.
type answering struct{ sdklog.Exporter }

func (a answering) Export(ctx context.Context, records []sdklog.Record) error {
	err := a.Exporter.Export(ctx, records)
	if answer, ok := ctx.Value(answerKey{}).(*error); ok {
		*answer = err
		return nil
	}
	return err
}
