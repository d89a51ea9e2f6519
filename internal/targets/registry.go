package targets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

const (
	// Retention is how long a target with no TWD, a vacated queue and the
	// content of a deleted Secret are kept.
	Retention = 7 * 24 * time.Hour
)

// Hooks are told of changes. They must not block or call the Registry.
type Hooks struct {
	// Discovered is told of a target that was not known before.
	Discovered func(incident.Target)
	// SecretSpoiled is told the namespace of a Secret that turned malformed.
	SecretSpoiled func(namespace string)
}

// Registry holds the targets and their clients. Every replica keeps one, so
// that a standby has the credentials when it takes over.
type Registry struct {
	pool        *temporal.Pool
	secrets     *secrets
	configured  []configured
	namespaces  []string
	readSecrets bool
	timing      config.Timing
	discovered  func(incident.Target)

	mu sync.Mutex
	// refs holds the deployment of each TWD, by UID.
	refs    map[string]incident.DeploymentRef
	known   map[incident.Target]*record
	clients map[incident.Endpoint]*endpointClient
	// recorded holds the known targets that the ledger has spoken of since their newest TWD appeared.
	// inherited holds those of them that were unused when the term began, until the ledger has been read.
	recorded, inherited map[incident.Target]bool
	// changed wakes Memory.Run.
	changed retry.Wake
}

// New returns a registry of the configured targets.
func New(cfg config.Config, cluster kubernetes.Interface, pool *temporal.Pool, hooks Hooks) *Registry {
	r := &Registry{
		pool:        pool,
		secrets:     &secrets{kube: cluster, changed: hooks.SecretSpoiled, cache: map[secretRef]*secret{}},
		namespaces:  cfg.Kubernetes.Namespaces,
		readSecrets: cfg.Kubernetes.ReadSecrets,
		timing:      cfg.Timing(),
		discovered:  hooks.Discovered,
		refs:        map[string]incident.DeploymentRef{},
		known:       map[incident.Target]*record{},
		recorded:    map[incident.Target]bool{},
		clients:     map[incident.Endpoint]*endpointClient{},
		changed:     retry.NewWake(),
	}
	for _, t := range cfg.Targets {
		for _, namespace := range t.Namespaces {
			target, source := incident.Target{Address: t.Address, Namespace: namespace}, fileCredentials(t)
			r.configured = append(r.configured, configured{
				target: target, source: source, client: pool.Client(target, source), secured: t.APIKeyFile != "" || t.TLS != nil,
			})
		}
	}
	return r
}

// Set says where the TWD with this UID lives now; an unknown endpoint means nowhere.
func (r *Registry) Set(uid string, ref incident.DeploymentRef) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.refs[uid] == ref {
		return
	}
	delete(r.refs, uid)
	if ref.Known() {
		r.refs[uid] = ref
		delete(r.recorded, ref.Target)
		r.learn(ref)
	}
	r.wake()
}

// Learn makes a deployment's target known, as for a TWD that is already gone.
func (r *Registry) Learn(ref incident.DeploymentRef) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.learn(ref)
	r.wake()
}

func (r *Registry) learn(ref incident.DeploymentRef) {
	rec := r.known[ref.Target]
	if rec == nil {
		rec = &record{Target: ref.Target}
		r.known[ref.Target] = rec
		defer r.announce(ref.Target)
	}
	rec.add(ref)
	delete(r.inherited, ref.Target)
}

func (r *Registry) announce(target incident.Target) {
	if r.discovered != nil {
		r.discovered(target)
	}
}

func (r *Registry) wake() { r.changed.Signal() }

// Entry is a target with all that a scan needs.
type Entry struct {
	incident.Target
	// Clients holds one client for each set of credentials, best first.
	Clients []*temporal.Client
	// Covers says which deployments to report on; nil means all.
	Covers  func(deployment string) bool
	Vacated []incident.Vacated
	// Deployments are those that TWDs have there.
	Deployments []string
}

// List returns every target, the configured ones first.
func (r *Registry) List() []Entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	entries := make([]Entry, 0, len(r.configured)+len(r.known))
	places := map[incident.Target]int{}
	for _, c := range r.configured {
		if _, listed := places[c.target]; !listed {
			places[c.target] = len(entries)
		}
		entries = append(entries, Entry{Target: c.target, Clients: []*temporal.Client{c.client}})
	}
	deployments := map[incident.Target][]string{}
	for _, ref := range r.refs {
		deployments[ref.Target] = append(deployments[ref.Target], ref.Deployment)
	}
	byName := func(a, b incident.Target) int { return cmp.Compare(a.String(), b.String()) }
	for _, target := range slices.SortedFunc(maps.Keys(r.known), byName) {
		rec := r.known[target]
		i, listed := places[target]
		if !listed {
			i, entries = len(entries), append(entries, Entry{Target: target, Covers: r.covers(rec)})
		}
		entries[i].Vacated, entries[i].Deployments = slices.Concat(rec.Vacated, rec.Queues), deployments[target]
		entries[i].Clients = r.appendClients(entries[i].Clients, rec.Endpoints)
	}
	return entries
}

// RefOf returns the deployment of the existing TWD with a UID, if it is known.
func (r *Registry) RefOf(uid string) incident.DeploymentRef {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.refs[uid]
}

// ListPinned calls each for up to limit of a version's open pinned runs.
func (r *Registry) ListPinned(ctx context.Context, target incident.Target, v incident.Version, limit int, each func(incident.Run) error) error {
	client, err := r.Reader(ctx, target)
	if err != nil {
		return fmt.Errorf("%s: %w", target, err)
	}
	return client.ListPinned(ctx, v, limit, each)
}

// Reader returns a client that can read the target, whoever's credentials it has.
func (r *Registry) Reader(ctx context.Context, target incident.Target) (*temporal.Client, error) {
	entries := r.List()
	i := slices.IndexFunc(entries, func(e Entry) bool { return e.Target == target })
	if i < 0 || len(entries[i].Clients) == 0 {
		return nil, errors.New("the target is not known")
	}
	return firstUsable(ctx, entries[i].Clients), nil
}

// firstUsable returns the first client whose credentials work, or else the last.
func firstUsable(ctx context.Context, clients []*temporal.Client) *temporal.Client {
	for _, c := range clients[:len(clients)-1] {
		// Describing any name shows whether the credentials work.
		if _, err := c.DescribeDeployment(ctx, temporal.Identity); !temporal.IsUnusable(err) {
			return c
		}
	}
	return clients[len(clients)-1]
}

// appendClients adds a client for each endpoint that could differ in its rights.
func (r *Registry) appendClients(clients []*temporal.Client, endpoints []incident.Endpoint) []*temporal.Client {
	anonymous := map[incident.Endpoint]bool{}
	configured := len(clients) > 0
	for _, endpoint := range endpoints {
		if secretOf(endpoint).name == "" {
			transport := transportOf(endpoint)
			if anonymous[transport] || (configured && transport == incident.Endpoint{Target: endpoint.Target}) {
				continue
			}
			anonymous[transport] = true
		}
		if c := r.client(endpoint); !slices.Contains(clients, c) {
			clients = append(clients, c)
		}
	}
	return clients
}

func (r *Registry) covers(rec *record) func(string) bool {
	if len(r.namespaces) == 0 {
		return nil
	}
	renamed := slices.Clone(rec.Renamed)
	return func(deployment string) bool {
		tenant, found := incident.DeploymentName(deployment).K8sNamespace()
		return (found && kube.InScope(r.namespaces, tenant)) || slices.Contains(renamed, deployment)
	}
}

// Run keeps Secrets fresh and closes idle clients until ctx ends, then closes
// all clients. After each round it tells expiries when each target's first
// client certificate expires.
func (r *Registry) Run(ctx context.Context, expiries func(map[incident.Target]time.Time)) {
	defer r.Close()
	ticker := time.NewTicker(r.timing.Retry)
	defer ticker.Stop()
	for {
		expiries(r.refresh(ctx))
		r.secrets.expire(time.Now().Add(-Retention))
		r.closeClients(time.Now().Add(-r.timing.ClientIdle))
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (r *Registry) refresh(ctx context.Context) map[incident.Target]time.Time {
	r.mu.Lock()
	endpoints := map[incident.Endpoint]bool{}
	for _, ref := range r.refs {
		if r.needsSecret(ref) {
			endpoints[ref.Endpoint] = true
		}
	}
	r.mu.Unlock()

	expiries := map[incident.Target]time.Time{}
	note := func(target incident.Target, creds temporal.Credentials, err error) {
		if at := creds.Expiry(); err == nil && !at.IsZero() && (expiries[target].IsZero() || at.Before(expiries[target])) {
			expiries[target] = at
		}
	}
	for endpoint := range endpoints {
		creds, err := r.endpointCredentials(ctx, endpoint, r.timing.SecretRefresh)
		note(endpoint.Target, creds, err)
	}
	for _, c := range r.configured {
		creds, err := c.source(ctx)
		note(c.target, creds, err)
	}
	return expiries
}

// closeClients closes the clients last used before the given time, except those that scans use.
func (r *Registry) closeClients(before time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for endpoint, c := range r.clients {
		if rec := r.known[endpoint.Target]; c.used.Before(before) && (rec == nil || !slices.Contains(rec.Endpoints, endpoint)) {
			c.Close()
			delete(r.clients, endpoint)
		}
	}
}

// Close closes every client.
func (r *Registry) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.clients {
		c.Close()
	}
	clear(r.clients)
	for _, c := range r.configured {
		c.client.Close()
	}
}
