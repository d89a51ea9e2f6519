package teardown

import (
	"context"
	"errors"
	"time"

	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/ledger"
)

// missingWait is how long a record must stay missing before the job acts on that. Another
// leader may have closed it, and a replica that was frozen needs a moment to find that out.
const missingWait = time.Second

var errUnread = errors.New("the teardown's record could not be read")

// ledgerState is what a job knows of its record in the ledger.
type ledgerState struct {
	// resumed says that the job came from the ledger, and loaded that the ledger
	// holds nothing about it that the job lacks.
	resumed, loaded bool
	// unreadable says that the ledger's record was corrupt, or of a newer format.
	unreadable bool
	entry      ledger.Owned[deletion.Record]
	// intentStored says that the ledger's copy has Begun.
	intentStored bool
	// missingSince is set while the record should be there and is not.
	missingSince time.Time
}

// load adopts the ledger's record, if there may be one. It reports true if the
// job came from a record that has since been closed.
func (j *job) load(ctx context.Context) (closed bool) {
	if j.loaded {
		return false
	}
	stored, err := j.e.records.Get(ctx, j.uid)
	switch {
	case errors.Is(err, ledger.ErrNotFound):
		j.loaded, j.seen.RecordDeleted = true, j.unreadable && j.stuck.reported
		return j.resumed && !j.seen.RecordDeleted
	case err != nil:
		j.unreadable = j.unreadable || ledger.IsUnreadable(err)
		j.fail(err)
	default:
		j.loaded, j.unreadable = true, false
		for _, id := range j.adopt(stored) {
			j.e.holdIncident(j, id)
		}
	}
	return false
}

// adopt carries on from a stored record, and returns the incidents that it keeps open.
func (j *job) adopt(stored deletion.Record) []string {
	j.rec, j.intentStored = stored, stored.Begun
	j.entry.Adopt(stored)
	j.stuck.mayBeOpen = true
	j.recountLater()
	if j.last == nil && stored.ReleasedAt.IsZero() {
		j.presence = deletion.Held // Until the cluster says otherwise.
	}
	if stored.Completed {
		return nil
	}
	return incidentIDs(stored.Reports)
}

// save writes the record if it has changed.
func (j *job) save(ctx context.Context) error {
	switch {
	case j.entry.Holds(j.rec), j.rec.Skip == deletion.Abandoned:
		return nil
	case !j.loaded:
		return errUnread
	}
	err := j.entry.Save(ctx, &j.rec)
	switch {
	case err == nil:
		j.intentStored = j.rec.Begun
	case errors.Is(err, ledger.ErrOvertaken):
		j.loaded = false
	case errors.Is(err, ledger.ErrNotFound):
		j.intentStored = false
		return errPostponed // checkRecord decides what that means.
	}
	return err
}

// checkRecord notices a record that was deleted. After TeardownStuck that is how
// a person gives the teardown up; before, it is an accident, and the record is written again.
func (j *job) checkRecord(ctx context.Context) {
	if !j.entry.Exists() || !j.loaded || j.rec.Skip == deletion.Abandoned {
		return
	}
	record, err := j.e.records.Get(ctx, j.uid)
	switch {
	case err == nil:
		j.missingSince, j.loaded, j.intentStored = time.Time{}, j.entry.Wrote(record), record.Begun
	case !errors.Is(err, ledger.ErrNotFound):
		j.fail(err)
	case j.missingSince.IsZero():
		j.missingSince, j.intentStored = time.Now(), false
		j.wakeBy(j.missingSince.Add(missingWait))
	case time.Since(j.missingSince) < missingWait:
		j.wakeBy(j.missingSince.Add(missingWait))
	case j.stuck.reported && !j.onlyWatches():
		j.seen.RecordDeleted = true
	default:
		j.log().Warn("the record of an open teardown was deleted; writing it again")
		j.entry.Forget()
		j.missingSince = time.Time{}
	}
}

// onlyWatches reports that the job has no trouble of its own, and waits for someone else's
// deletion. There is nothing to give up then, and its runs are yet to be stranded.
func (j *job) onlyWatches() bool { return j.rec.Skip.Audited() && j.twd != nil && j.problem == nil }

// closeRecord removes the TWD's own record first, since that one alone would pass for a new deletion.
func (j *job) closeRecord(ctx context.Context) error {
	if !j.loaded {
		return errUnread
	}
	if j.lifeboats.HasUnrecorded() && j.rec.Skip != deletion.Abandoned {
		return errPostponed // After a restart, only this record would lead to the lifeboat.
	}
	if j.presence == deletion.Gone {
		j.unstick(ctx) // Otherwise that waits for the TWD to go.
	}
	if err := j.e.subjects.Delete(ctx, j.uid); err != nil && !ledger.IsUnreadable(err) {
		return err
	}
	return j.e.records.Delete(ctx, j.uid)
}

func incidentIDs(reports []deletion.Report) []string {
	var ids []string
	for _, r := range reports {
		if r.IncidentID != "" {
			ids = append(ids, r.IncidentID)
		}
	}
	return ids
}
