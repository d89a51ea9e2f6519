package temporal

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Sampled is a run as a listing has it.
type Sampled struct {
	incident.Run
	// RanElsewhere says that another version has completed a task of it. Older servers do not index that.
	RanElsewhere bool
	// RootID is the workflow at the top of its parents, or its own.
	RootID string
}

// Census is the open runs pinned to a version: how many, and those at either end.
type Census struct {
	Pinned
	// Oldest and Newest are both in order of their start. Of a few runs, each has all.
	Oldest, Newest []Sampled
}

// Whole reports whether the census lists every run.
func (c Census) Whole() bool { return int64(len(c.Oldest)) == c.Count }

// lister streams the rows of a question that also meet a condition, newest first.
type lister func(condition string, size int, each func(row) error) error

func (a *asker) pinnedLister(ctx context.Context, v incident.Version) lister {
	return func(condition string, size int, each func(row) error) error {
		return a.eachPinnedRow(ctx, v, condition, size, each)
	}
}

// first returns the newest size runs that meet the condition, in order of their start.
func (l lister) first(condition string, size int) (runs []Sampled, err error) {
	err = l(condition, size, func(r row) error {
		if runs = append(runs, Sampled{r.Run, r.ranElsewhere(), r.rootID}); len(runs) == size {
			return ErrStop
		}
		return nil
	})
	slices.SortFunc(runs, func(a, b Sampled) int { return cmp.Or(a.StartTime.Compare(b.StartTime), cmp.Compare(a.RunID, b.RunID)) })
	return runs, err
}

func startedBefore(t time.Time) string { return "StartTime<" + timeLiteral(t) }

func closedAfter(t time.Time) string { return "CloseTime>" + timeLiteral(t) }

func timeLiteral(t time.Time) string { return literal(t.UTC().Format(time.RFC3339Nano)) }

// TakeCensus counts the runs pinned to v, and finds at least the want oldest. Up to a page of
// runs that is one call; beyond that the calls grow with the logarithm of the runs.
func (c *Client) TakeCensus(ctx context.Context, v incident.Version, want int) (Census, error) {
	a := &asker{Client: c}
	list := a.pinnedLister(ctx, v)
	newest, err := list.first("", maxPage)
	if err != nil {
		return Census{}, err
	}
	census := Census{Pinned: Pinned{Count: int64(len(newest)), UpperBound: a.plain}, Oldest: newest, Newest: newest}
	if len(newest) < maxPage {
		return census, nil
	}
	if census.Pinned, err = c.CountPinned(ctx, v); err == nil {
		census.Oldest, err = searchOldest(newest, want, func(t time.Time) ([]Sampled, error) { return list.first(startedBefore(t), maxPage) })
	}
	return census, err
}

// RetakeCensus is TakeCensus given when the oldest run of an earlier one started. While that run
// is open it makes two small calls, and leaves Newest empty.
func (c *Client) RetakeCensus(ctx context.Context, v incident.Version, oldest time.Time) (Census, error) {
	runs, err := c.ListPinnedBefore(ctx, v, oldest.Add(startResolution))
	if err != nil {
		return Census{}, err
	} else if len(runs) == 0 || len(runs) == smallPage {
		return c.TakeCensus(ctx, v, 1)
	}
	pinned, err := c.CountPinned(ctx, v)
	return Census{Pinned: pinned, Oldest: runs}, err
}

// ListPinnedBefore returns a small page of the runs pinned to v that started before t.
func (c *Client) ListPinnedBefore(ctx context.Context, v incident.Version, t time.Time) ([]Sampled, error) {
	return (&asker{Client: c}).pinnedLister(ctx, v).first(startedBefore(t), smallPage)
}

// CountPinnedSince counts the runs pinned to v that started at t or later.
func (c *Client) CountPinnedSince(ctx context.Context, v incident.Version, t time.Time) (int64, error) {
	return (&asker{Client: c}).countPinnedWhere(ctx, v, "StartTime>="+timeLiteral(t))
}

// CountPinnedByType counts the runs pinned to v of up to limit workflow types: the given ones, and
// others while they do not add up to total. It leaves out a type that a query cannot match.
func (c *Client) CountPinnedByType(ctx context.Context, v incident.Version, types []string, total int64, limit int) (map[string]int64, error) {
	a, counts := &asker{Client: c}, map[string]int64{}
	var counted []string
	for {
		before := len(counted)
		for _, name := range types {
			if slices.Contains(counted, name) || !matchable(name) || len(counted) == limit {
				continue
			}
			n, err := a.countPinnedWhere(ctx, v, "WorkflowType="+literal(name))
			if err != nil {
				return nil, err
			}
			counted, counts[name], total = append(counted, name), n, total-n
		}
		if total <= 0 || len(counted) == before || len(counted) == limit {
			return counts, nil
		}
		others, err := a.pinnedLister(ctx, v).first("WorkflowType NOT IN "+list(counted), smallPage)
		if err != nil {
			return nil, err
		}
		types = nil
		for _, run := range others {
			types = append(types, run.WorkflowType)
		}
	}
}

const (
	// startResolution is the coarsest that any store keeps a run's start.
	startResolution = time.Millisecond
	// maxProbes is more than any search needs: years are 2^40 times the resolution.
	maxProbes = 80
	// reachFactor is how much further back each probe goes while there are still too many runs before it.
	reachFactor = 8
)

// searchOldest finds the oldest runs of a listing that cannot be sorted, given its first page, which was
// full. It looks for a time before which there are at least want runs, but less than a page.
// Of runs that started at the same instant, it may find only some.
func searchOldest(page []Sampled, want int, before func(time.Time) ([]Sampled, error)) ([]Sampled, error) {
	size, reach := len(page), time.Duration(0)
	var tooEarly time.Time
	for range maxProbes {
		// The page starts at tooLate, and at its pace the page before it would take span.
		tooLate := page[0].StartTime
		span := max(page[size-1].StartTime.Sub(tooLate), startResolution)
		probe := tooLate
		if gap := tooLate.Sub(tooEarly); tooEarly.IsZero() {
			const century = 100 * 365 * 24 * time.Hour
			reach = min(max(reach*reachFactor, span), century/reachFactor)
			probe = tooLate.Add(-reach)
		} else if gap > span {
			probe = tooEarly.Add(gap / 2)
		}
		runs, err := before(probe)
		switch {
		case err != nil:
			return nil, err
		case len(runs) == size:
			page = runs
		case probe.Equal(tooLate):
			return append(runs, page...)[:size-1], nil
		case len(runs) >= min(want, size/2):
			return runs, nil
		default:
			tooEarly = probe
		}
	}
	return nil, errors.New(listRuns + ": the oldest run was not found, since the visibility store does not filter by StartTime as asked")
}
