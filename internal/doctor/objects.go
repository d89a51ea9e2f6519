package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/lifeboat"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/twds"
)

// discovered is where the cluster says that deployments live.
type discovered struct {
	// listed is false if the TWDs could not be read.
	listed bool
	twds   []watchedTWD
	// tornDown holds the deployments that pinwatch would have to change.
	tornDown []incident.DeploymentRef
	// remembered holds the endpoints in the ledger, whose TWDs may be gone.
	remembered             []incident.Endpoint
	usesClusterConnections bool
}

// watchedTWD is a TWD whose target is known.
type watchedTWD struct {
	*kube.TWD
	ref incident.DeploymentRef
}

// objects checks every TWD with its Connection, and the targets in the ledger.
func (d Doctor) objects(ctx context.Context) (found discovered, checks []Check) {
	var err error
	if found.remembered, err = targets.Remembered(ctx, d.Cluster.Typed.CoreV1().ConfigMaps(d.StateNamespace)); err != nil {
		checks = append(checks, Check{areaObjects, "ledger", Failed, err.Error(), "grant the rights listed above, or pass --state-namespace"})
	}
	for _, ignored := range twds.IgnoredEverywhere(d.Config.Teardown) {
		checks = append(checks, Check{areaObjects, "configuration", Warning, ignored.Cause, ignored.Fix})
	}
	listed, err := d.Cluster.ListTWDs(ctx, d.Config.Kubernetes.Namespaces)
	var connections []*kube.Connection
	if err == nil {
		connections, err = d.Cluster.ListConnections(ctx, d.Config.Kubernetes.Namespaces)
	}
	if err != nil {
		return found, append(checks, Check{areaObjects, "worker deployments", Failed, err.Error(), "grant the rights listed above, or narrow kubernetes.namespaces"})
	}
	found.listed = true
	var shared []*kube.Connection
	var sharedErr error
	if found.usesClusterConnections = slices.ContainsFunc(listed, usesClusterConnection); found.usesClusterConnections {
		shared, sharedErr = d.Cluster.ListClusterConnections(ctx)
	}
	connectionOf := kube.ConnectionFinder(append(connections, shared...))
	enforce, held := d.Config.Teardown.Mode == config.Enforce, 0
	problems := remarks{area: areaObjects}
	twds.Sort(listed)
	for _, twd := range listed {
		connection := connectionOf(twd)
		problem := twds.ProblemOf(twd, connection)
		if sharedErr != nil && usesClusterConnection(twd) {
			problem = twds.ClusterConnectionsUnreadable(sharedErr)
		}
		problems.note(twd, problem, d.Config.Teardown)
		if twd.Held() {
			held++
		}
		if ref := (incident.DeploymentRef{Endpoint: targets.EndpointOf(twd, connection), Deployment: twd.Deployment()}); ref.Known() {
			found.twds = append(found.twds, watchedTWD{twd, ref})
			if skipped, _ := twd.Skipped(); enforce && !skipped && (!twd.Controllers() || lifeboat.TakesOver(d.Config, twd)) {
				found.tornDown = append(found.tornDown, ref)
			}
		}
	}
	summary := Check{Area: areaObjects, Subject: "worker deployments", Status: OK, Detail: fmt.Sprintf("%d found, %d with pinwatch's finalizer", len(listed), held)}
	if held > 0 && !enforce {
		summary.Status, summary.Fix = Warning, "observe mode never removes a finalizer, so their deletion would hang: run pinwatch release"
	}
	return found, slices.Concat([]Check{summary}, checks, problems.checks())
}

func usesClusterConnection(t *kube.TWD) bool { return t.Connection.Kind == kube.ClusterConnection }

// remarks gives one line to all the TWDs of a kind that have the same thing wrong.
type remarks struct {
	area string
	// lines have only the kind as their subject.
	lines []Check
	twds  map[Check][]*kube.TWD
}

// note takes in a TWD with the reason that it cannot be watched, or nil.
func (r *remarks) note(twd *kube.TWD, problem *twds.Problem, cfg config.Teardown) {
	switch {
	case problem != nil && twd.Terminating():
		r.add(twd, Warning, "is being deleted, and "+problem.Cause, "if the daemon had not seen it before, look for stranded runs with pinwatch scan")
	case problem != nil:
		r.add(twd, Failed, problem.Cause+", so it is not watched", problem.Fix)
	}
	if _, err := twd.Skipped(); err != nil {
		r.add(twd, Warning, err.Error(), "correct or remove the annotation "+kube.TeardownAnnotation)
	}
	if _, err := twd.DrainTimeout(cfg.DrainTimeout); err != nil {
		r.add(twd, Warning, err.Error(), "correct or remove the annotation "+kube.DrainAnnotation)
	}
	for _, ignored := range twds.IgnoredFor(twd, cfg) {
		r.add(twd, Warning, ignored.Cause, ignored.Fix)
	}
}

func (r *remarks) add(twd *kube.TWD, status Status, detail, fix string) {
	line := Check{r.area, string(twd.Kind), status, detail, fix}
	if r.twds == nil {
		r.twds = map[Check][]*kube.TWD{}
	}
	if r.twds[line] == nil {
		r.lines = append(r.lines, line)
	}
	r.twds[line] = append(r.twds[line], twd)
}

func (r *remarks) checks() []Check {
	checks := slices.Clone(r.lines)
	for n, line := range r.lines {
		checks[n].Subject += " " + twds.Names(r.twds[line])
	}
	return checks
}
