package deletion

// Step is one thing that a teardown does.
type Step string

// The steps.
const (
	Wait             Step = "wait"
	RecordIntent     Step = "record the intent"
	StandBy          Step = "have the lifeboats stand by"
	TakeOver         Step = "take the deletion over"
	FinishTakeover   Step = "finish the takeover"
	TakeManager      Step = "take the manager identity"
	ClearRamp        Step = "clear the ramp"
	SetUnversioned   Step = "set the current version to unversioned"
	WatchSurvivors   Step = "look for workers that outlive the TWD's"
	RestoreCurrent   Step = "make the former version current again"
	RestoreRamp      Step = "put the ramp back"
	AnnounceRestore  Step = "announce the restored routing"
	CheckFormer      Step = "check the former targets"
	Drain            Step = "drain"
	DeleteVersions   Step = "delete the versions"
	DeleteDeployment Step = "delete the deployment"
	CheckPinned      Step = "check for pinned runs"
	ReleaseTWD       Step = "release the TWD"
	ClearManager     Step = "hand back the manager identity"
	Announce         Step = "announce the result"
	Recount          Step = "count the pinned runs again"
	WatchWorkers     Step = "see whether the workers live"
	CheckInstall     Step = "look for a lost install"
	CloseRecord      Step = "close the record"
)

// Next picks the next step. A pass takes steps until it is told to wait, and tries none of them twice.
func Next(f Facts) Step {
	step := takeOver(f)
	switch {
	case step != Wait || f.Phase() == TakingOver:
	case f.Phase().Ended():
		step = conclude(f)
	case !f.Overdue():
		step = tearDown(f)
	case !f.Checked:
		step = CheckPinned // Evidence first. The teardown then goes on from its record.
	default:
		step = ReleaseTWD
	}
	switch {
	case step != Wait && !f.Tried[step]:
		return step
	case f.Overdue() && !f.Tried[ReleaseTWD]:
		return ReleaseTWD
	case f.releasedUncounted() && !f.Tried[CheckPinned] && !f.Tried[DeleteVersions]:
		return CheckPinned
	case f.Install != "" && f.Cluster.Known && !f.Tried[CheckInstall]:
		return CheckInstall
	default:
		return Wait
	}
}

// tearDown goes by what Temporal shows and not by the phase, so that a change which was undone is made again.
func tearDown(f Facts) Step {
	t, s := f.Temporal, f.Survivors
	switch {
	case f.managing() && (f.RoutingFinal || (f.Presence != Held && !f.Cluster.Known)):
		return ClearManager
	case !f.Cluster.Known || !t.Known, f.NeedsPollers() && t.Polled:
		return Wait
	case !f.Begun || !f.IntentStored:
		return RecordIntent
	case !f.RoutingFinal && !f.NoManagers && t.Manager != Pinwatch:
		return TakeManager
	case f.mayRestore() && !f.Tried[WatchSurvivors]:
		return WatchSurvivors
	case f.Restored && !s.Known:
		return Wait
	case t.Ramping && !s.Ramping:
		return ClearRamp
	case t.HasCurrent && !s.Current:
		return SetUnversioned
	case s.Current && !t.HasCurrent:
		return RestoreCurrent
	case s.Ramping && !t.Ramping:
		return RestoreRamp
	case s.any() && !f.RestoreAnnounced:
		return AnnounceRestore
	case s.any():
		return Wait // For the survivors to stop, or for the poller timeout.
	case !f.FormerChecked:
		return CheckFormer
	case f.Phase() == Draining && f.Now.Before(f.DrainUntil):
		return Drain
	case f.Presence == Held && (t.Polled || t.Kept):
		return ReleaseTWD // The pods poll for as long as their owner is held.
	case t.HasVersions:
		return DeleteVersions
	default:
		return DeleteDeployment
	}
}

// conclude winds up a teardown that has ended.
func conclude(f Facts) Step {
	phase := f.Phase()
	switch {
	case f.managing() && !f.Tried[ClearManager]:
		return ClearManager
	case !f.Cluster.Known && !f.Overdue() && phase != Failed:
		return Wait
	case (phase == Auditing || (phase == Failed && f.Holding() && !f.Checked)) && !f.Tried[CheckPinned]:
		return CheckPinned
	case !f.FormerChecked && (phase == Completed || f.Skip.Audited()):
		return CheckFormer
	case f.Holding() && f.EvidenceUnwritten:
		return Wait // For stdout, or for the hold timeout.
	case f.Holding() && (phase != Failed || !f.Tried[ReleaseTWD]):
		return ReleaseTWD
	case !f.Announced:
		return Announce
	case f.needsRecount() && !f.Now.Before(f.RecountAt):
		return Recount
	case f.Presence == Gone && f.pollersMayBeStale():
		return WatchWorkers
	case f.Unfinished() || f.needsRecount() || (f.Install != "" && phase != Failed):
		return Wait
	default:
		return CloseRecord
	}
}

// releasedUncounted reports that the hold timeout let the TWD go before its runs were counted.
func (f Facts) releasedUncounted() bool {
	return f.Acting() && !f.Checked && f.released() && !f.Now.Before(f.HoldUntil()) && f.Temporal.Known
}

// Advance returns the progress with all that follows from the facts alone.
func Advance(f Facts) Progress {
	if f.released() && f.ReleasedAt.IsZero() {
		f.ReleasedAt = f.Now
	}
	if f.Presence == Gone && f.Cluster.Known && f.GoneAt.IsZero() {
		f.GoneAt = f.Now
	}
	if reason := f.Objection(); reason != "" {
		if f.Phase() == TakingOver {
			f.Checked, f.FormerCurrent, f.FormerRamping = false, "", "" // The runs are told of again, as the controller strands them.
		}
		if f.Skip = reason; f.Phase() == Failed {
			// It has a new result to announce, and waits for nothing more.
			f.Announced, f.FormerCurrent, f.WorkersKnown = false, "", true
		}
	}
	t := f.Temporal
	if t.Known && f.Skip == "" && f.Cluster.Known && f.Phase() != TakingOver {
		f.Completed = f.Completed || !t.Exists
		if t.Exists && f.Begun && !t.routed() && (t.Manager == Pinwatch || f.NoManagers) {
			f.Cleared, f.RoutingFinal = true, f.RoutingFinal || f.Presence == Gone
		}
		if s := f.Survivors; s.Known && f.Restored {
			f.CurrentRestored, f.RampRestored = s.Current && t.HasCurrent, s.Ramping && t.Ramping
		}
		if !t.routed() && f.Survivors.Known && !f.Survivors.any() {
			f.Restored, f.RestoreAnnounced = false, false
		}
	}
	handedBack := t.Known && t.Manager != Pinwatch && (f.Phase().Ended() || f.RoutingFinal)
	if handedBack || (f.Phase() == Failed && f.Announced) {
		f.MayManage = false
	}
	return f.Progress
}
