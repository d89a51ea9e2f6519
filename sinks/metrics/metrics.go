// Package metrics serves pinwatch's Prometheus metrics. What is stranded is
// read from the present state at each scrape, so no series outlives its cause.
package metrics

import (
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/inventory"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

const (
	addressLabel   = "temporal_address"
	namespaceLabel = "temporal_namespace"
)

var teardownResults = map[incident.Event]string{
	incident.EventTeardownCompleted: "completed",
	incident.EventTeardownSkipped:   "skipped",
	incident.EventTeardownFailed:    "failed",
}

// Metrics holds every metric of one process.
type Metrics struct {
	registry      *prometheus.Registry
	leader        prometheus.Gauge
	openTeardowns prometheus.Gauge
	// cachedObjects has no labels. As a vector it is absent until it is set.
	cachedObjects *prometheus.GaugeVec
	teardowns     *prometheus.CounterVec
	checkFailures prometheus.Counter
	notifications *prometheus.CounterVec
	dropped       *prometheus.CounterVec
	scans         *prometheus.CounterVec
	calls         *prometheus.CounterVec

	mu           sync.Mutex
	source       Source
	certificates map[incident.Target]time.Time
	inventory    *inventory.Scheduler
	limits       config.Inventory
}

// New returns the metrics of a process that has the named sinks.
func New(sinkNames []string) *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry()}
	with := promauto.With(m.registry)
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	m.leader = with.NewGauge(prometheus.GaugeOpts{Name: "pinwatch_leader", Help: "1 on the replica that acts, 0 on a standby."})
	m.openTeardowns = with.NewGauge(prometheus.GaugeOpts{Name: "pinwatch_teardowns_open", Help: "Teardowns that have not ended."})
	m.cachedObjects = with.NewGaugeVec(prometheus.GaugeOpts{
		Name: "pinwatch_lifeboat_cached_objects", Help: "Secrets, ConfigMaps and ServiceAccounts that this replica keeps in memory for lifeboats.",
	}, nil)
	m.teardowns = counters("pinwatch_teardowns_total", "Teardowns that ended.", "result")
	m.checkFailures = with.NewCounter(prometheus.CounterOpts{
		Name: "pinwatch_pinned_check_failures_total", Help: "Versions whose pinned runs could not be counted in a teardown.",
	})
	m.notifications = counters("pinwatch_notifications_total", "Tries to deliver to a sink.", "sink", "result")
	m.dropped = counters("pinwatch_notifications_dropped_total", "Audit records that a sink will never get.", "sink")
	m.scans = counters("pinwatch_scans_total", "Scans of a target.", addressLabel, namespaceLabel, "result")
	m.calls = counters("pinwatch_temporal_calls_total", "Calls to Temporal.", addressLabel, namespaceLabel, "method", "result")
	with.NewGauge(prometheus.GaugeOpts{
		Name: "pinwatch_build_info", Help: "Always 1; the label holds the version.",
		ConstLabels: prometheus.Labels{"version": config.BuildVersion()},
	}).Set(1)
	m.registry.MustRegister(collector{m}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	// increase() cannot see a counter's first step unless it was there at 0.
	for _, result := range teardownResults {
		m.teardowns.WithLabelValues(result)
	}
	for _, sink := range sinkNames {
		startAtZero(m.notifications, sink)
		m.dropped.WithLabelValues(sink)
	}
	return m
}

// Handler serves /metrics.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

// SetLeader says whether this replica is the one that acts.
func (m *Metrics) SetLeader(leader bool) { m.leader.Set(oneIf(leader)) }

// SetOpenTeardowns sets the number of teardowns that have not ended.
func (m *Metrics) SetOpenTeardowns(n int) { m.openTeardowns.Set(float64(n)) }

// SetCachedObjects sets the number of objects that are in memory for lifeboats.
func (m *Metrics) SetCachedObjects(n int) { m.cachedObjects.WithLabelValues().Set(float64(n)) }

// SetCertificateExpiry replaces the expiry times of all client certificates. It keeps the map.
func (m *Metrics) SetCertificateExpiry(expiry map[incident.Target]time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.certificates = expiry
}

// SetSource names where the incident and scan gauges come from; nil removes them.
func (m *Metrics) SetSource(source Source) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.source = source
}

// TemporalCall counts a call.
func (m *Metrics) TemporalCall(target incident.Target, method string, result temporal.CallResult) {
	m.calls.WithLabelValues(valid(target.Address), valid(target.Namespace), method, string(result)).Inc()
}

// Scanned counts a scan.
func (m *Metrics) Scanned(target incident.Target, err error) {
	address, namespace := valid(target.Address), valid(target.Namespace)
	startAtZero(m.scans, address, namespace)
	m.scans.WithLabelValues(address, namespace, resultOf(err)).Inc()
}

// ForgetTarget drops a target's counters.
func (m *Metrics) ForgetTarget(target incident.Target) {
	labels := prometheus.Labels{addressLabel: valid(target.Address), namespaceLabel: valid(target.Namespace)}
	m.calls.DeletePartialMatch(labels)
	m.scans.DeletePartialMatch(labels)
}

// Recorded counts the audit events that have a counter.
func (m *Metrics) Recorded(event incident.Event) {
	if result, ok := teardownResults[event]; ok {
		m.teardowns.WithLabelValues(result).Inc()
	} else if event == incident.EventCheckFailed {
		m.checkFailures.Inc()
	}
}

// Notified counts a try to deliver.
func (m *Metrics) Notified(sink string, err error) {
	m.notifications.WithLabelValues(sink, resultOf(err)).Inc()
}

// Dropped counts audit records that a sink will never get.
func (m *Metrics) Dropped(sink string, records int) {
	m.dropped.WithLabelValues(sink).Add(float64(records))
}

func startAtZero(counters *prometheus.CounterVec, labels ...string) {
	counters.WithLabelValues(append(labels, "ok")...)
	counters.WithLabelValues(append(labels, "error")...)
}

func resultOf(err error) string {
	if err != nil {
		return "error"
	}
	return "ok"
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// valid makes a label value of any string. The client panics on invalid UTF-8.
func valid(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
