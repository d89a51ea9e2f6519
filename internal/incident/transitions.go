package incident

import (
	"cmp"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"time"
)

const (
	// missesToResolve keeps one lucky scan from closing an incident.
	missesToResolve = 2
	// pastRevisions is how many revisions of earlier episodes are kept for a sink that is behind.
	pastRevisions = 20
	// sampleSize bounds the runs in a stored incident.
	sampleSize = 20
)

// Found is the transition for a finding of a scan. A scan that was not
// complete may have seen too little, so it lowers neither the count nor the kind.
func (i Incident) Found(f Finding, complete bool, now time.Time) Incident {
	if i.Open() && !complete {
		if severity(f.Kind, false) < severity(i.Kind, false) || f.Kind == i.Kind && f.Count < i.Count {
			f = i.Finding
		}
		f.Count = max(f.Count, i.Count)
	}
	i = i.observe(f, now)
	i.Absent = false
	return i
}

// Raised is the transition for a finding of a teardown. It never talks down
// what is already known to be worse.
func (i Incident) Raised(f Finding, now time.Time) Incident {
	switch {
	case f.Kind != AtRisk:
	case !i.Open() && f.Count == 0:
		return i
	case i.Open() && i.Kind.Stranded() && !i.Absent:
		known := i.Finding
		known.Object, known.Owner, known.Count = f.Object, f.Owner, max(i.Count, f.Count)
		f = known
	case i.Open():
		f.ForceDelete = f.ForceDelete || i.ForceDelete
	}
	i = i.observe(f, now)
	i.ByTeardown = true
	return i
}

// Situated is the transition for a new reading of Kubernetes. It is news once
// for each phase of a deletion, and again if the deletion falls back to an earlier one.
func (i Incident) Situated(s *Situation, now time.Time) Incident {
	if !i.Open() {
		return i
	}
	before, halted, awaited := i.Phase(), i.Halted(), i.AwaitsSiblings()
	i.Kubernetes = s
	moved := s.Phase != before && (s.Phase.Terminating() || before.Terminating())
	switch {
	case before == Deleting && s.Phase == Stalled && halted && !s.ByController:
		return i // Nothing but a moment lies between those and Gone.
	case moved, s.Phase == Gone && awaited != i.AwaitsSiblings(), before.Terminating() && i.Halted() && !halted:
		i = i.revise(Progressed, now)
		i.History[len(i.History)-1].Phase = s.Phase
	}
	return i
}

// Miss is a complete scan that did not have an incident's finding.
type Miss struct {
	Started time.Time
	// TeardownOpen says that a teardown which raised the incident has not ended, or that its lifeboat does not poll.
	TeardownOpen bool
	// Settled says that the version has no open pinned runs, or has pollers.
	Settled bool
}

// Missed is the transition for a complete scan without the finding.
func (i Incident) Missed(m Miss, now time.Time) Incident {
	if !i.Open() || m.Started.Before(i.SeenAt) {
		return i
	}
	i.Absent = true
	if m.TeardownOpen || i.ByTeardown && !m.Settled {
		i.Misses = 0
		return i
	}
	if i.Misses++; i.Misses >= missesToResolve {
		return i.Resolve(now)
	}
	return i
}

// Resolve ends an open incident.
func (i Incident) Resolve(now time.Time) Incident {
	if !i.Open() {
		return i
	}
	i.ResolvedAt, i.Absent, i.Misses, i.Logged = now, false, 0, RunLog{}
	if !i.Kind.Pinned() {
		i.Lifeboat = Lifeboat{} // Only a version's incident goes on following it.
	}
	return i.revise(Resolved, now)
}

func (i Incident) observe(f Finding, now time.Time) Incident {
	if len(f.Runs) > sampleSize {
		f.Runs = slices.Clone(f.Runs[:sampleSize])
	}
	f.Object = cmp.Or(f.Object, i.Object)
	// A scan that finds the runs stranded is no news after an alert that said so.
	announced := i.Open() && i.Halted() && slices.ContainsFunc(i.episode(), func(r Revision) bool { return r.ForceDelete || r.Change == Progressed })
	announced = announced || (i.Open() && i.Lifeboat.NeedsNobody()) // Nor is it while their lifeboat has yet to poll.
	if i.Open() {
		f.Owner, f.Kubernetes = cmp.Or(f.Owner, i.Owner), cmp.Or(i.Kubernetes, f.Kubernetes)
	}
	if i.Open() && f.Kind.Pinned() {
		f.Lifeboat = i.Lifeboat // Its changes are news of their own.
	}
	i.Finding, i.SeenAt, i.Misses = f, now, 0
	if !i.Open() {
		return i.open(now)
	}

	// Both measures are against what people were told, so that a count or a
	// kind that swings to and fro is news only once.
	var worst int
	var told int64
	for _, r := range i.episode() {
		worst = max(worst, severity(r.Kind, r.ForceDelete))
		if r.Change != Confirmed && r.Change != Progressed && r.Change != LifeboatChanged {
			told = max(told, r.Count)
		}
	}
	doubled := f.Count/2 >= max(told, 1) && !f.Kind.AboutLimit()
	worse := severity(f.Kind, f.ForceDelete) > worst
	switch {
	case worse && announced && !doubled:
		return i.revise(Confirmed, now)
	case worse && !announced:
		return i.revise(Worsened, now)
	case doubled:
		return i.revise(Grew, now)
	}
	return i
}

func (i Incident) open(now time.Time) Incident {
	change := Reopened
	if i.Revision == 0 {
		change = Opened
	}
	i.History = i.History[max(0, len(i.History)-pastRevisions):]
	i.OpenedAt, i.ResolvedAt, i.ByTeardown = now, time.Time{}, false
	return i.revise(change, now)
}

func (i Incident) revise(change Change, now time.Time) Incident {
	i.Revision++
	i.History = append(slices.Clip(i.History), Revision{
		Number: i.Revision, Change: change, Time: now, Kind: i.Kind, ForceDelete: i.ForceDelete, Count: i.Count,
	})
	return i
}

// severity orders the kinds that can be one incident.
func severity(kind Kind, forceDelete bool) int {
	switch {
	case kind == VersionDeleted:
		return 3
	case kind == VersionUnserved:
		return 2
	case kind == AtRisk && forceDelete, kind == LimitReached:
		return 1
	}
	return 0
}

// Rebase joins an incident that was begun without sight of the ledger to the
// stored one of the same ID. No revision number is used twice.
func (i Incident) Rebase(stored Incident) Incident {
	if i.Open() && stored.Open() {
		if same := stored.observe(i.Finding, i.SeenAt); same.Revision == stored.Revision {
			same.ByTeardown = same.ByTeardown || i.ByTeardown
			for sink, d := range i.Deliveries {
				if d.Revision == i.Revision && len(same.News(sink)) > 0 {
					d.Revision = same.Revision
					same = same.Delivered(sink, d)
				}
			}
			return same
		}
	}
	joined := i
	joined.Revision += stored.Revision
	joined.History, joined.Deliveries, joined.Ack = slices.Clone(stored.History), stored.Deliveries, stored.Ack
	joined.ByTeardown = i.ByTeardown || stored.Open() && stored.ByTeardown
	for _, r := range i.History {
		r.Number += stored.Revision
		joined.History = append(joined.History, r)
	}
	for sink, d := range i.Deliveries {
		if _, known := stored.Deliveries[sink]; d.Revision > 0 || !known {
			d.Revision += stored.Revision
			joined = joined.Delivered(sink, d)
		}
	}
	return joined
}

// Differs reports whether two states of an incident differ by enough to be
// stored. Times and samples, which drift from scan to scan, do not count.
func (i Incident) Differs(o Incident) bool {
	sameObject := i.Object == o.Object || i.Object != nil && o.Object != nil &&
		i.Object.UID == o.Object.UID && i.Object.DeletedAt.Equal(o.Object.DeletedAt)
	return i.Revision != o.Revision || i.Kind != o.Kind || i.Target != o.Target ||
		i.Count != o.Count || i.Blocked != o.Blocked || i.Lost != o.Lost || i.Limit != o.Limit || i.WorkerDeployments != o.WorkerDeployments || i.CurrentBuildID != o.CurrentBuildID ||
		i.Prospects != o.Prospects || i.Lifeboat != o.Lifeboat || i.Deadlock != o.Deadlock || !reflect.DeepEqual(i.Kubernetes, o.Kubernetes) || !slices.Equal(i.Queues, o.Queues) ||
		i.ByTeardown != o.ByTeardown || i.Absent != o.Absent || i.Misses != o.Misses ||
		i.Logged != o.Logged || !sameObject || Gist(i.Cause) != Gist(o.Cause) ||
		!maps.Equal(i.Deliveries, o.Deliveries) || !reflect.DeepEqual(i.Overrides, o.Overrides)
}

var figures = regexp.MustCompile(`[0-9][0-9a-zµ.:]*`)

// Gist returns a cause without the ports, durations and counts in it, so that
// the same trouble compares equal from one try to the next.
func Gist(cause string) string { return figures.ReplaceAllString(cause, "#") }
