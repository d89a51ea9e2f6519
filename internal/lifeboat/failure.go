package lifeboat

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/text"
)

// maxDetail bounds what the API server or a pod gets to say in a record.
const maxDetail = 600

// noteOutcome logs a step's error. What keeps the lifeboat from starting becomes its failure instead: at once if
// trying again cannot mend it, and otherwise when it has lasted.
func (b *boat) noteOutcome(ctx context.Context, s step, err error) {
	if (s != build && s != launch) || ctx.Err() != nil || b.stale {
		b.warn(ctx, s, err)
		return
	}
	failure, isFailure := errors.AsType[Failure](err)
	// One refusal proves little: an object that "already exists" may come from an earlier try that timed out.
	b.refused = isFailure || (isRefusal(err) && b.rec.Failure.Reason == refused)
	mayPass := !isFailure && !isRefusal(err)
	if err == nil {
		b.failingSince = time.Time{}
	} else if b.failingSince.IsZero() {
		b.failingSince = time.Now()
	}
	if err == nil || (mayPass && time.Since(b.failingSince) < b.fleet.timing.LifeboatStart) {
		b.warn(ctx, s, err)
		return
	}
	if !isFailure {
		failure = Failure{refused, err.Error()}
	}
	b.problem = cmp.Or(b.problem, err)
	b.fail(ctx, failure)
}

func (b *boat) warn(ctx context.Context, s step, err error) {
	b.problem = cmp.Or(b.problem, err)
	b.failures.Warn(ctx, b.log(), err, "lifeboat step failed; retrying", "step", s)
}

func isRefusal(err error) bool {
	return kube.IsRefusal(err) || apierrors.IsAlreadyExists(err)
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
