package temporal

import (
	"context"
	"fmt"
	"math"
	"time"

	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/codes"
)

const (
	// serverFactsLife lets a daemon follow an upgrade or a rollback of the server.
	serverFactsLife = 10 * time.Minute
	// continueAsNewTime outlasts the moment at which a deployment's system workflow is between two runs.
	continueAsNewTime = 250 * time.Millisecond
)

// What minor returns for a server that may not be asked, and could be any, and for one that gives no number, which is a managed one, and new.
const (
	unknownMinor = -1
	managedMinor = math.MaxInt
)

// LearnServer asks what later calls would otherwise wait for: the server's version, its kind of store, and an index's mapping. They report any failure.
func (c *Client) LearnServer(ctx context.Context) {
	if _, err := c.minor(ctx); err != nil {
		return
	}
	if sql, err := c.onSQL(ctx); err == nil && !sql {
		_ = c.checkMapping(ctx)
	}
}

// before130 reports whether the server may be older than 1.30.
func (c *Client) before130(ctx context.Context) (bool, error) {
	minor, err := c.minor(ctx)
	return err == nil && minor < 30, err
}

// MayHaveOneTimeOverrides is false for a server that is known to be older than 1.32. One that lacks them gives IsUnknownOverride.
func (c *Client) MayHaveOneTimeOverrides(ctx context.Context) (bool, error) {
	minor, err := c.minor(ctx)
	return err == nil && (minor == unknownMinor || minor >= 32), err
}

// IsUnknownOverride reports that SetOverride changed nothing, since the server does not know that kind.
func IsUnknownOverride(err error) bool { return code(err) == codes.InvalidArgument }

// minor returns the second number of the server's version.
func (c *Client) minor(ctx context.Context) (int, error) {
	if err := c.versionCheck.Acquire(ctx, 1); err != nil {
		return 0, fmt.Errorf("waiting for the server's version: %w", err)
	}
	defer c.versionCheck.Release(1)
	if time.Since(c.versionChecked) < serverFactsLife {
		return c.serverMinor, nil
	}
	var version string
	err := c.call(ctx, execution, "GetSystemInfo", func(ctx context.Context, s service) error {
		resp, err := s.GetSystemInfo(ctx, &workflowservice.GetSystemInfoRequest{})
		version = resp.GetServerVersion()
		return err
	})
	if err != nil && !IsDenied(err) && code(err) != codes.Unimplemented {
		return 0, err
	}
	c.versionChecked = time.Now()
	if err != nil {
		c.serverMinor = unknownMinor
	} else if _, unnumbered := fmt.Sscanf(version, "1.%d", &c.serverMinor); unnumbered != nil {
		c.serverMinor = managedMinor
	}
	return c.serverMinor, nil
}

// MayServeUnregistered reports whether returning workers can serve a deleted version without
// creating it again. Through 1.30 they can, for as long as the server keeps their queue loaded.
func (c *Client) MayServeUnregistered(ctx context.Context) (bool, error) {
	minor, err := c.minor(ctx)
	return err == nil && minor <= 30, err
}

// describeCall is deploymentCall for a description. Before 1.30 the server can
// take a live version or deployment for absent for a moment, so it is asked twice.
func (c *Client) describeCall(ctx context.Context, method, name string, do func(context.Context, service) error) error {
	err := c.deploymentCall(ctx, deploymentRead, method, name, do)
	if !IsNotFound(err) {
		return err
	}
	if old, versionErr := c.before130(ctx); versionErr != nil {
		return versionErr
	} else if !old {
		return err
	}
	select {
	case <-time.After(continueAsNewTime):
	case <-ctx.Done(): // The call says so.
	}
	return c.deploymentCall(ctx, deploymentRead, method, name, do)
}
