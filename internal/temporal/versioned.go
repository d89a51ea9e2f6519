package temporal

import (
	"context"
	"errors"

	"go.temporal.io/api/serviceerror"
)

// IsNoNamespace reports that the client's namespace does not exist.
func IsNoNamespace(err error) bool { return errors.As(err, new(*serviceerror.NamespaceNotFound)) }

// UsesVersioning reports whether the namespace has a deployment or an open pinned run.
func (c *Client) UsesVersioning(ctx context.Context) (bool, error) {
	if listed, err := c.AllDeployments(ctx); err != nil || len(listed) > 0 {
		return len(listed) > 0, err
	}
	rows, _, err := (&asker{Client: c}).page(ctx, pinnedRuns.and(otherThan(nil)), 1, nil)
	if err != nil || len(rows) > 0 {
		return len(rows) > 0, err
	}
	return false, c.checkMapping(ctx)
}
