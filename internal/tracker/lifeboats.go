package tracker

import (
	"context"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// SetLifeboat takes in a lifeboat's present state. It makes no call unless that is news to its incident.
func (t *Tracker) SetLifeboat(ctx context.Context, id string, report incident.LifeboatReport) {
	t.mu.Lock()
	t.lifeboats[id] = report
	entry := t.incidents[report.IncidentID]
	if entry == nil || entry.Lifeboat == report.Lifeboat {
		t.mu.Unlock()
		return
	}
	known, deadlock := *entry.Incident, t.deadlocks()[t.deploymentOf(entry.Finding)]
	t.mu.Unlock()

	// A lifeboat's step follows a change in the cluster, and its message must not come with the advice from before that.
	var situation *incident.Situation
	if known.Open() && t.situations != nil {
		readCtx, cancel := context.WithTimeout(ctx, firstReadTimeout)
		defer cancel()
		situation, _ = t.situations.NewReading()(readCtx, known.Finding, deadlock) // What fails is read again in its turn.
	}
	t.changeNow(ctx, report.IncidentID, func(i incident.Incident) incident.Incident {
		if situation != nil {
			i = i.Situated(situation, now())
		}
		return i.WithLifeboat(report.Lifeboat, now())
	})
}

// standingBy returns the state that all of a deployment's lifeboats have, if that is to stand by. The caller holds the lock.
func (t *Tracker) standingBy(f incident.Finding) (all incident.Lifeboat) {
	for _, report := range t.lifeboats {
		switch {
		case report.Target != f.Target || report.Deployment != f.Deployment || report.State == incident.LifeboatRetired:
		case report.State != incident.LifeboatStandby:
			return incident.Lifeboat{}
		default:
			all.State, all.AwaitsLaunch = report.State, all.AwaitsLaunch || report.AwaitsLaunch
		}
	}
	return all
}

// KeepLifeboats forgets every other lifeboat. Of those, an incident goes on showing only one that has retired.
func (t *Tracker) KeepLifeboats(incidentIDs map[string]bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, report := range t.lifeboats {
		if !incidentIDs[report.IncidentID] {
			delete(t.lifeboats, id)
		}
	}
	for id, entry := range t.incidents {
		if state := entry.Lifeboat.State; entry.Kind.Pinned() && !incidentIDs[id] && state != "" && state != incident.LifeboatRetired {
			t.change(id, func(i incident.Incident) incident.Incident { return i.WithLifeboat(incident.Lifeboat{}, now()) })
			t.writer.Wake()
		}
	}
}

// IsOpen reports whether an incident is open. Until the ledger has been read, it may be.
func (t *Tracker) IsOpen(incidentID string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	entry := t.incidents[incidentID]
	return (entry != nil && entry.Open()) || !t.loaded.Load()
}

// lifeboatOf returns the zero report for an incident that has none. The caller holds the lock.
func (t *Tracker) lifeboatOf(incidentID string) incident.LifeboatReport {
	for _, report := range t.lifeboats {
		if report.IncidentID == incidentID {
			return report
		}
	}
	return incident.LifeboatReport{}
}
