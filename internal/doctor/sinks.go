package doctor

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
)

var sinkFixes = map[string]string{
	"events": "grant the right to create events.k8s.io Events in the state namespace, which must exist",
	"otlp":   "check OTEL_EXPORTER_OTLP_ENDPOINT, _PROTOCOL and _HEADERS; port 4318 is usually http/protobuf, and 4317 grpc",
	"slack":  "check the token (it needs chat:write) or the webhook, and invite the app to each channel",
}

func (d Doctor) sinks(ctx context.Context) []Check {
	if d.Notify == nil {
		return nil
	}
	outcomes := d.Notify(ctx)
	var checks []Check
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
