package temporal

import (
	"fmt"
	"slices"
	"sync"

	"github.com/pinwatch/pinwatch/internal/reconcile"
)

// maxFailures ends the work on a server that fails call after call.
const maxFailures = 16

// Failures collects what went wrong in one pass. The zero value is ready, and safe for concurrent use.
type Failures struct {
	mu   sync.Mutex
	errs []error
}

// Add ignores nil.
func (f *Failures) Add(err error) {
	if err != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.errs = append(f.errs, err)
	}
}

func (f *Failures) all() []error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.errs
}

// None reports whether all has gone well so far.
func (f *Failures) None() bool { return len(f.all()) == 0 }

// Has reports whether any failure is of a kind.
func (f *Failures) Has(kind func(error) bool) bool { return slices.ContainsFunc(f.all(), kind) }

// Err returns the first failure with the number of the others, or nil.
func (f *Failures) Err() error {
	switch errs := f.all(); len(errs) {
	case 0:
		return nil
	case 1:
		return errs[0]
	default:
		return fmt.Errorf("%w; and %d more failed", errs[0], len(errs)-1)
	}
}

// Each calls do for the items, limit at a time. One failure does not stop the others, but many do.
func Each[T any](failures *Failures, items []T, limit int, do func(T) error) {
	reconcile.Each(items, limit, func(item T) {
		if len(failures.all()) < maxFailures {
			failures.Add(do(item))
		}
	})
}
