package temporal

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	computepb "go.temporal.io/api/compute/v1"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// VersionInfo is a version that exists.
type VersionInfo struct {
	// Queues are those that its workers have ever polled, in order.
	Queues []incident.Queue
	// Backlogs is set by DescribeVersionBacklogs, for the queues that the server gave right figures for.
	Backlogs map[incident.Queue]Backlog
	// Current and Ramping are the version's own view of the routing.
	Current, Ramping bool
	// Draining and Drained are the server's belief about the pinned runs of a version that no longer gets new work.
	Draining, Drained bool
	// Deactivated is when it last stopped getting new work, or zero.
	Created, Deactivated time.Time
	// Activated is since when it has been current or ramping, or zero.
	Activated time.Time
	// ServerlessTypes are the types of queue for which Temporal starts the workers.
	ServerlessTypes []incident.QueueType
}

// Serverless reports whether Temporal starts the version's workers for a type of
// queue when there is work, so that having no pollers says nothing.
func (v *VersionInfo) Serverless(t incident.QueueType) bool {
	return v != nil && slices.Contains(v.ServerlessTypes, t)
}

// QueueNames returns the names of its queues, which the server holds against its limit.
func (v *VersionInfo) QueueNames() (names []string) {
	for _, q := range v.Queues {
		names = append(names, q.Name)
	}
	return slices.Compact(names)
}

// DescribeVersion returns nil for a version that does not exist.
func (c *Client) DescribeVersion(ctx context.Context, v incident.Version) (*VersionInfo, error) {
	return c.describeVersion(ctx, v, false)
}

// DescribeVersionBacklogs is DescribeVersion with the backlog of each queue.
// That of a current or ramping version includes its share of the new work.
func (c *Client) DescribeVersionBacklogs(ctx context.Context, v incident.Version) (*VersionInfo, error) {
	old, err := c.before130(ctx)
	if err != nil {
		return nil, err
	}
	// Those servers give every version the backlog of the work that is not pinned.
	return c.describeVersion(ctx, v, !old)
}

func (c *Client) describeVersion(ctx context.Context, v incident.Version, stats bool) (*VersionInfo, error) {
	var resp *workflowservice.DescribeWorkerDeploymentVersionResponse
	err := c.describeCall(ctx, "DescribeWorkerDeploymentVersion", v.Deployment, func(ctx context.Context, s service) (err error) {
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
	described := resp.GetWorkerDeploymentVersionInfo()
	drainage := described.GetDrainageInfo()
	c.writes.noteDrainageCheck(v, timeOf(drainage.GetLastCheckedTime()))
	info := &VersionInfo{
		Backlogs: map[incident.Queue]Backlog{}, ServerlessTypes: serverlessTypes(described.GetComputeConfig()),
		Current: described.GetCurrentSinceTime() != nil, Ramping: described.GetRampingSinceTime() != nil,
		Draining: drainage.GetStatus() == enumspb.VERSION_DRAINAGE_STATUS_DRAINING, Drained: drainage.GetStatus() == enumspb.VERSION_DRAINAGE_STATUS_DRAINED,
		Activated: timeOf(cmp.Or(described.GetRampingSinceTime(), described.GetCurrentSinceTime())),
		Created:   timeOf(described.GetCreateTime()), Deactivated: timeOf(cmp.Or(described.GetLastDeactivationTime(), drainage.GetLastChangedTime())),
	}
	for _, q := range resp.GetVersionTaskQueues() {
		queue := incident.Queue{Name: q.GetName(), Type: queueTypes[q.GetType()]}
		info.Queues = append(info.Queues, queue)
		if stats && q.GetStats() != nil {
			info.Backlogs[queue] = backlogOf(q.GetStats())
		}
	}
	if len(info.Queues) == 0 {
		for _, q := range described.GetTaskQueueInfos() { // All that older servers send.
			info.Queues = append(info.Queues, incident.Queue{Name: q.GetName(), Type: queueTypes[q.GetType()]})
		}
	}
	slices.SortFunc(info.Queues, CompareQueues)
	return info, nil
}

// timeOf returns the zero time for one that is not set, where AsTime gives 1970.
func timeOf(t *timestamppb.Timestamp) time.Time {
	if t.GetSeconds() <= 0 {
		return time.Time{}
	}
	return t.AsTime()
}

func serverlessTypes(config *computepb.ComputeConfig) (types []incident.QueueType) {
	for _, group := range config.GetScalingGroups() {
		if len(group.GetTaskQueueTypes()) == 0 { // It takes all that no other group does.
			return slices.Collect(maps.Values(queueTypes))
		}
		for _, t := range group.GetTaskQueueTypes() {
			types = append(types, queueTypes[t])
		}
	}
	return types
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
