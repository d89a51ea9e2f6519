// Package logs writes audit records as log records: to stdout, and over OTLP.
package logs

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// NewLogger returns the daemon's logger, which writes one JSON object a line.
// Lines of loggers derived from it never interleave.
func NewLogger(stdout io.Writer) *slog.Logger {
	return slog.New(newHandler(stdout))
}

func newHandler(w io.Writer) slog.Handler { return slog.NewJSONHandler(w, nil) }

// Stdout is the sink that writes to the daemon's log.
type Stdout struct {
	output  *Output
	cluster string
}

// Sink returns a sink that waits a short time for each line, and none while stdout is blocked.
func (o *Output) Sink(cluster string) *Stdout { return &Stdout{output: o, cluster: cluster} }

// Blocked reports whether Send would fail at once.
func (s *Stdout) Blocked() bool { return s.output.BlockedFor() > 0 }

// Name implements sinks.Sink.
func (*Stdout) Name() string { return "log" }

// Takes implements sinks.Sink.
func (*Stdout) Takes(incident.Event) bool { return true }

// Send has written the line when it returns nil.
func (s *Stdout) Send(ctx context.Context, audit incident.Audit) error {
	record := slog.NewRecord(audit.Time, level(audit), audit.Event.Message(), 0)
	record.AddAttrs(attributes(audit, s.cluster)...)
	if err := s.write(ctx, record); err != nil {
		return fmt.Errorf("write to the log: %w", err)
	}
	return nil
}

func (s *Stdout) write(ctx context.Context, record slog.Record) error {
	var text bytes.Buffer
	if err := newHandler(&text).Handle(ctx, record); err != nil {
		return err
	}
	return s.output.writeAndWait(ctx, text.Bytes())
}

func level(audit incident.Audit) slog.Level {
	if audit.Event.Warning() {
		return slog.LevelWarn
	}
	return slog.LevelInfo
}

// attributes returns the keys that apply to a record. Each value is a string,
// an integer, a boolean or a list of strings.
func attributes(a incident.Audit, cluster string) []slog.Attr {
	var attrs []slog.Attr
	add := func(key, value string) {
		if value != "" {
			attrs = append(attrs, slog.String(key, value))
		}
	}
	add("event", string(a.Event))
	add("audit_id", a.ID)
	add("incident_id", a.IncidentID)
	if a.Revision > 0 {
		attrs = append(attrs, slog.Int("revision", a.Revision))
	}
	add("kind", string(a.Kind))
	add("cluster", cluster)
	add("temporal_address", a.Address)
	add("temporal_namespace", a.Namespace)
	add("deployment", a.Deployment)
	add("build_id", a.BuildID)
	if a.Object != nil {
		add("k8s_kind", a.Object.Kind)
		add("k8s_namespace", a.Object.Namespace)
		add("k8s_name", a.Object.Name)
		add("release", a.Object.Release)
	}
	add("owner", string(a.Owner))
	if a.Count > 0 {
		attrs = append(attrs, slog.Int64("count", a.Count))
	}
	if a.UpperBound {
		attrs = append(attrs, slog.Bool("upper_bound", true))
	}
	if len(a.Runs) > 0 {
		workflowIDs, runIDs := make([]string, len(a.Runs)), make([]string, len(a.Runs))
		for n, run := range a.Runs {
			workflowIDs[n], runIDs[n] = run.WorkflowID, run.RunID
		}
		attrs = append(attrs, slog.Any("workflow_ids", workflowIDs), slog.Any("run_ids", runIDs))
	}
	add("query", a.Query)
	add("reason", a.Reason)
	add("detail", a.Detail)
	add("error", a.Error)
	return attrs
}
