package temporal

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// VersionInfo is a version that exists.
type VersionInfo struct {
	// Queues are those that its workers have ever polled, in order.
	Queues []incident.Queue
	// Backlogs is set by DescribeVersionBacklogs, for the queues that the server gave figures for.
	Backlogs map[incident.Queue]Backlog
}

// Backlog is the server's estimate of the tasks that wait on a queue. It can
// include tasks of runs that have closed or moved.
type Backlog struct {
	Count int64
	// Age is that of the oldest task. It is zero while the server loads an idle queue.
	Age time.Duration
}

// MayBeOlder reports whether a task may have waited for longer than d.
func (b Backlog) MayBeOlder(d time.Duration) bool { return b.Age > d || (b.Count > 0 && b.Age == 0) }

func backlogOf(stats *taskqueuepb.TaskQueueStats) Backlog {
	return Backlog{Count: stats.GetApproximateBacklogCount(), Age: stats.GetApproximateBacklogAge().AsDuration()}
}

// DescribeVersion returns nil for a version that does not exist.
func (c *Client) DescribeVersion(ctx context.Context, v incident.Version) (*VersionInfo, error) {
	return c.describeVersion(ctx, v, false)
}

// DescribeVersionBacklogs is DescribeVersion with the backlog of each queue.
// That of a current or ramping version includes its share of the new work.
func (c *Client) DescribeVersionBacklogs(ctx context.Context, v incident.Version) (*VersionInfo, error) {
	return c.describeVersion(ctx, v, true)
}

func (c *Client) describeVersion(ctx context.Context, v incident.Version, stats bool) (*VersionInfo, error) {
	var resp *workflowservice.DescribeWorkerDeploymentVersionResponse
	err := c.deploymentCall(ctx, deploymentRead, "DescribeWorkerDeploymentVersion", v.Deployment, func(ctx context.Context, s service) (err error) {
		resp, err = s.DescribeWorkerDeploymentVersion(ctx, &workflowservice.DescribeWorkerDeploymentVersionRequest{
			Namespace: c.target.Namespace, DeploymentVersion: versionProto(v), ReportTaskQueueStats: stats,
		})
		return err
	})
	switch {
	case IsNotFound(err) && stats && strings.Contains(err.Error(), "task queue"):
		// The server's cached figures predate one of the version's queues.
		return c.describeVersion(ctx, v, false)
	case IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, err
	}
	info := &VersionInfo{Backlogs: map[incident.Queue]Backlog{}}
	for _, q := range resp.GetVersionTaskQueues() {
		queue := incident.Queue{Name: q.GetName(), Type: queueTypes[q.GetType()]}
		info.Queues = append(info.Queues, queue)
		if q.GetStats() != nil {
			info.Backlogs[queue] = backlogOf(q.GetStats())
		}
	}
	if len(info.Queues) == 0 {
		for _, q := range resp.GetWorkerDeploymentVersionInfo().GetTaskQueueInfos() { // All that older servers send.
			info.Queues = append(info.Queues, incident.Queue{Name: q.GetName(), Type: queueTypes[q.GetType()]})
		}
	}
	slices.SortFunc(info.Queues, CompareQueues)
	return info, nil
}

// CompareQueues orders queues by name, and the workflow queue of a name first.
func CompareQueues(a, b incident.Queue) int {
	return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(queueTypeProto(a.Type), queueTypeProto(b.Type)))
}

var queueTypes = map[enumspb.TaskQueueType]incident.QueueType{
	enumspb.TASK_QUEUE_TYPE_WORKFLOW: incident.WorkflowQueue,
	enumspb.TASK_QUEUE_TYPE_ACTIVITY: incident.ActivityQueue,
	enumspb.TASK_QUEUE_TYPE_NEXUS:    incident.NexusQueue,
}

func queueTypeProto(t incident.QueueType) enumspb.TaskQueueType {
	for proto, known := range queueTypes {
		if known == t {
			return proto
		}
	}
	return enumspb.TASK_QUEUE_TYPE_UNSPECIFIED
}
