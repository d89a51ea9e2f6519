package inventory

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
)

// namedVersions bounds the versions that a warning's cause names.
const namedVersions = 5

// Warnings returns a finding for the namespace, each deployment and each version that is near a limit, or at it.
func (i Inventory) Warnings(limits incident.Limits) (findings []incident.Finding) {
	warn := func(f incident.Finding, reached bool) {
		f.Kind, f.Target = incident.LimitNear, i.Target
		if reached {
			f.Kind = incident.LimitReached
		}
		f.ID = incident.ID(f.Kind, i.NamespaceID, f.Version)
		f.Runs = append([]incident.Run{}, f.Runs...)
		findings = append(findings, f)
	}
	if u, near := usage(incident.DeploymentLimit, i.AllDeployments, limits.Deployments, incident.DefaultLimits.Deployments); near {
		warn(incident.Finding{Limit: u, Cause: fmt.Sprintf("The namespace has %s. At %d, the workers of a new one start and never register.",
			text.Count(u.Used, "worker deployment"), u.Limit)}, u.Used >= u.Limit)
	}
	for _, d := range i.Deployments {
		if f, reached := i.versionsWarning(d, limits); f.Cause != "" {
			warn(f, reached)
		}
	}
	for _, q := range i.QueueCounts {
		if u, near := usage(incident.QueueLimit, q.Queues, limits.Queues, incident.DefaultLimits.Queues); near {
			warn(incident.Finding{Version: q.Version, Limit: u, Cause: fmt.Sprintf("The version has %s. At %d, Temporal refuses any other, whose work then waits.",
				text.Count(u.Used, "task queue"), u.Limit)}, u.Used >= u.Limit)
		}
	}
	return findings
}

// usage is not near a limit of the server's that was left at its default and has been passed: the server's own must be higher.
func usage(name incident.LimitName, used, limit, byDefault int) (u incident.Usage, near bool) {
	u = incident.Usage{Name: name, Used: used, Limit: limit}
	return u, u.IsNear() && (used <= limit || limit != byDefault)
}

// versionsWarning is about the nearer of a deployment's two limits. It has no cause if neither is near.
func (i Inventory) versionsWarning(d Deployment, limits incident.Limits) (f incident.Finding, reached bool) {
	f.Deployment = d.Name
	controller := incident.Usage{Name: incident.ControllerLimit, Used: d.Undrained, Limit: limits.Controller}
	server, serverIsNear := usage(incident.VersionLimit, d.Versions, limits.Versions, incident.DefaultLimits.Versions)
	// The server makes room by deleting a version that has drained.
	serverIsFull := serverIsNear && d.Undrained >= server.Limit
	switch {
	case controller.IsNear() && !serverIsFull:
		f.Limit, reached = controller, controller.Used >= controller.Limit
		f.Cause = fmt.Sprintf("The deployment has %s not yet drained. At %d, the worker controller stops deploying new builds.", text.Count(controller.Used, "version"), controller.Limit)
	case serverIsNear:
		f.Limit, reached = server, serverIsFull
		f.Cause = fmt.Sprintf("The deployment has %s, %d of them drained. At %d, Temporal takes a new build only if it can delete an old one that has no workers.",
			text.Count(server.Used, "version"), d.Versions-d.Undrained, server.Limit)
	default:
		return f, false
	}

	// The versions with the fewest runs are the easiest to free.
	held := slices.DeleteFunc(slices.Clone(i.Versions), func(v Version) bool {
		return v.Deployment != d.Name || !v.Held() || v.Status == Current || v.Status == Ramping || v.Status == Deleted
	})
	slices.SortStableFunc(held, func(a, b Version) int { return cmp.Or(cmp.Compare(*a.Pinned, *b.Pinned), a.Created.Compare(b.Created)) })
	var names []string
	for _, v := range held {
		f.Count += *v.Pinned
		names = append(names, fmt.Sprintf("%s (%s)", v.BuildID, text.Count(*v.Pinned, "run")))
		if v.oldest.RunID != "" {
			v.oldest.BuildID = v.BuildID
			f.Runs = append(f.Runs, v.oldest)
		}
	}
	if len(held) > 0 {
		f.Cause += fmt.Sprintf(" Pinned runs hold %s open: %s.", text.Count(len(held), "old version"), text.FirstOf(names, namedVersions))
	}
	return f, reached
}
