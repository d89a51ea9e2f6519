package deletion

import "time"

// Facts are all that a decision may read: the record, and what one pass has seen and tried.
type Facts struct {
	Progress
	Now                        time.Time
	HoldTimeout, PollerTimeout time.Duration
	ObserveMode                bool

	// Starting is set for the first decision about a deletion, before anything is read.
	Starting bool
	// UnsafeName says that Temporal would misread the deployment's name.
	UnsafeName bool
	Presence   Presence
	Cluster    Cluster
	Temporal   Temporal
	Survivors  Survivors

	// TakeoverDenied says that pinwatch lacks a right or the credentials for a takeover.
	TakeoverDenied bool
	// WorkersNeeded says that the TWD's Deployments may serve pinned runs for which no lifeboat stands by.
	WorkersNeeded bool

	// IntentStored says that the ledger holds the record, with Begun.
	IntentStored bool
	// RecordDeleted says that a person deleted the record after the teardown was reported as stuck.
	RecordDeleted bool
	// CredentialsLapsed says that there have been no usable ones for as long as they are waited for.
	CredentialsLapsed bool

	// HasIncidents says that the teardown has opened an incident about pinned runs.
	HasIncidents bool
	// EvidenceUnwritten says that an audit record of this pass did not reach stdout.
	EvidenceUnwritten bool
	// RecountAt is when visibility will have the runs that the last count missed, or zero if it missed none.
	RecountAt time.Time

	Tried map[Step]bool
}

// Presence is how far the TWD is on its way out.
type Presence int

// The TWD has a finalizer that is pinwatch's to remove, has only others, or does not exist.
const (
	Held Presence = iota
	Terminating
	Gone
)

// Cluster is what Kubernetes shows.
type Cluster struct {
	// Known is false if a read failed.
	Known bool
	// Partial says that a namespace could not be read for want of rights, as when it went with its Roles.
	Partial bool
	// Own is the TWD as last seen, and Twins are the others with its deployment name.
	Own   TWD
	Twins []TWD
	// Released says that `pinwatch release` was run for the TWD's namespace.
	Released bool

	// These are read only if nothing above is an objection.
	NoConnection, ForeignName, CRDDeleting, OrphanedWorkers, NamespaceDeleting bool
}

// TWD is what matters of one object.
type TWD struct {
	// Live says that it is not being deleted.
	Live      bool
	Migrating bool
	// Controllers says that the worker controller answers for its deletion.
	Controllers bool
	// OpenToTakeover says that the controller's finalizer holds it, and that it would get automatic lifeboats.
	OpenToTakeover bool
	// Annotated says that it asks for no teardown, and Orphaning that it is deleted without its Deployments.
	Annotated, Orphaning bool
	// DrainsLonger is set on a twin that is held for the same target, and is the one to tear it down.
	DrainsLonger bool
}

// Temporal is what the server shows of the deployment.
type Temporal struct {
	// Known is false if it was not asked, or did not answer.
	Known  bool
	Exists bool

	HasVersions, HasCurrent, Ramping bool
	// OnlyFormerRouting says that no build is current or ramping but those that were when the teardown began.
	OnlyFormerRouting bool
	// RoutingChanged is when the current or ramping version was last set.
	RoutingChanged time.Time
	Manager        Manager
	// Polled says that pollers, and nothing else, are in the way.
	Polled bool
	// Kept says that versions are kept, for their lifeboats or their runs' pending activities,
	// and that nothing else but pollers is in the way.
	Kept bool
	// AllSheltered says that every version that is left has a lifeboat, and AllKept that it has that or pending activities.
	AllSheltered, AllKept bool
}

// Manager is who holds the deployment's manager identity.
type Manager int

// The managers.
const (
	Nobody Manager = iota
	Pinwatch
	SomeoneElse
)

func (t Temporal) routed() bool { return t.HasCurrent || t.Ramping }

// Acting reports whether the teardown may still change the deployment.
func (f Facts) Acting() bool { return !f.Phase().Ended() && !f.ObserveMode }

// HoldUntil is when the TWD has to be released, whatever is left to do.
func (f Facts) HoldUntil() time.Time { return f.DrainUntil.Add(f.HoldTimeout) }

// Holding reports whether pinwatch keeps the TWD from going, and may let it go.
func (f Facts) Holding() bool { return f.Presence == Held && !f.ObserveMode }

// Overdue reports whether the TWD is still held at the hold timeout.
func (f Facts) Overdue() bool { return f.Holding() && !f.Now.Before(f.HoldUntil()) }

// Claimed reports whether a live TWD has the deployment's name.
func (f Facts) Claimed() bool { return f.anyTwin(func(t TWD) bool { return t.Live }) }

// NeedsTemporal reports whether the deployment's state can matter to a decision.
func (f Facts) NeedsTemporal() bool {
	return !f.Phase().Ended() || f.MayManage || (f.TakenOver && f.Skip == "" && !f.Checked) || (f.Claimed() && f.FormerCurrent != "")
}

// NeedsPollers reports whether the routing may be changed only if no worker polls: after a long
// outage, or where a TWD that came back could not be seen.
func (f Facts) NeedsPollers() bool {
	return f.Acting() && !f.Cleared && f.released() && (f.pollersOverstayed() || f.Cluster.Partial)
}

// AwaitsPromotion reports that the TWD came back after its routing was cleared,
// and that nothing has been seen to make a version current since.
func (f Facts) AwaitsPromotion() bool {
	return f.Claimed() && f.Skip != "" && f.FormerCurrent != "" && (!f.Temporal.Known || (f.Temporal.Exists && !f.Temporal.HasCurrent))
}

// Unfinished reports that a teardown which has ended still waits for something that may need a person.
func (f Facts) Unfinished() bool {
	if f.Skip == Abandoned {
		return f.Holding() && f.Cluster.Known
	}
	takeoverOpen := f.TakenOver && (!f.TakeoverDone || (f.Phase() == Completed && !f.Checked))
	return f.MayManage || f.Phase() == Auditing || f.Presence != Gone || f.AwaitsPromotion() || takeoverOpen
}

// released reports that pinwatch has no more say in when the TWD goes.
func (f Facts) released() bool { return f.Presence != Held && !f.takingOver() }

func (f Facts) pollersOverstayed() bool { return f.Now.Sub(f.ReleasedAt) >= f.PollerTimeout }

// mayLeaveKept reports that the teardown may end with versions kept. Until the TWD is gone, its controller could route to them again.
func (f Facts) mayLeaveKept() bool {
	return f.RoutingFinal && f.Checked && f.Temporal.Known && f.noSurvivors()
}

// managing reports that this teardown holds the manager identity, and can hand it back.
func (f Facts) managing() bool {
	return f.MayManage && !f.ObserveMode && f.Temporal.Known && f.Temporal.Manager == Pinwatch
}

// needsRecount reports that the audit may lack runs. Once the TWD is back, new runs are no longer the deletion's.
func (f Facts) needsRecount() bool {
	return !f.RecountAt.IsZero() && f.Checked && !f.Claimed() && (f.Skip.Audited() || f.Phase() == Completed)
}

// pollersMayBeStale reports that the versions were left in place, and that their
// pollers may be those of dead pods, which Temporal lists for minutes. A scan
// would take them for a recovery, so the teardown keeps its incidents open.
func (f Facts) pollersMayBeStale() bool {
	return f.Skip != "" && f.HasIncidents && !f.WorkersKnown && f.Now.Sub(f.GoneAt) < f.PollerTimeout
}
