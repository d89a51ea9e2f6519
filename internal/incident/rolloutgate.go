package incident

import (
	"strings"
)

// IsRolloutGate reports whether a workflow is the worker controller's test of this version, which is
// named test-<deployment>:<build ID>-<task queue>. The controller promotes the version once that has
// completed, on whichever build, so it must never be moved.
func (v Version) IsRolloutGate(workflowID string) bool {
	return strings.HasPrefix(workflowID, "test-"+v.Deployment+":"+v.BuildID+"-")
}

// Gates says how many of a finding's runs are a rollout's gate workflow, as far as they were looked at.
type Gates string

// The answers. Empty means none.
const (
	SomeGates Gates = "some"
	OnlyGates Gates = "all"
)

// GatesAmong looks for the version's gate workflows among runs that are pinned to it.
func (v Version) GatesAmong(runs []Run) Gates {
	gates := 0
	for _, run := range runs {
		if v.IsRolloutGate(run.WorkflowID) {
			gates++
		}
	}
	switch gates {
	case 0:
		return ""
	case len(runs):
		return OnlyGates
	}
	return SomeGates
}
