package incident

import "strings"

// IsRolloutGate reports whether a workflow is the worker controller's test of this version, which is
// named test-<deployment>:<build ID>-<task queue>. The controller promotes the version once that has
// completed, on whichever build, so it must never be moved.
func (v Version) IsRolloutGate(workflowID string) bool {
	return strings.HasPrefix(workflowID, "test-"+v.Deployment+":"+v.BuildID+"-")
}
