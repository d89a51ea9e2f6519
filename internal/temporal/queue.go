package temporal

import (
	"cmp"
	"context"
	"slices"
	"time"

	deploymentpb "go.temporal.io/api/deployment/v1"
	enumspb "go.temporal.io/api/enums/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// QueueInfo is a task queue. The zero Version stands for unversioned workers throughout.
type QueueInfo struct {
	// Polls has the last poll of each listed worker. A dead one can stay listed for five minutes.
	Polls []Poll
	// Described is when the server said so.
	Described time.Time
	// Routes are where work that is not pinned goes: the current version, then any that is ramping.
	Routes []incident.Version
	// Backlog is that of all versions together.
	Backlog Backlog
}

// Lists reports whether a worker of v is listed, dead or alive.
func (q *QueueInfo) Lists(v incident.Version) bool {
	return slices.ContainsFunc(q.Polls, func(p Poll) bool { return p.Version == v })
}

// LastPoll is zero if no worker of v is listed.
func (q *QueueInfo) LastPoll(v incident.Version) (last time.Time) {
	for _, p := range q.Polls {
		if p.Version == v {
			last = Latest(last, p.At)
		}
	}
	return last
}

// ListedVersions returns the versions that have a listed worker, in order. It leaves out unversioned workers.
func (q *QueueInfo) ListedVersions() (versions []incident.Version) {
	for _, p := range q.Polls {
		if p.Deployment != "" {
			versions = append(versions, p.Version)
		}
	}
	slices.SortFunc(versions, func(a, b incident.Version) int { return cmp.Compare(a.String(), b.String()) })
	return slices.Compact(versions)
}

// Poll is a worker's last request for a task. Its time is the server's.
type Poll struct {
	incident.Version
	Identity string
	At       time.Time
}

// DescribePollers is DescribeQueue without the backlog, which costs the server more.
func (c *Client) DescribePollers(ctx context.Context, q incident.Queue) (*QueueInfo, error) {
	return c.describeQueue(ctx, q, false)
}

// DescribeQueue returns a queue's pollers, routing and backlog.
func (c *Client) DescribeQueue(ctx context.Context, q incident.Queue) (*QueueInfo, error) {
	return c.describeQueue(ctx, q, true)
}

func (c *Client) describeQueue(ctx context.Context, q incident.Queue, stats bool) (*QueueInfo, error) {
	var resp *workflowservice.DescribeTaskQueueResponse
	err := c.call(about(ctx, q.Name), visibility, "DescribeTaskQueue", func(ctx context.Context, s service) (err error) {
		resp, err = s.DescribeTaskQueue(ctx, &workflowservice.DescribeTaskQueueRequest{
			Namespace:     c.target.Namespace,
			TaskQueue:     &taskqueuepb.TaskQueue{Name: q.Name, Kind: enumspb.TASK_QUEUE_KIND_NORMAL},
			TaskQueueType: queueTypeProto(q.Type),
			ReportStats:   stats,
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	info := &QueueInfo{Described: time.Now(), Backlog: backlogOf(resp.GetStats())}
	for _, poller := range resp.GetPollers() {
		var v incident.Version
		if o := poller.GetDeploymentOptions(); o.GetWorkerVersioningMode() == enumspb.WORKER_VERSIONING_MODE_VERSIONED {
			v = incident.Version{Deployment: o.GetDeploymentName(), BuildID: o.GetBuildId()}
		}
		info.Polls = append(info.Polls, Poll{v, poller.GetIdentity(), poller.GetLastAccessTime().AsTime()})
	}
	routing := resp.GetVersioningInfo()
	if routing.GetRampingVersionPercentage() < 100 {
		info.Routes = append(info.Routes, versionOf(routing.GetCurrentDeploymentVersion()))
	}
	if routing.GetRampingVersionPercentage() > 0 {
		info.Routes = append(info.Routes, versionOf(routing.GetRampingDeploymentVersion()))
	}
	return info, nil
}

// HasPollers reports whether any of the queues lists a poller of v.
func (c *Client) HasPollers(ctx context.Context, v incident.Version, queues []incident.Queue) (bool, error) {
	for _, q := range queues {
		info, err := c.DescribePollers(ctx, q)
		if err != nil {
			return false, err
		}
		if info.Lists(v) {
			return true, nil
		}
	}
	return false, nil
}

// LastPoll returns when a worker of v last polled any of its queues. It is zero
// if none is listed, or v does not exist.
func (c *Client) LastPoll(ctx context.Context, v incident.Version) (last time.Time, err error) {
	version, err := c.DescribeVersion(ctx, v)
	if version == nil {
		return last, err
	}
	for _, q := range version.Queues {
		info, err := c.DescribePollers(ctx, q)
		if err != nil {
			return last, err
		}
		last = Latest(last, info.LastPoll(v))
	}
	return last, nil
}

func versionOf(v *deploymentpb.WorkerDeploymentVersion) incident.Version {
	return incident.Version{Deployment: v.GetDeploymentName(), BuildID: v.GetBuildId()}
}

// Unpolled returns those of the queues that no worker of v has polled after since.
func (c *Client) Unpolled(ctx context.Context, v incident.Version, queues []incident.Queue, since time.Time) (unpolled []incident.Queue, err error) {
	for _, q := range queues {
		info, err := c.DescribePollers(ctx, q)
		if err != nil {
			return nil, err
		}
		if !info.LastPoll(v).After(since) {
			unpolled = append(unpolled, q)
		}
	}
	return unpolled, nil
}
