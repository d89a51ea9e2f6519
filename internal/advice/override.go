package advice

import (
	"fmt"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
)

// ForOverride gives the command that clears an override, which is the rescue itself. That would also move
// any run that is still on the source, so it acts unasked only where it can name every run.
func ForOverride(o incident.LeftOverride, server Server) Plan {
	flags := versionFlags(o.Version)
	if o.ToBuildID != "" {
		flags = append(flags, "--to-build-id", o.ToBuildID)
	}
	if o.ToBuildID != "" && o.ToDeployment != o.Deployment {
		flags = append(flags, "--to-deployment-name", o.ToDeployment)
	}
	everyRunIsNamed := len(o.Runs) == o.Count && !o.Sampled
	if everyRunIsNamed {
		for _, run := range o.Runs {
			flags = append(flags, "--workflow-id", run.WorkflowID)
		}
	}
	purpose := "Clear it from those that have resumed. The others need it until they have, so run this again later"
	if o.Resumed == o.Count {
		purpose = "Clear it"
	}
	if everyRunIsNamed && !o.AuthorUnknown {
		flags = append(flags, "--yes")
	} else {
		purpose += printsAPlan
	}
	return Plan{Say: describeOverride(o), Commands: []incident.Command{{Purpose: purpose, Line: server.line("pinwatch rescue "+o.Method, flags...)}}}
}

func describeOverride(o incident.LeftOverride) string {
	destination := "the workers that get new work"
	if o.ToBuildID != "" {
		destination = incident.Version{Deployment: o.ToDeployment, BuildID: o.ToBuildID}.String()
	}
	runs := text.Count(o.Count, "run")
	if o.Sampled {
		runs += " of a sample"
	}
	say := fmt.Sprintf("A rescue from %s to %s left its override on %s, of which %d resumed.", o.Version, destination, runs, o.Resumed)
	if o.AuthorUnknown {
		say += " This server does not record who set an override, so it may be someone else's."
	}
	return say
}
