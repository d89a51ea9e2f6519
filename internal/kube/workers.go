package kube

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/pager"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// The variables through which the controller tells a worker its version.
const (
	NamespaceVariable  = "TEMPORAL_NAMESPACE"
	DeploymentVariable = "TEMPORAL_DEPLOYMENT_NAME"
	BuildVariable      = "TEMPORAL_WORKER_BUILD_ID"
)

// RevivedLabel marks a Deployment that `rescue revive` printed, and selects its pods.
const RevivedLabel = "pinwatch.dev/revived"

// LifeboatLabel marks all that a lifeboat is made of.
const LifeboatLabel = "pinwatch.dev/lifeboat"

// Workers are the Deployments of one namespace that run versioned workers, whoever made them.
type Workers []worker

type worker struct {
	incident.Worker
	temporalNamespace, deployment string
	// owner is the UID of its TWD, if it has one.
	owner   types.UID
	standIn bool
	revived bool
}

// standInLabels mark the pods of a lifeboat and of a revival.
var standInLabels = []string{LifeboatLabel, RevivedLabel}

// Without leaves out the children of some TWDs.
func (all Workers) Without(owners []*TWD) Workers {
	return slices.DeleteFunc(slices.Clone(all), func(w worker) bool {
		return slices.ContainsFunc(owners, func(t *TWD) bool { return t.UID == w.owner })
	})
}

// WithoutChildrenOf is Without for a TWD that has gone.
func (all Workers) WithoutChildrenOf(uid string) Workers {
	return slices.DeleteFunc(slices.Clone(all), func(w worker) bool { return w.owner != "" && string(w.owner) == uid })
}

// StandIns returns those that are there only until a version's pinned runs have ended.
func (all Workers) StandIns() Workers {
	return slices.DeleteFunc(slices.Clone(all), func(w worker) bool { return !w.standIn })
}

// Revived returns those that `rescue revive` made of a build.
func (all Workers) Revived(build string) Workers {
	return slices.DeleteFunc(slices.Clone(all), func(w worker) bool { return !w.revived || w.BuildID != build })
}

// Of returns those of one deployment.
func (all Workers) Of(temporalNamespace, deployment string) (found []incident.Worker) {
	for _, w := range all {
		if w.deployment == deployment && cmp.Or(w.temporalNamespace, temporalNamespace) == temporalNamespace {
			found = append(found, w.Worker)
		}
	}
	return found
}

// ListWorkers leaves out the Deployments that are scaled to zero or being deleted.
func (c *Cluster) ListWorkers(ctx context.Context, namespace string) (all Workers, err error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		ctx, cancel := context.WithTimeout(ctx, CallTimeout)
		defer cancel()
		return c.Typed.AppsV1().Deployments(namespace).List(ctx, options)
	})
	pages.PageSize, pages.PageBufferSize = pageSize, 0
	err = pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		d := object.(*appsv1.Deployment)
		if w := workerOf(d); w.deployment != "" && IsScaled(d) {
			all = append(all, w)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("list the Deployments of %s: %w", namespace, err)
	}
	return all, nil
}

// RevivedVersions returns the versions that revived Deployments run in a namespace.
func (c *Cluster) RevivedVersions(ctx context.Context, namespace string) (versions []incident.Version, err error) {
	revived, err := c.ListLabelled(ctx, namespace, RevivedLabel)
	for i := range revived {
		versions = append(versions, VersionOf(&revived[i]))
	}
	return versions, err
}

// IsScaled reports whether a Deployment is meant to have pods.
func IsScaled(d *appsv1.Deployment) bool {
	return d.DeletionTimestamp == nil && (d.Spec.Replicas == nil || *d.Spec.Replicas > 0)
}

// VersionOf returns the version that a Deployment's workers serve, as far as it shows.
func VersionOf(d *appsv1.Deployment) incident.Version {
	w := workerOf(d)
	return incident.Version{Deployment: w.deployment, BuildID: w.BuildID}
}

// WorkerEnv returns the literal variables of a pod's containers.
func WorkerEnv(containers []corev1.Container) map[string]string {
	env := map[string]string{}
	// Of two variables with one name the last counts, and the first container is the worker.
	for _, container := range slices.Backward(containers) {
		for _, variable := range container.Env {
			if env[variable.Name] = variable.Value; strings.Contains(variable.Value, "$(") {
				env[variable.Name] = "" // Only the kubelet knows its value.
			}
		}
	}
	return env
}

func workerOf(d *appsv1.Deployment) worker {
	env := WorkerEnv(d.Spec.Template.Spec.Containers)
	w := worker{
		Worker: incident.Worker{
			Name: d.Name, BuildID: cmp.Or(env[BuildVariable], d.Labels[ChildBuildLabel]),
			Selector: metav1.FormatLabelSelector(d.Spec.Selector), Ready: d.Status.AvailableReplicas > 0, Created: d.CreationTimestamp.UTC(),
		},
		revived:           metav1.HasLabel(d.ObjectMeta, RevivedLabel),
		temporalNamespace: env[NamespaceVariable], deployment: env[DeploymentVariable],
		standIn: slices.ContainsFunc(standInLabels, func(label string) bool { return metav1.HasLabel(d.Spec.Template.ObjectMeta, label) }),
	}
	if owner := metav1.GetControllerOf(d); owner != nil && Kind(owner.Kind).IsTWD() {
		w.owner = owner.UID
		w.deployment = cmp.Or(w.deployment, d.Namespace+"/"+owner.Name)
	}
	return w
}
