package deletion

// Phase names how far a teardown has come. It follows from the record, and is never stored.
type Phase string

// The phases. A teardown goes down the list, and can leave it for one of the last three at any point.
const (
	// TakingOver prepares lifeboats while the worker controller still has the deletion.
	TakingOver Phase = "TakingOver"
	// Pending has changed nothing yet.
	Pending         Phase = "Pending"
	ClearingRouting Phase = "ClearingRouting"
	// Draining keeps the workers for their pinned runs.
	Draining Phase = "Draining"
	// Deleting counts, reports and deletes the versions, and then the deployment.
	Deleting  Phase = "Deleting"
	Completed Phase = "Completed"

	// Auditing leaves Temporal alone, and has yet to report the pinned runs. Skipped follows it.
	Auditing Phase = "Auditing"
	Skipped  Phase = "Skipped"
	// Failed was given up.
	Failed Phase = "Failed"
)

// Phase returns the teardown's phase.
func (p Progress) Phase() Phase {
	switch {
	case p.Skip.row().givesUp:
		return Failed
	case p.Skip.Audited() && !p.Checked:
		return Auditing
	case p.Skip != "":
		return Skipped
	case p.Completed:
		return Completed
	case p.takingOver():
		return TakingOver
	case !p.Begun:
		return Pending
	case !p.Cleared:
		return ClearingRouting
	case !p.Drained && p.ReleasedAt.IsZero():
		return Draining
	default:
		return Deleting
	}
}

// Ended reports that nothing more is changed in Temporal, but for handing back the manager identity.
func (p Phase) Ended() bool { return p == Completed || p == Auditing || p == Skipped || p == Failed }
