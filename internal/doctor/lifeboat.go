package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/lifeboat"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/revive"
	"github.com/pinwatch/pinwatch/internal/text"
)

const (
	childPageSize = 100
	shownVersions = 5
)

// version is one build of a TWD, as its Deployments show it.
type version struct {
	ref      incident.DeploymentRef
	buildID  string
	children []string
	needs    []revive.Need
}

// obstacle is a reason for which a version's lifeboat would not start.
type obstacle struct {
	detail, fix string
	// possible marks one that depends on how the release is deleted.
	possible bool
}

// lifeboats says which versions could not get a lifeboat if they were deleted now. These
// are warnings, since such a version is torn down and reported as with the lifeboat off.
func (d Doctor) lifeboats(ctx context.Context, found discovered) []Check {
	if !found.listed {
		return nil
	} else if !d.Config.Lifeboat.Enabled {
		return unprotected(found.twds)
	}
	twds := found.twds
	excluded, owners := remarks{area: areaLifeboat}, map[types.UID]watchedTWD{}
	for _, twd := range twds {
		if why, fix := d.exclusion(twd.TWD); why != "" {
			excluded.add(twd.TWD, Warning, "gets no lifeboat: "+why, fix)
		} else {
			owners[twd.UID] = twd
		}
	}
	versions, err := d.versions(ctx, owners)
	if err != nil {
		return append(excluded.checks(), Check{areaLifeboat, "versions", Failed, err.Error(), "grant the rights listed above, or narrow lifeboat.namespaces"})
	}
	objects := d.readPodObjects(ctx, versions)
	overBudget := objects.overBudget()
	obstacles := reconcile.Map(versions, checksAtOnce, func(v *version) []obstacle {
		found := append(d.templateObstacles(ctx, v), objects.obstacles(v)...)
		if objects.anyKeptFor(v) {
			found = append(found, overBudget[v.ref.K8sNamespace]...)
		}
		return found
	})
	ready := 0
	for _, found := range obstacles {
		if !slices.ContainsFunc(found, func(o obstacle) bool { return !o.possible }) {
			ready++
		}
	}
	detail := fmt.Sprintf("%d of %s can get a lifeboat", ready, text.Count(len(versions), "version"))
	if leftOut := len(twds) - len(owners); leftOut > 0 {
		detail += fmt.Sprintf(", not counting those of %s with none", text.Count(leftOut, "worker deployment"))
	}
	summary := Check{Area: areaLifeboat, Subject: "versions", Status: OK, Detail: detail}
	return slices.Concat([]Check{summary}, excluded.checks(), obstacleChecks(versions, obstacles))
}

// exclusion says why no version of the TWD gets a lifeboat, or nothing.
func (d Doctor) exclusion(twd *kube.TWD) (why, fix string) {
	switch {
	case !kube.InScope(d.Config.LifeboatNamespaces(), twd.Namespace):
		return "its namespace is not in lifeboat.namespaces", "if it should get one, add its namespace there"
	case twd.CheckLifeboat() != nil:
		return twd.CheckLifeboat().Error(), "correct or remove the annotation " + kube.LifeboatAnnotation
	case twd.NoLifeboat():
		return "it is annotated " + kube.LifeboatAnnotation + "=skip", "if it should get one, remove the annotation"
	case incident.DeploymentName(twd.Deployment()).ForeignTo(twd.Namespace):
		return "its deployment name starts with another namespace's", "remove spec.workerOptions.workerDeploymentName, or start it with " + twd.Namespace + "/"
	}
	return "", ""
}

// versions returns, in order of name, those that the owners have a Deployment for.
func (d Doctor) versions(ctx context.Context, owners map[types.UID]watchedTWD) ([]*version, error) {
	type key struct {
		ref     incident.DeploymentRef
		buildID string
	}
	found := map[key]*version{}
	visit := func(child *appsv1.Deployment) {
		reference := metav1.GetControllerOf(child)
		if reference == nil {
			return
		}
		// An owner reference can name the UID of another namespace's TWD.
		owner, known := owners[reference.UID]
		if !known || owner.Namespace != child.Namespace {
			return
		}
		k := key{refOf(child, owner.ref), kube.VersionOf(child).BuildID}
		v := cmp.Or(found[k], &version{ref: k.ref, buildID: k.buildID})
		v.children, v.needs = append(v.children, child.Name), append(v.needs, revive.Needs(&child.Spec.Template.Spec)...)
		found[k] = v
	}
	options := metav1.ListOptions{LabelSelector: kube.ChildBuildLabel, Limit: childPageSize}
	for _, namespace := range kube.Scope(d.Config.LifeboatNamespaces()) {
		if err := kube.EachListed(ctx, d.Cluster.Typed.AppsV1().Deployments(namespace).List, options, kube.CallTimeout, visit); err != nil {
			return nil, fmt.Errorf("list the workers' Deployments: %w", err)
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b *version) int {
		return cmp.Or(cmp.Compare(a.name(), b.name()), cmp.Compare(a.ref.K8sNamespace, b.ref.K8sNamespace))
	}), nil
}

// refOf gives the child's variables the last word, since a TWD can be edited while its old children stay as they are.
func refOf(child *appsv1.Deployment, ref incident.DeploymentRef) incident.DeploymentRef {
	env := kube.WorkerEnv(child.Spec.Template.Spec.Containers)
	ref.Namespace, ref.Deployment = cmp.Or(env[kube.NamespaceVariable], ref.Namespace), cmp.Or(env[kube.DeploymentVariable], ref.Deployment)
	return ref
}

func (v *version) name() string {
	return incident.Version{Deployment: v.ref.Deployment, BuildID: v.buildID}.String()
}

func (d Doctor) templateObstacles(ctx context.Context, v *version) []obstacle {
	if incident.DeploymentName(v.ref.Deployment).ForeignTo(v.ref.K8sNamespace) {
		return []obstacle{{detail: "its workers in " + v.ref.K8sNamespace + " use another namespace's deployment name",
			fix: "remove " + kube.DeploymentVariable + " from their pod template"}}
	}
	kept, err := revive.Templates(ctx, d.Cluster.Typed, d.StateNamespace, v.ref, v.buildID)
	if err != nil {
		return []obstacle{{detail: "cannot " + err.Error(), fix: "grant the rights listed above, or pass --state-namespace"}}
	}
	for _, child := range v.children {
		if !slices.ContainsFunc(kept, func(t revive.Template) bool { return t.Child == child }) {
			return []obstacle{{detail: "no pod template is kept", fix: "the leader keeps one as soon as it sees the Deployment: check that it runs, and read its log"}}
		}
	}
	for _, t := range kept {
		switch err := lifeboat.DryRun(ctx, d.Cluster, v.ref, v.buildID, t); {
		case err == nil:
		case kube.IsRefusal(err):
			return []obstacle{{detail: "its lifeboat's Deployment would be refused: " + err.Error(), fix: "grant the rights listed above, or have the policy allow Deployments with the label " + lifeboat.Label}}
		default:
			return []obstacle{{detail: "cannot try its lifeboat's Deployment: " + err.Error(), fix: "check the API server and its webhooks, then run doctor again"}}
		}
	}
	return nil
}

// unprotected says what an uninstall costs with the lifeboat off. That is no warning, since a gate cannot be seen from here.
func unprotected(twds []watchedTWD) []Check {
	exposed := slices.DeleteFunc(slices.Clone(twds), func(t watchedTWD) bool { return t.KeptByHelm || t.Terminating() })
	if len(exposed) == 0 {
		return nil
	}
	cost := fmt.Sprintf("is off, so uninstalling a worker deployment (%d found) strands its pinned runs until their builds run again, and stops its new work", len(exposed))
	if slices.ContainsFunc(exposed, func(t watchedTWD) bool { return t.Controllers() }) {
		cost += ". The worker controller's deletion also takes five minutes or more, hands pending activities to other workers, and loses an install that is made meanwhile"
	}
	const ways = ". To prevent that, set lifeboat.enabled; or gate uninstalls with pinwatch check; or annotate each worker deployment, " +
		"its Connection, ServiceAccount, Secrets and ConfigMaps helm.sh/resource-policy=keep"
	return []Check{{Area: areaLifeboat, Subject: "lifeboat", Status: OK, Detail: cost + ways}}
}

// obstacleChecks gives one line to all the versions that have the same obstacle.
func obstacleChecks(versions []*version, obstacles [][]obstacle) (checks []Check) {
	var order []obstacle
	names := map[obstacle][]string{}
	for i, v := range versions {
		for _, o := range obstacles[i] {
			if names[o] == nil {
				order = append(order, o)
			}
			names[o] = append(names[o], v.name())
		}
	}
	for _, o := range order {
		all := slices.Compact(names[o])
		subject := "version " + strings.Join(all[:min(len(all), shownVersions)], ", ")
		if more := len(all) - shownVersions; more > 0 {
			subject += fmt.Sprintf(" and %d more", more)
		}
		checks = append(checks, Check{areaLifeboat, subject, Warning, o.detail, o.fix})
	}
	return checks
}
