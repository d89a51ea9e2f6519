package ledger

import (
	"context"
	"encoding/json"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// ErrOvertaken says that the ledger holds something other than the owner's last write.
var ErrOvertaken = errors.New("the record was changed by someone else, and is read again")

// Owned is one record that a single task keeps up to date. It writes only over its own last write,
// so that a former leader cannot undo newer progress. It is not safe for concurrent use.
type Owned[T any] struct {
	table *Table[T]
	id    string
	// keepShared copies the fields that people write from the stored record. It may be nil.
	keepShared func(own *T, stored T)
	// stored is the record as the ledger holds it, or empty. unconfirmed is the last
	// write whose answer was an error: the ledger may hold that instead.
	stored, unconfirmed string
}

// Own returns the handle of a record that is not known to exist yet.
func (t *Table[T]) Own(id string, keepShared func(own *T, stored T)) Owned[T] {
	return Owned[T]{table: t, id: id, keepShared: keepShared}
}

// Exists reports whether the record has been stored or adopted.
func (o *Owned[T]) Exists() bool { return o.stored != "" }

// Adopt carries on from a record that was read.
func (o *Owned[T]) Adopt(record T) { o.stored, o.unconfirmed = o.encode(record), "" }

// Forget is for a record that someone has deleted. The next save creates it again.
func (o *Owned[T]) Forget() { o.stored, o.unconfirmed = "", "" }

// Holds reports whether the ledger is known to have the record as it is.
func (o *Owned[T]) Holds(record T) bool { return o.encode(record) == o.stored }

// Wrote reports whether a record that was read is the owner's own.
func (o *Owned[T]) Wrote(record T) bool {
	encoded := o.encode(record)
	return encoded == o.stored || encoded == o.unconfirmed
}

// Save stores the record. It fails with ErrOvertaken if another has written, and with ErrNotFound if another has deleted it.
func (o *Owned[T]) Save(ctx context.Context, record *T) (err error) {
	if !o.Exists() {
		err = o.table.add(ctx, o.id, *record)
	}
	if o.Exists() || apierrors.IsAlreadyExists(err) {
		// The resource version guards the time between this check and the write.
		err = o.table.Update(ctx, o.id, func(stored *T, exists bool) error {
			if !exists {
				return ErrNotFound
			}
			if !o.Wrote(*stored) {
				return ErrOvertaken
			}
			o.Adopt(*stored)
			if o.keepShared != nil {
				o.keepShared(record, *stored)
			}
			*stored = *record
			return nil
		})
	}
	switch {
	case err == nil:
		o.Adopt(*record)
	case !errors.Is(err, ErrOvertaken) && !errors.Is(err, ErrNotFound):
		o.unconfirmed = o.encode(*record)
	}
	return err
}

func (o *Owned[T]) encode(record T) string {
	if o.keepShared != nil {
		var none T
		o.keepShared(&record, none)
	}
	encoded, _ := json.Marshal(record) // Strings, numbers and times of this era.
	return string(encoded)
}
