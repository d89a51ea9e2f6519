package incident

import "strings"

// DeploymentName is a Worker Deployment's name in Temporal. The worker controller
// makes it "<Kubernetes namespace>/<name>", but a TWD can claim any name. The
// prefix is therefore a security boundary: only the namespace that it names may
// change the deployment with shared credentials, or learn of its runs.
type DeploymentName string

// K8sNamespace returns the Kubernetes namespace that the name starts with, or the whole name if it has no prefix.
func (d DeploymentName) K8sNamespace() (namespace string, prefixed bool) {
	namespace, _, prefixed = strings.Cut(string(d), "/")
	return namespace, prefixed
}

// BelongsTo reports whether the name is one of that namespace's own.
func (d DeploymentName) BelongsTo(namespace string) bool {
	tenant, prefixed := d.K8sNamespace()
	return prefixed && tenant == namespace
}

// ForeignTo reports whether the name is another namespace's. One with no prefix is nobody's.
func (d DeploymentName) ForeignTo(namespace string) bool {
	tenant, prefixed := d.K8sNamespace()
	return prefixed && tenant != namespace
}
