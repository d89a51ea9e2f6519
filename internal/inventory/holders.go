package inventory

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// maxTypes bounds the workflow types that are counted with a call each.
const maxTypes = 10

// Holders is what holds a version open. Its JSON is printed.
type Holders struct {
	// Types are exact, most runs first. OtherTypes counts the runs of any that were not counted apart.
	Types      []TypeCount `json:"workflow_types"`
	OtherTypes int64       `json:"other_types,omitempty"`
	// StartedSinceDraining is exact: the children, continuations and overrides that feed a version which gets no new work.
	StartedSinceDraining int64 `json:"started_since_draining"`
	// Oldest are the oldest runs, in order.
	Oldest []Holder `json:"oldest"`

	// The rest is about the runs that were described. Sampled says that those are not all.
	Described int  `json:"described"`
	Sampled   bool `json:"sampled"`
	// TimesOutBy is the latest of their timeouts, and NoTimeout counts those that have none.
	TimesOutBy time.Time `json:"times_out_by,omitzero"`
	NoTimeout  int       `json:"no_timeout"`
	// Chains are the workflow IDs of those that have continued as new, and kept their pin.
	Chains []string `json:"continue_as_new_chains"`
}

// TypeCount is how many runs one workflow type has.
type TypeCount struct {
	Type  string `json:"workflow_type"`
	Count int64  `json:"count"`
}

// Holder is one described run.
type Holder struct {
	incident.Run
	WaitsFor []Wait `json:"waits_for"`
	// TimesOut is zero for never. For a chain it is the workflow's timeout, since each run has a new one of its own.
	TimesOut time.Time `json:"times_out_at,omitzero"`
	Chain    bool      `json:"continued_as_new,omitempty"`
	// Overridden says that an override pins it, whoever set that.
	Overridden bool `json:"overridden,omitempty"`
}

func (t *taking) holdersOf(ctx context.Context, v Version, census temporal.Census) (*Holders, error) {
	h := &Holders{Oldest: []Holder{}, Chains: []string{}}
	if err := t.countHolders(ctx, h, v, census); err != nil {
		return nil, err
	}
	// The newest runs have the latest timeouts, and a chain's run is always young.
	oldest := census.Oldest[:min(len(census.Oldest), t.Sample)]
	isAmongOldest := func(run temporal.Sampled) bool {
		return slices.ContainsFunc(oldest, func(old temporal.Sampled) bool { return old.RunID == run.RunID })
	}
	sample := slices.Clone(oldest)
	for _, run := range census.Newest[max(len(census.Newest)-t.Sample, 0):] {
		if !isAmongOldest(run) {
			sample = append(sample, run)
		}
	}
	described, err := reconcile.TryMap(ctx, sample, parallelism, func(ctx context.Context, run temporal.Sampled) (*Holder, error) {
		holder, err := t.describe(ctx, v.Version, run.Run, isAmongOldest(run))
		if temporal.IsNotFound(err) {
			return nil, nil
		}
		return holder, err
	})
	if err != nil {
		return nil, err
	}
	h.Sampled = int64(len(sample)) < census.Count
	for i, run := range described {
		if run != nil {
			h.add(*run, i < len(oldest))
		}
		if run != nil && run.Overridden {
			t.lookAt(sample[i:i+1], true)
		}
	}
	return h, nil
}

func (h *Holders) add(run Holder, listed bool) {
	if h.Described++; listed {
		h.Oldest = append(h.Oldest, run)
	}
	if run.Chain {
		h.Chains = append(h.Chains, run.WorkflowID)
	}
	if run.TimesOut.IsZero() {
		h.NoTimeout++
	} else if run.TimesOut.After(h.TimesOutBy) {
		h.TimesOutBy = run.TimesOut
	}
}

// countHolders makes no call if the census has every run.
func (t *taking) countHolders(ctx context.Context, h *Holders, v Version, census temporal.Census) (err error) {
	counts, draining := map[string]int64{}, !v.DrainingSince.IsZero()
	for _, run := range census.Newest {
		if counts[run.WorkflowType]++; draining && !run.StartTime.Before(v.DrainingSince) {
			h.StartedSinceDraining++
		}
	}
	if !census.Whole() {
		types := []string{census.Oldest[0].WorkflowType}
		for _, seen := range byCount(counts) {
			types = append(types, seen.Type)
		}
		counts, err = t.client.CountPinnedByType(ctx, v.Version, types, census.Count, maxTypes)
	}
	if err == nil && !census.Whole() && h.StartedSinceDraining == int64(len(census.Newest)) {
		h.StartedSinceDraining, err = t.client.CountPinnedSince(ctx, v.Version, v.DrainingSince)
	}
	h.Types, h.OtherTypes = byCount(counts), census.Count
	for _, n := range counts {
		h.OtherTypes = max(h.OtherTypes-n, 0)
	}
	return err
}

func byCount(counts map[string]int64) []TypeCount {
	sorted := []TypeCount{}
	for name, n := range counts {
		sorted = append(sorted, TypeCount{name, n})
	}
	slices.SortFunc(sorted, func(a, b TypeCount) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Type, b.Type)) })
	return sorted
}

// describe returns nil for a run that has left the version, as visibility may not know yet.
func (t *taking) describe(ctx context.Context, v incident.Version, run incident.Run, waits bool) (*Holder, error) {
	e, err := t.client.DescribeRun(ctx, run.WorkflowID, run.RunID)
	if e == nil {
		return nil, err
	} else if !e.PinnedTo(v) {
		return nil, t.client.CheckIndexSince(ctx, e.Closed)
	}
	holder := &Holder{Run: e.Run, TimesOut: cmp.Or(e.RunTimesOut, e.WorkflowTimesOut), Overridden: e.Override != (temporal.Override{})}
	if e.FollowsAnother {
		if holder.Chain, err = t.client.ContinuedOn(ctx, e.Run, v); holder.Chain {
			holder.TimesOut = e.WorkflowTimesOut
		}
	}
	if err != nil || !waits {
		return holder, err
	}
	timers, allTimers, err := t.client.ReadTimers(ctx, e.Run)
	holder.WaitsFor = waitsOf(e, timers, allTimers, time.Now())
	return holder, err
}
