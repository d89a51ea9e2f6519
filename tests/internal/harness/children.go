package harness

import (
	"cmp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// The controller gives a worker the first four variables. The others stand for its own configuration.
const (
	envAddress        = "TEMPORAL_ADDRESS"
	envNamespace      = "TEMPORAL_NAMESPACE"
	envDeploymentName = "TEMPORAL_DEPLOYMENT_NAME"
	envBuildID        = "TEMPORAL_WORKER_BUILD_ID"
	envQueue          = "TASK_QUEUE"
	envActivityQueue  = "ACTIVITY_TASK_QUEUE"
)

// Variables that change what a pod's worker does.
const (
	// DefinitionVariable makes it incompatible if it holds ChangedDefinition, as with workflows that are defined by data.
	DefinitionVariable = "WORKFLOW_DEFINITION"
	ChangedDefinition  = "changed"
	// OwnQueueVariable, with any value, has it also poll a queue that is named after its pod.
	OwnQueueVariable = "POLL_OWN_QUEUE"
)

// ChildSpec describes the Deployment that the controller makes for one version.
type ChildSpec struct {
	BuildID       string
	Group         string // the worker group, if the TWD has any
	Queue         string // default: the group's, or else the version's
	ActivityQueue string // default: Queue
	Edit          func(*appsv1.Deployment)
}

// Child returns a handle on the child Deployment of a build.
func (w *TWD) Child(buildID string) Object { return w.GroupChild(buildID, "") }

// GroupChild returns a handle on the child Deployment of one worker group of a build.
func (w *TWD) GroupChild(buildID, group string) Object {
	return w.f.Object(DeploymentKind, w.Name+"-"+slug(group+"-"+buildID))
}

// GroupQueue returns the task queue of a worker group. The first group polls the version's own.
func (w *TWD) GroupQueue(group string) string {
	if slices.Index(w.groups, group) <= 0 {
		return QueueOf(w.Deployment)
	}
	return QueueOf(w.Deployment + "-" + group)
}

// CreateChild creates a Deployment that the TWD owns. It has a worker only once RunPods has been called.
func (w *TWD) CreateChild(s ChildSpec) Object {
	w.t.Helper()
	address := w.f.Temporal.Address
	if connection := w.Connection.lookUp(); connection != nil {
		address, _, _ = unstructured.NestedString(connection.Object, "spec", "hostPort")
	}
	queue := cmp.Or(s.Queue, w.GroupQueue(s.Group))
	labels := map[string]string{"temporal.io/deployment-name": w.Name, "temporal.io/build-id": slug(s.BuildID)}
	if s.Group != "" {
		labels["example.com/worker-group"] = s.Group
	}
	owner := w.Get()
	d := &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{
			Labels:          labels,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())},
		},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec: w.refs.addTo(podSpec(slug(s.BuildID), []corev1.EnvVar{
					{Name: envQueue, Value: queue},
					{Name: envActivityQueue, Value: cmp.Or(s.ActivityQueue, queue)},
					{Name: envAddress, Value: address},
					{Name: envNamespace, Value: w.temporalNamespace},
					{Name: envDeploymentName, Value: w.Deployment},
					{Name: envBuildID, Value: s.BuildID},
				})),
			},
		},
	}
	for _, edit := range []func(*appsv1.Deployment){w.editChild, s.Edit} {
		if edit != nil {
			edit(d)
		}
	}
	return w.GroupChild(s.BuildID, s.Group).create(d)
}

// slug makes a build ID fit for a name or a label.
func slug(buildID string) string { return strings.Trim(strings.ToLower(QueueOf(buildID)), "-") }

// podSpec is about as large as a real worker's.
func podSpec(tag string, env []corev1.EnvVar) corev1.PodSpec {
	probe := func(path string) *corev1.Probe {
		return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromString("http")}}}
	}
	return corev1.PodSpec{
		TerminationGracePeriodSeconds: new(int64(60)),
		SecurityContext:               &corev1.PodSecurityContext{RunAsNonRoot: new(true)},
		Volumes:                       []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
		Containers: []corev1.Container{{
			Name:  "worker",
			Image: "registry.example.com/shop/worker:" + tag,
			Args:  []string{"serve", "--log-format=json", "--max-concurrent-activities=50"},
			Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: 8080, Protocol: corev1.ProtocolTCP}},
			Env: append([]corev1.EnvVar{
				{Name: "LOG_LEVEL", Value: "info"},
				{Name: "DATABASE_HOST", Value: "postgres.example.com"},
				{Name: "POD_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}},
			}, env...),
			Resources: corev1.ResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("250m"), corev1.ResourceMemory: resource.MustParse("256Mi")},
				Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("512Mi")},
			},
			LivenessProbe:  probe("/healthz"),
			ReadinessProbe: probe("/readyz"),
			VolumeMounts:   []corev1.VolumeMount{{Name: "scratch", MountPath: "/tmp"}},
		}},
	}
}
