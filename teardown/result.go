package teardown

import (
	"context"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/incident"
)

// announce tells how the teardown ended. The incidents of one that was
// skipped stay held until its record is closed.
func (j *job) announce(ctx context.Context) error {
	event := incident.EventTeardownSkipped
	if j.rec.Skip == "" {
		event = incident.EventTeardownCompleted
	} else if j.rec.Phase() == deletion.Failed {
		event = incident.EventTeardownFailed
	}
	audit := j.audit(event, j.rec.DeploymentRef, "")
	audit.Reason, audit.Detail = string(j.rec.Skip), j.rec.Skip.Wording()
	if j.rec.Skip != "" && j.rec.RestoreAnnounced {
		audit.Detail += "; its routing was put back for the workers that still poll"
	} else if j.rec.Skip != "" && j.rec.Cleared {
		audit.Detail += "; its routing had already been cleared"
	}
	recordLost := j.rec.Skip == deletion.NoFinalizer && j.managedByPinwatch && j.e.isAlone(j)
	if recordLost {
		audit.Detail += "; a teardown had begun, whose ledger record must have been deleted"
	}
	if recordLost || (event == incident.EventTeardownFailed && j.rec.MayManage) {
		audit.Detail += "; pinwatch may still be its manager, which locks a controller out. To clear that: " +
			advice.Server{Target: j.rec.Target}.ClearManager(j.deployment).Line
	}
	if err := j.e.o.Reporter.Record(ctx, audit); err != nil {
		return err
	}
	j.rec.Announced = true
	if j.rec.Completed && j.rec.Install != deletion.InstallLost {
		j.e.letIncidentsGo(j)
	}
	if j.rec.Known() {
		j.e.o.Ended(j.rec.DeploymentRef)
	}
	return nil
}
