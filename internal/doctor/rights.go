package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/twds"
)

// need is the verbs that the daemon uses on one resource.
type need struct {
	group, resource, name string
	verbs                 []string
	purpose               string
	// fix replaces the usual advice.
	fix string
	// optional makes its lack a warning.
	optional bool
}

func stateNeeds(cfg config.Config) []need {
	all := []string{"get", "list", "create", "update", "delete"}
	needs := []need{
		{resource: "configmaps", verbs: slices.Concat(all, []string{"watch"}), purpose: "the ledger"},
		{group: "events.k8s.io", resource: "events", verbs: []string{"create"}, purpose: "Events"},
		{group: "coordination.k8s.io", resource: "leases", verbs: []string{"create"}, purpose: "the Lease"},
		{group: "coordination.k8s.io", resource: "leases", name: kube.LeaseName, verbs: []string{"get", "update"}, purpose: "the Lease"},
	}
	if cfg.Kubernetes.KeepPodTemplates {
		needs = append(needs, need{resource: "secrets", verbs: all, purpose: "kubernetes.keepPodTemplates"})
	}
	return needs
}

func watchedNeeds(cfg config.Config) []need {
	needs := []need{{group: "events.k8s.io", resource: "events", verbs: []string{"create"}, purpose: "Events"}}
	add := func(purpose string, verbs []string, kinds ...kube.Kind) {
		for _, kind := range kinds {
			needs = append(needs, need{group: kind.Resource().Group, resource: kind.Resource().Resource, verbs: verbs, purpose: purpose})
		}
	}
	add("watching", []string{"get", "list", "watch"}, kube.OldTWD, kube.OldConnection, kube.NewTWD, kube.NewConnection)
	enforce := cfg.Teardown.Mode == config.Enforce
	if enforce {
		add("enforce mode", []string{"patch"}, kube.OldTWD, kube.OldConnection)
	}
	if cfg.Guard.Enabled {
		add("guard.enabled", []string{"patch"}, kube.NewTWD)
	}
	if cfg.Kubernetes.ReadSecrets {
		needs = append(needs, need{resource: "secrets", verbs: []string{"get"}, purpose: "kubernetes.readSecrets"})
	}
	if cfg.Kubernetes.ReadSecrets && cfg.Kubernetes.KeepPodTemplates {
		for _, resource := range []string{"configmaps", "serviceaccounts", "persistentvolumeclaims"} {
			needs = append(needs, need{resource: resource, verbs: []string{"get"}, purpose: "an alert's check that a lost build can be revived", optional: true})
		}
		needs = append(needs, need{resource: "pods", verbs: []string{"list"}, purpose: "an alert's cause for pods that do not run", optional: true})
	}
	if cfg.Kubernetes.KeepPodTemplates {
		needs = append(needs, need{group: "apps", resource: "deployments", verbs: []string{"list", "watch"}, purpose: "kubernetes.keepPodTemplates"})
	} else if enforce {
		needs = append(needs, need{group: "apps", resource: "deployments", verbs: []string{"list"}, purpose: "enforce mode"})
	}
	return needs
}

func lifeboatNeeds(cfg config.Config) []need {
	const purpose = "lifeboat.enabled"
	needs := []need{
		{group: "apps", resource: "deployments", verbs: []string{"list", "watch", "create", "delete", "patch"}, purpose: purpose},
		{group: "apps", resource: "deployments/scale", verbs: []string{"update"}, purpose: purpose},
		{resource: "secrets", verbs: []string{"get", "create", "delete"}, purpose: purpose},
		{resource: "configmaps", verbs: []string{"get", "create", "delete"}, purpose: purpose},
		{resource: "serviceaccounts", verbs: []string{"get", "create", "delete", "patch"}, purpose: purpose},
		{resource: "pods", verbs: []string{"list"}, purpose: purpose},
		{resource: "namespaces", verbs: []string{"get"}, purpose: purpose},
		{resource: "secrets", verbs: []string{"list", "watch"}, purpose: "a lifeboat's wait for Helm's uninstall", optional: true},
	}
	for _, kind := range []kube.Kind{kube.NewTWD, kube.NewConnection} {
		if r := kind.Resource(); cfg.Lifeboat.Automatic {
			needs = append(needs, need{group: r.Group, resource: r.Resource, verbs: []string{"patch"}, purpose: "the takeover of a deletion"})
		}
	}
	return needs
}

func (d Doctor) rights(ctx context.Context) []Check {
	checks := d.rightsIn(ctx, "state namespace "+d.StateNamespace, d.StateNamespace, stateNeeds(d.Config))
	checks = append(checks, d.rightsInEach(ctx, "", d.Config.Kubernetes.Namespaces, watchedNeeds(d.Config))...)
	if d.Config.Lifeboat.Enabled {
		checks = append(checks, d.rightsInEach(ctx, "lifeboat in ", d.Config.LifeboatNamespaces(), lifeboatNeeds(d.Config))...)
	}
	return checks
}

// rightsInEach takes no namespaces to mean all of them.
func (d Doctor) rightsInEach(ctx context.Context, subjectPrefix string, namespaces []string, needs []need) []Check {
	return slices.Concat(reconcile.Map(kube.Scope(namespaces), checksAtOnce, func(namespace string) []Check {
		subject := "namespace " + namespace
		if namespace == metav1.NamespaceAll {
			subject = "all namespaces"
		}
		return d.rightsIn(ctx, subjectPrefix+subject, namespace, needs)
	})...)
}

// clusterConnectionRights fails only once a TWD uses one. An installation with Roles is not meant to have the right before that.
func (d Doctor) clusterConnectionRights(ctx context.Context, used bool) []Check {
	resource := kube.ClusterConnection.Resource()
	checks := d.rightsIn(ctx, "ClusterConnections", metav1.NamespaceAll, []need{{
		group: resource.Group, resource: resource.Resource, verbs: []string{"get", "list", "watch"},
		purpose: "a WorkerDeployment with a ClusterConnection", fix: twds.GrantClusterConnections,
	}})
	if check := &checks[0]; check.Fix == twds.GrantClusterConnections && !used {
		check.Status, check.Detail = Warning, check.Detail+"; none has one now"
		if len(d.Config.Kubernetes.Namespaces) > 0 {
			check.Status, check.Fix = OK, ""
		}
	}
	return checks
}

func (d Doctor) rightsIn(ctx context.Context, subject, namespace string, needs []need) []Check {
	role := "Role in " + namespace
	if namespace == metav1.NamespaceAll {
		role = "ClusterRole"
	}
	var checks []Check
	for _, n := range needs {
		var missing []string
		resource, subresource, _ := strings.Cut(n.resource, "/")
		for _, verb := range n.verbs {
			allowed, err := d.may(ctx, authorizationv1.ResourceAttributes{
				Namespace: namespace, Verb: verb, Group: n.group, Resource: resource, Subresource: subresource, Name: n.name,
			})
			if err != nil {
				return append(checks, Check{areaRights, subject, Failed, "cannot ask: " + err.Error(), "check the API server and the credentials for it, then run doctor again"})
			} else if !allowed {
				missing = append(missing, verb)
			}
		}
		if verbs := strings.Join(missing, ", "); verbs != "" {
			fix := fmt.Sprintf("upgrade the chart with this configuration, or add {apiGroups: [%q], resources: [%s], verbs: [%s]} to pinwatch's %s", n.group, n.resource, verbs, role)
			status := Failed
			if n.optional {
				status = Warning
			}
			checks = append(checks, Check{areaRights, subject, status, fmt.Sprintf("may not %s %s, which %s needs", verbs, n.resource, n.purpose), cmp.Or(n.fix, fix)})
		}
	}
	if len(checks) == 0 {
		return []Check{{Area: areaRights, Subject: subject, Status: OK, Detail: "has all that this configuration needs"}}
	}
	return checks
}

func (d Doctor) may(ctx context.Context, action authorizationv1.ResourceAttributes) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	review, err := d.Cluster.Typed.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
		&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &action}}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}
