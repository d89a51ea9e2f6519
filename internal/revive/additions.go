package revive

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/retry"
)

// Two things are learnt after a template is stored, and only where lifeboats are on: what its pods
// started with, and that its version has drained.

// additionsPerSecond leaves most of the client's rate to urgent work, since a first start has thousands.
const additionsPerSecond = 5

// noteStart queues a child whose pods run, unless what they started with is stored.
func (k *Keeper) noteStart(c *Child) {
	if !c.Available || c.Owner.Kind == "" || !k.o.Config.GetsLifeboats(c.Namespace) {
		return
	}
	r, err := k.recordOf(c)
	k.mu.Lock()
	defer k.mu.Unlock()
	if e := k.kept[r.secretName()]; err == nil && e != nil && e.record == r && !e.started {
		k.additions.Add(r.secretName())
	}
}

// MarkDrained remembers, also across restarts, that a version with no Deployments has no pinned runs. It does not block.
func (k *Keeper) MarkDrained(version Kept) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for name, e := range k.kept {
		if e.DeploymentRef == version.DeploymentRef && e.BuildID == version.BuildID && !e.drained {
			e.drained = true
			k.additions.Add(name)
		}
	}
}

// addKeys leaves a start that failed to the next resync. A mark that failed costs a count after the next restart.
func (k *Keeper) addKeys(ctx context.Context) {
	pace, failures := rate.NewLimiter(additionsPerSecond, 4*additionsPerSecond), retry.Log{AnyCause: true}
	for {
		name, shutdown := k.additions.Get()
		if shutdown || pace.Wait(ctx) != nil {
			return
		}
		failures.Warn(ctx, k.o.Logger, k.addKey(ctx, name), "could not keep a pod template; retrying")
		k.additions.Done(name)
	}
}

func (k *Keeper) addKey(ctx context.Context, name string) error {
	k.mu.Lock()
	e := k.kept[name]
	drained, started := e != nil && e.drained, e == nil || e.started
	k.mu.Unlock()
	key, value := drainedKey, []byte(time.Now().UTC().Format(time.RFC3339))
	if !drained {
		if started {
			return nil
		}
		s, err := k.readStart(ctx, e.record)
		if s == nil {
			return err
		}
		key = startKey
		value, _ = json.Marshal(s) // Strings always encode.
	}
	k.writing.Lock()
	defer k.writing.Unlock()
	if err := k.store.add(ctx, e.record, key, value); err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	e.started = e.started || key == startKey
	return nil
}

// readStart returns nil if the child has gone. What pinwatch may not read, or what is not there, is left out.
func (k *Keeper) readStart(ctx context.Context, r record) (*start, error) {
	c, _ := k.o.Children.ownedByTWD(cache.NewObjectName(r.K8sNamespace, r.Child))
	if c == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 3*kube.CallTimeout)
	defer cancel()
	core, s := k.o.Cluster.Typed.CoreV1(), &start{Digests: map[string]string{}, Contents: map[string]string{}}
	pods, err := core.Pods(c.Namespace).List(ctx, metav1.ListOptions{
		LabelSelector: labels.Set{kube.ChildBuildLabel: c.buildLabel}.String() + "," + kube.ChildSelector(c.Owner.Name),
		FieldSelector: "status.phase=" + string(corev1.PodRunning), Limit: pageSize,
	})
	if err == nil {
		s.noteDigests(pods.Items, c.Name)
	} else if !apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("list the pods of %s: %w", c.Name, err)
	}
	for _, n := range c.Needs {
		var object metav1.Object
		switch {
		case n.forPull:
			continue
		case n.Kind == SecretKind:
			object, err = core.Secrets(c.Namespace).Get(ctx, n.Name, metav1.GetOptions{})
		case n.Kind == ConfigMapKind:
			object, err = core.ConfigMaps(c.Namespace).Get(ctx, n.Name, metav1.GetOptions{})
		default:
			continue
		}
		if err == nil {
			s.Contents[n.key()] = contentHash(object)
		} else if !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			return nil, fmt.Errorf("read %s: %w", n.key(), err)
		}
	}
	return s, nil
}
