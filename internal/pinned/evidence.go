package pinned

import (
	"context"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// SampleSize is how many runs an audit record names. The rest are found by its
// query, and logged in batches once they are stranded.
const SampleSize = 100

// Evidence is what is put on record about a version's open pinned runs.
type Evidence struct {
	temporal.Pinned
	// Sample is empty for a deployment that may be another Kubernetes namespace's, whose
	// workflow IDs must not reach this one's Events.
	Sample  []incident.Run
	foreign bool
}

// Gather adds a sample of the runs to a count. If the listing fails, the evidence holds the rest.
func Gather(ctx context.Context, client *temporal.Client, v incident.Version, counted temporal.Pinned, foreign bool) (Evidence, error) {
	e := Evidence{Pinned: counted, foreign: foreign}
	if foreign {
		return e, nil
	}
	err := client.ListPinned(ctx, v, SampleSize, func(run incident.Run) error {
		e.Sample = append(e.Sample, run)
		return nil
	})
	return e, err
}

// Report completes an audit record about the version, and returns it with the finding that says the same.
func (e Evidence) Report(audit incident.Audit) (incident.Audit, incident.Finding) {
	audit.Count, audit.UpperBound = e.Count, e.UpperBound
	audit.Query, audit.Runs = e.Query, e.Sample
	finding := incident.Finding{
		ID: audit.IncidentID, Kind: incident.AtRisk, Target: audit.Target, Version: audit.Version,
		Count: e.Count, UpperBound: e.UpperBound, Query: e.Query, Runs: e.Sample,
		ForceDelete: audit.Event == incident.EventStranded, Owner: audit.Owner, Cause: audit.Detail,
	}
	if !e.foreign {
		finding.Object = audit.Object
	}
	return audit, finding
}
