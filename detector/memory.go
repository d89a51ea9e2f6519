package detector

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// How many of the things that need a call each the daemon checks in one scan.
const (
	routedPerScan  = 250
	vacatedPerScan = 20
)

// memory is what one scan of a namespace leaves for the next.
type memory struct {
	// primed is set by the first complete scan. Until then a scan checks
	// everything, since an incident from before a restart could be anywhere.
	primed bool
	// lastComplete is when the last complete scan began.
	lastComplete time.Time
	routed       rotation[incident.Version]
	vacated      rotation[vacancy]
	// unlisted are the deployments that Kubernetes has and the listing lacks.
	unlisted rotation[string]
	// likely are the versions that will probably have pinned runs in the next scan.
	likely map[incident.Version]bool
	// served is when workers were last seen, which the server can forget in seconds. sentInVain is when work was last seen to come with none there.
	served, sentInVain latestTimes
	// catalogs is keyed by deployment.
	catalogs map[string]catalog
	queues   map[vacancy]knownQueue
}

func (m *memory) limit(perScan int) int {
	if m.primed {
		return perScan
	}
	return math.MaxInt
}

// take takes in a scan.
func (m *memory) take(result incident.Scan) {
	if result.Err == nil {
		m.primed, m.lastComplete = true, result.Started
	}
	m.served.forgetBefore(result.Started.Add(-versionLossMemory))
	m.sentInVain.forgetBefore(result.Started.Add(-versionLossMemory))
}

// latestTimes keeps the latest of the times that it is given for each version and queue.
type latestTimes struct {
	mu    sync.Mutex
	times map[versionQueue]time.Time
}

// note takes a time, which may be zero, and returns the latest.
func (l *latestTimes) note(p versionQueue, at time.Time) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.times == nil {
		l.times = map[versionQueue]time.Time{}
	}
	if at.After(l.times[p]) {
		l.times[p] = at
	}
	return l.times[p]
}

func (l *latestTimes) forgetBefore(t time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.times, func(_ versionQueue, at time.Time) bool { return at.Before(t) })
}

// rotation spreads checks over scans, but never leaves out one that has a
// finding: its absence would read as a recovery.
type rotation[K comparable] struct {
	mu    sync.Mutex
	round int
	turns map[K]turn
}

type turn struct {
	round   int
	finding bool
}

// next returns the keys that have a finding, and up to limit of the others,
// longest unchecked first. It forgets keys that are no longer given.
func (r *rotation[K]) next(keys []K, limit int) []K {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.round++
	turns := make(map[K]turn, len(keys))
	var due, rest []K
	for _, k := range keys {
		if turns[k] = r.turns[k]; turns[k].finding {
			due = append(due, k)
		} else {
			rest = append(rest, k)
		}
	}
	r.turns = turns
	slices.SortStableFunc(rest, func(a, b K) int { return cmp.Compare(turns[a].round, turns[b].round) })
	return append(due, rest[:min(limit, len(rest))]...)
}

// checked records the outcome of a check that went through.
func (r *rotation[K]) checked(k K, finding bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, known := r.turns[k]; known {
		r.turns[k] = turn{round: r.round, finding: finding}
	}
}
