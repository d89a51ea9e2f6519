package doctor

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/revive"
	"github.com/pinwatch/pinwatch/internal/targets"
)

// revived says of each revived Deployment whether it is still needed.
func (d Doctor) revived(ctx context.Context, found discovered, registry *targets.Registry) (checks []Check) {
	if !found.listed {
		return nil
	}
	var all []revive.Revived
	for _, namespace := range kube.Scope(d.Config.Kubernetes.Namespaces) {
		listed, err := revive.ListRevived(ctx, d.Cluster, namespace)
		// If the configuration needs that right, its lack is reported already.
		if err != nil && !apierrors.IsForbidden(err) {
			checks = append(checks, Check{areaRevived, "Deployments", Warning, err.Error(), "check the API server, then run doctor again"})
		}
		all = append(all, listed...)
	}
	var endpoints []incident.Endpoint
	for _, twd := range found.twds {
		endpoints = append(endpoints, twd.ref.Endpoint)
	}
	endpoints = append(endpoints, found.remembered...)
	return append(checks, reconcile.Map(all, checksAtOnce, func(r revive.Revived) Check { return checkRevived(ctx, r, endpoints, registry) })...)
}

func checkRevived(ctx context.Context, r revive.Revived, endpoints []incident.Endpoint, registry *targets.Registry) Check {
	subject := "Deployment " + r.Namespace + "/" + r.Name
	unknown := func(why string) Check {
		return Check{areaRevived, subject, Warning, "may still be needed: " + why, "keep it until pinwatch check passes for " + r.String() + ", and that gets no new work"}
	}
	i := slices.IndexFunc(endpoints, func(e incident.Endpoint) bool { return e.K8sNamespace == r.Namespace && r.Polls(e.Target) })
	if i < 0 {
		return unknown("no known Connection has the address and namespace that its pods are given")
	}
	switch reason, err := r.NeededFor(ctx, registry.Client(endpoints[i])); {
	case err != nil:
		return unknown(err.Error())
	case reason != "":
		return Check{Area: areaRevived, Subject: subject, Status: OK, Detail: "is still needed: " + reason}
	}
	return Check{areaRevived, subject, Warning, r.Unneeded(), r.Removal}
}
