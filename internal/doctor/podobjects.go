package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/lifeboat"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/revive"
)

// podObject names something that workers' pods refer to.
type podObject struct{ kind, namespace, name string }

func (o podObject) String() string { return o.kind + " " + o.namespace + "/" + o.name }

// reading is all that is kept of an object: never its content.
type reading struct {
	size int
	// pullSecrets are those of a ServiceAccount.
	pullSecrets []string
	err         error
}

// podObjects is what the daemon would keep in memory for lifeboats.
type podObjects map[podObject]reading

// readPodObjects reads each object once, however many versions share it.
func (d Doctor) readPodObjects(ctx context.Context, versions []*version) podObjects {
	objects := podObjects{}
	readAll := func(wanted map[podObject]bool) {
		names := slices.Collect(maps.Keys(wanted))
		for i, r := range reconcile.Map(names, checksAtOnce, func(o podObject) reading { return d.readPodObject(ctx, o) }) {
			objects[names[i]] = r
		}
	}
	direct, pullSecrets := map[podObject]bool{}, map[podObject]bool{}
	for _, v := range versions {
		for _, n := range v.needs {
			if n.Copied() {
				direct[podObject{n.Kind, v.ref.K8sNamespace, n.Name}] = true
			}
		}
	}
	readAll(direct)
	for account, r := range objects {
		for _, name := range r.pullSecrets {
			if o := (podObject{revive.SecretKind, account.namespace, name}); !direct[o] {
				pullSecrets[o] = true
			}
		}
	}
	readAll(pullSecrets)
	return objects
}

func (d Doctor) readPodObject(ctx context.Context, o podObject) reading {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	core, get := d.Cluster.Typed.CoreV1(), metav1.GetOptions{}
	switch o.kind {
	case revive.SecretKind:
		secret, err := core.Secrets(o.namespace).Get(ctx, o.name, get)
		if err != nil {
			return reading{err: err}
		}
		return reading{size: sizeOf(secret)}
	case revive.ConfigMapKind:
		configMap, err := core.ConfigMaps(o.namespace).Get(ctx, o.name, get)
		if err != nil {
			return reading{err: err}
		}
		return reading{size: sizeOf(configMap)}
	default:
		account, err := core.ServiceAccounts(o.namespace).Get(ctx, o.name, get)
		if err != nil {
			return reading{err: err}
		}
		account.ManagedFields = nil // Its labels and annotations are kept.
		r := reading{size: account.Size()}
		for _, secret := range account.ImagePullSecrets {
			r.pullSecrets = append(r.pullSecrets, secret.Name)
		}
		return r
	}
}

type measurable interface {
	metav1.Object
	Size() int
}

// sizeOf returns the room that a Secret or a ConfigMap takes in the daemon, which drops most of its metadata.
func sizeOf(object measurable) int {
	object.SetLabels(nil)
	object.SetAnnotations(nil)
	object.SetManagedFields(nil)
	object.SetOwnerReferences(nil)
	return object.Size()
}

// obstacles returns what the version's pods need, and a lifeboat could not give them.
func (all podObjects) obstacles(v *version) (found []obstacle) {
	for _, n := range v.needs {
		o := podObject{n.Kind, v.ref.K8sNamespace, n.Name}
		switch err := all[o].err; {
		case n.Kind == revive.ClaimKind:
			found = append(found, obstacle{possible: true, detail: fmt.Sprintf("its pods mount %s, which a lifeboat never re-creates", o),
				fix: "keep the claim through an uninstall, as with the annotation helm.sh/resource-policy=keep"})
		case !n.Copied():
			found = append(found, obstacle{possible: true, detail: fmt.Sprintf("its pods need %s, which a lifeboat cannot copy", o),
				fix: "keep it through an uninstall, as with the annotation helm.sh/resource-policy=keep"})
		case apierrors.IsNotFound(err) && !n.Optional:
			found = append(found, obstacle{detail: fmt.Sprintf("its pods need %s, which does not exist", o), fix: "create it: no new pod of this version can start either"})
		case err != nil && !apierrors.IsNotFound(err):
			found = append(found, obstacle{detail: fmt.Sprintf("cannot read %s, which its pods refer to: %v", o, err), fix: "grant the rights listed above, or check the API server"})
		}
	}
	return found
}

// anyKeptFor reports whether the version depends on the memory budget.
func (all podObjects) anyKeptFor(v *version) bool {
	return slices.ContainsFunc(v.needs, func(n revive.Need) bool {
		r, read := all[podObject{n.Kind, v.ref.K8sNamespace, n.Name}]
		return read && r.err == nil
	})
}

// overBudget returns an obstacle for each namespace whose objects cannot all be kept. Which ones are left out depends on the order of the daemon's reads.
func (all podObjects) overBudget() map[string][]obstacle {
	sizes, total := map[string]int{}, 0
	for o, r := range all {
		sizes[o.namespace] += r.size
	}
	for _, size := range sizes {
		total += min(size, lifeboat.NamespaceBudget)
	}
	found := map[string][]obstacle{}
	for namespace, size := range sizes {
		if size > lifeboat.NamespaceBudget {
			found[namespace] = []obstacle{{
				detail: fmt.Sprintf("the objects that workers' pods refer to in %s take %s, and pinwatch keeps %s of one namespace in memory", namespace, mebibytes(size), mebibytes(lifeboat.NamespaceBudget)),
				fix:    "make them smaller, or keep them through an uninstall, as with the annotation helm.sh/resource-policy=keep",
			}}
		} else if total > lifeboat.Budget {
			found[namespace] = []obstacle{{
				detail: fmt.Sprintf("the objects that all workers' pods refer to take %s, and pinwatch keeps %s in memory", mebibytes(total), mebibytes(lifeboat.Budget)),
				fix:    "narrow lifeboat.namespaces, or split the namespaces between several installations",
			}}
		}
	}
	return found
}

func mebibytes(size int) string { return fmt.Sprintf("%.1f MiB", float64(size)/(1<<20)) }
