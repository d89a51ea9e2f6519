package harness

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	"google.golang.org/grpc"
)

// WorkerSpec describes a real SDK worker.
type WorkerSpec struct {
	Version                  Version       // the zero value gives an unversioned worker, which needs Queue
	Queue                    string        // default: Version.Queue()
	ActivityQueue            string        // default: Queue
	NoWorkflows              bool          // poll for activities only
	NoActivities             bool          // poll for workflow tasks only
	Incompatible             bool          // fail to replay the runs that other workers began
	LacksFetch               bool          // fail the activity of RunActivity as unknown
	SlowToRefuse             bool          // with LacksFetch: take a second over that
	LacksAutoUpgradeWorkflow bool          // fail the tasks of that type as unknown
	Nexus                    bool          // serve NexusOperation
	Refused                  bool          // Temporal is not expected to add its queues to its version
	Heartbeat                time.Duration // how often it reports to Temporal; default: never
	Sessions                 bool          // serve OpenSession
	Pollers                  int           // on each queue; default 1
	ActivitySlots            int           // default: the SDK's
	Host                     string        // put this in its identity, as the SDK does a pod's name

	identity string
}

// Worker is a running worker. It stops at the end of the test at the latest.
type Worker struct {
	stop   func()
	killed atomic.Bool
}

// Kill stops the worker without its last words, as the kernel would.
func (w *Worker) Kill() {
	w.killed.Store(true)
	w.stop()
}

func (w *Worker) silenceOnceKilled(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	if w.killed.Load() && (strings.HasSuffix(method, "/ShutdownWorker") || strings.HasSuffix(method, "/RecordWorkerHeartbeat")) {
		return nil
	}
	return invoke(ctx, method, req, reply, cc, opts...)
}

// Stop stops the worker. Temporal lists it as a poller for another PollerTTL.
func (w *Worker) Stop() { w.stop() }

var notInQueueName = regexp.MustCompile(`[^A-Za-z0-9]+`)

// QueueOf returns the task queue that a deployment's workers poll by default.
func QueueOf(deployment string) string { return notInQueueName.ReplaceAllString(deployment, "-") }

// The SDK's workflow cache belongs to the process. With it, one worker would carry on from
// another's state, and an incompatible one would never replay.
var disableWorkflowCache = sync.OnceFunc(func() { worker.SetStickyWorkflowCacheSize(0) })

// StartWorker starts a worker and, if it is versioned, waits until its version knows its queues.
func (n *Namespace) StartWorker(spec WorkerSpec) *Worker {
	n.t.Helper()
	w, err := n.startWorker(spec)
	must(n.t, err, "start a worker")
	n.t.Cleanup(w.Stop)
	n.waitRegistered(spec)
	return w
}

// StartCurrent starts a worker for v, and makes v the current version.
func (n *Namespace) StartCurrent(v Version) *Worker {
	n.t.Helper()
	w := n.StartWorker(WorkerSpec{Version: v})
	n.SetCurrent(v)
	return w
}

// queues returns what the worker polls, by type.
func (s WorkerSpec) queues() map[enumspb.TaskQueueType]string {
	queue := cmp.Or(s.Queue, s.Version.Queue())
	queues := map[enumspb.TaskQueueType]string{}
	if !s.NoWorkflows {
		queues[enumspb.TASK_QUEUE_TYPE_WORKFLOW] = queue
	}
	if !s.NoActivities {
		queues[enumspb.TASK_QUEUE_TYPE_ACTIVITY] = cmp.Or(s.ActivityQueue, queue)
	}
	return queues
}

func (n *Namespace) startWorker(spec WorkerSpec) (*Worker, error) {
	disableWorkflowCache()
	var running []worker.Worker
	w, c := &Worker{}, n.Client
	if spec.Heartbeat > 0 { // The heartbeats are the client's.
		options := n.server.clientOptions(n.Name)
		options.WorkerHeartbeatInterval = spec.Heartbeat
		options.ConnectionOptions.DialOptions = append(options.ConnectionOptions.DialOptions, grpc.WithChainUnaryInterceptor(w.silenceOnceKilled))
		var err error
		if c, err = client.DialContext(Context(), options); err != nil {
			return nil, err
		}
	}
	w.stop = sync.OnceFunc(func() {
		var wg sync.WaitGroup
		for _, r := range running {
			wg.Go(r.Stop)
		}
		wg.Wait()
		if spec.Heartbeat > 0 {
			c.Close()
		}
	})
	for kind, queue := range spec.queues() {
		if queue == "" {
			return nil, errors.New("an unversioned worker needs a Queue")
		}
		r := sdkWorker(c, spec, kind, queue)
		if err := r.Start(); err != nil {
			w.Stop()
			return nil, err
		}
		running = append(running, r)
	}
	return w, nil
}

// sdkWorker builds a worker that polls one queue of one type.
func sdkWorker(c client.Client, spec WorkerSpec, kind enumspb.TaskQueueType, queue string) worker.Worker {
	pollers := worker.NewPollerBehaviorSimpleMaximum(worker.PollerBehaviorSimpleMaximumOptions{MaximumNumberOfPollers: max(1, spec.Pollers)})
	spec.identity = uniqueName("worker")
	if spec.Host != "" {
		spec.identity = "1@" + spec.Host + "@" + spec.identity
	}
	options := worker.Options{
		Identity:                           spec.identity,
		WorkflowTaskPollerBehavior:         pollers,
		ActivityTaskPollerBehavior:         pollers,
		DisableWorkflowWorker:              kind != enumspb.TASK_QUEUE_TYPE_WORKFLOW,
		LocalActivityWorkerOnly:            kind != enumspb.TASK_QUEUE_TYPE_ACTIVITY,
		MaxConcurrentActivityExecutionSize: spec.ActivitySlots,
		EnableSessionWorker:                spec.Sessions && kind == enumspb.TASK_QUEUE_TYPE_ACTIVITY,
		DisableRegistrationAliasing:        true,
		DisableEagerActivities:             true,
		DeadlockDetectionTimeout:           Timeout, // a loaded machine can starve a workflow for a second
	}
	pinned := workflow.RegisterOptions{Name: PinnedWorkflow}
	autoUpgrade := workflow.RegisterOptions{Name: AutoUpgradeWorkflow}
	if spec.Version != (Version{}) {
		options.DeploymentOptions = worker.DeploymentOptions{
			UseVersioning: true,
			Version:       worker.WorkerDeploymentVersion{DeploymentName: spec.Version.Deployment, BuildID: spec.Version.BuildID},
		}
		pinned.VersioningBehavior = workflow.VersioningBehaviorPinned
		autoUpgrade.VersioningBehavior = workflow.VersioningBehaviorAutoUpgrade
	}
	w := worker.New(c, queue, options)
	if kind == enumspb.TASK_QUEUE_TYPE_WORKFLOW {
		w.RegisterWorkflowWithOptions(spec.workflow, pinned)
		if !spec.LacksAutoUpgradeWorkflow {
			w.RegisterWorkflowWithOptions(spec.workflow, autoUpgrade)
		}
		if spec.Nexus {
			w.RegisterNexusService(newNexusService())
		}
	} else {
		if !spec.LacksFetch {
			w.RegisterActivityWithOptions(fetch, activity.RegisterOptions{Name: activityType})
		} else if spec.SlowToRefuse {
			w.RegisterActivityWithOptions(refuseSlowly, activity.RegisterOptions{Name: activityType})
		}
		w.RegisterActivityWithOptions(failOnStop, activity.RegisterOptions{Name: interruptedActivityType})
		w.RegisterActivityWithOptions(dawdle, activity.RegisterOptions{Name: slowActivityType})
		w.RegisterActivityWithOptions(linger, activity.RegisterOptions{Name: longActivityType})
	}
	return w
}

func (n *Namespace) waitRegistered(spec WorkerSpec) {
	n.t.Helper()
	if spec.Version == (Version{}) || spec.Refused {
		return
	}
	Eventually(n.t, "a worker to register "+spec.Version.String(), func() bool {
		missing := spec.queues()
		if spec.Nexus {
			missing[enumspb.TASK_QUEUE_TYPE_NEXUS] = missing[enumspb.TASK_QUEUE_TYPE_WORKFLOW]
		}
		for _, q := range n.DescribeVersion(spec.Version).GetVersionTaskQueues() {
			if missing[q.GetType()] == q.GetName() {
				delete(missing, q.GetType())
			}
		}
		return len(missing) == 0 || n.pollsUnregistered(spec)
	})
}

// pollsUnregistered is true of the workers of a version that Server 1.29 has deleted, and does not create again.
func (n *Namespace) pollsUnregistered(spec WorkerSpec) bool {
	n.t.Helper()
	if _, deleted := deletedVersions.Load(deletedVersion{n.Name, spec.Version}); !deleted || n.Server().AtLeast("1.30") {
		return false
	}
	for kind, queue := range spec.queues() {
		if !n.polls(spec.Version, queue, kind) {
			return false
		}
	}
	return true
}
