package events

import (
	"context"
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	eventsclient "k8s.io/client-go/kubernetes/typed/events/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// scripted answers Create with an error in the namespace prod, and records where it was asked.
type scripted struct {
	eventsclient.EventInterface
	inProd error
	tried  []string
}

func (s *scripted) Events(string) eventsclient.EventInterface { return s }

func (s *scripted) Create(_ context.Context, event *eventsv1.Event, _ metav1.CreateOptions) (*eventsv1.Event, error) {
	s.tried = append(s.tried, event.Namespace)
	if event.Namespace == "prod" {
		return nil, s.inProd
	}
	return event, nil
}

func TestEventGoesBesideItsObjectIfItCan(t *testing.T) {
	resource, object := eventsv1.Resource("events"), &incident.Object{Namespace: "prod", Name: "crawler"}
	for name, c := range map[string]struct {
		object  *incident.Object
		allowed []string
		inProd  error
		want    string
		fails   bool
	}{
		"stored":                {object: object, want: "prod"},
		"told before":           {object: object, inProd: apierrors.NewAlreadyExists(resource, ""), want: "prod"},
		"namespace terminating": {object: object, inProd: apierrors.NewForbidden(resource, "", errors.New("terminating")), want: "prod pinwatch"},
		"namespace gone":        {object: object, inProd: apierrors.NewNotFound(resource, ""), want: "prod pinwatch"},
		"outage":                {object: object, inProd: apierrors.NewServiceUnavailable("down"), want: "prod", fails: true},
		"not ours to write in":  {object: object, allowed: []string{"staging"}, want: "pinwatch"},
		"no object":             {want: "pinwatch"},
	} {
		client := &scripted{inProd: c.inProd}
		err := New(client, "pinwatch", c.allowed).Send(t.Context(), incident.Audit{Event: incident.EventStranded, Object: c.object})
		assert.Equal(t, c.fails, err != nil, name)
		assert.Equal(t, c.want, strings.Join(client.tried, " "), name)
	}
}

func TestNoteFitsAndKeepsTheCount(t *testing.T) {
	long := strings.Repeat("é\n", 1000)
	got := note(incident.Audit{Event: incident.EventStranded, Count: 6, Error: long, Query: long, Runs: []incident.Run{{WorkflowID: long}}})
	assert.LessOrEqual(t, len(got), 1024)
	assert.True(t, utf8.ValidString(got))
	assert.NotContains(t, got, "\n")
	assert.Contains(t, got, incident.EventStranded.Message()+": 6 runs")
}
