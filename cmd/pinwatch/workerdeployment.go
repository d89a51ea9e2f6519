package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/twds"
)

// readWorkerDeployment reads the TWD at NAMESPACE/NAME, with its connection.
func readWorkerDeployment(ctx context.Context, cluster *kube.Cluster, path string) (*source, error) {
	namespace, name, _ := strings.Cut(path, "/")
	if namespace == "" || name == "" {
		return nil, fmt.Errorf("--worker-deployment takes NAMESPACE/NAME, and was given %q. To list them: kubectl get workerdeployments --all-namespaces", path)
	}
	// A migration leaves both kinds for a while, and the newer one is the one in use.
	twd, err := cluster.GetTWD(ctx, kube.NewTWD, namespace, name)
	if twd == nil && err == nil {
		twd, err = cluster.GetTWD(ctx, kube.OldTWD, namespace, name)
	}
	const instead = "--address, --namespace and your own credentials"
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w\nWithout that right, give %s", err, instead)
	case twd == nil:
		return nil, fmt.Errorf("there is no %s or %s %s: check the name and --context. If it was deleted, name its incident, or give %s", kube.NewTWD, kube.OldTWD, path, instead)
	}
	found := &source{id: path, name: string(twd.Kind) + " " + path, cluster: cluster}
	var connection *kube.Connection
	if twd.Malformed == "" {
		if connection, err = cluster.GetConnection(ctx, twd.Connection); err != nil {
			return nil, fmt.Errorf("%w\nWithout that right, give %s", err, instead)
		}
	}
	if problem := twds.ProblemOf(twd, connection); problem != nil {
		return nil, fmt.Errorf("%s: %s: %s. Or give %s", found.name, problem.Cause, problem.Fix, instead)
	}
	found.endpoint = targets.EndpointOf(twd, connection)
	found.Target, found.Version = found.endpoint.Target, incident.Version{Deployment: twd.Deployment()}
	return found, nil
}
