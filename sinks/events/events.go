// Package events stores audit records as Kubernetes Events.
//
// It calls Create itself, because client-go's recorders merge Events, drop them
// under load and lose them at exit.
package events

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	eventsclient "k8s.io/client-go/kubernetes/typed/events/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
	"github.com/pinwatch/pinwatch/sinks"
)

const (
	incidentLabel = "pinwatch.dev/incident"
	callTimeout   = 10 * time.Second

	// The API server's limits, in bytes.
	maxNote     = 1024
	maxInstance = 128
)

// Sink creates Events.
type Sink struct {
	client         eventsclient.EventsGetter
	stateNamespace string
	namespaces     []string
	instance       string
}

// New returns a sink that puts an Event beside its object if it can, and else
// in the state namespace. Unless namespaces is empty, it tries no others.
func New(client eventsclient.EventsGetter, stateNamespace string, namespaces []string) *Sink {
	host, _ := os.Hostname()
	return &Sink{
		client: client, stateNamespace: stateNamespace, namespaces: namespaces,
		instance: text.Truncate(cmp.Or(host, "pinwatch"), maxInstance),
	}
}

// Name implements sinks.Sink.
func (*Sink) Name() string { return "events" }

// Takes leaves the batches of run IDs to the logs.
func (*Sink) Takes(event incident.Event) bool { return event != incident.EventListed }

// Send creates the record's Event, unless it exists.
func (s *Sink) Send(ctx context.Context, audit incident.Audit) error {
	event := s.event(audit)
	namespace := event.Regarding.Namespace
	if len(s.namespaces) > 0 && !slices.Contains(s.namespaces, namespace) {
		namespace = s.stateNamespace
	}
	err := s.create(ctx, namespace, event)
	// A terminating namespace answers 403, and an absent one 404.
	if namespace != s.stateNamespace && (apierrors.IsForbidden(err) || apierrors.IsNotFound(err)) {
		namespace = s.stateNamespace
		err = s.create(ctx, namespace, event)
	}
	if err == nil || apierrors.IsAlreadyExists(err) {
		return nil
	}
	return &sinks.Failure{Err: fmt.Errorf("create an Event in %s: %w", namespace, err), Isolated: apierrors.IsInvalid(err)}
}

func (s *Sink) create(ctx context.Context, namespace string, event *eventsv1.Event) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	event.Namespace = namespace
	_, err := s.client.Events(namespace).Create(ctx, event, metav1.CreateOptions{})
	return err
}

func (s *Sink) event(audit incident.Audit) *eventsv1.Event {
	event := &eventsv1.Event{
		ObjectMeta:          metav1.ObjectMeta{Name: "pinwatch." + incident.Hash(string(audit.Event), audit.ID)},
		EventTime:           metav1.NewMicroTime(audit.Time),
		ReportingController: "pinwatch.dev/pinwatch",
		ReportingInstance:   s.instance,
		Action:              "Report",
		Reason:              string(audit.Event),
		Type:                corev1.EventTypeNormal,
		Note:                note(audit),
		// An Event must regard something, and that must have a namespace.
		Regarding: corev1.ObjectReference{APIVersion: "v1", Kind: "Namespace", Namespace: s.stateNamespace, Name: s.stateNamespace},
	}
	if audit.Event.Warning() {
		event.Type = corev1.EventTypeWarning
	}
	if audit.IncidentID != "" {
		event.Labels = map[string]string{incidentLabel: audit.IncidentID}
	}
	if o := audit.Object; o != nil && o.Namespace != "" {
		event.Regarding = corev1.ObjectReference{
			APIVersion: o.APIVersion, Kind: o.Kind, Namespace: o.Namespace, Name: o.Name, UID: types.UID(o.UID),
		}
	}
	return event
}

// note puts what matters most first, since the end may be cut.
func note(a incident.Audit) string {
	var facts []string
	add := func(label, value string) {
		if value != "" {
			facts = append(facts, label+text.Truncate(text.Terminal(value), maxNote/2))
		}
	}
	if a.Count > 0 {
		runs := text.Count(a.Count, "run")
		if a.UpperBound {
			runs = "at most " + runs
		}
		add("", runs)
	}
	add("", string(a.Kind))
	add("incident ", a.IncidentID)
	add("deployment ", a.Deployment)
	add("build ", a.BuildID)
	add("Temporal namespace ", a.Namespace)
	add("owner ", string(a.Owner))
	add("reason ", a.Reason)
	add("", strings.TrimSuffix(a.Detail, "."))
	add("error: ", a.Error)
	ids := make([]string, len(a.Runs))
	for n, run := range a.Runs {
		ids[n] = run.WorkflowID
	}
	add("workflows ", strings.Join(ids, ", "))
	add("query ", a.Query)
	if len(facts) == 0 {
		return a.Event.Message()
	}
	return text.Truncate(a.Event.Message()+": "+strings.Join(facts, "; "), maxNote)
}
