package lifeboat

import (
	"context"
	"errors"
	"time"

	"github.com/pinwatch/pinwatch/internal/ledger"
)

// ledgerState is how a boat's record stands to the ledger's.
type ledgerState struct {
	entry ledger.Owned[Record]
	// loaded says that the ledger has been asked, and changesSeen how many changes the fleet had seen by then.
	loaded      bool
	changesSeen int
	// stale says that another has written, so that nothing may be done before the next load.
	stale bool
}

// load takes in a person's order, and all else that another has written.
func (b *boat) load(ctx context.Context) error {
	seen, recorded := b.fleet.recordedOf(b.group.key)[b.id]
	changed := seen.changes != b.changesSeen || recorded != b.entry.Exists()
	if b.loaded && !b.stale && !changed {
		return nil
	}
	stored, err := b.fleet.records.Get(ctx, b.id)
	switch {
	case errors.Is(err, ledger.ErrNotFound):
		if b.entry.Exists() {
			b.log().Warn("the lifeboat's ledger record was deleted, so its objects are left as they are", "command", b.rec.RemovalCommand())
			b.wanted, b.rec.ReinstallUntil = false, time.Time{}
		}
		b.entry.Forget()
	case err != nil:
		b.stale = true
		return err
	case b.entry.Wrote(stored):
		b.rec.Order, b.rec.Sequence = stored.Order, stored.Sequence
		b.entry.Adopt(stored)
	default:
		b.rec, b.pollers = stored, pollerState{polled: stored.Polling, served: stored.Polling}
		b.entry.Adopt(stored)
		if !stored.Polling {
			b.pollers.distrust() // For all that is known, the old workers have only just gone.
		}
	}
	b.loaded, b.stale, b.changesSeen = true, false, seen.changes
	return nil
}

// save writes the record if it is in the ledger, and has changed.
func (b *boat) save(ctx context.Context) error {
	if !b.entry.Exists() || b.entry.Holds(b.rec) {
		return nil
	}
	return b.write(ctx)
}

func (b *boat) write(ctx context.Context) error {
	next := b.rec
	next.Sequence++
	err := b.entry.Save(ctx, &next)
	b.stale = errors.Is(err, ledger.ErrOvertaken) || errors.Is(err, ledger.ErrNotFound)
	if err == nil {
		b.rec = next
	}
	return err
}

func (b *boat) erase(ctx context.Context) error {
	if !b.entry.Exists() {
		return nil
	}
	if err := b.publish(ctx); err != nil {
		return err
	}
	return b.fleet.records.Delete(ctx, b.id)
}

// Steer stores a person's order for the lifeboat of an incident, and returns its record. The leader learns of it through the ledger.
func Steer(ctx context.Context, table *ledger.Table[Record], id string, action Action, author string) (result Record, err error) {
	records, _, err := table.List(ctx)
	if err != nil {
		return result, err
	}
	for _, r := range records {
		if r.IncidentID == id || r.ID == id {
			result = r
		}
	}
	unknown := errors.New("incident " + id + " has no lifeboat; check the ID with pinwatch lifeboat list, and --state-namespace")
	if result.ID == "" {
		return result, unknown
	}
	err = table.Update(ctx, result.ID, func(stored *Record, exists bool) error {
		if !exists {
			return unknown
		} else if stored.Ending != "" && !stored.Ending.byPerson() {
			return errors.New("the lifeboat of incident " + id + " has retired, since it is no longer needed")
		}
		stored.Order = Order{Number: stored.Order.Number + 1, Action: action, Author: author, Time: time.Now().UTC()}
		result = *stored
		return nil
	})
	return result, err
}
