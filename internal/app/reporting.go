package app

import (
	"context"
	"log/slog"
	"time"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/tracker"
	"github.com/pinwatch/pinwatch/sinks"
	"github.com/pinwatch/pinwatch/sinks/events"
	"github.com/pinwatch/pinwatch/sinks/logs"
	"github.com/pinwatch/pinwatch/sinks/metrics"
	"github.com/pinwatch/pinwatch/sinks/slack"
)

// reporting holds the sinks, which last as long as the process.
type reporting struct {
	metrics *metrics.Metrics
	options tracker.Options
	otlp    *logs.OTLP
}

// newReporting builds the sinks that are turned on. It makes no call.
func newReporting(cfg config.Config, cluster *kube.Cluster, stateNamespace string, logger *slog.Logger) (*reporting, error) {
	otlp, err := logs.NewOTLP(logger, cfg.Cluster)
	if err != nil {
		return nil, err
	}
	options := tracker.Options{
		Ledger:     cluster.Typed.CoreV1().ConfigMaps(stateNamespace),
		Log:        logs.NewStdout(logger, cfg.Cluster),
		Sinks:      []sinks.Sink{events.New(cluster.Typed.EventsV1(), stateNamespace, cfg.Kubernetes.Namespaces)},
		Logger:     logger,
		BlindAfter: cfg.Detector.BlindAfter,
	}
	if otlp != nil {
		options.Sinks = append(options.Sinks, otlp)
	}
	if notifier := slack.New(cfg, kube.StateFlags(stateNamespace)); notifier != nil {
		options.Notifiers = append(options.Notifiers, notifier)
	}
	options.Metrics = metrics.New(options.SinkNames())
	return &reporting{metrics: options.Metrics, options: options, otlp: otlp}, nil
}

// newTracker returns the tracker for one term of leadership.
func (r *reporting) newTracker(hooks tracker.Hooks) *tracker.Tracker {
	return tracker.New(r.options, hooks)
}

// close ends the sinks' connections. They buffer nothing, so nothing is lost if that fails.
func (r *reporting) close(ctx context.Context) {
	if r.otlp != nil {
		_ = r.otlp.Close(ctx)
	}
}

// TestSinks sends one test message to each sink that is turned on, but for
// stdout, and returns the results by sink name.
func TestSinks(ctx context.Context, cfg config.Config, cluster *kube.Cluster, stateNamespace string) map[string]error {
	r, err := newReporting(cfg, cluster, stateNamespace, slog.New(slog.DiscardHandler))
	if err != nil {
		return map[string]error{"otlp": err} // No other sink can fail to be built.
	}
	defer r.close(ctx)
	now := time.Now()
	audit := incident.Audit{ID: incident.Hash(now.String()), Time: now, Event: incident.EventTest}
	results := map[string]error{}
	for _, sink := range r.options.Sinks {
		results[sink.Name()] = sink.Send(ctx, audit)
	}
	for _, notifier := range r.options.Notifiers {
		results[notifier.Name()] = notifier.Test(ctx)
	}
	return results
}
