package deletion

// The worker controller's deletion stalls pinned runs until Temporal has forgotten their workers, and loses an install
// that is made meanwhile. So with an automatic lifeboat, pinwatch removes the controller's finalizer, and the rest is its usual teardown.

// takeOver returns the next step of a takeover, or Wait if there is none for now.
func takeOver(f Facts) Step {
	switch {
	// Once it has begun, nothing calls it off: with its Connection gone, the controller could never end the deletion.
	case f.TakenOver && f.Holding():
		return untried(f, ReleaseTWD)
	case f.TakenOver && !f.TakeoverDone && f.Presence != Held:
		return untried(f, FinishTakeover)
	// The takeover does not wait long for the counts, so the lifeboats may still do.
	case f.TakenOver && f.Skip == "" && !f.Checked && f.Cluster.Known && f.Temporal.Known && (f.Begun || f.Completed || f.Tried[RecordIntent]):
		return untried(f, CheckPinned)
	case f.Phase() != TakingOver || !f.Cluster.Known:
		return Wait
	case f.Temporal.Exists && !f.Begun && !f.Tried[RecordIntent]:
		return RecordIntent
	case !f.Tried[StandBy]:
		return StandBy
	case f.WorkersNeeded:
		return Wait // They serve the runs for as long as the controller waits for them.
	default:
		return untried(f, TakeOver)
	}
}

func untried(f Facts, s Step) Step {
	if f.Tried[s] {
		return Wait
	}
	return s
}

func (p Progress) takingOver() bool { return p.Takeover && !p.TakenOver && p.Skip == "" }

// wasControllers also holds after a restart that finds the TWD gone, when only the record says whose it was.
func (f Facts) wasControllers() bool {
	return f.Cluster.Own.Controllers || (f.takingOver() && f.Cluster.Known)
}

// takesOver reports that the worker controller has lost the deletion to pinwatch, or still may.
// A namespace that is being deleted can take pinwatch's rights half way through.
func (f Facts) takesOver() bool {
	c := f.Cluster
	return f.TakenOver || (f.Takeover && c.Own.OpenToTakeover && f.Presence != Gone && !f.TakeoverDenied && !c.NamespaceDeleting)
}
