package tracker

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/ledger"
)

var incidentID = regexp.MustCompile(`^[0-9a-f]{10}$`)

// Lookup returns one stored incident.
func Lookup(ctx context.Context, table *ledger.Table[incident.Incident], id string) (incident.Incident, error) {
	if err := checkID(id); err != nil {
		return incident.Incident{}, err
	}
	stored, err := table.Get(ctx, id)
	if errors.Is(err, ledger.ErrNotFound) {
		err = noSuchIncident(id)
	}
	return stored, err
}

// SetAck acknowledges the present revision of an open incident, or with nil
// withdraws any acknowledgement. The leader learns of it through the ledger.
func SetAck(ctx context.Context, table *ledger.Table[incident.Incident], id string, ack *incident.Ack) (incident.Incident, error) {
	var result incident.Incident
	if err := checkID(id); err != nil {
		return result, err
	}
	err := table.Update(ctx, id, func(stored *incident.Incident, exists bool) error {
		if !exists {
			return noSuchIncident(id)
		}
		if ack != nil {
			if !stored.Open() {
				return fmt.Errorf("incident %s is resolved, so there is nothing to acknowledge", id)
			}
			ack.Revision = stored.Revision
		}
		stored.Ack = ack
		result = *stored
		return nil
	})
	return result, err
}

func checkID(id string) error {
	if !incidentID.MatchString(id) {
		return fmt.Errorf("%q is not an incident ID, which is ten hex digits; pinwatch incidents lists them", id)
	}
	return nil
}

func noSuchIncident(id string) error {
	return fmt.Errorf("there is no incident %s; check the ID with pinwatch incidents --all, and --state-namespace", id)
}
