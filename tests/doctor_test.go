package tests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// doctorLines runs doctor, and returns each check as "status subject: detail Fix: fix".
func doctorLines(t *testing.T, wantCode int, env []string, args ...string) string {
	result := harness.Command{Args: append([]string{"doctor", "-o", "json"}, args...), Env: env}.Run(t)
	require.Equal(t, wantCode, result.Code, result)
	var report struct {
		Healthy bool
		Checks  []struct{ Subject, Status, Detail, Fix string }
	}
	result.JSON(t, &report)
	assert.Equal(t, wantCode == 0, report.Healthy)
	var lines strings.Builder
	for _, c := range report.Checks {
		assert.Equal(t, c.Status != "ok", c.Fix != "", "exactly the problems have a fix: %v", c)
		fmt.Fprintf(&lines, "%s %s: %s Fix: %s\n", c.Status, c.Subject, c.Detail, c.Fix)
	}
	return lines.String()
}

func TestDoctorSaysHowToFixEachTarget(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	const wrongKey = "wrong-key-51f0"
	keyed := harness.NewTemporalProxy(t, harness.ProxySpec{APIKeys: []string{"right"}})
	old, older := harness.NewTemporalProxy(t, harness.ProxySpec{}), harness.NewTemporalProxy(t, harness.ProxySpec{})
	refuse := func(proxy *harness.TemporalProxy, attribute string) {
		proxy.FailWith(func(c harness.Call) bool { return strings.Contains(c.Query(), attribute) }, status.Error(codes.InvalidArgument, "invalid search attribute"))
	}
	refuse(old, "TemporalWorkflowVersioningBehavior")
	refuse(older, "TemporalWorkerDeploymentVersion")
	f.SetAPIKeySecret("wrong", wrongKey)
	for _, c := range []harness.ConnectionSpec{
		{Name: "good"}, {Name: "old", Address: old.Address}, {Name: "older", Address: older.Address},
		{Name: "denied", Address: keyed.Address, APIKeySecret: "wrong"}, {Name: "keyless", Address: keyed.Address, APIKeySecret: "absent"},
	} {
		f.CreateConnection(c)
		f.CreateTWD(harness.TWDSpec{Name: c.Name, Connection: c.Name})
	}
	f.CreateTWD(harness.TWDSpec{Name: "typo", Connection: "good", TemporalNamespace: "no-such-namespace"})
	f.CreateTWD(harness.TWDSpec{Name: "loose", Connection: "absent", Finalizers: []string{harness.CleanupFinalizer}})
	closed := harness.FreeAddress(t)

	lines := doctorLines(t, 1, nil, "--kubeconfig", f.Cluster.Kubeconfig,
		"--config", f.ConfigFile(harness.TargetConfig(closed, "any"), "{teardown: {mode: observe}, leaderElection: true}"))
	for _, want := range []string{
		`ok CRDs: TemporalWorkerDeployment and TemporalConnection`,
		`warning daemon: none holds the Lease`,
		`warning worker deployments: 7 found, 1 with .* Fix: .*pinwatch release`,
		`failed TemporalWorkerDeployment .*/loose: its TemporalConnection "absent" does not exist`,
		`ok ` + f.Temporal.Address + "/" + f.Temporal.Name,
		`failed ` + closed + `/any \(configured\): .* Fix: check the address`,
		`failed .*/no-such-namespace .* Fix: correct the name`,
		`failed ` + keyed.Address + `.*access denied.* Fix: use an API key`,
		`failed ` + keyed.Address + `.*/absent.* Fix: correct the Secret`,
		`warning ` + old.Address + `.* Fix: .*TemporalWorkflowVersioningBehavior`,
		`failed ` + older.Address + `.* Fix: .*TemporalWorkerDeploymentVersion`,
	} {
		assert.Regexp(t, "(?m)^"+want, lines)
	}
	assert.NotContains(t, lines, wrongKey)
	assert.Zero(t, old.Count(harness.Writes))
	assert.Empty(t, f.Ledger())
	assert.Empty(t, f.Events(""))
}

func TestDoctorNamesTheRightsThatAreMissing(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	f.InstallChart(observeValues)
	kubeconfig := f.Cluster.KubeconfigFor(t, f.Cluster.ServiceAccountToken(t, f.StateNamespace, "pinwatch"))

	lines := doctorLines(t, 1, nil, "--kubeconfig", kubeconfig, "--config", f.ConfigFile("teardown: {mode: enforce}"))
	assert.Contains(t, lines, "reached as system:serviceaccount:"+f.StateNamespace+":pinwatch")
	assert.Contains(t, lines, "may not patch temporalworkerdeployments, which enforce mode needs")
	assert.Contains(t, lines, `add {apiGroups: ["temporal.io"], resources: [temporalconnections], verbs: [patch]} to pinwatch's Role in `+f.Namespace)
	assert.Equal(t, 2, strings.Count(lines, "failed "), lines)

	doctorLines(t, 0, nil, "--kubeconfig", kubeconfig, "--config", f.ConfigFile("teardown: {mode: observe}"))
}

func TestDoctorStillTestsTargetsWithoutAnAPIServer(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	proxy := harness.NewKubeProxy(t, f.Cluster)
	proxy.Down()
	lines := doctorLines(t, 1, nil, "--kubeconfig", proxy.Kubeconfig, "--config", f.ConfigFile(harness.TargetConfig(f.Temporal.Address, f.Temporal.Name)))
	assert.Contains(t, lines, "failed API server")
	assert.Contains(t, lines, "ok "+f.Temporal.Address)
}

func TestDoctorNotifiesEachSinkOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	f, slack, otlp := harness.New(t), harness.NewSlack(t), harness.NewOTLP(t, harness.OTLPOverHTTP)
	args := []string{"--kubeconfig", f.Cluster.Kubeconfig, "--config", f.ConfigFile(slack.Config())}

	const unheard = "warning alerts: neither Slack nor OTLP"
	assert.Contains(t, doctorLines(t, 0, nil, "--kubeconfig", f.Cluster.Kubeconfig, "--config", f.ConfigFile()), unheard)
	assert.NotContains(t, doctorLines(t, 0, otlp.Env(), args...), unheard)
	assert.Zero(t, slack.Count()+otlp.Count())

	doctorLines(t, 0, otlp.Env(), append(args, "--notify")...)
	assert.Len(t, slack.Posts(), 1)
	assert.Len(t, otlp.Records("NotificationTest"), 1)
	assert.Len(t, f.Events("NotificationTest"), 1)

	slack.Refuse(harness.Any, "not_in_channel")
	otlp.Down()
	lines := doctorLines(t, 1, otlp.Env(), append(args, "--notify")...)
	assert.Regexp(t, `failed slack.*not_in_channel.* Fix: .*invite the app`, lines)
	assert.Regexp(t, `failed otlp.* Fix: check OTEL_EXPORTER_OTLP_ENDPOINT`, lines)
	assert.NotContains(t, lines, slack.Token)
}

func TestDoctorTellsASlowServerFromARateLimit(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	exhausted := func(cause enumspb.ResourceExhaustedCause) *harness.TemporalProxy {
		proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
		proxy.FailWith(harness.Method("DescribeWorkerDeploymentVersion"), serviceerror.ToStatus(serviceerror.NewResourceExhausted(cause, "too many requests")).Err())
		return proxy
	}
	// The server answers so when a deployment's own workflow does not answer it in time.
	busy, limited := exhausted(enumspb.RESOURCE_EXHAUSTED_CAUSE_BUSY_WORKFLOW), exhausted(enumspb.RESOURCE_EXHAUSTED_CAUSE_RPS_LIMIT)
	hung := harness.NewTemporalProxy(t, harness.ProxySpec{})
	hung.Hang(harness.Method("DescribeWorkerDeploymentVersion"))
	name := f.Temporal.Name

	lines := doctorLines(t, 1, nil, "--kubeconfig", f.Cluster.Kubeconfig,
		"--config", f.ConfigFile(scanTargets(busy.Address, name, limited.Address, name, hung.Address, name), "temporal: {callTimeout: 5s}"))

	assert.Regexp(t, "failed "+busy.Address+".* Fix: check the server's health", lines)
	assert.Regexp(t, "failed "+hung.Address+".* Fix: .*raise temporal.callTimeout", lines)
	assert.Regexp(t, "failed "+limited.Address+".*rate limit.* Fix: .*visibilityRPS", lines)
	assert.Equal(t, 1, strings.Count(lines, "rate limit"), lines)
}
