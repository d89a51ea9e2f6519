package tests

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	yamlstream "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// chartObject has the fields of a rendered object that the tests read.
type chartObject struct {
	Kind     string
	Metadata metav1.ObjectMeta
	Rules    []rbacv1.PolicyRule
	Data     map[string]string
	Spec     runtime.RawExtension
}

func deployFile(t *testing.T, path string) string {
	content, err := os.ReadFile(filepath.Join(harness.Root(t), "deploy", path))
	require.NoError(t, err)
	return string(content)
}

func helmTemplate(t *testing.T, values string, flags ...string) harness.Result {
	return harness.Command{Path: harness.Tool(t, "helm"), Args: append([]string{
		"template", "pinwatch", harness.Chart(t), "--namespace", "pinwatch",
		"--values", harness.WriteFile(t, "image.yaml", "image: {repository: example.com/pinwatch}"),
		"--values", harness.WriteFile(t, "values.yaml", values),
	}, flags...)}.Run(t)
}

func chartObjects(t *testing.T, manifests string) map[string]chartObject {
	objects := map[string]chartObject{}
	for stream := yamlstream.NewYAMLToJSONDecoder(strings.NewReader(manifests)); ; {
		var o chartObject
		err := stream.Decode(&o)
		if errors.Is(err, io.EOF) {
			return objects
		}
		require.NoError(t, err)
		if o.Kind != "" {
			objects[o.Kind+" "+o.Metadata.Namespace+"/"+o.Metadata.Name] = o
		}
	}
}

func renderChart(t *testing.T, values string, flags ...string) map[string]chartObject {
	result := helmTemplate(t, values, flags...)
	require.Zero(t, result.Code, result)
	return chartObjects(t, result.Stdout)
}

// chartRights returns every right that the values give, as "namespace resource verb"; * is all namespaces.
func chartRights(t *testing.T, values string) (rights []string) {
	for _, o := range renderChart(t, values) {
		namespace := o.Metadata.Namespace
		if o.Kind == "ClusterRole" {
			namespace = "*"
		}
		for _, rule := range o.Rules {
			for _, resource := range rule.Resources {
				for _, verb := range rule.Verbs {
					rights = append(rights, fmt.Sprint(namespace, " ", resource, " ", verb))
				}
			}
		}
	}
	return rights
}

func TestChartGrantsOnlyTheRightsThatItsValuesNeed(t *testing.T) {
	t.Parallel()
	grant := func(namespace, resources, verbs string) (rights []string) {
		for resource := range strings.FieldsSeq(resources) {
			for verb := range strings.FieldsSeq(verbs) {
				rights = append(rights, namespace+" "+resource+" "+verb)
			}
		}
		return rights
	}
	watching := func(namespace string) []string {
		return append(grant(namespace, "temporalworkerdeployments temporalconnections workerdeployments connections", "get list watch"), namespace+" events create")
	}
	own := slices.Concat(grant("pinwatch", "configmaps", "get list watch create update delete"), grant("pinwatch", "leases", "get create update"), grant("pinwatch", "events", "create"))
	clusterConnections := grant("*", "clusterconnections", "get list watch")
	const narrow = "config: {teardown: {mode: observe}, kubernetes: {namespaces: [a, b], readSecrets: false, keepPodTemplates: false}}"
	observing := slices.Concat(own, watching("*"), clusterConnections, grant("*", "secrets configmaps serviceaccounts persistentvolumeclaims", "get"),
		grant("*", "deployments", "list watch"), grant("*", "pods", "list"), grant("pinwatch", "secrets", "get list create update delete"))
	enforcing := slices.Concat(observing, grant("*", "temporalworkerdeployments temporalconnections", "patch"))
	manual := func(namespace string) []string {
		return slices.Concat(grant(namespace, "deployments", "list watch create delete patch"), grant(namespace, "deployments/scale", "update"), grant(namespace, "secrets", "list watch"),
			grant(namespace, "secrets configmaps", "get create delete"), grant(namespace, "serviceaccounts", "get create delete patch"),
			grant(namespace, "pods", "list"), grant(namespace, "namespaces", "get"))
	}
	lifeboat := func(namespace string) []string {
		return slices.Concat(manual(namespace), grant(namespace, "workerdeployments connections", "patch"))
	}
	takingOver := slices.Concat(enforcing, grant("*", "clusterconnections", "patch"))
	inTwo := chartRights(t, "config: {kubernetes: {namespaces: [a, b]}}")

	for values, want := range map[string][]string{
		"{}":                                  enforcing,
		"guard: {enabled: true}":              slices.Concat(enforcing, grant("*", "workerdeployments", "patch")),
		"config: {teardown: {mode: observe}}": observing,
		"rbac: {clusterConnections: true}":    enforcing,
		narrow:                                slices.Concat(own, watching("a"), watching("b")),
		narrow + "\nrbac: {clusterConnections: true}": slices.Concat(own, watching("a"), watching("b"), clusterConnections),

		"config: {lifeboat: null}":                                                               enforcing,
		"config: {lifeboat: {namespaces: [a]}}":                                                  enforcing,
		"{config: {lifeboat: {enabled: true}}, rbac: {lifeboatClusterWide: true}}":               slices.Concat(takingOver, lifeboat("*")),
		"config: {lifeboat: {enabled: true, namespaces: [a, a]}}":                                slices.Concat(takingOver, lifeboat("a")),
		"config: {lifeboat: {enabled: true, automatic: false, namespaces: [a]}}":                 slices.Concat(enforcing, manual("a")),
		"config: {lifeboat: {enabled: true}, kubernetes: {namespaces: [a, b]}}":                  slices.Concat(inTwo, lifeboat("a"), lifeboat("b")),
		"config: {lifeboat: {enabled: true, namespaces: [b]}, kubernetes: {namespaces: [a, b]}}": slices.Concat(inTwo, lifeboat("b")),
	} {
		assert.ElementsMatch(t, want, chartRights(t, values), values)
	}
}

func TestChartRefusesValuesThatCannotWork(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		`image: {repository: ""}`:                                       "No image is published",
		"replicaCount: 3":                                               "replicaCount",
		"config: {teardown: {mode: audit}}":                             "/config/teardown/mode",
		"config: {detector: {grace: 10}}":                               "/config/detector/grace",
		"config: {leaderElection: false}":                               "Set replicas=1",
		"guard: {deny: true}":                                           "needs guard.enabled",
		"{guard: {enabled: true}, config: {teardown: {mode: observe}}}": "observe mode writes nothing",
		"config: {slack: {tokenFile: /secrets/slack/token}}":            "needs config.slack.channel",
		"config: {slack: {webhookURLFile: /etc/hook}}":                  "/secrets/<Secret>/<key>",

		"config: {lifeboat: {replicas: 0}}":                                                   "/config/lifeboat/replicas",
		"config: {lifeboat: {overdueAfter: 0s}}":                                              "/config/lifeboat/overdueAfter",
		"config: {lifeboat: {enabled: true}, teardown: {mode: observe}}":                      "a lifeboat creates Deployments",
		"config: {lifeboat: {enabled: true}, kubernetes: {keepPodTemplates: false}}":          "keepPodTemplates=true",
		"config: {lifeboat: {enabled: true}, kubernetes: {readSecrets: false}}":               "readSecrets=true",
		"config: {lifeboat: {enabled: true, namespaces: [b]}, kubernetes: {namespaces: [a]}}": "b is not watched",
		"config: {lifeboat: {enabled: true}}":                                                 "rbac.lifeboatClusterWide=true",

		"config: {teardown: {mode: }}":                                                     "missing property 'mode'",
		`config: {teardown: {mode: ""}}`:                                                   "/config/teardown/mode",
		"config: {teardown: {drainTimeout: }}":                                             "/config/teardown/drainTimeout",
		"config: {kubernetes: {namespaces: }}":                                             "config.kubernetes.namespaces has no value",
		"config: {lifeboat: {enabled: true, namespaces: }, kubernetes: {namespaces: [a]}}": "config.lifeboat.namespaces has no value",
		"releaseHook: {enabled: }":                                                         "missing property 'enabled'",
		"guard: {enabled: true, deny: }":                                                   "missing property 'deny'",
	} {
		result := helmTemplate(t, values)
		assert.NotZero(t, result.Code, values)
		assert.Contains(t, result.Stderr, want, values)
	}
}

func TestChartMonitoringObjectsFitTheDaemon(t *testing.T) {
	t.Parallel()
	objects := renderChart(t, "{serviceMonitor: {enabled: true}, prometheusRule: {enabled: true}, dashboard: {enabled: true}}")
	assert.JSONEq(t, deployFile(t, "grafana/dashboard.json"), objects["ConfigMap pinwatch/pinwatch-dashboard"].Data["pinwatch.json"], "run make generate")
	assert.YAMLEq(t, deployFile(t, "prometheus/rules.yaml"), string(objects["PrometheusRule pinwatch/pinwatch"].Spec.Raw), "run make generate")

	var monitor struct {
		Selector  metav1.LabelSelector
		Endpoints []struct{ Port string }
	}
	var service corev1.ServiceSpec
	var daemon struct{ Template corev1.PodTemplateSpec }
	require.NoError(t, yaml.Unmarshal(objects["ServiceMonitor pinwatch/pinwatch"].Spec.Raw, &monitor))
	require.NoError(t, yaml.Unmarshal(objects["Service pinwatch/pinwatch"].Spec.Raw, &service))
	require.NoError(t, yaml.Unmarshal(objects["Deployment pinwatch/pinwatch"].Spec.Raw, &daemon))
	selects := func(selector, set map[string]string) bool {
		return labels.SelectorFromSet(selector).Matches(labels.Set(set))
	}
	assert.True(t, selects(monitor.Selector.MatchLabels, objects["Service pinwatch/pinwatch"].Metadata.Labels))
	assert.True(t, selects(service.Selector, daemon.Template.Labels))
	assert.Equal(t, service.Ports[0].Name, monitor.Endpoints[0].Port)
	port := daemon.Template.Spec.Containers[0].Ports[0]
	assert.Equal(t, port.Name, service.Ports[0].TargetPort.StrVal)
	assert.Contains(t, objects["ConfigMap pinwatch/pinwatch"].Data["config.yaml"], fmt.Sprintf("listen: :%d", port.ContainerPort))
}

func TestNothingShippedLinksToARunbookUntilOneIsNamed(t *testing.T) {
	t.Parallel()
	const monitoring = "prometheusRule: {enabled: true}\ndashboard: {enabled: true}\n"
	for _, shipped := range []string{helmTemplate(t, monitoring).Stdout, deployFile(t, "helm/pinwatch/Chart.yaml")} {
		require.NotEmpty(t, shipped)
		assert.NotRegexp(t, "https?://|runbook_url", shipped)
	}

	const runbook = "https://wiki.example.com/pinwatch?page=1&view=all"
	var spec struct {
		Groups []struct {
			Rules []struct{ Annotations map[string]string }
		}
	}
	require.NoError(t, yaml.Unmarshal(renderChart(t, monitoring+"config: {runbookURL: '"+runbook+"'}")["PrometheusRule pinwatch/pinwatch"].Spec.Raw, &spec))
	require.NotEmpty(t, spec.Groups)
	sections := strings.ToLower(deployFile(t, "../docs/runbook.md"))
	for _, group := range spec.Groups {
		for _, rule := range group.Rules {
			page, section, _ := strings.Cut(rule.Annotations["runbook_url"], "#")
			assert.Equal(t, runbook, page)
			assert.Contains(t, sections, "\n## "+section+"\n")
		}
	}
}

func TestHelmTemplateRendersNoHookButARealInstallHasOne(t *testing.T) {
	t.Parallel()
	for _, flags := range [][]string{nil, {"--is-upgrade"}} {
		for _, values := range []string{"{}", observeValues} {
			result := helmTemplate(t, values, flags...)
			require.Zero(t, result.Code, result)
			assert.NotRegexp(t, "kind: Job|helm.sh/hook", result.Stdout)
		}
	}

	// The namespace does not exist when this install is rendered.
	f := harness.New(t)
	namespace := f.Namespace + "-new"
	helm := func(args ...string) string {
		result := f.Cluster.Run(t, "helm", append(args, "--namespace", namespace)...)
		require.Zero(t, result.Code, result)
		return result.Stdout
	}
	helm("install", "another-name", harness.Chart(t), "--create-namespace", "--set", "image.repository=example.com/pinwatch,config.kubernetes.namespaces={"+f.Namespace+"}")
	job := chartObjects(t, helm("get", "hooks", "another-name"))["Job "+namespace+"/pinwatch-pre-delete"]
	assert.Equal(t, "pre-delete", job.Metadata.Annotations["helm.sh/hook"])
	var hook struct{ Template corev1.PodTemplateSpec }
	require.NoError(t, yaml.Unmarshal(job.Spec.Raw, &hook))
	service, err := f.Cluster.Client.CoreV1().Services(namespace).Get(harness.Context(), "pinwatch", metav1.GetOptions{})
	require.NoError(t, err)
	assert.False(t, labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(hook.Template.Labels)), "the hook's pod serves no metrics")
}

func TestPlainManifestsAreTheChartsRenderingAndApply(t *testing.T) {
	t.Parallel()
	committed := chartObjects(t, deployFile(t, "manifests/pinwatch.yaml"))
	assert.Equal(t, renderChart(t, deployFile(t, "manifests/values.yaml")), committed, "run make generate")
	assert.NotContains(t, fmt.Sprint(slices.Collect(maps.Keys(committed))), "Job", "a hook would run at once")

	f := harness.New(t, harness.WithStateNamespace("pinwatch"))
	result := f.Cluster.Run(t, "kubectl", "apply", "--dry-run=server", "--kustomize", filepath.Join(harness.Root(t), "deploy", "manifests"))
	require.Zero(t, result.Code, result)
	assert.Equal(t, len(committed), strings.Count(result.Stdout, "created"))
}
