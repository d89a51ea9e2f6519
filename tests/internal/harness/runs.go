package harness

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/converter"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
)

// Execution names one workflow run.
type Execution struct{ WorkflowID, RunID string }

func (e Execution) proto() *commonpb.WorkflowExecution {
	return &commonpb.WorkflowExecution{WorkflowId: e.WorkflowID, RunId: e.RunID}
}

// WorkflowIDs returns the workflow IDs of runs.
func WorkflowIDs(runs []Execution) []string {
	ids := make([]string, len(runs))
	for i, r := range runs {
		ids[i] = r.WorkflowID
	}
	return ids
}

// RunSpec describes workflow runs to start.
type RunSpec struct {
	// Version is where the runs are expected to land, so it must be current unless Override is set.
	// StartRuns waits until visibility shows them there. Leave it out to wait only until they are listed.
	Version Version
	Count   int      // default 1
	IDs     []string // exact workflow IDs, in place of Count
	Prefix  string   // of generated workflow IDs, which are Prefix-1, Prefix-2…; default: a unique one

	Type          string // default PinnedWorkflow
	Queue         string // default Version.Queue()
	ActivityQueue string // default Queue
	ChildQueue    string // of AwaitChild; default Queue
	Endpoint      string // of CallNexus
	Cron          string
	Steps         []Step        // done at once, before waiting for a signal
	Division      string        // the namespace division, which hides a run from plain queries
	MemoBytes     int           // the size of a memo, which every listing and description of the run then carries
	Timeout       time.Duration // of the workflow, through all of its runs

	// Override pins the runs to Version from their start. That needs no live worker and no routing,
	// only a version that exists.
	Override bool
	// Dormant delays the first workflow task by a day. With Override it is the cheapest way to have
	// thousands of open pinned runs; they can be counted and listed, but will not run.
	Dormant bool
}

// StartPinned starts pinned runs on the current version v, and leaves them waiting for a signal.
func (n *Namespace) StartPinned(v Version, count int) []Execution {
	n.t.Helper()
	if count == 0 {
		return nil
	}
	return n.StartRuns(RunSpec{Version: v, Count: count})
}

// StartRun is StartRuns for one run.
func (n *Namespace) StartRun(spec RunSpec) Execution {
	n.t.Helper()
	return n.StartRuns(spec)[0]
}

// StartRuns starts runs and waits until visibility shows them.
func (n *Namespace) StartRuns(spec RunSpec) []Execution {
	n.t.Helper()
	runs := n.Launch(spec)
	n.WaitVisible(spec.Version, runs...)
	return runs
}

// Launch starts runs and waits for nothing.
func (n *Namespace) Launch(spec RunSpec) []Execution {
	n.t.Helper()
	ids := spec.IDs
	if ids == nil {
		prefix := cmp.Or(spec.Prefix, uniqueName("run"))
		for i := range max(1, spec.Count) {
			ids = append(ids, fmt.Sprintf("%s-%d", prefix, i+1))
		}
	}
	runs := make([]Execution, len(ids))
	n.each("start a run", len(ids), func(i int) error {
		resp, err := n.Service.StartWorkflowExecution(Context(), spec.request(n.Name, ids[i]))
		runs[i] = Execution{ids[i], resp.GetRunId()}
		return err
	})
	return runs
}

func (s RunSpec) request(namespace, id string) *workflowservice.StartWorkflowExecutionRequest {
	dc := converter.GetDefaultDataConverter()
	req := &workflowservice.StartWorkflowExecutionRequest{
		Namespace: namespace, WorkflowId: id, RequestId: rand.Text(), Identity: identity,
		WorkflowType: &commonpb.WorkflowType{Name: cmp.Or(s.Type, PinnedWorkflow)},
		TaskQueue:    &taskqueuepb.TaskQueue{Name: cmp.Or(s.Queue, s.Version.Queue())},
		Input:        sure(dc.ToPayloads(workflowInput{Steps: s.Steps, ActivityQueue: s.ActivityQueue, ChildQueue: s.ChildQueue, Endpoint: s.Endpoint})),
		CronSchedule: s.Cron,
	}
	if s.Timeout > 0 {
		req.WorkflowExecutionTimeout = durationpb.New(s.Timeout)
	}
	if s.Override {
		req.VersioningOverride = pinnedOverride(s.Version)
	}
	if s.Dormant {
		req.WorkflowStartDelay = durationpb.New(24 * time.Hour)
	}
	if s.MemoBytes > 0 {
		noise := make([]byte, s.MemoBytes) // Like an encrypted payload, it does not compress.
		rand.Read(noise)
		req.Memo = &commonpb.Memo{Fields: map[string]*commonpb.Payload{"notes": sure(dc.ToPayload(noise))}}
	}
	if s.Division != "" {
		req.SearchAttributes = &commonpb.SearchAttributes{IndexedFields: map[string]*commonpb.Payload{
			"TemporalNamespaceDivision": sure(dc.ToPayload(s.Division)),
		}}
	}
	return req
}

// each makes count calls, a few at a time.
func (n *Namespace) each(what string, count int, call func(i int) error) {
	n.t.Helper()
	var g errgroup.Group
	g.SetLimit(8)
	for i := range count {
		g.Go(func() error {
			return retry(Timeout, func() error {
				err := call(i)
				// A queue learns of a new version a moment after the version learns of the queue.
				if err != nil && !strings.Contains(err.Error(), "is not present in task queue") {
					return permanent{err}
				}
				return err
			})
		})
	}
	must(n.t, g.Wait(), what)
}

// Signal tells the latest run of each workflow to do a step.
func (n *Namespace) Signal(step Step, runs ...Execution) {
	n.t.Helper()
	n.each("signal a run", len(runs), func(i int) error {
		return n.Client.SignalWorkflow(Context(), runs[i].WorkflowID, "", stepSignal, step)
	})
}

// Await waits until the workflows complete. It returns the build ID of the worker that finished
// each, which is empty for an unversioned worker.
func (n *Namespace) Await(runs ...Execution) []string {
	n.t.Helper()
	builds := make([]string, len(runs))
	n.each("wait for a run to complete", len(runs), func(i int) error {
		return n.Client.GetWorkflow(Context(), runs[i].WorkflowID, "").Get(Context(), &builds[i])
	})
	return builds
}

// Complete signals Finish, awaits the workflows, and waits until visibility shows them as closed.
func (n *Namespace) Complete(runs ...Execution) []string {
	n.t.Helper()
	n.Signal(Finish, runs...)
	builds := n.Await(runs...)
	n.WaitClosed(runs...)
	return builds
}

// Terminate ends the workflows, and waits until visibility shows them as closed.
func (n *Namespace) Terminate(runs ...Execution) {
	n.t.Helper()
	n.each("terminate a run", len(runs), func(i int) error {
		return n.Client.TerminateWorkflow(Context(), runs[i].WorkflowID, "", "ended by the test")
	})
	n.WaitClosed(runs...)
}

// Describe describes a run, or the latest run if RunID is empty.
func (n *Namespace) Describe(run Execution) *workflowservice.DescribeWorkflowExecutionResponse {
	n.t.Helper()
	resp, err := n.describe(run)
	must(n.t, err, "describe "+run.WorkflowID)
	return resp
}

func (n *Namespace) describe(run Execution) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	return n.Service.DescribeWorkflowExecution(Context(), &workflowservice.DescribeWorkflowExecutionRequest{
		Namespace: n.Name, Execution: run.proto(),
	})
}

// Pause pauses a run, and waits until visibility shows that.
func (n *Namespace) Pause(run Execution) {
	n.t.Helper()
	_, err := n.Service.PauseWorkflowExecution(Context(), &workflowservice.PauseWorkflowExecutionRequest{
		Namespace: n.Name, WorkflowId: run.WorkflowID, RunId: run.RunID, Identity: identity, Reason: "test", RequestId: rand.Text(),
	})
	must(n.t, err, "pause "+run.WorkflowID)
	n.waitListed("to show as paused", []Execution{run}, func(info *workflowpb.WorkflowExecutionInfo) bool {
		return info.GetStatus() == enumspb.WORKFLOW_EXECUTION_STATUS_PAUSED
	})
}

// Override pins runs to v, and waits until visibility shows them there.
func (n *Namespace) Override(v Version, runs ...Execution) {
	n.t.Helper()
	n.SetOverride(pinnedOverride(v), runs...)
	n.WaitVisible(v, runs...)
}

// SetOverride sets any versioning override; nil clears it.
func (n *Namespace) SetOverride(override *workflowpb.VersioningOverride, runs ...Execution) {
	n.t.Helper()
	n.each("override a run", len(runs), func(i int) error {
		_, err := n.Service.UpdateWorkflowExecutionOptions(Context(), OverrideRequest(n.Name, runs[i], identity, override))
		return err
	})
}

// OverrideRequest sets an override in an author's name.
func OverrideRequest(namespace string, run Execution, author string, override *workflowpb.VersioningOverride) *workflowservice.UpdateWorkflowExecutionOptionsRequest {
	return &workflowservice.UpdateWorkflowExecutionOptionsRequest{
		Namespace: namespace, Identity: author, WorkflowExecution: run.proto(),
		WorkflowExecutionOptions: &workflowpb.WorkflowExecutionOptions{VersioningOverride: override},
		UpdateMask:               &fieldmaskpb.FieldMask{Paths: []string{"versioning_override"}},
	}
}

func pinnedOverride(v Version) *workflowpb.VersioningOverride {
	return &workflowpb.VersioningOverride{Override: &workflowpb.VersioningOverride_Pinned{
		Pinned: &workflowpb.VersioningOverride_PinnedOverride{
			Behavior: workflowpb.VersioningOverride_PINNED_OVERRIDE_BEHAVIOR_PINNED, Version: v.proto(),
		},
	}}
}

// Child makes a run start a child, and returns the child once visibility shows it on v.
func (n *Namespace) Child(v Version, parent Execution) Execution {
	n.t.Helper()
	n.Signal(StartChild, parent)
	return n.waitNewRun(v, Execution{WorkflowID: parent.WorkflowID + "-child"})
}

// Continue makes a run continue as new, and returns the new run once visibility shows it on v.
func (n *Namespace) Continue(v Version, run Execution) Execution {
	n.t.Helper()
	n.Signal(ContinueAsNew, run)
	next := n.waitNewRun(v, run)
	n.WaitClosed(run)
	return next
}

func (n *Namespace) waitNewRun(v Version, old Execution) Execution {
	n.t.Helper()
	run := old
	Eventually(n.t, "a new run of "+old.WorkflowID, func() bool {
		resp, err := n.describe(Execution{WorkflowID: old.WorkflowID})
		run.RunID = resp.GetWorkflowExecutionInfo().GetExecution().GetRunId()
		// Until its first task is done, a run can be neither paused nor replayed.
		return err == nil && run != old && resp.GetWorkflowExecutionInfo().GetHistoryLength() >= 4
	})
	n.WaitVisible(v, run)
	return run
}
