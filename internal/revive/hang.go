package revive

import (
	"context"
	"fmt"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
)

// HangWarning says that the revived workers would hang a deletion. It is empty if they would not.
func HangWarning(ctx context.Context, cluster *kube.Cluster, tenant, deployment string) (string, error) {
	// The template may be another Kubernetes namespace's than the one that the deployment is named after.
	namespaces := []string{tenant}
	if owner, named := incident.DeploymentName(deployment).K8sNamespace(); named && owner != tenant {
		namespaces = append(namespaces, owner)
	}
	twds, err := cluster.ListTWDs(ctx, namespaces)
	if err != nil {
		return "", fmt.Errorf("could not check whether the deployment is being deleted, which these workers would hang: %w", err)
	}
	for _, t := range twds {
		if t.Deployment() == deployment && t.Terminating() && t.Has(kube.ControllerFinalizer) {
			return fmt.Sprintf("DO NOT APPLY THIS YET: these workers would hang the deletion of %s %s/%s, and so block a reinstall. "+
				"The worker controller waits until nothing polls. Wait until the object has gone", t.Kind, t.Namespace, t.Name), nil
		}
	}
	return "", nil
}
