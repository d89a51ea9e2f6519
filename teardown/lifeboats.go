package teardown

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/lifeboat"
)

var errTemplatesUnread = errors.New("its runs could not be counted, and the kept pod templates have not been read yet")

func (j *job) getsLifeboats(ref incident.DeploymentRef) bool {
	annotated := j.rec.NoLifeboat
	if j.last != nil {
		annotated = j.last.NoLifeboat() // It may be edited during the deletion.
	}
	return ref == j.rec.DeploymentRef && j.e.o.Lifeboats.Covers(ref) && !annotated && j.rec.Skip.GetsLifeboats() && !j.facts().Claimed()
}

// keptForLifeboat reports whether a version must stay for its lifeboat, which may be an earlier
// deletion's. An error means "not yet": the version stays, and the question is asked again.
func (j *job) keptForLifeboat(build string, countFailed bool) (bool, error) {
	kept, err := j.lifeboats.Keeps(j.rec.DeploymentRef, build)
	if wait, waits := errors.AsType[lifeboat.Wait](err); waits {
		j.wakeBy(wait.Until)
		return false, errPostponed
	}
	if !kept && err == nil && countFailed && j.getsLifeboats(j.rec.DeploymentRef) {
		if _, known := j.e.o.Lifeboats.Builds(j.rec.DeploymentRef); !known {
			return false, errTemplatesUnread
		}
	}
	return kept, err
}

// hasLifeboat reports that a version's lifeboat stands by or runs.
func (j *job) hasLifeboat(build string) bool {
	kept, _ := j.lifeboats.Keeps(j.rec.DeploymentRef, build)
	return kept
}

// mayHaveLifeboat is also true while that is not decided.
func (j *job) mayHaveLifeboat(build string) bool {
	kept, notYet := j.lifeboats.Keeps(j.rec.DeploymentRef, build)
	return kept || notYet != nil
}

func (j *job) offerOf(build string) lifeboat.Offer {
	offer := lifeboat.Offer{
		DeploymentRef: j.rec.DeploymentRef, BuildID: build, Object: j.rec.Object,
		HandOver: j.acting() && (j.rec.Drained || j.facts().Overdue()), KeepVersion: j.rec.Skip.KeepsVersions(),
	}
	if until := j.reinstallUntil(); j.acting() && build == j.lastCurrent() && time.Now().Before(until) {
		offer.ReinstallUntil = until
	}
	return offer
}

// offer passes a count on to the version's lifeboat.
func (j *job) offer(ctx context.Context, ref incident.DeploymentRef, build string, count int64) {
	if !j.getsLifeboats(ref) {
		return
	}
	offer := j.offerOf(build)
	offer.Count, offer.Counted = count, true
	if count > 0 {
		namespaceID, _ := j.namespaceID(ctx, ref)
		offer.IncidentID = incident.ID(incident.AtRisk, namespaceID, j.version(build))
	}
	j.lifeboats.Offer(ctx, offer)
}

// offerUncounted gives a lifeboat to a version whose count failed, or with no build ID to each, if it has a pod template and was not seen drained.
func (j *job) offerUncounted(ctx context.Context, ref incident.DeploymentRef, build string) {
	if !j.getsLifeboats(ref) {
		return
	}
	builds, _ := j.e.o.Lifeboats.Builds(ref)
	for _, kept := range slices.Sorted(maps.Keys(builds)) {
		if drained := builds[kept] || j.emptied[kept]; !drained && (build == "" || build == kept) {
			offer := j.offerOf(kept)
			offer.CountFailed = true
			j.lifeboats.Offer(ctx, offer)
		}
	}
}
