package deletion

// Survivors are workers that outlive the TWD's own, and poll as a version that got new work: a plain
// Deployment's, or another cluster's. The routing is put back for them, unless other workers serve the queues.
// If they stop within the poller timeout, the routing is cleared again and the teardown finishes. If they stay,
// or someone changes that routing, it ends as InUse with the routing in place.
type Survivors struct {
	// Known is false while the listed pollers may be those of the TWD's own pods.
	Known bool
	// Current and Ramping say which of the two former versions have survivors.
	Current, Ramping bool
	// Stay says that one of them has polled since the poller timeout.
	Stay bool
}

func (s Survivors) any() bool { return s.Current || s.Ramping }

// mayRestore reports that the teardown took a routing away, and that the TWD has gone since.
func (f Facts) mayRestore() bool {
	return f.RoutingFinal && (f.FormerCurrent != "" || f.FormerRamping != "")
}

// noSurvivors reports that no routing is, or may yet be, owed to survivors.
func (f Facts) noSurvivors() bool {
	return !f.mayRestore() || (f.Survivors.Known && !f.Survivors.any() && !f.Restored)
}

// ownsRouting reports that whatever routing there is was put back by this teardown.
func (f Facts) ownsRouting() bool { return f.Restored && f.Temporal.OnlyFormerRouting }

// routedToSurvivors reports that new work goes to the versions that have survivors, and to no others.
func (f Facts) routedToSurvivors() bool {
	s, t := f.Survivors, f.Temporal
	return s.any() && t.HasCurrent == s.Current && t.Ramping == s.Ramping
}

// restoreUndone reports that someone has taken away a routing that was put back. It is theirs from then on.
func (f Facts) restoreUndone() bool {
	s, t := f.Survivors, f.Temporal
	return (f.CurrentRestored && s.Current && !t.HasCurrent) || (f.RampRestored && s.Ramping && !t.Ramping)
}
