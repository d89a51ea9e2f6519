package tests

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// Each case breaks one sink for the whole life of an incident, and kills pinwatch before the sink is back.
func TestIncidentThatCameAndWentDuringASinkOutageArrives(t *testing.T) {
	t.Parallel()
	type world struct {
		slack *harness.Slack
		otlp  *harness.OTLP
		api   *harness.KubeProxy
	}
	const overHTTP, overGRPC = harness.OTLPOverHTTP, harness.OTLPOverGRPC
	for _, c := range []struct {
		sink, fault, protocol string
		webhook               bool
		inject                func(world) (undo func())
	}{
		{"slack", "down", overHTTP, true, func(w world) func() { w.slack.Down(); return w.slack.Up }},
		{"slack", "throttling", overGRPC, false, func(w world) func() { return w.slack.ThrottleFor(harness.Any, time.Second) }},
		{"slack", "hanging", overHTTP, false, func(w world) func() { return w.slack.Hang(harness.Any) }},
		{"slack", "not ok", overGRPC, false, func(w world) func() { return w.slack.Refuse(harness.Any, "") }},
		{"otlp", "down", overGRPC, false, func(w world) func() { w.otlp.Down(); return w.otlp.Up }},
		{"otlp", "throttling", overHTTP, true, func(w world) func() { return w.otlp.Throttle(harness.Any) }},
		{"otlp", "hanging", overGRPC, false, func(w world) func() { return w.otlp.Hang(harness.Any) }},
		{"events", "down", overHTTP, false, func(w world) func() { return w.api.Fail(harness.Resource("events")) }},
	} {
		t.Run(c.sink+" "+c.fault, func(t *testing.T) {
			t.Parallel()
			r := newAlertRig(t)
			w := world{r.slack, harness.NewOTLP(t, c.protocol), harness.NewKubeProxy(t, r.Cluster)}
			spec := r.spec()
			if spec.Env, spec.Kubeconfig = w.otlp.Env(), w.api.Kubeconfig; c.webhook {
				spec.Config[1] = r.slack.WebhookConfig()
			}
			twd := r.Deploy(harness.TWDSpec{}, "v1")
			runs := r.Temporal.StartPinned(twd.Version("v1"), 1)
			undo := c.inject(w)
			d := r.StartDaemonWith(spec)
			twd.WaitHeld()

			twd.Uninstall()
			d.WaitEvent("TeardownCompleted")
			d.WaitEvent("StrandedExecutionsDetected", "kind", "VersionDeleted")
			r.Temporal.Terminate(runs...)
			resolved := d.WaitEvent("StrandedExecutionsResolved")

			story := []string{"PinnedExecutionsStranded", "TeardownCompleted", "StrandedExecutionsDetected", "StrandedExecutionsResolved"}
			arrived := map[string]func() bool{
				"slack": func() bool {
					return slices.ContainsFunc(r.slack.Messages(), func(m harness.SlackMessage) bool {
						return strings.Contains(m.Text, "Resolved") && strings.Contains(m.Content(), resolved.Str("incident_id"))
					})
				},
				"otlp": func() bool {
					return !slices.ContainsFunc(story, func(event string) bool { return len(w.otlp.Records(event)) == 0 })
				},
				"events": func() bool {
					return !slices.ContainsFunc(story, func(event string) bool { return len(r.Events(event)) == 0 })
				},
			}
			for sink, has := range arrived {
				if sink != c.sink {
					harness.Eventually(t, sink+" to be told during the outage", has)
					r.waitStored(resolved.Int("revision"), "log", sink)
				}
			}
			require.False(t, arrived[c.sink]())
			harness.Eventually(t, "the failure to be counted", func() bool {
				failures, _ := d.Metric("pinwatch_notifications_total", "sink", c.sink, "result", "error")
				return failures > 0
			})
			posts := len(r.slack.Posts())

			d.Restart()
			harness.Eventually(t, "the backlog to be taken up", func() bool {
				pending, _ := d.Metric("pinwatch_notifications_pending", "sink", c.sink)
				return pending > 0
			})
			undo()

			harness.Eventually(t, c.sink+" to be told", arrived[c.sink])
			d.WaitMetric(0, "pinwatch_notifications_pending")
			harness.Eventually(t, "delivered records to leave the ledger", func() bool { return len(r.records("audit")) == 0 })
			assert.Len(t, r.slack.Posts(), max(posts, 1))
			assert.Len(t, r.Events("PinnedExecutionsStranded"), 1)
			assert.Len(t, d.Events("StrandedExecutionsResolved"), 1)
			record := w.otlp.WaitEvent("StrandedExecutionsResolved")
			assert.Equal(t, "stranded workflows resolved", record.Body)
			assert.Equal(t, resolved.Str("audit_id"), record.Attributes.Str("audit_id"))
			assert.Equal(t, resolved.Str("time"), time.Unix(0, int64(record.Raw.GetTimeUnixNano())).UTC().Format(time.RFC3339Nano)) // It fits.
			assert.NotContains(t, d.Output(), path.Base(r.slack.WebhookURL))
		})
	}
}

func TestTemporalOutageResolvesNothingAndBecomesAnIncident(t *testing.T) {
	t.Parallel()
	r := newAlertRig(t)
	runs := strandEach(r.Temporal, harness.RunSpec{Count: 2}, r.version)
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
	d := r.StartDaemonWith(r.spec(harness.TargetConfig(proxy.Address, r.Temporal.Name), "detector: {blindAfter: 3s}"))
	d.WaitMetric(2, "pinwatch_target_stranded_executions")

	undo := proxy.Deny(harness.Any)
	r.Temporal.Terminate(runs...)
	assert.Contains(t, d.WaitEvent("TargetBlind").Str("detail"), "access denied")
	blind := r.slack.WaitMessage("cannot be scanned", "access denied", "pinwatch scan --address "+proxy.Address)
	r.WaitEvent("TargetBlind")
	d.WaitMetric(0, "pinwatch_target_up")
	d.WaitMetric(2, "pinwatch_target_stranded_executions")
	harness.Eventually(t, "four failed scans", func() bool {
		failures, _ := d.Metric("pinwatch_scans_total", "result", "error")
		return failures >= 4
	})
	// The outage may have begun in the middle of the first.
	assert.LessOrEqual(t, len(d.Events("ScanFailed")), 2, "the same cause is not logged again")

	d.WaitMetric(0, "pinwatch_notifications_pending")
	assert.Zero(t, d.Stop())
	d.Start()
	harness.Eventually(t, "three more failed scans", func() bool {
		failures, _ := d.Metric("pinwatch_scans_total", "result", "error")
		return failures >= 3
	})
	d.WaitMetric(2, "pinwatch_stranded_executions")
	assert.Empty(t, d.Events("StrandedExecutionsResolved"))
	assert.Len(t, r.slack.Messages(), 2)

	undo()
	d.WaitEvent("StrandedExecutionsResolved")
	d.WaitEvent("TargetBlindResolved")
	assert.Equal(t, blind.TS, r.slack.WaitNotification("Resolved after", "no longer fail").ThreadTS)
}

func TestAPIServerOutageResolvesNothingAndDelaysNoAlert(t *testing.T) {
	t.Parallel()
	r := newAlertRig(t)
	r.unserve()
	api := harness.NewKubeProxy(t, r.Cluster)
	spec := r.spec()
	spec.Kubeconfig = api.Kubeconfig
	d := r.StartDaemonWith(spec)
	r.waitStored(1, "slack", "events")

	api.Down()
	r.pin(1)
	r.slack.WaitMessage("at least doubled")
	d.WaitScan(r.Temporal.Name)
	d.WaitScan(r.Temporal.Name)
	d.WaitMetric(2, "pinwatch_stranded_executions")
	r.waitStored(1, "slack", "events")

	api.Up()
	r.waitStored(2, "log", "slack", "events")
	assert.Len(t, r.Events("StrandedExecutionsDetected"), 2)
	assert.Empty(t, d.Events("StrandedExecutionsResolved"))
}

func TestLedgerThatIsUnreadableAtStartDelaysNoAlertAndIsMergedLater(t *testing.T) {
	t.Parallel()
	r := newAlertRig(t)
	runs := r.unserve()
	api := harness.NewKubeProxy(t, r.Cluster)
	spec := r.spec()
	spec.Kubeconfig = api.Kubeconfig
	d := r.StartDaemonWith(spec)
	r.waitStored(1, "slack")
	d.Kill()

	runs = append(runs, r.pin(1)...)
	undo := api.Fail(harness.Resource("configmaps"))
	d.Launch()
	second := r.slack.WaitMessage("2 workflows stranded")
	undo()

	r.waitStored(2, "log", "slack", "events")
	r.Temporal.Terminate(runs...)
	d.WaitEvent("StrandedExecutionsResolved", "revision", 3)
	assert.Equal(t, second.TS, r.slack.WaitNotification("Resolved after").ThreadTS)
	assert.Len(t, r.slack.Posts(), 2)
}

func TestNoSecretReachesAnyOutputAndARotatedTokenIsPickedUp(t *testing.T) {
	t.Parallel()
	const apiKey, otlpKey, staleToken = "temporal-k3y-s3cret", "otlp-k3y-s3cret", "xoxb-stale-s3cret"
	r := newAlertRig(t)
	temporal, otlp := harness.NewTemporalProxy(t, harness.ProxySpec{APIKeys: []string{apiKey}}), harness.NewOTLP(t, harness.OTLPOverGRPC)
	temporal.FailWith(harness.Any, status.Error(codes.Unauthenticated, "bad key "+apiKey))
	healOTLP := otlp.FailWith(harness.Any, status.Error(codes.Unavailable, "bad key "+otlpKey))
	tokenFile := harness.WriteFile(t, "token", staleToken)
	spec := r.spec(fmt.Sprintf("targets: [{address: %q, namespaces: [%q], apiKeyFile: %q}]\nslack: {tokenFile: %q}\ndetector: {blindAfter: 1s}",
		temporal.Address, r.Temporal.Name, harness.WriteFile(t, "key", apiKey), tokenFile))
	spec.Env = append(otlp.Env(), "OTEL_EXPORTER_OTLP_HEADERS=authorization=Bearer%20"+otlpKey)
	d := r.StartDaemonWith(spec)

	assert.Contains(t, d.WaitRecord("sink", "otlp").Str("error"), "bad key [redacted]")
	assert.Contains(t, d.WaitRecord("sink", "slack").Str("error"), "invalid_auth")
	require.NoError(t, os.WriteFile(tokenFile, []byte(r.slack.Token+"\n"), 0o600))
	healOTLP()
	message := r.slack.WaitMessage("cannot be scanned", "bad key [redacted]")
	otlp.WaitEvent("TargetBlind")
	r.WaitEvent("TargetBlind")
	r.waitStored(1, "slack")

	_, metrics := d.Get("/metrics")
	for name, output := range map[string]any{
		"log": d.Output(), "metrics": metrics, "slack": message.Content(), "otlp": otlp.Records(""),
		"events": r.Events(""), "ledger": r.Ledger(), "incidents": r.Pinwatch("incidents", "-o", "json"),
	} {
		assert.NotContains(t, fmt.Sprint(output), "s3cret", name)
		assert.NotContains(t, fmt.Sprint(output), r.slack.Token, name)
	}
}

func TestOTLPOverHTTPWaitsForAsLongAsRetryAfterSays(t *testing.T) {
	t.Parallel()
	const asked = 8 * time.Second
	f, otlp := harness.New(t), harness.NewOTLP(t, harness.OTLPOverHTTP)
	otlp.ThrottleFor(harness.First(1, harness.Any), asked)

	f.StartDaemonWith(harness.DaemonSpec{Config: []string{harness.TargetConfig(harness.FreeAddress(t), "any")}, Env: otlp.Env()})

	calls := otlp.WaitCalls(2)
	assert.GreaterOrEqual(t, calls[1].Time.Sub(calls[0].Time), asked)
}
