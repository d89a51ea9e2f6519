// Package temporal is the only package that talks to Temporal. It owns the
// connections, credentials, queries and rate limits, and gives every call a deadline.
package temporal

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.temporal.io/api/workflowservice/v1"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Identity is what pinwatch calls itself in Temporal, and its manager identity.
// It is a constant so that any replica can carry on another's teardown.
const Identity = "pinwatch"

// throttleRetries is how often a throttled call is made again.
const throttleRetries = 4

// CallResult is how a call ended, for metrics.
type CallResult string

// The results of a call. An answer such as "not found" is CallOK.
const (
	CallOK        CallResult = "ok"
	CallThrottled CallResult = "throttled"
	CallFailed    CallResult = "error"
)

// Options bound the calls to each target.
type Options struct {
	VisibilityRPS float64
	CallTimeout   time.Duration
	// OnCall, if set, is told of every call made.
	OnCall func(target incident.Target, method string, result CallResult)
}

// Pool makes clients that share each target's rate limit.
type Pool struct {
	options Options
	dialer  dialer

	mu sync.Mutex
	// limits is keyed by Target.String, and by namespace ID once that is known.
	limits  map[string]*limits
	clients map[*Client]struct{}
}

// NewPool returns an empty pool.
func NewPool(options Options) *Pool {
	return &Pool{
		options: options, limits: map[string]*limits{}, clients: map[*Client]struct{}{},
		dialer: dialer{usable: map[connectionKey]*connection{}, held: map[*Client]*connection{}},
	}
}

// Client returns a new client with the operator's own credentials. It dials at its first call.
func (p *Pool) Client(target incident.Target, source CredentialSource) *Client {
	return p.TenantClient("", target, source)
}

// TenantClient is Client for a Kubernetes namespace's credentials. Clients share a connection
// only while they have the same tenant, or none, and the same address and credentials.
func (p *Pool) TenantClient(tenant string, target incident.Target, source CredentialSource) *Client {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.limits[target.String()] == nil {
		p.limits[target.String()] = newLimits(p.options.VisibilityRPS)
	}
	c := newClient(p, target, source)
	c.tenant = tenant
	p.clients[c] = struct{}{}
	return c
}

func newClient(p *Pool, target incident.Target, source CredentialSource) *Client {
	return &Client{
		pool: p, target: target, source: source, underWay: newUnderWay(), largeReply: semaphore.NewWeighted(1),
		mappingCheck: semaphore.NewWeighted(1), versionCheck: semaphore.NewWeighted(1), writes: &indexWrites{},
	}
}

func (p *Pool) limitsOf(target incident.Target) *limits {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l := p.limits[target.String()]; l != nil {
		return l
	}
	return newLimits(p.options.VisibilityRPS) // A last call through a closed client.
}

// merge makes all addresses of one namespace share one limit.
func (p *Pool) merge(target incident.Target, namespaceID string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if shared := p.limits[namespaceID]; shared != nil {
		p.limits[target.String()] = shared
	} else if own := p.limits[target.String()]; own != nil {
		p.limits[namespaceID] = own
	}
}

func (p *Pool) forget(closed *Client) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.clients, closed)
	used := map[string]bool{}
	for c := range p.clients {
		used[c.target.String()], used[c.KnownNamespaceID()] = true, true
	}
	for key := range p.limits {
		if !used[key] {
			delete(p.limits, key)
		}
	}
}

// Client calls one Temporal namespace with one source of credentials. It is
// safe for concurrent use.
type Client struct {
	pool      *Pool
	tenant    string
	target    incident.Target
	source    CredentialSource
	underWay  map[class]*semaphore.Weighted
	namespace atomic.Pointer[namespace]
	closed    atomic.Bool
	confined  atomic.Bool
	// background is set for a client that Background returned.
	background *background

	// largeReply is held for a call whose reply is expected to be large. Like underWay,
	// it is not shared, or a target that hangs would hold up the others.
	largeReply *semaphore.Weighted
	rowSizes   struct{ listed, described, deployments, history rowSize }

	// hintRefused is when the server last refused a query with its hint, and took it without.
	hintRefused atomic.Pointer[time.Time]

	// sqlStore is what checkStore last found.
	sqlStore atomic.Bool
	writes   *indexWrites

	// Each of these two is held for a call, and guards the fields below it.
	mappingCheck   *semaphore.Weighted
	mappingChecked time.Time
	storeChecked   time.Time
	versionCheck   *semaphore.Weighted
	versionChecked time.Time
	serverMinor    int
}

// Target returns the namespace that the client calls.
func (c *Client) Target() incident.Target { return c.target }

// Close drops the connection, once the calls under way have returned and no other client has it.
func (c *Client) Close() {
	c.closed.Store(true)
	c.pool.dialer.close(c)
	c.pool.forget(c)
}

type service = workflowservice.WorkflowServiceClient

// call makes one call inside the target's rate limit and with a deadline, and
// again after a pause if the server throttles it.
func (c *Client) call(ctx context.Context, class class, method string, do func(context.Context, service) error) error {
	if c.background != nil {
		return c.background.call(ctx, class, method, do)
	}
	if slots := c.underWay[class]; slots != nil {
		if err := slots.Acquire(ctx, 1); err != nil {
			return fmt.Errorf("%s: waiting for earlier calls to be answered: %w", method, err)
		}
		defer slots.Release(1)
	}
	for attempt := 0; ; attempt++ {
		limits := c.pool.limitsOf(c.target)
		if err := admit(ctx, limits, class, method); err != nil {
			return err
		}
		err := c.attempt(ctx, method, do)
		throttled := code(err) == codes.ResourceExhausted
		limits.observe(throttled)
		if !throttled || attempt == throttleRetries {
			return err
		}
	}
}

// admit waits for the rate limit, and then runs a changing call's precondition.
func admit(ctx context.Context, limits *limits, class class, method string) error {
	check, checked := ctx.Value(preconditionKey{}).(func(context.Context) error)
	if checked = checked && class == deploymentWrite; checked {
		if err := limits.checking.Acquire(ctx, 1); err != nil {
			return fmt.Errorf("%s: waiting for the rate limit: %w", method, err)
		}
		defer limits.checking.Release(1)
	}
	if err := limits.wait(ctx, class); err != nil {
		return fmt.Errorf("%s: waiting for the rate limit: %w", method, err)
	}
	if checked {
		return check(ctx)
	}
	return nil
}

type preconditionKey struct{}

// WithPrecondition returns a context under which check runs before every call
// that changes a deployment, after any wait for the rate limit. Its error
// stops the call.
func WithPrecondition(ctx context.Context, check func(context.Context) error) context.Context {
	return context.WithValue(ctx, preconditionKey{}, check)
}

func (c *Client) attempt(ctx context.Context, method string, do func(context.Context, service) error) error {
	creds, err := c.source(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNoCredentials, err)
	}
	conn, err := c.pool.dialer.acquire(c, creds)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNoCredentials, err)
	}
	callCtx, cancel := context.WithTimeout(ctx, c.pool.options.CallTimeout)
	defer cancel()
	sent := time.Now()
	err = do(callCtx, conn.sdk.WorkflowService())
	if err != nil {
		awaitDeadline(ctx)
	}

	// A connection that hangs looks healthy to gRPC, and one that was refused
	// backs off for seconds. Dialling again cures both, and follows a name that a failover has moved.
	broken := code(err) == codes.DeadlineExceeded || code(err) == codes.Unavailable || IsStandby(err)
	c.pool.dialer.release(conn, broken)
	if c.pool.options.OnCall != nil {
		c.pool.options.OnCall(c.target, method, resultOf(err))
	}
	switch {
	case err == nil:
		return nil
	case time.Since(sent) >= answerTime:
		return unanswered{describeFailure(method, err, creds.apiKey())}
	default:
		return describeFailure(method, err, creds.apiKey())
	}
}

// awaitDeadline lets a deadline that is about to pass do so. The server ends a call
// a moment before its caller's deadline, and the caller must be able to tell that it was its own.
func awaitDeadline(ctx context.Context) {
	const imminent = 250 * time.Millisecond
	if deadline, set := ctx.Deadline(); set && time.Until(deadline) < imminent {
		<-ctx.Done()
	}
}

func resultOf(err error) CallResult {
	switch {
	case IsStandby(err):
		return CallFailed
	case err == nil, IsNotFound(err), code(err) == codes.FailedPrecondition:
		return CallOK
	case code(err) == codes.ResourceExhausted && !tooLarge(err):
		return CallThrottled
	default:
		return CallFailed
	}
}

// about prepares ctx for a call about the named workflow, task queue or
// deployment. The SDK copies that name into a routing header, and gRPC refuses
// a header that is not printable ASCII; a value that is already set is kept.
func about(ctx context.Context, name string) context.Context {
	if printableASCII(name) {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, "temporal-resource-id", incident.Hash(name))
}
