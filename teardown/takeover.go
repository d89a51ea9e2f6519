package teardown

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
)

// clockSkew is allowed between the API server and Temporal.
const clockSkew = 5 * time.Second

var errUsersUnknown = errors.New("its ClusterConnection is being deleted too, and may have users in namespaces that pinwatch does not watch")

// takeoverState is what a job knows of the workers that a takeover would stop.
type takeoverState struct {
	// serving holds the builds that the TWD's Deployments still run.
	serving []string
	// hasRuns holds what each build's last count found, and allCounted says that no build is missing from it.
	hasRuns    map[string]bool
	allCounted bool
}

func (j *job) takingOver() bool { return j.rec.Phase() == deletion.TakingOver }

// denyTakeover leaves the deletion to the worker controller.
func (j *job) denyTakeover(cause error) {
	j.seen.TakeoverDenied = true
	j.log().Warn("cannot take the deletion over, so the worker controller's runs its course", "error", cause.Error())
}

func (j *job) workersNeeded() bool {
	return j.takingOver() && slices.ContainsFunc(j.serving, func(build string) bool {
		return j.seen.EvidenceUnwritten || ((j.hasRuns[build] || !j.allCounted) && !j.hasLifeboat(build))
	})
}

// lastCurrent returns the build that was current when the TWD was deleted. The worker controller
// may have cleared the routing since, and on a server that forgets pollers at once, deleted the version too.
func (j *job) lastCurrent() string {
	var inStatus string
	if j.last != nil && j.rec.Takeover {
		inStatus = j.last.CurrentBuildID
	}
	switch d := j.described; {
	case j.rec.Begun:
		return j.rec.FormerCurrent
	case d == nil && j.rec.Takeover:
		return cmp.Or(inStatus, j.lifeboats.Restored(j.rec.Target)) // The status also lags the routing that a reinstall got back.
	case d == nil:
		return ""
	case d.Current != "" || !j.rec.Takeover:
		return d.Current
	case inStatus != "" || d.CurrentChanged.After(j.rec.Object.DeletedAt.Add(-clockSkew)):
		return cmp.Or(d.FormerCurrent, inStatus) // The status lags a promotion.
	}
	return ""
}

// reinstallUntil is the zero time unless the deletion is, or may be, taken over.
func (j *job) reinstallUntil() time.Time {
	if !j.rec.Takeover {
		return time.Time{}
	}
	return j.rec.Object.DeletedAt.Add(j.e.o.Config.Lifeboat.ReinstallWindow)
}

// deletedByController reports that the worker controller has force-deleted a version before the takeover.
func (j *job) deletedByController(build string) bool {
	return j.rec.Takeover && j.rec.Skip == "" && !j.rec.Drained && j.seen.Temporal.Known && (j.described == nil || !slices.Contains(j.described.BuildIDs, build))
}

// reserveLifeboat gives the last current version one, for a reinstall.
func (j *job) reserveLifeboat(ctx context.Context) {
	offer := j.offerOf(j.lastCurrent())
	if offer.BuildID == "" || offer.ReinstallUntil.IsZero() || !j.getsLifeboats(j.rec.DeploymentRef) {
		return
	}
	builds, known := j.e.o.Lifeboats.Builds(j.rec.DeploymentRef)
	if _, hasTemplate := builds[offer.BuildID]; hasTemplate || !known {
		j.lifeboats.Offer(ctx, offer)
	}
}

// standBy prepares a lifeboat for the last current version, and for each that has pinned runs.
func (j *job) standBy(ctx context.Context) error {
	j.reserveLifeboat(ctx)
	if j.isNew() {
		j.wakeBy(j.created.Add(finalCheckTimeout)) // Its calls may be cut short, and a cache may not be filled yet.
	}
	if !j.seen.Temporal.Known || (!j.isNew() && !j.isDue()) {
		return nil
	}
	err := j.checkPinned(ctx)
	j.allCounted = err == nil
	return err
}

// takeOver commits to the takeover, once it is known that the finalizers can be removed. ReleaseTWD then does that.
func (j *job) takeOver(ctx context.Context) error {
	if err := j.precondition(ctx); err != nil {
		return err
	}
	cluster, connection := j.e.o.Cluster, j.twd.Connection
	j.rec.Connection = deletion.Connection{Kind: string(connection.Kind), Name: connection.Name}
	err := cluster.RemoveControllerFinalizer(ctx, &j.twd.Meta, true)
	if err == nil {
		err = freeConnection(ctx, cluster, j.rec, j.connectionUsers(), true)
	}
	if kube.IsRefusal(err) || errors.Is(err, errUsersUnknown) {
		j.denyTakeover(err)
		return nil
	} else if err != nil {
		return err
	}
	j.rec.TakenOver = true
	if err := j.save(ctx); err != nil {
		j.rec.TakenOver = false
		return err
	}
	j.due, j.attempts = time.Time{}, 0
	j.see(j.twd)
	return nil
}

// finishTakeover frees the Connection if the TWDs that shared it were taken over at the same moment, and so each left it to another.
func (j *job) finishTakeover(ctx context.Context) error {
	if err := freeConnection(ctx, j.e.o.Cluster, j.rec, j.connectionUsers(), false); err != nil {
		return err
	}
	audit := j.audit(incident.EventTakenOver, j.rec.DeploymentRef, "")
	audit.Owner, audit.Detail = incident.OwnerPinwatch, "pinwatch has removed the worker controller's finalizer, and does the teardown itself."
	if build := j.lastCurrent(); build != "" && time.Now().Before(j.reinstallUntil()) {
		audit.Detail += fmt.Sprintf(" If the deployment is installed again by %s, build %s gets new work until that is rolled out.", j.reinstallUntil().Format(time.RFC3339), build)
	}
	err := j.e.o.Reporter.Record(ctx, audit)
	j.rec.TakeoverDone = err == nil
	return err
}

func connectionOf(r deletion.Record) kube.ConnectionRef {
	ref := kube.ConnectionRef{Kind: kube.Kind(r.Connection.Kind), Name: r.Connection.Name}
	if ref.Kind != kube.ClusterConnection {
		ref.Namespace = r.Object.Namespace
	}
	return ref
}

// connectionUsers are the TWDs that may use a connection.
type connectionUsers struct {
	twds []*kube.TWD
	// partial says that it is a ClusterConnection, and that some namespaces are not watched.
	partial bool
}

func (j *job) connectionUsers() connectionUsers {
	ref, o := connectionOf(j.rec), j.e.o
	return connectionUsers{twds: o.TWDs.UsersOf(ref), partial: ref.Kind == kube.ClusterConnection && len(o.Config.Kubernetes.Namespaces) > 0}
}

// removeControllerFinalizers starts with the Connection, so that no install finds that Terminating after the TWD has gone.
func removeControllerFinalizers(ctx context.Context, cluster *kube.Cluster, r deletion.Record, users connectionUsers) error {
	if err := freeConnection(ctx, cluster, r, users, false); err != nil {
		return err
	}
	return cluster.RemoveControllerFinalizer(ctx, metaOf(r.Object), false)
}

// freeConnection takes the worker controller's finalizer off a teardown's connection, unless another TWD needs that.
func freeConnection(ctx context.Context, cluster *kube.Cluster, r deletion.Record, users connectionUsers, dryRun bool) error {
	ref := connectionOf(r)
	for _, user := range users.twds {
		if string(user.UID) == r.Object.UID || user.Connection != ref {
			continue
		}
		t, err := cluster.GetTWD(ctx, user.Kind, user.Namespace, user.Name)
		if err != nil || (t != nil && t.Connection == ref && (!t.Terminating() || t.Has(kube.ControllerFinalizer))) {
			return err
		}
	}
	c, err := cluster.GetConnection(ctx, ref)
	if users.partial && apierrors.IsForbidden(err) {
		return nil
	}
	switch {
	case c == nil || !c.Has(kube.ControllerFinalizer):
		return err
	case users.partial && dryRun && c.Terminating():
		return errUsersUnknown
	case users.partial:
		return nil
	}
	return cluster.RemoveControllerFinalizer(ctx, &c.Meta, dryRun)
}
