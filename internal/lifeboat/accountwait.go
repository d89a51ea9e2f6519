package lifeboat

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/reconcile"
)

// Helm's uninstall waits until each of a release's names is free, so an account that is made again too soon makes it time
// out. Its install fails if an account appears after it has looked. The time for a lifeboat's is between the two.

const (
	// uninstallPatience is how long pinned runs wait for an uninstall to end.
	uninstallPatience = 10 * time.Second
	// briefUninstall is how long one takes that does not wait for the TWD.
	briefUninstall = 2 * time.Second
	// accountAnnotation on a pod template names the account that its pods were last rolled for.
	accountAnnotation = Label + "-account"
)

// identityAnnotations bind an account to a cloud identity, which is given to a pod when that is created.
var identityAnnotations = []string{"eks.amazonaws.com/role-arn", "azure.workload.identity/client-id", "iam.gke.io/gcp-service-account"}

// accountWait lasts from when an account is seen gone or replaced until pods may use the new one.
type accountWait struct {
	// uninstalling is when its release was first seen so, and zero otherwise.
	uninstalling time.Time
	gone         time.Time
	// seen is when the account with this UID was first seen.
	uid  types.UID
	seen time.Time
}

func (b *boat) waitFor(account string) *accountWait {
	if b.accounts[account] == nil {
		b.accounts[account] = &accountWait{gone: time.Now()}
	}
	return b.accounts[account]
}

// awaitsHelm reports an uninstall that does not end by itself.
func (b *boat) awaitsHelm() bool {
	for _, w := range b.accounts {
		if !w.uninstalling.IsZero() && time.Since(w.uninstalling) >= briefUninstall {
			return true
		}
	}
	return false
}

// awaitHelm returns a Wait while Helm is at work on the release of an account that has gone. One that cannot be read delays nothing.
func (b *boat) awaitHelm(ctx context.Context, a Account) error {
	w, release := b.waitFor(a.Name), kube.HelmReleaseOf(a.Annotations)
	if release.Name == "" {
		return nil
	}
	latest, _ := kube.FindRevision(release, b.rec.Object, func(stored types.NamespacedName) (kube.Revision, error) {
		if !b.fleet.o.Config.GetsLifeboats(stored.Namespace) {
			return kube.Revision{}, nil
		}
		return b.fleet.o.Cluster.LatestRevision(ctx, stored)
	})
	now := time.Now()
	var until time.Time
	switch {
	case latest.Uninstalling():
		if w.uninstalling.IsZero() {
			w.uninstalling = now
		}
		if until = w.uninstalling.Add(briefUninstall); !until.After(now) {
			until = w.uninstalling.Add(uninstallPatience)
		}
	case latest.Installing() && !b.clusterFacts().claimed:
		// Helm makes the account before the TWD, but after its hooks.
		w.uninstalling, until = time.Time{}, reconcile.Earliest(now.Add(time.Second), w.gone.Add(b.fleet.timing.LifeboatStart))
	}
	if !until.After(now) {
		w.uninstalling = time.Time{}
		return nil
	}
	b.fleet.releases.Wake(awaitedRelease{b.group.key, latest})
	return Wait{until, fmt.Sprintf("Helm, which is at work on the release %s", release)}
}

type awaitedRelease struct {
	key    Key
	latest kube.Revision
}

// awaitRelease watches, since Flux installs again within moments of an uninstall.
func (f *Fleet) awaitRelease(ctx context.Context, r awaitedRelease) (next time.Time) {
	ctx, cancel := context.WithTimeout(ctx, uninstallPatience)
	defer cancel()
	if err := f.o.Cluster.AwaitRelease(ctx, r.latest); err == nil && ctx.Err() == nil {
		f.wake(r.key)
	}
	return time.Time{}
}

// useNewAccount waits until a cloud can know of an account, and then replaces any pods that run: their tokens died with the old one.
func (b *boat) useNewAccount(ctx context.Context, live *corev1.ServiceAccount) error {
	w := b.waitFor(live.Name)
	if w.uninstalling = (time.Time{}); w.uid != live.UID {
		w.uid, w.seen = live.UID, time.Now()
	}
	hasIdentity := slices.ContainsFunc(identityAnnotations, func(key string) bool { return live.Annotations[key] != "" })
	if known := w.seen.Add(config.IdentityDelay()); hasIdentity && time.Now().Before(known) {
		return Wait{known, "the cloud to see the ServiceAccount " + live.Name}
	}
	for name, d := range b.owned {
		pod := d.Spec.Template
		if b.rec.Phase != Launched || !kube.IsScaled(d) || pod.Spec.ServiceAccountName != live.Name || pod.Annotations[accountAnnotation] == string(live.UID) {
			continue
		}
		patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{"template":{"metadata":{"annotations":{%q:%q}}}}}`, d.UID, accountAnnotation, live.UID)
		if _, err := b.deployments().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager}); err != nil {
			return fmt.Errorf("replace the pods of Deployment %s: %w", name, err)
		}
	}
	delete(b.accounts, live.Name)
	return nil
}
