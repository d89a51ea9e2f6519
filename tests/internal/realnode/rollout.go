//go:build e2e && linux

package realnode

import (
	"context"
	"errors"
	"slices"
	"time"

	deploymentpb "go.temporal.io/api/deployment/v1"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// Strategy is how the worker controller moves new work to a new build.
type Strategy string

const (
	AllAtOnce Strategy = "AllAtOnce"
	// Progressive sends it a tenth for 30 seconds first.
	Progressive Strategy = "Progressive"
	Manual      Strategy = "Manual"
)

type rollout struct {
	Strategy Strategy   `json:"strategy"`
	Steps    []rampStep `json:"steps"`
}

type rampStep struct {
	RampPercentage int32           `json:"rampPercentage"`
	PauseDuration  metav1.Duration `json:"pauseDuration"`
}

type rolloutStatus struct {
	CurrentVersion versionStatus `json:"currentVersion,omitzero"`
	TargetVersion  versionStatus `json:"targetVersion"`
}

type versionStatus struct {
	BuildID string `json:"buildID"`
	Status  string `json:"status"`
}

var statusNames = map[enumspb.WorkerDeploymentVersionStatus]string{
	enumspb.WORKER_DEPLOYMENT_VERSION_STATUS_UNSPECIFIED: "NotRegistered",
	enumspb.WORKER_DEPLOYMENT_VERSION_STATUS_INACTIVE:    "Inactive",
	enumspb.WORKER_DEPLOYMENT_VERSION_STATUS_RAMPING:     "Ramping",
	enumspb.WORKER_DEPLOYMENT_VERSION_STATUS_CURRENT:     "Current",
	enumspb.WORKER_DEPLOYMENT_VERSION_STATUS_DRAINING:    "Draining",
	enumspb.WORKER_DEPLOYMENT_VERSION_STATUS_DRAINED:     "Drained",
}

// everything is the share of new work that a current version gets.
const everything = 100

// rollOut takes the next step towards the Deployment's build being current. It returns the status as it was before.
func rollOut(ctx context.Context, n *harness.Namespace, w *workerDeployment, d *appsv1.Deployment) (rolloutStatus, error) {
	name, buildID := w.Namespace+"/"+w.Name, d.Labels[buildIDLabel]
	described, err := n.Service.DescribeWorkerDeployment(ctx, &workflowservice.DescribeWorkerDeploymentRequest{Namespace: n.Name, DeploymentName: name})
	if err != nil && !errors.As(err, new(*serviceerror.NotFound)) {
		return rolloutStatus{}, err
	}
	info := described.GetWorkerDeploymentInfo()
	var target *deploymentpb.WorkerDeploymentInfo_WorkerDeploymentVersionSummary
	for _, summary := range info.GetVersionSummaries() {
		if summary.GetDeploymentVersion().GetBuildId() == buildID {
			target = summary
		}
	}
	status := rolloutStatus{TargetVersion: versionStatus{buildID, statusNames[target.GetStatus()]}}
	if current := info.GetRoutingConfig().GetCurrentDeploymentVersion(); current != nil {
		status.CurrentVersion = versionStatus{current.GetBuildId(), "Current"}
	}
	if target == nil || d.Status.AvailableReplicas == 0 || status.CurrentVersion.BuildID == buildID {
		return status, nil
	}
	share, due := w.Spec.Rollout.next(info.GetRoutingConfig(), target)
	if !due {
		return status, nil
	}

	token := described.GetConflictToken()
	if info.GetManagerIdentity() == "" {
		claimed, err := n.Service.SetWorkerDeploymentManager(ctx, &workflowservice.SetWorkerDeploymentManagerRequest{
			Namespace: n.Name, DeploymentName: name, Identity: harness.ControllerIdentity, ConflictToken: token,
			NewManagerIdentity: &workflowservice.SetWorkerDeploymentManagerRequest_Self{Self: true},
		})
		if err != nil {
			return status, err
		}
		token = claimed.GetConflictToken()
	}
	if share == everything {
		_, err = n.Service.SetWorkerDeploymentCurrentVersion(ctx, &workflowservice.SetWorkerDeploymentCurrentVersionRequest{
			Namespace: n.Name, DeploymentName: name, BuildId: buildID, Identity: harness.ControllerIdentity, ConflictToken: token,
		})
		return status, err
	}
	_, err = n.Service.SetWorkerDeploymentRampingVersion(ctx, &workflowservice.SetWorkerDeploymentRampingVersionRequest{
		Namespace: n.Name, DeploymentName: name, BuildId: buildID, Percentage: float32(share), Identity: harness.ControllerIdentity, ConflictToken: token,
	})
	return status, err
}

// next returns the share of new work that a healthy target is due, if that differs from what it has.
func (r rollout) next(routing *deploymentpb.RoutingConfig, target *deploymentpb.WorkerDeploymentInfo_WorkerDeploymentVersionSummary) (share int32, due bool) {
	first := routing.GetCurrentDeploymentVersion() == nil && target.GetStatus() == enumspb.WORKER_DEPLOYMENT_VERSION_STATUS_INACTIVE
	switch {
	case r.Strategy == Manual:
		return 0, false
	case r.Strategy == AllAtOnce, first:
		return everything, true
	case target.GetStatus() != enumspb.WORKER_DEPLOYMENT_VERSION_STATUS_RAMPING:
		return r.Steps[0].RampPercentage, true
	}
	i := slices.IndexFunc(r.Steps, func(s rampStep) bool { return float32(s.RampPercentage) >= routing.GetRampingVersionPercentage() })
	if i >= 0 && time.Since(routing.GetRampingVersionPercentageChangedTime().AsTime()) < r.Steps[i].PauseDuration.Duration {
		return 0, false
	}
	if i >= 0 && i+1 < len(r.Steps) {
		return r.Steps[i+1].RampPercentage, true
	}
	return everything, true
}
