package revive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

const (
	firstRetry = 50 * time.Millisecond
	// targetRetries is how often a child that was seen before its TWD is tried again at once.
	targetRetries = 5
)

var errNoTarget = errors.New("the owner's target is not known")

// Options connect a Keeper to the rest of the daemon.
type Options struct {
	Config         config.Config
	StateNamespace string
	Cluster        *kube.Cluster
	Registry       *targets.Registry
	Logger         *slog.Logger
	Children       *Children
	Watcher        Watcher
}

// Watcher knows where each TWD points.
type Watcher interface {
	RefOf(uid string) incident.DeploymentRef
}

// Keeper stores the pod template of every child Deployment, and drops it once
// the child and the version are gone and no run is pinned to the version.
type Keeper struct {
	o     Options
	store store
	// queue holds the children whose template may have to be stored. They take turns, since a first start has thousands.
	queue  workqueue.TypedRateLimitingInterface[cache.ObjectName]
	sweeps *reconcile.Runner[incident.Target]
	// additions holds the names of the Secrets that may lack a key. See additions.go.
	additions workqueue.TypedInterface[string]
	// writing is held from reading the state that a write to the store rests on, to its end.
	writing      sync.Mutex
	dropFailures retry.Log
	// storeFailed is set once the store could not be read or written.
	storeFailed atomic.Bool

	mu sync.Mutex
	// kept is what the store holds, by Secret name. It is nil until the store has been read.
	kept map[string]*entry
	// unreadable holds the names of the Secrets to leave alone.
	unreadable map[string]bool
}

// NewKeeper returns a keeper for one term of leadership.
func NewKeeper(options Options) *Keeper {
	return &Keeper{o: options, store: store{options.Cluster.Typed.CoreV1().Secrets(options.StateNamespace)}, additions: workqueue.NewTyped[string]()}
}

// Run keeps templates until ctx ends. It returns at once if that is turned off.
func (k *Keeper) Run(ctx context.Context) {
	context.AfterFunc(ctx, k.additions.ShutDown)
	if !k.o.Config.Kubernetes.KeepPodTemplates {
		return
	}
	timing := k.o.Config.Timing()
	for failures := new(retry.Log); ; {
		err := k.load(ctx)
		failures.Warn(ctx, k.o.Logger, err, "could not read the kept pod templates; retrying")
		if err == nil {
			break
		}
		k.storeFailed.Store(true)
		if !retry.Sleep(ctx, timing.Retry, nil) {
			return
		}
	}
	k.sweeps = reconcile.New(k.sweep)
	k.queue = workqueue.NewTypedRateLimitingQueue(
		workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName](firstRetry, max(firstRetry, timing.MaxBackoff)))
	context.AfterFunc(ctx, k.queue.ShutDown)
	k.o.Children.Notify(ctx, func(c *Child) { k.queue.Add(cache.MetaObjectToName(c)) })
	reconcile.All(ctx, k.work, k.addKeys, k.sweeps.Run, k.resync)
}

// CaughtUp reports whether every child's template is kept, or waiting for that is of no use.
func (k *Keeper) CaughtUp() bool {
	if !k.o.Config.Kubernetes.KeepPodTemplates || k.storeFailed.Load() {
		return true
	}
	for c := range k.o.Children.All() {
		if _, stale, _ := k.stale(c); stale {
			return false
		}
	}
	return true
}

// resync finds what no event of a Deployment tells: a TWD that has moved, and a template that is due for a check.
func (k *Keeper) resync(ctx context.Context) {
	timing := k.o.Config.Timing()
	for loaded := time.Now(); retry.Sleep(ctx, timing.Retry, nil); {
		if time.Since(loaded) > timing.TemplateCheck {
			loaded = time.Now()
			_ = k.load(ctx) // It only finds Secrets that a person has deleted or repaired.
		}
		for c := range k.o.Children.All() {
			name := cache.MetaObjectToName(c)
			if _, stale, _ := k.stale(c); stale && k.queue.NumRequeues(name) == 0 {
				k.queue.Add(name)
			}
			k.noteStart(c)
		}
		k.scheduleSweeps()
	}
}

func (k *Keeper) entries() []*entry {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Collect(maps.Values(k.kept))
}

func (k *Keeper) load(ctx context.Context) error {
	k.writing.Lock()
	defer k.writing.Unlock()
	kept, unreadable := map[string]*entry{}, map[string]bool{}
	err := k.store.each(ctx, nil, func(secret *corev1.Secret) {
		if r, err := decode(secret); err == nil {
			kept[secret.Name] = &entry{record: r, started: secret.Data[startKey] != nil, drained: secret.Data[drainedKey] != nil}
		} else if unreadable[secret.Name] = true; !k.unreadable[secret.Name] {
			k.o.Logger.Warn("a kept pod template cannot be read, and is left as it is", "error", err)
		}
	})
	if err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for name, e := range kept {
		if old := k.kept[name]; old != nil && old.record == e.record {
			kept[name] = old
		}
	}
	k.kept, k.unreadable = kept, unreadable
	return nil
}

func (k *Keeper) work(ctx context.Context) {
	failures := retry.Log{AnyCause: true}
	for {
		name, shutdown := k.queue.Get()
		if shutdown || ctx.Err() != nil {
			return
		}
		written, err := k.keep(ctx, name)
		noTarget := errors.Is(err, errNoTarget)
		if err == nil || (noTarget && k.queue.NumRequeues(name) >= targetRetries) {
			k.queue.Forget(name) // A resync notices when the target becomes known.
		} else {
			k.queue.AddRateLimited(name)
		}
		if err != nil && !noTarget {
			k.storeFailed.Store(true)
		}
		if c, _ := k.o.Children.ownedByTWD(name); err == nil && c != nil {
			k.noteStart(c)
		}
		if written || (err != nil && !noTarget) {
			failures.Warn(ctx, k.o.Logger.With("k8s_namespace", name.Namespace, "k8s_name", name.Name), err, "could not keep a pod template; retrying")
		}
		k.queue.Done(name)
	}
}

// keep stores a child's template, unless the store has it.
func (k *Keeper) keep(ctx context.Context, name cache.ObjectName) (written bool, err error) {
	k.writing.Lock()
	defer k.writing.Unlock()
	c, _ := k.o.Children.ownedByTWD(name)
	if _, stale, err := k.stale(c); !stale {
		return false, err
	}
	callCtx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	// A listing needs no right beyond those of the watch.
	list, err := k.o.Children.deployments(name.Namespace).List(callCtx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, name.Name).String(),
	})
	if err != nil {
		return false, fmt.Errorf("read the Deployment: %w", err)
	} else if len(list.Items) == 0 {
		return false, nil
	}
	c, template := k.o.Children.decode(&list.Items[0])
	r, stale, err := k.stale(c)
	if !stale {
		return false, err
	}
	if err := k.store.put(ctx, r, template); err != nil {
		return false, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	old := k.kept[r.secretName()]
	k.kept[r.secretName()] = &entry{record: r, started: old != nil && old.started && old.isSameChild(r)}
	return true, nil
}

// recordOf returns what the store should hold for a child.
func (k *Keeper) recordOf(c *Child) (record, error) {
	ref := k.o.Watcher.RefOf(c.Owner.UID)
	// An owner reference can name the UID of another namespace's TWD.
	if !ref.Known() || ref.K8sNamespace != c.Namespace {
		return record{}, errNoTarget
	}
	// The template has the last word, since a TWD can be edited while its old children stay as they are.
	ref.Namespace = cmp.Or(c.envNamespace, ref.Namespace)
	ref.Deployment = cmp.Or(c.envDeployment, ref.Deployment)
	r := record{DeploymentRef: ref, BuildID: c.BuildID, Child: c.Name, Hash: c.templateHash, Labels: c.labels}
	if k.o.Config.Lifeboat.Enabled {
		r.Owner, r.Created = c.Owner.UID, c.CreationTimestamp.Unix()
	}
	return r, nil
}

// stale reports whether the store lacks a child's template as it is now.
func (k *Keeper) stale(c *Child) (r record, stale bool, err error) {
	if c == nil || c.Owner.Kind == "" {
		return r, false, nil
	}
	if r, err = k.recordOf(c); err != nil || !temporal.SafeName(r.Deployment) || r.BuildID == "" {
		return r, false, err
	}
	name := r.secretName()
	k.mu.Lock()
	defer k.mu.Unlock()
	e := k.kept[name]
	return r, !k.unreadable[name] && (e == nil || e.record != r || e.drained), nil
}
