package temporal

import (
	"context"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// MayHaveHadRuns is false only if visibility shows no run on v, open or closed.
func (c *Client) MayHaveHadRuns(ctx context.Context, v incident.Version) (bool, error) {
	if !matchable(v.String()) {
		return true, nil
	}
	everOn := query{precise: onVersion(v) + " AND " + anyDivision, plain: versionAttribute + "=" + literal(v.String())}
	rows, _, err := (&asker{Client: c}).page(ctx, everOn, 1, nil)
	return err != nil || len(rows) > 0, err
}
