package detector

import (
	"sync"
	"time"
)

// sharedReading shares one call of read among the passes that start together, which may be thousands.
type sharedReading[T any] struct {
	read func() T

	mu     sync.Mutex
	readAt time.Time
	value  T
}

// since returns the value as it was at some moment after t, and at most a second ago. It must not be changed.
func (r *sharedReading[T]) since(t time.Time) T {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.readAt.After(t) || time.Since(r.readAt) > time.Second {
		r.readAt = time.Now()
		r.value = r.read()
	}
	return r.value
}
