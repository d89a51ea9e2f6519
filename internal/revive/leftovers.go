package revive

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/pinned"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

// maxPolledQueues bounds the queues whose pollers are searched for revived pods.
const maxPolledQueues = 4

// revivedPod finds the Deployment's name in a worker's identity, which by the SDKs' default has its pod's name.
var revivedPod = regexp.MustCompile(`(?:^|@)([a-z0-9][a-z0-9.-]*` + nameSuffix + `)-[a-z0-9-]{5,16}(?:@|$)`)

// Revived is a Deployment that `rescue revive` printed, and that someone has applied.
type Revived struct {
	Namespace string `json:"k8s_namespace"`
	Name      string `json:"k8s_name"`
	incident.Version
	// Removal is the command that deletes it.
	Removal string `json:"command"`
	// Inferred says that only Temporal's pollers show it. Those can outlast it by five minutes.
	Inferred bool `json:"inferred,omitempty"`

	// target is what its pods are told. Either part may be empty.
	target incident.Target
	// replaced says that the Deployment which it stood in for is back, and has a pod that is ready.
	replaced bool
}

// ListRevived returns the revived Deployments of a namespace, or of all.
func ListRevived(ctx context.Context, cluster *kube.Cluster, namespace string) (all []Revived, err error) {
	listed, err := cluster.ListLabelled(ctx, namespace, revivedLabel)
	if err != nil {
		return nil, err
	}
	children := map[string][]appsv1.Deployment{} // by namespace
	for i := range listed {
		d := &listed[i]
		version := kube.VersionOf(d)
		if d.DeletionTimestamp != nil || version.BuildID == "" || !temporal.SafeName(version.Deployment) {
			continue
		}
		if _, read := children[d.Namespace]; !read {
			if children[d.Namespace], err = cluster.ListLabelled(ctx, d.Namespace, kube.ChildNameLabel); err != nil {
				return nil, err
			}
		}
		all = append(all, Revived{
			Namespace: d.Namespace, Name: d.Name, Version: version, Removal: advice.RemoveRevived(d.Namespace, d.Name), target: targetOf(d),
			replaced: slices.ContainsFunc(children[d.Namespace], func(child appsv1.Deployment) bool { return replaces(&child, d) }),
		})
	}
	return all, nil
}

// replaces goes by the child's name as well, since each worker group of a version has its own Deployment and queues.
func replaces(child, revived *appsv1.Deployment) bool {
	same := digest(child.Name) == revived.Labels[revivedLabel] && kube.VersionOf(child) == kube.VersionOf(revived) && targetOf(child) == targetOf(revived)
	return same && kube.IsScaled(child) && child.Status.ReadyReplicas > 0
}

func targetOf(d *appsv1.Deployment) incident.Target {
	env := kube.WorkerEnv(d.Spec.Template.Spec.Containers)
	address, _ := config.NormalizeAddress(env[kube.AddressVariable])
	return incident.Target{Address: address, Namespace: env[kube.NamespaceVariable]}
}

// Polls reports whether its pods are told to poll this target. A count of zero anywhere else says nothing about it.
func (r Revived) Polls(target incident.Target) bool { return r.target == target }

// InferRevived looks for revived pods among the pollers of a version, or with no build ID of a deployment.
// It misses those whose workers set their own identity, or whose pod's name is cut short.
func InferRevived(ctx context.Context, client *temporal.Client, v incident.Version) (all []Revived, err error) {
	namespace, prefixed := incident.DeploymentName(v.Deployment).K8sNamespace()
	if !prefixed {
		return nil, nil
	}
	queues, err := likelyQueues(ctx, client, v)
	if err != nil {
		return nil, err
	}
	for _, queue := range queues[:min(len(queues), maxPolledQueues)] {
		info, err := client.DescribePollers(ctx, queue)
		if err != nil {
			return nil, err
		}
		for _, poll := range info.Polls {
			pod := revivedPod.FindStringSubmatch(poll.Identity)
			if pod == nil || poll.Deployment != v.Deployment || (v.BuildID != "" && poll.BuildID != v.BuildID) {
				continue
			}
			found := Revived{Namespace: namespace, Name: pod[1], Version: poll.Version, Inferred: true, target: client.Target()}
			found.Removal = advice.RemoveRevivedIfLabelled(namespace, found.Name, revivedLabel)
			if !slices.Contains(all, found) {
				all = append(all, found)
			}
		}
	}
	return all, nil
}

// likelyQueues lets one version stand for its deployment, since a queue lists the pollers of every version.
func likelyQueues(ctx context.Context, client *temporal.Client, v incident.Version) ([]incident.Queue, error) {
	if v.BuildID == "" {
		d, err := client.DescribeDeployment(ctx, v.Deployment)
		if d == nil || d.Latest == "" {
			return nil, err
		}
		v.BuildID = d.Latest
	}
	info, err := client.DescribeVersion(ctx, v)
	if info == nil {
		return nil, err
	}
	return slices.CompactFunc(info.Queues, func(a, b incident.Queue) bool { return a.Name == b.Name }), nil
}

// NeededFor says why it has to stay, or returns "" if it can go. That takes the settling time to be sure of.
func (r Revived) NeededFor(ctx context.Context, client *temporal.Client) (reason string, err error) {
	if r.replaced {
		return "", nil
	}
	doubt := pinned.Confirm(ctx, client, r.Version, func() bool {
		reason, err = r.neededNow(ctx, client)
		return reason == "" && err == nil
	})
	if doubt != nil {
		return "", doubt
	}
	return reason, err
}

func (r Revived) neededNow(ctx context.Context, client *temporal.Client) (string, error) {
	open, err := client.CountPinned(ctx, r.Version)
	if err != nil {
		return "", err
	} else if open.Count > 0 {
		return fmt.Sprintf("%s has %s", r.Version, text.Count(open.Count, "open pinned run")), nil
	}
	d, err := client.DescribeDeployment(ctx, r.Deployment)
	if d.RoutesTo(r.BuildID) {
		return fmt.Sprintf("%s gets new work, and no other workers of it were seen", r.Version), nil
	}
	return "", err
}

// Replaced reports whether the version's own workers are back, so that it can go whatever is pinned.
func (r Revived) Replaced() bool { return r.replaced }

// Unneeded says why it should be deleted.
func (r Revived) Unneeded() string {
	if r.replaced {
		return fmt.Sprintf("is no longer needed: %s has its own workers again. The revived ones would hang the next uninstall", r.Version)
	}
	return fmt.Sprintf("is no longer needed: no open run is pinned to %s. Its workers would hang the next uninstall", r.Version)
}
