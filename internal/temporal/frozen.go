package temporal

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// A version is a system workflow, which continues as new each time that the server checks its
// drainage. So an index that takes no writes goes on listing a run of it that has closed.
// By default that check comes every 3 minutes. A namespace with no draining version has no such witness: there
// a frozen index reads as clean until a routing changes, a deployment appears, or a described run closes.

// indexWrites compares what the index is known to have taken with what the server is known to have written. All times are the server's.
type indexWrites struct {
	mu sync.Mutex
	// taken is the latest time that the index has shown.
	taken time.Time
	// drainageChecked has the versions that were checked after that.
	drainageChecked map[incident.Version]time.Time
}

func (w *indexWrites) noteTaken(at time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if at.After(w.taken) {
		w.taken = at
		maps.DeleteFunc(w.drainageChecked, func(_ incident.Version, checked time.Time) bool { return !checked.After(at) })
	}
}

func (w *indexWrites) noteDrainageCheck(v incident.Version, at time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.drainageChecked == nil {
		w.drainageChecked = map[incident.Version]time.Time{}
	}
	if at.After(w.taken) {
		w.drainageChecked[v] = at
	}
}

func (w *indexWrites) forget(v incident.Version) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.drainageChecked, v)
}

// witness returns the version whose check the index has had longest to take, unless it has just shown a write.
func (w *indexWrites) witness() (v incident.Version, found bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for other, checked := range w.drainageChecked {
		if !found || checked.Before(w.drainageChecked[v]) {
			v, found = other, true
		}
	}
	return v, found && time.Since(w.taken) > maxLag
}

// checkWrites fails if the index has missed the drainage checks that descriptions have told of.
// It makes no call if a listing has shown that the index is newer than those.
func (c *Client) checkWrites(ctx context.Context) error {
	const maxWitnesses = 3
	for range maxWitnesses {
		v, found := c.writes.witness()
		if !found {
			return nil
		}
		ids := "WorkflowId IN " + list([]string{versionWorkflowPrefix + v.String(), versionWorkflowPrefix + v.Deployment + "." + v.BuildID})
		// Every store lists the open run first. On a sound index it is newer than the check.
		rows, _, err := (&asker{Client: c}).page(ctx, query{precise: ids + " AND " + anyDivision, plain: ids}, 1, nil)
		if err != nil {
			return err
		}
		if still, _ := c.writes.witness(); still == v && len(rows) > 0 && rows[0].closed.IsZero() {
			e, err := c.DescribeRun(ctx, rows[0].WorkflowID, rows[0].RunID)
			if err != nil && !IsDenied(err) { // A server may hide its own workflows.
				return err
			}
			if e != nil && !e.Open() {
				return c.CheckIndexSince(ctx, e.Closed)
			}
		}
		c.writes.forget(v)
	}
	return nil
}
