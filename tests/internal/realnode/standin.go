//go:build e2e && linux

package realnode

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const buildIDLabel = "temporal.io/build-id"

// resync is how often the controller reads Temporal when no rollout is under way.
const resync = 10 * time.Second

// workerDeployment is the part of that kind that the team's chart uses.
type workerDeployment struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas      *int32 `json:"replicas"`
		WorkerOptions struct {
			ConnectionRef     corev1.LocalObjectReference `json:"connectionRef"`
			TemporalNamespace string                      `json:"temporalNamespace"`
		} `json:"workerOptions"`
		Rollout  rollout                `json:"rollout"`
		Template corev1.PodTemplateSpec `json:"template"`
	} `json:"spec"`
	Status rolloutStatus `json:"status"`
}

type connection struct {
	Spec struct {
		HostPort        string                    `json:"hostPort"`
		APIKeySecretRef *corev1.SecretKeySelector `json:"apiKeySecretRef"`
		TLS             struct {
			ServerName string `json:"serverName"`
		} `json:"tls"`
	} `json:"spec"`
}

// standIn is the half of the worker controller that harness.Controller lacks: it gives a live
// WorkerDeployment a Deployment for each build, and rolls that out. It never retires an old one.
type standIn struct {
	f *harness.Fixture
	// lastError keeps one failure from filling the test's log.
	lastError string
	described time.Time
}

func runStandIn(t harness.T, f *harness.Fixture, deletion harness.Deletion) {
	f.RunController(deletion)
	s := &standIn{f: f}
	repeat(t, time.Second, func() {
		ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
		defer cancel()
		if err := s.reconcile(ctx); err != nil && err.Error() != s.lastError {
			s.lastError = err.Error()
			t.Logf("the stand-in controller will try again: %v", err)
		}
	})
}

func (s *standIn) objects(kind harness.Kind) dynamic.ResourceInterface {
	return s.f.Cluster.Dynamic.Resource(kind.GVR).Namespace(s.f.Namespace)
}

func get[V any](ctx context.Context, objects dynamic.ResourceInterface, name string) (*V, error) {
	u, err := objects.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	value := new(V)
	return value, runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, value)
}

func (s *standIn) reconcile(ctx context.Context) error {
	w, err := get[workerDeployment](ctx, s.objects(harness.WorkerDeploymentKind), Release)
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	if w.DeletionTimestamp != nil || !slices.Contains(w.Finalizers, harness.ControllerFinalizer) {
		return nil
	}
	c, err := get[connection](ctx, s.objects(harness.ConnectionKind), w.Spec.WorkerOptions.ConnectionRef.Name)
	if err != nil {
		return err
	}
	wanted, err := child(w, c)
	if err != nil {
		return err
	}
	deployments := s.f.Cluster.Client.AppsV1().Deployments(w.Namespace)
	d, err := deployments.Get(ctx, wanted.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		d, err = deployments.Create(ctx, wanted, metav1.CreateOptions{})
	}
	if err != nil {
		return err
	}
	if !metav1.IsControlledBy(d, w) {
		return fmt.Errorf("the Deployment %s has another owner", d.Name)
	}
	settled := w.Status.CurrentVersion.BuildID == d.Labels[buildIDLabel]
	if settled && time.Since(s.described) < resync {
		return nil
	}
	s.described = time.Now()
	status, err := rollOut(ctx, s.f.Temporal, w, d)
	if status == (rolloutStatus{}) || status == w.Status {
		return err
	}
	return errors.Join(err, s.writeStatus(ctx, w, status))
}

func (s *standIn) writeStatus(ctx context.Context, w *workerDeployment, status rolloutStatus) error {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value"`
	}
	patch, err := json.Marshal([]operation{{"test", "/metadata/uid", w.UID}, {"add", "/status", status}})
	if err != nil {
		return err
	}
	_, err = s.objects(harness.WorkerDeploymentKind).Patch(ctx, w.Name, types.JSONPatchType, patch, metav1.PatchOptions{}, "status")
	return err
}

// child returns the Deployment of the template's build, whose ID is the image's tag and a hash of the template.
func child(w *workerDeployment, c *connection) (*appsv1.Deployment, error) {
	template := w.Spec.Template.DeepCopy()
	encoded, err := json.Marshal(template)
	if err != nil {
		return nil, err
	}
	image, hash := template.Spec.Containers[0].Image, sha256.Sum256(encoded)
	buildID := fmt.Sprintf("%s-%x", image[strings.LastIndex(image, ":")+1:], hash[:2])

	selector := map[string]string{"temporal.io/deployment-name": w.Name, buildIDLabel: buildID}
	maps.Copy(template.Labels, selector)
	env := []corev1.EnvVar{
		{Name: "TEMPORAL_ADDRESS", Value: c.Spec.HostPort},
		{Name: "TEMPORAL_NAMESPACE", Value: w.Spec.WorkerOptions.TemporalNamespace},
		{Name: "TEMPORAL_DEPLOYMENT_NAME", Value: w.Namespace + "/" + w.Name},
		{Name: "TEMPORAL_WORKER_BUILD_ID", Value: buildID},
	}
	if c.Spec.TLS.ServerName != "" {
		env = append(env, corev1.EnvVar{Name: "TEMPORAL_TLS_SERVER_NAME", Value: c.Spec.TLS.ServerName})
	}
	if c.Spec.APIKeySecretRef != nil {
		env = append(env, corev1.EnvVar{Name: "TEMPORAL_API_KEY", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: c.Spec.APIKeySecretRef}})
	}
	for i := range template.Spec.Containers {
		template.Spec.Containers[i].Env = append(template.Spec.Containers[i].Env, env...)
	}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{
			Name: w.Name + "-" + buildID, Labels: selector,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(w, w.GroupVersionKind())},
		},
		Spec: appsv1.DeploymentSpec{Replicas: w.Spec.Replicas, Selector: &metav1.LabelSelector{MatchLabels: selector}, Template: *template},
	}, nil
}
