package tests

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func keptTemplates(t *testing.T, f *harness.Fixture) []corev1.Secret {
	t.Helper()
	list, err := f.Cluster.Client.CoreV1().Secrets(f.StateNamespace).List(harness.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	return list.Items
}

func waitTemplates(t *testing.T, f *harness.Fixture, want int) {
	t.Helper()
	harness.Eventually(t, "the kept pod templates", func() bool { return len(keptTemplates(t, f)) == want })
}

func revive(f *harness.Fixture, v harness.Version, flags ...string) harness.Result {
	return f.Pinwatch(slices.Concat([]string{"rescue", "revive"}, v.Flags(), flags)...)
}

func revived(t *testing.T, f *harness.Fixture, v harness.Version, flags ...string) (d appsv1.Deployment, stderr string) {
	t.Helper()
	result := revive(f, v, append(flags, "-o", "json")...)
	require.Equal(t, 0, result.Code, result)
	result.JSON(t, &d)
	return d, result.Stderr
}

func editPod(edit func(pod *corev1.PodSpec, worker *corev1.Container)) func(*appsv1.Deployment) {
	return func(d *appsv1.Deployment) { edit(&d.Spec.Template.Spec, &d.Spec.Template.Spec.Containers[0]) }
}

func TestRevivedWorkerCompletesStrandedRunsAndTheTemplateThenGoes(t *testing.T) {
	t.Parallel()
	const password = "literal-database-password"
	f := harness.New(t)
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
	f.CreateConnection(harness.ConnectionSpec{Address: proxy.Address})
	twd := f.CreateTWD(harness.TWDSpec{})
	v := twd.Version("v1")
	twd.CreateChild(harness.ChildSpec{BuildID: "v1", Edit: editPod(func(_ *corev1.PodSpec, worker *corev1.Container) {
		worker.Env = append(worker.Env, corev1.EnvVar{Name: "PASSWORD", Value: password})
	})})
	f.RunPods()
	d := f.StartDaemon("teardown: {retryInterval: 200ms}")

	// This worker takes no activity, and the pod's is stopped, so one run is left waiting for its activity.
	worker := f.Temporal.StartCurrent(v)
	worker.Stop()
	worker = f.Temporal.StartWorker(harness.WorkerSpec{Version: v, NoActivities: true})
	runs := f.Temporal.StartPinned(v, 3)
	onTask, onActivity, onSignal := runs[0], runs[1], runs[2]
	twd.WaitHeld()
	waitTemplates(t, f, 1)
	twd.Child("v1").Patch(`{"spec": {"replicas": 0}}`)
	worker.Stop()
	f.Temporal.WaitNoPollers(v)
	worker = f.Temporal.StartWorker(harness.WorkerSpec{Version: v, NoActivities: true})
	f.Temporal.Signal(harness.RunActivity, onActivity)
	harness.Eventually(t, "a pending activity", func() bool { return len(f.Temporal.Describe(onActivity).GetPendingActivities()) == 1 })
	worker.Stop()

	twd.Uninstall()
	d.WaitEvent("TeardownSkipped", "reason", "ActivitiesPending")
	f.Temporal.DeleteVersion(v, true) // As the worker controller would.
	f.Temporal.Signal(harness.Finish, onTask, onActivity)
	require.NotNil(t, f.Temporal.Describe(onTask).GetPendingWorkflowTask())
	require.Len(t, f.Temporal.Describe(onActivity).GetPendingActivities(), 1)
	require.Nil(t, f.Temporal.Describe(onSignal).GetPendingWorkflowTask())

	// A restarted daemon counts the runs again, and keeps the template.
	d.Kill()
	proxy.Reset()
	resumeScan := proxy.Hang(harness.Method("ListWorkerDeployments", "ListWorkflowExecutions")) // So that the count is not the scan's.
	d.Start()
	proxy.WaitCalls(1, func(c harness.Call) bool {
		return c.Method == "CountWorkflowExecutions" && strings.Contains(c.Query(), v.String()) && c.Done
	})
	resumeScan()
	d.WaitScan(f.Temporal.Name)
	require.Len(t, keptTemplates(t, f), 1)

	// The command is the one that an alert gives.
	var scan struct {
		Findings []struct{ Commands []printedCommand }
	}
	harness.Pinwatch(t, "scan", "-o", "json", "--address", proxy.Address, "--namespace", f.Temporal.Name).JSON(t, &scan)
	require.Len(t, scan.Findings, 1)
	line, piped := strings.CutSuffix(commandWith(t, scan.Findings[0].Commands, "rescue revive"), " | kubectl apply -f -")
	require.True(t, piped, line)
	manifest := f.Pinwatch(strings.Fields(line)[1:]...)
	require.Equal(t, 0, manifest.Code, manifest)
	assert.Empty(t, manifest.Stderr)
	assert.Contains(t, manifest.Stdout, password)
	assert.NotContains(t, manifest.Stdout, "temporal.io/")
	assert.NotContains(t, manifest.Stdout, "ownerReferences")
	applied := f.Cluster.Run(t, "kubectl", "apply", "-f", harness.WriteFile(t, "revived.yaml", manifest.Stdout))
	require.Equal(t, 0, applied.Code, applied)

	assert.Equal(t, []string{"v1", "v1"}, f.Temporal.Await(onTask, onActivity))
	assert.Equal(t, []string{"v1"}, f.Temporal.Complete(onSignal))
	d.WaitEvent("StrandedExecutionsResolved")
	assert.Len(t, keptTemplates(t, f), 1, "the version exists again")

	f.Object(harness.DeploymentKind, "crawler-v1-revived").Delete()
	f.Temporal.ForceDeleteVersion(v)
	waitTemplates(t, f, 0)

	others, err := json.Marshal([]any{f.Ledger(), f.Events("")})
	require.NoError(t, err)
	assert.NotContains(t, d.Output()+string(others), password)
}

func TestReviveSetsTheVersionAndWarnsOfWhatIsGone(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	f.CreateConnection(harness.ConnectionSpec{})
	twd := f.CreateTWD(harness.TWDSpec{})
	f.SetAPIKeySecret("present", "key")
	named := func(name string) corev1.LocalObjectReference { return corev1.LocalObjectReference{Name: name} }
	twd.CreateChild(harness.ChildSpec{BuildID: "v1", Edit: editPod(func(pod *corev1.PodSpec, worker *corev1.Container) {
		pod.ServiceAccountName, pod.ImagePullSecrets = "workers", []corev1.LocalObjectReference{named("registry"), named("present")}
		pod.Volumes[0].VolumeSource = corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: named("settings")}}
		worker.EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: named("extras"), Optional: new(true)}}}
		worker.Env = []corev1.EnvVar{
			{Name: "KEY", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: named("database"), Key: "key"}}},
			{Name: "BUILD", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.labels['temporal.io/build-id']"}}},
		}
	})})
	d := f.StartDaemon()
	waitTemplates(t, f, 1)
	twd.Child("v1").Patch(`{"spec": {"template": {"metadata": {"labels": {"team": "search"}}}}}`)
	harness.Eventually(t, "the edited template", func() bool {
		return strings.Contains(string(keptTemplates(t, f)[0].Data["template.json"]), "search")
	})
	d.Stop()

	refused := revive(f, twd.Version("v1"))
	assert.Equal(t, 1, refused.Code, refused)
	assert.Empty(t, refused.Stdout)
	manifest, stderr := revived(t, f, twd.Version("v1"), "--replicas", "3", "--strict=false")
	assert.EqualValues(t, 3, *manifest.Spec.Replicas)
	assert.ElementsMatch(t, []string{"team", "pinwatch.dev/revived"}, slices.Collect(maps.Keys(manifest.Spec.Template.Labels)))
	assert.Equal(t, []corev1.EnvVar{
		{Name: "BUILD", Value: "v1"}, {Name: "TEMPORAL_DEPLOYMENT_NAME", Value: twd.Deployment}, {Name: "TEMPORAL_WORKER_BUILD_ID", Value: "v1"},
	}, manifest.Spec.Template.Spec.Containers[0].Env[1:])
	gone := []string{"ConfigMap ?/settings", "Secret ?/database", "Secret ?/registry", "ServiceAccount ?/workers"}
	for _, object := range gone {
		assert.Contains(t, stderr, strings.Replace(object, "?", f.Namespace, 1)+" is gone")
	}
	assert.Equal(t, len(gone), strings.Count(stderr, "\n"), stderr)

	twd.RemoveFinalizer(harness.CleanupFinalizer)
	twd.Connection.RemoveFinalizer(harness.InUseFinalizer)
	f.NamespaceObject().Delete()
	f.NamespaceObject().WaitGone()
	_, stderr = revived(t, f, twd.Version("v1"), "--strict=false")
	assert.Contains(t, stderr, "the namespace "+f.Namespace+" is gone")
}

func TestRevivePrintsNothingWhileItsWorkersMayHangADeletion(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	f.CreateConnection(harness.ConnectionSpec{Kind: harness.ConnectionKind})
	wd := f.CreateTWD(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Finalizers: []string{harness.ControllerFinalizer}})
	wd.CreateChild(harness.ChildSpec{BuildID: "v1"})
	f.StartDaemon()
	waitTemplates(t, f, 1)
	v1, blind := wd.Version("v1"), harness.NewKubeProxy(t, f.Cluster)
	blind.Deny(harness.Resource("workerdeployments"))
	assertRefused := func(says string, flags ...string) {
		result := revive(f, v1, flags...)
		assert.Equal(t, 1, result.Code, result)
		assert.Empty(t, result.Stdout)
		assert.Contains(t, result.Stderr, says)
		_, stderr := revived(t, f, v1, append(flags, "--strict=false")...)
		assert.Contains(t, stderr, says)
	}

	revived(t, f, v1)
	assertRefused("could not check whether the deployment is being deleted", "--kubeconfig", blind.Kubeconfig)
	wd.Delete()
	assertRefused("would hang the deletion")
	assertRefused("would hang the deletion", "--strict")
}

func TestOneTenantCannotSupplyAnothersTemplate(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	other := harness.New(t, harness.WithTemporal(f.Temporal), harness.WithStateNamespace(f.StateNamespace))
	f.CreateConnection(harness.ConnectionSpec{})
	other.CreateConnection(harness.ConnectionSpec{})
	twd := f.CreateTWD(harness.TWDSpec{})
	twd.CreateChild(harness.ChildSpec{BuildID: "v1"})
	f.StartDaemon("kubernetes: {namespaces: [" + f.Namespace + ", " + other.Namespace + "]}")
	waitTemplates(t, f, 1)

	copycat := other.CreateTWD(harness.TWDSpec{})
	for _, build := range []string{"v1", "v2"} {
		copycat.CreateChild(harness.ChildSpec{BuildID: build, Edit: editPod(func(_ *corev1.PodSpec, worker *corev1.Container) {
			worker.Image = "registry.example.com/other"
			worker.Env = append(worker.Env, corev1.EnvVar{Name: "TEMPORAL_DEPLOYMENT_NAME", Value: twd.Deployment})
		})})
	}
	waitTemplates(t, f, 3)

	manifest, _ := revived(t, f, twd.Version("v1"))
	assert.Equal(t, f.Namespace, manifest.Namespace)
	assert.Equal(t, "registry.example.com/shop/worker:v1", manifest.Spec.Template.Spec.Containers[0].Image)

	refused := revive(f, twd.Version("v2"))
	assert.Equal(t, 1, refused.Code, refused)
	assert.Empty(t, refused.Stdout)
	assert.Contains(t, refused.Stderr, "--k8s-namespace "+other.Namespace)
	manifest, _ = revived(t, f, twd.Version("v2"), "--k8s-namespace", other.Namespace)
	assert.Equal(t, other.Namespace, manifest.Namespace)
}

func TestReviveChoosesByAddressAndNamespace(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	// A version that cannot be checked is not gone, so the first template stays.
	down := harness.FreeAddress(t)
	connection := f.CreateConnection(harness.ConnectionSpec{Address: down})
	twd := f.CreateTWD(harness.TWDSpec{})
	twd.CreateChild(harness.ChildSpec{BuildID: "v1"})
	d := f.StartDaemon("teardown: {retryInterval: 100ms}")
	waitTemplates(t, f, 1)
	_, stderr := revived(t, f, twd.Version("v1"), "--address", f.Temporal.Address)
	assert.Contains(t, stderr, "reached Temporal at "+down)

	connection.Patch(`{"spec": {"hostPort": "` + f.Temporal.Address + `"}}`)
	waitTemplates(t, f, 2)
	d.WaitScan(f.Temporal.Name)
	ambiguous := revive(f, twd.Version("v1"))
	assert.Equal(t, 1, ambiguous.Code, ambiguous)
	assert.Contains(t, ambiguous.Stderr, "--address "+down)
	assert.Contains(t, ambiguous.Stderr, "--address "+f.Temporal.Address)

	_, stderr = revived(t, f, twd.Version("v1"), f.Temporal.Flags()...)
	assert.Empty(t, stderr)
	assert.Equal(t, 1, revive(f, twd.Version("v1"), "--namespace", "another").Code)
}

func TestTemplateOfANewerFormatIsLeftAsItIs(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	f.CreateConnection(harness.ConnectionSpec{})
	twd := f.CreateTWD(harness.TWDSpec{})
	twd.CreateChild(harness.ChildSpec{BuildID: "v1"})
	d := f.StartDaemon()
	waitTemplates(t, f, 1)
	d.Stop()
	f.Cluster.Object(t, harness.SecretKind, f.StateNamespace, keptTemplates(t, f)[0].Name).Patch(`{"stringData": {"format": "2"}}`)
	before := keptTemplates(t, f)

	d.Start()
	assert.Contains(t, d.WaitRecord("msg", "a kept pod template cannot be read, and is left as it is").Str("error"), "upgrade pinwatch")
	twd.CreateChild(harness.ChildSpec{BuildID: "v2"})
	waitTemplates(t, f, 2)
	assert.Contains(t, keptTemplates(t, f), before[0])
	result := revive(f, twd.Version("v1"))
	assert.Equal(t, 1, result.Code, result)
	assert.Contains(t, result.Stderr, "upgrade pinwatch")
}

func TestKeepingTemplatesCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	api := harness.NewKubeProxy(t, f.Cluster)
	f.CreateConnection(harness.ConnectionSpec{})
	twd := f.CreateTWD(harness.TWDSpec{})
	twd.CreateChild(harness.ChildSpec{BuildID: "v1"})
	d := f.StartDaemonWith(harness.DaemonSpec{Kubeconfig: api.Kubeconfig, Config: []string{"kubernetes: {keepPodTemplates: false}"}})
	twd.WaitHeld()
	d.WaitScan(f.Temporal.Name)

	assert.Empty(t, api.Calls(harness.Resource("secrets", "deployments")))
	result := revive(f, twd.Version("v1"))
	assert.Equal(t, 1, result.Code, result)
	assert.Contains(t, result.Stderr, "kubernetes.keepPodTemplates")
}
