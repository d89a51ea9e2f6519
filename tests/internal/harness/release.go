package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Chart returns the path of pinwatch's Helm chart.
func Chart(t T) string { return filepath.Join(Root(t), "deploy", "helm", "pinwatch") }

// Release is the chart, installed in a fixture's state namespace under the restricted Pod Security
// profile. It stands in for the kubelet: a pod is the binary, run with the pod's ServiceAccount,
// arguments and files, and under the chart's admission policy.
type Release struct {
	// Hooks holds the arguments of each hook Job that has run.
	Hooks [][]string

	f *Fixture
}

const releaseValues = `
image: {repository: example.com/pinwatch}
config:
  kubernetes: {namespaces: [%s]}
  detector: {schedule: "@every 2s"}
  teardown: {retryInterval: 500ms}
  temporal: {visibilityRPS: 50}
`

// InstallChart runs helm install, with YAML snippets of values over those that limit it to the fixture.
func (f *Fixture) InstallChart(values ...string) *Release {
	f.t.Helper()
	f.Cluster.Object(f.t, NamespaceKind, "", f.StateNamespace).Patch(`{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}`)
	r := &Release{f: f}
	r.apply("install", values)
	return r
}

// Upgrade runs helm upgrade, with values as for InstallChart.
func (r *Release) Upgrade(values ...string) { r.apply("upgrade", values) }

func (r *Release) apply(verb string, values []string) {
	r.f.t.Helper()
	args := []string{verb, "pinwatch", Chart(r.f.t)}
	for _, snippet := range slices.Concat([]string{fmt.Sprintf(releaseValues, r.f.Namespace)}, values) {
		args = append(args, "--values", WriteFile(r.f.t, "values.yaml", snippet))
	}
	r.Helm(args...)
	r.waitPolicy()
}

// waitPolicy waits until the API server enforces the confining policy if the release has one, or else until it does not.
func (r *Release) waitPolicy() {
	t, c, namespace := r.f.t, r.f.Cluster, r.f.StateNamespace
	t.Helper()
	_, err := c.Client.AdmissionregistrationV1().ValidatingAdmissionPolicies().Get(Context(), "confine."+namespace+".pinwatch.dev", metav1.GetOptions{})
	confined := !apierrors.IsNotFound(err)
	if confined {
		must(t, err, "get the policy")
	}
	maps := sure(kubernetes.NewForConfig(r.RESTConfig())).CoreV1().ConfigMaps(namespace)
	Eventually(t, "the policy to take effect", func() bool {
		_, err := maps.Create(Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "probe"}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if confined {
			return err != nil && strings.Contains(err.Error(), "ValidatingAdmissionPolicy")
		}
		return err == nil
	})
}

// RESTConfig returns the client configuration of the release's ServiceAccount.
func (r *Release) RESTConfig() *rest.Config {
	r.f.t.Helper()
	config := r.f.Cluster.RESTConfig()
	config.BearerToken = r.f.Cluster.ServiceAccountToken(r.f.t, r.f.StateNamespace, "pinwatch")
	return config
}

// Helm runs helm in the release's namespace, and any hook Job that it waits for. Both must succeed.
func (r *Release) Helm(args ...string) {
	t := r.f.t
	t.Helper()
	result := r.f.helmWithHooks(r.f.StateNamespace, args, func(spec corev1.PodSpec) Result {
		pod := r.exec(spec, spec.Containers[0].Args)
		require.Zero(t, pod.Code, pod)
		r.Hooks = append(r.Hooks, spec.Containers[0].Args)
		return pod
	})
	require.Zero(t, result.Code, result)
}

// Pod returns the pod spec of the release's Deployment.
func (r *Release) Pod() corev1.PodSpec {
	deployment, err := r.f.Cluster.Client.AppsV1().Deployments(r.f.StateNamespace).Get(Context(), "pinwatch", metav1.GetOptions{})
	must(r.f.t, err, "get the Deployment")
	return deployment.Spec.Template.Spec
}

// StartPod starts one replica. Only its listening address differs from the chart's configuration.
func (r *Release) StartPod() *Daemon {
	t, spec := r.f.t, r.Pod()
	t.Helper()
	args := spec.Containers[0].Args
	require.Equal(t, []string{"run", "--config"}, args[:len(args)-1])
	root, kubeconfig := r.admit(spec)
	config, err := os.ReadFile(filepath.Join(root, args[len(args)-1]))
	must(t, err, "read the pod's config")
	return r.f.StartDaemonWith(DaemonSpec{Config: []string{string(config), "listen: 127.0.0.1:0"}, Kubeconfig: kubeconfig})
}

// Exec is kubectl exec: it runs pinwatch with the files, the variables and the rights of a replica.
func (r *Release) Exec(args ...string) Result { return r.exec(r.Pod(), args) }

func (r *Release) exec(spec corev1.PodSpec, args []string) Result {
	root, kubeconfig := r.admit(spec)
	rooted := func(word string) string {
		if filepath.IsAbs(word) {
			return filepath.Join(root, word)
		}
		return word
	}
	command := Command{Env: []string{"KUBECONFIG=" + kubeconfig}}
	for _, arg := range args {
		command.Args = append(command.Args, rooted(arg))
	}
	for _, variable := range spec.Containers[0].Env {
		command.Env = append(command.Env, variable.Name+"="+rooted(variable.Value))
	}
	return command.Run(r.f.t)
}

// admit has the API server judge a pod, and writes its volumes below a new root folder.
func (r *Release) admit(spec corev1.PodSpec) (root, kubeconfig string) {
	t, c, namespace := r.f.t, r.f.Cluster, r.f.StateNamespace
	t.Helper()
	core := c.Client.CoreV1()
	r.f.admitPod(namespace, spec)
	root = TempDir(t)
	for _, mount := range spec.Containers[0].VolumeMounts {
		volume := spec.Volumes[slices.IndexFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		files := map[string]string{}
		if volume.ConfigMap != nil {
			stored, err := core.ConfigMaps(namespace).Get(Context(), volume.ConfigMap.Name, metav1.GetOptions{})
			must(t, err, "mount "+mount.MountPath)
			for name, content := range stored.Data {
				files[name] = strings.ReplaceAll(content, "File: /", "File: "+root+"/")
			}
		} else {
			stored, err := core.Secrets(namespace).Get(Context(), volume.Secret.SecretName, metav1.GetOptions{})
			must(t, err, "mount "+mount.MountPath)
			for _, item := range volume.Secret.Items {
				files[item.Path] = string(stored.Data[item.Key])
			}
		}
		must(t, os.MkdirAll(filepath.Join(root, mount.MountPath), 0o700), "mount "+mount.MountPath)
		for name, content := range files {
			must(t, os.WriteFile(filepath.Join(root, mount.MountPath, name), []byte(content), 0o600), "write "+name)
		}
	}
	return root, c.KubeconfigFor(t, c.ServiceAccountToken(t, namespace, spec.ServiceAccountName))
}
