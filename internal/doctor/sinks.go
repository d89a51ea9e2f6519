package doctor

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/pinwatch/pinwatch/sinks/logs"
)

var sinkFixes = map[string]string{
	"events": "grant the right to create events.k8s.io Events in the state namespace, which must exist",
	"otlp":   "check OTEL_EXPORTER_OTLP_ENDPOINT, _PROTOCOL and _HEADERS; port 4318 is usually http/protobuf, and 4317 grpc",
	"slack":  "check the token (it needs chat:write) or the webhook, and invite the app to each channel",
}

func (d Doctor) sinks(ctx context.Context) []Check {
	checks, exports := d.otlpSettings(ctx)
	if !exports && d.Config.Slack.TokenFile == "" && d.Config.Slack.WebhookURLFile == "" {
		checks = append(checks, Check{areaSinks, "alerts", Warning, "neither Slack nor OTLP is set up, so incidents reach only the log, Events and metrics",
			"set slack.tokenFile and slack.channel, or slack.webhookURLFile; or make sure that Prometheus has pinwatch's alert rules"})
	}
	if d.Notify == nil {
		return checks
	}
	outcomes := d.Notify(ctx)
	if len(checks) > 0 && checks[0].Status == Failed {
		delete(outcomes, "otlp") // It failed for the same cause.
	}
	for _, sink := range slices.Sorted(maps.Keys(outcomes)) {
		check := Check{Area: areaSinks, Subject: sink, Status: OK, Detail: "took a test message"}
		if err := outcomes[sink]; err != nil {
			kind, _, _ := strings.Cut(sink, " ")
			check.Status, check.Detail, check.Fix = Failed, err.Error(), cmp.Or(sinkFixes[kind], "correct the sink's settings")
		}
		checks = append(checks, check)
	}
	return checks
}

// otlpSettings reads the OTEL_* variables as the daemon does, and sends nothing. Wanted says that they name a collector.
func (d Doctor) otlpSettings(ctx context.Context) (checks []Check, wanted bool) {
	problem := func(status Status, err error, fix string) ([]Check, bool) {
		return []Check{{Area: areaSinks, Subject: "otlp", Status: status, Detail: strings.ReplaceAll(err.Error(), "\n", "; "), Fix: fix}}, true
	}
	otlp, err := logs.NewOTLP(slog.New(slog.DiscardHandler), d.Config.Cluster)
	if err != nil {
		return problem(Failed, err, "correct that OTEL_* variable and restart pinwatch, which exports nothing until then; OTEL_LOGS_EXPORTER=none turns the export off")
	}
	if otlp == nil {
		return nil, false
	}
	_ = otlp.Close(ctx) // It has no connection yet.
	if err := otlp.Ignored(); err != nil {
		return problem(Warning, err, "correct that OTEL_* variable; its default is used meanwhile")
	}
	return nil, true
}
