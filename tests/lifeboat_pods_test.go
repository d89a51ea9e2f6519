package tests

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// requireLabel makes a policy that refuses the Deployments of a fixture's namespace which lack a label.
func requireLabel(t *testing.T, f *harness.Fixture, label string) {
	t.Helper()
	name := "labels-" + f.Namespace
	policy := harness.WriteFile(t, "policy.yaml", fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[2]s}}
    resourceRules: [{apiGroups: [apps], apiVersions: [v1], resources: [deployments], operations: [CREATE]}]
  validations: [{expression: "'%[3]s' in object.metadata.?labels.orValue({})", message: it needs the label %[3]s}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, name, f.Namespace, label))
	result := f.Cluster.Run(t, "kubectl", "apply", "--filename", policy)
	require.Zero(t, result.Code, result)
	harness.Eventually(t, "the policy to apply", func() bool {
		_, err := f.Cluster.Client.AppsV1().Deployments(f.Namespace).Create(harness.Context(), plainDeployment(metav1.ObjectMeta{Name: "probe"}), metav1.CreateOptions{DryRun: dryRun})
		return err != nil
	})
}

// waitStartKept waits until what some children's pods started with is stored beside their templates.
func (r *boatRig) waitStartKept(children int) {
	r.t.Helper()
	harness.Eventually(r.t, "what the pods started with to be kept", func() bool {
		kept, err := r.Cluster.Client.CoreV1().Secrets(r.StateNamespace).List(harness.Context(), metav1.ListOptions{})
		require.NoError(r.t, err)
		found := 0
		for _, secret := range kept.Items {
			found += min(1, len(secret.Data["start.json"]))
		}
		return found == children
	})
}

func secretVariable(name, secret, key string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{
		SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: secret}, Key: key},
	}}
}

func TestLifeboatsPodIsWhatTheBuildsOwnWas(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, harness.TWDSpec{EditChild: func(d *appsv1.Deployment) {
		d.Labels = map[string]string{"team": "shop", "argocd.argoproj.io/instance": "shop", "temporal.io/deployment-name": "crawler", "temporal.io/build-id": "v1"}
		build := &corev1.ObjectFieldSelector{FieldPath: "metadata.labels['temporal.io/build-id']"}
		childMounting(
			corev1.VolumeSource{AzureFile: &corev1.AzureFileVolumeSource{SecretName: "crawler", ShareName: "pages"}},
			corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{Items: []corev1.DownwardAPIVolumeFile{{Path: "build", FieldRef: build}}}},
		)(d)
		worker := &d.Spec.Template.Spec.Containers[0]
		worker.Image, worker.ImagePullPolicy = "registry.example.com/shop/worker:latest", corev1.PullAlways
		worker.Env = append(worker.Env, corev1.EnvVar{Name: harness.OwnQueueVariable, Value: "true"})
	}})
	requireLabel(t, r.Fixture, "team")
	r.start()
	r.waitStartKept(1)
	harness.Eventually(t, "the pod's own queue to be in the version", func() bool { return len(r.Temporal.DescribeVersion(r.v1).GetVersionTaskQueues()) == 3 })
	revived := r.Pinwatch(append([]string{"rescue", "revive"}, r.v1.Flags()...)...)
	assert.Contains(t, revived.Stdout, "worker:latest@"+harness.Digest)
	assert.Empty(t, revived.Stderr)

	r.uninstall()

	r.waitState("running")
	start := r.kubelet.WaitStart(harness.OtherPod)
	assert.Equal(t, "v1", start.Files["extra-1/build"])
	assert.Equal(t, "registry.example.com/shop/worker:latest@"+harness.Digest, start.Pod.Spec.Containers[0].Image)
	boat := r.boats()[0]
	assert.Equal(t, map[string]string{"team": "shop", lifeboatLabel: boat.Labels[lifeboatLabel]}, boat.Labels)
	assert.NotContains(t, r.d.WaitEvent("LifeboatLaunched").Str("detail"), "has changed")
	r.assertNo("LifeboatFailed")
}

func TestDoctorAndReviveNameWhatALifeboatCouldNotHave(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	twd := f.Deploy(harness.TWDSpec{})
	twd.CreateChild(harness.ChildSpec{BuildID: "unlabelled"})
	twd.CreateChild(harness.ChildSpec{BuildID: "vault", Edit: func(d *appsv1.Deployment) {
		d.Labels = map[string]string{"team": "shop", "temporal.io/deployment-name": "crawler", "temporal.io/build-id": "vault"}
		d.Spec.Template.Spec.Containers[0].Image = "registry.example.com/shop/worker:latest"
		childMounting(corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{
			Driver: "secrets-store.csi.k8s.io", VolumeAttributes: map[string]string{"secretProviderClass": "database"},
		}})(d)
	}})
	requireLabel(t, f, "team")
	f.StartDaemon(lifeboatOn)

	var lines string
	harness.Eventually(t, "the templates to be kept", func() bool {
		lines = doctorLines(t, 0, nil, "--kubeconfig", f.Cluster.Kubeconfig, "--config", f.ConfigFile(lifeboatOn))
		return !strings.Contains(lines, "no pod template")
	})

	assert.Regexp(t, "warning version "+twd.Deployment+":unlabelled: its lifeboat's Deployment would be refused: .*it needs the label team", lines)
	assert.Contains(t, lines, "warning version "+twd.Deployment+":vault: its pods need SecretProviderClass "+f.Namespace+"/database, which a lifeboat cannot copy")
	assert.Empty(t, createdIn(t, f))
	revived := f.Pinwatch(append([]string{"rescue", "revive"}, twd.Version("vault").Flags()...)...)
	assert.Equal(t, 1, revived.Code, revived)
	assert.Contains(t, revived.Stderr, "SecretProviderClass "+f.Namespace+"/database is gone")
	assert.Contains(t, revived.Stderr, "the tag of registry.example.com/shop/worker:latest may have moved")
}

func TestLifeboatOnARewrittenSecretSaysSoAndKeepsTheIncidentOpen(t *testing.T) {
	t.Parallel()
	slack := harness.NewSlack(t)
	r := newBoatRig(t, harness.TWDSpec{EditChild: func(d *appsv1.Deployment) {
		worker := &d.Spec.Template.Spec.Containers[0]
		worker.Env = append(worker.Env, secretVariable(harness.DefinitionVariable, "crawler", harness.PasswordKey))
	}})
	r.start(slack.Config())
	r.waitStartKept(1)
	r.SetSecret(r.refs.Secret, corev1.SecretTypeOpaque, map[string]string{harness.PasswordKey: harness.ChangedDefinition})

	r.twd.Uninstall()

	assert.Contains(t, r.d.WaitEvent("LifeboatLaunched").Str("detail"), "Secret crawler has changed since the build was rolled out")
	harness.Eventually(t, "the old pod to go", func() bool { return len(r.kubelet.Pods(harness.ChildPod)) == 0 })
	r.Temporal.Signal(harness.Nudge, r.runs...)
	r.waitFailed(slack, "ReplayFailing", "Secret crawler has changed")
}

func TestLifeboatWhoseImageCannotBePulledSaysSoLongBeforeItsStartTimeout(t *testing.T) {
	t.Parallel()
	r, slack := newBoatRig(t, workerDeployment), harness.NewSlack(t)
	r.start(slack.Config(), "teardown: {retryInterval: 1s}")
	r.kubelet.FailPulls(harness.OtherPod)

	r.uninstall()

	r.waitFailed(slack, "NotPolling", "its image registry.example.com/shop/worker:v1")
	assert.Contains(t, r.d.Events("LifeboatFailed")[0].Str("detail"), "no worker of it has started", "these are the words of the early report")
	r.kubelet.FailPulls(nil)
	r.waitState("running")
}

func TestLifeboatWaitsForANewAccountToBeSeenAndReplacesPodsWhoseAccountHasGone(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, harness.TWDSpec{})
	kube := r.startBehindProxy()
	r.uninstall()
	first := r.kubelet.WaitStart(harness.OtherPod)
	created := kube.Calls(harness.Method("create"), harness.Resource("serviceaccounts"))[0]
	scaled := kube.Calls(harness.Method("update"), harness.Resource("deployments"))[0]
	assert.GreaterOrEqual(t, scaled.Time.Sub(created.Time), 300*time.Millisecond)

	r.Object(harness.ServiceAccountKind, r.refs.ServiceAccount).Delete()

	harness.Eventually(t, "one pod, which has the new account", func() bool {
		starts, pods := r.kubelet.Starts(harness.OtherPod), r.kubelet.Pods(harness.OtherPod)
		last := starts[len(starts)-1]
		return len(pods) == 1 && pods[0].UID == last.Pod.UID && last.ServiceAccount.UID != first.ServiceAccount.UID
	})
	r.waitCounts(2)
	assert.Len(t, r.kubelet.Starts(harness.OtherPod), 2)
}

func TestOneAlertNamesWhatKeepsABuildsPodsFromStarting(t *testing.T) {
	t.Parallel()
	r, slack := newBoatRig(t, harness.TWDSpec{}), harness.NewSlack(t)
	r.d = r.StartDaemon(slack.Config(), "detector: {grace: 2s}")
	r.waitKept()
	r.Object(harness.ConfigMapKind, r.refs.ConfigMap).Delete()

	r.Object(harness.PodKind, r.kubelet.Pods(harness.ChildPod)[0].Name).Delete()
	r.Temporal.WaitNoPollers(r.v1)
	r.Temporal.Signal(harness.Nudge, r.runs...)

	r.Temporal.StartRun(harness.RunSpec{Queue: r.v1.Queue()})

	slack.WaitNotification("No new pod of the build can start: ConfigMap " + r.Namespace + "/crawler is gone")
	slack.WaitMessage("New work", "2 workflows stranded")
	assert.Len(t, slack.Posts(), 1, "one outage is one alert")

	r.kubelet.FailPulls(harness.AnyPod)
	r.CreateSettings(r.refs.ConfigMap)

	waiting := slack.WaitNotification("waits with ImagePullBackOff", "describe pods")
	(&onCall{t: t, f: r.Fixture}).run(waiting.Commands()[0])
}
