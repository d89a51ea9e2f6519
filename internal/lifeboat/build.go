package lifeboat

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/revive"
)

func (b *boat) core() coreclient.CoreV1Interface { return b.fleet.o.Cluster.Typed.CoreV1() }

func (b *boat) deployments() appsclient.DeploymentInterface {
	return b.fleet.o.Cluster.Typed.AppsV1().Deployments(b.rec.K8sNamespace)
}

// build copies all that can be found at once, since it may be in memory alone.
// The Deployments follow only when nothing that they need is missing.
func (b *boat) build(ctx context.Context) error {
	o := b.fleet.o
	templates, err := revive.Templates(ctx, o.Cluster.Typed, o.StateNamespace, b.rec.DeploymentRef, b.rec.BuildID)
	if err != nil {
		return err
	} else if len(templates) == 0 {
		return Failure{noTemplate, "no readable pod template of it is kept for the namespace " + b.rec.K8sNamespace}
	}
	var needs []revive.Need
	for _, t := range templates {
		if t.RanAt.Before(b.namespace.CreationTimestamp.Time) {
			return b.namespaceReplaced()
		}
		for _, n := range revive.Needs(&t.Pod.Spec) {
			needs = revive.AddNeed(needs, n)
		}
		b.rec.plan(Object{Kind: deploymentKind, Name: b.deploymentName(t), Original: t.Child, Replicas: o.Children.LastReplicas(b.rec.K8sNamespace, t.Child)})
	}
	b.rec.NamespaceUID = string(b.namespace.UID)

	copies, lacking := b.gather(ctx, needs, templates)
	if err := b.save(ctx); err != nil {
		return err
	}
	var errs []error
	for _, object := range copies {
		errs = append(errs, b.create(ctx, object))
	}
	if err := errors.Join(append(errs, lacking)...); err != nil {
		return err
	}
	for _, t := range templates {
		if err := b.create(ctx, b.rec.deployment(b.deploymentName(t), t)); err != nil {
			return err
		}
	}
	b.rec.enter(Standby)
	b.announce(ctx, incident.EventLifeboatPrepared)
	return nil
}

// deploymentName adds the lifeboat's ID only if the same build in another Temporal namespace has a lifeboat of that name.
func (b *boat) deploymentName(t revive.Template) string {
	for _, o := range b.rec.Objects {
		if o.Kind == deploymentKind && o.Original == t.Child {
			return o.Name
		}
	}
	name := suffixed(t.Child, "-lifeboat")
	if slices.ContainsFunc(b.group.boats, func(other *boat) bool { return other.rec.object(deploymentKind, name) != nil }) {
		return suffixed(t.Child, "-lifeboat-"+b.id)
	}
	return name
}

// gather notes the accounts and the copies in the record, and returns the copies that are yet to be made.
func (b *boat) gather(ctx context.Context, needs []revive.Need, templates []revive.Template) (copies []metav1.Object, err error) {
	var missing []string
	without := lacks{templates: templates}
	// Accounts go first, since they bring their pull Secrets.
	slices.SortStableFunc(needs, func(x, y revive.Need) int { return strings.Compare(y.Kind, x.Kind) })
	for i := 0; i < len(needs); i++ {
		n := needs[i]
		if !n.Copied() {
			without.uncopied = append(without.uncopied, n)
			continue
		}
		switch object, getErr := b.find(ctx, n); {
		case apierrors.IsNotFound(getErr) && n.Optional:
			without.absent = append(without.absent, n)
		case apierrors.IsNotFound(getErr):
			missing = append(missing, fmt.Sprintf("%s %s/%s", n.Kind, b.rec.K8sNamespace, n.Name))
		case getErr != nil:
			err = errors.Join(err, getErr)
		case n.Kind == revive.AccountKind:
			if live, found := object.(*corev1.ServiceAccount); found {
				b.rec.Accounts = append(b.rec.Accounts, accountOf(n.Name, live))
			}
			for _, name := range b.rec.account(n.Name).PullSecrets {
				needs = revive.AddNeed(needs, revive.Need{Kind: revive.SecretKind, Name: name, Optional: true})
			}
		case object != nil:
			changed := slices.ContainsFunc(templates, func(t revive.Template) bool { return t.RanWithOther(n, object) })
			b.rec.plan(Object{Kind: n.Kind, Name: b.rec.copyName(n.Name), Original: n.Name, Changed: changed})
			copies = append(copies, b.rec.copyOf(n.Name, object))
		}
	}
	if b.rec.Caveats = b.rec.caveats(without); len(missing) > 0 {
		return copies, Failure{missingObject, "its pods need what is gone, and was not in memory: " + strings.Join(missing, ", ")}
	}
	return copies, err
}

// find returns the original, or nil if the lifeboat has what it needs of that already.
func (b *boat) find(ctx context.Context, n revive.Need) (storable, error) {
	if n.Kind == revive.AccountKind && b.rec.account(n.Name) != nil {
		return nil, nil
	}
	if planned := b.rec.object(n.Kind, b.rec.copyName(n.Name)); planned != nil {
		made, err := getTrimmed(ctx, b.core(), objectKey{b.rec.K8sNamespace, n.Kind, planned.Name})
		if err == nil {
			return nil, b.own(planned, made)
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return b.fleet.o.PodObjects.get(ctx, objectKey{b.rec.K8sNamespace, n.Kind, n.Name}, b.namespace.CreationTimestamp.Time)
}

func (r *Record) plan(o Object) {
	if r.object(o.Kind, o.Name) == nil {
		r.Objects = append(r.Objects, o)
	}
}

func (r *Record) object(kind, name string) *Object {
	if i := slices.IndexFunc(r.Objects, func(o Object) bool { return o.Kind == kind && o.Name == name }); i >= 0 {
		return &r.Objects[i]
	}
	return nil
}

func (r *Record) account(name string) *Account {
	if i := slices.IndexFunc(r.Accounts, func(a Account) bool { return a.Name == name }); i >= 0 {
		return &r.Accounts[i]
	}
	return nil
}

// create makes a planned object, unless an earlier try has.
func (b *boat) create(ctx context.Context, object metav1.Object) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	var made metav1.Object
	var kind string
	var err error
	name, options := object.GetName(), metav1.CreateOptions{FieldManager: fieldManager}
	switch o := object.(type) {
	case *corev1.Secret:
		kind = revive.SecretKind
		made, err = b.core().Secrets(o.Namespace).Create(ctx, o, options)
	case *corev1.ConfigMap:
		kind = revive.ConfigMapKind
		made, err = b.core().ConfigMaps(o.Namespace).Create(ctx, o, options)
	case *appsv1.Deployment:
		if kind, made = deploymentKind, b.owned[name]; b.owned[name] == nil {
			made, err = b.deployments().Create(ctx, o, options)
		}
		if err == nil {
			b.owned[name] = made.(*appsv1.Deployment)
		}
	}
	if err != nil {
		return fmt.Errorf("create %s %s/%s: %w", kind, b.rec.K8sNamespace, name, err)
	}
	return b.own(b.rec.object(kind, name), made)
}

func (b *boat) own(planned *Object, made metav1.Object) error {
	if made.GetLabels()[Label] != b.rec.ID {
		return Failure{refused, fmt.Sprintf("%s %s/%s exists, and is not the lifeboat's", planned.Kind, b.rec.K8sNamespace, planned.Name)}
	}
	planned.UID = string(made.GetUID())
	return nil
}

// scale gives each Deployment the replicas that are wanted for it.
func (b *boat) scale(ctx context.Context, wanted func(*appsv1.Deployment, Object) int32) error {
	var errs []error
	for _, name := range b.rec.Deployments() {
		d := b.owned[name]
		if d == nil {
			continue
		}
		replicas := wanted(d, *b.rec.object(deploymentKind, name))
		if *d.Spec.Replicas == replicas {
			continue
		}
		callCtx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
		_, err := b.deployments().UpdateScale(callCtx, name, &autoscalingv1.Scale{
			ObjectMeta: metav1.ObjectMeta{Name: name, UID: d.UID}, Spec: autoscalingv1.ScaleSpec{Replicas: replicas},
		}, metav1.UpdateOptions{FieldManager: fieldManager})
		if cancel(); err != nil {
			errs = append(errs, fmt.Errorf("scale Deployment %s/%s: %w", b.rec.K8sNamespace, name, err))
		} else {
			d.Spec.Replicas = &replicas
		}
	}
	return errors.Join(errs...)
}

// removeObjects deletes what has the lifeboat's label and, if that was noted, its UID. The Deployments go first.
func (b *boat) removeObjects(ctx context.Context) error {
	for _, kind := range []string{deploymentKind, revive.SecretKind, revive.ConfigMapKind} {
		for _, o := range b.rec.Objects {
			if o.Kind != kind {
				continue
			}
			if err := ignoreNotFound(b.removeObject(ctx, o)); err != nil {
				return fmt.Errorf("delete %s %s/%s: %w", o.Kind, b.rec.K8sNamespace, o.Name, err)
			}
		}
	}
	for _, a := range b.rec.Accounts {
		if err := b.removeAccount(ctx, a); err != nil {
			return fmt.Errorf("remove ServiceAccount %s/%s: %w", b.rec.K8sNamespace, a.Name, err)
		}
	}
	return nil
}

func (b *boat) removeObject(ctx context.Context, o Object) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	only := func(uid types.UID) metav1.DeleteOptions { return *metav1.NewPreconditionDeleteOptions(string(uid)) }
	if o.Kind == deploymentKind {
		if d := b.owned[o.Name]; d != nil {
			return b.deployments().Delete(ctx, o.Name, only(d.UID))
		}
		return nil
	}
	made, err := getTrimmed(ctx, b.core(), objectKey{b.rec.K8sNamespace, o.Kind, o.Name})
	if err != nil || !b.rec.isOwn(o, made) {
		return err
	}
	b.fleet.o.PodObjects.takeBack(ctx, objectKey{b.rec.K8sNamespace, o.Kind, o.Original}, made)
	if o.Kind == revive.SecretKind {
		return b.core().Secrets(b.rec.K8sNamespace).Delete(ctx, o.Name, only(made.GetUID()))
	}
	return b.core().ConfigMaps(b.rec.K8sNamespace).Delete(ctx, o.Name, only(made.GetUID()))
}

func (r *Record) isOwn(o Object, found metav1.Object) bool {
	return found.GetLabels()[Label] == r.ID && (o.UID == "" || o.UID == string(found.GetUID()))
}
