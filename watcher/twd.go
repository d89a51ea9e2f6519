package watcher

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/targets"
)

// maxFormer bounds the earlier targets kept for one TWD. The oldest go first.
const maxFormer = 10

// tracked is what the watcher knows of one TWD. It is guarded by Watcher.mu.
type tracked struct {
	subject deletion.Subject
	// connection is the one that the subject's endpoint came from.
	connection kube.ConnectionRef
	// stored says that the ledger holds the subject as it is.
	stored bool
	// lateWrite says that a write of the subject ended after its teardown had begun.
	lateWrite bool
	// begun says that this term's teardown has the deletion, and closed that it is done with it.
	begun, closed bool
	gone          bool
}

func (e *tracked) key() key {
	o := e.subject.Object
	return key{kind: kube.Kind(o.Kind), namespace: o.Namespace, name: o.Name}
}

// update takes in the TWD as it is now. Its Connection may be nil: the endpoint
// then stays, since Helm deletes the two together.
func (e *tracked) update(t *kube.TWD, c *kube.Connection) {
	s := e.subject
	ref := incident.DeploymentRef{Endpoint: targets.EndpointOf(t, c), Deployment: t.Deployment()}
	if c == nil && t.Malformed == "" && s.Known() && e.connection == t.Connection {
		ref.Endpoint = s.Endpoint
		ref.Namespace = t.TemporalNamespace
	}
	s.Former = withFormer(s.Former, ref, s.DeploymentRef)
	s.Object, s.DeploymentRef, s.Migrating, s.NoLifeboat = t.Object(), ref, t.Migrating(), t.NoLifeboat()
	s.Helm = deletion.HelmInstall{}
	if t.Helm.Name != "" {
		s.Helm = deletion.HelmInstall{Namespace: t.Helm.Namespace, Release: t.Helm.Name, Time: t.CreationTimestamp.UTC()}
	}
	// The controller removes its finalizer as its last act.
	s.Controllers = t.Controllers() || (s.Controllers && t.Terminating())
	e.stored = e.stored && reflect.DeepEqual(s, e.subject)
	e.subject, e.connection = s, t.Connection
}

// withFormer returns the places, other than the current one, among former and more.
func withFormer(former []incident.DeploymentRef, current incident.DeploymentRef, more ...incident.DeploymentRef) []incident.DeploymentRef {
	same := func(a, b incident.DeploymentRef) bool { return a.Target == b.Target && a.Deployment == b.Deployment }
	var kept []incident.DeploymentRef
	for _, ref := range slices.Concat(former, more) {
		if ref.Known() && !same(ref, current) {
			kept = append(slices.DeleteFunc(kept, func(old incident.DeploymentRef) bool { return same(old, ref) }), ref)
		}
	}
	return kept[max(0, len(kept)-maxFormer):]
}

func (w *Watcher) syncTWD(ctx context.Context, k key) error {
	t, subject, term, err := w.track(k)
	if t == nil {
		return err
	}
	deleted := k.departed != nil || t.Terminating()
	if deleted && term != nil {
		term.teardown.Wake(subject.Deployment)
		if k.departed == nil && t.Held() && w.isClosed(t) && w.o.Config.Teardown.Mode != config.Observe {
			return w.o.Cluster.RemoveFinalizer(ctx, &t.Meta, kube.TWDFinalizer)
		}
		return w.checkTWD(ctx, term, t, nil)
	}
	if k.departed != nil {
		return nil
	}
	// The Secret is read before the finalizer is added: once a deletion can be
	// held, its credentials are in memory.
	secretErr := w.o.Registry.LoadSecret(ctx, subject.DeploymentRef)
	if term == nil {
		return nil
	}
	term.teardown.Wake(subject.Deployment)
	ctx, cancel := term.bind(ctx)
	defer cancel()
	return errors.Join(
		w.setFinalizer(ctx, term, &t.Meta, kube.TWDFinalizer, !t.Controllers()),
		w.checkTWD(ctx, term, t, secretErr),
		w.remember(ctx, term, subject),
	)
}

// track brings the entry of a key's TWD up to date, and begins the teardown of a
// deleted one. The cache is read under the lock, so that of two workers with one
// TWD the later never writes the older state.
func (w *Watcher) track(k key) (t *kube.TWD, subject deletion.Subject, term *term, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	synced := true
	if t = k.departed; t == nil {
		t, synced = w.o.TWDs.TWD(k.kind, k.namespace, k.name)
	}
	var connection *kube.Connection
	if t != nil {
		connection, synced = w.o.TWDs.Connection(t.Connection)
		synced = synced || w.o.TWDs.Forbidden(t.Connection.Kind, t.Connection.Namespace)
	}
	if !synced {
		return nil, subject, nil, errUnsynced
	} else if t == nil {
		return nil, subject, nil, nil
	}
	uid, term := string(t.UID), w.term
	entry := w.tracked[uid]
	if entry == nil {
		entry = &tracked{}
		w.tracked[uid] = entry
	}
	if !entry.begun {
		entry.update(t, connection)
		if term != nil {
			term.recall(entry)
		}
	}
	if entry.gone = k.departed != nil; entry.gone {
		if entry.subject.Known() && !entry.begun {
			w.o.Registry.Learn(entry.subject.DeploymentRef)
		}
		w.o.Registry.Set(uid, incident.DeploymentRef{})
	} else {
		w.o.Registry.Set(uid, entry.subject.DeploymentRef)
	}
	if term != nil && (entry.gone || t.Terminating()) && !entry.begun && !entry.closed {
		entry.begun = true
		term.teardown.Begin(entry.subject, t)
	}
	if entry.gone && (term == nil || entry.closed) {
		delete(w.tracked, uid)
	}
	return t, entry.subject, term, nil
}

// setFinalizer makes a live object have one of pinwatch's finalizers or not. It
// can be removed from a Terminating one, but no longer added.
func (w *Watcher) setFinalizer(ctx context.Context, term *term, m *kube.Meta, finalizer string, wanted bool) error {
	has := m.Has(finalizer)
	if w.o.Config.Teardown.Mode == config.Observe {
		if has {
			return term.finalizerLeft(ctx, m, finalizer)
		}
		return nil
	}
	if has == wanted || (wanted && (m.Terminating() || w.o.Released(ctx, m.Namespace))) {
		return nil
	}
	return w.o.Cluster.SetFinalizer(ctx, m, finalizer, wanted)
}
