// Package reconcile runs keyed work: an event or a tick wakes a key, and one function brings that key up to date.
package reconcile

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
)

// Func does one pass over a key, and returns when to come back. The zero time means only when the key is woken.
type Func[K comparable] func(ctx context.Context, key K) (next time.Time)

// Runner calls a Func for each key that is due. Passes over one key never overlap, and each key has a
// goroutine to itself while its pass lasts, so a key that hangs delays no other.
type Runner[K comparable] struct {
	reconcile Func[K]
	queue     workqueue.TypedDelayingInterface[K]

	mu sync.Mutex
	// due holds the next pass of each key. The queue cannot take back a delay that an earlier pass made needless.
	due map[K]time.Time
	// interrupts ends the part of a key's pass that yields to the next.
	interrupts map[K]context.CancelFunc
}

// New returns a runner that must be run. Keys may be woken before that.
func New[K comparable](reconcile Func[K]) *Runner[K] {
	return &Runner[K]{reconcile: reconcile, queue: workqueue.NewTypedDelayingQueue[K](), due: map[K]time.Time{}, interrupts: map[K]context.CancelFunc{}}
}

// Wake asks for a pass now, or right after the one that is under way. It does not block.
func (r *Runner[K]) Wake(key K) { r.WakeAt(key, time.Now()) }

// WakeAt asks for a pass no later than t. The zero time asks for none.
func (r *Runner[K]) WakeAt(key K, t time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if due, scheduled := r.due[key]; t.IsZero() || (scheduled && !due.After(t)) {
		return
	}
	r.due[key] = t
	r.queue.AddAfter(key, time.Until(t))
	if interrupt := r.interrupts[key]; interrupt != nil && !t.After(time.Now()) {
		interrupt()
	}
}

// UntilWoken returns a context for the part of a pass that can wait. It ends as soon as the key is woken again.
func (r *Runner[K]) UntilWoken(ctx context.Context, key K) (context.Context, context.CancelFunc) {
	ctx, interrupt := context.WithCancel(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.interrupts[key] = interrupt
	if due, scheduled := r.due[key]; scheduled && !due.After(time.Now()) {
		interrupt()
	}
	return ctx, func() {
		interrupt()
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.interrupts, key)
	}
}

// Run works until ctx ends, and returns once every pass has.
func (r *Runner[K]) Run(ctx context.Context) {
	context.AfterFunc(ctx, r.queue.ShutDown)
	var passes sync.WaitGroup
	defer passes.Wait()
	for {
		key, stopped := r.queue.Get()
		if stopped || ctx.Err() != nil {
			return
		}
		if !r.takeIfDue(key) {
			r.queue.Done(key)
			continue
		}
		passes.Go(func() {
			defer r.queue.Done(key)
			r.WakeAt(key, r.reconcile(ctx, key))
		})
	}
}

func (r *Runner[K]) takeIfDue(key K) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	due, scheduled := r.due[key]
	if !scheduled {
		return false
	}
	if early := time.Until(due); early > 0 {
		r.queue.AddAfter(key, early)
		return false
	}
	delete(r.due, key)
	return true
}

// Earliest returns the first of some times to come back. Zero times do not count.
func Earliest(times ...time.Time) (earliest time.Time) {
	for _, t := range times {
		if !t.IsZero() && (earliest.IsZero() || t.Before(earliest)) {
			earliest = t
		}
	}
	return earliest
}
