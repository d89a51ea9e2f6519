package watcher

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/twds"
)

// noticeMemory is how long a notice is not repeated. An Event lives about as long.
const noticeMemory = time.Hour

// checkTWD reports what is malformed about a TWD or its Secret, and the settings that do
// nothing for it. A Secret that is only missing may yet come, and is left to the survey.
func (w *Watcher) checkTWD(ctx context.Context, term *term, t *kube.TWD, secretErr error) error {
	_, skipErr := t.Skipped()
	_, drainErr := t.DrainTimeout(w.o.Config.Teardown.DrainTimeout)
	problems := []error{skipErr, drainErr, t.CheckLifeboat()}
	if t.Malformed != "" {
		problems = append(problems, errors.New(t.Malformed))
	}
	if !temporal.SafeName(t.Deployment()) {
		problems = append(problems, fmt.Errorf("%w, so this TWD will not be torn down: rename it", temporal.ErrUnsafeName))
	}
	if malformed := new(targets.MalformedSecretError); errors.As(secretErr, &malformed) {
		problems = append(problems, secretErr)
	}
	var errs []error
	for _, problem := range problems {
		errs = append(errs, term.invalid(ctx, &t.Meta, problem))
	}
	for _, ignored := range twds.IgnoredFor(t, w.o.Config.Teardown) {
		errs = append(errs, term.notify(ctx, &t.Meta, ignoredAudit(ignored)))
	}
	if t.Terminating() && t.Held() && w.o.Config.Teardown.Mode == config.Observe {
		errs = append(errs, term.finalizerLeft(ctx, &t.Meta, kube.TWDFinalizer))
	}
	return errors.Join(errs...)
}

// checkConfig reports the configured settings that do nothing for any TWD.
func (w *Watcher) checkConfig(ctx context.Context, term *term) {
	for _, ignored := range twds.IgnoredEverywhere(w.o.Config.Teardown) {
		_ = term.reporter.Record(ctx, ignoredAudit(ignored)) // If stdout fails, the other sinks still get it.
	}
}

func ignoredAudit(ignored twds.Ignored) incident.Audit {
	return incident.Audit{Event: incident.EventSettingIgnored, Reason: string(ignored.Reason), Detail: ignored.Cause + "; " + ignored.Fix}
}

// invalid reports a problem with an object; nil is none.
func (t *term) invalid(ctx context.Context, m *kube.Meta, problem error) error {
	if problem == nil {
		return nil
	}
	return t.notify(ctx, m, incident.Audit{Event: incident.EventInvalidObject, Error: problem.Error()})
}

func (t *term) finalizerLeft(ctx context.Context, m *kube.Meta, finalizer string) error {
	detail := fmt.Sprintf("observe mode will not remove %s, so deleting this object hangs until pinwatch release is run", finalizer)
	return t.notify(ctx, m, incident.Audit{Event: incident.EventFinalizersLeft, Detail: detail})
}

// notify records a notice about an object, unless the same was recorded lately.
func (t *term) notify(ctx context.Context, m *kube.Meta, audit incident.Audit) error {
	object := m.Object()
	audit.ID = incident.Hash(object.UID, string(audit.Event), audit.Error, audit.Detail)
	audit.Time, audit.Object = time.Now().UTC(), &object
	if _, told := t.notices.Get(audit.ID); told {
		return nil
	}
	t.notices.Set(audit.ID, nil, noticeMemory)
	return t.reporter.Record(ctx, audit)
}
