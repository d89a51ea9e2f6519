package tests

import (
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

var workerDeployment = harness.TWDSpec{Kind: harness.WorkerDeploymentKind}

// editTargetRecord changes the ledger's one target record, once it has the given text.
func editTargetRecord(t *testing.T, f *harness.Fixture, has string, edit func(string) string) {
	t.Helper()
	harness.Eventually(t, "the target's record to have "+has, func() bool {
		for _, record := range f.Ledger() {
			if stored := record.Data["record.json"]; record.Labels["pinwatch.dev/record"] == "target" && regexp.MustCompile(has).MatchString(stored) {
				record.Data["record.json"] = edit(stored)
				_, err := f.Cluster.Client.CoreV1().ConfigMaps(f.StateNamespace).Update(harness.Context(), &record, metav1.UpdateOptions{})
				return err == nil
			}
		}
		return false
	})
}

func unchanged(s string) string { return s }

func TestDaemonReportsNewWorkAfterAnyTeardown(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		deletion harness.Deletion
		config   string
		down     bool
	}{
		"the controller's":                   {deletion: harness.ChildrenFirst},
		"the controller's, while it hangs":   {deletion: harness.ChildrenKept},
		"in observe mode":                    {deletion: harness.ChildrenFirst, config: "teardown: {mode: observe}"},
		"one that ended while nobody looked": {deletion: harness.ChildrenFirst, down: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := harness.New(t)
			ns, controller := f.Temporal, f.RunController(c.deletion)
			wd := f.Deploy(workerDeployment, "v1")
			queue := wd.Version("v1").Queue()
			d := f.StartDaemon(shortScanGrace, c.config)
			editTargetRecord(t, f, queue, unchanged)
			if c.down {
				d.Stop()
			}

			wd.Uninstall()
			if c.deletion == harness.ChildrenKept {
				controller.WaitRefused(wd, "active pollers")
			} else {
				wd.WaitGone()
			}
			if c.down {
				d.Start()
			}
			d.WaitScan(ns.Name)
			d.WaitScan(ns.Name)
			require.Empty(t, d.Events("StrandedExecutionsDetected"), "an uninstall after which nothing starts is silent")
			runs := ns.StartRuns(harness.RunSpec{Queue: queue, Count: 2})

			line := d.WaitEvent("StrandedExecutionsDetected", "kind", "DeadRouting", "deployment", wd.Deployment)
			assert.Empty(t, line.Str("build_id"))
			d.WaitMetric(2, "pinwatch_stranded_executions", "kind", "DeadRouting")
			assert.NotContains(t, f.Pinwatch("incidents", line.Str("incident_id")).Stdout, "set-current-version", "that would undo the uninstall")
			ns.StartWorker(harness.WorkerSpec{Queue: queue})
			ns.Complete(runs...)
			d.WaitEvent("StrandedExecutionsResolved", "incident_id", line.Str("incident_id"))
		})
	}
}

func TestScanFindsWorkForAVersionThatWasNeverPromoted(t *testing.T) {
	t.Parallel()
	for name, manager := range map[string]string{"with no manager": "", "with a manager that has gone": controllerIdentity} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns, v1 := harness.NewNamespace(t), crawlerBuild("v1")
			ns.StartWorker(harness.WorkerSpec{Version: v1})
			if manager != "" {
				ns.SetManager(v1.Deployment, manager)
			}
			run := ns.StartRun(harness.RunSpec{Queue: v1.Queue()})

			f := scanUntil(t, ns, 1)[0]
			assert.Equal(t, []any{"DeadRouting", v1.Deployment, "", 1}, []any{f.Kind, f.Deployment, f.BuildID, f.Count})
			assert.Contains(t, f.Advice, "Version v1 polls the queue")
			assert.Empty(t, scanFindings(t, ns), "a first install has the grace period")
			e := explainJSON(t, ns, 2, run)
			assert.Equal(t, f.Commands, e.Commands)

			result := runPrinted(t, commandWith(t, f.Commands, "set-current-version"))
			require.Equal(t, 0, result.Code, result)
			assert.Equal(t, []string{"v1"}, ns.Complete(run))
		})
	}
}

func TestScanFindsWorkOnAQueueThatTheNewVersionLacks(t *testing.T) {
	t.Parallel()
	ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	v1, v2 := crawlerBuild("v1"), crawlerBuild("v2")
	old := ns.StartWorker(harness.WorkerSpec{Version: v1, ActivityQueue: "fetch"})
	ns.SetCurrent(v1)
	run := ns.StartRun(harness.RunSpec{Version: v1, Type: harness.AutoUpgradeWorkflow, ActivityQueue: "fetch"})
	ns.StartCurrent(v2)
	old.Stop()
	ns.WaitListed(v2)
	assert.Empty(t, scanJSON(t, proxy.Address, ns, "scan", "--grace", "0s").Findings, "a queue that nobody uses needs no workers")
	if ns.Server().AtLeast("1.30") {
		assert.Equal(t, 1, proxy.Count(harness.Method("DescribeTaskQueue")), "one call for the one unserved queue")
	}

	ns.Signal(harness.RunActivity, run)

	f := scanUntil(t, ns, 1)[0]
	assert.Equal(t, []any{"DeadRouting", "", "v2", []scanQueue{{"fetch", "activity"}}}, []any{f.Kind, f.BuildID, f.CurrentBuildID, f.Queues})
	assert.Equal(t, []harness.Execution{run}, f.executions())
	assert.Contains(t, f.Advice, "v2, does not have this queue")
	assert.Empty(t, f.Query, "no query selects a run by its activity's queue")
	assert.Equal(t, "DeadRouting", explainJSON(t, ns, 2, run).Kind)
}

func TestIncidentAboutActivitiesOutlastsTheirDeployment(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	ns := f.Temporal
	caller, fetcher := crawlerBuild("v1"), harness.Version{Deployment: "prod/fetcher", BuildID: "f1"}
	ns.StartCurrent(caller)
	worker := ns.StartWorker(harness.WorkerSpec{Version: fetcher, NoWorkflows: true})
	ns.SetCurrent(fetcher)
	worker.Stop()
	ns.WaitNoPollers(fetcher)
	run := ns.StartRun(harness.RunSpec{Version: caller, ActivityQueue: fetcher.Queue(), Steps: []harness.Step{harness.RunActivity}})
	d := f.StartDaemon(harness.TargetConfig(ns.Address, ns.Name), shortScanGrace)
	line := d.WaitEvent("StrandedExecutionsDetected", "kind", "DeadRouting", "build_id", "f1")
	assert.Empty(t, line.Str("query"), "it would select no run")
	(&alertRig{Fixture: f, t: t}).waitStored(line.Int("revision"), "log")

	ns.ForceDeleteVersion(fetcher)
	ns.DeleteDeployment(fetcher.Deployment)
	d.Restart()

	d.WaitMetric(1, "pinwatch_stranded_executions", "kind", "DeadRouting", "deployment", fetcher.Deployment, "build_id", "")
	d.WaitScan(ns.Name)
	d.WaitScan(ns.Name)
	assert.Empty(t, d.Events("StrandedExecutionsResolved"))
	assert.Len(t, d.Events("StrandedExecutionsDetected"), 1, "the same runs wait on the same queue")
	assert.Equal(t, []harness.Execution{run}, scanUntil(t, ns, 1, "--task-queue", fetcher.Queue())[0].executions())

	ns.StartWorker(harness.WorkerSpec{Queue: fetcher.Queue(), NoWorkflows: true})
	d.WaitEvent("StrandedExecutionsResolved", "incident_id", line.Str("incident_id"))
}

func TestScanLooksAtQueuesOfNoDeployment(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	ns := f.Temporal
	ns.StartWorker(harness.WorkerSpec{Queue: "plain"})
	ns.StartRuns(harness.RunSpec{Queue: "plain", Count: 3})
	ns.StartRun(harness.RunSpec{Queue: "later", Dormant: true})
	assert.Empty(t, scanFindings(t, ns, "--all-queues", "--task-queue", "plain", "--grace", "0s"), "healthy unversioned workers")
	// More than a page of newer runs must not hide the other queue.
	forgotten := ns.StartRun(harness.RunSpec{Queue: `it's "forgotten"`})
	abandoned := ns.StartRuns(harness.RunSpec{Queue: "abandoned", Count: 105})

	clean := ns.Pinwatch("scan", "--grace", "1s", "--all-queues=false")
	assert.Equal(t, 0, clean.Code, clean)
	assert.Regexp(t, `^No stranded workflows .*\nNot looked at: task queues that no existing version has.*--all-queues.*shorter than 1s.*\n$`, clean.Stdout)
	named := scanUntil(t, ns, 1, "--task-queue", "abandoned", "--all", "--all-queues=false")[0]
	assert.Equal(t, []any{"DeadRouting", "", 105}, []any{named.Kind, named.Deployment, named.Count})
	assert.ElementsMatch(t, abandoned, named.executions())
	harness.Eventually(t, "both queues to be found", func() bool { return scanUntil(t, ns, 1)[0].Count == 106 })
	assert.Contains(t, scanUntil(t, ns, 1, "--all-queues", "--all")[0].executions(), forgotten)
	assert.Equal(t, 1, ns.Pinwatch("scan", "--task-queue", "").Code)

	d := f.StartDaemon(harness.TargetConfig(ns.Address, ns.Name), "detector: {grace: 1s, allQueues: true}")
	d.WaitMetric(106, "pinwatch_stranded_executions", "kind", "DeadRouting")
}

func TestDaemonScanIsSilentAndCheapThroughARolloutAndAReplacement(t *testing.T) {
	t.Parallel()
	f, proxy := viaProxy(t)
	ns := f.Temporal
	twd := f.Deploy(harness.TWDSpec{}, "v1")
	queue := twd.Version("v1").Queue()
	d := f.StartDaemon("detector: {grace: 20s}")
	twd.WaitHeld()
	work := func() {
		ns.Await(ns.Launch(harness.RunSpec{Queue: queue, Steps: []harness.Step{harness.RunActivity, harness.Finish}})...)
		d.WaitScan(ns.Name)
	}

	twd.RollOut("v2")
	work()
	// A listing that left the deployment out for a moment would cost calls.
	listed := ns.WaitListed(twd.Version("v2"))
	listAnew := harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.ListWorkerDeploymentsResponse) { r.WorkerDeployments = listed })
	harness.Eventually(t, "the old version to be drained", func() bool {
		return ns.DescribeVersion(twd.Version("v1")).GetWorkerDeploymentVersionInfo().GetStatus().String() == "Drained"
	})
	d.WaitScan(ns.Name)
	proxy.Reset()
	const scans = 2
	listings := proxy.WaitCalls(scans+1, harness.Method("ListWorkerDeployments"))
	between := func(c harness.Call) bool { return c.Seq > listings[0].Seq && c.Seq <= listings[scans].Seq }
	assert.Equal(t, scans, proxy.Count(between, harness.Method("DescribeWorkerDeploymentVersion")), "old versions are described once")
	assert.LessOrEqual(t, proxy.Count(between), 7*scans)
	listAnew()

	ns.StartWorker(harness.WorkerSpec{Queue: queue})
	twd.Uninstall()
	d.WaitEvent("TeardownCompleted")
	work()
	assert.Empty(t, scanFindings(t, ns, "--grace", "0s", "--all-queues", "--task-queue", queue))
	assert.Empty(t, d.Events("StrandedExecutionsDetected"))
}

func TestScanDoesNotTakePinnedTasksForNewWork(t *testing.T) {
	t.Parallel()
	ns, v1 := harness.NewNamespace(t), crawlerBuild("v1")
	worker := ns.StartWorker(harness.WorkerSpec{Version: v1, NoActivities: true})
	ns.StartWorker(harness.WorkerSpec{Version: v1, NoWorkflows: true}).Stop()
	run := ns.StartRun(harness.RunSpec{Version: v1, Override: true, Steps: []harness.Step{harness.RunActivity}})
	harness.Eventually(t, "the activity to be scheduled", func() bool { return len(ns.Describe(run).GetPendingActivities()) == 1 })
	worker.Stop()
	// More runs than a scan describes, so the backlog has to decide.
	ns.StartRuns(harness.RunSpec{Queue: "later", Dormant: true, Count: 205})
	ns.WaitNoPollers(v1)

	findings := scanFindings(t, ns, "--grace", "1s")

	require.Len(t, findings, 1)
	assert.Equal(t, "VersionUnserved", findings[0].Kind)
}

func TestIncidentAboutAQueueStaysOpenAfterSevenDays(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	twd := f.Deploy(harness.TWDSpec{}, "v1")
	d := f.StartDaemon(shortScanGrace)
	twd.WaitHeld()
	twd.Uninstall()
	d.WaitEvent("TeardownCompleted")
	waitTeardownsClosed(t, f)
	f.Temporal.StartRun(harness.RunSpec{Queue: twd.Version("v1").Queue()})
	d.WaitEvent("StrandedExecutionsDetected", "kind", "DeadRouting")
	d.Stop()

	editTargetRecord(t, f, `"since"`, func(record string) string {
		longAgo := time.Now().AddDate(0, 0, -8).UTC().Format(time.RFC3339)
		return regexp.MustCompile(`"since": ?"[^"]*"`).ReplaceAllString(record, `"since":"`+longAgo+`"`)
	})
	d.Start()

	for range 4 {
		d.WaitScan(f.Temporal.Name)
	}
	assert.Empty(t, d.Events("StrandedExecutionsResolved"))
	d.WaitMetric(1, "pinwatch_stranded_executions", "kind", "DeadRouting")
}

func TestIncidentInANamespaceThatWasMadeAgainSurvivesARestart(t *testing.T) {
	t.Parallel()
	f, slack := harness.New(t), harness.NewSlack(t)
	ns := f.Temporal
	d := f.StartDaemon(harness.TargetConfig(ns.Address, ns.Name), slack.Config())
	d.WaitScan(ns.Name)
	ns.MakeAgain()
	ns.Strand(crawlerBuild("v1"), 2)
	line := d.WaitEvent("StrandedExecutionsDetected")
	slack.WaitMessage("prod/crawler")
	assert.Equal(t, scanFindings(t, ns)[0].ID, line.Str("incident_id"))

	d.Stop()
	d.Start()

	for range 4 {
		d.WaitScan(ns.Name)
	}
	assert.Empty(t, d.Events("StrandedExecutionsResolved"))
	assert.Len(t, d.Events("StrandedExecutionsDetected"), 1)
	assert.Len(t, slack.Posts(), 1)
}
