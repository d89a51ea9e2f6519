package harness

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	deploymentpb "go.temporal.io/api/deployment/v1"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"
)

// Version names a Worker Deployment Version.
type Version struct{ Deployment, BuildID string }

// String gives the version as visibility queries spell it.
func (v Version) String() string { return v.Deployment + ":" + v.BuildID }

// Queue returns the task queue that the version's workers poll by default.
func (v Version) Queue() string { return QueueOf(v.Deployment) }

// Flags returns the command-line flags that select this version.
func (v Version) Flags() []string {
	return []string{"--deployment-name", v.Deployment, "--build-id", v.BuildID}
}

func (v Version) proto() *deploymentpb.WorkerDeploymentVersion {
	return &deploymentpb.WorkerDeploymentVersion{DeploymentName: v.Deployment, BuildId: v.BuildID}
}

func ignoreNotFound(err error) error {
	if errors.As(err, new(*serviceerror.NotFound)) {
		return nil
	}
	return err
}

// describeDeployment asks twice about one that is absent: before 1.30 the server can say so of a live one, for a moment after each change.
func (n *Namespace) describeDeployment(ctx context.Context, name string) (*workflowservice.DescribeWorkerDeploymentResponse, error) {
	request := &workflowservice.DescribeWorkerDeploymentRequest{Namespace: n.Name, DeploymentName: name}
	resp, err := n.Service.DescribeWorkerDeployment(ctx, request)
	if err != nil && ignoreNotFound(err) == nil && !n.Server().AtLeast("1.30") {
		time.Sleep(time.Second)
		return n.Service.DescribeWorkerDeployment(ctx, request)
	}
	return resp, err
}

// DescribeVersion returns nil if the version does not exist.
func (n *Namespace) DescribeVersion(v Version) (resp *workflowservice.DescribeWorkerDeploymentVersionResponse) {
	n.t.Helper()
	Retry(n.t, "a description of "+v.String(), func() (err error) {
		resp, err = n.Service.DescribeWorkerDeploymentVersion(Context(), &workflowservice.DescribeWorkerDeploymentVersionRequest{
			Namespace: n.Name, DeploymentVersion: v.proto(),
		})
		return ignoreNotFound(err)
	})
	return resp
}

// DescribeDeployment returns nil if the deployment does not exist.
func (n *Namespace) DescribeDeployment(name string) (info *deploymentpb.WorkerDeploymentInfo) {
	n.t.Helper()
	Retry(n.t, "a description of "+name, func() error {
		resp, err := n.describeDeployment(Context(), name)
		info = resp.GetWorkerDeploymentInfo()
		return ignoreNotFound(err)
	})
	return info
}

// VersionExists reports whether Temporal knows the version.
func (n *Namespace) VersionExists(v Version) bool {
	n.t.Helper()
	return n.DescribeVersion(v) != nil
}

// WaitDeploymentGone waits until Temporal no longer knows the deployment.
func (n *Namespace) WaitDeploymentGone(name string) {
	n.t.Helper()
	Eventually(n.t, "deployment "+name+" to go", func() bool { return n.DescribeDeployment(name) == nil })
}

// Routing is where a deployment sends new work. An empty build ID means unversioned, or no ramp.
type Routing struct{ Current, Ramping, Manager string }

// Routing returns the zero value for a deployment that does not exist.
func (n *Namespace) Routing(deployment string) Routing {
	n.t.Helper()
	info := n.DescribeDeployment(deployment)
	return Routing{
		Current: info.GetRoutingConfig().GetCurrentDeploymentVersion().GetBuildId(),
		Ramping: info.GetRoutingConfig().GetRampingDeploymentVersion().GetBuildId(),
		Manager: info.GetManagerIdentity(),
	}
}

// actor is the identity that may change a deployment now: its manager's, if it has one.
func (n *Namespace) actor(deployment string) string {
	n.t.Helper()
	return cmp.Or(n.Routing(deployment).Manager, identity)
}

// SetCurrent makes v current, as the deployment's manager if it has one, and waits until the task
// queues know. An empty build ID routes to unversioned workers.
func (n *Namespace) SetCurrent(v Version) {
	n.t.Helper()
	Retry(n.t, v.String()+" to become current", func() error { return n.TrySetCurrent(v, n.actor(v.Deployment)) })
	n.WaitRouted(v.Deployment)
}

// TrySetCurrent makes one attempt under the given identity, as a controller would.
func (n *Namespace) TrySetCurrent(v Version, as string) error {
	_, err := n.Service.SetWorkerDeploymentCurrentVersion(Context(), &workflowservice.SetWorkerDeploymentCurrentVersionRequest{
		Namespace: n.Name, DeploymentName: v.Deployment, BuildId: v.BuildID, Identity: as, IgnoreMissingTaskQueues: true,
	})
	return err
}

// SetRamping sends a share of new work to v. An empty build ID with 0 percent clears the ramp.
func (n *Namespace) SetRamping(v Version, percent float32) {
	n.t.Helper()
	Retry(n.t, v.String()+" to ramp", func() error {
		_, err := n.Service.SetWorkerDeploymentRampingVersion(Context(), &workflowservice.SetWorkerDeploymentRampingVersionRequest{
			Namespace: n.Name, DeploymentName: v.Deployment, BuildId: v.BuildID, Percentage: percent,
			Identity: n.actor(v.Deployment), IgnoreMissingTaskQueues: true,
		})
		return err
	})
	n.WaitRouted(v.Deployment)
}

// WaitRouted waits until the deployment's queues have its present routing.
func (n *Namespace) WaitRouted(deployment string) {
	n.t.Helper()
	started := time.Now()
	Eventually(n.t, "the routing of "+deployment+" to reach its queues", func() bool {
		// The state stays in progress for ever if the server hears of the end before it has noted the start.
		info := n.DescribeDeployment(deployment)
		return info.GetRoutingConfigUpdateState() != enumspb.ROUTING_CONFIG_UPDATE_STATE_IN_PROGRESS ||
			(time.Since(started) > 2*time.Second && n.queuesAgree(info))
	})
}

// queuesAgree expects a queue to name the current or ramping version only if that has it.
func (n *Namespace) queuesAgree(info *deploymentpb.WorkerDeploymentInfo) bool {
	n.t.Helper()
	type queue struct {
		name string
		kind enumspb.TaskQueueType
	}
	builds := map[queue][]string{}
	for _, summary := range info.GetVersionSummaries() {
		build := summary.GetDeploymentVersion().GetBuildId()
		for _, q := range n.DescribeVersion(Version{info.GetName(), build}).GetVersionTaskQueues() {
			builds[queue{q.GetName(), q.GetType()}] = append(builds[queue{q.GetName(), q.GetType()}], build)
		}
	}
	want := info.GetRoutingConfig()
	for q, having := range builds {
		resp, err := n.Service.DescribeTaskQueue(Context(), &workflowservice.DescribeTaskQueueRequest{
			Namespace: n.Name, TaskQueue: &taskqueuepb.TaskQueue{Name: q.name}, TaskQueueType: q.kind,
		})
		agrees := func(got, want *deploymentpb.WorkerDeploymentVersion) bool {
			return got.GetBuildId() == want.GetBuildId() || (got == nil && !slices.Contains(having, want.GetBuildId()))
		}
		got := resp.GetVersioningInfo()
		if err != nil || !agrees(got.GetCurrentDeploymentVersion(), want.GetCurrentDeploymentVersion()) ||
			!agrees(got.GetRampingDeploymentVersion(), want.GetRampingDeploymentVersion()) {
			return false
		}
	}
	return true
}

// SetManager sets a deployment's manager identity. The empty string clears it.
func (n *Namespace) SetManager(deployment, manager string) {
	n.t.Helper()
	Retry(n.t, "the manager of "+deployment+" to change", func() error {
		_, err := n.Service.SetWorkerDeploymentManager(Context(), &workflowservice.SetWorkerDeploymentManagerRequest{
			Namespace: n.Name, DeploymentName: deployment, Identity: identity,
			NewManagerIdentity: &workflowservice.SetWorkerDeploymentManagerRequest_ManagerIdentity{ManagerIdentity: manager},
		})
		return err
	})
}

// ForceDeleteVersion takes v out of the routing and deletes it with SkipDrainage. Stop its workers
// first; this waits until Temporal has forgotten them.
func (n *Namespace) ForceDeleteVersion(v Version) {
	n.t.Helper()
	routing, unversioned := n.Routing(v.Deployment), Version{Deployment: v.Deployment}
	if routing.Ramping == v.BuildID {
		n.SetRamping(unversioned, 0)
	}
	if routing.Current == v.BuildID {
		n.SetCurrent(unversioned)
	}
	n.DeleteVersion(v, true)
}

// DeleteVersion tries until Temporal agrees to delete v.
func (n *Namespace) DeleteVersion(v Version, skipDrainage bool) {
	n.t.Helper()
	n.WaitNoPollers(v) // far cheaper for the server than a refused deletion
	as := n.actor(v.Deployment)
	Retry(n.t, "the deletion of "+v.String(), func() error {
		_, err := n.Service.DeleteWorkerDeploymentVersion(Context(), &workflowservice.DeleteWorkerDeploymentVersionRequest{
			Namespace: n.Name, DeploymentVersion: v.proto(), SkipDrainage: skipDrainage, Identity: as,
		})
		return err
	})
	Eventually(n.t, v.String()+" to go", func() bool { return !n.VersionExists(v) })
	deletedVersions.Store(deletedVersion{n.Name, v}, true)
}

type deletedVersion struct {
	namespace string
	version   Version
}

var deletedVersions sync.Map // deletedVersion → true

// DeleteDeployment deletes a deployment whose versions are gone.
func (n *Namespace) DeleteDeployment(name string) {
	n.t.Helper()
	Retry(n.t, "the deletion of "+name, func() error {
		_, err := n.Service.DeleteWorkerDeployment(Context(), &workflowservice.DeleteWorkerDeploymentRequest{
			Namespace: n.Name, DeploymentName: name, Identity: n.actor(name),
		})
		return err
	})
}

// HasPollers reports whether Temporal lists a worker of v on any of its queues.
func (n *Namespace) HasPollers(v Version) bool {
	n.t.Helper()
	for _, q := range n.DescribeVersion(v).GetVersionTaskQueues() {
		if n.polls(v, q.GetName(), q.GetType()) {
			return true
		}
	}
	return false
}

func (n *Namespace) polls(v Version, queue string, kind enumspb.TaskQueueType) bool {
	n.t.Helper()
	resp, err := n.Service.DescribeTaskQueue(Context(), &workflowservice.DescribeTaskQueueRequest{
		Namespace: n.Name, TaskQueue: &taskqueuepb.TaskQueue{Name: queue}, TaskQueueType: kind,
	})
	must(n.t, err, "describe task queue "+queue)
	return slices.ContainsFunc(resp.GetPollers(), func(p *taskqueuepb.PollerInfo) bool {
		return v == Version{p.GetDeploymentOptions().GetDeploymentName(), p.GetDeploymentOptions().GetBuildId()}
	})
}

// WaitNoPollers waits until Temporal has forgotten the stopped workers of v.
func (n *Namespace) WaitNoPollers(v Version) {
	n.t.Helper()
	Eventually(n.t, "the pollers of "+v.String()+" to expire", func() bool { return !n.HasPollers(v) })
}

// WaitDeletionRefused waits until the server would refuse to delete v for its pollers. A deletion reads them through a
// cache of five seconds, so soon after one has succeeded, another can succeed although new workers poll.
func (n *Namespace) WaitDeletionRefused(v Version) {
	n.t.Helper()
	Eventually(n.t, "the server's cache to show the pollers of "+v.String(), func() bool {
		resp, err := n.Service.DescribeTaskQueue(Context(), &workflowservice.DescribeTaskQueueRequest{
			Namespace: n.Name, TaskQueue: &taskqueuepb.TaskQueue{Name: v.Queue()}, ReportPollers: true,
			ApiMode: enumspb.DESCRIBE_TASK_QUEUE_MODE_ENHANCED, Versions: &taskqueuepb.TaskQueueVersionSelection{BuildIds: []string{v.String()}},
		})
		must(n.t, err, "describe task queue "+v.Queue())
		types := resp.GetVersionsInfo()[v.String()].GetTypesInfo() //nolint:staticcheck // Only the deprecated mode reads that cache.
		return len(types[int32(enumspb.TASK_QUEUE_TYPE_WORKFLOW)].GetPollers()) > 0
	})
}

// Strand leaves count pinned runs on v and force-deletes v, which takes about PollerTTL.
func (n *Namespace) Strand(v Version, count int) []Execution {
	n.t.Helper()
	w := n.StartCurrent(v)
	runs := n.StartPinned(v, count)
	w.Stop()
	n.ForceDeleteVersion(v)
	return runs
}
