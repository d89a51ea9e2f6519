package watcher

import (
	"context"
	"reflect"

	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/ledger"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/retry"
)

type teardown interface {
	// None of these blocks.
	Begin(subject deletion.Subject, last *kube.TWD)
	Wake(deployment string)
	Closed() map[string]deletion.Outcome
}

type reporter interface {
	Record(context.Context, incident.Audit) error
	Surveyed(incident.Survey)
	SetUnreadable(ctx context.Context, kind string, records []*ledger.UnreadableError)
}

// term is the watcher's state as the leader.
type term struct {
	ctx      context.Context
	teardown teardown
	reporter reporter
	notices  *utilcache.Expiring
	subjects *ledger.Table[deletion.Subject]
	// unmatched holds, by UID, the ledger's TWDs that have not been found in the
	// cluster. It is nil until the ledger is read, and guarded by Watcher.mu.
	unmatched map[string]deletion.Subject
}

// bind returns a context that also ends with the term.
func (t *term) bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(t.ctx, cancel)
	return ctx, func() { stop(); cancel() }
}

// recall adds what the ledger knows of a TWD to its entry.
func (t *term) recall(e *tracked) {
	uid := e.subject.Object.UID
	stored, found := t.unmatched[uid]
	if !found {
		return
	}
	delete(t.unmatched, uid)
	s := &e.subject
	if !s.Known() && s.Deployment == stored.Deployment {
		s.Endpoint = stored.Endpoint // The Connection went while nobody watched.
	}
	s.Former = withFormer(stored.Former, s.DeploymentRef, append([]incident.DeploymentRef{stored.DeploymentRef}, s.Former...)...)
	s.Controllers = s.Controllers || (stored.Controllers && !s.Object.DeletedAt.IsZero())
	e.stored = reflect.DeepEqual(*s, stored)
}

// Lead makes the watcher write, and hand deletions to the teardown, until ctx ends.
func (w *Watcher) Lead(ctx context.Context, teardown teardown, reporter reporter) {
	t := &term{ctx: ctx, teardown: teardown, reporter: reporter, notices: utilcache.NewExpiring(), subjects: w.subjects()}
	err := w.loadSubjects(ctx, t)
	w.setTerm(t)
	defer w.setTerm(nil)
	w.recheckAll()
	reconcile.All(ctx, (&surveyor{Watcher: w, term: t}).run, func(ctx context.Context) {
		w.checkConfig(ctx, t)
		w.followLedger(ctx, t, err)
	})
}

// followLedger takes in closed teardowns, and begins those of TWDs that only the ledger knows. err is that of the ledger's first reading.
func (w *Watcher) followLedger(ctx context.Context, t *term, err error) {
	for failures := new(retry.Log); ctx.Err() == nil; {
		failures.Warn(ctx, w.o.Logger, err, "could not read the remembered TWDs; retrying")
		if !retry.Sleep(ctx, w.o.Config.Timing().CachePoll, nil) {
			return
		}
		w.collect(ctx, t)
		if err == nil {
			w.beginUnwatched(t)
		} else if err = w.loadSubjects(ctx, t); err == nil {
			w.recheckAll()
		}
	}
}

func (w *Watcher) subjects() *ledger.Table[deletion.Subject] {
	return ledger.Subjects(w.o.Cluster.Typed.CoreV1().ConfigMaps(w.o.StateNamespace))
}

func (w *Watcher) setTerm(t *term) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.term = t
	for uid, e := range w.tracked {
		if e.stored, e.begun = false, false; e.gone {
			delete(w.tracked, uid)
		}
	}
}

func (w *Watcher) recheckAll() {
	w.Recheck("")
	for _, c := range w.o.TWDs.Connections() {
		w.routine.Add(keyOf(&c.Meta))
	}
}

func (w *Watcher) loadSubjects(ctx context.Context, t *term) error {
	subjects, unreadable, err := t.subjects.List(ctx)
	if err != nil {
		return err
	}
	t.reporter.SetUnreadable(ctx, deletion.SubjectKind, unreadable)
	w.mu.Lock()
	defer w.mu.Unlock()
	t.unmatched = subjects
	return nil
}

// beginUnwatched hands over the TWDs that were deleted while nobody watched.
func (w *Watcher) beginUnwatched(t *term) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for uid, subject := range t.unmatched {
		o := subject.Object
		now, synced := w.o.TWDs.TWD(kube.Kind(o.Kind), o.Namespace, o.Name)
		entry := w.tracked[uid]
		switch {
		case !kube.InScope(w.o.Config.Kubernetes.Namespaces, o.Namespace), entry != nil && (entry.begun || entry.closed):
			delete(t.unmatched, uid)
		case !synced, entry != nil, now != nil && string(now.UID) == uid:
			// Its own sync will recall it.
		default:
			delete(t.unmatched, uid)
			w.tracked[uid] = &tracked{subject: subject, begun: true, gone: true}
			if subject.Known() {
				w.o.Registry.Learn(subject.DeploymentRef)
			}
			t.teardown.Begin(subject, nil)
		}
	}
}

// remember stores a live TWD, so that its deletion is noticed even if nobody is watching then.
func (w *Watcher) remember(ctx context.Context, t *term, subject deletion.Subject) error {
	uid := subject.Object.UID
	w.mu.Lock()
	entry := w.tracked[uid]
	skip := entry == nil || entry.stored || entry.begun || t.unmatched == nil
	w.mu.Unlock()
	if skip {
		return nil
	}
	err := t.subjects.Create(ctx, uid, subject)
	if ledger.IsUnreadable(err) {
		return nil // Reported when the term began.
	}
	w.mu.Lock()
	entry.stored = err == nil && reflect.DeepEqual(subject, entry.subject)
	closed := entry.closed
	entry.lateWrite = entry.begun
	w.mu.Unlock()
	if closed { // The TWD came and went during the write.
		return t.subjects.Delete(ctx, uid)
	}
	return err
}
