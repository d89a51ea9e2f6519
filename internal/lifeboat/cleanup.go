package lifeboat

import (
	"context"
	"errors"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

var (
	errClaimed    = errors.New("a TWD has the deployment again")
	errLogBlocked = errors.New("stdout is blocked, so nothing is deleted")
	// errActivitiesPending keeps a version, since deleting it would hand those to other workers.
	errActivitiesPending = errors.New("a pinned run has a pending activity")
)

// cleanupState spaces out the tries to delete the version, each of which costs a count.
type cleanupState struct {
	due      time.Time
	attempts int
	// refusedSince is when Temporal began to say no.
	refusedSince time.Time
}

// cleanUp deletes the version or the deployment. What Temporal refuses for longer than pollers are listed is left.
func (b *boat) cleanUp(ctx, callCtx context.Context, client *temporal.Client, s step) (err error) {
	callCtx, c := temporal.WithPrecondition(callCtx, b.mayDelete), &b.cleanup
	switch {
	case b.rec.KeepVersion:
	case s == deleteVersion:
		err = b.deleteVersion(ctx, callCtx, client)
	default:
		err = b.deleteDeployment(callCtx, client)
	}
	if err == nil || callCtx.Err() != nil {
		*c = cleanupState{due: b.rec.VersionDeletedAt.Add(config.SettlingTime())}
		return err
	}
	c.due, c.attempts = time.Now().Add(retry.Backoff{First: b.fleet.timing.Retry, Max: b.fleet.timing.MaxBackoff}.Delay(c.attempts)), c.attempts+1
	switch {
	case !temporal.IsRefused(err) && !temporal.IsUnusable(err):
	case c.refusedSince.IsZero():
		c.refusedSince = time.Now()
	case time.Since(c.refusedSince) > b.fleet.o.Config.Teardown.PollerTimeout:
		b.rec.KeepVersion = true
		b.log().Warn("the lifeboat's version could not be deleted, and is left as it is", "error", err.Error())
	}
	if temporal.HasPollers(err) || errors.Is(err, errActivitiesPending) || errors.Is(err, temporal.ErrListingBehind) {
		return nil
	}
	return err
}

func (b *boat) deleteVersion(ctx, callCtx context.Context, client *temporal.Client) error {
	info, err := client.DescribeVersion(callCtx, b.rec.Version())
	if err != nil {
		return err
	}
	if info != nil && (info.Current || info.Ramping) {
		if b.rec.Ending == Drained {
			b.rec.GetsNewWork = true // It was made so as the lifeboat retired, which now starts again.
			return nil
		}
		b.rec.KeepVersion = true
		b.log().Warn("the lifeboat's version could not be deleted, and is left as it is", "error", "it is current or ramping")
		return nil
	}
	if info != nil {
		pinned, err := b.countPinned(callCtx, client)
		if err != nil || (b.runs.open && b.rec.Ending == Drained) {
			return err
		} else if b.runs.none && !b.runs.settled {
			return nil // The next count comes by itself.
		}
		if err := b.tellStranded(ctx, callCtx, client, pinned); err != nil {
			return err
		}
		if pinned.Count > 0 {
			pending, err := client.HasPendingActivity(callCtx, b.rec.Version())
			if pending {
				return errActivitiesPending
			} else if err != nil {
				return err
			}
		}
		if err := client.DeleteVersion(callCtx, b.rec.Version()); err != nil {
			return err
		}
		b.log().Info("deleted worker deployment version")
	}
	if b.rec.VersionDeletedAt = time.Now().UTC(); b.runs.none {
		b.runs.settleAgain() // Until now, a run could still be pinned to it.
	}
	return nil
}

// deleteDeployment comes a settling time after the version, since the summaries lag. By then the last
// poll of a worker that was just stopped may have created the version again, which is then deleted anew.
func (b *boat) deleteDeployment(ctx context.Context, client *temporal.Client) error {
	if info, err := client.DescribeVersion(ctx, b.rec.Version()); err != nil {
		return err
	} else if info != nil {
		b.rec.VersionDeletedAt = time.Time{}
		return nil
	}
	d, err := client.DescribeDeployment(ctx, b.rec.Deployment)
	if d != nil && len(d.BuildIDs) == 0 {
		err = client.DeleteDeployment(ctx, b.rec.Deployment)
	}
	b.rec.DeploymentChecked = err == nil
	return err
}

// mayDelete runs just before every delete, and reads past the cache for a TWD that has only just come.
func (b *boat) mayDelete(ctx context.Context) error {
	if b.fleet.o.Reporter.LogBlocked() {
		return errLogBlocked
	}
	if c := b.clusterFacts(); !c.known || c.claimed || c.terminating {
		return errClaimed
	}
	name, _ := strings.CutPrefix(b.rec.Deployment, b.rec.K8sNamespace+"/")
	for _, kind := range kube.TWDKinds {
		for _, name := range []string{name, b.rec.Object.Name} {
			t, err := b.fleet.o.Cluster.GetTWD(ctx, kind, b.rec.K8sNamespace, name)
			if t != nil && t.Deployment() == b.rec.Deployment && b.placeOf(t) != targets.Elsewhere {
				return errClaimed
			} else if err != nil && (!apierrors.IsForbidden(err) || b.lost.Reason == "") {
				return err
			}
		}
	}
	return nil
}
