package tracker

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/pinned"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/revive"
)

// aftermathTimeout bounds one reading of a resolved incident's deployment.
const aftermathTimeout = 30 * time.Second

// Aftermath asks Temporal how a resolved finding has ended. It takes the zero that the last count left, and returns the next.
func (r ClusterReader) Aftermath(ctx context.Context, f incident.Finding, s incident.Situation, zero pinned.Zero) (incident.Aftermath, pinned.Zero, error) {
	client, err := r.Registry.Reader(ctx, f.Target)
	if err != nil {
		return incident.Aftermath{}, pinned.Zero{}, fmt.Errorf("%s: %w", f.Target, err)
	}
	d, err := client.DescribeDeployment(ctx, f.Deployment)
	if err != nil {
		return incident.Aftermath{}, pinned.Zero{}, err
	}
	before := f.Situation()
	a := incident.Aftermath{Known: true, WasRevived: len(s.Revived)+len(before.Revived) > 0 || before.Aftermath.WasRevived}
	if d != nil && d.Current != "" && s.Phase == incident.Live {
		last, err := client.LastPoll(ctx, incident.Version{Deployment: f.Deployment, BuildID: d.Current})
		if err != nil {
			return incident.Aftermath{}, zero, err
		}
		a.NewWorkPolled = last.After(s.InstalledAt)
	}
	if len(s.Revived) == 0 && (!f.Kind.Pinned() || f.Lifeboat.Exists()) { // A lifeboat counts for itself.
		return a, pinned.Zero{}, nil
	}
	open, zero, err := pinned.Count(ctx, client, f.Version, zero)
	if err != nil {
		return incident.Aftermath{}, zero, err
	}
	if d.RoutesTo(f.BuildID) {
		zero = pinned.Zero{} // A new run can be pinned to it at any moment.
	}
	a.NoRuns = open.Count == 0
	a.RevivalUnneeded = len(s.Revived) > 0 && (zero.Believed() || r.revivalReplaced(ctx, f.BuildID, s))
	return a, zero, nil
}

// revivalReplaced reports whether the build's own workers are seen to be back for each of its revived Deployments.
func (r ClusterReader) revivalReplaced(ctx context.Context, build string, s incident.Situation) bool {
	if s.Phase != incident.Live || !s.HasOwnWorkers(build) {
		return false
	}
	all, err := revive.ListRevived(ctx, r.Cluster, s.Namespace)
	return err == nil && !slices.ContainsFunc(all, func(one revive.Revived) bool { return slices.Contains(s.Revived, one.Name) && !one.Replaced() })
}

// followAftermaths reads on for the resolved incidents that linger, until ctx ends. It has
// a loop of its own, so that a slow Temporal delays no advice about an open incident.
func (t *Tracker) followAftermaths(ctx context.Context) {
	for retry.Sleep(ctx, t.options.Timing.CachePoll, nil) {
		t.mu.Lock()
		var lingering []incidentEntry
		for _, entry := range t.incidents {
			if entry.Lingers(now()) {
				lingering = append(lingering, *entry)
			}
		}
		t.mu.Unlock()

		read := t.situations.NewReading()
		for _, entry := range lingering {
			if ctx.Err() == nil && t.aftermathIsDue(entry) {
				t.readAftermath(ctx, read, entry.ID)
			}
		}
	}
}

func (t *Tracker) aftermathIsDue(entry incidentEntry) bool {
	known, cached := entry.Situation(), t.situations.CachedSituation(entry.Finding)
	age := time.Since(entry.aftermathRead)
	switch {
	case cached == nil:
		return false
	case disagree(known, *cached), t.justInstalled(known) && !known.ServesNewWork():
		return age >= t.options.Timing.Retry/5
	case entry.zero.Pending() && len(known.Revived) > 0:
		return time.Now().After(entry.zero.Due()) && age >= t.options.Timing.Retry/2
	case known.Phase == incident.Gone && known.Aftermath.Known && len(known.Revived) == 0:
		return false // Only a reinstall would be news, and the cache shows that.
	}
	return age >= t.options.Timing.AdviceRefresh
}

// readAftermath keeps what Temporal showed last if it does not answer now, but not that something can be deleted.
func (t *Tracker) readAftermath(ctx context.Context, read Reading, id string) {
	t.mu.Lock()
	entry := t.incidents[id]
	if entry == nil {
		t.mu.Unlock()
		return
	}
	entry.aftermathRead = time.Now()
	known, zero := *entry.Incident, entry.zero
	t.mu.Unlock()

	readCtx, cancel := context.WithTimeout(ctx, aftermathTimeout)
	defer cancel()
	s, err := read(readCtx, known.Finding, false)
	if err != nil {
		return // The readings for open incidents log the cause.
	}
	switch aftermath, next, err := t.situations.Aftermath(readCtx, known.Finding, *s, zero); {
	case err == nil:
		s.Aftermath, zero = aftermath, next
	case ctx.Err() != nil: // The caller could not wait, which says nothing against the last reading.
		s.Aftermath = known.Situation().Aftermath
	default:
		s.Aftermath, zero = known.Situation().Aftermath, pinned.Zero{}
		s.Aftermath.RevivalUnneeded = false
	}

	t.mu.Lock()
	if t.incidents[id] == entry && entry.ResolvedAt.Equal(known.ResolvedAt) {
		entry.zero = zero
		t.change(id, func(i incident.Incident) incident.Incident { return i.Followed(s, now()) })
	}
	t.mu.Unlock()
	t.wake()
	t.writer.Wake()
}
