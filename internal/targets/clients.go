package targets

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// configured is a target from the configuration file.
type configured struct {
	target incident.Target
	source temporal.CredentialSource
	client *temporal.Client
	// secured is false for a target that gives no credentials and no TLS.
	secured bool
}

// endpointClient is the client of one endpoint.
type endpointClient struct {
	*temporal.Client
	used time.Time
}

// Client returns the client for reading through an endpoint: that of a configured
// target with credentials and exactly that address and namespace, else the endpoint's own.
func (r *Registry) Client(endpoint incident.Endpoint) *temporal.Client {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.client(endpoint)
}

// ClientToChange returns the client that may change a deployment, or nil if
// there is none. Configured credentials change only the tenant's own
// deployments, or a TWD could name any deployment and have pinwatch delete it.
func (r *Registry) ClientToChange(ref incident.DeploymentRef) *temporal.Client {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.securedTarget(ref.Target)
	switch {
	case c != nil && ownName(ref):
		return c.client
	case c != nil && (secretOf(ref.Endpoint).name == "" || !r.readSecrets):
		return nil
	default:
		return r.ownClient(ref.Endpoint)
	}
}

func (r *Registry) client(endpoint incident.Endpoint) *temporal.Client {
	if c := r.securedTarget(endpoint.Target); c != nil {
		return c.client
	}
	return r.ownClient(endpoint)
}

func (r *Registry) securedTarget(target incident.Target) *configured {
	for i := range r.configured {
		if c := &r.configured[i]; c.target == target && c.secured {
			return c
		}
	}
	return nil
}

func (r *Registry) ownClient(endpoint incident.Endpoint) *temporal.Client {
	c := r.clients[endpoint]
	if c == nil {
		c = &endpointClient{Client: r.pool.TenantClient(endpoint.K8sNamespace, endpoint.Target, func(ctx context.Context) (temporal.Credentials, error) {
			return r.endpointCredentials(ctx, endpoint, r.timing.SecretAge)
		})}
		r.clients[endpoint] = c
	}
	c.used = time.Now()
	return c.Client
}

func (r *Registry) endpointCredentials(ctx context.Context, endpoint incident.Endpoint, maxAge time.Duration) (temporal.Credentials, error) {
	refs := secretsOf(endpoint)
	switch {
	case endpoint.ServiceAccountToken:
		return temporal.Credentials{}, errors.New("pinwatch does not support spec.serviceAccountToken: add this address and namespace, with credentials, under targets")
	case len(refs) > 0 && !r.readSecrets:
		return temporal.Credentials{}, errors.New("kubernetes.readSecrets is false: add this address and namespace, with credentials, under targets")
	}
	var creds temporal.Credentials
	for _, needed := range refs {
		usable, err := r.secrets.get(ctx, needed, endpoint.Address, maxAge, min(maxAge, r.timing.Retry))
		switch {
		case usable == nil:
			return temporal.Credentials{}, err
		case needed.authority:
			creds.CA = slices.Concat(usable.CA, []byte("\n"), creds.CA)
		default:
			creds = *usable
		}
	}
	creds.ServerName = endpoint.ServerName
	return creds, nil
}

// Unusable returns why there are no credentials to read through an endpoint, or nil if there are some.
func (r *Registry) Unusable(ctx context.Context, endpoint incident.Endpoint) error {
	if r.securedTarget(endpoint.Target) != nil {
		return nil
	}
	_, err := r.endpointCredentials(ctx, endpoint, r.timing.SecretRefresh)
	return err
}

// LoadSecret reads an endpoint's Secrets unless they were read lately, so that they are in
// memory before they can be deleted. It returns what is wrong with them now.
func (r *Registry) LoadSecret(ctx context.Context, ref incident.DeploymentRef) error {
	if !r.needsSecret(ref) {
		return nil
	}
	var errs []error
	for _, needed := range secretsOf(ref.Endpoint) {
		_, err := r.secrets.get(ctx, needed, ref.Address, r.timing.SecretRefresh, r.timing.Retry)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (r *Registry) needsSecret(ref incident.DeploymentRef) bool {
	covered := r.securedTarget(ref.Target) != nil && ownName(ref)
	return r.readSecrets && len(secretsOf(ref.Endpoint)) > 0 && !covered
}

// fileCredentials reads the files at every call, so a rotation needs no restart.
func fileCredentials(t config.Target) temporal.CredentialSource {
	return func(context.Context) (temporal.Credentials, error) {
		var problem error
		read := func(path string) []byte {
			if path == "" {
				return nil
			}
			content, err := os.ReadFile(path) // The operator's own path.
			if err == nil && strings.TrimSpace(string(content)) == "" {
				err = fmt.Errorf("%s is empty", path)
			}
			problem = errors.Join(problem, err)
			return content
		}
		creds := temporal.Credentials{APIKey: string(read(t.APIKeyFile))}
		if t.TLS != nil {
			creds.TLS, creds.ServerName = true, t.TLS.ServerName
			creds.Cert, creds.Key, creds.CA = read(t.TLS.CertFile), read(t.TLS.KeyFile), read(t.TLS.CAFile)
		}
		return creds, problem
	}
}
