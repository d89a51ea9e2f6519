package targets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/ledger"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// Loan is what a person's command wants the daemon's credentials for.
type Loan struct {
	incident.Target
	// Endpoints are the ways to the target that are known, best first.
	Endpoints []incident.Endpoint
	// K8sNamespace is that of the TWD which the command is about, if there was one.
	K8sNamespace string
	// Changes names the deployment whose runs the command changes. It is empty for one that only reads.
	Changes string
}

// RememberedFor returns the endpoints that the ledger has for one target.
func RememberedFor(ctx context.Context, configMaps coreclient.ConfigMapInterface, target incident.Target) ([]incident.Endpoint, error) {
	stored, err := ledger.NewTable[record](configMaps, recordKind).Get(ctx, (&record{Target: target}).id())
	if errors.Is(err, ledger.ErrNotFound) {
		return nil, nil
	}
	return stored.Endpoints, err
}

// Borrow returns a client that reaches a target as the daemon does, or why there are no credentials
// for it. A target that is neither configured nor has an endpoint gets a client with none.
func (r *Registry) Borrow(ctx context.Context, loan Loan) (*temporal.Client, error) {
	if c := r.securedTarget(loan.Target); c != nil {
		// A TWD may claim any name. With no TWD, only the person has chosen it.
		claimed := loan.Changes != "" && loan.K8sNamespace != ""
		if !claimed || incident.DeploymentName(loan.Changes).BelongsTo(loan.K8sNamespace) {
			c.client.Confine()
			_, err := c.source(ctx)
			return c.client, err
		}
	}
	var clients []*temporal.Client
	var problem error
	for _, endpoint := range r.endpointsFor(loan) {
		client, err := r.borrowThrough(ctx, endpoint, loan)
		if err != nil {
			problem = cmp.Or(problem, err)
		} else if !slices.Contains(clients, client) {
			clients = append(clients, client)
		}
	}
	if len(clients) == 0 {
		return nil, problem
	}
	client := firstUsable(ctx, clients)
	if problem != nil {
		// What is left may lack even TLS, which looks like an outage.
		if _, err := client.DescribeDeployment(ctx, temporal.Identity); err != nil {
			return nil, fmt.Errorf("%w; and with another Connection's: %w", problem, err)
		}
	}
	return client, nil
}

// endpointsFor returns at least one endpoint, those of the deployment's own Kubernetes namespace first.
func (r *Registry) endpointsFor(loan Loan) []incident.Endpoint {
	var own, others []incident.Endpoint
	for _, endpoint := range loan.Endpoints {
		switch {
		case endpoint.Target != loan.Target:
		case loan.isOwn(endpoint):
			own = append(own, endpoint)
		default:
			others = append(others, endpoint)
		}
	}
	configured := slices.ContainsFunc(r.configured, func(c configured) bool { return c.target == loan.Target })
	if configured || len(own)+len(others) == 0 {
		others = append(others, incident.Endpoint{Target: loan.Target})
	}
	return append(own, others...)
}

func (l Loan) isOwn(endpoint incident.Endpoint) bool {
	if l.K8sNamespace != "" {
		return endpoint.K8sNamespace == l.K8sNamespace
	}
	return incident.DeploymentName(l.Changes).BelongsTo(endpoint.K8sNamespace)
}

// borrowThrough lets anyone's credentials read, as a scan does, but only a tenant's own change its deployments.
func (r *Registry) borrowThrough(ctx context.Context, endpoint incident.Endpoint, loan Loan) (*temporal.Client, error) {
	if loan.Changes == "" {
		return r.Client(endpoint), r.Unusable(ctx, endpoint)
	}
	if !loan.isOwn(endpoint) && (secretOf(endpoint).name != "" || r.securedTarget(loan.Target) != nil) {
		return nil, fmt.Errorf("the credentials that are known are not for changing %s: they belong to another Kubernetes namespace, or to the daemon", loan.Changes)
	}
	client := r.ClientToChange(incident.DeploymentRef{Endpoint: endpoint, Deployment: loan.Changes})
	if client == nil {
		return nil, fmt.Errorf("configured credentials change only deployments named %s/…", endpoint.K8sNamespace)
	}
	_, err := r.endpointCredentials(ctx, endpoint, r.timing.SecretRefresh)
	return client, err
}
