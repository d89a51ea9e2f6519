package kube

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/pinwatch/pinwatch/internal/incident"
)

const (
	// CallTimeout is the deadline of one call to the API server.
	CallTimeout = 10 * time.Second

	// pageSize bounds how many whole objects are in memory before they are trimmed.
	pageSize = 100
	// informerPageSize is smaller, since all informers list at once.
	informerPageSize = 25
)

// The labels that the controller puts on a TWD's child Deployments.
const (
	ChildNameLabel  = "temporal.io/deployment-name"
	ChildBuildLabel = "temporal.io/build-id"
)

// Scope returns the namespaces to list for an installation limited to the
// given ones; with none given, that is the one name that means all.
func Scope(namespaces []string) []string {
	if len(namespaces) == 0 {
		return []string{metav1.NamespaceAll}
	}
	return namespaces
}

// InScope reports whether an installation limited to namespaces covers the one given.
func InScope(namespaces []string, namespace string) bool {
	return len(namespaces) == 0 || slices.Contains(namespaces, namespace)
}

// Served describes a kind that is installed.
type Served struct {
	// Deleting is set while the kind's CRD is being deleted.
	Deleting bool
}

// ServedKinds asks discovery, which needs no rights, which kinds are installed.
func (c *Cluster) ServedKinds(ctx context.Context) (map[Kind]Served, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	var list metav1.APIResourceList
	err := c.Typed.Discovery().RESTClient().Get().AbsPath("/apis", GroupVersion.String()).Do(ctx).Into(&list)
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("discover %s: %w", GroupVersion, err)
	}
	served := map[Kind]Served{}
	for _, r := range list.APIResources {
		if kind := Kind(r.Kind); resources[kind] == r.Name {
			// The API server withdraws "create" as soon as a CRD is terminating.
			served[kind] = Served{Deleting: !slices.Contains(r.Verbs, "create")}
		}
	}
	return served, nil
}

// OtherVersions returns the API versions, other than pinwatch's, that have the kind WorkerDeployment.
func (c *Cluster) OtherVersions(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	discovery := c.Typed.Discovery().RESTClient()
	var group metav1.APIGroup
	if err := discovery.Get().AbsPath("/apis", GroupVersion.Group).Do(ctx).Into(&group); err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("discover %s: %w", GroupVersion.Group, err)
	}
	var others []string
	for _, version := range group.Versions {
		if version.Version == GroupVersion.Version {
			continue
		}
		var list metav1.APIResourceList
		if err := discovery.Get().AbsPath("/apis", version.GroupVersion).Do(ctx).Into(&list); err != nil && !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("discover %s: %w", version.GroupVersion, err)
		}
		if slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return Kind(r.Kind) == NewTWD }) {
			others = append(others, version.GroupVersion)
		}
	}
	return others, nil
}

// GetTWD reads a TWD past any cache. It returns nil if the object or its kind does not exist.
func (c *Cluster) GetTWD(ctx context.Context, kind Kind, namespace, name string) (*TWD, error) {
	u, err := c.get(ctx, kind, namespace, name)
	if u == nil {
		return nil, err
	}
	return decodeTWD(kind, u), nil
}

// GetConnection reads a Connection as GetTWD reads a TWD.
func (c *Cluster) GetConnection(ctx context.Context, ref ConnectionRef) (*Connection, error) {
	u, err := c.get(ctx, ref.Kind, ref.Namespace, ref.Name)
	if u == nil {
		return nil, err
	}
	return decodeConnection(ref.Kind, u), nil
}

func (c *Cluster) get(ctx context.Context, kind Kind, namespace, name string) (*unstructured.Unstructured, error) {
	if len(validation.IsDNS1123Subdomain(name)) > 0 || (kind != ClusterConnection && len(validation.IsDNS1123Label(namespace)) > 0) {
		return nil, nil // Nothing can have such a name.
	}
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	u, err := c.Dynamic.Resource(kind.Resource()).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read %s %s: %w", kind, path.Join(namespace, name), err)
	}
	return u, nil
}

// ListTWDs lists both kinds past any cache, in the given namespaces or else in all.
func (c *Cluster) ListTWDs(ctx context.Context, namespaces []string) ([]*TWD, error) {
	return listAll(ctx, c, TWDKinds, namespaces, decodeTWD)
}

// ListConnections lists the namespaced connections as ListTWDs lists TWDs.
func (c *Cluster) ListConnections(ctx context.Context, namespaces []string) ([]*Connection, error) {
	return listAll(ctx, c, []Kind{OldConnection, NewConnection}, namespaces, decodeConnection)
}

// ListClusterConnections needs a right that no Role can give.
func (c *Cluster) ListClusterConnections(ctx context.Context) ([]*Connection, error) {
	return listAll(ctx, c, []Kind{ClusterConnection}, nil, decodeConnection)
}

func listAll[T any](ctx context.Context, c *Cluster, kinds []Kind, namespaces []string, decode func(Kind, *unstructured.Unstructured) T) ([]T, error) {
	var all []T
	for _, kind := range kinds {
		for _, namespace := range Scope(namespaces) {
			list := c.Dynamic.Resource(kind.Resource()).Namespace(namespace).List
			err := EachListed(ctx, list, metav1.ListOptions{Limit: pageSize}, 3*CallTimeout, func(u *unstructured.Unstructured) {
				all = append(all, decode(kind, u))
			})
			if err != nil && !apierrors.IsNotFound(err) {
				return nil, fmt.Errorf("list %s: %w", kind.Resource().Resource, err)
			}
		}
	}
	return all, nil
}

// NamespaceDeleting needs a right that pinwatch has only where lifeboats are on.
func (c *Cluster) NamespaceDeleting(ctx context.Context, name string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	namespace, err := c.Typed.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return false, fmt.Errorf("read the namespace %s: %w", name, err)
	}
	return err != nil || namespace.DeletionTimestamp != nil, nil
}

var notDNS = regexp.MustCompile(`[^a-z0-9-]+`)

// ChildSelector returns the label selector of a TWD's child Deployments.
func ChildSelector(twdName string) string {
	value := notDNS.ReplaceAllString(strings.ToLower(twdName), "-")
	value = strings.TrimRight(value[:min(len(value), validation.LabelValueMaxLength)], "-")
	return ChildNameLabel + "=" + value
}

// Children is what is left of a TWD's Deployments.
type Children struct {
	// Owned says that one still has its owner. Orphaned says that one was left with none, which is the lasting sign of an orphan deletion.
	Owned, Orphaned bool
	// Serving holds the build IDs of those that are owned, and are meant to have pods.
	Serving []string
	// Grace is the longest time to stop that their pods ask for, beyond Kubernetes' default.
	Grace time.Duration
}

// ChildrenOf reads them past every cache.
func (c *Cluster) ChildrenOf(ctx context.Context, twd incident.Object) (found Children, err error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	children, err := c.Typed.AppsV1().Deployments(twd.Namespace).List(ctx, metav1.ListOptions{LabelSelector: ChildSelector(twd.Name)})
	if err != nil {
		return found, fmt.Errorf("list the Deployments of %s: %w", twd.Path(), err)
	}
	for i := range children.Items {
		child := &children.Items[i]
		if owner := metav1.GetControllerOf(child); owner != nil && string(owner.UID) == twd.UID {
			found.Owned = true
			if IsScaled(child) {
				found.Serving = append(found.Serving, VersionOf(child).BuildID)
			}
			if seconds := child.Spec.Template.Spec.TerminationGracePeriodSeconds; seconds != nil && *seconds > corev1.DefaultTerminationGracePeriodSeconds {
				found.Grace = max(found.Grace, time.Duration(*seconds)*time.Second)
			}
		}
		found.Orphaned = found.Orphaned || (len(child.OwnerReferences) == 0 && child.DeletionTimestamp == nil)
	}
	return found, nil
}
