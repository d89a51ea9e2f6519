package tests

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	collectorpb "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func bodyHas(text string) harness.Match {
	return func(c harness.Call) bool { return strings.Contains(string(c.Body), text) }
}

func TestSlackChannelThatRefusesHoldsUpNoOtherAndLosesNothing(t *testing.T) {
	t.Parallel()
	r := newAlertRig(t)
	at := func(deployment string) harness.Version { return harness.Version{Deployment: deployment, BuildID: "v1"} }
	runs := strandEach(r.Temporal, harness.RunSpec{}, at("team-a/app"), at("team-b/app"), at("team-c/app"))
	allow := r.slack.Refuse(bodyHas("read-only"), "restricted_action_read_only_channel")
	r.slack.Refuse(bodyHas("channel=%23odd"), "never_heard_of")
	r.slack.Refuse(bodyHas("thread_ts="), "restricted_action_non_threadable_channel")
	d := r.StartDaemonWith(r.spec(`slack: {routes: [{kubernetesNamespaces: [team-a], channel: "#read-only"}, {kubernetesNamespaces: [team-b], channel: "#odd"}]}`))

	r.slack.WaitMessage("team-c/app")
	r.slack.WaitCalls(1, bodyHas("read-only"))
	r.Temporal.Terminate(runs[2])
	resolution := r.slack.WaitNotification("Resolved after", "team-c/app")
	assert.Empty(t, resolution.ThreadTS)
	assert.Equal(t, harness.SlackChannelID(harness.SlackChannel), resolution.Channel)
	d.WaitMetric(2, "pinwatch_notifications_pending", "sink", "slack")
	assert.Contains(t, d.Output(), `never_heard_of (check the channel \"#odd\"`)

	allow()
	assert.Equal(t, "#read-only", r.slack.WaitMessage("team-a/app").Channel)
	d.WaitMetric(1, "pinwatch_notifications_pending", "sink", "slack")
	tries := r.slack.Calls(bodyHas("read-only"))
	assert.Greater(t, tries[1].Time.Sub(tries[0].Time).Seconds(), 9.0, "it is retried slowly")
}

func TestUnusableOTLPSettingIsReportedAndStopsNoTeardown(t *testing.T) {
	t.Parallel()
	f, otlp := harness.New(t), harness.NewOTLP(t, harness.OTLPOverHTTP)
	twd := f.Deploy(harness.TWDSpec{}, "v1")
	unsupported := append(otlp.Env(), "OTEL_EXPORTER_OTLP_PROTOCOL=http/json")
	d := f.StartDaemonWith(harness.DaemonSpec{Env: unsupported})

	assert.Contains(t, d.WaitRecord("sink", "otlp").Str("error"), `OTEL_EXPORTER_OTLP_PROTOCOL is "http/json"`)
	failures, _ := d.Metric("pinwatch_notifications_total", "sink", "otlp", "result", "error")
	assert.Positive(t, failures, "it shows before there is anything to send")
	twd.WaitHeld()
	twd.Uninstall()
	d.WaitEvent("TeardownCompleted")
	twd.WaitGone()
	assert.Zero(t, d.Stop())
	assert.Zero(t, otlp.Count())

	d.Spec.Env = otlp.Env()
	d.Start()
	otlp.WaitEvent("TeardownCompleted")
}

func TestDoctorChecksOTLPSettingsWithoutSending(t *testing.T) {
	t.Parallel()
	f, slack, otlp := harness.New(t), harness.NewSlack(t), harness.NewOTLP(t, harness.OTLPOverHTTP)
	args := []string{"--kubeconfig", f.Cluster.Kubeconfig, "--config", f.ConfigFile(slack.Config())}
	unsupported := append(otlp.Env(), "OTEL_EXPORTER_OTLP_PROTOCOL=http/json")

	assert.Regexp(t, `failed otlp.*use http/protobuf or grpc`, doctorLines(t, 1, unsupported, args...))
	assert.Regexp(t, `warning otlp.*OTEL_EXPORTER_OTLP_TIMEOUT`, doctorLines(t, 0, append(otlp.Env(), "OTEL_EXPORTER_OTLP_TIMEOUT=10s"), args...))
	assert.Zero(t, slack.Count()+otlp.Count())

	lines := doctorLines(t, 1, unsupported, append(args, "--notify")...)
	assert.Equal(t, 1, strings.Count(lines, "failed otlp"), lines)
	assert.Len(t, slack.Posts(), 1, "the other sinks are still tested")
}

func TestRecordThatOTLPSaysNotToRetryIsDroppedAndReported(t *testing.T) {
	t.Parallel()
	carries := func(event string) harness.Match {
		return func(c harness.Call) bool {
			return c.Request.(*collectorpb.ExportLogsServiceRequest).GetResourceLogs()[0].GetScopeLogs()[0].GetLogRecords()[0].GetEventName() == event
		}
	}
	for _, protocol := range []string{harness.OTLPOverHTTP, harness.OTLPOverGRPC} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			f, otlp := harness.New(t), harness.NewOTLP(t, protocol)
			twd := f.Deploy(harness.TWDSpec{}, "v1")
			f.Temporal.StartPinned(twd.Version("v1"), 1)
			otlp.FailWith(carries("PinnedExecutionsStranded"), status.Error(codes.InvalidArgument, "bad data"))
			d := f.StartDaemonWith(harness.DaemonSpec{Env: otlp.Env(), Config: []string{"heartbeatInterval: 1s"}})
			twd.WaitHeld()

			twd.Uninstall()

			otlp.WaitEvent("TeardownCompleted")
			line := d.WaitEvent("PinnedExecutionsStranded")
			assert.Regexp(t, "400 Bad Request|bad data", d.WaitRecord("sink", "otlp", "dropped_audit_id", line.Str("audit_id")).Str("error"))
			d.WaitMetric(0, "pinwatch_notifications_pending", "sink", "otlp")
			d.WaitMetric(1, "pinwatch_notifications_total", "sink", "otlp", "result", "error")
			assert.Equal(t, 1, otlp.Count(carries("PinnedExecutionsStranded")))

			// A collector that refuses everything leaves no backlog, so the heartbeats must show it.
			otlp.Deny(carries("Heartbeat"))
			harness.Eventually(t, "refused heartbeats to be counted", func() bool {
				failures, _ := d.Metric("pinwatch_notifications_total", "sink", "otlp", "result", "error")
				return failures >= 2
			})
		})
	}
}
