package tests

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// The retry interval gives a lifeboat a minute to poll, and the test keeps it from polling for a while.
const helmLifeboatValues = "config: {lifeboat: {enabled: true, reinstallWindow: 0s}, teardown: {retryInterval: 2s}}"

// helmRig is a team's release, beside pinwatch's own with the lifeboat on.
type helmRig struct {
	*harness.Fixture
	t        *testing.T
	deletion harness.Deletion // empty for pinwatch's own teardown
	kubelet  *harness.Kubelet
	chart    *harness.WorkerChart
	twd      *harness.TWD
	account  harness.Object
	d        *harness.Daemon
}

func TestLifeboatCarriesPinnedRunsThroughHelmUninstallsAndInstalls(t *testing.T) {
	t.Parallel()
	subtests := together(t) // They are the longest of the quick tier, which would end by waiting for them alone.
	for name, c := range map[string]struct {
		deletion   harness.Deletion
		reinstalls []string
	}{
		"pinwatch":       {"", []string{"v1", "v2"}},
		"children kept":  {harness.ChildrenKept, []string{"v1"}},
		"children first": {harness.ChildrenFirst, []string{"v2"}},
	} {
		subtests.Go(name, func(t *testing.T) {
			r := newHelmRig(t, c.deletion)
			ns, v1 := r.Temporal, r.install("v1")
			onTask := ns.StartRun(harness.RunSpec{Version: v1})
			onActivity := ns.StartRun(harness.RunSpec{Version: v1, Steps: []harness.Step{harness.RunInterruptedActivity, harness.Finish}})
			onTimer := ns.StartRun(harness.RunSpec{Version: v1, Steps: []harness.Step{harness.SleepUntilNewWorker, harness.Finish}})
			longer := ns.StartPinned(v1, len(c.reinstalls))
			r.d.WaitMetric(3, "pinwatch_lifeboat_cached_objects")
			r.waitActivity(onActivity, enumspb.PENDING_ACTIVITY_STATE_STARTED)

			// The lifeboat cannot poll yet, so the TWD's going waits neither for it nor for the runs.
			unmute := r.kubelet.Mute(harness.OtherPod)
			r.uninstall()
			ns.Signal(harness.Finish, onTask)
			r.waitActivity(onActivity, enumspb.PENDING_ACTIVITY_STATE_SCHEDULED)
			harness.Eventually(t, "two runs to wait for a workflow task", func() bool {
				return ns.Describe(onTask).GetPendingWorkflowTask() != nil && ns.Describe(onTimer).GetPendingWorkflowTask() != nil
			})
			r.assertPodHasWhatTheReleaseGaveIt()
			unmute()
			assert.Equal(t, []string{"v1", "v1", "v1"}, ns.Await(onTask, onActivity, onTimer))
			r.d.WaitEvent("PinnedExecutionsAtRisk", "build_id", "v1")
			r.d.WaitEvent("TeardownSkipped", "reason", "Lifeboat")
			assert.Equal(t, c.deletion != "", len(r.d.Events("TeardownTakenOver")) == 1)

			for i, build := range c.reinstalls {
				r.reinstall(build)
				r.uninstall()
				r.waitLifeboatAlone()
				assert.Equal(t, []string{"v1"}, ns.Complete(longer[i]))
			}

			r.d.WaitEvent("LifeboatRetired", "reason", "Drained", "build_id", "v1")
			r.waitNothingLeft()
			for _, event := range []string{"LifeboatFailed", "PinnedExecutionsStranded", "TeardownStuck", "InstallLost"} {
				assert.Empty(t, r.d.Events(event))
			}
			assert.Empty(t, r.d.Events("LifeboatPrepared", "build_id", "v2"), "no run is pinned to it")
			assertNeverForbidden(t, r.d)
		})
	}
	subtests.Wait()
}

func newHelmRig(t *testing.T, deletion harness.Deletion) *helmRig {
	f, kind := harness.New(t, harness.WithWorkloads()), harness.TemporalWorkerDeploymentKind
	if deletion != "" {
		f.RunController(deletion)
		kind = harness.WorkerDeploymentKind
	}
	// The key goes with the release too, and pinwatch needs it for as long as the lifeboat runs.
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{APIKeys: []string{"helm-key"}})
	chart := f.WorkerChart(kind, proxy.Address, "helm-key")
	return &helmRig{
		Fixture: f, t: t, deletion: deletion, kubelet: f.RunKubelet(), chart: chart, twd: chart.TWD,
		account: f.Object(harness.ServiceAccountKind, chart.Refs.ServiceAccount),
		d:       f.InstallChart(helmLifeboatValues).StartPod(),
	}
}

func (r *helmRig) install(build string) harness.Version {
	r.t.Helper()
	r.chart.Install()
	if r.deletion == "" {
		r.twd.WaitHeld()
	} else {
		r.twd.WaitControlled()
	}
	v := r.twd.AddVersion(build)
	promoteAsController(r.t, r.Fixture, v)
	waitRemembered(r.t, r.Fixture, 1)
	return v
}

// reinstall installs beside a running lifeboat of v1, and checks that the release adopts its ServiceAccount.
func (r *helmRig) reinstall(build string) {
	t := r.t
	t.Helper()
	account, lifeboat := r.account.Get().GetUID(), r.kubelet.Pods(harness.OtherPod)
	require.Len(t, lifeboat, 1)

	v := r.install(build)

	assert.Equal(t, []string{build}, r.Temporal.Complete(r.Temporal.StartPinned(v, 1)...))
	if build == "v1" {
		r.d.WaitEvent("LifeboatRetired", "reason", "Superseded")
		harness.Eventually(t, "the lifeboat's objects to go", func() bool {
			return len(r.objects("pinwatch.dev/lifeboat")) == 0 && len(r.kubelet.Pods(harness.OtherPod)) == 0
		})
	} else {
		r.d.WaitScan(r.Temporal.Name)
		pods := r.kubelet.Pods(harness.OtherPod)
		require.Len(t, pods, 1)
		assert.Equal(t, lifeboat[0].UID, pods[0].UID, "the lifeboat runs on")
	}
	assert.Equal(t, account, r.account.Get().GetUID())
}

// uninstall returns once the release and its workers have gone.
func (r *helmRig) uninstall() {
	r.t.Helper()
	r.chart.Uninstall("--wait", "--timeout", harness.Timeout.String())
	assert.False(r.t, r.twd.Exists() || r.twd.Connection.Exists())
	harness.Eventually(r.t, "the release's Pods to go", func() bool { return len(r.kubelet.Pods(harness.ChildPod)) == 0 })
}

func (r *helmRig) waitActivity(run harness.Execution, state enumspb.PendingActivityState) {
	r.t.Helper()
	harness.Eventually(r.t, "an activity to be "+state.String(), func() bool {
		pending := r.Temporal.Describe(run).GetPendingActivities()
		return len(pending) == 1 && pending[0].GetState() == state
	})
}

func (r *helmRig) assertPodHasWhatTheReleaseGaveIt() {
	t := r.t
	t.Helper()
	start := r.kubelet.WaitStart(harness.OtherPod)
	assert.False(t, r.Object(harness.SecretKind, r.chart.Refs.Secret).Exists())
	assert.False(t, r.Object(harness.ConfigMapKind, r.chart.Refs.ConfigMap).Exists())
	assert.Equal(t, r.kubelet.WaitStart(harness.ChildPod).Env, start.Env)
	assert.Equal(t, harness.Password, start.Env[harness.PasswordVariable])
	assert.Equal(t, map[string]string{harness.SettingsFile: harness.Settings}, start.Files)
	assert.Equal(t, r.account.Name, start.ServiceAccount.Name)
	r.waitLifeboatAlone()
}

// waitLifeboatAlone waits for the lifeboat's one Pod, and for its ServiceAccount to be back in place of the release's.
func (r *helmRig) waitLifeboatAlone() {
	t := r.t
	t.Helper()
	harness.Eventually(t, "the lifeboat's Pod and ServiceAccount", func() bool {
		return len(r.kubelet.Pods(harness.OtherPod)) == 1 && r.account.Exists()
	})
	account := r.account.Get()
	assert.Equal(t, harness.CloudIdentity, account.GetAnnotations()[harness.IdentityAnnotation])
	assert.Contains(t, account.GetLabels(), "pinwatch.dev/lifeboat")
	assert.NotContains(t, account.GetAnnotations(), "argocd.argoproj.io/tracking-id")
	assert.NotContains(t, account.GetLabels(), "kustomize.toolkit.fluxcd.io/name")
	waitTeardownsClosed(t, r.Fixture)
}

// objects names what is in the team's namespace, of the kinds that a release or a lifeboat brings.
func (r *helmRig) objects(selector string) (names []string) {
	r.t.Helper()
	for _, kind := range []harness.Kind{
		harness.DeploymentKind, harness.PodKind, harness.SecretKind, harness.ConfigMapKind, harness.ServiceAccountKind, r.twd.Kind, r.twd.Connection.Kind,
	} {
		list, err := r.Cluster.Dynamic.Resource(kind.GVR).Namespace(r.Namespace).List(harness.Context(), metav1.ListOptions{LabelSelector: selector})
		require.NoError(r.t, err)
		for _, item := range list.Items {
			names = append(names, kind.Name+" "+item.GetName())
		}
	}
	return names
}

func (r *helmRig) waitNothingLeft() {
	r.t.Helper()
	harness.Retry(r.t, "everything to go", func() error {
		if left := append(r.objects(""), recordsOfKind(r.Fixture, "lifeboat")...); !slices.Equal(left, []string{"ServiceAccount default"}) {
			return fmt.Errorf("there are %q", left)
		}
		return nil
	})
	assert.Nil(r.t, r.Temporal.DescribeDeployment(r.twd.Deployment))
}
