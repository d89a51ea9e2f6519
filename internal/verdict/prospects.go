package verdict

import (
	"cmp"
	"context"
	"slices"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// These bound the calls that one finding's advice costs.
const (
	maxQueues       = 8
	maxFormerBuilds = 3
)

// Complete adds to a finding where its runs could go, which its advice depends on.
// What cannot be read is left out, and with it the command that would need it.
func (o *Observer) Complete(ctx context.Context, f *incident.Finding) {
	var d *temporal.Deployment
	if temporal.SafeName(f.Deployment) {
		d, _ = o.Deployment(ctx, f.Deployment)
	}
	if d == nil {
		d = &temporal.Deployment{}
	}
	if d.Current != f.BuildID {
		f.CurrentBuildID = d.Current
	}
	f.Manager, f.Versions, f.Ramping = d.Manager, len(d.BuildIDs), d.Ramping && d.RampingBuildID == f.BuildID
	if d.RampingBuildID != f.BuildID {
		f.RampingBuildID = d.RampingBuildID
	}
	if f.Kind.Pinned() {
		f.RolloutGates = f.GatesAmong(f.Runs)
	}

	queues := queuesToServe(f)
	routes := map[incident.Queue][]incident.Version{}
	for _, q := range queues {
		info, err := o.Queue(ctx, q)
		if err != nil {
			return
		}
		routes[q] = info.Routes
		if f.Kind == incident.DeadRouting && f.BuildID == "" {
			o.findRefusedBuild(ctx, f, q, info)
		}
	}
	if len(queues) == 0 {
		return
	}
	polls := func(v incident.Version) bool {
		return !slices.ContainsFunc(queues, func(q incident.Queue) bool { return !o.polls(ctx, q, v) })
	}
	o.findLiveBuild(ctx, f, d, polls)
	f.UnversionedWorkers = polls(incident.Version{})
	f.NewWorkServed = !slices.ContainsFunc(queues, func(q incident.Queue) bool {
		return slices.ContainsFunc(routes[q], func(v incident.Version) bool { return (v == f.Version && v.BuildID != "") || !o.polls(ctx, q, v) })
	})
	if f.Kind == incident.AtRisk && polls(f.Version) {
		f.Workers = incident.WorkersPolling
	}
}

// findRefusedBuild looks for workers that poll a queue which their version does not have.
func (o *Observer) findRefusedBuild(ctx context.Context, f *incident.Finding, q incident.Queue, queue *temporal.QueueInfo) {
	for _, v := range queue.ListedVersions() {
		if v.Deployment != f.Deployment {
			continue
		}
		if info, _ := o.Version(ctx, v); info != nil && len(info.Queues) > 0 && !slices.Contains(info.QueueNames(), q.Name) {
			f.RefusedBuildID, f.RefusedAtQueues = v.BuildID, len(info.QueueNames())
		}
	}
}

// findLiveBuild takes the first build that polls and either gets new work, or has never had any.
func (o *Observer) findLiveBuild(ctx context.Context, f *incident.Finding, d *temporal.Deployment, polls func(incident.Version) bool) {
	former := 0
	for _, build := range slices.Concat([]string{d.Current, d.RampingBuildID}, newerThan(f.BuildID, d)) {
		v := incident.Version{Deployment: f.Deployment, BuildID: build}
		if build == "" || build == f.BuildID || !polls(v) {
			continue
		}
		if build == d.Current || build == d.RampingBuildID || o.isUnused(ctx, v) {
			f.LiveBuildID = build
			return
		}
		f.FormerBuildID = cmp.Or(f.FormerBuildID, build)
		former++
		if former == maxFormerBuilds {
			return
		}
	}
}

// isUnused reports whether a version is known never to have had work. Its status alone does not
// show that: a deleted version that a lifeboat's workers register again looks new.
func (o *Observer) isUnused(ctx context.Context, v incident.Version) bool {
	info, _ := o.Version(ctx, v)
	if info == nil || info.Draining || info.Drained {
		return false
	}
	used, err := o.used.get(v, func() (bool, error) { return o.client.MayHaveHadRuns(ctx, v) })
	return err == nil && !used
}

// newerThan leaves out the builds that are on their way out, and whose code is older than the runs' histories.
func newerThan(build string, d *temporal.Deployment) []string {
	if i := slices.Index(d.BuildIDs, build); i >= 0 {
		return d.BuildIDs[:i]
	} else if d.Current != "" {
		return nil // Its age is not known, and the current version is the safer guess.
	}
	return d.BuildIDs
}

// queuesToServe returns the queues that other workers would have to poll.
func queuesToServe(f *incident.Finding) []incident.Queue {
	queues := slices.Clone(f.Queues)
	for _, run := range f.Runs {
		if q := (incident.Queue{Name: run.TaskQueue, Type: incident.WorkflowQueue}); f.Kind != incident.DeadRouting && !slices.Contains(queues, q) {
			queues = append(queues, q)
		}
	}
	return queues[:min(len(queues), maxQueues)]
}
