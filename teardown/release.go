package teardown

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/ledger"
	"github.com/pinwatch/pinwatch/internal/lifeboat"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// patchGrace lets a running daemon finish a patch that it began before the marker was written.
const patchGrace = time.Second

// Result is what a release did.
type Result struct {
	// Complete is false if a finalizer or a manager identity may be left.
	Complete   bool      `json:"complete"`
	Finalizers []Object  `json:"finalizers_removed"`
	Managers   []Manager `json:"manager_identities_cleared"`
	// Lifeboats are left running.
	Lifeboats []Lifeboat `json:"lifeboats_left"`
	Errors    []string   `json:"errors"`
	// Warnings are about deployments that have no open teardown, and could not be looked at.
	Warnings []string `json:"warnings"`
}

// Object is an object that lost pinwatch's finalizer.
type Object struct {
	Kind      kube.Kind `json:"kind"`
	Namespace string    `json:"k8s_namespace"`
	Name      string    `json:"k8s_name"`
}

// Manager is a deployment whose manager identity was handed back.
type Manager struct {
	incident.Target
	Deployment string `json:"deployment"`
}

// Lifeboat is one that has objects, with the command that removes them.
type Lifeboat struct {
	incident.Target
	incident.Version
	Namespace string `json:"k8s_namespace"`
	Command   string `json:"command"`
}

type releaser struct {
	cluster        *kube.Cluster
	stateNamespace string
	namespaces     []string
	registry       *targets.Registry
	result         Result
}

// Release removes pinwatch's finalizers from the given namespaces, or else from the
// configured ones, hands back every manager identity, and gives up the open
// teardowns. One failure does not stop the rest.
func Release(ctx context.Context, cfg config.Config, cluster *kube.Cluster, stateNamespace string, namespaces []string) Result {
	pool := temporal.NewPool(temporal.Options{VisibilityRPS: cfg.Temporal.VisibilityRPS, CallTimeout: cfg.Temporal.CallTimeout})
	r := &releaser{
		cluster: cluster, stateNamespace: stateNamespace, namespaces: namespaces,
		registry: targets.New(cfg, cluster.Typed, pool, targets.Hooks{}),
		result:   Result{Finalizers: []Object{}, Managers: []Manager{}, Lifeboats: []Lifeboat{}, Errors: []string{}, Warnings: []string{}},
	}
	defer r.registry.Close()
	if len(namespaces) == 0 {
		r.namespaces = cfg.Kubernetes.Namespaces
	}
	// With no state namespace there is no daemon to tell.
	if err := writeMarker(ctx, cluster.Typed.CoreV1().ConfigMaps(stateNamespace), r.namespaces); apierrors.IsNotFound(err) {
		r.warn(fmt.Errorf("there is no namespace %s: if the daemon runs, name its own with --state-namespace, or it puts the finalizers back", stateNamespace))
	} else {
		r.fail(err)
	}
	// The finalizers go first: a controller promotes its version again if the
	// identity is free while the TWD exists.
	refs := r.removeFinalizers(ctx)
	if retry.Sleep(ctx, patchGrace, nil) {
		r.removeFinalizers(ctx)
	}
	r.clearManagers(ctx, refs)
	r.listLifeboats(ctx)
	r.result.Complete = len(r.result.Errors) == 0
	return r.result
}

func (r *releaser) listLifeboats(ctx context.Context) {
	records, _, err := lifeboat.Table(r.cluster.Typed.CoreV1().ConfigMaps(r.stateNamespace)).List(ctx)
	if err != nil {
		r.warn(fmt.Errorf("any lifeboats are left running: %w", err))
	}
	for _, id := range slices.Sorted(maps.Keys(records)) {
		if l := records[id]; len(l.Objects) > 0 && kube.InScope(r.namespaces, l.K8sNamespace) {
			r.result.Lifeboats = append(r.result.Lifeboats, Lifeboat{l.Target, l.Version(), l.K8sNamespace, l.RemovalCommand()})
		}
	}
}

func (r *releaser) fail(err error) {
	if err != nil && !slices.Contains(r.result.Errors, err.Error()) {
		r.result.Errors = append(r.result.Errors, err.Error())
	}
}

func (r *releaser) warn(err error) { r.result.Warnings = append(r.result.Warnings, err.Error()) }

// removeFinalizers returns the deployments of the TWDs that it found.
func (r *releaser) removeFinalizers(ctx context.Context) (refs []incident.DeploymentRef) {
	for _, namespace := range kube.Scope(r.namespaces) {
		twds, twdErr := r.cluster.ListTWDs(ctx, []string{namespace})
		connections, connectionErr := r.cluster.ListConnections(ctx, []string{namespace})
		r.fail(errors.Join(twdErr, connectionErr))
		connectionOf := kube.ConnectionFinder(connections)
		for _, t := range twds {
			ref := incident.DeploymentRef{Endpoint: targets.EndpointOf(t, connectionOf(t)), Deployment: t.Deployment()}
			if ref.Known() && temporal.SafeName(ref.Deployment) && !t.Controllers() {
				_ = r.registry.LoadSecret(ctx, ref) // Before the Secret can go. A failure shows when it is used.
				refs = append(refs, ref)
			}
			r.remove(ctx, &t.Meta, kube.TWDFinalizer)
		}
		for _, c := range connections {
			r.remove(ctx, &c.Meta, kube.ConnectionFinalizer)
		}
	}
	return refs
}

func (r *releaser) remove(ctx context.Context, m *kube.Meta, finalizer string) {
	if !m.Has(finalizer) {
		return
	}
	err := r.cluster.SetFinalizer(ctx, m, finalizer, false)
	if apierrors.IsConflict(err) {
		err = r.cluster.RemoveFinalizer(ctx, m, finalizer)
	}
	removed := Object{Kind: m.Kind, Namespace: m.Namespace, Name: m.Name}
	if r.fail(err); err == nil && !slices.Contains(r.result.Finalizers, removed) {
		r.result.Finalizers = append(r.result.Finalizers, removed)
	}
}

// clearManagers goes through the open teardowns, and then through the TWDs'
// deployments in case a record was lost.
func (r *releaser) clearManagers(ctx context.Context, refs []incident.DeploymentRef) {
	table := ledger.Teardowns(r.cluster.Typed.CoreV1().ConfigMaps(r.stateNamespace))
	records, unreadable, err := table.List(ctx)
	r.fail(err)
	for _, bad := range unreadable {
		r.fail(bad)
	}
	failed := map[incident.Endpoint]error{}
	handBack := func(ref incident.DeploymentRef) error {
		if failed[ref.Endpoint] == nil {
			failed[ref.Endpoint] = r.clearManager(ctx, ref)
		}
		return failed[ref.Endpoint]
	}
	for id, record := range records {
		if !kube.InScope(r.namespaces, record.Object.Namespace) {
			continue
		}
		if err := r.finishTakeover(ctx, record); err != nil {
			r.fail(fmt.Errorf("%s may be left half taken over from the worker controller; run this again: %w", record.Deployment, err))
			continue
		}
		if record.MayManage {
			if err := handBack(record.DeploymentRef); err != nil {
				r.fail(fmt.Errorf("%s may still have pinwatch as its manager; run this again: %w", record.Deployment, err))
				continue
			}
		}
		r.fail(table.Delete(ctx, id))
	}
	for _, ref := range refs {
		if failed[ref.Endpoint] == nil && handBack(ref) != nil {
			r.warn(fmt.Errorf("could not look for manager identities in %s: %w", ref.Target, failed[ref.Endpoint]))
		}
	}
}

// finishTakeover removes what a takeover has left of the worker controller's finalizers, which the controller no longer can.
func (r *releaser) finishTakeover(ctx context.Context, record deletion.Record) error {
	if !record.TakenOver || record.TakeoverDone {
		return nil
	}
	ref := connectionOf(record)
	twds, err := r.cluster.ListTWDs(ctx, []string{ref.Namespace})
	if err != nil {
		return err
	}
	return removeControllerFinalizers(ctx, r.cluster, record, connectionUsers{twds: twds})
}

func (r *releaser) clearManager(ctx context.Context, ref incident.DeploymentRef) error {
	client := r.registry.ClientToChange(ref)
	if client == nil {
		return nil // So it was never taken.
	}
	d, err := client.DescribeDeployment(ctx, ref.Deployment)
	if d == nil || d.Manager != temporal.Identity {
		return err
	}
	if err = client.ClearManager(ctx, d); err != nil {
		// A running daemon hands it back too, and may have been first.
		if d, again := client.DescribeDeployment(ctx, ref.Deployment); again != nil || (d != nil && d.Manager == temporal.Identity) {
			return err
		}
	}
	r.result.Managers = append(r.result.Managers, Manager{Target: ref.Target, Deployment: ref.Deployment})
	return nil
}
