package metrics

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Source is the leader's knowledge of incidents and scans.
type Source interface{ State() State }

// State is what the gauges show at one moment.
type State struct {
	// Incidents are the open ones.
	Incidents []*incident.Incident
	Targets   map[incident.Target]TargetState
	Lifeboats []incident.LifeboatReport
	// Pending is the number of undelivered items by sink.
	Pending    map[string]int
	Unreadable int
	// Surveyed says that having no Unwatched incident means that every TWD is watched.
	Surveyed bool
}

// TargetState is how the scans of one target have gone.
type TargetState struct {
	// Up says that the last scan was complete.
	Up          bool
	Duration    time.Duration
	LastSuccess time.Time
}

var (
	targetLabels  = []string{addressLabel, namespaceLabel}
	versionLabels = []string{addressLabel, namespaceLabel, "deployment", "build_id"}
	kindLabels    = slices.Concat([]string{"kind"}, versionLabels)
	openLabels    = slices.Concat([]string{"incident_id", "acknowledged"}, kindLabels)

	stranded       = gauge("pinwatch_stranded_executions", "Runs that cannot make progress.", kindLabels)
	blocked        = gauge("pinwatch_blocked_executions", "Sampled stranded runs with a task waiting now.", kindLabels)
	oldestWait     = gauge("pinwatch_oldest_wait_seconds", "Age of the oldest task that waits for a worker.", kindLabels)
	atRisk         = gauge("pinwatch_at_risk_executions", "Open pinned runs on a version that is being deleted.", versionLabels)
	incidentOpen   = gauge("pinwatch_incident_open", "1 for each open incident.", openLabels)
	targetStranded = gauge("pinwatch_target_stranded_executions", "Stranded runs of a target: 0 when clean, absent when unknown.", targetLabels)
	targetUp       = gauge("pinwatch_target_up", "1 if the target's last scan was complete, else 0.", targetLabels)
	scanDuration   = gauge("pinwatch_scan_duration_seconds", "How long the target's last scan took.", targetLabels)
	lastSuccess    = gauge("pinwatch_scan_last_success_timestamp_seconds", "When the last complete scan ended; 0 before the first.", targetLabels)
	certificate    = gauge("pinwatch_client_certificate_expiry_timestamp_seconds", "When the target's client certificate expires.", targetLabels)
	pending        = gauge("pinwatch_notifications_pending", "Records and incidents that a sink has yet to get.", []string{"sink"})
	unwatched      = gauge("pinwatch_unwatched_worker_deployments", "Worker deployments that pinwatch cannot watch; absent when unknown.", nil)
	lifeboats      = gauge("pinwatch_lifeboats", "1 for each lifeboat, under its present state.", slices.Concat([]string{"state"}, versionLabels))
	unreadable     = gauge("pinwatch_ledger_unreadable_records", "Ledger records that are corrupt or of a newer format.", nil)
)

func gauge(name, help string, labels []string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

type collector struct{ *Metrics }

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		stranded, blocked, oldestWait, atRisk, incidentOpen, targetStranded,
		targetUp, scanDuration, lastSuccess, certificate, pending, unreadable, unwatched, lifeboats,
		pinned, oldestPinned, drainingSince, deploymentVersions, versionLimit, limitUsed, drainingLimit, lastInventory,
	} {
		out <- desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	source, certificates, versions, limits := c.source, c.certificates, c.inventory, c.limits
	c.mu.Unlock()

	s := samples{}
	for target, expiry := range certificates {
		s.set(certificate, float64(expiry.Unix()), target.Address, target.Namespace)
	}
	if source != nil {
		s.setState(source.State(), time.Now())
	}
	if versions != nil {
		s.setInventory(versions.Readings(), limits)
	}
	for series, value := range s {
		out <- prometheus.MustNewConstMetric(series.desc, prometheus.GaugeValue, value, strings.Split(series.labels, separator)[1:]...)
	}
}

// separator is in no valid UTF-8 string.
const separator = "\xff"

type series struct {
	desc   *prometheus.Desc
	labels string
}

// samples holds one value a series. Two incidents can have the same labels, as
// when a namespace is deleted and made again; the higher value is shown.
type samples map[series]float64

func (s samples) set(desc *prometheus.Desc, value float64, labels ...string) {
	key := series{desc: desc}
	for _, label := range labels {
		key.labels += separator + valid(label)
	}
	s[key] = max(s[key], value)
}

func (s samples) setState(state State, now time.Time) {
	totals, unwatchedTWDs := map[incident.Target]int64{}, 0
	for _, i := range state.Incidents {
		labels := []string{string(i.Kind), i.Address, i.Namespace, i.Deployment, i.BuildID}
		s.set(incidentOpen, 1, slices.Concat([]string{i.ID, strconv.FormatBool(i.Acknowledged(now))}, labels)...)
		switch {
		case i.Kind == incident.Unwatched && !i.Absent:
			unwatchedTWDs += i.WorkerDeployments
		case i.Kind == incident.AtRisk && i.Misses == 0:
			s.set(atRisk, float64(i.Count), labels[1:]...)
		case i.Kind.Stranded() && !i.Absent:
			totals[i.Target] += i.Count
			s.set(stranded, float64(i.Count), labels...)
			s.set(blocked, float64(i.Blocked), labels...)
			if !i.WaitingSince.IsZero() {
				s.set(oldestWait, now.Sub(i.WaitingSince).Seconds(), labels...)
			}
		}
	}
	for target, scans := range state.Targets {
		labels := []string{target.Address, target.Namespace}
		s.set(targetUp, oneIf(scans.Up), labels...)
		s.set(scanDuration, scans.Duration.Seconds(), labels...)
		s.set(lastSuccess, timestamp(scans.LastSuccess), labels...)
		// Unknown is not zero: only a complete scan can say that a target is clean.
		if !scans.LastSuccess.IsZero() && (scans.Up || totals[target] > 0) {
			s.set(targetStranded, float64(totals[target]), labels...)
		}
	}
	for _, l := range state.Lifeboats {
		s.set(lifeboats, 1, string(l.State), l.Address, l.Namespace, l.Deployment, l.BuildID)
	}
	for sink, n := range state.Pending {
		s.set(pending, float64(n), sink)
	}
	if state.Surveyed || unwatchedTWDs > 0 {
		s.set(unwatched, float64(unwatchedTWDs))
	}
	s.set(unreadable, float64(state.Unreadable))
}
