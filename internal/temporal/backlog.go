package temporal

import (
	"context"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Backlog is the server's estimate of the tasks that wait on a queue. It can
// include tasks of runs that have closed or moved.
type Backlog struct {
	Count int64
	// Age is that of the oldest task. It is zero while the server loads an idle queue.
	Age time.Duration
	// Added and Taken say that a task was put on the queue, or handed to a worker, within RateWindow.
	Added, Taken bool
}

// RateWindow is how far back the server's rates of tasks reach.
const RateWindow = 35 * time.Second

// MayBeOlder reports whether a task may have waited for longer than d.
func (b Backlog) MayBeOlder(d time.Duration) bool { return b.Age > d || (b.Count > 0 && b.Age == 0) }

// Plus returns the two backlogs together.
func (b Backlog) Plus(o Backlog) Backlog {
	return Backlog{Count: b.Count + o.Count, Age: max(b.Age, o.Age), Added: b.Added || o.Added, Taken: b.Taken || o.Taken}
}

func backlogOf(stats *taskqueuepb.TaskQueueStats) Backlog {
	return Backlog{
		Count: stats.GetApproximateBacklogCount(), Age: stats.GetApproximateBacklogAge().AsDuration(),
		Added: stats.GetTasksAddRate() > 0, Taken: stats.GetTasksDispatchRate() > 0,
	}
}

// VersionBacklog returns the backlog that is pinned to v on one queue, which is
// none for the zero Version. Routed adds the work that is not pinned.
//
//nolint:staticcheck // The deprecated mode is the only one that tells them apart on every server.
func (c *Client) VersionBacklog(ctx context.Context, v incident.Version, q incident.Queue, routed bool) (backlog Backlog, err error) {
	kind, versions := queueTypeProto(q.Type), &taskqueuepb.TaskQueueVersionSelection{Unversioned: routed}
	if v.BuildID != "" {
		versions.BuildIds = []string{v.String()}
	}
	err = c.call(about(ctx, q.Name), visibility, "DescribeTaskQueue", func(ctx context.Context, s service) error {
		resp, err := s.DescribeTaskQueue(ctx, &workflowservice.DescribeTaskQueueRequest{
			Namespace:      c.target.Namespace,
			TaskQueue:      &taskqueuepb.TaskQueue{Name: q.Name, Kind: enumspb.TASK_QUEUE_KIND_NORMAL},
			ApiMode:        enumspb.DESCRIBE_TASK_QUEUE_MODE_ENHANCED,
			Versions:       versions,
			TaskQueueTypes: []enumspb.TaskQueueType{kind},
			ReportStats:    true,
		})
		for _, info := range resp.GetVersionsInfo() {
			backlog = backlog.Plus(backlogOf(info.GetTypesInfo()[int32(kind)].GetStats()))
		}
		return err
	})
	return backlog, err
}
