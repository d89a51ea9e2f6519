package daemon

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/advice"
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
	// otlp takes the heartbeats. It is nil while the export is off or misconfigured.
	otlp *countedOTLP
	// stop ends the counting of a misconfigured export.
	stop context.CancelFunc
}

// newReporting builds the sinks that are turned on. It makes no call. A sink that
// cannot be built fails every delivery, and stops nothing else.
func newReporting(cfg config.Config, cluster *kube.Cluster, stateNamespace string, output *logs.Output) *reporting {
	logger := logs.NewLogger(output)
	options := tracker.Options{
		Ledger:     cluster.Typed.CoreV1().ConfigMaps(stateNamespace),
		Log:        output.Sink(cfg.Cluster),
		Sinks:      []sinks.Sink{events.New(cluster.Typed.EventsV1(), stateNamespace, cfg.Kubernetes.Namespaces)},
		Logger:     logger,
		BlindAfter: cfg.Detector.BlindAfter,
		Timing:     cfg.Timing(),
	}
	otlp, unusable := logs.NewOTLP(logger, cfg.Cluster)
	if unusable != nil {
		options.Sinks = append(options.Sinks, misconfiguredOTLP{unusable})
	} else if otlp != nil {
		options.Sinks = append(options.Sinks, otlp)
	}
	if notifier := slack.New(cfg, slackReader(stateNamespace)); notifier != nil {
		options.Notifiers = append(options.Notifiers, notifier)
	}
	options.Metrics = metrics.New(options.SinkNames())
	ctx, stop := context.WithCancel(context.Background())
	r := &reporting{metrics: options.Metrics, options: options, stop: stop}
	if unusable != nil {
		misconfiguredOTLP{unusable}.report(ctx, logger, r.metrics)
	} else if otlp != nil {
		r.otlp = &countedOTLP{OTLP: otlp, logger: logger, metrics: r.metrics}
	}
	return r
}

// slackReader says where Slack's commands run: in the daemon's pod if it has one, so that they need only kubectl.
func slackReader(stateNamespace string) advice.Place {
	place := advice.Place{PodNamespace: os.Getenv(kube.PodNamespaceVariable)}
	if place.PodNamespace == "" {
		place.StateFlags = kube.StateFlags(stateNamespace)
	} else if place.PodNamespace != stateNamespace {
		place.StateFlags = []string{"--state-namespace", stateNamespace}
	}
	return place
}

// close ends the sinks' connections. They buffer nothing, so nothing is lost if that fails.
func (r *reporting) close(ctx context.Context) {
	r.stop()
	if r.otlp != nil {
		_ = r.otlp.Close(ctx)
	}
}

// TestSinks sends one test message to each sink that is turned on, but for
// stdout, and returns the results by sink name.
func TestSinks(ctx context.Context, cfg config.Config, cluster *kube.Cluster, stateNamespace string) map[string]error {
	r := newReporting(cfg, cluster, stateNamespace, logs.NewOutput(io.Discard))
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
