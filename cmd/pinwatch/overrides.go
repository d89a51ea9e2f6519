package main

import (
	"fmt"
	"io"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
)

// overrideView is what a rescue has left, as `versions` and `incidents` print it.
type overrideView struct {
	IncidentID string `json:"incident_id,omitempty"`
	incident.Target
	incident.LeftOverride
	advice.Plan
}

func overrideViews(overrides []incident.LeftOverride, target incident.Target, incidentID string, to reader) (views []overrideView) {
	for _, o := range overrides {
		views = append(views, overrideView{incidentID, target, o, to.place.Fit(advice.ForOverride(o, to.server(target)))})
	}
	return views
}

func printOverrides(w io.Writer, overrides []overrideView) {
	for _, o := range overrides {
		var ids []string
		for _, run := range o.Runs {
			ids = append(ids, run.WorkflowID)
		}
		where := "namespace " + o.Namespace
		if o.IncidentID != "" {
			where += " (" + o.IncidentID + ")"
		}
		fmt.Fprintf(w, "\nOverride left in %s: %s\n", text.Terminal(where), text.Terminal(text.SomeOf(ids, o.Count)))
		printAdvice(w, "  ", o.Plan)
	}
}
