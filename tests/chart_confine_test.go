package tests

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

var dryRun = []string{metav1.DryRunAll}

// chartAccount tries writes as a release's ServiceAccount. All are dry runs.
type chartAccount struct {
	typed   kubernetes.Interface
	dynamic dynamic.Interface
}

func accountOf(release *harness.Release) chartAccount {
	config := release.RESTConfig()
	return chartAccount{kubernetes.NewForConfigOrDie(config), dynamic.NewForConfigOrDie(config)}
}

func (a chartAccount) patch(o harness.Object, patch string, subresource ...string) error {
	_, err := a.dynamic.Resource(o.Kind.GVR).Namespace(o.Namespace).
		Patch(harness.Context(), o.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{DryRun: dryRun}, subresource...)
	return err
}

func (a chartAccount) delete(o harness.Object) error {
	return a.dynamic.Resource(o.Kind.GVR).Namespace(o.Namespace).Delete(harness.Context(), o.Name, metav1.DeleteOptions{DryRun: dryRun})
}

func (a chartAccount) createSecret(meta metav1.ObjectMeta, kind corev1.SecretType) error {
	meta.Annotations = map[string]string{corev1.ServiceAccountNameKey: "default"}
	_, err := a.typed.CoreV1().Secrets(meta.Namespace).Create(harness.Context(), &corev1.Secret{ObjectMeta: meta, Type: kind}, metav1.CreateOptions{DryRun: dryRun})
	return err
}

func (a chartAccount) createDeployment(meta metav1.ObjectMeta) error {
	_, err := a.typed.AppsV1().Deployments(meta.Namespace).Create(harness.Context(), plainDeployment(meta), metav1.CreateOptions{DryRun: dryRun})
	return err
}

func (a chartAccount) scale(namespace, name string) error {
	scale := &autoscalingv1.Scale{ObjectMeta: metav1.ObjectMeta{Name: name}}
	_, err := a.typed.AppsV1().Deployments(namespace).UpdateScale(harness.Context(), name, scale, metav1.UpdateOptions{DryRun: dryRun})
	return err
}

func plainDeployment(meta metav1.ObjectMeta) *appsv1.Deployment {
	selector := map[string]string{"app": meta.Name}
	return &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: selector},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: selector},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "example.com/app"}}},
		},
	}}
}

// assertRefusedByPolicy tells the policy's refusal from RBAC's, and from a fault in the policy.
func assertRefusedByPolicy(t *testing.T, f *harness.Fixture, writes map[string]error) {
	t.Helper()
	for name, err := range writes {
		if assert.Error(t, err, name) {
			assert.Regexp(t, `ValidatingAdmissionPolicy 'confine\.`+f.StateNamespace+`\.pinwatch\.dev' .* denied request: pinwatch `, err.Error(), name)
		}
	}
}

func TestChartsAccountCanChangeNoWorkerAndTouchOnlyWhatIsItsOwn(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	connection := f.CreateConnection(harness.ConnectionSpec{})
	twd := f.CreateTWD(harness.TWDSpec{Finalizers: []string{harness.ControllerFinalizer}, Annotations: map[string]string{"pinwatch.dev/teardown": "skip"}}).Object
	wd := f.CreateTWD(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Name: "newer"}).Object
	going := f.CreateTWD(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Name: "going", Finalizers: []string{harness.ControllerFinalizer, otherFinalizer}}).Object
	going.Delete()
	shared := f.CreateConnection(harness.ConnectionSpec{Kind: harness.ClusterConnectionKind})
	refs := f.CreatePodRefs("crawler")
	createStateSecret(t, f, "slack", "token", "secret")
	in := func(namespace, name string, labels map[string]string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels}
	}
	_, err := f.Cluster.Client.AppsV1().Deployments(f.Namespace).Create(harness.Context(), plainDeployment(in(f.Namespace, "users-lifeboat", nil)), metav1.CreateOptions{})
	require.NoError(t, err)
	boat := map[string]string{lifeboatLabel: "0123456789"}
	_, err = f.Cluster.Client.AppsV1().Deployments(f.Namespace).Create(harness.Context(), plainDeployment(in(f.Namespace, "own-lifeboat", boat)), metav1.CreateOptions{})
	require.NoError(t, err)
	const values = "{config: {lifeboat: {enabled: true}}, guard: {enabled: true}}"
	release := f.InstallChart(values)
	a := accountOf(release)

	// The policy also holds where someone has granted more than the chart does.
	rbac, name := f.Cluster.Client.RbacV1(), "wide-"+f.StateNamespace
	_, err = rbac.ClusterRoles().Create(harness.Context(), &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{"temporal.io"}, Resources: []string{"*"}, Verbs: []string{"patch", "delete"}},
		{APIGroups: []string{"apps"}, Resources: []string{"deployments"}, Verbs: []string{"create"}},
	}}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = rbac.ClusterRoleBindings().Create(harness.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: name},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: f.StateNamespace, Name: "pinwatch"}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	harness.Retry(t, "the wider rights", func() error { return a.createDeployment(in("default", "crawler-lifeboat", boat)) })

	const image, address = `{"spec":{"template":{"spec":{"containers":[{"name":"worker","image":"example.com/other"}]}}}}`, `{"spec":{"hostPort":"other.example:7233"}}`
	assertRefusedByPolicy(t, f, map[string]error{
		"a worker's image":               a.patch(twd, image),
		"a WorkerDeployment's image":     a.patch(wd, image),
		"a Connection's address":         a.patch(connection, address),
		"a ClusterConnection's address":  a.patch(shared, address),
		"a status":                       a.patch(twd, `{"status":{"targetVersion":{"buildID":"v9","status":"Current"}}}`, "status"),
		"a label":                        a.patch(twd, `{"metadata":{"labels":{"temporal.io/migrated-to-wd":"true"}}}`),
		"an owner":                       a.patch(twd, `{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Secret","name":"gone","uid":"1"}]}}`),
		"the controller's finalizer":     a.patch(twd, `{"metadata":{"finalizers":[]}}`),
		"another's finalizer":            a.patch(going, `{"metadata":{"finalizers":[]}}`),
		"adding the controller's":        a.patch(wd, fmt.Sprintf(`{"metadata":{"finalizers":[%q]}}`, harness.ControllerFinalizer)),
		"editing a user's Deployment":    a.patch(f.Object(harness.DeploymentKind, "users-lifeboat"), `{"spec":{"template":{"metadata":{"annotations":{"a":"b"}}}}}`),
		"a lifeboat's image":             a.patch(f.Object(harness.DeploymentKind, "own-lifeboat"), image),
		"another's annotation":           a.patch(twd, `{"metadata":{"annotations":{"meta.helm.sh/release-name":"other"}}}`),
		"the user's opt-out":             a.patch(twd, `{"metadata":{"annotations":{"pinwatch.dev/teardown":null}}}`),
		"deleting a worker":              a.delete(twd),
		"deleting a user's Secret":       a.delete(f.Object(harness.SecretKind, refs.Secret)),
		"deleting a user's ConfigMap":    a.delete(f.Object(harness.ConfigMapKind, refs.ConfigMap)),
		"deleting a user's account":      a.delete(f.Object(harness.ServiceAccountKind, refs.ServiceAccount)),
		"deleting a user's Deployment":   a.delete(f.Object(harness.DeploymentKind, "users-lifeboat")),
		"scaling a user's Deployment":    a.scale(f.Namespace, "users-lifeboat"),
		"labelling a user's account":     a.patch(f.Object(harness.ServiceAccountKind, refs.ServiceAccount), `{"metadata":{"labels":{"pinwatch.dev/lifeboat":"x"}}}`),
		"a Deployment with no label":     a.createDeployment(in(f.Namespace, "crawler-lifeboat", nil)),
		"a Deployment in kube-system":    a.createDeployment(in("kube-system", "crawler-lifeboat", boat)),
		"a Secret under a user's name":   a.createSecret(in(f.Namespace, "database", boat), ""),
		"a token":                        a.createSecret(in(f.Namespace, "a-lifeboat-0123456789", boat), corev1.SecretTypeServiceAccountToken),
		"a token among its records":      a.createSecret(in(f.StateNamespace, "pinwatch-a", map[string]string{"pinwatch.dev/record": "a"}), corev1.SecretTypeServiceAccountToken),
		"deleting its own configuration": a.delete(f.Cluster.Object(t, harness.ConfigMapKind, f.StateNamespace, "pinwatch")),
		"deleting its own Slack token":   a.delete(f.Cluster.Object(t, harness.SecretKind, f.StateNamespace, "slack")),
	})
	assert.NoError(t, a.patch(twd, fmt.Sprintf(`{"metadata":{"finalizers":[%q,%q]}}`, harness.ControllerFinalizer, harness.CleanupFinalizer)))
	assert.NoError(t, a.patch(wd, `{"metadata":{"annotations":{"pinwatch.dev/open-pinned-runs":"2"}}}`))
	assert.NoError(t, a.createSecret(in(f.Namespace, "a-lifeboat-0123456789", boat), ""))
	assert.NoError(t, a.createDeployment(in(f.Namespace, "crawler-lifeboat-0123456789", boat)))
	takeover := `{"metadata":{"finalizers":["example.com/other"]}}`
	assert.NoError(t, a.patch(going, takeover))
	release.Upgrade(values, "config: {lifeboat: {automatic: false}}")
	harness.Eventually(t, "the policy to refuse a takeover", func() bool { return a.patch(going, takeover) != nil })

	// A second installation has a policy of its own, which this one's opt-out leaves alone.
	second := harness.New(t, harness.WithTemporal(f.Temporal))
	theirs := second.CreateConnection(harness.ConnectionSpec{})
	b := accountOf(second.InstallChart())
	release.Upgrade(values, "rbac: {confine: false}")
	assert.NoError(t, a.patch(connection, address))
	assertRefusedByPolicy(t, second, map[string]error{"the second's": b.patch(theirs, address)})
}

func TestChartHasThePolicyWhereverTheClusterHasItsAPI(t *testing.T) {
	t.Parallel()
	const policy, group = "ValidatingAdmissionPolicy /confine.pinwatch.pinwatch.dev", "admissionregistration.k8s.io/v1/"
	assert.Contains(t, chartObjects(t, deployFile(t, "manifests/pinwatch.yaml")), policy)
	assert.Contains(t, renderChart(t, "rbac: {confine: }"), policy)
	assert.Contains(t, renderChart(t, "{}", "--kube-version", "v1.30.2-eks-1552ad0"), policy)
	assert.NotContains(t, renderChart(t, "{}", "--kube-version", "1.29.9"), policy)
	assert.NotContains(t, renderChart(t, "{}", "--api-versions", group+"ValidatingWebhookConfiguration"), policy, "the API is turned off")
}
