package tests

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestAlertRulesFireAndStayQuiet(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(harness.Root(t), "deploy", "prometheus")
	result := harness.Command{Path: harness.Tool(t, "promtool"), Args: []string{"test", "rules", "rules_test.yaml"}, Dir: dir}.Run(t)
	require.Zero(t, result.Code, result)

	rules, cases := deployFile(t, "prometheus/rules.yaml"), deployFile(t, "prometheus/rules_test.yaml")
	alerts := regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1)
	require.NotEmpty(t, alerts)
	for _, alert := range alerts {
		assert.Contains(t, cases, "alertname: "+alert[1]+"\n", "a firing case")
		assert.Contains(t, cases, "alertname: "+alert[1]+", exp_alerts: []", "a quiet case")
	}
}

// dashboardProbe runs the dashboard's queries in a real Prometheus.
type dashboardProbe struct {
	t       *testing.T
	address string
	panels  map[string]string // Title to query.
	seen    map[string]bool
}

// scrapeAsInKubernetes gives each daemon the target labels that the Prometheus operator would.
func scrapeAsInKubernetes(t *testing.T, daemons ...*harness.Daemon) *dashboardProbe {
	config := fmt.Sprintf("global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: [%q]\nscrape_configs:\n- job_name: pinwatch\n  static_configs:\n",
		filepath.Join(harness.Root(t), "deploy", "prometheus", "rules.yaml"))
	for i, d := range daemons {
		config += fmt.Sprintf("  - {targets: [%q], labels: {cluster: eu, namespace: ops, pod: pinwatch-%d, container: pinwatch, service: pinwatch, endpoint: http}}\n", d.Address(), i)
	}
	p := &dashboardProbe{t: t, address: harness.FreeAddress(t), panels: map[string]string{}, seen: map[string]bool{}}
	harness.Command{Path: harness.Tool(t, "prometheus"), Args: []string{
		"--config.file", harness.WriteFile(t, "prometheus.yaml", config), "--storage.tsdb.path", harness.TempDir(t),
		"--web.listen-address", p.address, "--log.level", "warn",
	}}.Start(t)

	var board struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(deployFile(t, "grafana/dashboard.json")), &board))
	variables := strings.NewReplacer("$cluster", "eu", "$namespace", ".*", "$temporal_namespace", ".*", "$max_scan_age", "300", "$__rate_interval", "10m")
	for _, panel := range board.Panels {
		for _, target := range panel.Targets {
			require.NotContains(t, p.panels, panel.Title)
			p.panels[panel.Title] = variables.Replace(target.Expr)
		}
	}
	return p
}

// waitFor waits until a query's series satisfy ok.
func (p *dashboardProbe) waitFor(what, query string, ok func(model.Vector) bool) {
	p.t.Helper()
	harness.Retry(p.t, what, func() error {
		response, err := (&http.Client{Timeout: harness.Timeout}).PostForm("http://"+p.address+"/api/v1/query", url.Values{"query": {query}})
		if err != nil {
			return err
		}
		defer response.Body.Close()
		var answer struct {
			Status, Error string
			Data          struct{ Result model.Vector }
		}
		if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
			return err
		}
		if answer.Status != "success" || !ok(answer.Data.Result) {
			return fmt.Errorf("got %v %s", answer.Data.Result, answer.Error)
		}
		return nil
	})
}

func (p *dashboardProbe) shows(title string, ok func(model.Vector) bool) {
	p.t.Helper()
	require.Contains(p.t, p.panels, title)
	p.seen[title] = true
	p.waitFor("the panel "+title, p.panels[title], ok)
}

// seriesWithin holds if exactly one series has the labels, given in turn, and its value is in the range.
func seriesWithin(low, high float64, labels ...string) func(model.Vector) bool {
	return func(all model.Vector) bool {
		matching := slices.DeleteFunc(slices.Clone(all), func(s *model.Sample) bool {
			for pair := range slices.Chunk(labels, 2) {
				if string(s.Metric[model.LabelName(pair[0])]) != pair[1] {
					return true
				}
			}
			return false
		})
		return len(matching) == 1 && low <= float64(matching[0].Value) && float64(matching[0].Value) <= high
	}
}

func seriesAt(value float64, labels ...string) func(model.Vector) bool {
	return seriesWithin(value, value, labels...)
}

// seriesMoved is for a rate, a duration or an extrapolated increase, which has no exact value.
func seriesMoved(labels ...string) func(model.Vector) bool { return seriesWithin(1e-9, 600, labels...) }

func noSeries(all model.Vector) bool { return len(all) == 0 }

func TestDashboardAndAlertsFollowTheIncidentInPrometheus(t *testing.T) {
	t.Parallel()
	f, slack := harness.New(t), harness.NewSlack(t)
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{Clients: []string{"worker"}})
	f.SetTLSSecret("tls", harness.TrustedCA().IssueUntil("worker", time.Now().Add(48*time.Hour)), nil)
	f.CreateConnection(harness.ConnectionSpec{Address: proxy.Address, TLSSecret: "tls"})
	twd := f.Deploy(harness.TWDSpec{Annotations: map[string]string{"pinwatch.dev/drain-timeout": "1h", "pinwatch.dev/lifeboat": "skip"}}, "v1")
	runs := f.Temporal.StartPinned(twd.Version("v1"), 6)
	const settings = `{leaderElection: true, lifeboat: {enabled: true, overdueAfter: 1s},
inventory: {enabled: true, schedule: "@every 2s", versionLimit: 3, overdueAfter: 1s}}`
	allowInventory := proxy.Deny(takesCensus)
	leader := f.StartDaemon(slack.Config(), settings)
	twd.WaitHeld()
	standby := f.StartDaemon(slack.Config(), settings)
	p := scrapeAsInKubernetes(t, leader, standby)
	tiles := []string{"Stranded", "Blocked", "At risk", "Oldest wait"}
	version := []string{"deployment", twd.Deployment, "build_id", "v1", "temporal_namespace", f.Temporal.Name}

	// All is well.
	for _, tile := range tiles {
		p.shows(tile, seriesAt(0))
	}
	p.shows("Targets scanned", seriesAt(1, "scanned", "1", "known", "1"))
	p.shows("Open incidents", noSeries)
	p.shows("Stranded runs by target", seriesAt(0))
	p.shows("Failed pinned checks", seriesAt(0))
	p.shows("Scan duration", seriesMoved())
	p.shows("Time since the last complete scan", seriesMoved())
	p.shows("Temporal calls", seriesMoved("method", "ListWorkflowExecutions"))
	p.shows("Client certificate time left", seriesWithin(47*3600, 48*3600))
	p.shows("Leaders", seriesAt(1))
	p.shows("Unreadable records", seriesAt(0))
	p.shows("Unwatched", seriesAt(0))

	// The inventory fails at first. Then it shows a deployment that has rolled on twice, and has a run left on its first version.
	p.waitFor("the alert", `ALERTS`, seriesAt(1, "alertname", "PinwatchInventoryStale", "alertstate", "pending"))
	p.shows("Time since the last complete inventory", noSeries)
	allowInventory()
	p.shows("Time since the last complete inventory", seriesMoved())
	p.shows("Oldest pinned run", seriesMoved(version...))
	p.shows("Pinned runs on old versions", noSeries)
	p.waitFor("no alert", `ALERTS{alertname!="PinwatchClientCertificateExpiring"}`, noSeries)
	billing := func(build string) harness.Version {
		return harness.Version{Deployment: f.Namespace + "/billing", BuildID: build}
	}
	f.Temporal.StartCurrent(billing("b1"))
	straggler := f.Temporal.StartPinned(billing("b1"), 1)
	f.Temporal.StartCurrent(billing("b2"))
	f.Temporal.StartWorker(harness.WorkerSpec{Version: billing("b3"), NoActivities: true}).Stop()
	p.shows("Pinned runs on old versions", seriesAt(1, "build_id", "b1", "status", "draining"))
	p.shows("Time draining", seriesMoved("build_id", "b1"))
	p.shows("Share of the version limit", seriesAt(1, "deployment", billing("").Deployment))
	p.waitFor("the alerts", `ALERTS{alertstate="firing"}`, func(all model.Vector) bool {
		return len(all) == 2 && seriesAt(1, "alertname", "PinwatchDrainingOverdue", "build_id", "b1")(all) &&
			seriesAt(1, "alertname", "PinwatchVersionLimitNear", "deployment", billing("").Deployment)(all)
	})
	f.Temporal.Complete(straggler...)
	p.shows("Time draining", noSeries)

	// While one worker deployment cannot be watched, no tile says that all is well.
	loose := f.CreateTWD(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Name: "loose"})
	p.shows("Unwatched", seriesAt(1))
	p.shows("Stranded", noSeries)
	p.waitFor("the alert", `ALERTS{alertstate="firing"}`, seriesAt(1, "alertname", "PinwatchUnwatched"))
	f.CreateConnection(harness.ConnectionSpec{Kind: loose.Connection.Kind, Address: proxy.Address, TLSSecret: "tls"})
	p.shows("Stranded", seriesAt(0))
	slack.WaitNotification("Resolved after")

	// The TWD is deleted and drains, while Slack is down.
	slack.Down()
	twd.Delete()
	p.shows("At risk", seriesAt(6))
	p.shows("Open incidents", seriesAt(6, append(version, "kind", "AtRisk")...))
	p.shows("Open teardowns", seriesAt(1))
	p.shows("Undelivered", seriesAt(1, "sink", "slack"))
	p.shows("Notifications", seriesMoved("sink", "slack", "result", "error"))
	p.waitFor("the alert", `ALERTS{alertstate="firing"}`, seriesAt(1, "alertname", "PinwatchAtRisk"))
	slack.Up()

	// The drain is cut short, and two of the stranded runs get a signal.
	twd.Annotate("pinwatch.dev/drain-timeout", "0s")
	f.Temporal.WaitDeploymentGone(twd.Deployment)
	f.Temporal.Signal(harness.Nudge, runs[:2]...)
	p.shows("Stranded", seriesAt(6))
	p.shows("Blocked", seriesAt(2))
	p.shows("At risk", seriesAt(0))
	p.shows("Oldest wait", seriesMoved())
	p.shows("Open incidents", seriesAt(6, append(version, "kind", "VersionDeleted", "acknowledged", "false")...))
	p.shows("Stranded runs by target", seriesAt(6))
	p.shows("Stranded runs by version", seriesAt(6, version...))
	p.shows("Ended teardowns", seriesWithin(1, 2, "result", "completed"))
	p.shows("Open teardowns", seriesAt(0))
	p.shows("Undelivered", seriesAt(0, "sink", "slack"))
	p.waitFor("the alert", `ALERTS{alertstate="firing", alertname="PinwatchVersionDeleted"}`,
		seriesAt(1, append(version, "severity", "critical", "namespace", "ops")...))
	p.waitFor("no clash of labels", `{job="pinwatch"}`, func(all model.Vector) bool { return !strings.Contains(all.String(), "exported_") })

	// Another deployment's new build cannot replay a run, until it is rolled back.
	p.shows("Runs failing replay", noSeries)
	sound, broken := harness.Version{Deployment: f.Namespace + "/sync", BuildID: "s1"}, harness.Version{Deployment: f.Namespace + "/sync", BuildID: "s2"}
	f.Temporal.StartCurrent(sound)
	failing := f.Temporal.StartRun(harness.RunSpec{Version: sound, Type: harness.AutoUpgradeWorkflow})
	f.Temporal.StartWorker(harness.WorkerSpec{Version: broken, Incompatible: true})
	f.Temporal.SetCurrent(broken)
	f.Temporal.Signal(harness.Nudge, failing)
	p.shows("Runs failing replay", seriesAt(1, "build_id", "s2"))
	p.waitFor("the alert", `ALERTS{alertstate="firing", alertname="PinwatchReplayFailing"}`, seriesAt(1, "build_id", "s2"))
	f.Temporal.SetCurrent(sound)
	f.Temporal.Complete(failing)
	p.shows("Runs failing replay", noSeries)

	// A third deployment is deleted. Its lifeboat fails for want of a Secret, and is overdue as soon as it has one.
	p.shows("Lifeboats by state", noSeries)
	refs := f.CreatePodRefs("indexer")
	f.DeletePodRefs(harness.PodRefs{Secret: refs.Secret})
	indexer := f.Deploy(harness.TWDSpec{Name: "indexer", Refs: refs}, "i1")
	sheltered := []string{"deployment", indexer.Deployment, "build_id", "i1"}
	f.Temporal.StartPinned(indexer.Version("i1"), 1)
	indexer.WaitHeld()
	p.shows("Objects kept for lifeboats", func(all model.Vector) bool {
		return seriesAt(2, "pod", "pinwatch-0")(all) && seriesAt(2, "pod", "pinwatch-1")(all)
	})
	indexer.Delete()
	p.shows("Lifeboats by state", seriesAt(1, "state", "failed"))
	p.shows("Failed and overdue lifeboats", seriesAt(1, append(sheltered, "state", "failed")...))
	p.waitFor("the alert", `ALERTS{alertstate="firing", alertname=~"PinwatchLifeboat.*"}`, func(all model.Vector) bool {
		return len(all) == 1 && seriesAt(1, append(sheltered, "alertname", "PinwatchLifeboatFailed")...)(all)
	})
	f.SetSecret(refs.Secret, corev1.SecretTypeOpaque, map[string]string{harness.PasswordKey: harness.Password})
	p.shows("Failed and overdue lifeboats", func(all model.Vector) bool { return len(all) == 1 && seriesAt(1, "state", "overdue")(all) })
	p.shows("Lifeboats by state", seriesAt(1, "state", "overdue"))
	p.waitFor("the alert", `ALERTS{alertstate="firing", alertname="PinwatchLifeboatOverdue"}`, seriesAt(1, sheltered...))
	p.shows("Open incidents", func(all model.Vector) bool {
		nearLimit := func(v harness.Version) bool { return seriesAt(0, "kind", "LimitNear", "deployment", v.Deployment)(all) }
		return len(all) == 3 && seriesAt(6, version...)(all) && nearLimit(billing("")) && nearLimit(sound)
	})

	// An outage hides nothing that was found, and makes what was zero unknown.
	proxy.Down()
	p.shows("Targets scanned", seriesAt(0, "scanned", "0", "known", "1"))
	p.shows("Stranded", seriesAt(6))
	p.shows("At risk", noSeries)
	p.shows("Scan errors", seriesMoved())
	p.shows("Throttled and failed calls", seriesMoved("result", "error"))

	// With no daemon, nothing is known.
	standby.Kill()
	leader.Kill()
	for _, tile := range append(tiles, "Targets scanned", "Unwatched") {
		p.shows(tile, noSeries)
	}
	p.waitFor("the alert", `ALERTS`, seriesAt(1, "alertname", "PinwatchAbsent", "namespace", "ops"))

	assert.ElementsMatch(t, slices.Collect(maps.Keys(p.panels)), slices.Collect(maps.Keys(p.seen)), "every panel is tested")
}
