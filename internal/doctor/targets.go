package doctor

import (
	"context"
	"errors"
	"slices"

	"go.temporal.io/api/serviceerror"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// probe is a version that does not exist. Asking about it tests the same calls as a scan, at no cost.
var probe = incident.Version{Deployment: "pinwatch-doctor", BuildID: "probe"}

// access is one set of credentials for one target.
type access struct {
	subject string
	client  *temporal.Client
	// remembered is set when no TWD or configured target leads there any more.
	remembered bool
	// deployments are some of those that the cluster has there.
	deployments []string
}

// maxCompared bounds the deployments of a target that are compared with the visibility index.
const maxCompared = 10

func checkTargets(ctx context.Context, found discovered, registry *targets.Registry) []Check {
	var all []*access
	seen := map[*temporal.Client]*access{}
	add := func(client *temporal.Client, origin string, remembered bool) *access {
		if seen[client] == nil {
			seen[client] = &access{subject: client.Target().String() + " (" + origin + ")", client: client, remembered: remembered}
			all = append(all, seen[client])
		}
		return seen[client]
	}
	for _, entry := range registry.List() {
		add(entry.Clients[0], "configured", false)
	}
	for _, twd := range found.twds {
		ref := twd.ref
		a := add(registry.Client(ref.Endpoint), "from "+ref.K8sNamespace, false)
		if len(a.deployments) < maxCompared && temporal.SafeName(ref.Deployment) {
			a.deployments = append(a.deployments, ref.Deployment)
		}
	}
	for _, endpoint := range found.remembered {
		add(registry.Client(endpoint), "remembered from "+endpoint.K8sNamespace, true)
	}
	if len(all) == 0 {
		return []Check{{areaTargets, "targets", Warning, "none is known, so nothing is scanned", "list one under targets, or create a worker deployment"}}
	}
	checks := reconcile.Map(all, checksAtOnce, func(a *access) Check { return a.check(ctx) })
	for _, ref := range slices.DeleteFunc(found.tornDown, func(s incident.DeploymentRef) bool { return registry.ClientToChange(s) != nil }) {
		checks = append(checks, Check{areaTargets, "deployment " + ref.Deployment, Warning,
			"cannot be torn down: configured credentials change only deployments named " + ref.K8sNamespace + "/…",
			"give its Connection a Secret of its own, with kubernetes.readSecrets on, or annotate it pinwatch.dev/teardown=skip"})
	}
	return checks
}

func (a *access) check(ctx context.Context) Check {
	check := Check{Area: areaTargets, Subject: a.subject, Status: OK, Detail: "deployments and pinned runs can be read"}
	pinned, err := read(ctx, a.client)
	if err == nil {
		err = a.client.AwaitIndex(ctx, a.deployments...)
	}
	switch setup, known := errors.AsType[*temporal.SetupError](err); {
	case known:
		check.Status, check.Detail, check.Fix = Failed, setup.Cause, setup.Cure
	case err != nil && a.remembered:
		check.Status, check.Detail = Warning, err.Error()
		check.Fix = "no worker deployment uses it now; to keep scanning it, list it under targets with credentials"
	case err != nil:
		check.Status, check.Detail, check.Fix = Failed, err.Error(), fixFor(err)
	case pinned.UpperBound:
		check.Status, check.Detail = Warning, "the server refuses the precise query, so counts include AutoUpgrade runs"
		check.Fix = "upgrade the server and its visibility schema, to get the search attribute TemporalWorkflowVersioningBehavior"
	case !a.client.MarksReplayFailures():
		check.Status, check.Detail = Warning, "ReplayFailing is not checked: "+temporal.ErrNoReportedProblems.Error()
		check.Fix = "upgrade the server; until then only pinwatch explain shows a run that fails replay"
	}
	return check
}

// read makes each kind of call that a scan makes.
func read(ctx context.Context, client *temporal.Client) (temporal.Pinned, error) {
	if _, err := client.NamespaceID(ctx); err != nil {
		return temporal.Pinned{}, err
	}
	if _, err := client.DescribeVersion(ctx, probe); err != nil {
		return temporal.Pinned{}, err
	}
	if _, err := client.ListDeployments(ctx); err != nil {
		return temporal.Pinned{}, err
	}
	if err := client.ListPinned(ctx, probe, 1, func(incident.Run) error { return nil }); err != nil {
		return temporal.Pinned{}, err
	}
	return client.CountPinned(ctx, probe)
}

func fixFor(err error) string {
	switch {
	case errors.Is(err, temporal.ErrNoCredentials):
		return "correct the Secret that the Connection names, or list this address and namespace under targets with credentials"
	case temporal.IsDenied(err):
		return "use an API key or certificate that may read this namespace and, for teardowns, write to it"
	case is[*serviceerror.NamespaceNotFound](err):
		return "correct the name in targets, or in spec.workerOptions.temporalNamespace"
	case is[*serviceerror.InvalidArgument](err):
		return "the visibility store must have the search attribute TemporalWorkerDeploymentVersion: upgrade its schema"
	case is[*serviceerror.Unimplemented](err):
		return "upgrade the server to one with Worker Deployments, and set system.enableDeploymentVersions"
	case temporal.IsOverloaded(err):
		return "check the server's health: its database, its visibility store, and its worker service, which runs the deployments' workflows"
	case temporal.IsTimeout(err):
		return "check that the address is Temporal's gRPC port, any network policy, and the server's health; if it is only slow, raise temporal.callTimeout"
	case is[*serviceerror.ResourceExhausted](err):
		return "try again; if it lasts, lower temporal.visibilityRPS or raise the namespace's limit"
	default:
		return "check the address (the gRPC port, not the web UI's), the TLS settings, and any network policy"
	}
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
