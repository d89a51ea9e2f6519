package advice

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
)

// ForGate is For for a finding of check. Runs that are well are no relief there: they are why it blocks.
func ForGate(f incident.Finding, w Wording) Plan {
	plan := For(f, w)
	served := f.Kind == incident.AtRisk && f.Workers == incident.WorkersPolling && f.StuckWorkflowID == ""
	if !served {
		return plan
	}
	runs := text.Count(f.Count, "open run") + " are"
	if f.Count == 1 {
		runs = "1 open run is"
	}
	if f.UpperBound {
		runs = "at most " + runs
	}
	plan.Say = strings.TrimSpace(fmt.Sprintf("Not safe to delete: %s pinned to this version, and would be stranded without its workers. %s", runs, onGates(f)))
	return plan
}

// AfterStoppedUninstall is for a Helm release whose pre-delete hook has failed. Helm's own choice of a revision is the one before.
func AfterStoppedUninstall(namespace, release string, revision int) Plan {
	return Plan{
		Say: fmt.Sprintf("This stops the uninstall of %s, with nothing deleted. Helm leaves the release in \"uninstalling\", and refuses to upgrade it.", release),
		Commands: []incident.Command{
			{Purpose: "To keep the release, roll it back now", Line: text.Shell("helm", "rollback", "--namespace", namespace, release, strconv.Itoa(revision))},
			{Purpose: "Or, once the above is dealt with, uninstall it again", Line: text.Shell("helm", "uninstall", "--namespace", namespace, release)},
		},
	}
}

// RemoveRevived deletes a revived Deployment that is no longer needed.
func RemoveRevived(namespace, name string) string {
	return deleteDeployments(namespace, []string{name})
}

// RemoveRevivedIfLabelled is for a name that a worker has reported, and that nobody has seen in Kubernetes.
func RemoveRevivedIfLabelled(namespace, name, label string) string {
	return deleteDeployments(namespace, []string{"--selector", label, "--field-selector", "metadata.name=" + name})
}
