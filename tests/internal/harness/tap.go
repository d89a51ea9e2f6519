package harness

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// Call is one request that reached a proxy or a stand-in.
type Call struct {
	Seq  int64 // order of arrival, over all proxies and stand-ins
	Time time.Time
	// Method is a Temporal method such as "DeleteWorkerDeploymentVersion", a Kubernetes verb such as
	// "patch" or "watch", a Slack method or "webhook", or "Export" for OTLP.
	Method string
	Write  bool        // it can change something
	Header http.Header // gRPC metadata too

	Request    proto.Message // Temporal and OTLP
	Reply      proto.Message // Temporal: filled in once a hook has forwarded the call, and the hook's to edit
	ClientName string        // Temporal: the common name of the client's certificate

	Path     string // HTTP, with the query
	Resource string // Kubernetes: the plural, such as "configmaps"
	Name     string // Kubernetes: the object's, if the path has one
	Body     []byte // HTTP

	Done bool          // it has been answered
	Took time.Duration // until then
	Err  error         // a hook's error, or Temporal's
}

// Match selects calls.
type Match func(Call) bool

// Any matches every call.
func Any(Call) bool { return true }

// Writes matches the calls that can change something.
func Writes(c Call) bool { return c.Write }

// Method matches calls of any of the methods or verbs.
func Method(names ...string) Match {
	return func(c Call) bool { return slices.Contains(names, c.Method) }
}

// Resource matches Kubernetes calls on any of the resources.
func Resource(plurals ...string) Match {
	return func(c Call) bool { return slices.Contains(plurals, c.Resource) }
}

// Not matches what m does not.
func Not(m Match) Match { return func(c Call) bool { return !m(c) } }

// All matches what every one of ms does.
func All(ms ...Match) Match {
	return func(c Call) bool { return !slices.ContainsFunc(ms, func(m Match) bool { return !m(c) }) }
}

// Nth matches only the nth call, from 1, that m matches. It counts, so give it to hooks only;
// the hooks of several proxies may share one.
func Nth(n int, m Match) Match {
	var seen atomic.Int64
	return func(c Call) bool { return m(c) && seen.Add(1) == int64(n) }
}

// First is like Nth, but matches the first n calls.
func First(n int, m Match) Match {
	var seen atomic.Int64
	return func(c Call) bool { return m(c) && seen.Add(1) <= int64(n) }
}

// Hook decides the fate of a call. It may call forward once; the caller gets the real reply only if
// it then returns nil. The context ends when the caller gives up. Hooks run on a server's
// goroutines, so they may use assert but not require.
type Hook func(ctx context.Context, c Call, forward func() error) error

type rule struct {
	match Match
	hook  Hook
}

// tap records calls and runs hooks on them. Faults are gRPC statuses, which HTTP servers translate.
type tap struct {
	t     T
	mu    sync.Mutex
	calls []*Call
	rules []*rule
}

var callSeq atomic.Int64

func (p *tap) handle(ctx context.Context, c Call, forward func() error) error {
	p.mu.Lock()
	c.Seq, c.Time = callSeq.Add(1), time.Now()
	recorded := new(c)
	p.calls = append(p.calls, recorded)
	rules := slices.Clone(p.rules)
	p.mu.Unlock()

	for _, r := range slices.Backward(rules) {
		if next := forward; r.match(c) {
			forward = func() error { return r.hook(ctx, c, next) }
		}
	}
	err := forward()
	p.mu.Lock()
	defer p.mu.Unlock()
	recorded.Done, recorded.Took, recorded.Err = true, time.Since(c.Time), err
	return err
}

// Calls returns the calls that match all of ms, in order of arrival.
func (p *tap) Calls(ms ...Match) []Call {
	p.mu.Lock()
	defer p.mu.Unlock()
	var calls []Call
	for _, c := range p.calls {
		if All(ms...)(*c) {
			calls = append(calls, *c)
		}
	}
	return calls
}

// Count returns how many calls match all of ms.
func (p *tap) Count(ms ...Match) int { return len(p.Calls(ms...)) }

// Counts returns the number of calls by method.
func (p *tap) Counts() map[string]int {
	counts := map[string]int{}
	for _, c := range p.Calls() {
		counts[c.Method]++
	}
	return counts
}

// WaitCalls waits until at least n calls match all of ms.
func (p *tap) WaitCalls(n int, ms ...Match) []Call {
	p.t.Helper()
	Eventually(p.t, "matching calls", func() bool { return p.Count(ms...) >= n })
	return p.Calls(ms...)
}

// Reset forgets the recorded calls.
func (p *tap) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls = nil
}

// Intercept runs hook on the calls that match, until undo is called. Earlier hooks wrap later ones.
func (p *tap) Intercept(m Match, hook Hook) (undo func()) {
	added := &rule{m, hook}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = append(p.rules, added)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.rules = slices.DeleteFunc(p.rules, func(r *rule) bool { return r == added })
	}
}

// FailWith answers with an error, usually from status.Error, and does not forward.
func (p *tap) FailWith(m Match, err error) (undo func()) {
	return p.Intercept(m, func(context.Context, Call, func() error) error { return err })
}

// ErrUnavailable is the fault of Fail and DropReply.
var ErrUnavailable = status.Error(codes.Unavailable, "injected outage")

// Fail answers Unavailable, or 503.
func (p *tap) Fail(m Match) (undo func()) { return p.FailWith(m, ErrUnavailable) }

// Deny answers PermissionDenied, or 403.
func (p *tap) Deny(m Match) (undo func()) {
	return p.FailWith(m, status.Error(codes.PermissionDenied, "Request unauthorized."))
}

// Throttle answers ResourceExhausted, or 429 with no Retry-After.
func (p *tap) Throttle(m Match) (undo func()) {
	return p.FailWith(m, status.Error(codes.ResourceExhausted, "namespace rate limit exceeded"))
}

// ThrottleFor answers an HTTP call with 429 and a Retry-After.
func (p *tap) ThrottleFor(m Match, wait time.Duration) (undo func()) {
	return p.FailWith(m, retryAfter(wait))
}

// Hang holds calls until their caller gives up. Those still held at undo are then forwarded.
func (p *tap) Hang(m Match) (undo func()) {
	released := make(chan struct{})
	remove := p.Intercept(m, func(ctx context.Context, _ Call, forward func() error) error {
		select {
		case <-released:
			return forward()
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	})
	return sync.OnceFunc(func() {
		remove()
		close(released)
	})
}

// Before calls f, then forwards.
func (p *tap) Before(m Match, f func(Call)) (undo func()) {
	return p.Intercept(m, func(_ context.Context, c Call, forward func() error) error {
		f(c)
		return forward()
	})
}

// Drop calls f, which may kill the caller, and answers as Fail does. The call has no effect.
func (p *tap) Drop(m Match, f func(Call)) (undo func()) {
	return p.Intercept(m, func(_ context.Context, c Call, _ func() error) error {
		f(c)
		return ErrUnavailable
	})
}

// DropReply forwards, calls f if it is not nil, and answers as Fail does. The call has its effect,
// but the caller cannot know.
func (p *tap) DropReply(m Match, f func(Call)) (undo func()) {
	return p.Intercept(m, func(_ context.Context, c Call, forward func() error) error {
		c.Done, c.Err = true, forward()
		if f != nil {
			f(c)
		}
		return ErrUnavailable
	})
}
