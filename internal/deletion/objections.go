package deletion

import "slices"

// Reason says why pinwatch leaves a deployment alone. It is the log key "reason".
type Reason string

// The reasons. The table of objections says when each holds.
const (
	Abandoned         Reason = "Abandoned"
	NoCredentials     Reason = "NoCredentials"
	Claimed           Reason = "Claimed"
	Migrating         Reason = "Migrating"
	UnsafeName        Reason = "UnsafeName"
	Controller        Reason = "Controller"
	ObserveMode       Reason = "ObserveMode"
	NoFinalizer       Reason = "NoFinalizer"
	Annotated         Reason = "Annotated"
	Orphaned          Reason = "Orphaned"
	Released          Reason = "Released"
	NoConnection      Reason = "NoConnection"
	ForeignName       Reason = "ForeignName"
	CRDDeleted        Reason = "CRDDeleted"
	Lifeboat          Reason = "Lifeboat"
	ActivitiesPending Reason = "ActivitiesPending"
	InUse             Reason = "InUse"
)

type objection struct {
	reason Reason
	holds  func(Facts) bool
	// audited says that the pinned runs are reported all the same.
	audited bool
	// harmless says that the workers live on under another object, which calls off an audit that is still to come.
	harmless bool
	// givesUp ends the teardown as failed, in any phase.
	givesUp bool
	wording string
}

const (
	claimedWording  = "another TWD has the same deployment name"
	orphanedWording = "the TWD's Deployments were orphaned, so its workers live on"
)

// objections holds every reason to leave a deployment alone. The first that holds wins.
var objections = []objection{
	{reason: Abandoned, givesUp: true, wording: "its ledger record was deleted",
		holds: func(f Facts) bool { return f.RecordDeleted }},
	{reason: NoCredentials, givesUp: true, wording: "there were no usable credentials for 7 days",
		holds: func(f Facts) bool { return f.CredentialsLapsed }},
	{reason: Claimed, harmless: true, wording: claimedWording,
		holds: Facts.Claimed},
	{reason: Migrating, harmless: true, wording: "the TWD is being migrated to the kind WorkerDeployment",
		holds: func(f Facts) bool { return f.Cluster.Own.Migrating }},
	{reason: UnsafeName, wording: `the deployment name holds "." or ":", which Temporal would read as another deployment's`,
		holds: func(f Facts) bool { return f.UnsafeName }},
	// It was installed and deleted again, and the later deletion has a teardown of its own.
	{reason: Claimed, wording: claimedWording,
		holds: func(f Facts) bool { return f.TakenOver && f.hasControllersTwin() }},
	{reason: Controller, audited: true, wording: "the worker controller tears this object down",
		holds: func(f Facts) bool { return f.hasControllersTwin() || (f.wasControllers() && !f.takesOver()) }},
	{reason: ObserveMode, audited: true, wording: "pinwatch is in observe mode",
		holds: func(f Facts) bool { return f.ObserveMode }},
	{reason: NoFinalizer, audited: true, wording: "the TWD did not have pinwatch's finalizer",
		holds: func(f Facts) bool { return f.Starting && f.released() }},
	{reason: Annotated, audited: true, wording: "the annotation pinwatch.dev/teardown asks for no teardown",
		holds: func(f Facts) bool { return f.Cluster.Own.Annotated }},
	{reason: Orphaned, audited: true, wording: orphanedWording,
		holds: func(f Facts) bool { return f.Cluster.Own.Orphaning }},
	// A twin's own objection stands for both, and the twin does the audit.
	{reason: Claimed, wording: claimedWording,
		holds: func(f Facts) bool { return f.anyTwin(func(t TWD) bool { return t.Annotated || t.Orphaning }) }},
	{reason: Released, audited: true, wording: "pinwatch release was run",
		holds: func(f Facts) bool { return f.Cluster.Released }},
	// Of twins that are deleted together, only one tears the deployment down.
	{reason: Claimed, wording: claimedWording,
		holds: func(f Facts) bool { return !f.Begun && f.anyTwin(func(t TWD) bool { return t.DrainsLonger }) }},
	{reason: NoConnection, audited: true, wording: "the TWD has no usable Connection",
		holds: func(f Facts) bool { return f.Cluster.NoConnection }},
	{reason: ForeignName, audited: true, wording: "configured credentials change only deployments named after the TWD's own namespace",
		holds: func(f Facts) bool { return f.Cluster.ForeignName }},
	{reason: CRDDeleted, audited: true, wording: "the TWD's CRD is being deleted",
		holds: func(f Facts) bool { return f.Cluster.CRDDeleting && f.Presence != Gone }},
	// The orphan finalizer goes within moments; Deployments with no owner are the lasting sign.
	{reason: Orphaned, audited: true, wording: orphanedWording,
		holds: func(f Facts) bool { return f.Cluster.OrphanedWorkers }},
	{reason: Lifeboat, wording: "the versions that are left have lifeboats, which delete them when their runs have ended",
		holds: func(f Facts) bool { return f.mayLeaveKept() && f.Temporal.AllSheltered }},
	{reason: ActivitiesPending, wording: "the versions that are left were kept, since their runs have pending activities that other workers would take",
		holds: func(f Facts) bool { return f.mayLeaveKept() && f.Temporal.AllKept }},
	{reason: InUse, wording: "something else still polls for the deployment, routes it or manages it",
		holds: Facts.inUse},
}

// Objection returns a new reason to leave the deployment alone, if there is one.
func (f Facts) Objection() Reason {
	phase := f.Phase()
	for _, o := range objections {
		open := !phase.Ended() || (o.harmless && phase == Auditing) || (o.givesUp && phase != Failed)
		switch {
		case !open || !o.holds(f):
		case phase == TakingOver && o.audited:
			return Controller // Whatever keeps pinwatch from it, the controller goes ahead.
		default:
			return o.reason
		}
	}
	return ""
}

// Audited reports whether the pinned runs are reported although the teardown is skipped.
func (r Reason) Audited() bool { return r.row().audited }

// Wording says the reason to a person.
func (r Reason) Wording() string { return r.row().wording }

// row takes a reason that a later release stored for one that is audited.
func (r Reason) row() objection {
	if i := slices.IndexFunc(objections, func(o objection) bool { return o.reason == r }); i >= 0 {
		return objections[i]
	}
	return objection{audited: r != ""}
}

func (f Facts) anyTwin(is func(TWD) bool) bool { return slices.ContainsFunc(f.Cluster.Twins, is) }

func (f Facts) hasControllersTwin() bool { return f.anyTwin(func(t TWD) bool { return t.Controllers }) }

// inUse reports signs that something other than the TWD runs the deployment.
func (f Facts) inUse() bool {
	t := f.Temporal
	if !t.Known || !t.Exists {
		return false
	}
	released, ours := f.released(), t.Manager == Pinwatch
	routed := t.routed() && !f.ownsRouting()
	routedAgain := f.RoutingFinal && routed
	takenFromPinwatch := f.Cleared && !ours && !f.NoManagers && (t.Manager != Nobody || routed)
	// The worker controller's last pass outlives a takeover, and may have cleared only the ramp so far.
	rerouted := t.RoutingChanged.After(f.ReleasedAt) && (!f.TakenOver || !t.OnlyFormerRouting)
	routedDuringOutage := released && !ours && (!f.NoManagers || !f.Begun) && routed && rerouted
	stillPolled := released && t.Polled && f.pollersOverstayed() && f.noSurvivors()
	survivorsStay := f.Survivors.Stay && f.routedToSurvivors() && f.RestoreAnnounced
	return routedAgain || takenFromPinwatch || routedDuringOutage || stillPolled || survivorsStay || f.restoreUndone()
}

// GetsLifeboats reports whether a deletion that is skipped for this reason, or not at all, may leave its runs with no workers, and pinwatch may act on that.
func (r Reason) GetsLifeboats() bool {
	return r == "" || (r.Audited() && r != Orphaned && r != Released)
}

// KeepsVersions reports whether Temporal is left as it is even after a lifeboat has retired.
func (r Reason) KeepsVersions() bool { return r == Annotated || r == CRDDeleted }
