package reconcile

import (
	"context"
	"sync"
	"sync/atomic"
)

// Map calls f for every item, limit at a time, and returns the results in order. It starts the items in order too.
func Map[In, Out any](items []In, limit int, f func(In) Out) []Out {
	results := make([]Out, len(items))
	slots := make(chan struct{}, limit)
	var running sync.WaitGroup
	for i, item := range items {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			results[i] = f(item)
		})
	}
	running.Wait()
	return results
}

// Each is Map for work that has no result.
func Each[T any](items []T, limit int, do func(T)) {
	Map(items, limit, func(item T) struct{} {
		do(item)
		return struct{}{}
	})
}

// TryMap is Map for work that can fail. The first error, which it returns, cancels the calls
// that are under way and leaves the other items with a zero result.
func TryMap[In, Out any](ctx context.Context, items []In, limit int, f func(context.Context, In) (Out, error)) ([]Out, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var first atomic.Pointer[error]
	results := Map(items, limit, func(item In) (result Out) {
		if first.Load() != nil {
			return result
		}
		result, err := f(ctx, item)
		if err != nil {
			first.CompareAndSwap(nil, &err)
			cancel()
		}
		return result
	})
	if err := first.Load(); err != nil {
		return results, *err
	}
	return results, nil
}
