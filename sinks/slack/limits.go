package slack

import (
	"fmt"

	"github.com/pinwatch/pinwatch/internal/incident"
)

var limitUnits = map[incident.LimitName]string{
	incident.ControllerLimit: "undrained versions", incident.VersionLimit: "versions", incident.DeploymentLimit: "deployments", incident.QueueLimit: "task queues",
}

func limitTitle(i *incident.Incident) string {
	what := "A limit that stops rollouts is near"
	if i.Kind == incident.LimitReached {
		what = "A limit that stops rollouts is reached"
	}
	return fmt.Sprintf("%s: %d of %d %s", what, i.Limit.Used, i.Limit.Limit, limitUnits[i.Limit.Name])
}
