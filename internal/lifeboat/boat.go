package lifeboat

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/text"
)

// maxDetail bounds what the API server or a pod gets to say in a record.
const maxDetail = 600

// boat runs one version's lifeboat. Only its own goroutine uses it, but for the mailbox.
type boat struct {
	fleet *Fleet
	mailbox
	rec Record
	ledgerState
	runs    tally
	pollers pollerState
	cleanup cleanupState

	// wanted and handOver are what the teardown, or the first counts, have said.
	wanted, handOver bool
	unanswered       []*Offer
	// unreported says that no teardown has opened an incident, so that the boat must.
	unreported bool
	// learnt is when the registry was last told of the site.
	learnt   time.Time
	failures retry.Log
	// failingSince is when a step in Kubernetes began to fail for a cause that may pass.
	failingSince time.Time

	// These last for one pass. namespace is nil if it is lost.
	observed  bool
	namespace *corev1.Namespace
	lost      Failure
	owned     map[string]*appsv1.Deployment
	tried     map[step]bool
	unrouted  bool
}

func (b *boat) facts() facts {
	now := time.Now()
	f := facts{
		Progress: b.rec.Progress, now: now, stored: b.stored, wanted: b.wanted, cluster: b.clusterFacts(), runs: b.runs.runFacts, tried: b.tried,
		unrouted: b.unrouted, countDue: !now.Before(b.runs.due), watchDue: !now.Before(b.pollers.due), deleteDue: !now.Before(b.cleanup.due),
	}
	if b.rec.Order.Number != b.rec.Obeyed {
		f.order = b.rec.Order.Action
	}
	return f
}

// pass observes, then takes steps until there is none to take. It reports whether the lifeboat is done with.
func (b *boat) pass(ctx context.Context) (closed bool) {
	b.tried, b.observed, b.unrouted = map[step]bool{}, false, false
	offers, reload := b.collect()
	b.unanswered = append(b.unanswered, offers...)
	defer func() { b.answer(closed) }()
	warn := func(s step, err error) {
		b.failures.Warn(ctx, b.log(), err, "lifeboat step failed; retrying", "step", s)
	}

	closed, problem := b.load(ctx, reload)
	for _, offer := range offers {
		b.accept(offer)
	}
	if warn("read the record", problem); problem != nil || (closed && !b.wanted) {
		return problem == nil
	}
	problem = b.observe(ctx)
	b.observed = problem == nil
	warn("read the cluster", problem)
	for ctx.Err() == nil && !b.stale {
		f := b.advance(ctx)
		s := next(f)
		if s == wait || s.asksTemporal() {
			warn("write the record", b.publish(ctx))
			b.answer(false)
		}
		if s == wait || b.stale || (s.asksTemporal() && b.nudged()) {
			break
		}
		b.tried[s] = true
		err := b.do(ctx, s)
		if err == nil && s == closeRecord {
			return true
		}
		warn(s, b.noteOutcome(ctx, s, err))
	}
	return false
}

// advance brings the record up to date with what needs no step, and returns the facts.
func (b *boat) advance(ctx context.Context) facts {
	f := b.facts()
	if f.cluster.oldWorkers {
		b.pollers.distrust()
	}
	if !b.stored {
		return f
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

func (b *boat) do(ctx context.Context, s step) error {
	if s.asksTemporal() {
		callCtx, done := b.interruptible(ctx)
		defer done()
		if err := b.askTemporal(ctx, callCtx, s); callCtx.Err() == nil {
			return err
		}
		return nil // The next pass asks again.
	}
	switch s {
	case store:
		b.begin()
		return b.write(ctx)
	case build:
		return b.build(ctx)
	case launch:
		return b.launch(ctx)
	case keepAccounts:
		return b.keepAccounts(ctx)
	case standBy:
		return b.scaleDown(ctx, Standby)
	case windDown:
		err := b.scaleDown(ctx, Retiring)
		b.runs.settleAgain()
		return err
	case end:
		ending := b.facts().ending()
		b.rec.enter(Removing)
		b.rec.Ending, b.rec.GetsNewWork, b.wanted = ending, false, false
		b.pollers.distrust()
		return nil
	case remove:
		return b.remove(ctx)
	case restart:
		b.begin()
		b.unrouted = false
		clear(b.tried)
		return nil
	case closeRecord:
		return b.erase(ctx)
	}
	return fmt.Errorf("unknown step %q", s)
}

func (b *boat) launch(ctx context.Context) error {
	if err := b.keepAccounts(ctx); err != nil {
		return err
	}
	if err := b.scale(ctx, b.fleet.o.Config.Lifeboat.Replicas); err != nil {
		return err
	}
	b.tried[keepAccounts] = true
	b.rec.Launches++
	b.rec.enter(Launched)
	b.pollers.launched()
	b.announce(ctx, incident.EventLifeboatLaunched, strconv.Itoa(b.rec.Launches))
	return nil
}

// scaleDown stores the phase first: after a crash, a launched lifeboat at zero replicas would pass for a person's wish.
func (b *boat) scaleDown(ctx context.Context, phase Phase) error {
	if b.rec.Phase == Launched || b.rec.Phase == Retiring {
		b.rec.enter(phase)
	}
	b.pollers.distrust()
	if err := b.save(ctx); err != nil {
		return err
	}
	return b.scale(ctx, 0)
}

func (b *boat) remove(ctx context.Context) error {
	if err := b.save(ctx); err != nil {
		return err
	}
	if b.lost.Reason == "" {
		if err := b.removeObjects(ctx); err != nil {
			return err
		}
	}
	b.announce(ctx, incident.EventLifeboatRetired)
	b.rec.enter(Removed)
	b.rec.Objects, b.rec.Caveats = nil, ""
	clear(b.owned)
	return nil
}

// begin keeps the record's accounts, which may be all that is left of theirs.
func (b *boat) begin() {
	b.rec.Progress = Progress{KeepVersion: b.rec.KeepVersion, Manual: b.rec.Manual, GetsNewWork: b.rec.GetsNewWork}
	b.rec.Created, b.cleanup = time.Now().UTC(), cleanupState{}
	b.rec.enter(Pending)
	b.pollers.distrust()
}

// noteOutcome turns what keeps a lifeboat from starting into its failure, at once or when it has lasted. It returns what is only to be logged.
func (b *boat) noteOutcome(ctx context.Context, s step, err error) error {
	if (s != build && s != launch) || ctx.Err() != nil || b.stale {
		return err
	}
	if err == nil {
		b.failingSince = time.Time{}
		return nil
	} else if b.failingSince.IsZero() {
		b.failingSince = time.Now()
	}
	failure, known := errors.AsType[Failure](err)
	if !known {
		if !isRefusal(err) && time.Since(b.failingSince) < b.fleet.timing.LifeboatStart {
			return err
		}
		failure = Failure{refused, err.Error()}
	}
	b.fail(ctx, failure)
	return nil
}

func isRefusal(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && (status.ErrStatus.Code == http.StatusForbidden || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsAlreadyExists(err))
}

// fail is news only when the reason changes.
func (b *boat) fail(ctx context.Context, failure Failure) {
	failure.Detail = text.Truncate(failure.Detail, maxDetail)
	news := failure.Reason != b.rec.Failure.Reason
	if news || incident.Gist(failure.Detail) != incident.Gist(b.rec.Failure.Detail) {
		b.rec.Failure, b.rec.Polling = failure, false
	}
	if news {
		if b.pollers.served = false; failure.Reason == namespaceGone {
			b.pollers.distrust()
		}
		b.announce(ctx, incident.EventLifeboatFailed, strconv.Itoa(b.rec.Sequence))
	}
}

func (b *boat) log() *slog.Logger {
	return b.fleet.o.Logger.With("temporal_address", b.rec.Address, "temporal_namespace", b.rec.Namespace,
		"deployment", b.rec.Deployment, "build_id", b.rec.BuildID, "k8s_namespace", b.rec.Tenant)
}

// pause is the time to the next pass: the retry interval, or less for a call that is due.
func (b *boat) pause() time.Duration {
	pause := b.fleet.timing.Retry
	if len(b.unanswered) > 0 {
		pause = min(pause, time.Second)
	}
	for _, due := range []time.Time{b.runs.due, b.pollers.due, b.cleanup.due} {
		if until := time.Until(due); until > 0 {
			pause = min(pause, until)
		}
	}
	return pause
}
