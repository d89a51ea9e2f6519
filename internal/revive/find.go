package revive

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/text"
)

// Request names a version to run again.
type Request struct {
	incident.Version
	// The target's address and namespace, and the tenant, each narrow the choice unless empty.
	incident.Target
	// K8sNamespace is the Kubernetes namespace that the version ran in.
	K8sNamespace string
	Replicas     int32
}

// Revival is what runs a version again.
type Revival struct {
	// Deployments holds one for each that the version had, which is one for each worker group.
	Deployments []*appsv1.Deployment
	// Obstacles keep the pods from starting, and Unverified is what they need and could not be checked.
	Obstacles, Unverified []string
	// Missing names what the obstacles are about.
	Missing []string
	// Image is the worker's as it was deployed, and Chart the label of that name, if its pod or its Deployment had one.
	Image, Chart string
	Warnings     []string
}

// ErrNoTemplate matches each failure of Prepare that trying again will not cure.
var ErrNoTemplate = errors.New("no usable pod template")

type noTemplateError struct{ error }

func (noTemplateError) Is(target error) bool { return target == ErrNoTemplate }

// template is a stored pod template.
type template struct {
	record
	pod    corev1.PodTemplateSpec
	start  start
	stored time.Time
}

// templates returns a version's, whoever's they are, and why each of the rest cannot be read.
func (s store) templates(ctx context.Context, v incident.Version) (found []template, unreadable []error, err error) {
	err = s.each(ctx, &v, func(secret *corev1.Secret) {
		r, err := decode(secret)
		t := template{record: r, stored: secret.CreationTimestamp.Time}
		if err == nil && (json.Unmarshal(secret.Data[templateKey], &t.pod) != nil || len(t.pod.Spec.Containers) == 0) {
			err = corrupt(secret.Name)
		}
		_ = json.Unmarshal(secret.Data[startKey], &t.start) // Most have none, and the template is whole without.
		if err != nil {
			unreadable = append(unreadable, err)
		} else if r.version() == v {
			found = append(found, t)
		}
	})
	return found, unreadable, err
}

// Prepare makes the Deployments for a version from its kept templates. It changes nothing.
func Prepare(ctx context.Context, cluster kubernetes.Interface, stateNamespace string, request Request) (Revival, error) {
	found, unreadable, err := store{cluster.CoreV1().Secrets(stateNamespace)}.templates(ctx, request.Version)
	switch {
	case err != nil:
		return Revival{}, err
	case len(found) == 0 && len(unreadable) > 0:
		return Revival{}, noTemplateError{errors.Join(unreadable...)}
	case len(found) == 0:
		return Revival{}, noTemplateError{fmt.Errorf("no pod template of %s is kept in the namespace %s: check the names and --state-namespace.\n"+
			"A template is kept only if the daemon saw the version's Deployment with kubernetes.keepPodTemplates on; "+
			"without one, use pinwatch rescue move", request.Version, stateNamespace)}
	}
	slices.SortFunc(found, func(a, b template) int {
		return cmp.Or(cmp.Compare(a.flags(), b.flags()), cmp.Compare(a.Child, b.Child))
	})
	chosen, warnings, err := choose(found, request)
	if err != nil {
		return Revival{}, noTemplateError{err}
	}
	first := chosen[0]
	revival := Revival{
		Warnings: warnings, Image: first.pod.Spec.Containers[0].Image, Chart: cmp.Or(first.pod.Labels[kube.ChartLabel], first.labels()[kube.ChartLabel]),
	}
	for _, err := range unreadable {
		revival.Warnings = append(revival.Warnings, err.Error())
	}
	var needs []Need
	for _, t := range chosen {
		d := t.deployment(request.Replicas)
		revival.Deployments, needs = append(revival.Deployments, d), append(needs, requiredBy(&d.Spec.Template.Spec)...)
		if image := movableImage(&d.Spec.Template.Spec); image != "" {
			revival.Warnings = append(revival.Warnings, fmt.Sprintf("the tag of %s may have moved to another build, which might not replay the runs: check it, or put the digest that ran in its place", image))
		}
	}
	revival.checkNeeds(ctx, cluster, first.K8sNamespace, needs)
	return revival, nil
}

// choose returns the templates of one tenant on one target, or says how to pick one.
func choose(found []template, request Request) (chosen []template, warnings []string, err error) {
	narrow := func(from []template, want string, of func(template) string) []template {
		return slices.DeleteFunc(slices.Clone(from), func(t template) bool { return want != "" && of(t) != want })
	}
	// Any TWD can name any deployment, so another namespace's template is used only when asked for.
	tenant := request.K8sNamespace
	if prefix, named := incident.DeploymentName(request.Deployment).K8sNamespace(); named && tenant == "" {
		tenant = prefix
	}
	chosen = narrow(found, tenant, func(t template) string { return t.K8sNamespace })
	chosen = narrow(chosen, request.Namespace, func(t template) string { return t.Namespace })
	// An alert names one of a server's addresses, which need not be the Connection's.
	if exact := narrow(chosen, request.Address, func(t template) string { return t.Address }); len(exact) > 0 {
		chosen = exact
	}
	if len(chosen) == 0 {
		return nil, nil, fmt.Errorf("no pod template of %s is kept for that Kubernetes and Temporal namespace. If you trust one of these, ask for it:\n%s",
			request.Version, choices(found))
	}
	first := chosen[0]
	if first.flags() != chosen[len(chosen)-1].flags() {
		return nil, nil, fmt.Errorf("several pod templates of %s are kept. Choose one:\n%s", request.Version, choices(chosen))
	}
	if request.Address != "" && first.Address != request.Address {
		warnings = append(warnings, fmt.Sprintf("these workers reached Temporal at %s: check that %s is the same server", first.Address, request.Address))
	}
	if tenant == "" {
		warnings = append(warnings, fmt.Sprintf("the template is that of %s in the namespace %s: check that the deployment was theirs", first.Child, first.K8sNamespace))
	}
	return chosen, warnings, nil
}

// flags returns the flags that choose the template.
func (t template) flags() string {
	return text.Shell("--k8s-namespace", t.K8sNamespace, "--address", t.Address, "--namespace", t.Namespace)
}

func choices(templates []template) string {
	var lines []string
	for _, t := range templates {
		lines = append(lines, "  "+t.flags())
	}
	return strings.Join(slices.Compact(lines), "\n")
}
