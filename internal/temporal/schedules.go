package temporal

import (
	"context"

	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// ListSchedules returns the IDs of the namespace's Schedules. The listing does not have their queues.
func (c *Client) ListSchedules(ctx context.Context) (ids []string, err error) {
	const method = "ListSchedules"
	var entrySize rowSize
	fetch := func(token []byte) (page []string, next []byte, err error) {
		var resp *workflowservice.ListSchedulesResponse
		err = c.fit(ctx, method, &entrySize, maxPage/4, func(size int, limit grpc.CallOption) (int, int, error) {
			err := c.call(ctx, visibility, method, func(ctx context.Context, s service) (err error) {
				resp, err = s.ListSchedules(ctx, &workflowservice.ListSchedulesRequest{
					Namespace: c.target.Namespace, MaximumPageSize: int32(size), NextPageToken: token,
				}, limit)
				return err
			})
			return proto.Size(resp), len(resp.GetSchedules()), err
		})
		for _, entry := range resp.GetSchedules() {
			page = append(page, entry.GetScheduleId())
		}
		return page, resp.GetNextPageToken(), err
	}
	pages := cursor[string]{method: method, id: func(id string) string { return id }, fetch: fetch}
	err = pages.each(func(id string) error {
		ids = append(ids, id)
		return nil
	})
	return ids, err
}

// ScheduledQueue returns the workflow queue on which a Schedule will start runs by itself.
// It is empty for one that is paused, has no firing left, or no longer exists.
func (c *Client) ScheduledQueue(ctx context.Context, id string) (string, error) {
	var resp *workflowservice.DescribeScheduleResponse
	err := c.call(about(ctx, id), execution, "DescribeSchedule", func(ctx context.Context, s service) (err error) {
		resp, err = s.DescribeSchedule(ctx, &workflowservice.DescribeScheduleRequest{Namespace: c.target.Namespace, ScheduleId: id})
		return err
	})
	if IsNotFound(err) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	state, info := resp.GetSchedule().GetState(), resp.GetInfo()
	usedUp := state.GetLimitedActions() && state.GetRemainingActions() == 0
	fires := len(info.GetFutureActionTimes()) > 0 || info.GetBufferSize() > 0
	if state.GetPaused() || usedUp || !fires {
		return "", nil
	}
	return resp.GetSchedule().GetAction().GetStartWorkflow().GetTaskQueue().GetName(), nil
}
