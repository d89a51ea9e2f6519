package revive

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/pinwatch/pinwatch/internal/kube"
)

// requiredBy returns what a pod refers to and does not mark as optional.
func requiredBy(pod *corev1.PodSpec) (needs []Need) {
	for _, ref := range References(pod) {
		if !ref.Optional {
			needs = append(needs, ref.Need)
		}
	}
	return needs
}

// checkNeeds notes which of the namespace and the needs are gone, and which could not be checked.
func (r *Revival) checkNeeds(ctx context.Context, cluster kubernetes.Interface, namespace string, needs []Need) {
	gone := func(what, why string) {
		r.Missing, r.Obstacles = append(r.Missing, what), append(r.Obstacles, what+" "+why)
	}
	ctx, cancel := context.WithTimeout(ctx, 3*kube.CallTimeout)
	defer cancel()
	core, get := cluster.CoreV1(), metav1.GetOptions{}
	// Many who may deploy to a namespace may not read it, and kubectl will tell them anyway.
	if found, err := core.Namespaces().Get(ctx, namespace, get); apierrors.IsNotFound(err) {
		gone("the namespace "+namespace, "is gone: create it first")
	} else if err == nil && found.DeletionTimestamp != nil {
		gone("the namespace "+namespace, "is being deleted: create it again once it is gone")
	}
	slices.SortFunc(needs, compareNeeds)
	for _, n := range slices.CompactFunc(needs, func(a, b Need) bool { return compareNeeds(a, b) == 0 }) {
		var err error
		switch n.Kind {
		case providerClassKind:
			err = cluster.Discovery().RESTClient().Get().AbsPath("/apis/secrets-store.csi.x-k8s.io/v1").
				Namespace(namespace).Resource("secretproviderclasses").Name(n.Name).Do(ctx).Error()
		case deviceClaimKind, deviceClaimsKind:
			err = errors.New("pinwatch does not read that kind")
		case SecretKind:
			_, err = core.Secrets(namespace).Get(ctx, n.Name, get)
		case ConfigMapKind:
			_, err = core.ConfigMaps(namespace).Get(ctx, n.Name, get)
		case AccountKind:
			_, err = core.ServiceAccounts(namespace).Get(ctx, n.Name, get)
		case ClaimKind:
			_, err = core.PersistentVolumeClaims(namespace).Get(ctx, n.Name, get)
		}
		if apierrors.IsNotFound(err) {
			gone(fmt.Sprintf("%s %s/%s", n.Kind, namespace, n.Name), "is gone, and the pods need it: restore it first")
		} else if err != nil {
			r.Unverified = append(r.Unverified, fmt.Sprintf("could not check %s %s/%s, which the pods need: %v", n.Kind, namespace, n.Name, err))
		}
	}
}
