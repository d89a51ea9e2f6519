package temporal

import (
	"context"
	"strings"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"google.golang.org/grpc/codes"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// ActivityUnderWay is an activity that a versioned worker has started. It stays with that worker wherever its run goes.
type ActivityUnderWay struct {
	Type    string
	Version incident.Version
}

// underWay reports false for an activity that waits, or that an unversioned worker has.
func underWay(a *workflowpb.PendingActivityInfo) (ActivityUnderWay, bool) {
	v := versionOf(a.GetLastDeploymentVersion())
	if v.BuildID == "" {
		v, _ = parseVersion(a.GetLastWorkerDeploymentVersion()) //nolint:staticcheck // Older servers fill in only this.
	}
	waits := a.GetState() == enumspb.PENDING_ACTIVITY_STATE_SCHEDULED || a.GetState() == enumspb.PENDING_ACTIVITY_STATE_PAUSED
	return ActivityUnderWay{Type: a.GetActivityType().GetName(), Version: v}, !waits && v.BuildID != ""
}

// ListVisitors streams the open runs that have completed a task on one of the versions, and are
// not pinned to any of them. Listed is false if the server cannot search for those.
func (c *Client) ListVisitors(ctx context.Context, versions []incident.Version, each func(incident.Run) error) (listed bool, err error) {
	var spellings []string
	for _, v := range versions {
		if !matchable(v.String()) {
			return false, nil
		}
		spellings = append(spellings, v.String())
	}
	visited := usedAttribute + " IN " + list(spellings)
	left := "(" + behaviorAttribute + " IS NULL OR " + behaviorAttribute + `!="Pinned" OR ` + versionAttribute + " NOT IN " + list(spellings) + ")"
	err = (&asker{Client: c}).each(ctx, openRuns.and(visited).and(left), maxPage/4, func(r row) error { return each(r.Run) })
	if code(err) == codes.InvalidArgument {
		return false, nil
	}
	return true, err
}

// ListBegun streams the users' open runs that have completed a task, and so may have an activity.
// Unless before is zero, it leaves out those that started later.
func (c *Client) ListBegun(ctx context.Context, before time.Time, each func(incident.Run) error) error {
	// A run's first task gives it one of these: an AutoUpgrade run can lack the first.
	const begun = "(BuildIds IS NOT NULL OR " + versionAttribute + " IS NOT NULL)"
	q := query{precise: isOpen + " AND " + begun, plain: isRunning, hint: openStatus}
	if !before.IsZero() {
		q = q.and(startedBefore(before))
	}
	return (&asker{Client: c}).each(ctx, q, maxPage/4, func(r row) error {
		if strings.HasPrefix(r.WorkflowType, "temporal-sys-") {
			return nil
		}
		return each(r.Run)
	})
}
