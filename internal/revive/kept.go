package revive

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Kept names the version of a kept template.
type Kept struct {
	incident.DeploymentRef
	BuildID string
	// Owner is the UID of the TWD that its Deployment belonged to. It is kept only while the lifeboat is on.
	Owner string
	// Drained says that its Deployment has gone, and that the version was then seen to have no pinned runs.
	Drained bool
}

// All returns what the store holds. It is not known until the store has been read.
func (k *Keeper) All() (kept []Kept, known bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, e := range k.kept {
		kept = append(kept, Kept{e.DeploymentRef, e.BuildID, e.Owner, e.drained})
	}
	return kept, k.kept != nil
}

// TargetOf returns the target for which a Deployment's template was kept while the lifeboat was on, or
// the zero one. It is not known until the store has been read.
func (k *Keeper) TargetOf(c *Child) (target incident.Target, known bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, e := range k.kept {
		if e.K8sNamespace == c.Namespace && e.Child == c.Name && e.Created == c.CreationTimestamp.Unix() {
			return e.Target, true
		}
	}
	return target, k.kept != nil
}

// List returns what the store in a namespace holds. With an error it returns those that could be read.
func List(ctx context.Context, cluster kubernetes.Interface, stateNamespace string) (kept []Kept, err error) {
	var unreadable []error
	err = store{cluster.CoreV1().Secrets(stateNamespace)}.each(ctx, nil, func(secret *corev1.Secret) {
		if r, err := decode(secret); err != nil {
			unreadable = append(unreadable, err)
		} else {
			kept = append(kept, Kept{r.DeploymentRef, r.BuildID, r.Owner, secret.Data[drainedKey] != nil})
		}
	})
	return kept, errors.Join(append(unreadable, err)...)
}

// Revives reports whether Prepare would take the template for a version in a Temporal namespace. It
// leaves the address out, as Prepare does: a person's way to a server is seldom the workers'.
func (k Kept) Revives(namespace string, v incident.Version) bool {
	return k.Namespace == namespace && k.Deployment == v.Deployment && k.BuildID == v.BuildID && !incident.DeploymentName(v.Deployment).ForeignTo(k.K8sNamespace)
}

// Template is the pod of one of a version's Deployments, without the controller's labels and annotations.
type Template struct {
	Child string
	Pod   corev1.PodTemplateSpec
	// RanAt is a time, by the API server's clock, at which that Deployment existed.
	RanAt time.Time
	// Labels are those of that Deployment that a stand-in keeps.
	Labels map[string]string
	// MovableImage is one whose tag may name another build by now, or empty.
	MovableImage string

	contents map[string]string
}

// Templates returns those that ran a build in exactly the deployment's Kubernetes namespace, and on its target.
func Templates(ctx context.Context, cluster kubernetes.Interface, stateNamespace string, ref incident.DeploymentRef, build string) (own []Template, err error) {
	found, _, err := store{cluster.CoreV1().Secrets(stateNamespace)}.templates(ctx, incident.Version{Deployment: ref.Deployment, BuildID: build})
	for _, t := range found {
		if t.K8sNamespace == ref.K8sNamespace && t.Target == ref.Target {
			pod := t.detachedPod()
			own = append(own, Template{
				Child: t.Child, Pod: *pod, RanAt: time.Unix(max(t.Created, t.stored.Unix()), 0),
				Labels: t.labels(), MovableImage: movableImage(&pod.Spec), contents: t.start.Contents,
			})
		}
	}
	slices.SortFunc(own, func(a, b Template) int { return cmp.Compare(a.Child, b.Child) })
	return own, err
}
