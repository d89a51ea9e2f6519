package lifeboat

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/ledger"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/retry"
)

// errLater leaves a step that asks Temporal to a later pass.
var errLater = errors.New("not in this pass")

// Wait says that a step has not failed, but cannot be taken for now.
type Wait struct {
	// Until is when to look again.
	Until time.Time
	cause string
}

func (w Wait) Error() string { return "waiting for " + w.cause }

func later(step) error { return errLater }

// boat runs one version's lifeboat.
type boat struct {
	fleet *Fleet
	group *Group
	id    string
	rec   Record
	ledgerState
	runs    tally
	pollers pollerState
	cleanup cleanupState
	// accounts holds the wait for each ServiceAccount that has gone or is new, by name.
	accounts map[string]*accountWait

	nextPass time.Time
	// waitingSince is set while a step waits for a pass that may call Temporal.
	waitingSince time.Time
	// wanted and handOver are what the last offer said.
	wanted, handOver bool
	// unreported says that no teardown has opened an incident, so that the boat must.
	// ownerDeleted says that it must also write the audit record of a deletion.
	unreported, ownerDeleted bool
	// learnt is when the registry was last told of the deployment.
	learnt   time.Time
	failures retry.Log
	// failingSince is when a step in Kubernetes began to fail for a cause that may pass.
	failingSince time.Time
	// availableSince is set while the version's other Deployments are available.
	availableSince time.Time
	// refused says that the last try to build or launch it failed for a cause that only a person can mend.
	refused bool

	// These last for one pass. namespace is nil if it is lost, and problem is the first error.
	observed     bool
	namespace    *corev1.Namespace
	lost         Failure
	owned        map[string]*appsv1.Deployment
	goneAccounts map[string]bool
	// wakeAt is when a step that has to wait wants the next pass.
	wakeAt   time.Time
	tried    map[step]bool
	unrouted bool
	problem  error
}

func (b *boat) facts() facts {
	now := time.Now()
	f := facts{
		Progress: b.rec.Progress, now: now, stored: b.entry.Exists(), wanted: b.wanted, refused: b.refused,
		cluster: b.clusterFacts(), runs: b.runs.runFacts, tried: b.tried, unrouted: b.unrouted,
		polled: b.pollers.polled, awaitsHelm: b.awaitsHelm(),
		replacementLasts: !b.availableSince.IsZero() && now.Sub(b.availableSince) >= b.fleet.timing.ReplacementStart,
		countDue:         !now.Before(b.runs.due), watchDue: !now.Before(b.pollers.due), deleteDue: !now.Before(b.cleanup.due),
	}
	if b.rec.Order.Number != b.rec.Obeyed {
		f.order = b.rec.Order.Action
	}
	return f
}

// pass takes in an offer, if there is one, observes, and then takes steps until there is none to take
// or askTemporal puts one off. It reports whether the lifeboat is done with.
func (b *boat) pass(ctx context.Context, offer *Offer, askTemporal func(step) error) (closed bool) {
	b.tried, b.problem = map[step]bool{}, nil
	b.observed, b.unrouted, b.wakeAt = false, false, time.Time{}
	waitingSince := cmp.Or(b.waitingSince, time.Now())
	b.waitingSince = time.Time{}
	defer func() { b.nextPass = b.plannedPass(ctx) }()

	err := b.load(ctx)
	if offer != nil {
		b.accept(*offer)
	}
	b.warn(ctx, "read the record", err)
	if err != nil {
		return false
	}
	if !b.entry.Exists() && !b.wanted && b.rec.ReinstallUntil.IsZero() {
		return true
	}
	b.rec.TemporalNamespaceID = b.temporalNamespace().ID
	err = b.observe(ctx)
	b.observed = err == nil
	b.warn(ctx, "read the cluster", err)

	for ctx.Err() == nil && !b.stale {
		s := next(b.advance(ctx))
		if s == wait || s.asksTemporal() {
			b.warn(ctx, "write the record", b.publish(ctx))
		}
		if s == wait || b.stale {
			break
		}
		b.tried[s] = true
		if s.asksTemporal() {
			err = askTemporal(s)
		} else {
			err = b.do(ctx, s)
		}
		switch {
		case errors.Is(err, errLater):
			b.waitingSince = waitingSince
			return false
		case err == nil && s == closeRecord:
			return true
		}
		if wait, waits := errors.AsType[Wait](err); waits {
			b.wakeAt, b.problem = reconcile.Earliest(b.wakeAt, wait.Until), cmp.Or(b.problem, err)
			continue
		}
		b.noteOutcome(ctx, s, err)
	}
	return false
}

// accept takes in an offer. One that finds runs, or fails to count them, is the reason for a lifeboat.
func (b *boat) accept(o Offer) {
	if o.IncidentID != "" {
		b.rec.IncidentID = o.IncidentID
	}
	if o.Target == b.rec.Target { // The record is named after its address.
		b.rec.Endpoint = o.Endpoint
	}
	b.rec.Object, b.rec.KeepVersion = o.Object, o.KeepVersion
	b.handOver = o.HandOver
	b.reserve(o)
	if !o.Counted && !o.CountFailed {
		return
	}
	b.wanted = o.wantsLifeboat()
	b.rec.Spare = b.rec.Spare && !b.wanted
	b.unreported, b.ownerDeleted = o.CountFailed || o.twdLives, o.ownerDeleted
	due := b.runs.due
	b.runs.note(o.Count, o.CountFailed, due)
	if b.wanted && due.IsZero() && !o.twdLives {
		b.runs.due = time.Now().Add(b.fleet.timing.Retry) // By then the teardown has opened the incident.
	}
}

// advance brings the record up to date with what needs no step, and returns the facts.
func (b *boat) advance(ctx context.Context) facts {
	f := b.facts()
	if f.cluster.oldWorkers {
		b.pollers.distrust()
	}
	if !f.cluster.available {
		b.availableSince = time.Time{}
	} else if b.availableSince.IsZero() {
		b.availableSince = f.now
	}
	b.reviewReservation(f)
	if !b.entry.Exists() {
		return b.facts()
	}
	restarts := f.order == ActionLaunch && b.rec.Ending.byPerson()
	if (f.order == ActionLaunch && !restarts) || (f.order == ActionStop && b.rec.Ending != "") {
		b.rec.Obeyed, b.rec.Manual = b.rec.Order.Number, false
	}
	if b.rec.Ending == "" {
		if f.cluster.known && f.cluster.namespaceGone {
			b.fail(ctx, b.lost)
		} else if f.cluster.known && b.rec.Failure.Reason == namespaceGone && b.rec.Phase != Pending {
			b.rec.Failure = Failure{} // Only the rights were missing.
		}
		if !b.rec.Overdue && time.Since(b.rec.Created) > b.fleet.o.Config.Lifeboat.OverdueAfter && f.needed() {
			b.rec.Overdue = true
			b.announce(ctx, incident.EventLifeboatOverdue)
		}
	}
	return b.facts()
}

func (b *boat) log() *slog.Logger {
	return b.fleet.o.Logger.With("temporal_address", b.rec.Address, "temporal_namespace", b.rec.Namespace,
		"deployment", b.rec.Deployment, "build_id", b.rec.BuildID, "k8s_namespace", b.rec.K8sNamespace)
}

// plannedPass is a retry interval away, or less for a call that is due. A pass that was cut short or overtaken is repeated at once.
func (b *boat) plannedPass(ctx context.Context) time.Time {
	now := time.Now()
	if ctx.Err() != nil || errors.Is(b.problem, ledger.ErrOvertaken) {
		return now
	}
	next := reconcile.Earliest(now.Add(b.fleet.timing.Retry), b.wakeAt)
	for _, due := range []time.Time{b.runs.due, b.pollers.due, b.cleanup.due, b.rec.ReinstallUntil} {
		if due.After(now) {
			next = reconcile.Earliest(next, due)
		}
	}
	return next
}
