package temporal

import (
	"context"
	"slices"
	"time"

	deploymentpb "go.temporal.io/api/deployment/v1"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/codes"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Deployment is a Worker Deployment as the server described it.
type Deployment struct {
	Name    string
	Created time.Time
	// BuildIDs come from the server's summaries, which can lag either way.
	BuildIDs []string
	// Drained lists those to which the server believes that nothing is pinned. It has been wrong either way.
	Drained []string
	// Latest is the build ID of the newest version.
	Latest        string
	LatestCreated time.Time
	// Current is empty for unversioned workers.
	Current string
	// FormerCurrent is the build that Current replaced at CurrentChanged, if that still exists and has not had new work since.
	FormerCurrent  string
	CurrentChanged time.Time
	// Ramping is set for any ramp, even one at 0 % or to unversioned workers.
	Ramping        bool
	RampingBuildID string
	RampPercent    float32
	// RoutingChanged is when the current or ramping version was last set.
	RoutingChanged time.Time
	Manager        string
	// conflictToken makes a change fail if the deployment changed since it was described.
	conflictToken []byte
}

// Routed reports whether the deployment sends new work to any version.
func (d *Deployment) Routed() bool { return d.Current != "" || d.Ramping }

// RoutesTo reports whether a build is current or ramping. d is nil for a deployment that does not exist.
func (d *Deployment) RoutesTo(build string) bool {
	return d != nil && (d.Current == build || d.RampingBuildID == build)
}

// Changed returns when the deployment last got a version or new routing.
func (d *Deployment) Changed() time.Time {
	return slices.MaxFunc([]time.Time{d.Created, d.LatestCreated, d.RoutingChanged}, time.Time.Compare)
}

// noteVersion takes a version for the latest if none is newer. The summary may be nil.
func (d *Deployment) noteVersion(summary *deploymentpb.WorkerDeploymentInfo_WorkerDeploymentVersionSummary) {
	if created := summary.GetCreateTime().AsTime(); created.After(d.LatestCreated) {
		d.Latest, d.LatestCreated = summary.GetDeploymentVersion().GetBuildId(), created
	}
}

// DescribeDeployment returns nil for a deployment that does not exist.
func (c *Client) DescribeDeployment(ctx context.Context, name string) (*Deployment, error) {
	var resp *workflowservice.DescribeWorkerDeploymentResponse
	err := c.describeCall(ctx, "DescribeWorkerDeployment", name, func(ctx context.Context, s service) (err error) {
		resp, err = s.DescribeWorkerDeployment(ctx, &workflowservice.DescribeWorkerDeploymentRequest{
			Namespace: c.target.Namespace, DeploymentName: name,
		})
		return err
	})
	if IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	info := resp.GetWorkerDeploymentInfo()
	d := routedDeployment(name, info.GetRoutingConfig())
	d.Created, d.Manager, d.conflictToken = info.GetCreateTime().AsTime(), info.GetManagerIdentity(), resp.GetConflictToken()
	for _, summary := range info.GetVersionSummaries() {
		d.noteVersion(summary)
		build := summary.GetDeploymentVersion().GetBuildId()
		c.writes.noteDrainageCheck(incident.Version{Deployment: name, BuildID: build}, timeOf(summary.GetDrainageInfo().GetLastCheckedTime()))
		if !d.CurrentChanged.IsZero() && timeOf(summary.GetLastDeactivationTime()).Equal(d.CurrentChanged) {
			d.FormerCurrent = build
		}
		if d.BuildIDs = append(d.BuildIDs, build); summary.GetStatus() == enumspb.WORKER_DEPLOYMENT_VERSION_STATUS_DRAINED {
			d.Drained = append(d.Drained, build)
		}
	}
	return d, nil
}

func routedDeployment(name string, routing *deploymentpb.RoutingConfig) *Deployment {
	d := &Deployment{
		Name:           name,
		Current:        routing.GetCurrentDeploymentVersion().GetBuildId(),
		RampingBuildID: routing.GetRampingDeploymentVersion().GetBuildId(),
		RampPercent:    routing.GetRampingVersionPercentage(),
	}
	d.Ramping = d.RampingBuildID != "" || d.RampPercent > 0
	if t := routing.GetCurrentVersionChangedTime(); t != nil {
		d.CurrentChanged, d.RoutingChanged = t.AsTime(), t.AsTime()
	}
	if t := routing.GetRampingVersionChangedTime(); t != nil && t.AsTime().After(d.RoutingChanged) {
		d.RoutingChanged = t.AsTime()
	}
	return d
}

// TakeManager makes pinwatch the deployment's manager. It reports false, and no
// error, for a server too old to have managers.
func (c *Client) TakeManager(ctx context.Context, d *Deployment) (supported bool, err error) {
	err = c.setManager(ctx, d, Identity)
	if code(err) == codes.Unimplemented {
		return false, nil
	}
	return true, err
}

// ClearManager leaves the deployment with no manager, so that anyone may change it.
func (c *Client) ClearManager(ctx context.Context, d *Deployment) error {
	if err := c.setManager(ctx, d, ""); !IsNotFound(err) {
		return err
	}
	return nil
}

func (c *Client) setManager(ctx context.Context, d *Deployment, manager string) error {
	return c.deploymentCall(ctx, deploymentWrite, "SetWorkerDeploymentManager", d.Name, func(ctx context.Context, s service) error {
		_, err := s.SetWorkerDeploymentManager(ctx, &workflowservice.SetWorkerDeploymentManagerRequest{
			Namespace: c.target.Namespace, DeploymentName: d.Name, Identity: Identity, ConflictToken: d.conflictToken,
			NewManagerIdentity: &workflowservice.SetWorkerDeploymentManagerRequest_ManagerIdentity{ManagerIdentity: manager},
		})
		return err
	})
}

// SetRamp sends a share of the deployment's new work to a build. No build and no share end the ramp.
func (c *Client) SetRamp(ctx context.Context, d *Deployment, build string, percent float32) error {
	return c.deploymentCall(ctx, deploymentWrite, "SetWorkerDeploymentRampingVersion", d.Name, func(ctx context.Context, s service) error {
		_, err := s.SetWorkerDeploymentRampingVersion(ctx, &workflowservice.SetWorkerDeploymentRampingVersionRequest{
			Namespace: c.target.Namespace, DeploymentName: d.Name, Identity: Identity, ConflictToken: d.conflictToken,
			BuildId: build, Percentage: percent, IgnoreMissingTaskQueues: true,
		})
		return err
	})
}

// SetCurrent routes the deployment's new work to a build, or with "" to unversioned workers.
func (c *Client) SetCurrent(ctx context.Context, d *Deployment, build string) error {
	return c.deploymentCall(ctx, deploymentWrite, "SetWorkerDeploymentCurrentVersion", d.Name, func(ctx context.Context, s service) error {
		_, err := s.SetWorkerDeploymentCurrentVersion(ctx, &workflowservice.SetWorkerDeploymentCurrentVersionRequest{
			Namespace: c.target.Namespace, DeploymentName: d.Name, Identity: Identity, ConflictToken: d.conflictToken,
			BuildId: build, IgnoreMissingTaskQueues: true,
		})
		return err
	})
}

// DeleteVersion force-deletes a version, whatever is pinned to it. Deleting an
// absent one succeeds. See HasPollers for the usual refusal.
func (c *Client) DeleteVersion(ctx context.Context, v incident.Version) error {
	err := c.deploymentCall(ctx, deploymentWrite, "DeleteWorkerDeploymentVersion", v.Deployment, func(ctx context.Context, s service) error {
		_, err := s.DeleteWorkerDeploymentVersion(ctx, &workflowservice.DeleteWorkerDeploymentVersionRequest{
			Namespace: c.target.Namespace, DeploymentVersion: versionProto(v), Identity: Identity, SkipDrainage: true,
		})
		return err
	})
	if IsNotFound(err) {
		return nil
	}
	return err
}

// DeleteDeployment deletes a deployment that has no versions. Deleting an absent one succeeds.
func (c *Client) DeleteDeployment(ctx context.Context, name string) error {
	err := c.deploymentCall(ctx, deploymentWrite, "DeleteWorkerDeployment", name, func(ctx context.Context, s service) error {
		_, err := s.DeleteWorkerDeployment(ctx, &workflowservice.DeleteWorkerDeploymentRequest{
			Namespace: c.target.Namespace, DeploymentName: name, Identity: Identity,
		})
		return err
	})
	if IsNotFound(err) {
		return nil
	}
	return err
}

// deploymentCall is the way for every call that names a deployment, so that an
// unsafe name never reaches the server.
func (c *Client) deploymentCall(ctx context.Context, class class, method, name string, do func(context.Context, service) error) error {
	if !SafeName(name) {
		return ErrUnsafeName
	}
	return c.call(about(ctx, name), class, method, do)
}

func versionProto(v incident.Version) *deploymentpb.WorkerDeploymentVersion {
	return &deploymentpb.WorkerDeploymentVersion{DeploymentName: v.Deployment, BuildId: v.BuildID}
}
