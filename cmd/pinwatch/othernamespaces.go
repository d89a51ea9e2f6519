package main

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

// namespacesAtOnce bounds the other namespaces that are asked at one time.
const namespacesAtOnce = 8

// versionedNamespaces returns the server's other namespaces that have a deployment or a pinned run.
// With an error there may be more.
func versionedNamespaces(ctx context.Context, client *temporal.Client) (found []string, err error) {
	var failures temporal.Failures
	var mu sync.Mutex
	namespaces, err := client.Neighbours(ctx)
	failures.Add(err)
	temporal.Each(&failures, namespaces, namespacesAtOnce, func(namespace string) error {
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

// suggestOtherNamespaces returns the flags for the deployments of other namespaces that have the name, and a near one.
func suggestOtherNamespaces(ctx context.Context, client *temporal.Client, typed string) (exact, near []string) {
	namespaces, _ := client.Neighbours(ctx)
	slices.Sort(namespaces)
	found := reconcile.Map(namespaces, namespacesAtOnce, func(namespace string) []string {
		neighbour := client.Neighbour(namespace)
		defer neighbour.Close()
		return nearestNames(typed, listedDeployments(ctx, neighbour))
	})
	for i, names := range found {
		if slices.Contains(names, typed) {
			exact = append(exact, text.Shell("-n", namespaces[i]))
		} else if len(names) > 0 {
			near = append(near, text.Shell("-n", namespaces[i], "--deployment-name", names[0]))
		}
	}
	return exact, near
}
