package reconcile

import (
	"context"
	"sync"
)

// All runs loops side by side, and returns once each has returned.
func All(ctx context.Context, loops ...func(context.Context)) {
	var running sync.WaitGroup
	for _, loop := range loops {
		running.Go(func() { loop(ctx) })
	}
	running.Wait()
}
