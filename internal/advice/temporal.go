package advice

import (
	"slices"
	"strings"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
)

// Server spells the commands that name a Temporal namespace.
type Server struct {
	incident.Target
	// Flags are more words that the reader needs to reach it.
	Flags []string
	// incident, if set, are the words that give pinwatch all of that.
	incident []string
}

// line takes a command's fixed words as one string.
func (s Server) line(command string, flags ...string) string {
	target := slices.Concat([]string{"--address", s.Address, "--namespace", s.Namespace}, s.Flags)
	if s.incident != nil && strings.HasPrefix(command, "pinwatch ") {
		target = s.incident
	}
	return text.Shell(slices.Concat(strings.Fields(command), target, flags)...)
}

func versionFlags(v incident.Version) []string {
	return []string{"--deployment-name", v.Deployment, "--build-id", v.BuildID}
}

func (s Server) explain(workflowID string) string {
	return s.line("pinwatch explain", "--workflow-id", workflowID)
}

func (s Server) describeQueue(name string) string {
	return s.line("temporal task-queue describe", "--task-queue", name)
}

func (s Server) changeDeployment(verb, deployment string, flags ...string) string {
	return s.line("temporal worker deployment "+verb, slices.Concat([]string{"--deployment-name", deployment}, flags, []string{"--yes"})...)
}

func (s Server) unsetManager(deployment string) string {
	return s.changeDeployment("manager-identity unset", deployment)
}

// ShowHistory is for a run that has closed, or whose task fails.
func (s Server) ShowHistory(run incident.Run) incident.Command {
	return incident.Command{Purpose: "Read its history", Line: s.line("temporal workflow show", "--workflow-id", run.WorkflowID, "--run-id", run.RunID)}
}

// ExplainLatestRun is for a run that has continued as new.
func (s Server) ExplainLatestRun(workflowID string) incident.Command {
	return incident.Command{Purpose: "Explain the workflow's latest run", Line: s.explain(workflowID)}
}

// ShowLastPolls is for a task that waits although its queue lists workers.
func (s Server) ShowLastPolls(queue string) incident.Command {
	return incident.Command{Purpose: "See when its workers last polled, and the backlog", Line: s.describeQueue(queue)}
}

// ShowEndpoint is for a Nexus operation that nobody answers.
func (s Server) ShowEndpoint(name string) incident.Command {
	return incident.Command{
		Purpose: "See the endpoint's namespace and task queue (on Temporal Cloud, in its UI)",
		Line:    s.line("temporal operator nexus endpoint get", "--name", name),
	}
}

// PauseSchedule is for a Schedule that needs a queue which is about to lose its workers.
func (s Server) PauseSchedule(id string) incident.Command {
	return incident.Command{
		Purpose: "If its work is to stop with these workers, pause the Schedule",
		Line:    s.line("temporal schedule toggle", "--schedule-id", id, "--pause", "--reason", "its workers are being deleted"),
	}
}

// ClearManager is for a worker controller that another's manager identity may lock out.
func (s Server) ClearManager(deployment string) incident.Command {
	return incident.Command{Purpose: "If its log names the manager identity, clear that", Line: s.unsetManager(deployment)}
}

// MakeCurrent is for a TWD that came back after its routing was cleared.
func (s Server) MakeCurrent(v incident.Version) incident.Command {
	return incident.Command{
		Purpose: "Make the returned version current (check the build ID first)",
		Line:    s.changeDeployment("set-current-version", v.Deployment, "--build-id", v.BuildID),
	}
}
