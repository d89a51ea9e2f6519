package tests

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// scanDocument is what scan and check print with -o json.
type scanDocument struct {
	Complete bool
	Findings []scanFinding
	Errors   []struct {
		Namespace string `json:"temporal_namespace"`
		Error     string
	}
}

type scanFinding struct {
	ID, Kind, Deployment, Query string
	Cause, Advice, Workers      string
	StuckWorkflowID             string `json:"stuck_workflow_id"`
	Address                     string `json:"temporal_address"`
	Namespace                   string `json:"temporal_namespace"`
	BuildID                     string `json:"build_id"`
	CurrentBuildID              string `json:"current_build_id"`
	Count, Blocked, Lost        int
	RefusedBuildID              string    `json:"refused_build_id"`
	UpperBound                  bool      `json:"upper_bound"`
	WaitingSince                time.Time `json:"waiting_since"`
	Queues                      []scanQueue
	Commands                    []printedCommand
	Runs                        []struct {
		WorkflowID   string    `json:"workflow_id"`
		RunID        string    `json:"run_id"`
		WorkflowType string    `json:"workflow_type"`
		TaskQueue    string    `json:"task_queue"`
		StartTime    time.Time `json:"start_time"`
		State        string
	}
}

type (
	scanQueue      struct{ Name, Type string }
	printedCommand struct{ Purpose, Command string }
)

func (f scanFinding) executions() (runs []harness.Execution) {
	for _, r := range f.Runs {
		runs = append(runs, harness.Execution{WorkflowID: r.WorkflowID, RunID: r.RunID})
	}
	return runs
}

func (f scanFinding) states() map[string]string {
	states := map[string]string{}
	for _, r := range f.Runs {
		states[r.WorkflowID] = r.State
	}
	return states
}

func crawlerBuild(id string) harness.Version {
	return harness.Version{Deployment: "prod/crawler", BuildID: id}
}

// scanJSON runs scan or check, and verifies that the exit code agrees with the document.
func scanJSON(t *testing.T, address string, ns *harness.Namespace, args ...string) scanDocument {
	t.Helper()
	result := harness.Pinwatch(t, append(args, "--address", address, "-n", ns.Name, "-o", "json", "--visibility-rps", "100")...)
	var doc scanDocument
	result.JSON(t, &doc)
	want := 0
	if !doc.Complete {
		want = 1
	} else if len(doc.Findings) > 0 {
		want = 2
	}
	require.Equal(t, want, result.Code, result)
	require.Equal(t, doc.Complete, len(doc.Errors) == 0, result)
	return doc
}

// scanFindings runs a scan that must be complete.
func scanFindings(t *testing.T, ns *harness.Namespace, args ...string) []scanFinding {
	t.Helper()
	doc := scanJSON(t, ns.Address, ns, append([]string{"scan"}, args...)...)
	require.Empty(t, doc.Errors)
	return doc.Findings
}

// runPrinted runs a printed command in bash, where pinwatch and temporal are the real programs.
func runPrinted(t *testing.T, line string) harness.Result {
	t.Helper()
	return harness.Command{
		Path: "bash",
		Args: []string{"-c", `pinwatch() { "$PINWATCH" "$@"; }; temporal() { "$CLI" "$@"; }; ` + line},
		Env:  []string{"PINWATCH=" + harness.Binary(t), "CLI=" + harness.Tool(t, "temporal")},
	}.Run(t)
}

// listsPinned matches the listings of one version's pinned runs.
func listsPinned(v harness.Version) harness.Match {
	return harness.All(harness.Method("ListWorkflowExecutions"), listsOrCountsVersion(v))
}

func commandWith(t *testing.T, commands []printedCommand, words string) string {
	t.Helper()
	for _, c := range commands {
		if strings.Contains(c.Command, words) {
			return c.Command
		}
	}
	require.Failf(t, "no such command", "%q is not among %v", words, commands)
	return ""
}

// pinEverySortOfRun returns the worker of lost, and the runs that are pinned to it: a plain one, a child, a
// continued, a paused (or a second plain one, if the server cannot pause), a hidden and an overridden one.
// It also leaves runs that look alike but are not.
func pinEverySortOfRun(ns *harness.Namespace, lost, live harness.Version) (*harness.Worker, []harness.Execution) {
	worker := ns.StartCurrent(lost)
	runs := ns.StartPinned(lost, 5)
	if ns.Server().CanPause() {
		ns.Pause(runs[2])
	}
	ns.Complete(runs[3])
	ns.StartRun(harness.RunSpec{Version: lost, Type: harness.AutoUpgradeWorkflow})
	stranded := []harness.Execution{
		runs[0], ns.Child(lost, runs[0]), ns.Continue(lost, runs[1]), runs[2],
		ns.StartRun(harness.RunSpec{Version: lost, Division: "Hidden"}),
	}
	ns.StartCurrent(live)
	ns.Override(live, runs[4])
	overridden := ns.StartPinned(live, 2)[0]
	ns.Override(lost, overridden)
	return worker, append(stranded, overridden)
}

func TestScanFindsExactlyTheRunsPinnedToADeletedVersion(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	lost, live := crawlerBuild("v1"), crawlerBuild("v2")
	worker, stranded := pinEverySortOfRun(ns, lost, live)

	assert.Empty(t, scanFindings(t, ns, "--grace", "0s"), "a draining version with workers is an ordinary rollout")
	clean := ns.Pinwatch("scan")
	verdict, gaps, _ := strings.Cut(clean.Stdout, "\n")
	assert.Equal(t, "No stranded workflows in namespace "+ns.Name+" at "+ns.Address+".", verdict)
	assert.Regexp(t, `^Not looked at: .*\n$`, gaps)

	worker.Stop()
	ns.ForceDeleteVersion(lost)
	ns.Signal(harness.Nudge, stranded[0])

	findings := scanFindings(t, ns)
	require.Len(t, findings, 1)
	f := findings[0]
	assert.Equal(t, []string{"VersionDeleted", ns.Address, ns.Name, lost.Deployment, "v1", "v2"},
		[]string{f.Kind, f.Address, f.Namespace, f.Deployment, f.BuildID, f.CurrentBuildID})
	assert.Equal(t, 6, f.Count)
	assert.False(t, f.UpperBound)
	assert.ElementsMatch(t, stranded, f.executions())
	assert.Equal(t, 6, ns.Count(f.Query))
	assert.Equal(t, 1, f.Blocked)
	assert.WithinDuration(t, time.Now(), f.WaitingSince, harness.Timeout)
	first := f.Runs[0]
	assert.Equal(t, []string{stranded[0].WorkflowID, "blocked", harness.PinnedWorkflow, lost.Queue()}, []string{first.WorkflowID, first.State, first.WorkflowType, first.TaskQueue})
	assert.Equal(t, "waiting", f.states()[stranded[5].WorkflowID])

	t.Run("as a table", func(t *testing.T) {
		result := ns.For(t).Pinwatch("scan", "--sample", "2")
		assert.Equal(t, 2, result.Code, result)
		assert.Regexp(t, `VersionDeleted +`+ns.Name+` +prod/crawler +v1 +6 `, result.Stdout)
		assert.Contains(t, result.Stdout, "and 4 more")
		assert.Contains(t, result.Stdout, "--build-id v1 --to-build-id v2\n")
		assert.Empty(t, result.Stderr)
	})
	t.Run("with every run", func(t *testing.T) {
		all := scanFindings(t, ns, "--sample", "2", "--all")[0]
		assert.Equal(t, f.ID, all.ID)
		assert.ElementsMatch(t, stranded, all.executions())
		assert.NotEmpty(t, all.Runs[1].State)
		assert.Empty(t, all.Runs[2].State, "a run that was not described has no state")
		assert.Equal(t, []scanFinding{}, scanFindings(t, harness.NewNamespace(t), "--all"))
	})
	t.Run("with no sample", func(t *testing.T) {
		assert.Contains(t, ns.For(t).Pinwatch("scan", "--sample", "0", "-o", "json").Stdout, `"runs": []`)
	})
	t.Run("when the server refuses the precise query", func(t *testing.T) {
		proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
		proxy.FailWith(func(c harness.Call) bool { return strings.Contains(c.Query(), "VersioningBehavior") },
			status.Error(codes.InvalidArgument, "invalid search attribute"))
		doc := scanJSON(t, proxy.Address, ns, "scan")
		require.True(t, doc.Complete)
		require.Len(t, doc.Findings, 1)
		plain := doc.Findings[0]
		assert.True(t, plain.UpperBound)
		assert.Equal(t, `ExecutionStatus="Running" AND TemporalWorkerDeploymentVersion="prod/crawler:v1"`, plain.Query)
		assert.Equal(t, ns.Count(plain.Query), plain.Count)
	})
}

func TestScanThatCannotSeeEverythingExitsOneWithTheCause(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	ns.Strand(crawlerBuild("v1"), 2)
	failing := func(inject func(*harness.TemporalProxy, harness.Match) func(), method string) func(*harness.TemporalProxy) {
		return func(p *harness.TemporalProxy) { inject(p, harness.Method(method)) }
	}
	subtests := together(t)
	defer subtests.Wait()
	for name, c := range map[string]struct {
		inject func(*harness.TemporalProxy)
		cause  string
		found  int
	}{
		"Temporal is down":            {(*harness.TemporalProxy).Down, "unreachable", 0},
		"listing runs is denied":      {failing((*harness.TemporalProxy).Deny, "ListWorkflowExecutions"), "access denied", 0},
		"describing is denied":        {failing((*harness.TemporalProxy).Deny, "DescribeWorkerDeploymentVersion"), "access denied", 0},
		"the sample is denied":        {failing((*harness.TemporalProxy).Deny, "DescribeWorkflowExecution"), "access denied", 1},
		"listing deployments fails":   {failing((*harness.TemporalProxy).Fail, "ListWorkerDeployments"), "injected outage", 1},
		"the version's runs hang":     {func(p *harness.TemporalProxy) { p.Hang(listsOrCountsVersion(crawlerBuild("v1"))) }, "did not answer in time", 0},
		"they can only be counted":    {func(p *harness.TemporalProxy) { p.Fail(listsPinned(crawlerBuild("v1"))) }, "injected outage", 1},
		"the rate limit is exhausted": {failing((*harness.TemporalProxy).Throttle, "ListWorkflowExecutions"), "rate limit", 0},
	} {
		subtests.Go(name, func(t *testing.T) {
			proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
			c.inject(proxy)
			doc := scanJSON(t, proxy.Address, ns, "scan")
			require.Len(t, doc.Errors, 1)
			assert.Equal(t, ns.Name, doc.Errors[0].Namespace)
			assert.Contains(t, doc.Errors[0].Error, c.cause)
			assert.Len(t, doc.Findings, c.found)
		})
	}
	t.Run("one of two namespaces is mistyped", func(t *testing.T) {
		result := ns.For(t).Pinwatch("scan", "-n", "mistyped")
		assert.Equal(t, 1, result.Code, result)
		assert.Contains(t, result.Stderr, "mistyped is not found")
		assert.Contains(t, result.Stdout, "VersionDeleted", "what was found is still printed")
		assert.NotContains(t, result.Stdout, "No stranded workflows")
	})
	t.Run("listing every run fails", func(t *testing.T) {
		proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
		proxy.Fail(harness.Nth(2, listsPinned(crawlerBuild("v1"))))
		doc := scanJSON(t, proxy.Address, ns, "scan", "--all", "--sample", "1")
		assert.False(t, doc.Complete)
		assert.Len(t, doc.Findings[0].Runs, 1)
	})
	t.Run("the command times out", func(t *testing.T) {
		proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
		proxy.Hang(harness.Any)
		assert.Contains(t, scanJSON(t, proxy.Address, ns, "scan", "--command-timeout", "200ms").Errors[0].Error, "--command-timeout")
	})
	t.Run("throttling that passes only slows it", func(t *testing.T) {
		proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
		listing := listsPinned(crawlerBuild("v1"))
		proxy.Throttle(harness.First(3, listing))
		doc := scanJSON(t, proxy.Address, ns, "scan")
		assert.True(t, doc.Complete)
		assert.Len(t, doc.Findings, 1)
		calls := proxy.Calls(listing)
		assert.GreaterOrEqual(t, calls[3].Time.Sub(calls[2].Time), 500*time.Millisecond, "the pause doubles")
	})
}

func TestScanRaisesNoAlarmOverWhatHasJustChanged(t *testing.T) {
	t.Parallel()
	t.Run("a worker brings the version back during the scan", func(t *testing.T) {
		t.Parallel()
		ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
		v1 := crawlerBuild("v1")
		ns.Strand(v1, 2)
		release := proxy.Hang(listsPinned(v1))
		scan := harness.Command{Args: []string{"scan", "--address", proxy.Address, "-n", ns.Name, "--call-timeout", "2m"}}.Start(t)
		proxy.WaitCalls(1, listsPinned(v1))
		ns.StartWorker(harness.WorkerSpec{Version: v1})
		release()
		result := scan.Wait()
		assert.Equal(t, 0, result.Code, result)
	})
	t.Run("visibility still lists runs that have closed or moved", func(t *testing.T) {
		t.Parallel()
		ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
		runs := ns.Strand(crawlerBuild("v1"), 2)
		ns.StartCurrent(crawlerBuild("v2"))
		// The listing is read before the runs change, and arrives after.
		listed, changed := make(chan struct{}), make(chan struct{})
		proxy.Intercept(harness.Nth(1, listsPinned(crawlerBuild("v1"))), func(_ context.Context, _ harness.Call, forward func() error) error {
			err := forward()
			close(listed)
			<-changed
			return err
		})
		scan := harness.Command{Args: []string{"scan", "--address", proxy.Address, "-n", ns.Name, "--call-timeout", "2m"}}.Start(t)
		proxy.WaitCalls(1, listsPinned(crawlerBuild("v1")))
		<-listed
		ns.Terminate(runs[0])
		ns.Override(crawlerBuild("v2"), runs[1])
		close(changed)
		result := scan.Wait()
		assert.Equal(t, 0, result.Code, result)
		assert.Equal(t, 2, proxy.Count(harness.Method("DescribeWorkflowExecution")))
	})
}

func TestScanFindsARunOverriddenOntoAnIdleVersionThatIsThenDeleted(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	drained, inactive, current := crawlerBuild("drained"), crawlerBuild("inactive"), crawlerBuild("current")
	workers := []*harness.Worker{ns.StartCurrent(drained), ns.StartWorker(harness.WorkerSpec{Version: inactive})}
	ns.StartCurrent(current)
	runs := ns.StartPinned(current, 2)
	harness.Eventually(t, "the old version to be drained", func() bool {
		return ns.DescribeVersion(drained).GetWorkerDeploymentVersionInfo().GetStatus().String() == "Drained"
	})
	for i, v := range []harness.Version{drained, inactive} {
		workers[i].Stop()
		ns.Override(v, runs[i])
	}
	// From 1.32 an override may set an idle version draining, and then only a forced deletion strands the run.
	for _, v := range []harness.Version{drained, inactive} {
		ns.DeleteVersion(v, ns.Server().AtLeast("1.32"))
	}

	findings := scanFindings(t, ns)
	require.Len(t, findings, 2)
	for i, f := range findings {
		assert.Equal(t, "VersionDeleted", f.Kind)
		assert.Equal(t, runs[i:i+1], f.executions())
	}
}

func TestScanCallsGrowWithVersionsAndNotWithRuns(t *testing.T) {
	t.Parallel()
	harness.RealWaits(t)
	const healthy, runsEach, stranded = 4, 110, 3 // Each version fills a page of the listing.
	for _, order := range []string{"grouped", "interleaved"} {
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
			ns.Strand(crawlerBuild("lost"), stranded)
			var versions []harness.Version
			for _, id := range strings.Split("abcd", "") {
				versions = append(versions, crawlerBuild(id))
				ns.StartWorker(harness.WorkerSpec{Version: crawlerBuild(id), NoActivities: true}).Stop()
			}
			batch := map[string]int{"grouped": runsEach, "interleaved": 10}[order]
			var runs []harness.Execution
			for range runsEach / batch {
				for _, v := range versions {
					runs = append(runs, ns.Launch(harness.RunSpec{Version: v, Count: batch, Override: true, Dormant: true})...)
				}
			}
			ns.WaitVisible(harness.Version{}, runs...)
			for _, v := range versions {
				ns.WaitNoPollers(v) // The advice asks whether one that polls has had runs.
			}
			var drained atomic.Int64
			harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.DescribeWorkerDeploymentResponse) {
				for _, summary := range r.GetWorkerDeploymentInfo().GetVersionSummaries() {
					if summary.GetStatus() == enumspb.WORKER_DEPLOYMENT_VERSION_STATUS_DRAINED {
						drained.Add(1)
					}
				}
			})

			doc := scanJSON(t, proxy.Address, ns, "scan")

			require.Len(t, doc.Findings, 1)
			assert.Equal(t, stranded, doc.Findings[0].Count)
			// The listings: the deployments that have just changed, the kind of store, one page of the walk, the sample,
			// the runs that keep failing, those that were lost, and the queues of new and AutoUpgrade runs.
			want := map[string]int{
				"DescribeNamespace": 1, "GetSystemInfo": 1, "ListWorkerDeployments": 1, "DescribeWorkerDeployment": 1,
				"ListWorkflowExecutions": 7, "DescribeTaskQueue": 1,
				"DescribeWorkerDeploymentVersion": healthy + 2, "DescribeWorkflowExecution": stranded,
			}
			if !ns.Server().AtLeast("1.30") { // It marks no failing runs, and is asked twice about what is absent.
				want["ListWorkflowExecutions"]--
				want["DescribeWorkerDeploymentVersion"] += 2
			}
			got := proxy.Counts()
			// A search index has its mapping checked. A SQL store has none, and is asked for its kind again if the walk took seconds.
			if ns.Server().Store == harness.OpenSearch || proxy.Count(asks(`ExecutionStatus<"Completed"`)) == 2 {
				want["ListWorkflowExecutions"]++
			}
			// The namespace's ID is asked for again after five seconds, which a slow store can take.
			want["DescribeNamespace"] = min(max(got["DescribeNamespace"], 1), 2)
			// On 1.32 an override makes a version draining, and a lagging index can then have it called drained. The scan guesses no such version.
			if drained.Load() > 0 && got["ListWorkflowExecutions"] == want["ListWorkflowExecutions"]+1 {
				t.Logf("the server calls %d versions drained, which cost a page", drained.Load())
				want["ListWorkflowExecutions"]++
			}
			assert.Equal(t, want, got, "%d versions are called drained", drained.Load())

			// A summary that lists a version is no proof that it exists.
			proxy.FailWith(func(c harness.Call) bool {
				r, ok := c.Request.(*workflowservice.DescribeWorkerDeploymentVersionRequest)
				return ok && r.GetDeploymentVersion().GetBuildId() == "b"
			}, status.Error(codes.NotFound, "Worker Deployment Version not found"))
			doc = scanJSON(t, proxy.Address, ns, "scan", "--all")
			require.Len(t, doc.Findings, 2)
			assert.Equal(t, []any{"b", runsEach, runsEach}, []any{doc.Findings[0].BuildID, doc.Findings[0].Count, len(doc.Findings[0].Runs)})
			assert.Zero(t, proxy.Count(harness.Writes))
		})
	}
}
