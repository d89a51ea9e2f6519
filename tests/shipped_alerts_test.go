//go:build compat

package tests

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

type page struct {
	Status              string
	Labels, Annotations map[string]string
}

// pager is the webhook behind a real Prometheus and a real Alertmanager.
type pager struct {
	t                        *testing.T
	prometheus, alertmanager string

	mu    sync.Mutex
	pages []page
}

// Each alert is a group of its own, so that a page is never the repeat of a neighbour.
const alertmanagerConfig = `
route: {receiver: pager, group_by: ["..."], group_wait: 0s, group_interval: 1s}
receivers: [{name: pager, webhook_configs: [{url: %q}]}]
`

const alertingConfig = `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
alerting: {alertmanagers: [{static_configs: [{targets: [%q]}]}]}
scrape_configs:
- job_name: pinwatch
  static_configs:
`

func startPager(t *testing.T) *pager {
	p := &pager{t: t, prometheus: harness.FreeAddress(t), alertmanager: harness.FreeAddress(t)}
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var notification struct{ Alerts []page }
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&notification))
		p.mu.Lock()
		defer p.mu.Unlock()
		p.pages = append(p.pages, notification.Alerts...)
	}))
	t.Cleanup(webhook.Close)
	harness.Command{Path: harness.Tool(t, "alertmanager"), Args: []string{
		"--config.file", harness.WriteFile(t, "alertmanager.yaml", fmt.Sprintf(alertmanagerConfig, webhook.URL)),
		"--storage.path", harness.TempDir(t), "--web.listen-address", p.alertmanager, "--cluster.listen-address=",
	}}.Start(t)
	return p
}

// scrape starts Prometheus.
func (p *pager) scrape(rules string, pods ...string) {
	t := p.t
	config := fmt.Sprintf(alertingConfig, harness.WriteFile(t, "rules.yaml", rules), p.alertmanager)
	for i, pod := range pods {
		config += fmt.Sprintf("  - {targets: [%q], labels: {cluster: eu, namespace: ops, pod: pinwatch-%d}}\n", pod, i)
	}
	// Prometheus finds its Alertmanager a few seconds after it starts, and by default sends an alert again only after a minute.
	harness.Command{Path: harness.Tool(t, "prometheus"), Args: []string{
		"--config.file", harness.WriteFile(t, "prometheus.yaml", config), "--storage.tsdb.path", harness.TempDir(t),
		"--web.listen-address", p.prometheus, "--rules.alert.resend-delay", "15s", "--log.level", "warn",
	}}.Start(t)
}

func (p *pager) received(alert string) []page {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.pages), func(got page) bool { return got.Labels["alertname"] != alert })
}

func (p *pager) wait(alert, status string) (found page) {
	p.t.Helper()
	harness.Eventually(p.t, alert+" to be "+status, func() bool {
		pages := p.received(alert)
		i := slices.IndexFunc(pages, func(got page) bool { return got.Status == status })
		if i >= 0 {
			found = pages[i]
		}
		return i >= 0
	})
	return found
}

func (p *pager) silence(labels map[string]string) {
	var matchers []map[string]any
	for name, value := range labels {
		matchers = append(matchers, map[string]any{"name": name, "value": value, "isRegex": false})
	}
	body, err := json.Marshal(map[string]any{
		"matchers": matchers, "startsAt": time.Now(), "endsAt": time.Now().Add(time.Hour), "createdBy": "test", "comment": "known",
	})
	require.NoError(p.t, err)
	harness.Retry(p.t, "a silence", func() error {
		response, err := (&http.Client{Timeout: harness.Timeout}).Post("http://"+p.alertmanager+"/api/v2/silences", "application/json", bytes.NewReader(body))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("the answer is %s", response.Status)
		}
		return nil
	})
}

func TestShippedRulesPageOnceThroughAChangeOfLeaderAndResolve(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	stranded, known := crawlerBuild("v1"), harness.Version{Deployment: "prod/indexer", BuildID: "i1"}
	runs := f.Temporal.Strand(stranded, 3)
	f.Temporal.Strand(known, 1)
	config := []string{elected, harness.TargetConfig(f.Temporal.Address, f.Temporal.Name)}
	leader := f.StartDaemon(config...)
	leader.WaitMetric(1, "pinwatch_leader")
	standby := f.StartDaemon(config...)
	p := startPager(t)
	p.silence(map[string]string{"deployment": known.Deployment})
	p.scrape(deployFile(t, "prometheus/rules.yaml"), leader.Address(), standby.Address())
	probe := &dashboardProbe{t: t, address: p.prometheus}

	fired := p.wait("PinwatchVersionDeleted", "firing")
	assert.Equal(t, map[string]string{
		"alertname": "PinwatchVersionDeleted", "severity": "critical", "cluster": "eu", "namespace": "ops",
		"temporal_address": f.Temporal.Address, "temporal_namespace": f.Temporal.Name, "deployment": "prod/crawler", "build_id": "v1",
	}, fired.Labels)
	assert.Equal(t, "3 runs in "+f.Temporal.Name+" are stranded on the deleted version prod/crawler:v1", fired.Annotations["summary"])

	leader.Kill()
	probe.waitFor("the new leader's count", `pinwatch_stranded_executions{pod="pinwatch-1", build_id="v1"}`, seriesAt(3))
	f.Temporal.Terminate(runs...)
	probe.waitFor("the count to go", `pinwatch_stranded_executions{build_id="v1"} > 0`, noSeries)
	p.wait("PinwatchVersionDeleted", "resolved")

	probe.waitFor("the silenced alert", `ALERTS{alertstate="firing"}`, seriesAt(1, "build_id", known.BuildID))
	p.mu.Lock()
	defer p.mu.Unlock()
	assert.Len(t, p.pages, 2, "one page and its resolution: %v", p.pages)
}

// troubles has a series for every rule. $version stands for a version's labels, and $target for a target's.
const troubles = `pinwatch_stranded_executions{kind="VersionDeleted",$version} 6
pinwatch_stranded_executions{kind="VersionUnserved",$version} 6
pinwatch_stranded_executions{kind="DeadRouting",$version} 6
pinwatch_stranded_executions{kind="ReplayFailing",$version} 6
pinwatch_at_risk_executions{$version} 6
pinwatch_incident_open{kind="TeardownStuck",$version} 1
pinwatch_incident_open{kind="TargetBlind",$target} 1
pinwatch_lifeboats{state="failed",$version} 1
pinwatch_lifeboats{state="overdue",$version} 1
pinwatch_draining_since_timestamp_seconds{$version} 1
pinwatch_draining_limit_seconds 86400
pinwatch_deployment_versions{deployment="prod/crawler",$target} 95
pinwatch_deployment_version_limit 100
pinwatch_inventory_last_success_timestamp_seconds{$target} 1
pinwatch_unwatched_worker_deployments 2
pinwatch_leader 0
pinwatch_notifications_pending{sink="slack"} 4
pinwatch_notifications_dropped_total{sink="otlp"} 4
pinwatch_client_certificate_expiry_timestamp_seconds{$target} 1
`

// The series are made up and the rules lose their waits, since a daemon would take hours to fire them all.
func TestShippedRulesEachReachTheReceiverWithTheirRunbook(t *testing.T) {
	t.Parallel()
	const target = `temporal_address="temporal:7233",temporal_namespace="pay"`
	series := strings.NewReplacer("$target", target, "$version", target+`,deployment="prod/crawler",build_id="v1 \"é\" <b>"`).Replace(troubles)
	pod := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, series) // Prometheus may have been killed.
	}))
	t.Cleanup(pod.Close)
	linked := renderChart(t, "{prometheusRule: {enabled: true}, config: {runbookURL: 'https://wiki.example.com/pinwatch'}}")
	rendered, err := yaml.JSONToYAML(linked["PrometheusRule pinwatch/pinwatch"].Spec.Raw)
	require.NoError(t, err)
	rules := regexp.MustCompile(`(?m)^ +for: \w+\n`).ReplaceAllString(string(rendered), "")
	p := startPager(t)
	p.scrape(rules, pod.Listener.Addr().String())

	alerts := regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1)
	require.NotEmpty(t, alerts)
	for _, alert := range alerts {
		var got page
		harness.Eventually(t, alert[1]+", whose series belongs in troubles", func() bool {
			// Before the first scrape, PinwatchAbsent fires for no installation in particular.
			for _, got = range p.received(alert[1]) {
				if got.Labels["namespace"] == "ops" {
					return true
				}
			}
			return false
		})
		assert.Equal(t, "firing", got.Status, alert[1])
		assert.Contains(t, []string{"warning", "critical"}, got.Labels["severity"], alert[1])
		assert.ElementsMatch(t, []string{"summary", "runbook_url"}, slices.Collect(maps.Keys(got.Annotations)), alert[1])
		assert.NotRegexp(t, `  |^ | $| [:,]|<no value>|error expanding`, got.Annotations["summary"], "%s names a label that it lacks", alert[1])
	}
}
