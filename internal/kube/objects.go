package kube

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Kind is one of the worker controller's kinds.
type Kind string

// The controller renamed both kinds in v1.7, and added the cluster-scoped connection in v1.10.
const (
	OldTWD            Kind = "TemporalWorkerDeployment"
	OldConnection     Kind = "TemporalConnection"
	NewTWD            Kind = "WorkerDeployment"
	NewConnection     Kind = "Connection"
	ClusterConnection Kind = "ClusterConnection"
)

// GroupVersion is the API of all the kinds.
var GroupVersion = schema.GroupVersion{Group: "temporal.io", Version: "v1alpha1"}

// TWDKinds lists both kinds of worker deployment.
var TWDKinds = []Kind{OldTWD, NewTWD}

var resources = map[Kind]string{
	OldTWD: "temporalworkerdeployments", OldConnection: "temporalconnections",
	NewTWD: "workerdeployments", NewConnection: "connections", ClusterConnection: "clusterconnections",
}

// Resource returns the kind's place in the API.
func (k Kind) Resource() schema.GroupVersionResource { return GroupVersion.WithResource(resources[k]) }

// IsTWD tells the two kinds of worker deployment from those of connection.
func (k Kind) IsTWD() bool { return k == OldTWD || k == NewTWD }

// Partner returns the kind of the same generation that k refers to by name, or is referred to by.
func (k Kind) Partner() Kind {
	return map[Kind]Kind{
		OldTWD: OldConnection, OldConnection: OldTWD, NewTWD: NewConnection, NewConnection: NewTWD, ClusterConnection: NewTWD,
	}[k]
}

// pinwatch's finalizers and annotations.
const (
	TWDFinalizer        = "temporal.io/worker-deployment-cleanup"
	ConnectionFinalizer = "temporal.io/connection-in-use"

	TeardownAnnotation   = "pinwatch.dev/teardown"
	LifeboatAnnotation   = "pinwatch.dev/lifeboat"
	DrainAnnotation      = "pinwatch.dev/drain-timeout"
	StatusAnnotation     = "pinwatch.dev/teardown-status"
	PinnedRunsAnnotation = "pinwatch.dev/open-pinned-runs"
)

// ChartLabel is where Helm charts, by convention, give their name and version.
const ChartLabel = "helm.sh/chart"

// The worker controller's marks.
const (
	ControllerFinalizer = "temporal.io/delete-protection"
	migrationFinalizer  = "temporal.io/migration-guard"
	migratedLabel       = "temporal.io/migrated-to-wd"
)

// Meta is the metadata that pinwatch keeps of an object: no labels, annotations
// or managed fields. Nothing is ever written back from it.
type Meta struct {
	metav1.ObjectMeta
	Kind Kind
	// Malformed says what is wrong with the spec, and how to fix it.
	Malformed string
}

// GetObjectKind is for runtime.Object.
func (*Meta) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// Terminating reports whether the object's deletion has begun.
func (m *Meta) Terminating() bool { return m.DeletionTimestamp != nil }

// Has reports whether the object carries the finalizer.
func (m *Meta) Has(finalizer string) bool { return slices.Contains(m.Finalizers, finalizer) }

// Object returns the object as incidents name it.
func (m *Meta) Object() incident.Object {
	o := incident.Object{
		APIVersion: GroupVersion.String(), Kind: string(m.Kind), Namespace: m.Namespace, Name: m.Name, UID: string(m.UID),
	}
	if m.Terminating() {
		o.DeletedAt = m.DeletionTimestamp.UTC()
	}
	return o
}

// TWD is a worker deployment of either kind. Values are never changed once decoded.
type TWD struct {
	Meta
	Connection        ConnectionRef
	TemporalNamespace string
	// NameOverride is spec.workerOptions.workerDeploymentName, which one fork has.
	NameOverride string
	// Release names the Helm release, Flux object or Argo CD application that installed the object.
	Release string
	Chart   string
	// Helm is the release that made the object, also under Flux. KeptByHelm says that its uninstall leaves the object.
	Helm       types.NamespacedName
	KeptByHelm bool
	Migrated   bool
	// CurrentBuildID is the controller's word for the current version, which it leaves as it is during a deletion.
	// SpecHash changes with the spec, but for its replicas. They and Image are set only while the object is Terminating.
	CurrentBuildID, SpecHash, Image string
	// The values of pinwatch's annotations.
	Teardown, Lifeboat, Drain, Status, PinnedRuns string
}

// DeepCopyObject is for runtime.Object.
func (t *TWD) DeepCopyObject() runtime.Object {
	c := *t
	t.DeepCopyInto(&c.ObjectMeta)
	return &c
}

// Object returns the TWD as incidents name it.
func (t *TWD) Object() incident.Object {
	o := t.Meta.Object()
	o.Release, o.Chart, o.Image = t.Release, t.Chart, t.Image
	return o
}

// Deployment returns the name of the TWD's deployment in Temporal.
func (t *TWD) Deployment() string {
	if t.NameOverride != "" {
		return t.NameOverride
	}
	return t.Namespace + "/" + t.Name
}

// Held reports whether the TWD carries pinwatch's finalizer.
func (t *TWD) Held() bool { return t.Has(TWDFinalizer) }

// Controllers reports whether the worker controller answers for the TWD's deletion.
func (t *TWD) Controllers() bool {
	return t.Kind == NewTWD || t.Has(ControllerFinalizer) || t.Has(migrationFinalizer)
}

// OpenToTakeover reports whether the worker controller's finalizer holds the TWD, and nothing on the TWD asks pinwatch to leave it there.
func (t *TWD) OpenToTakeover() bool {
	return t.Has(ControllerFinalizer) && !t.Migrating() && !t.NoLifeboat() && t.Teardown == "" && !t.Has(metav1.FinalizerOrphanDependents)
}

// Migrating reports the signs of a migration that the TWD itself carries.
func (t *TWD) Migrating() bool { return t.Kind == OldTWD && (t.Migrated || t.Has(migrationFinalizer)) }

// decode never fails: a bad spec is noted in Malformed, so that it affects
// only its own object.
func decode(kind Kind, u *unstructured.Unstructured) runtime.Object {
	if kind.IsTWD() {
		return decodeTWD(kind, u)
	}
	return decodeConnection(kind, u)
}

func decodeTWD(kind Kind, u *unstructured.Unstructured) *TWD {
	labels, annotations := u.GetLabels(), u.GetAnnotations()
	spec := specReader{object: u.Object}
	t := &TWD{
		Connection:        decodeConnectionRef(kind, u.GetNamespace(), &spec),
		TemporalNamespace: spec.required("workerOptions", "temporalNamespace"),
		NameOverride:      spec.optional("workerOptions", "workerDeploymentName"),
		Release:           releaseOf(labels, annotations),
		Chart:             labels[ChartLabel],
		Helm:              HelmReleaseOf(annotations),
		KeptByHelm:        annotations["helm.sh/resource-policy"] == "keep",
		Migrated:          labels[migratedLabel] == "true",
		Teardown:          annotations[TeardownAnnotation],
		Lifeboat:          annotations[LifeboatAnnotation],
		Drain:             annotations[DrainAnnotation],
		Status:            annotations[StatusAnnotation],
		PinnedRuns:        annotations[PinnedRunsAnnotation],
	}
	t.Meta = decodeMeta(kind, u, spec.err)
	if t.Terminating() {
		t.CurrentBuildID, _, _ = unstructured.NestedString(u.Object, "status", "currentVersion", "buildID")
		t.SpecHash, t.Image = specHash(u), workerImage(u)
	}
	return t
}

// workerImage returns that of the first container, which is the worker.
func workerImage(u *unstructured.Unstructured) string {
	for _, path := range [][]string{{"spec", "template"}, {"spec", "deployment", "template"}} {
		template, _, _ := unstructured.NestedMap(u.Object, path...)
		var pod corev1.PodTemplateSpec
		if runtime.DefaultUnstructuredConverter.FromUnstructured(template, &pod) == nil && len(pod.Spec.Containers) > 0 {
			return pod.Spec.Containers[0].Image
		}
	}
	return ""
}

// specHash leaves out what an autoscaler writes.
func specHash(u *unstructured.Unstructured) string {
	spec, _, _ := unstructured.NestedMap(u.Object, "spec") // A copy.
	unstructured.RemoveNestedField(spec, "replicas")
	unstructured.RemoveNestedField(spec, "deployment", "replicas")
	encoded, _ := json.Marshal(spec) // It was decoded from JSON.
	return incident.Hash(string(encoded))
}

func decodeMeta(kind Kind, u *unstructured.Unstructured, specErr error) Meta {
	m := Meta{Kind: kind, ObjectMeta: metav1.ObjectMeta{
		Namespace: u.GetNamespace(), Name: u.GetName(), UID: u.GetUID(), ResourceVersion: u.GetResourceVersion(),
		Finalizers: u.GetFinalizers(), CreationTimestamp: u.GetCreationTimestamp(), DeletionTimestamp: u.GetDeletionTimestamp(),
	}}
	if specErr != nil {
		m.Malformed = specErr.Error()
	}
	return m
}

func releaseOf(labels, annotations map[string]string) string {
	for _, source := range []struct {
		title, prefix string
		from          map[string]string
	}{
		{fluxHelmRelease, "helm.toolkit.fluxcd.io/", labels},
		{"Helm release", "meta.helm.sh/release-", annotations},
		{"Flux Kustomization", "kustomize.toolkit.fluxcd.io/", labels},
	} {
		if name := source.from[source.prefix+"name"]; name != "" {
			return fmt.Sprintf("%s %s/%s", source.title, source.from[source.prefix+"namespace"], name)
		}
	}
	// Argo CD writes "application:group/kind:namespace/name", and "namespace_application" for one outside its own namespace.
	application, _, _ := strings.Cut(annotations["argocd.argoproj.io/tracking-id"], ":")
	if application = cmp.Or(application, labels["argocd.argoproj.io/instance"]); application != "" {
		return "Argo CD application " + strings.Replace(application, "_", "/", 1)
	}
	return ""
}

// specReader reads strings below spec, and keeps the first error.
type specReader struct {
	object map[string]any
	err    error
}

func (r *specReader) has(path ...string) bool {
	value, _, _ := unstructured.NestedFieldNoCopy(r.object, append([]string{"spec"}, path...)...)
	return value != nil
}

func (r *specReader) optional(path ...string) string {
	value, _, err := unstructured.NestedFieldNoCopy(r.object, append([]string{"spec"}, path...)...)
	s, isString := value.(string)
	if err != nil || (value != nil && !isString) {
		r.fail(path, "must be a string")
	}
	return s
}

func (r *specReader) required(path ...string) string {
	s := r.optional(path...)
	if s == "" {
		r.fail(path, "must be set")
	}
	return s
}

func (r *specReader) fail(path []string, problem string) {
	if r.err == nil {
		r.err = fmt.Errorf("spec.%s %s", strings.Join(path, "."), problem)
	}
}
