package detector

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/verdict"
)

// within reports whether v would go with the doomed version, or with an empty build ID the doomed deployment.
func within(doomed, v incident.Version) bool {
	return v.BuildID != "" && v.Deployment == doomed.Deployment && (doomed.BuildID == "" || v.BuildID == doomed.BuildID)
}

// doomedVersions returns the versions that would go.
func (c *check) doomedVersions(ctx context.Context) (map[incident.Version]*temporal.VersionInfo, error) {
	builds := c.deployment.BuildIDs
	if c.doomed.BuildID != "" {
		builds = []string{c.doomed.BuildID}
	}
	versions := map[incident.Version]*temporal.VersionInfo{}
	for _, build := range builds {
		v := incident.Version{Deployment: c.doomed.Deployment, BuildID: build}
		info, err := c.observer.Version(ctx, v)
		if err != nil {
			return nil, err
		} else if info != nil {
			versions[v] = info
		}
	}
	return versions, nil
}

// soleQueues returns those of the versions' queues whose new work no worker would take once they have gone.
func (c *check) soleQueues(ctx context.Context, versions map[incident.Version]*temporal.VersionInfo) (sole outage, err error) {
	queues := map[incident.Queue]bool{}
	for _, info := range versions {
		for _, q := range info.Queues {
			if q.Type != incident.NexusQueue { // No run of this namespace shows who calls one.
				queues[q] = true
			}
		}
	}
	var unserved []incident.Queue
	listedHeirs := map[incident.Queue]incident.Version{}
	for _, q := range slices.SortedFunc(maps.Keys(queues), temporal.CompareQueues) {
		queue, err := c.observer.Queue(ctx, q)
		if err != nil {
			return sole, fmt.Errorf("task queue %s: %w", q.Name, err)
		} else if !restsOn(queue, c.doomed) {
			continue
		}
		heir, info, err := c.heirOf(ctx, q)
		switch {
		case err != nil:
			return sole, err
		case info.Serverless(q.Type):
		case queue.Lists(heir):
			listedHeirs[q] = heir
		default:
			unserved = append(unserved, q)
		}
	}
	silent, err := c.client.AwaitPolls(ctx, listedHeirs)
	sole.queues = slices.SortedFunc(slices.Values(append(unserved, silent...)), temporal.CompareQueues)
	return sole, err
}

// heirOf returns who gets a queue's new work once a deletion has cleared the routing: a
// current version that stays, or else unversioned workers, which have no description.
func (c *check) heirOf(ctx context.Context, q incident.Queue) (incident.Version, *temporal.VersionInfo, error) {
	current := incident.Version{Deployment: c.deployment.Name, BuildID: c.deployment.Current}
	if current.BuildID == "" || within(c.doomed, current) {
		return incident.Version{}, nil, nil
	}
	info, err := c.observer.Version(ctx, current)
	if info == nil || !slices.Contains(info.Queues, q) {
		return incident.Version{}, nil, err
	}
	return current, info, nil
}

// restsOn reports whether a queue's new work goes to doomed, or has nowhere else to go: a version that was never promoted.
func restsOn(queue *temporal.QueueInfo, doomed incident.Version) bool {
	isDoomed := func(v incident.Version) bool { return within(doomed, v) }
	if slices.ContainsFunc(queue.Routes, isDoomed) {
		return true
	}
	othersPoll := slices.ContainsFunc(queue.Polls, func(p temporal.Poll) bool { return !isDoomed(p.Version) })
	return slices.Contains(queue.Routes, incident.Version{}) && len(queue.Polls) > 0 && !othersPoll
}

// dependsOn reports whether a run that is not pinned to doomed follows the routing of one of the
// queues: for its workflow tasks, or for an activity that is pending.
func (s *scan) dependsOn(ctx context.Context, e *temporal.Execution, doomed incident.Version, queues []incident.Queue) (bool, error) {
	if e == nil || !e.Open() || within(doomed, verdict.PinOf(e)) {
		return false, nil
	}
	pinned := verdict.PinOf(e)
	v, err := s.observer.Judge(ctx, e, queues)
	return slices.ContainsFunc(v.Routes, func(r verdict.Route) bool { return pinned.BuildID == "" || r.Version != pinned }), err
}
