package temporal

import (
	"context"
	"time"

	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/codes"

	"github.com/pinwatch/pinwatch/config"
)

// namespace is a description of the client's namespace.
type namespace struct {
	id string
	// reportsProblems says that the server marks runs whose workflow task keeps failing.
	reportsProblems bool
	takesHeartbeats bool
	// forgetsPollers says that it stops listing a worker as soon as that shuts down.
	// A server does so from 1.33, or with frontend.enableCancelWorkerPollsOnShutdown.
	forgetsPollers bool
	described      time.Time
}

// KnownNamespaceID returns the ID that the server last gave, or "".
func (c *Client) KnownNamespaceID() string {
	if n := c.namespace.Load(); n != nil {
		return n.id
	}
	return ""
}

// PollerMemory returns for how long the server surely lists a worker that has stopped, with default settings. It makes no call.
func (c *Client) PollerMemory() time.Duration {
	if n := c.namespace.Load(); n == nil || n.forgetsPollers {
		return 0
	}
	return 5 * time.Minute
}

// NamespaceID returns what identifies the namespace through every address. For
// credentials that may not describe the namespace it returns the address and
// name instead, and asks again the next time.
func (c *Client) NamespaceID(ctx context.Context) (string, error) {
	return c.namespaceID(ctx, serverFactsLife)
}

// PresentNamespaceID is NamespaceID for what is about to be reported. A
// namespace that is deleted and made again has a new ID.
func (c *Client) PresentNamespaceID(ctx context.Context) (string, error) {
	return c.namespaceID(ctx, config.SettlingTime())
}

func (c *Client) namespaceID(ctx context.Context, maxAge time.Duration) (string, error) {
	if n := c.namespace.Load(); n != nil && time.Since(n.described) < maxAge {
		return n.id, nil
	}
	n := &namespace{described: time.Now()}
	err := c.call(ctx, execution, "DescribeNamespace", func(ctx context.Context, s service) error {
		resp, err := s.DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: c.target.Namespace})
		can := resp.GetNamespaceInfo().GetCapabilities()
		n.id = resp.GetNamespaceInfo().GetId()
		n.reportsProblems = can.GetReportedProblemsSearchAttribute()
		n.takesHeartbeats = can.GetWorkerHeartbeats()
		n.forgetsPollers = can.GetWorkerPollCompleteOnShutdown()
		return err
	})
	switch known := c.KnownNamespaceID(); {
	case err == nil && n.id != "":
		c.namespace.Store(n)
		c.pool.merge(c.target, n.id)
		return n.id, nil
	case known != "":
		return known, nil
	case err == nil || code(err) == codes.PermissionDenied:
		return c.target.String(), nil
	}
	return "", err
}
