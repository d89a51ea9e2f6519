package temporal

import (
	"cmp"
	"context"
	"fmt"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Pinned is the number of open runs pinned to a version.
type Pinned struct {
	Count int64
	// UpperBound is set when the server refused the precise query. The plain
	// one also counts AutoUpgrade runs.
	UpperBound bool
	// Query selects the runs. It never selects another version's, but for a
	// name that the visibility store cannot match it selects none.
	Query string
}

// CountPinned counts the open runs pinned to v, with one call unless there are
// none or v has a name that a query cannot match. Query is set even on error.
func (c *Client) CountPinned(ctx context.Context, v incident.Version) (Pinned, error) {
	a, q := &asker{Client: c}, pinnedTo(v)
	n, err := a.countPinnedWhere(ctx, v, "")
	if err == nil && n == 0 {
		err = c.checkMapping(ctx)
	}
	if err != nil {
		return Pinned{Query: q.precise}, err
	}
	return Pinned{Count: n, UpperBound: a.plain, Query: a.wording(q)}, nil
}

func (a *asker) countPinnedWhere(ctx context.Context, v incident.Version, condition string) (n int64, err error) {
	if SafeName(v.Deployment) && matchable(v.String()) {
		return a.count(ctx, pinnedTo(v).and(condition))
	}
	err = a.eachPinnedRow(ctx, v, condition, maxPage, func(row) error { n++; return nil })
	return n, err
}

// SamplePinned is CountPinned and ListPinned together. It makes no count if the listing holds every
// run. If only the listing fails, the count is returned with its error.
func (c *Client) SamplePinned(ctx context.Context, v incident.Version, limit int) (Pinned, []incident.Run, error) {
	a := &asker{Client: c}
	var runs []incident.Run
	listErr := a.listPinned(ctx, v, limit, func(run incident.Run) error {
		runs = append(runs, run)
		return nil
	})
	if listErr != nil || len(runs) == limit || a.plain {
		pinned, err := c.CountPinned(ctx, v)
		return pinned, runs, cmp.Or(listErr, err)
	}
	pinned := Pinned{Count: int64(len(runs)), Query: pinnedTo(v).precise}
	if len(runs) == 0 {
		return pinned, nil, c.checkMapping(ctx)
	}
	return pinned, runs, nil
}

// ListPinned streams up to limit of the open runs pinned to v, newest first.
// A limit of 0 means all.
func (c *Client) ListPinned(ctx context.Context, v incident.Version, limit int, each func(incident.Run) error) error {
	return (&asker{Client: c}).listPinned(ctx, v, limit, each)
}

func (a *asker) listPinned(ctx context.Context, v incident.Version, limit int, each func(incident.Run) error) error {
	size := limit
	if limit <= 0 {
		size = maxPage
	}
	listed := 0
	return a.eachPinned(ctx, v, "", size, func(run incident.Run) error {
		if err := each(run); err != nil {
			return err
		}
		if listed++; listed == limit {
			return ErrStop
		}
		return nil
	})
}

// eachPinned streams the runs pinned to v that also meet the condition. It
// compares each row's version itself, so no condition can widen the result.
func (a *asker) eachPinned(ctx context.Context, v incident.Version, condition string, size int, each func(incident.Run) error) error {
	return a.eachPinnedRow(ctx, v, condition, size, func(r row) error { return each(r.Run) })
}

func (a *asker) eachPinnedRow(ctx context.Context, v incident.Version, condition string, size int, each func(row) error) error {
	if !SafeName(v.Deployment) {
		return ErrUnsafeName
	}
	q := pinnedTo(v)
	if !matchable(v.String()) {
		// Ask for v's neighbourhood, less the neighbours that can be named.
		w := newWalk(a, pinnedRuns.and(near(v)), nil)
		if err := w.run(ctx, nil); err != nil {
			return err
		}
		q, size = w.query(), max(size, smallPage)
	}
	return a.each(ctx, q.and(condition), size, func(r row) error {
		if got, _ := parseVersion(r.spelling); got != v || !r.mayBePinned() {
			return nil
		}
		return each(r)
	})
}

// PinnedVersions returns every version, other than those in skip, that has an
// open pinned run. With an error it returns those found so far.
func (c *Client) PinnedVersions(ctx context.Context, skip []incident.Version) ([]incident.Version, error) {
	return c.PinnedVersionsWith(ctx, skip, nil)
}

// Shortcut is told the versions of a page that was full of the runs of very
// few. It returns more versions to skip, each of which may save a page.
type Shortcut func(ctx context.Context, crowded []incident.Version) []incident.Version

// PinnedVersionsWith is PinnedVersions with a shortcut, which may be nil.
func (c *Client) PinnedVersionsWith(ctx context.Context, skip []incident.Version, shortcut Shortcut) ([]incident.Version, error) {
	w := newWalk(&asker{Client: c}, pinnedRuns, skip)
	var err error
	if w.byGaps, err = c.onSQL(ctx); err != nil {
		return nil, err
	}
	if err := w.run(ctx, shortcut); err != nil {
		return w.found, err
	}
	return w.found, c.checkMapping(ctx)
}

// walk finds the versions among the runs of a query. The server cannot group
// by version, so each page is asked for without the versions seen so far.
type walk struct {
	asker *asker
	base  query
	// byGaps is for SQL stores. Elasticsearch would read every run on either side of each bound.
	byGaps bool
	known  map[incident.Version]bool
	// spellings are left out of the next page; seen indexes them.
	spellings []string
	seen      map[string]bool
	found     []incident.Version
}

func newWalk(a *asker, base query, skip []incident.Version) *walk {
	w := &walk{asker: a, base: base, known: map[incident.Version]bool{}, seen: map[string]bool{}}
	w.skip(skip)
	return w
}

func (w *walk) skip(versions []incident.Version) {
	for _, v := range versions {
		if SafeName(v.Deployment) {
			w.known[v] = true
			w.leaveOut(v.String())
		}
	}
}

func (w *walk) leaveOut(spelling string) {
	if !w.seen[spelling] && matchable(spelling) {
		w.seen[spelling] = true
		w.spellings = append(w.spellings, spelling)
	}
}

func (w *walk) query() query {
	q := w.base.and(otherThan(w.spellings))
	if w.byGaps && len(w.spellings) > 0 {
		q.hint += " AND " + gaps(versionAttribute, w.spellings)
	}
	return q
}

func (w *walk) run(ctx context.Context, shortcut Shortcut) error {
	const smallPages, crowd = 3, 3
	size := smallPage
	list := func() *cursor[row] { return w.asker.list(ctx, w.query(), func() int { return size }) }
	for pages, n := list(), 1; ; n++ {
		rows, err := pages.next()
		if err != nil {
			return err
		}
		leftOut, found := len(w.spellings), len(w.found)
		if err := w.take(rows); err != nil || pages.done {
			return err
		}
		if fresh := w.found[found:]; shortcut != nil && len(fresh) > 0 && len(fresh) <= crowd {
			w.skip(shortcut(ctx, fresh))
		}
		// A cursor belongs to its query. It is the only way past the runs that cannot be left out.
		if len(w.spellings) > leftOut {
			pages = list()
		}
		if n == smallPages {
			size = maxPage
		}
	}
}

func (w *walk) take(rows []row) error {
	for _, r := range rows {
		if r.spelling == "" {
			return fmt.Errorf("ListWorkflowExecutions: the server left %s out of run %s", versionAttribute, r.RunID)
		}
		if !r.mayBePinned() {
			continue
		}
		w.leaveOut(r.spelling)
		if v, ok := parseVersion(r.spelling); ok && !w.known[v] {
			w.known[v] = true
			w.found = append(w.found, v)
		}
	}
	return nil
}
