package lifeboat

import (
	"context"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

// pollerState is what is known of the version's workers. Temporal lists those of dead pods for minutes.
type pollerState struct {
	// served says that every queue has been polled by workers that are not going.
	served bool
	// turnedAway says that workers were seen to poll while the version did not exist.
	turnedAway bool
	// lastStopping is when workers were last seen that are going, and unservedSince when the wait for others began.
	lastStopping, unservedSince time.Time
	due                         time.Time
}

func (p *pollerState) distrust() { *p = pollerState{lastStopping: time.Now()} }

func (p *pollerState) launched() { *p = pollerState{lastStopping: p.lastStopping} }

// watch looks for the proof of life. It does so for a lifeboat that does not run too, since a person may have started the workers.
func (b *boat) watch(ctx, callCtx context.Context, client *temporal.Client) error {
	p, since := &b.pollers, b.pollers.lastStopping.Add(b.fleet.timing.OldWorkersStop)
	if b.rec.Since.After(since) {
		since = b.rec.Since
	}
	info, err := b.describe(callCtx, client)
	var unpolled []incident.Queue
	if err == nil {
		unpolled, err = client.Unpolled(callCtx, b.rec.Version(), b.rec.Queues, since)
	}
	var unregistered bool
	if err == nil && info == nil && len(b.rec.Queues) > 0 && len(unpolled) == 0 {
		unregistered, err = b.mayServeUnregistered(callCtx, client)
	}
	if callCtx.Err() != nil {
		return err
	}
	if p.due = b.fleet.schedule.Next(time.Now()); err != nil {
		return err
	}
	p.served = unregistered || (info != nil && len(info.Queues) > 0 && len(unpolled) == 0)
	p.turnedAway = info == nil && (p.turnedAway || len(unpolled) < len(b.rec.Queues))
	if b.rec.Phase != Launched || b.lost.Reason != "" {
		return nil
	}
	if p.served {
		b.rec.Polling, b.rec.Failure, p.unservedSince = true, Failure{}, time.Time{}
		return nil
	}
	if p.unservedSince.IsZero() {
		p.unservedSince = time.Now()
	}
	if b.rec.Failure.Reason == "" {
		p.due = time.Now().Add(b.fleet.timing.Retry)
	}
	switch waited, refusal := time.Since(p.unservedSince), b.podRefusal(); {
	case refusal != "" && waited > b.fleet.timing.PodRefusal:
		b.fail(ctx, Failure{podsRefused, refusal})
	case waited > b.fleet.timing.LifeboatStart:
		b.fail(ctx, b.diagnose(ctx, client, info != nil, unpolled))
	default:
		return nil
	}
	b.runs.due = time.Time{} // A count opens the incident again.
	return nil
}

// mayServeUnregistered tells an older server, which can give a deleted version's workers their tasks without
// creating it again, from one that turns them away at its limit. Both list their polls.
func (b *boat) mayServeUnregistered(ctx context.Context, client *temporal.Client) (bool, error) {
	if may, err := client.MayServeUnregistered(ctx); !may {
		return false, err
	}
	d, err := client.DescribeDeployment(ctx, b.rec.Deployment)
	return err == nil && (d == nil || len(d.BuildIDs) < b.fleet.o.Config.Inventory.VersionLimit), err
}

// podRefusal returns why the API server takes no pod, as for a quota or a policy.
func (b *boat) podRefusal() string {
	for _, name := range b.rec.Deployments() {
		if d := b.owned[name]; d != nil {
			for _, c := range d.Status.Conditions {
				if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
					return c.Message
				}
			}
		}
	}
	return ""
}

// diagnose says why nothing polls, as far as that can be seen.
func (b *boat) diagnose(ctx context.Context, client *temporal.Client, registered bool, unpolled []incident.Queue) Failure {
	var queues []string
	for _, q := range unpolled {
		queues = append(queues, fmt.Sprintf("%s queue %s", q.Type, q.Name))
	}
	failure := Failure{notPolling, "no worker of it polls " + strings.Join(queues, ", ")}
	if !registered {
		failure.Detail = "no worker of it has registered the version with Temporal"
	}
	if trouble := b.podTrouble(ctx); trouble != "" {
		failure.Detail += "; " + trouble
		return failure
	}
	if !registered {
		ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
		defer cancel()
		// The server does not tell its limit.
		if d, _ := client.DescribeDeployment(ctx, b.rec.Deployment); d != nil && len(d.BuildIDs) > 0 && (b.pollers.turnedAway || len(d.BuildIDs) >= incident.DefaultLimits.Versions) {
			return Failure{versionLimit, fmt.Sprintf("Temporal does not register the build again, as at the server's version limit. The deployment has %s: "+
				"delete a drained one, or raise matching.maxVersionsInDeployment", text.Count(len(d.BuildIDs), "version"))}
		}
	}
	failure.Detail += "; its pods run, so see their logs"
	return failure
}

// podTrouble gives only what Kubernetes says of a pod. What a container says may hold a secret.
func (b *boat) podTrouble(ctx context.Context) string {
	for _, name := range b.rec.Deployments() {
		if d := b.owned[name]; d != nil && !isScaled(d) {
			return "Deployment " + name + " was scaled to zero"
		}
	}
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	pods, err := b.core().Pods(b.rec.K8sNamespace).List(ctx, metav1.ListOptions{LabelSelector: Label + "=" + b.rec.ID, Limit: 20})
	if err != nil {
		return "its pods could not be listed: " + err.Error()
	} else if len(pods.Items) == 0 {
		return "it has no pods"
	}
	for _, pod := range pods.Items {
		for _, c := range pod.Status.Conditions {
			if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
				return "pod " + pod.Name + " cannot be scheduled: " + c.Message
			}
		}
		for _, c := range append(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses...) {
			if c.State.Waiting != nil {
				return fmt.Sprintf("container %s of pod %s waits with %s", c.Name, pod.Name, c.State.Waiting.Reason)
			}
		}
		if pod.Status.Phase != corev1.PodRunning {
			return fmt.Sprintf("pod %s is %s", pod.Name, pod.Status.Phase)
		}
	}
	return ""
}
