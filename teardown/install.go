package teardown

import (
	"cmp"
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
)

// An install that lands on a Terminating TWD reports success, and then goes with that object. There are two
// signs of one: the object's spec changes, or Helm has a new revision that includes the object.

// installPatience is how long Helm gets to end an install. One that was killed stays pending for ever.
const installPatience = 15 * time.Minute

// installWatch is what a job knows of such an install.
type installWatch struct {
	// hasObject holds, by a revision's number and time, whether it includes the TWD.
	hasObject map[string]bool
}

// expectInstall is for a new job.
func (j *job) expectInstall() {
	j.hasObject = map[string]bool{}
	if j.twd != nil {
		j.rec.SpecHash = j.twd.SpecHash
	}
	if !j.rec.Migrating && (j.twd != nil || j.rec.Helm.Release != "") {
		j.rec.Install = deletion.InstallPossible
	}
}

// checkInstall reads the release before the TWD, so that an install which has just succeeded is not taken for a lost one.
func (j *job) checkInstall(ctx context.Context) error {
	ctx, cancel := j.bounded(ctx)
	defer cancel()
	object, wasGone := j.rec.Object, j.presence == deletion.Gone
	revision, readable, err := j.laterRevision(ctx)
	if err != nil {
		return err
	}
	rewritten := j.last != nil && j.rec.SpecHash != "" && j.last.SpecHash != "" && j.last.SpecHash != j.rec.SpecHash
	lost := revision.Deployed() || (!readable && (rewritten || j.rec.Install == deletion.InstallLost))
	if lost || j.rec.Install == deletion.InstallLost {
		t, err := j.e.o.Cluster.GetTWD(ctx, kube.Kind(object.Kind), object.Namespace, object.Name)
		if err != nil && !j.passesOver(err) {
			return err
		}
		// Nothing shows that an install with no record was given up, so the wait for it ends as a stuck teardown's would begin.
		forgotten := !readable && wasGone && time.Since(j.rec.GoneAt) > j.e.o.Config.Teardown.StuckAfter
		lost = lost && err == nil && (t == nil || string(t.UID) == j.uid) && !forgotten
	}
	switch {
	case lost:
		j.rec.Install, j.rec.LostRevision = deletion.InstallLost, revision.Number
		j.fail(j.save(ctx))
		for _, id := range incidentIDs(j.rec.Reports) {
			j.e.holdIncident(j, id) // A lifeboat may serve the old runs, but nothing serves new work.
		}
		j.e.o.Reporter.Raise(ctx, j.lostInstall(revision))
	case revision.Installing() && !j.facts().Claimed() && time.Since(revision.Created) < installPatience:
	default:
		if j.rec.Install == deletion.InstallLost {
			j.e.o.Reporter.Resolve(ctx, j.lostInstall(revision).ID)
		}
		j.rec.Install, j.rec.LostRevision = deletion.InstallPossible, 0
		if wasGone {
			j.rec.Install = ""
		}
	}
	return nil
}

// laterRevision returns the release's latest revision if that was made since the deletion and has the TWD, or else the zero one.
// It is not readable if Helm did not make the TWD, or if pinwatch may not see all that would tell.
func (j *job) laterRevision(ctx context.Context) (r kube.Revision, readable bool, err error) {
	cfg, cluster, helm := j.e.o.Config, j.e.o.Cluster, j.rec.Helm
	if helm.Release == "" || !cfg.Kubernetes.ReadSecrets {
		return r, false, nil
	}
	listed := true
	r, err = kube.FindRevision(types.NamespacedName{Namespace: helm.Namespace, Name: helm.Release}, j.rec.Object, func(stored types.NamespacedName) (kube.Revision, error) {
		if cfg.GetsLifeboats(stored.Namespace) {
			if latest, err := cluster.LatestRevision(ctx, stored); !apierrors.IsForbidden(err) {
				return latest, err
			}
		}
		if listed = false; j.e.inScope(stored.Namespace) {
			if first, err := cluster.FirstRevision(ctx, stored); !apierrors.IsForbidden(err) {
				return first, err
			}
		}
		return kube.Revision{}, nil
	})
	isLatest := r.Deployed() || r.Installing() || r.Uninstalling()
	uninstalled := r.Number == 0 && j.rec.LostRevision == 1
	readable = listed || isLatest || uninstalled
	if err != nil || !j.isSinceDeletion(r) {
		return kube.Revision{}, readable, err
	}
	key := fmt.Sprint(r.Number, r.Created.Unix())
	if _, known := j.hasObject[key]; !known {
		has, err := cluster.RevisionHas(ctx, r, j.rec.Object)
		if err != nil {
			return kube.Revision{}, false, err
		}
		j.hasObject[key] = has
	}
	if !j.hasObject[key] {
		return kube.Revision{}, readable, nil
	}
	return r, true, nil
}

// isSinceDeletion also holds for a first revision that is later than the TWD, since the time of a deletion that nobody saw is not known.
func (j *job) isSinceDeletion(r kube.Revision) bool {
	unseen := j.rec.SpecHash == ""
	return r.Created.After(j.rec.Helm.Time) && (!r.Created.Before(j.rec.Object.DeletedAt) || (unseen && r.Number == 1))
}

func (j *job) lostInstall(r kube.Revision) incident.Finding {
	object, helm := j.rec.Object, j.rec.Helm
	f := incident.Finding{
		ID: incident.ID(incident.InstallLost, j.rec.String(), j.version("")), Kind: incident.InstallLost,
		Target: j.rec.Target, Version: j.version(""), Object: &object,
		Cause:  fmt.Sprintf("The spec of %s %s was changed after its deletion had begun.", object.Kind, object.Path()),
		Remedy: []incident.Command{advice.ApplyAgain()},
	}
	if r.Deployed() {
		f.Cause = fmt.Sprintf("Helm says that %s is deployed, but its %s is the one that was being deleted, so it has no workers.",
			cmp.Or(object.Release, helm.Release), object.Kind)
		f.Remedy = []incident.Command{advice.RepeatHelmRevision(helm.Namespace, helm.Release, r.Number)}
		if flux := kube.FluxRelease(object); r.Stored.Namespace != helm.Namespace {
			f.Remedy = []incident.Command{advice.ForceFluxRelease(flux.Namespace, flux.Name)} // The helm command has one flag for both namespaces.
		}
	}
	return f
}
