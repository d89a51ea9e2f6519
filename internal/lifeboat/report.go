package lifeboat

import (
	"context"
	"strconv"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/pinned"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// publish stores the record, and shows its state in the metrics and the incident.
func (b *boat) publish(ctx context.Context) error {
	if !b.entry.Exists() {
		return nil
	}
	err := b.save(ctx)
	if b.stale {
		return err
	}
	needed := (b.rec.Ending == "" || b.rec.Ending.byPerson()) && !b.runs.none
	b.fleet.show(ctx, b.id, incident.LifeboatReport{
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

// announce tells of a step that has been taken. It does so even if the pass is cut short, since the step is not taken again.
// A sink that fails gets the record later.
func (b *boat) announce(ctx context.Context, event incident.Event, fact ...string) {
	audit, status := b.audit(event, fact...), b.rec.Status()
	audit.Reason, audit.Detail = status.Reason, status.Detail
	switch {
	case event == incident.EventLifeboatOverdue && status.Reason != incident.LifeboatGetsNewWork:
		audit.Reason, audit.Detail = "", "The version has had open pinned runs for longer than lifeboat.overdueAfter. Its lifeboat is not stopped."
	case event == incident.EventLifeboatRetired && b.lost.Reason != "" && len(b.rec.Objects) > 0:
		audit.Detail += " Nothing was removed, since " + b.lost.Detail + ". If it is still there: " + b.rec.RemovalCommand()
	}
	_ = b.fleet.o.Reporter.Record(context.WithoutCancel(ctx), audit)
}

// gatherEvidence adds a sample of the version's runs to a count.
func (b *boat) gatherEvidence(ctx context.Context, client *temporal.Client, counted temporal.Pinned) (pinned.Evidence, error) {
	foreign := b.fleet.o.Registry.ClientToChange(b.rec.DeploymentRef) == nil
	return pinned.Gather(ctx, client, b.rec.Version(), counted, foreign)
}

// raise opens the version's incident where no teardown has, or again.
func (b *boat) raise(ctx, callCtx context.Context, client *temporal.Client, counted temporal.Pinned) error {
	reporter := b.fleet.o.Reporter
	cause := "The version's Deployments were removed."
	switch {
	case counted.Count > 0 && b.ownerDeleted:
		cause = "The version's own TWD was deleted, and the one that has the deployment now does not run this build."
	case counted.Count == 0, reporter.IsOpen(b.rec.IncidentID):
		b.unreported = false
		return nil
	case b.unreported:
	case !b.pollers.served && (b.rec.Failure.Reason != "" || b.rec.Ending.byPerson() || b.rec.Manual):
		cause = "The version's own workers are gone, and its lifeboat does not run."
	default:
		return nil
	}
	evidence, err := b.gatherEvidence(callCtx, client, counted)
	if err != nil {
		return err
	}
	audit := b.audit(incident.EventAtRisk)
	audit.Detail = cause
	audit, finding := evidence.Report(audit)
	if b.ownerDeleted {
		_ = reporter.Record(ctx, audit) // Nothing is deleted on its word.
	}
	reporter.Raise(ctx, finding)
	b.unreported, b.ownerDeleted = false, false
	return nil
}

// tellStranded puts the runs on record that a force-delete is about to strand. It fails unless that is on stdout.
func (b *boat) tellStranded(ctx, callCtx context.Context, client *temporal.Client, counted temporal.Pinned) error {
	if counted.Count == 0 || counted.Count == b.rec.Stranded {
		return nil
	}
	evidence, err := b.gatherEvidence(callCtx, client, counted)
	if err != nil {
		return err
	}
	audit := b.audit(incident.EventStranded, strconv.FormatInt(counted.Count, 10))
	audit.Owner = incident.OwnerPinwatch
	audit.Detail = "The version's lifeboat was stopped, and pinwatch is force-deleting the version."
	audit, finding := evidence.Report(audit)
	err = b.fleet.o.Reporter.Record(ctx, audit)
	b.fleet.o.Reporter.Raise(ctx, finding)
	if err == nil {
		b.rec.Stranded = counted.Count
	}
	return err
}
