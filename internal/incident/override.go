package incident

// MaxOverriddenRuns bounds the runs that a LeftOverride names.
const MaxOverriddenRuns = 20

// LeftOverride is the open runs that still carry the override of one rescue. A rescue cannot clear it from a run
// that has had no task since, and the run's children and continuations inherit it.
type LeftOverride struct {
	// Method is the rescue's command, and Version where it took the runs from.
	Method string `json:"method"`
	Version
	ToDeployment string `json:"to_deployment,omitempty"`
	ToBuildID    string `json:"to_build_id,omitempty"`
	Count        int    `json:"count"`
	// Resumed counts those that have completed a task at the destination, and so no longer need it.
	Resumed int `json:"resumed"`
	// Sampled says that not every run was looked at, so that there may be more.
	Sampled bool `json:"sampled"`
	// AuthorUnknown says that the server did not record who set it.
	AuthorUnknown bool `json:"author_unknown,omitempty"`
	// Runs has the resumed ones first.
	Runs []OverriddenRun `json:"runs"`
}

// OverriddenRun is one run of a LeftOverride.
type OverriddenRun struct {
	WorkflowID string `json:"workflow_id"`
	RunID      string `json:"run_id"`
	Resumed    bool   `json:"resumed"`
}
