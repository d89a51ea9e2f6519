package teardown

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/pinned"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/verdict"
)

var (
	// errUnwritten says that evidence did not reach stdout, so nothing may be deleted.
	errUnwritten  = errors.New("could not write the audit record")
	errNoEndpoint = errors.New("the TWD's Temporal server is unknown: its Connection is missing, or one of them is malformed")
)

// raised names a finding that the teardown has raised.
type raised struct {
	incident.Target
	incident.Version
	event incident.Event
}

// checkPinned reports the pinned runs of a deployment that pinwatch is not
// deleting now, including those of versions that someone else already has.
func (j *job) checkPinned(ctx context.Context) error {
	if !j.rec.Known() {
		err := j.reportFailure(ctx, ctx, j.rec.DeploymentRef, "", "", errNoEndpoint)
		j.rec.Checked = err == nil // Waiting cannot help.
		return err
	}
	_, err := j.checkDeployment(ctx, j.rec.DeploymentRef, j.auditEvent())
	if j.rec.Checked = err == nil; j.rec.Checked {
		j.recountLater()
	}
	return err
}

// auditEvent says whether the versions are force-deleted, or only left with no workers.
func (j *job) auditEvent() incident.Event {
	if j.rec.Skip == deletion.Controller || j.rec.Completed {
		return incident.EventStranded
	}
	return incident.EventAtRisk
}

// checkFormer reports what the TWD left behind when it was edited. Nothing is
// changed there, and a target that is no longer reachable is tried only once.
func (j *job) checkFormer(ctx context.Context) {
	done := true
	for _, ref := range j.rec.Former {
		if !temporal.SafeName(ref.Deployment) || j.isAlias(ctx, ref) {
			continue
		}
		j.e.o.Registry.Learn(ref)
		_, err := j.checkDeployment(ctx, ref, incident.EventAtRisk) // A failure is reported as an audit record.
		done = done && !errors.Is(err, errPostponed) && !errors.Is(err, errUnwritten)
	}
	j.rec.FormerChecked = done
}

// isAlias reports whether a deployment is the TWD's own under another address.
func (j *job) isAlias(ctx context.Context, ref incident.DeploymentRef) bool {
	if ref.Deployment != j.deployment || !j.rec.Known() {
		return false
	}
	ctx, cancel := j.bounded(ctx)
	defer cancel()
	theirs, _ := j.namespaceID(ctx, ref)
	ours, _ := j.namespaceID(ctx, j.rec.DeploymentRef)
	return theirs == ours
}

// checkDeployment checks every version of a deployment, and returns their total.
func (j *job) checkDeployment(ctx context.Context, ref incident.DeploymentRef, event incident.Event) (int64, error) {
	callCtx, cancel := j.bounded(ctx)
	defer cancel()
	j.e.o.Reporter.SetCounting(ref, true)
	client := j.reader(ref)
	var total int64
	var errs []error
	check := func(builds []string) {
		for _, build := range builds {
			count, err := j.checkVersion(ctx, callCtx, ref, build, event)
			total, errs = total+count, append(errs, err)
		}
	}
	var builds []string
	d, err := client.DescribeDeployment(callCtx, ref.Deployment)
	if d != nil {
		builds = d.BuildIDs
	}
	if err == nil && ref == j.rec.DeploymentRef {
		j.managedByPinwatch = d != nil && d.Manager == temporal.Identity
	}
	if err == nil {
		check(builds)
		builds, err = client.OtherPinnedBuilds(callCtx, ref.Deployment, builds)
		check(builds)
	}
	if err != nil && errors.Join(errs...) == nil {
		errs = append(errs, err, j.reportFailure(ctx, callCtx, ref, "", "", err))
	}
	err = errors.Join(errs...)
	j.e.o.Reporter.SetCounting(ref, errors.Is(err, errPostponed))
	return total, err
}

// checkVersion counts a version's open pinned runs and reports them, unless the
// same was reported before. callCtx bounds the calls to Temporal alone.
func (j *job) checkVersion(ctx, callCtx context.Context, ref incident.DeploymentRef, build string, event incident.Event) (int64, error) {
	client, version := j.reader(ref), incident.Version{Deployment: ref.Deployment, BuildID: build}
	if j.mustGiveWay() {
		j.offerUncounted(callCtx, ref, build)
		return 0, errPostponed
	}
	counted, err := client.CountPinned(callCtx, version)
	if err != nil {
		j.countHung = j.countHung || temporal.IsUnanswered(err)
		return 0, errors.Join(err, j.reportFailure(ctx, callCtx, ref, build, counted.Query, err))
	}
	j.offer(callCtx, ref, build, counted.Count)
	own := ref == j.rec.DeploymentRef
	forLifeboat := own && j.mayHaveLifeboat(build)
	if own && j.deletedByController(build) {
		event = incident.EventStranded
	} else if forLifeboat && j.acting() {
		event = incident.EventAtRisk
	}
	if own {
		j.hasRuns[build] = counted.Count > 0
		j.emptied[build] = j.emptied[build] && counted.Count == 0
	}
	// The incident follows every count, while the log gets only what is news.
	key := raised{ref.Target, version, event}
	news := counted.Count > 0 && !j.alreadyTold(ref.Target, version, event, counted.Count)
	// While a deletion drags on, other workers may come that the runs could move to.
	dragsOn := j.rec.Announced && j.presence != deletion.Gone && counted.Count > 0
	if !news && !dragsOn && (j.rec.Completed || counted.Count == j.raised[key]) {
		return counted.Count, nil
	}
	foreign := j.e.o.Registry.ClientToChange(ref) == nil
	evidence, err := pinned.Gather(callCtx, client, version, counted, foreign)
	namespaceID, known := j.namespaceID(callCtx, ref)
	if postponed(callCtx, err) || (!known && callCtx.Err() != nil) {
		return counted.Count, errPostponed // The record is written once, so it waits for its runs.
	}
	if ref == j.rec.DeploymentRef && j.acting() {
		j.samples[build] = evidence.Sample
	}
	audit := j.audit(event, ref, build, strconv.FormatInt(counted.Count, 10))
	audit.IncidentID = incident.ID(incident.AtRisk, namespaceID, version)
	audit.Detail = j.riskOf(event, ref, build)
	if err != nil {
		audit.Error = "could not list the runs: " + err.Error()
	}
	audit, finding := evidence.Report(audit)
	var unwritten error
	if news {
		unwritten = j.tell(ctx, audit) // The other sinks are told either way.
	}
	if !j.rec.Completed {
		j.e.holdIncident(j, audit.IncidentID)
	}
	j.raised[key] = counted.Count
	handedOver := j.takingOver() || (forLifeboat && j.rec.Drained) // The release must not wait for more calls.
	if dragsOn || (event == incident.EventAtRisk && j.acting() && !handedOver) {
		verdict.NewObserver(client).Complete(callCtx, &finding)
	}
	j.e.o.Reporter.Raise(ctx, finding)
	j.fail(j.save(ctx))
	return counted.Count, unwritten
}

// alreadyTold reports whether an audit record would repeat the last one. Runs
// that finish are no news, unless pinwatch is about to delete their version.
func (j *job) alreadyTold(target incident.Target, version incident.Version, event incident.Event, count int64) bool {
	return slices.ContainsFunc(j.rec.Reports, func(r deletion.Report) bool {
		if r.Target != target || r.Version != version {
			return false
		}
		if event == incident.EventAtRisk {
			return r.Event != incident.EventCheckFailed && count <= r.Count
		}
		return r.Event == event && (count == r.Count || (count < r.Count && !j.acting()))
	})
}

func (j *job) riskOf(event incident.Event, ref incident.DeploymentRef, build string) string {
	switch {
	case ref != j.rec.DeploymentRef:
		return "The TWD pointed here before it was edited, and is now being deleted."
	case event == incident.EventStranded && j.rec.Skip == "" && !j.deletedByController(build):
		return "The TWD was deleted, and pinwatch is force-deleting the version, unless one of its runs has a pending activity."
	case event == incident.EventStranded && j.hasLifeboat(build):
		return "The TWD was deleted, and the worker controller force-deletes its versions. A lifeboat stands by to run this one again. " + incident.ActivitiesCanEscape
	case event == incident.EventStranded:
		return "The TWD was deleted, and the worker controller force-deletes its versions. " + incident.ActivitiesCanEscape
	case j.acting() && time.Now().Before(j.rec.DrainUntil):
		return fmt.Sprintf("The TWD was deleted. Its workers stay up until these runs finish, or until %s.", j.rec.DrainUntil.Format(time.RFC3339))
	case j.acting() && j.mayHaveLifeboat(build):
		return "The TWD was deleted, and the version is kept for its lifeboat."
	case j.takingOver():
		return "The TWD was deleted, and the version has no lifeboat."
	case j.acting():
		return "The TWD was deleted and its workers are stopping, but pinwatch cannot tear it down yet."
	default:
		return "The TWD was deleted, and the version is left as it is: " + j.rec.Skip.Wording() + "."
	}
}

// reportFailure reports, once, that a version or a whole deployment could not be checked.
// A shutdown, or a check that callCtx cut short, is no failed check.
func (j *job) reportFailure(ctx, callCtx context.Context, ref incident.DeploymentRef, build, query string, cause error) error {
	version := incident.Version{Deployment: ref.Deployment, BuildID: build}
	if ctx.Err() != nil || postponed(callCtx, cause) {
		return errPostponed
	}
	j.offerUncounted(callCtx, ref, build)
	if j.alreadyTold(ref.Target, version, incident.EventCheckFailed, 0) {
		return nil
	}
	audit := j.audit(incident.EventCheckFailed, ref, build)
	audit.Query, audit.Error = query, cause.Error()
	return j.tell(ctx, audit)
}

// tell writes an audit record about a version, and notes it in the teardown's record.
func (j *job) tell(ctx context.Context, audit incident.Audit) error {
	if err := j.e.o.Reporter.Record(ctx, audit); err != nil {
		j.seen.EvidenceUnwritten = true
		return fmt.Errorf("%w: %w", errUnwritten, err)
	}
	j.rec.Reports = append(slices.DeleteFunc(j.rec.Reports, func(r deletion.Report) bool {
		sameSort := (r.Event == incident.EventCheckFailed) == (audit.Event == incident.EventCheckFailed)
		return r.Target == audit.Target && r.Version == audit.Version && sameSort
	}), deletion.Report{Target: audit.Target, Version: audit.Version, Event: audit.Event, Count: audit.Count, IncidentID: audit.IncidentID})
	return nil
}

// audit starts a record whose ID is the same each time that the same fact is told.
func (j *job) audit(event incident.Event, ref incident.DeploymentRef, build string, fact ...string) incident.Audit {
	object := j.rec.Object
	audit := incident.Audit{
		ID:   incident.Hash(append([]string{j.uid, string(event), ref.String(), ref.Deployment, build}, fact...)...),
		Time: time.Now().UTC(), Event: event, Object: &object,
		Target: ref.Target, Version: incident.Version{Deployment: ref.Deployment, BuildID: build},
	}
	if ref == j.rec.DeploymentRef {
		audit.Owner = j.owner()
	}
	return audit
}

func (j *job) owner() incident.Owner {
	switch {
	case j.rec.Skip == deletion.Controller:
		return incident.OwnerController
	case j.rec.Skip == "" || j.rec.Begun:
		return incident.OwnerPinwatch
	default:
		return ""
	}
}

func (j *job) reader(ref incident.DeploymentRef) *temporal.Client {
	if ref == j.rec.DeploymentRef {
		return j.client()
	}
	return j.e.o.Registry.Client(ref.Endpoint)
}

// namespaceID falls back on the address, since evidence matters more than its ID.
func (j *job) namespaceID(ctx context.Context, ref incident.DeploymentRef) (id string, known bool) {
	id, err := j.reader(ref).PresentNamespaceID(ctx)
	if err != nil {
		return ref.String(), false
	}
	return id, true
}
