package tests

import (
	"fmt"
	"slices"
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

func TestConfigMapsThatWerePrunedMakeRoomForTheLiveOne(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, harness.TWDSpec{})
	r.Temporal.Complete(r.runs...)
	kube := r.startBehindProxy()
	configMaps, last := r.Cluster.Client.CoreV1().ConfigMaps(r.Namespace), ""
	for release := range 5 {
		name := fmt.Sprint("bundle-", release)
		_, err := configMaps.Create(harness.Context(), &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"bundle": strings.Repeat(name, 900<<10/len(name))},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		r.twd.CreateChild(harness.ChildSpec{BuildID: name, Edit: func(d *appsv1.Deployment) {
			childMounting(corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}})(d)
			if release < 4 {
				d.Spec.Replicas = new(int32)
			}
		}})
		kube.WaitCalls(1, func(c harness.Call) bool { return c.Name == name && c.Done })
		if last != "" {
			r.Object(harness.ConfigMapKind, last).Delete()
		}
		last = name
	}
	v := r.twd.Version(last)
	harness.Eventually(t, "the last build to be current", func() bool { return r.Temporal.TrySetCurrent(v, "") == nil })
	runs := r.Temporal.StartPinned(v, 1)
	reads := func(c harness.Call) bool { return c.Name == last && c.Done }
	kube.WaitCalls(kube.Count(reads)+2, reads)

	r.Object(harness.ConfigMapKind, last).Delete()
	r.uninstall()

	r.d.WaitEvent("LifeboatLaunched", "build_id", last)
	assert.Equal(t, []string{last}, r.Temporal.Complete(runs...))
}

func TestDaemonIsReadyOnlyOnceItHasWhatALifeboatNeedsAndReadsPinnedVersionsFirst(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, harness.TWDSpec{})
	r.start()
	r.d.Stop()
	const others = 400
	crowd := r.CreateTWD(harness.TWDSpec{Name: "crowd"})
	for child := range 20 {
		crowd.CreateChild(harness.ChildSpec{BuildID: fmt.Sprint("v", child), Edit: func(d *appsv1.Deployment) {
			d.Spec.Replicas = new(int32)
			for n := range others / 20 {
				worker := &d.Spec.Template.Spec.Containers[0]
				worker.Env = append(worker.Env, secretVariable(fmt.Sprint("KEY_", n), fmt.Sprint("other-", child, "-", n), "key"))
			}
		}})
	}
	kube := harness.NewKubeProxy(t, r.Cluster)
	r.d.Spec.Kubeconfig = kube.Kubeconfig
	keeping := harness.All(harness.Method("create"), harness.Resource("secrets"))
	slowly := kube.Before(keeping, func(harness.Call) { time.Sleep(300 * time.Millisecond) })

	r.d.Start()
	reads := kube.Calls(harness.Method("get"), harness.Resource("secrets"), func(c harness.Call) bool { return strings.Contains(c.Path, "/"+r.Namespace+"/") })
	assert.Len(t, kube.Calls(keeping, func(c harness.Call) bool { return c.Done }), 20, "the new pod templates are kept")
	slowly()
	r.uninstall()

	assert.Greater(t, len(reads), others)
	assert.Less(t, slices.IndexFunc(reads, func(c harness.Call) bool { return c.Name == r.refs.Secret }), others-20)
	assert.Equal(t, harness.Password, r.kubelet.WaitStart(harness.OtherPod).Env[harness.PasswordVariable])
}
