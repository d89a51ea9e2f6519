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

// routeClient is the client of one route.
type routeClient struct {
	*temporal.Client
	used time.Time
}

// Client returns the client for reading through a route: that of a configured
// target with credentials and exactly that address and namespace, else the route's own.
func (r *Registry) Client(route Route) *temporal.Client {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.client(route)
}

// ClientToChange returns the client that may change a deployment, or nil if
// there is none. Configured credentials change only the tenant's own
// deployments, or a TWD could name any deployment and have pinwatch delete it.
func (r *Registry) ClientToChange(site Site) *temporal.Client {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.securedTarget(site.Target)
	switch {
	case c != nil && ownName(site):
		return c.client
	case c != nil && (secretOf(site.Route).name == "" || !r.readSecrets):
		return nil
	default:
		return r.ownClient(site.Route)
	}
}

func (r *Registry) client(route Route) *temporal.Client {
	if c := r.securedTarget(route.Target); c != nil {
		return c.client
	}
	return r.ownClient(route)
}

func (r *Registry) securedTarget(target incident.Target) *configured {
	for i := range r.configured {
		if c := &r.configured[i]; c.target == target && c.secured {
			return c
		}
	}
	return nil
}

func (r *Registry) ownClient(route Route) *temporal.Client {
	c := r.clients[route]
	if c == nil {
		c = &routeClient{Client: r.pool.TenantClient(route.Tenant, route.Target, func(ctx context.Context) (temporal.Credentials, error) {
			return r.routeCredentials(ctx, route, r.timing.SecretAge)
		})}
		r.clients[route] = c
	}
	c.used = time.Now()
	return c.Client
}

func (r *Registry) routeCredentials(ctx context.Context, route Route, maxAge time.Duration) (temporal.Credentials, error) {
	refs := secretsOf(route)
	switch {
	case route.ServiceAccountToken:
		return temporal.Credentials{}, errors.New("pinwatch does not support spec.serviceAccountToken: add this address and namespace, with credentials, under targets")
	case len(refs) > 0 && !r.readSecrets:
		return temporal.Credentials{}, errors.New("kubernetes.readSecrets is false: add this address and namespace, with credentials, under targets")
	}
	var creds temporal.Credentials
	for _, ref := range refs {
		usable, err := r.secrets.get(ctx, ref, route.Address, maxAge, min(maxAge, r.timing.Retry))
		switch {
		case usable == nil:
			return temporal.Credentials{}, err
		case ref.authority:
			creds.CA = slices.Concat(usable.CA, []byte("\n"), creds.CA)
		default:
			creds = *usable
		}
	}
	creds.ServerName = route.ServerName
	return creds, nil
}

// Unusable returns why there are no credentials to read through a route, or nil if there are some.
func (r *Registry) Unusable(ctx context.Context, route Route) error {
	if r.securedTarget(route.Target) != nil {
		return nil
	}
	_, err := r.routeCredentials(ctx, route, r.timing.SecretRefresh)
	return err
}

// LoadSecret reads a route's Secrets unless they were read lately, so that they are in
// memory before they can be deleted. It returns what is wrong with them now.
func (r *Registry) LoadSecret(ctx context.Context, site Site) error {
	if !r.needsSecret(site) {
		return nil
	}
	var errs []error
	for _, ref := range secretsOf(site.Route) {
		_, err := r.secrets.get(ctx, ref, site.Address, r.timing.SecretRefresh, r.timing.Retry)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (r *Registry) needsSecret(site Site) bool {
	covered := r.securedTarget(site.Target) != nil && ownName(site)
	return r.readSecrets && len(secretsOf(site.Route)) > 0 && !covered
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
