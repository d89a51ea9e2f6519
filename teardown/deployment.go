package teardown

import (
	"context"
	"fmt"
	"slices"

	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// client returns the client for this teardown's deployment.
func (j *job) client() *temporal.Client {
	if c := j.e.o.Registry.ClientToChange(j.rec.DeploymentRef); c != nil {
		return c
	}
	return j.e.o.Registry.Client(j.rec.Endpoint)
}

// observeTemporal gathers the facts that Temporal has.
func (j *job) observeTemporal(ctx context.Context) {
	j.seen.Temporal = deletion.Temporal{Polled: j.seen.Temporal.Polled, Kept: j.seen.Temporal.Kept}
	f, t := j.facts(), &j.seen.Temporal
	if !f.NeedsTemporal() || !j.rec.Known() {
		return
	}
	callCtx, cancel := j.bounded(ctx)
	defer cancel()
	d, err := j.client().DescribeDeployment(callCtx, j.deployment)
	if d != nil && f.NeedsPollers() {
		t.Polled, err = j.anyPollers(callCtx, d)
	}
	if err != nil && !postponed(callCtx, err) {
		j.fail(err)
		if j.takingOver() && (temporal.IsUnusable(err) || temporal.IsDenied(err)) {
			j.denyTakeover(err) // Nobody would clean up.
		} else if f.Acting() && (!f.Checked || j.takingOver()) {
			j.fail(j.reportFailure(ctx, callCtx, j.rec.DeploymentRef, "", "", err))
		}
	}
	if t.Known = err == nil; t.Known {
		j.described = d
	}
	if !t.Known || d == nil {
		return
	}
	t.Exists, t.HasVersions, t.HasCurrent, t.Ramping, t.RoutingChanged = true, len(d.BuildIDs) > 0, d.Current != "", d.Ramping, d.RoutingChanged
	// A teardown that has only spare lifeboats left waits for them, and so ends as completed.
	hasRuns := slices.ContainsFunc(d.BuildIDs, func(build string) bool { return !j.lifeboats.IsSpare(j.rec.DeploymentRef, build) })
	t.AllSheltered = hasRuns && !slices.ContainsFunc(d.BuildIDs, func(build string) bool { return !j.hasLifeboat(build) })
	t.AllKept = hasRuns && !slices.ContainsFunc(d.BuildIDs, func(build string) bool { return !j.hasLifeboat(build) && !j.keptForActivities(build) })
	formerRamp := d.RampingBuildID != "" && d.RampingBuildID == j.rec.FormerRamping
	t.OnlyFormerRouting = (!t.HasCurrent || d.Current == j.rec.FormerCurrent) && (!t.Ramping || formerRamp)
	if d.Manager == temporal.Identity {
		t.Manager = deletion.Pinwatch
	} else if d.Manager != "" {
		t.Manager = deletion.SomeoneElse
	}
}

func (j *job) anyPollers(ctx context.Context, d *temporal.Deployment) (bool, error) {
	client := j.client()
	for _, build := range slices.DeleteFunc(slices.Clone(d.BuildIDs), j.hasLifeboat) {
		info, err := client.DescribeVersion(ctx, j.version(build))
		polled := false
		if info != nil {
			polled, err = client.HasPollers(ctx, j.version(build), info.Queues)
		}
		if err != nil {
			return false, fmt.Errorf("look for pollers: %w", err)
		}
		if polled {
			return true, nil
		}
	}
	return false, nil
}
