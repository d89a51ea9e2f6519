package lifeboat

import (
	"context"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

// pollerState is what is known of the version's workers. Temporal lists those of dead pods for minutes.
type pollerState struct {
	// polled says that workers which are not going poll every queue that is needed, and served that they can also replay the runs.
	polled, served bool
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
	p := &b.pollers
	s, err := b.readService(callCtx, client)
	if callCtx.Err() != nil {
		return err
	}
	p.due = b.fleet.schedule.Next(time.Now())
	if err == nil {
		p.polled, p.served = s.polled, s.polled && s.failingReplay == 0
		p.turnedAway = !s.registered && (p.turnedAway || s.anyPoll)
	}
	launched := b.rec.Phase == Launched && b.lost.Reason == ""
	if !p.polled && ((launched && b.rec.Failure.Reason == "") || b.clusterFacts().available) {
		p.due = time.Now().Add(b.fleet.timing.Retry)
	}
	switch {
	case !launched:
	case err != nil && p.polled:
	case p.served:
		b.rec.Polling, b.rec.Failure, p.unservedSince = true, Failure{}, time.Time{}
	default:
		if failure := b.failureOf(ctx, client, s, err == nil); failure.Reason != "" {
			b.fail(ctx, failure)
			b.runs.due = time.Time{} // A count opens the incident again.
		}
	}
	return err
}

// failureOf returns why a launched lifeboat does not serve its runs, or the zero Failure while it may yet. Its pods can tell that without Temporal.
func (b *boat) failureOf(ctx context.Context, client *temporal.Client, s service, known bool) Failure {
	p, timing := &b.pollers, b.fleet.timing
	if s.polled {
		detail := fmt.Sprintf("it cannot replay %d of the %s that were looked at", s.failingReplay, text.Count(s.sampled, "run"))
		if changed := b.rec.changedObjects(); changed != "" {
			detail += "; " + changed + ", so put the earlier content into the lifeboat's copy and restart its pods"
		}
		return Failure{replayFailing, detail}
	}
	if p.unservedSince.IsZero() {
		p.unservedSince = time.Now()
	}
	waited := time.Since(p.unservedSince)
	if refusal := b.podRefusal(); refusal != "" && waited > timing.PodRefusal {
		return Failure{podsRefused, refusal}
	}
	if waited < timing.PodTrouble {
		return Failure{}
	}
	trouble, lasting := b.podTrouble(ctx)
	switch {
	case known && waited > timing.LifeboatStart:
		return b.diagnose(ctx, client, s, trouble)
	case lasting:
		return Failure{notPolling, "no worker of it has started; " + trouble}
	}
	return Failure{}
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
func (b *boat) diagnose(ctx context.Context, client *temporal.Client, s service, trouble string) Failure {
	var queues []string
	for _, q := range s.unserved {
		queues = append(queues, fmt.Sprintf("%s queue %s", q.Type, q.Name))
	}
	failure := Failure{notPolling, "no worker of it polls " + strings.Join(queues, ", ")}
	if !s.registered {
		failure.Detail = "no worker of it has registered the version with Temporal"
	}
	if trouble != "" {
		failure.Detail += "; " + trouble
		return failure
	}
	if !s.registered {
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

func (b *boat) podTrouble(ctx context.Context) (trouble string, lasting bool) {
	for _, name := range b.rec.Deployments() {
		if d := b.owned[name]; d != nil && !kube.IsScaled(d) {
			return "Deployment " + name + " was scaled to zero", false
		}
	}
	pods, err := b.fleet.o.Cluster.SomePods(ctx, b.rec.K8sNamespace, Label+"="+b.rec.ID)
	if err != nil {
		return "its pods could not be listed: " + err.Error(), false
	} else if len(pods) == 0 {
		return "it has no pods", false
	}
	for _, pod := range pods {
		if trouble := kube.TroubleOf(pod); trouble.Detail != "" {
			return trouble.Detail, trouble.Lasting() && !b.hasReadyPod(pod)
		}
	}
	return "", false
}

// hasReadyPod reports whether another pod of the same Deployment is ready.
func (b *boat) hasReadyPod(pod corev1.Pod) bool {
	for _, d := range b.owned {
		if d.Spec.Template.Labels[groupLabel] == pod.Labels[groupLabel] {
			return d.Status.ReadyReplicas > 0
		}
	}
	return false
}
