//go:build e2e && linux

package realnode

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// Values for InstallPinwatch.
const (
	LifeboatOn = "config: {lifeboat: {enabled: true}}"
	// OftenScans brings forward what waits for scans, such as an incident's end.
	OftenScans = `config: {detector: {schedule: "@every 10s"}}`
	OneReplica = "replicas: 1"
)

// pinwatchValues connects the chart to the test's own servers, and leaves all else at its default.
const pinwatchValues = `
image: {repository: %[1]q, tag: %[2]q, pullPolicy: Never}
config:
  kubernetes: {namespaces: [%[3]s]}
  lifeboat: {namespaces: [%[3]s]}
  slack: {apiURL: %[4]q, channel: %[5]q, tokenFile: /secrets/test/slack-token}
extraEnv: [{name: SSL_CERT_FILE, value: /etc/test/ca.crt}]
extraVolumes: [{name: ca, secret: {secretName: test, items: [{key: ca.crt, path: ca.crt}]}}]
extraVolumeMounts: [{name: ca, mountPath: /etc/test}]
`

// Pinwatch is pinwatch's chart, installed for one team under the restricted Pod Security profile.
type Pinwatch struct {
	Slack *harness.Slack

	t    harness.T
	team *Team
}

// InstallPinwatch runs helm install with YAML snippets of values, and waits until the pods are ready.
func (team *Team) InstallPinwatch(values ...string) *Pinwatch {
	t, namespace := team.t, team.StateNamespace
	t.Helper()
	p := &Pinwatch{Slack: harness.NewSlack(t), t: t, team: team}
	team.Cluster.Object(t, harness.NamespaceKind, "", namespace).Patch(`{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}`)
	_, err := team.Cluster.Client.CoreV1().Secrets(namespace).Create(harness.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "test"},
		StringData: map[string]string{"slack-token": p.Slack.Token, "ca.crt": harness.TrustedCA().PEM},
	}, metav1.CreateOptions{})
	require.NoError(t, err)

	slack := strings.Split(p.Slack.APIURL, "/")[2]
	repository, tag, _ := strings.Cut(os.Getenv(imageVariable), ":")
	base := fmt.Sprintf(pinwatchValues, repository, tag, team.Namespace, strings.Replace(p.Slack.APIURL, slack, harness.ForPods(t, slack), 1), harness.SlackChannel)
	args := []string{"install", "pinwatch", harness.Chart(t), "--namespace", namespace, "--wait", "--timeout=2m"}
	for _, snippet := range append([]string{base}, values...) {
		args = append(args, "--values", harness.WriteFile(t, "values.yaml", snippet))
	}
	t.Cleanup(p.show)
	result := team.Cluster.Run(t, "helm", args...)
	require.Zero(t, result.Code, result)
	_, err = team.Cluster.Client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Get(harness.Context(), "confine."+namespace+".pinwatch.dev", metav1.GetOptions{})
	require.NoError(t, err, "the chart must confine its ServiceAccount")
	return p
}

func (p *Pinwatch) show() {
	if !showLogs(p.t) {
		return
	}
	p.t.Logf("pinwatch's namespace:\n%s", p.team.Shell("kubectl get pods -n "+p.team.StateNamespace+"; kubectl events --types=Warning -n "+p.team.StateNamespace).Stdout)
	for _, message := range p.Slack.Messages() {
		p.t.Logf("Slack, %s: %s", message.Method, message.Text)
	}
	log, err := p.log()
	p.t.Logf("pinwatch's log:\n%s", log)
	if err != nil {
		p.t.Logf("it is incomplete: %v", err)
	}
}

var daemonPods = metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=daemon"}

// log returns the output of each replica in turn.
func (p *Pinwatch) log() (string, error) {
	pods := p.team.Cluster.Client.CoreV1().Pods(p.team.StateNamespace)
	list, err := pods.List(harness.Context(), daemonPods)
	if err != nil {
		return "", err
	}
	var all []byte
	for _, pod := range list.Items {
		log, logErr := pods.GetLogs(pod.Name, &corev1.PodLogOptions{}).DoRaw(harness.Context())
		all, err = append(all, log...), errors.Join(err, logErr)
		if slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.RestartCount > 0 }) {
			err = errors.Join(err, fmt.Errorf("%s has restarted: %+v", pod.Name, pod.Status.ContainerStatuses))
		}
	}
	return string(all), err
}

// Events returns the log records of the events. A replica that has crashed fails the test.
func (p *Pinwatch) Events(events ...string) (records []harness.Record) {
	p.t.Helper()
	log, err := p.log()
	require.NoError(p.t, err)
	for line := range strings.Lines(log) {
		var record harness.Record
		require.NoError(p.t, json.Unmarshal([]byte(line), &record), line)
		if slices.Contains(events, record.Str("event")) {
			records = append(records, record)
		}
	}
	return records
}

// WaitEvent waits for a log record of the event, and returns the first.
func (p *Pinwatch) WaitEvent(event string) (first harness.Record) {
	p.t.Helper()
	Wait(p.t, "the event "+event, func() error {
		records := p.Events(event)
		if len(records) == 0 {
			return errors.New("it is not in the log")
		}
		first = records[0]
		return nil
	})
	return first
}

// Exec runs pinwatch in one of its pods.
func (p *Pinwatch) Exec(args ...string) harness.Result {
	p.t.Helper()
	return p.team.Cluster.Run(p.t, "kubectl", append([]string{"exec", "-n", p.team.StateNamespace, "deployment/pinwatch", "--", "/pinwatch"}, args...)...)
}

// Incident is what `pinwatch incidents` prints of one.
type Incident struct {
	ID       string    `json:"id"`
	Kind     string    `json:"kind"`
	BuildID  string    `json:"build_id"`
	Commands []Command `json:"commands"`
}

// Command is one step of an incident's plan.
type Command struct {
	Line string `json:"command"`
}

// OpenIncidents runs `pinwatch incidents`.
func (p *Pinwatch) OpenIncidents() []Incident {
	p.t.Helper()
	result := p.Exec("incidents", "-o", "json")
	require.Contains(p.t, []int{0, 2}, result.Code, result)
	var list struct {
		Incidents []Incident `json:"incidents"`
	}
	result.JSON(p.t, &list)
	return list.Incidents
}

// WaitIncidents waits until the open incidents are accepted, and returns them.
func (p *Pinwatch) WaitIncidents(what string, accept func([]Incident) bool) (open []Incident) {
	p.t.Helper()
	Wait(p.t, what, func() error {
		if open = p.OpenIncidents(); accept(open) {
			return nil
		}
		time.Sleep(2 * time.Second) // Each look starts two programs.
		return fmt.Errorf("the open incidents are %+v", open)
	})
	return open
}

// WaitScans waits until so many more scans have succeeded.
func (p *Pinwatch) WaitScans(count int) {
	p.t.Helper()
	before := p.scans()
	Wait(p.t, fmt.Sprint(count, " scans"), func() error {
		if made := p.scans() - before; made < count {
			return fmt.Errorf("there were %d", made)
		}
		return nil
	})
}

func (p *Pinwatch) scans() (count int) {
	p.t.Helper()
	pods := p.team.Cluster.Client.CoreV1().Pods(p.team.StateNamespace)
	list, err := pods.List(harness.Context(), daemonPods)
	require.NoError(p.t, err)
	for _, pod := range list.Items {
		metrics, err := pods.ProxyGet("http", pod.Name, "8080", "/metrics", nil).DoRaw(harness.Context())
		require.NoError(p.t, err)
		parser := expfmt.NewTextParser(model.UTF8Validation)
		families, err := parser.TextToMetricFamilies(bytes.NewReader(metrics))
		require.NoError(p.t, err)
		for _, series := range families["pinwatch_scans_total"].GetMetric() {
			for _, label := range series.GetLabel() {
				if label.GetName() == "result" && label.GetValue() == "ok" {
					count += int(series.GetCounter().GetValue())
				}
			}
		}
	}
	return count
}
