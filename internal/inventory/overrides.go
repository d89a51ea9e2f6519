package inventory

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/rescue"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// Incidents holds the incidents. A rescue talks only to Temporal, so it is the daemon that notes what one has left.
type Incidents interface {
	// PinnedIn returns a namespace's incidents about a version's pinned runs, resolved ones too.
	PinnedIn(namespaceID string) []incident.Incident
	SetOverrides(incidentID string, overrides []incident.LeftOverride)
	// Inventoried takes the limits that a namespace is near.
	Inventoried(namespaceID string, started time.Time, warnings []incident.Finding, complete bool)
}

// overrideSearch remembers how each incident stood when its runs were last searched.
type overrideSearch struct{ searched map[string]searched }

type searched struct {
	standing
	// sample is the incident's of that time. Once a run has moved, the next sample lacks it.
	sample []incident.Run
}

type standing struct {
	count        int64
	open, absent bool
}

// update searches each incident that runs may have left since its last search, or whose known overrides have changed.
func (o *overrideSearch) update(ctx context.Context, client *temporal.Client, namespaceID string, incidents Incidents) (err error) {
	earlier := o.searched
	o.searched = map[string]searched{}
	for _, i := range incidents.PinnedIn(namespaceID) {
		last, now := earlier[i.ID], searched{standing{i.Count, i.Open(), i.Absent}, i.Runs}
		if o.searched[i.ID] = last; err != nil {
			continue
		}
		due := last.standing != now.standing && runsHaveLeft(i, last.count)
		if !due {
			due, err = overridesChanged(ctx, client, i.Overrides)
		}
		if due {
			var overrides []incident.LeftOverride
			if overrides, err = search(ctx, client, i, last.sample); err == nil {
				incidents.SetOverrides(i.ID, overrides)
			}
		}
		if err == nil {
			o.searched[i.ID] = now
		}
	}
	return err
}

func runsHaveLeft(i incident.Incident, lastCount int64) bool {
	return !i.Open() || i.Absent || i.Count < lastCount || slices.ContainsFunc(i.History, func(r incident.Revision) bool { return i.Count < r.Count })
}

// overridesChanged describes the named runs, which is far cheaper than a search.
func overridesChanged(ctx context.Context, client *temporal.Client, overrides []incident.LeftOverride) (bool, error) {
	for _, o := range overrides {
		for _, run := range o.Runs {
			e, err := client.DescribeRun(ctx, run.WorkflowID, run.RunID)
			if err != nil {
				return false, err
			}
			if e == nil || !e.Open() || e.Override == (temporal.Override{}) || rescue.Arrived(e, o.Version) != run.Resumed {
				return true, nil
			}
		}
	}
	return false, nil
}

func search(ctx context.Context, client *temporal.Client, i incident.Incident, earlierSample []incident.Run) ([]incident.LeftOverride, error) {
	departed, whole, err := client.ListDeparted(ctx, i.Version, cmp.Or(i.ResolvedAt, time.Now()))
	if err != nil {
		return nil, err
	}
	runs := slices.Concat(i.Runs, earlierSample)
	for _, run := range departed {
		runs = append(runs, run.Run)
	}
	for _, o := range i.Overrides {
		for _, run := range o.Runs {
			runs = append(runs, incident.Run{WorkflowID: run.WorkflowID, RunID: run.RunID})
		}
	}
	forebears, err := client.ListRepinned(ctx, i.Version, "")
	if err != nil {
		return nil, err
	}
	left, err := rescue.FindLeft(ctx, client, runs, forebears)
	return slices.DeleteFunc(rescue.GroupLeft(left, !whole), func(o incident.LeftOverride) bool { return o.Version != i.Version }), err
}
