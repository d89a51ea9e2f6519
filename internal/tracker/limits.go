package tracker

import (
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Inventoried takes in the limits that a namespace is near. Only a complete inventory resolves an incident, or lowers it.
func (t *Tracker) Inventoried(namespaceID string, started time.Time, warnings []incident.Finding, complete bool) {
	warnings = slices.Clone(warnings)
	for n, f := range warnings {
		if t.situations != nil && f.Deployment != "" {
			warnings[n].Object = t.situations.ObjectOf(f)
		}
	}
	at := now()
	t.mu.Lock()
	found := map[string]bool{}
	for _, f := range warnings {
		found[f.ID] = true
		t.change(f.ID, func(i incident.Incident) incident.Incident { return i.Found(f, complete, at) })
	}
	for id, entry := range t.incidents {
		if complete && entry.Kind.AboutLimit() && !found[id] && t.isIn(entry.Incident, namespaceID) {
			t.change(id, func(i incident.Incident) incident.Incident { return i.Missed(incident.Miss{Started: started}, at) })
		}
	}
	t.mu.Unlock()
	t.wake()
	t.writer.Wake()
}
