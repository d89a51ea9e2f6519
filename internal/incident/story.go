package incident

import (
	"cmp"
	"slices"
	"time"
)

// Stage is how far a deployment's deletion has come, as a person follows it. It is empty if there was none.
type Stage string

// The stages.
const (
	StageDeleting Stage = "deleting"
	// StageSiblings means that the object has gone, and the rest of its release has not.
	StageSiblings    Stage = "siblings"
	StageGone        Stage = "gone"
	StageReinstalled Stage = "reinstalled"
)

// LosesInstall reports whether an install made now would be lost.
func (s Stage) LosesInstall() bool { return s == StageDeleting || s == StageSiblings }

// BuildState is the one word for how a build's pinned runs fare.
type BuildState string

// The states.
const (
	// BuildAtRisk has workers that are about to go, and BuildStranded has none.
	BuildAtRisk   BuildState = "at risk"
	BuildStranded BuildState = "stranded"
	// BuildStarting has workers on their way: its own, a lifeboat's or a revival's.
	BuildStarting BuildState = "starting"
	BuildServed   BuildState = "served"
	// BuildEnded has no pinned run left.
	BuildEnded BuildState = "ended"
)

// Build is a version's incident within a story.
type Build struct {
	*Incident
	State BuildState
}

// Unserved reports whether the runs have lost their workers, or will.
func (b Build) Unserved() bool { return b.State == BuildAtRisk || b.State == BuildStranded }

// NeedsHelp reports whether the runs stay unserved unless a person acts. That can be seen before their incident opens again.
func (b Build) NeedsHelp() bool {
	return b.Unserved() && !b.LeftToLifeboat() && (b.Open() || b.RevivalLost() || b.Lifeboat.State == LifeboatFailed)
}

// LeftToLifeboat reports whether a lifeboat has the runs, or will take them with no person's help.
func (b Build) LeftToLifeboat() bool {
	return b.Workers != WorkersBusy && (b.Lifeboat.NeedsNobody() || b.Lifeboat.State == LifeboatPending)
}

// Story is the incidents of one deployment that a person sees as one: a deletion or an outage, with all that follows from it.
type Story struct {
	// Incidents come oldest first.
	Incidents []*Incident
	Stage     Stage
	// Cluster is the reading that the stage goes by.
	Cluster Situation
	// Builds holds the incidents about pinned runs, resolved ones too. Problems holds the other open ones, the worst first.
	Builds   []Build
	Problems []*Incident

	lateStart time.Time
}

// InStory reports whether findings of this kind can share a story with others of their deployment.
func (f Finding) InStory() bool {
	return f.Deployment != "" && (f.Kind.Stranded() || f.Kind == AtRisk || f.Kind.AboutDeletion())
}

// SharesDeployment also holds for two addresses of one namespace, where the same object shows that.
func (f Finding) SharesDeployment(other Finding) bool {
	sameObject := f.Object != nil && other.Object != nil && f.Object.UID == other.Object.UID
	return f.Deployment == other.Deployment && f.Namespace == other.Namespace && (f.Address == other.Address || sameObject)
}

// Deleted reports whether the finding's object is known to have been deleted.
func (f Finding) Deleted() bool { return f.Object != nil && !f.Object.DeletedAt.IsZero() }

// NewStory reads the present state from a deployment's incidents. A reinstall takes the deleted object's place in them, so
// wasDeleted says that they were seen to follow a deletion. Workers that were made before lateStart should be polling by now.
func NewStory(incidents []*Incident, wasDeleted bool, lateStart time.Time) Story {
	s := Story{Incidents: incidents, lateStart: lateStart}
	for _, i := range incidents {
		wasDeleted = wasDeleted || (i.InStory() && i.Deleted())
		if i.Kind.Pinned() {
			s.Builds = append(s.Builds, Build{i, buildState(i, lateStart)})
		} else if i.Open() {
			s.Problems = append(s.Problems, i)
		}
	}
	worstFirst := []Kind{InstallLost, TeardownStuck, DeadRouting, ReplayFailing}
	slices.SortStableFunc(s.Problems, func(a, b *Incident) int { return slices.Index(worstFirst, a.Kind) - slices.Index(worstFirst, b.Kind) })
	slices.SortStableFunc(s.Builds, func(a, b Build) int { return cmp.Compare(a.BuildID, b.BuildID) })

	s.Cluster = slices.MaxFunc(incidents, func(a, b *Incident) int { return cmp.Compare(caution(a), caution(b)) }).Situation()
	switch phase := s.Cluster.Phase; {
	case phase.Terminating():
		s.Stage = StageDeleting
	case phase == Gone && len(s.Cluster.Siblings) > 0:
		s.Stage = StageSiblings
	case phase == Gone:
		s.Stage = StageGone
	case phase == Live && wasDeleted:
		s.Stage = StageReinstalled
	}
	return s
}

// caution ranks readings that disagree, as they do for a moment. An open incident's is the
// newer. Of two such, the one that says to wait counts.
func caution(i *Incident) int {
	rank := slices.Index([]Phase{"", Gone, Live, Deleting, Stalled, Deadlocked}, i.Phase())
	switch {
	case i.Open() && rank > 0:
		return rank + 20
	case i.Situation().Aftermath.Known:
		return rank + 10
	}
	return rank
}

func buildState(i *Incident, lateStart time.Time) BuildState {
	if !i.Open() {
		return resolvedState(i)
	}
	s := i.Situation()
	worker, hasWorker := s.NewestOf(i.BuildID)
	cameBack := hasWorker && !s.Phase.Terminating() && !worker.Created.Before(i.OpenedAt.Truncate(time.Second))
	switch lifeboat := i.Lifeboat; {
	case i.Count == 0:
		return BuildEnded
	case i.Workers == WorkersBusy, lifeboat.State == LifeboatFailed && (i.Halted() || !s.HasOwnWorkers(i.BuildID)):
		return BuildStranded
	case lifeboat.State == LifeboatStarting, lifeboat.State == LifeboatStandby && !lifeboat.AwaitsLaunch && s.Phase == Gone:
		return BuildStarting
	case lifeboat.UnderWay():
		return BuildServed
	case cameBack && ((i.Absent && (i.Misses > 0 || i.Kind != AtRisk)) || (worker.Ready && i.Kind == AtRisk)):
		return BuildServed
	case cameBack && s.PodTrouble == "" && s.Revival != RevivalBlocked && worker.Created.After(lateStart):
		return BuildStarting
	case cameBack, i.Halted():
		return BuildStranded
	}
	return BuildAtRisk
}

func resolvedState(i *Incident) BuildState {
	s := i.Situation()
	switch lifeboat := i.Lifeboat; {
	case lifeboat.Reason == LifeboatDrained, s.Aftermath.NoRuns, i.Count == 0:
		return BuildEnded
	case (lifeboat.State == LifeboatStopped || lifeboat.State == LifeboatFailed) && !s.HasOwnWorkers(i.BuildID):
		return BuildStranded // It is about to open again.
	case i.RevivalLost():
		return BuildStranded
	}
	return BuildServed
}

// Open reports whether any of the incidents is.
func (s Story) Open() bool { return slices.ContainsFunc(s.Incidents, (*Incident).Open) }

// Problem returns the open incident of a kind, or nil.
func (s Story) Problem(kind Kind) *Incident {
	if n := slices.IndexFunc(s.Problems, func(i *Incident) bool { return i.Kind == kind }); n >= 0 {
		return s.Problems[n]
	}
	return nil
}

// Runs counts the pinned runs of the builds in the states, or with none given, of all.
func (s Story) Runs(states ...BuildState) (total int64) {
	for _, b := range s.Builds {
		if len(states) == 0 || slices.Contains(states, b.State) {
			total += b.Count
		}
	}
	return total
}

// ByBuild reports whether the story is about how its builds fare, and not about one finding.
func (s Story) ByBuild() bool {
	return s.Stage != "" || len(s.Builds) > 1 || s.Lifeboats() > 0 || slices.ContainsFunc(s.Incidents, (*Incident).RevivalLost)
}

// Lifeboats counts those that have yet to end.
func (s Story) Lifeboats() (count int) {
	for _, b := range s.Builds {
		if b.Lifeboat.Exists() {
			count++
		}
	}
	return count
}

// Revived names the revived Deployments that are still needed, and those that are not.
func (s Story) Revived() (needed, unneeded []string) {
	for _, i := range s.Incidents {
		if cluster := i.Situation(); !i.Open() && cluster.Aftermath.RevivalUnneeded {
			unneeded = append(unneeded, cluster.Revived...)
		} else {
			needed = append(needed, cluster.Revived...)
		}
	}
	slices.Sort(needed)
	slices.Sort(unneeded)
	return slices.Compact(needed), slices.DeleteFunc(slices.Compact(unneeded), func(name string) bool { return slices.Contains(needed, name) })
}

// NeedsPerson reports whether something will go, or stay, wrong unless a person acts.
func (s Story) NeedsPerson() bool {
	return slices.ContainsFunc(s.Problems, func(i *Incident) bool { return i.Kind != LimitNear }) ||
		slices.ContainsFunc(s.Builds, func(b Build) bool {
			return b.Lifeboat.State.NeedsPerson() || b.NeedsHelp()
		})
}

// Served reports whether it is known that no run is stuck any more.
func (s Story) Served() bool {
	return len(s.Problems) == 0 && !slices.ContainsFunc(s.Builds, func(b Build) bool {
		byLifeboat := b.State == BuildServed && b.Lifeboat.UnderWay()
		return b.Unserved() || b.Lifeboat.State.NeedsPerson() || (b.Open() && !byLifeboat)
	})
}

// Over reports whether the runs are served, and nothing is left that was made for them.
func (s Story) Over() bool {
	needed, unneeded := s.Revived()
	return s.Served() && !s.Open() && s.Lifeboats() == 0 && len(needed)+len(unneeded) == 0
}

// ServesNewWork takes evidence after a deletion. Otherwise it is enough that no incident says the opposite.
func (s Story) ServesNewWork() bool {
	switch {
	case s.Problem(DeadRouting) != nil:
		return false
	case s.Stage != StageReinstalled:
		return s.Stage == ""
	}
	return slices.ContainsFunc(s.Incidents, func(i *Incident) bool {
		return i.Lifeboat.Reason == LifeboatGetsNewWork || i.Situation().ServesNewWork()
	})
}

// TakenOver reports whether pinwatch does the teardown, and lifeboats have the runs.
func (s Story) TakenOver() bool {
	return slices.ContainsFunc(s.Builds, func(b Build) bool { return b.Owner == OwnerPinwatch && b.Lifeboat.Exists() })
}

// AwaitsReinstall reports whether a problem is only that new work has no version to go to, which a reinstall
// mends. That holds after one too, until a scan has had the chance to see it.
func (s Story) AwaitsReinstall(i *Incident) bool {
	if i.Kind != DeadRouting || i.BuildID != "" || s.Stage == "" {
		return false
	}
	if s.Stage != StageReinstalled {
		return true
	}
	return i.Absent || (i.OpenedAt.Before(s.Cluster.InstalledAt) && (i.SeenAt.Before(s.Cluster.InstalledAt) || s.Cluster.InstalledAt.After(s.lateStart)))
}
