package temporal

import (
	"cmp"
	"context"
	"strings"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	workerpb "go.temporal.io/api/worker/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
)

const (
	// heartbeatInterval is the SDKs' default, and the longest that they allow.
	heartbeatInterval = time.Minute
	workersPage       = 200
	// maxDescribedWorkers bounds the calls for a server that lists workers without their heartbeats.
	maxDescribedWorkers = 50
)

// Heartbeat is a worker's last report of itself. The server keeps it for about five minutes.
type Heartbeat struct {
	incident.Version
	Identity, Queue string
	// At is by the worker's clock.
	At time.Time
	// Stopped marks a worker's last words, and Silent one whose next heartbeat is overdue.
	Stopped, Silent bool
	// Slots has an entry for each type of queue that the worker serves.
	Slots map[incident.QueueType]Slots
}

// Slots is a worker's room for one type of task.
type Slots struct {
	Full bool
	// LastTask is when it last took one, or zero.
	LastTask time.Time
}

// Alive reports whether the worker still reports.
func (h Heartbeat) Alive() bool { return !h.Stopped && !h.Silent }

// Heartbeats returns those of the workers on the queues of one name.
func (c *Client) Heartbeats(ctx context.Context, queue string) ([]Heartbeat, error) {
	if !matchable(queue) {
		return nil, nil
	}
	return c.heartbeats(ctx, "TaskQueue="+literal(queue))
}

// HeartbeatsBeyond returns those of v's workers that are on none of the queues.
func (c *Client) HeartbeatsBeyond(ctx context.Context, v incident.Version, queues []string) ([]Heartbeat, error) {
	if !matchable(v.Deployment) || !matchable(v.BuildID) {
		return nil, nil
	}
	conditions := []string{"DeploymentName=" + literal(v.Deployment), "BuildId=" + literal(v.BuildID)}
	for _, name := range queues {
		if matchable(name) {
			conditions = append(conditions, "TaskQueue!="+literal(name))
		}
	}
	return c.heartbeats(ctx, strings.Join(conditions, " AND "))
}

// heartbeats makes no call to a server that is known to take none.
func (c *Client) heartbeats(ctx context.Context, query string) (all []Heartbeat, err error) {
	if n := c.namespace.Load(); n != nil && !n.takesHeartbeats {
		return nil, nil
	}
	pages := cursor[*workerpb.WorkerHeartbeat]{
		method: listWorkers,
		id:     (*workerpb.WorkerHeartbeat).GetWorkerInstanceKey,
		fetch: func(token []byte) ([]*workerpb.WorkerHeartbeat, []byte, error) {
			return c.fetchWorkers(ctx, query, token)
		},
	}
	described := 0
	err = pages.each(func(h *workerpb.WorkerHeartbeat) (err error) {
		if h.GetHeartbeatTime() == nil {
			if described++; described > maxDescribedWorkers {
				return ErrStop
			}
			if h, err = c.describeWorker(ctx, h.GetWorkerInstanceKey()); h == nil {
				return err
			}
		}
		all = append(all, heartbeatOf(h))
		return nil
	})
	return all, err
}

const listWorkers = "ListWorkers"

// fetchWorkers gives only the workers' keys if the server has stopped listing their heartbeats, as it has announced that it will.
func (c *Client) fetchWorkers(ctx context.Context, query string, token []byte) (page []*workerpb.WorkerHeartbeat, next []byte, err error) {
	var resp *workflowservice.ListWorkersResponse
	err = c.call(ctx, execution, listWorkers, func(ctx context.Context, s service) (err error) {
		resp, err = s.ListWorkers(ctx, &workflowservice.ListWorkersRequest{Namespace: c.target.Namespace, Query: query, PageSize: workersPage, NextPageToken: token})
		return err
	})
	for _, w := range resp.GetWorkersInfo() { //nolint:staticcheck // Its successor lacks the heartbeats.
		page = append(page, w.GetWorkerHeartbeat())
	}
	if len(page) == 0 {
		for _, w := range resp.GetWorkers() {
			page = append(page, &workerpb.WorkerHeartbeat{WorkerInstanceKey: w.GetWorkerInstanceKey()})
		}
	}
	return page, resp.GetNextPageToken(), err
}

// describeWorker returns nil for a worker that the server has dropped.
func (c *Client) describeWorker(ctx context.Context, key string) (h *workerpb.WorkerHeartbeat, err error) {
	err = c.call(ctx, execution, "DescribeWorker", func(ctx context.Context, s service) error {
		resp, err := s.DescribeWorker(ctx, &workflowservice.DescribeWorkerRequest{Namespace: c.target.Namespace, WorkerInstanceKey: key})
		h = resp.GetWorkerInfo().GetWorkerHeartbeat()
		return err
	})
	if IsNotFound(err) {
		return nil, nil
	}
	return h, err
}

func heartbeatOf(h *workerpb.WorkerHeartbeat) Heartbeat {
	beat := Heartbeat{
		Version: versionOf(h.GetDeploymentVersion()), Identity: h.GetWorkerIdentity(), Queue: h.GetTaskQueue(), At: timeOf(h.GetHeartbeatTime()),
		Stopped: h.GetStatus() == enumspb.WORKER_STATUS_SHUTTING_DOWN || h.GetStatus() == enumspb.WORKER_STATUS_SHUTDOWN,
		Slots:   map[incident.QueueType]Slots{},
	}
	interval := min(cmp.Or(h.GetElapsedSinceLastHeartbeat().AsDuration(), heartbeatInterval), heartbeatInterval)
	beat.Silent = time.Since(beat.At) > interval+config.SignOfLifeMargin()
	serves := func(t incident.QueueType, slots *workerpb.WorkerSlotsInfo, pollers *workerpb.WorkerPollerInfo) {
		if slots != nil { // A supplier with no fixed size never gives a number of free slots.
			full := slots.GetCurrentUsedSlots() > 0 && slots.GetCurrentAvailableSlots() <= 0 && pollers.GetCurrentPollers() == 0
			beat.Slots[t] = Slots{Full: full, LastTask: timeOf(pollers.GetLastSuccessfulPollTime())}
		}
	}
	serves(incident.WorkflowQueue, h.GetWorkflowTaskSlotsInfo(), h.GetWorkflowPollerInfo())
	serves(incident.ActivityQueue, h.GetActivityTaskSlotsInfo(), h.GetActivityPollerInfo())
	serves(incident.NexusQueue, h.GetNexusTaskSlotsInfo(), h.GetNexusPollerInfo())
	return beat
}
