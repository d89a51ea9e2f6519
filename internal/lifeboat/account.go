package lifeboat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/revive"
)

// Cloud identities are bound to a ServiceAccount's name, so one that is gone is not
// copied but made again under that name, in such a way that a reinstall adopts it.

// Account is all that it takes to make a ServiceAccount again.
type Account struct {
	Name        string            `json:"name"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Automount   *bool             `json:"automount,omitempty"`
	PullSecrets []string          `json:"pull_secrets,omitempty"`
	// Applier is the field manager that made it by server-side apply, as Helm 4 does.
	Applier string `json:"applier,omitempty"`
	// UID is that of the account whose tokens the pods have, or would get.
	UID string `json:"uid,omitempty"`
}

// isForeignMark reports a key by which the account would be pruned, which holds a
// whole manifest, or which would keep the pods from mounting the copies.
func isForeignMark(key, value string) bool {
	return revive.IsGitOpsMark(key, value) || key == corev1.LastAppliedConfigAnnotation || key == "kubernetes.io/enforce-mountable-secrets"
}

func trimAccount(a *corev1.ServiceAccount) {
	maps.DeleteFunc(a.Labels, isForeignMark)
	maps.DeleteFunc(a.Annotations, isForeignMark)
	for i := range a.ManagedFields {
		a.ManagedFields[i].FieldsV1 = nil
	}
	a.OwnerReferences, a.Secrets = nil, nil
}

func pullSecretsOf(object storable) (names []string) {
	if account, ok := object.(*corev1.ServiceAccount); ok {
		for _, secret := range account.ImagePullSecrets {
			names = append(names, secret.Name)
		}
	}
	return names
}

// accountOf takes a trimmed ServiceAccount.
func accountOf(name string, live *corev1.ServiceAccount) Account {
	a := Account{
		Name: name, Labels: maps.Clone(live.Labels), Annotations: live.Annotations, Automount: live.AutomountServiceAccountToken, PullSecrets: pullSecretsOf(live),
		UID: string(live.UID),
	}
	delete(a.Labels, Label)
	if i := slices.IndexFunc(live.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Operation == metav1.ManagedFieldsOperationApply }); i >= 0 {
		a.Applier = live.ManagedFields[i].Manager
	}
	return a
}

// findGoneAccounts spares a launch in this pass the wait for a read of each account that has gone.
func (b *boat) findGoneAccounts(ctx context.Context) {
	b.goneAccounts = map[string]bool{}
	if b.rec.Phase != Standby {
		return
	}
	for _, a := range b.rec.Accounts {
		_, err := b.core().ServiceAccounts(b.rec.K8sNamespace).Get(ctx, a.Name, metav1.GetOptions{})
		b.goneAccounts[a.Name] = apierrors.IsNotFound(err)
	}
}

// keepAccounts makes again those that are gone, as they were last seen. It returns a Wait until pods may start with them.
func (b *boat) keepAccounts(ctx context.Context) error {
	var errs []error
	var waiting error
	for i := range b.rec.Accounts {
		err := b.keepAccount(ctx, &b.rec.Accounts[i])
		if errors.As(err, new(Wait)) {
			waiting = err
		} else if err != nil {
			errs = append(errs, fmt.Errorf("ServiceAccount %s/%s: %w", b.rec.K8sNamespace, b.rec.Accounts[i].Name, err))
		}
	}
	return cmp.Or(errors.Join(errs...), waiting)
}

func (b *boat) keepAccount(ctx context.Context, a *Account) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	live, err := b.ensureAccount(ctx, a)
	if err != nil {
		return err
	}
	trimAccount(live)
	if err := b.handToApplier(ctx, *a, live); err != nil {
		return err
	}
	if replaced := b.accounts[a.Name] != nil || (a.UID != "" && a.UID != string(live.UID)); replaced {
		if err := b.useNewAccount(ctx, live); err != nil {
			return err
		}
	}
	if a.UID = string(live.UID); live.Labels[Label] == "" {
		pullSecrets := a.PullSecrets // The pods have copies of these.
		*a = accountOf(a.Name, live)
		a.PullSecrets = pullSecrets
	}
	return nil
}

func (b *boat) ensureAccount(ctx context.Context, a *Account) (*corev1.ServiceAccount, error) {
	accounts := b.core().ServiceAccounts(b.rec.K8sNamespace)
	if !b.goneAccounts[a.Name] {
		if live, err := accounts.Get(ctx, a.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return live, err
		}
	}
	if err := b.awaitHelm(ctx, *a); err != nil {
		return nil, err
	}
	labels := map[string]string{Label: b.rec.ID}
	maps.Copy(labels, a.Labels)
	live, err := accounts.Create(ctx, &corev1.ServiceAccount{
		ObjectMeta: metav1.ObjectMeta{Name: a.Name, Labels: labels, Annotations: a.Annotations}, AutomountServiceAccountToken: a.Automount,
	}, metav1.CreateOptions{FieldManager: fieldManager})
	if apierrors.IsAlreadyExists(err) {
		return accounts.Get(ctx, a.Name, metav1.GetOptions{}) // Another lifeboat, or a reinstall, was quicker.
	}
	return live, err
}

// handToApplier gives a re-created account's fields back to their applier, whose next apply would otherwise conflict wherever a value has changed.
func (b *boat) handToApplier(ctx context.Context, a Account, live *corev1.ServiceAccount) error {
	if live.Labels[Label] == "" || a.Applier == "" || len(live.ManagedFields) == 0 || live.ManagedFields[0].Manager != fieldManager {
		return nil
	}
	patch := kube.JSONPatch(
		kube.Operation{Op: "test", Path: "/metadata/uid", Value: string(live.UID)},
		kube.Operation{Op: "test", Path: "/metadata/managedFields/0/manager", Value: fieldManager},
		kube.Operation{Op: "replace", Path: "/metadata/managedFields/0/manager", Value: a.Applier},
		kube.Operation{Op: "replace", Path: "/metadata/managedFields/0/operation", Value: string(metav1.ManagedFieldsOperationApply)},
	)
	_, err := b.core().ServiceAccounts(b.rec.K8sNamespace).Patch(ctx, a.Name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	if apierrors.IsInvalid(err) {
		return nil // It has changed since it was read.
	}
	return err
}

// removeAccount deletes one that a lifeboat made, unless another lifeboat still uses it. One that was adopted only loses the label.
func (b *boat) removeAccount(ctx context.Context, a Account) error {
	ctx, cancel := context.WithTimeout(ctx, 3*kube.CallTimeout)
	defer cancel()
	accounts := b.core().ServiceAccounts(b.rec.K8sNamespace)
	live, err := accounts.Get(ctx, a.Name, metav1.GetOptions{})
	if err != nil || live.Labels[Label] == "" {
		return ignoreNotFound(err)
	}
	adopted, shared := b.adopted(a, live), false
	err = kube.EachListed(ctx, b.deployments().List, metav1.ListOptions{Limit: 50}, kube.CallTimeout, func(d *appsv1.Deployment) {
		if d.Spec.Template.Spec.ServiceAccountName == a.Name && d.DeletionTimestamp == nil {
			adopted, shared = adopted || d.Labels[Label] == "", shared || d.Labels[Label] != ""
		}
	})
	switch {
	case err != nil:
	case adopted:
		patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"labels":{%q:null}}}`, live.UID, Label)
		_, err = accounts.Patch(ctx, a.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	case !shared:
		err = accounts.Delete(ctx, a.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &live.UID, ResourceVersion: &live.ResourceVersion}})
	}
	return ignoreNotFound(err)
}

// adopted reports a sign that the account is another's now. Helm 3 leaves none on one that it need not change.
func (b *boat) adopted(a Account, live *corev1.ServiceAccount) bool {
	written := slices.ContainsFunc(live.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager != fieldManager && e.Manager != a.Applier })
	return written || len(live.OwnerReferences) > 0 || slices.ContainsFunc(b.fleet.o.TWDs.All(), func(t *kube.TWD) bool {
		sameRelease := t.Release != "" && t.Release == b.rec.Object.Release
		return t.Namespace == b.rec.K8sNamespace && !t.Terminating() && (sameRelease || t.Deployment() == b.rec.Deployment)
	})
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
