package lifeboat

import (
	"context"
	"strconv"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// sampleSize is how many runs an audit record names.
const sampleSize = 100

// publish stores the record, and shows its state in the metrics and the incident.
func (b *boat) publish(ctx context.Context) error {
	if !b.stored {
		return nil
	}
	err := b.save(ctx)
	if b.stale {
		return err
	}
	needed := (b.rec.Ending == "" || b.rec.Ending.byPerson()) && !b.runs.none
	b.fleet.show(ctx, b, incident.LifeboatReport{
		Lifeboat: b.rec.Status(), Target: b.rec.Target, Version: b.rec.Version(), IncidentID: b.rec.IncidentID, Unserved: needed && !b.pollers.served,
	})
	return err
}

// audit starts a record whose ID is the same each time that the same fact is told.
func (b *boat) audit(event incident.Event, fact ...string) incident.Audit {
	return incident.Audit{
		ID:   incident.Hash(append([]string{b.id, b.rec.Created.Format(time.RFC3339Nano), string(event)}, fact...)...),
		Time: time.Now().UTC(), Event: event, IncidentID: b.rec.IncidentID,
		Target: b.rec.Target, Version: b.rec.Version(), Object: new(b.rec.Object), Count: b.runs.count,
	}
}

// announce tells of a step that has been taken. A sink that fails gets the record later.
func (b *boat) announce(ctx context.Context, event incident.Event, fact ...string) {
	audit, status := b.audit(event, fact...), b.rec.Status()
	audit.Reason, audit.Detail = status.Reason, status.Detail
	switch {
	case event == incident.EventLifeboatOverdue && status.Reason != getsNewWork:
		audit.Reason, audit.Detail = "", "The version has had open pinned runs for longer than lifeboat.overdueAfter. Its lifeboat is not stopped."
	case event == incident.EventLifeboatRetired && b.lost.Reason != "" && len(b.rec.Objects) > 0:
		audit.Detail += " Nothing was removed, since " + b.lost.Detail + ". If it is still there: " + b.rec.RemovalCommand()
	}
	_ = b.fleet.o.Reporter.Record(ctx, audit)
}

// finding describes the version's pinned runs, as the teardown does.
func (b *boat) finding(ctx context.Context, client *temporal.Client, pinned temporal.Pinned, cause string) (incident.Finding, error) {
	f := incident.Finding{
		ID: b.rec.IncidentID, Kind: incident.AtRisk, Target: b.rec.Target, Version: b.rec.Version(), Object: new(b.rec.Object),
		Count: pinned.Count, UpperBound: pinned.UpperBound, Query: pinned.Query, Cause: cause,
	}
	if b.fleet.o.Registry.ClientToChange(b.rec.Site) == nil {
		f.Object = nil // The deployment may be another tenant's, whose workflow IDs must not reach this one's Events.
		return f, nil
	}
	err := client.ListPinned(ctx, f.Version, sampleSize, func(run incident.Run) error {
		f.Runs = append(f.Runs, run)
		return nil
	})
	return f, err
}

// raise opens the version's incident where no teardown has, or again.
func (b *boat) raise(ctx, callCtx context.Context, client *temporal.Client, pinned temporal.Pinned) error {
	reporter := b.fleet.o.Reporter
	cause := "The version's Deployments were removed."
	switch {
	case pinned.Count == 0, reporter.IsOpen(b.rec.IncidentID):
		b.unreported = false
		return nil
	case b.unreported:
	case !b.pollers.served && (b.rec.Failure.Reason != "" || b.rec.Ending.byPerson() || b.rec.Manual):
		cause = "The version's own workers are gone, and its lifeboat does not run."
	default:
		return nil
	}
	f, err := b.finding(callCtx, client, pinned, cause)
	if err == nil {
		b.unreported = false
		reporter.Raise(ctx, f)
	}
	return err
}

// tellStranded puts the runs on record that a force-delete is about to strand. It fails unless that is on stdout.
func (b *boat) tellStranded(ctx, callCtx context.Context, client *temporal.Client, pinned temporal.Pinned) error {
	if pinned.Count == 0 || pinned.Count == b.rec.Stranded {
		return nil
	}
	f, err := b.finding(callCtx, client, pinned, "The version's lifeboat was stopped, and pinwatch is force-deleting the version.")
	if err != nil {
		return err
	}
	f.ForceDelete, f.Owner = true, incident.OwnerPinwatch
	audit := b.audit(incident.EventStranded, strconv.FormatInt(f.Count, 10))
	audit.Owner, audit.UpperBound, audit.Query, audit.Runs, audit.Detail = f.Owner, f.UpperBound, f.Query, f.Runs, f.Cause
	err = b.fleet.o.Reporter.Record(ctx, audit)
	if b.fleet.o.Reporter.Raise(ctx, f); err == nil {
		b.rec.Stranded = f.Count
	}
	return err
}
