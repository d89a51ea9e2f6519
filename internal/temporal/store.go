package temporal

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
)

// runningOnSQL selects the running workflows of a SQL store, which orders statuses by their numbers,
// and nothing in one that orders them by their names. Unlike the server's description of itself, it
// takes no right beyond the namespace, and follows whichever of two stores is being read.
const runningOnSQL = isRunning + ` AND ExecutionStatus<"Completed" AND ` + anyDivision

// onSQL reports whether visibility was lately seen to be in a SQL store. The answer may be
// minutes old, so it may choose between two wordings of a query, but not what the query selects.
func (c *Client) onSQL(ctx context.Context) (bool, error) {
	if err := c.mappingCheck.Acquire(ctx, 1); err != nil {
		return false, fmt.Errorf("waiting for the check of the visibility index: %w", err)
	}
	defer c.mappingCheck.Release(1)
	if time.Since(c.storeChecked) < serverFactsLife {
		return c.sqlStore.Load(), nil
	}
	err := c.checkStore(ctx)
	return c.sqlStore.Load(), err
}

// checkStore needs mappingCheck to be held. A SQL store has no mapping that could be wrong.
func (c *Client) checkStore(ctx context.Context) error {
	rows, _, err := (&asker{Client: c, plain: true}).page(ctx, query{plain: runningOnSQL}, 1, nil)
	if err != nil && code(err) != codes.InvalidArgument {
		return err
	}
	c.storeChecked = time.Now()
	c.sqlStore.Store(len(rows) > 0)
	if len(rows) > 0 {
		c.mappingChecked = c.storeChecked
	}
	return nil
}
