package main

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/pinwatch/pinwatch/internal/temporal"
)

// versionedNamespaces returns the server's other namespaces that have a deployment or a pinned run.
// With an error there may be more.
func versionedNamespaces(ctx context.Context, client *temporal.Client) (found []string, err error) {
	var failures temporal.Failures
	var mu sync.Mutex
	namespaces, err := client.Neighbours(ctx)
	failures.Add(err)
	temporal.Each(&failures, namespaces, suggestCalls, func(namespace string) error {
		neighbour := client.Neighbour(namespace)
		defer neighbour.Close()
		used, err := neighbour.UsesVersioning(ctx)
		if err != nil {
			return fmt.Errorf("namespace %s: %w", namespace, err)
		}
		mu.Lock()
		defer mu.Unlock()
		if used {
			found = append(found, namespace)
		}
		return nil
	})
	slices.Sort(found)
	return found, failures.Err()
}
