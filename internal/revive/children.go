package revive

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"math"
	"reflect"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/reconcile"
)

const (
	byBuild        = "build"
	replicasMemory = time.Hour
)

// Child is what stays in memory of a Deployment with the worker controller's label.
type Child struct {
	metav1.ObjectMeta
	// Version is what its workers poll as.
	incident.Version
	// Owner is the zero value if it was orphaned.
	Owner Owner
	// Scaled says that it is meant to have pods, and Available that one of them is ready.
	Scaled, Available bool
	// Needs are the objects that its pods refer to. They are noted only where lifeboats are on.
	Needs []Need

	// The first two are empty unless the pod template sets them.
	envNamespace, envDeployment string
	templateHash                string
	// labels are those that a stand-in keeps, and buildLabel is the controller's spelling of the build ID.
	labels, buildLabel string
	replicas           int32
}

// Owner is the object that controls a Deployment.
type Owner struct {
	// Kind is empty unless that is a TWD.
	Kind      kube.Kind
	Name, UID string
}

// GetObjectKind is for runtime.Object.
func (*Child) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// DeepCopyObject is for runtime.Object.
func (c *Child) DeepCopyObject() runtime.Object {
	d := *c
	c.DeepCopyInto(&d.ObjectMeta)
	return &d
}

// Children is the one cache of the worker controller's Deployments. Every replica has its own.
type Children struct {
	cluster       *kube.Cluster
	getsLifeboats func(namespace string) bool
	// informers is keyed by watched namespace. It is empty unless pod templates are kept.
	informers map[string]cache.SharedIndexInformer
	// lastReplicas holds those of the children that have changed or gone lately, by name.
	lastReplicas *utilcache.Expiring
}

// NewChildren returns a cache that is empty until it is run.
func NewChildren(cfg config.Config, cluster *kube.Cluster) *Children {
	all := &Children{cluster: cluster, getsLifeboats: cfg.GetsLifeboats, informers: map[string]cache.SharedIndexInformer{}}
	all.lastReplicas = utilcache.NewExpiring()
	if !cfg.Kubernetes.KeepPodTemplates {
		return all
	}
	indexers := cache.Indexers{byBuild: func(object any) ([]string, error) {
		c := object.(*Child)
		return []string{c.Namespace + "/" + c.BuildID}, nil
	}}
	trim := func(u *unstructured.Unstructured) runtime.Object {
		c, _ := all.decode(u)
		if c.replicas > 1 && all.getsLifeboats(c.Namespace) {
			// A deletion passes through here too, before the child leaves the cache.
			all.lastReplicas.Set(cache.MetaObjectToName(c), c.replicas, replicasMemory)
		} else {
			all.lastReplicas.Delete(cache.MetaObjectToName(c))
		}
		return c
	}
	for _, namespace := range kube.Scope(cfg.Kubernetes.Namespaces) {
		all.informers[namespace] = kube.TrimmingInformer(all.deployments(namespace), kube.ChildBuildLabel, indexers, trim)
	}
	return all
}

// Run fills the cache, and keeps it current until ctx ends.
func (all *Children) Run(ctx context.Context) {
	var informers []func(context.Context)
	for _, informer := range all.informers {
		informers = append(informers, informer.RunWithContext)
	}
	reconcile.All(ctx, informers...)
}

// Notify calls changed for every child, and then for each that comes, changes or goes, until ctx ends.
func (all *Children) Notify(ctx context.Context, changed func(*Child)) {
	tell := func(object any) {
		if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		if c, ok := object.(*Child); ok {
			changed(c)
		}
	}
	tellIfDifferent := func(before, after any) {
		old := *before.(*Child)
		old.ResourceVersion = after.(*Child).ResourceVersion
		if !reflect.DeepEqual(&old, after) {
			tell(after)
		}
	}
	for _, informer := range all.informers {
		// Adding a handler fails only on an informer that has stopped.
		if handler, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: tell, UpdateFunc: tellIfDifferent, DeleteFunc: tell}); err == nil {
			context.AfterFunc(ctx, func() { _ = informer.RemoveEventHandler(handler) })
		}
	}
}

// All returns the children that have been listed so far.
func (all *Children) All() iter.Seq[*Child] {
	return func(yield func(*Child) bool) {
		for _, informer := range all.informers {
			for _, object := range informer.GetStore().List() {
				if !yield(object.(*Child)) {
					return
				}
			}
		}
	}
}

// OfBuild returns a namespace's children with a build ID, whichever deployment they serve.
// They are not known until the namespace has been listed, nor ever in one that is not watched.
func (all *Children) OfBuild(namespace, build string) (found []*Child, known bool) {
	informer := all.informerOf(namespace)
	if informer == nil || !informer.HasSynced() {
		return nil, false
	}
	objects, _ := informer.GetIndexer().ByIndex(byBuild, namespace+"/"+build) // Fails only for an unknown index.
	for _, object := range objects {
		found = append(found, object.(*Child))
	}
	return found, true
}

// LastReplicas returns those that a child has, or had when it went. It may return 0 for 1, and does if that is not known.
func (all *Children) LastReplicas(namespace, child string) int32 {
	name := cache.NewObjectName(namespace, child)
	if c, _ := all.ownedByTWD(name); c != nil {
		return c.replicas
	}
	remembered, _ := all.lastReplicas.Get(name)
	replicas, _ := remembered.(int32)
	return replicas
}

// ownedByTWD returns a child that a TWD owns, or nil. It is known if it is found, or else as for OfBuild.
func (all *Children) ownedByTWD(name cache.ObjectName) (c *Child, known bool) {
	informer := all.informerOf(name.Namespace)
	if informer == nil {
		return nil, false
	}
	known = informer.HasSynced()
	object, _, _ := informer.GetStore().GetByKey(name.String()) // An in-memory store has no errors.
	if c, found := object.(*Child); found && c.Owner.Kind != "" {
		return c, true
	}
	return nil, known
}

func (all *Children) informerOf(namespace string) cache.SharedIndexInformer {
	return cmp.Or(all.informers[namespace], all.informers[metav1.NamespaceAll])
}

func (all *Children) deployments(namespace string) dynamic.ResourceInterface {
	return all.cluster.Dynamic.Resource(appsv1.SchemeGroupVersion.WithResource("deployments")).Namespace(namespace)
}

// decode returns a Deployment's summary, and its pod template as JSON.
func (all *Children) decode(u *unstructured.Unstructured) (*Child, []byte) {
	template, _, _ := unstructured.NestedFieldNoCopy(u.Object, "spec", "template")
	encoded, _ := json.Marshal(template) // It was decoded from JSON.
	var pod corev1.PodTemplateSpec
	_ = json.Unmarshal(encoded, &pod) // The API server has checked its shape.
	env, labels := kube.WorkerEnv(pod.Spec.Containers), u.GetLabels()
	replicas, hasReplicas, _ := unstructured.NestedInt64(u.Object, "spec", "replicas")
	available, _, _ := unstructured.NestedInt64(u.Object, "status", "availableReplicas")

	c := &Child{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: u.GetNamespace(), Name: u.GetName(), ResourceVersion: u.GetResourceVersion(), CreationTimestamp: u.GetCreationTimestamp(),
		},
		Scaled:        u.GetDeletionTimestamp() == nil && (!hasReplicas || replicas > 0),
		Available:     available > 0,
		envNamespace:  env[kube.NamespaceVariable],
		envDeployment: env[kube.DeploymentVariable],
		templateHash:  digest(string(encoded)),
		labels:        portableLabels(labels),
		buildLabel:    labels[kube.ChildBuildLabel],
		replicas:      int32(min(replicas, math.MaxInt32)),
	}
	twdName := labels[kube.ChildNameLabel]
	if owner := metav1.GetControllerOf(u); owner != nil {
		c.Owner = Owner{Name: owner.Name, UID: string(owner.UID)}
		if strings.HasPrefix(owner.APIVersion, kube.GroupVersion.Group+"/") && kube.Kind(owner.Kind).IsTWD() {
			c.Owner.Kind, twdName = kube.Kind(owner.Kind), owner.Name
		}
	}
	c.Deployment = cmp.Or(c.envDeployment, c.Namespace+"/"+twdName)
	c.BuildID = cmp.Or(env[kube.BuildVariable], labels[kube.ChildBuildLabel])
	if all.getsLifeboats(c.Namespace) {
		c.Needs = Needs(&pod.Spec)
	}
	return c, encoded
}
