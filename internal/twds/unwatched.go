package twds

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

const (
	shownNames = 5
	maxCause   = 600
)

// GrantClusterConnections is the fix for ClusterConnections that may not be read.
const GrantClusterConnections = "upgrade the chart (with rbac.clusterConnections=true if kubernetes.namespaces is set), " +
	`or bind pinwatch to a ClusterRole with {apiGroups: ["temporal.io"], resources: [clusterconnections], verbs: [get, list, watch]}; no Role can grant that`

// Problem is one cause, which any number of TWDs can share.
type Problem struct {
	// ID is the same for all TWDs that one fix would mend. It is also the incident's.
	ID string
	// Cause and Fix are clauses about one TWD.
	Cause, Fix string
	// About is the object to name, unless that is the first of the TWDs.
	About *incident.Object
	// Unlisted says that the TWDs themselves cannot be listed, so that there may be more than are known.
	Unlisted bool
	// Outage says that the API server fails, and so that the problem may pass by itself.
	Outage bool
}

func id(parts ...string) string {
	return incident.Hash(append([]string{string(incident.Unwatched)}, parts...)...)
}

// ProblemOf returns what the specs of a TWD and of its connection, which may be nil, have wrong. It is nil if nothing.
func ProblemOf(t *kube.TWD, c *kube.Connection) *Problem {
	own := func(reason, cause, fix string) *Problem {
		return &Problem{ID: id(reason, string(t.Kind), t.Namespace, t.Name), Cause: cause, Fix: fix}
	}
	switch {
	case t.Malformed != "":
		return own("malformed", t.Malformed, "correct its spec")
	case !temporal.SafeName(t.Deployment()):
		return own("name", temporal.ErrUnsafeName.Error(), "rename it; until then its deletion gets no audit and no teardown")
	case c == nil:
		return ofConnection(t, "absent", " does not exist", "create it, or correct spec.workerOptions.connectionRef")
	}
	if _, err := targets.Address(c); err != nil {
		return ofConnection(t, "unusable", ": "+err.Error(),
			fmt.Sprintf("correct the %s, or refer to one whose hostPort is host:port or dns:///host:port", c.Kind))
	}
	return nil
}

// NoCredentials is the problem of a TWD whose connection gives pinwatch nothing to sign in with.
func NoCredentials(t *kube.TWD, err error) *Problem {
	return ofConnection(t, "credentials", " gives no usable credentials: "+err.Error(),
		"let pinwatch read a valid Secret in the worker deployment's own namespace, or list the address and the Temporal namespace under targets, with credentials")
}

func ofConnection(t *kube.TWD, reason, predicate, fix string) *Problem {
	ref := t.Connection
	p := &Problem{ID: id(reason, ref.String()), Cause: fmt.Sprintf("its %s %q%s", ref.Kind, ref.Name, predicate), Fix: fix}
	if ref.Kind == kube.ClusterConnection {
		p.About = clusterConnection(ref.Name)
	}
	return p
}

func clusterConnection(name string) *incident.Object {
	return &incident.Object{APIVersion: kube.GroupVersion.String(), Kind: string(kube.ClusterConnection), Name: name}
}

// ClusterConnectionsUnreadable is the problem of every TWD that uses one. It is about the kind, so its object has no name.
func ClusterConnectionsUnreadable(err error) *Problem {
	p := &Problem{
		ID: id("clusterconnections"), Cause: "its ClusterConnection cannot be read: " + err.Error(), Fix: GrantClusterConnections,
		About: clusterConnection(""),
	}
	return p.failingWith(err)
}

// failingWith takes back the advice to grant a right, unless that is what the error is about.
func (p *Problem) failingWith(err error) *Problem {
	if !apierrors.IsForbidden(err) {
		p.Outage, p.Fix = true, "check the API server, and pinwatch's network and credentials for it"
	}
	return p
}

// Unlisted is the problem of a namespace, or of all if it is empty, in which some kinds cannot be listed or watched.
func Unlisted(namespace string, kinds []kube.Kind, err error) *Problem {
	resources := make([]string, len(kinds))
	for n, kind := range kinds {
		resources[n] = kind.Resource().Resource
	}
	rule := fmt.Sprintf("{apiGroups: [%q], resources: [%s], verbs: [get, list, watch]}", kube.GroupVersion.Group, strings.Join(resources, ", "))
	p := &Problem{
		ID: id("unlisted", namespace), Unlisted: true, About: everyWorkerDeployment(),
		Cause: fmt.Sprintf("pinwatch cannot list and watch %s in all namespaces: %v", strings.Join(resources, ", "), err),
		Fix:   "add " + rule + " to pinwatch's ClusterRole, or set kubernetes.namespaces",
	}
	if namespace != "" {
		p.About = &incident.Object{APIVersion: "v1", Kind: "Namespace", Namespace: namespace, Name: namespace}
		p.Cause = fmt.Sprintf("pinwatch cannot list and watch %s in the namespace %s: %v", strings.Join(resources, ", "), namespace, err)
		p.Fix = "add " + rule + " to pinwatch's Role there; if the namespace is gone, take it out of kubernetes.namespaces"
	}
	return p.failingWith(err)
}

// Undiscovered is the problem of an API server that has never said which kinds it has.
func Undiscovered(err error) *Problem {
	return &Problem{
		ID: id("undiscovered"), Unlisted: true, Outage: true, About: everyWorkerDeployment(),
		Cause: "pinwatch cannot learn which kinds are installed: " + err.Error(), Fix: "check the API server, and pinwatch's way to it",
	}
}

// OtherVersions is the problem of WorkerDeployments that are served only in API versions which pinwatch does not read.
func OtherVersions(versions []string) *Problem {
	return &Problem{
		ID: id("versions"), Unlisted: true, About: everyWorkerDeployment(),
		Cause: fmt.Sprintf("WorkerDeployments are served only as %s, and pinwatch reads %s", strings.Join(versions, ", "), kube.GroupVersion),
		Fix:   "upgrade pinwatch, or have the CRD serve " + kube.GroupVersion.Version + " too",
	}
}

func everyWorkerDeployment() *incident.Object {
	return &incident.Object{APIVersion: kube.GroupVersion.String(), Kind: string(kube.NewTWD)}
}

// Group is a problem with the TWDs that have it.
type Group struct {
	Problem
	TWDs []*kube.TWD
}

// Groups gathers TWDs by the ID of their problem.
type Groups map[string]*Group

// Add notes that the TWDs have a problem. A group keeps the wording that it was first given.
func (g Groups) Add(p *Problem, twds ...*kube.TWD) {
	if g[p.ID] == nil {
		g[p.ID] = &Group{Problem: *p}
	}
	g[p.ID].TWDs = append(g[p.ID].TWDs, twds...)
}

// Sort orders TWDs, so that a group reads the same from one look to the next.
func Sort(twds []*kube.TWD) {
	slices.SortFunc(twds, func(a, b *kube.TWD) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
}

// Names spells the first few of some TWDs, and counts the rest.
func Names(twds []*kube.TWD) string {
	var names []string
	for _, t := range twds[:min(len(twds), shownNames)] {
		names = append(names, t.Namespace+"/"+t.Name)
	}
	if more := len(twds) - len(names); more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), more)
	}
	return strings.Join(names, ", ")
}

// Finding words the group for an incident. A place that cannot be listed counts as at least one TWD.
func (g *Group) Finding() incident.Finding {
	f := incident.Finding{
		ID: g.ID, Kind: incident.Unwatched, Object: g.About, WorkerDeployments: max(1, len(g.TWDs)),
		Remedy: advice.ForUnwatched(g.Fix),
	}
	if f.Object == nil {
		f.Object = new(g.TWDs[0].Object())
	}
	cause := text.Truncate(g.Cause, maxCause)
	switch {
	case g.Unlisted:
		f.Cause = cause + "."
	case len(g.TWDs) == 1:
		f.Deployment, f.Cause = g.TWDs[0].Deployment(), fmt.Sprintf("%s is not watched: %s.", Names(g.TWDs), cause)
	default:
		f.Cause = fmt.Sprintf("%s are not watched, such as %s: %s. They are %s.",
			text.Count(len(g.TWDs), "worker deployment"), Names(g.TWDs[:1]), cause, Names(g.TWDs))
	}
	return f
}
