package tests

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const (
	mappingCause = "the visibility index cannot search by worker version"
	mappingCure  = "_update_by_query"
	staleCause   = "the visibility index is not up to date"
)

// assertEveryCommandFails runs the commands that could take a blind index for a clean one.
func assertEveryCommandFails(t *testing.T, f *harness.Fixture, address string, v harness.Version, says ...string) {
	t.Helper()
	running := map[string]*harness.Process{}
	for name, args := range map[string][]string{
		"scan": {"scan"}, "check": {"check", "--deployment-name", v.Deployment}, "check one version": append([]string{"check"}, v.Flags()...),
		"rescue":   append([]string{"rescue", "auto-upgrade"}, v.Flags()...),
		"versions": {"versions", "-o", "json"}, "versions of one deployment": {"versions", "-o", "json", "--deployment-name", v.Deployment},
	} {
		running[name] = harness.Command{Args: append(args, "--address", address, "-n", f.Temporal.Name)}.Start(t)
	}
	outputs := map[string]string{"doctor": doctorLines(t, 1, nil, "--kubeconfig", f.Cluster.Kubeconfig, "--config", f.ConfigFile())}
	for name, process := range running {
		result := process.Wait()
		assert.Equal(t, 1, result.Code, "%s: %s", name, result)
		if strings.HasPrefix(name, "versions") {
			assert.Contains(t, result.Stdout, `"complete": false`, name)
			assert.NotContains(t, result.Stdout, `"pinned": 0`, name)
		} else {
			assert.Empty(t, result.Stdout, name)
		}
		outputs[name] = result.Stderr
	}
	for name, output := range outputs {
		for _, words := range says {
			assert.Contains(t, output, words, name)
		}
	}
}

// assertBlindTeardown deletes a TWD whose pinned runs the index does not show.
func assertBlindTeardown(t *testing.T, r *heldRig, cause string) {
	t.Helper()
	evidence := loggedBeforeDelete(r.proxy, r.d, "PinnedExecutionCheckFailed")
	r.twd.Delete()
	waitDrainStatus(t, r.twd, "could not count")
	waitPasses(r.proxy)
	require.Empty(t, evidence, "the drain must go on")

	r.twd.Annotate("pinwatch.dev/drain-timeout", "0s")

	r.waitTornDown(t)
	lines := <-evidence
	require.NotEmpty(t, lines, "the line must be written before the version is deleted")
	assert.Contains(t, lines[0].Str("error"), cause)
	assert.NotContains(t, lines[0], "count", "unknown is not zero")
}

func TestIndexWithAnOldMappingIsBlindAndNotClean(t *testing.T) {
	t.Parallel()
	r := newHeldRig(t, harness.TWDSpec{}, "{teardown: {drainTimeout: 1h}, guard: {enabled: true}}")
	waitAnnotatedRuns(t, r.twd, "2")
	// Newer runs of other sorts must not hide the pinned ones.
	r.Temporal.StartWorker(harness.WorkerSpec{Queue: "plain"})
	r.Temporal.StartRuns(harness.RunSpec{Queue: "plain", Count: 25})
	r.Temporal.StartRuns(harness.RunSpec{Queue: "plain", Count: 25, Dormant: true})

	r.d.Stop() // A real index does not lose its mapping between a check of it and a count.
	r.proxy.OldMapping()
	r.d.Start()

	assertEveryCommandFails(t, r.Fixture, r.proxy.Address, r.v1, mappingCause, mappingCure)
	assert.Contains(t, r.d.WaitEvent("ScanFailed").Str("error"), mappingCure)
	r.d.WaitRecord("msg", "could not update the counts of open pinned runs; retrying")
	waitAnnotatedRuns(t, r.twd, "2")
	assertBlindTeardown(t, r, mappingCause)
}

func TestIndexWithAnOldMappingFailsTheAuditOfTheControllersDeletion(t *testing.T) {
	t.Parallel()
	r := newUnwatchedRig(t, harness.TWDSpec{Finalizers: []string{harness.ControllerFinalizer}})
	r.proxy.OldMapping()
	d := r.StartDaemon()
	waitRemembered(t, r.Fixture, 1)

	r.twd.Delete()

	assert.Contains(t, d.WaitEvent("PinnedExecutionCheckFailed", "owner", "controller").Str("error"), mappingCause)
}

func TestIndexThatTakesNoWritesIsBlindAndNotClean(t *testing.T) {
	t.Parallel()
	harness.RealWaits(t)
	f, proxy := viaProxy(t)
	twd := f.Deploy(harness.TWDSpec{}, "v0")
	proxy.FreezeIndex(f.Temporal, twd.Version("v0"))
	r := &heldRig{Fixture: f, proxy: proxy, twd: twd, v1: twd.Version("v1")}
	twd.RollOut("v1")
	f.Temporal.StartPinned(r.v1, 2)
	r.d = f.StartDaemon("teardown: {drainTimeout: 1h}")
	twd.WaitHeld()

	assertEveryCommandFails(t, f, proxy.Address, r.v1, staleCause, "refuses writes")
	assert.Contains(t, r.d.WaitEvent("ScanFailed").Str("error"), staleCause)
	assertBlindTeardown(t, r, staleCause)
}

func TestScanFailsWhenTheIndexMissedTheFirstPromotion(t *testing.T) {
	t.Parallel()
	ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	ns.StartCurrent(crawlerBuild("v1"))
	listed := ns.WaitListed(crawlerBuild("v1"))
	harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.ListWorkerDeploymentsResponse) {
		r.WorkerDeployments = []*workflowservice.ListWorkerDeploymentsResponse_WorkerDeploymentSummary{{Name: listed[0].GetName()}}
	})

	result := harness.Command{Args: []string{"scan", "--address", proxy.Address, "-n", ns.Name}}.Run(t)

	assert.Equal(t, 1, result.Code, result)
	assert.Contains(t, result.Stderr, staleCause)
}

func TestDaemonScanFailsWhenTheIndexLacksAWholeDeployment(t *testing.T) {
	t.Parallel()
	f, proxy := viaProxy(t)
	other := harness.Version{Deployment: "prod/other", BuildID: "v1"}
	f.Temporal.StartCurrent(other)
	proxy.FreezeIndex(f.Temporal, other)
	twd := f.Deploy(harness.TWDSpec{}, "v1")

	d := f.StartDaemon()

	assert.Regexp(t, staleCause+".*"+twd.Deployment, d.WaitEvent("ScanFailed").Str("error"))
}

func TestScanOfAnIndexThatMissedTheEndOfItsRunsIsIncomplete(t *testing.T) {
	t.Parallel()
	ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	v1 := crawlerBuild("v1")
	worker := ns.StartCurrent(v1)
	ns.StartPinned(v1, 1)
	worker.Stop()
	ns.WaitNoPollers(v1)
	proxy.FreezeIndex(ns, v1)
	closed := timestamppb.Now()
	harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.DescribeWorkflowExecutionResponse) {
		r.WorkflowExecutionInfo.Status, r.WorkflowExecutionInfo.CloseTime = enumspb.WORKFLOW_EXECUTION_STATUS_COMPLETED, closed
	})

	ns.StartRun(harness.RunSpec{Queue: v1.Queue()})

	var doc scanDocument
	harness.Eventually(t, "the scan to fail", func() bool {
		time.Sleep(time.Second) // It takes a quarter of a minute, and each try is a process.
		doc = scanJSON(t, proxy.Address, ns, "scan", "--grace", "1s")
		return !doc.Complete
	})
	assert.Contains(t, doc.Errors[0].Error, staleCause)
}

func TestUninstallReportsARunThatVisibilityShowsLate(t *testing.T) {
	t.Parallel()
	harness.RealWaits(t)
	const lag = 2 * time.Second
	for name, c := range map[string]struct {
		spec        harness.TWDSpec
		config      string
		earlier     int
		deadWorkers bool
		event       string
	}{
		"the only run":                          {event: "PinnedExecutionsStranded"},
		"the only run, with no pollers":         {deadWorkers: true, event: "PinnedExecutionsStranded"},
		"one of three, with no pollers":         {earlier: 2, deadWorkers: true, event: "PinnedExecutionsStranded"},
		"the only run, in a drain":              {config: "teardown: {drainTimeout: 1h}", event: "PinnedExecutionsAtRisk"},
		"the only run, for the controller":      {spec: harness.TWDSpec{Finalizers: []string{harness.ControllerFinalizer}}, event: "PinnedExecutionsStranded"},
		"one of three, with the object gone":    {spec: harness.TWDSpec{Kind: harness.WorkerDeploymentKind}, earlier: 2, event: "PinnedExecutionsStranded"},
		"the only run, when pinwatch only sees": {config: "teardown: {mode: observe}", event: "PinnedExecutionsAtRisk"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, proxy := viaProxy(t)
			f.CreateConnection(harness.ConnectionSpec{Kind: harness.ConnectionKind, Address: proxy.Address})
			twd := f.CreateTWD(c.spec)
			v1 := twd.Version("v1")
			worker := f.Temporal.StartCurrent(v1)
			runs := f.Temporal.StartPinned(v1, c.earlier+1)
			if c.deadWorkers {
				worker.Stop()
				f.Temporal.WaitNoPollers(v1)
			}
			d := f.StartDaemon(`detector: {schedule: "@every 24h"}`, c.config)
			waitRemembered(t, f, 1)
			d.WaitMetric(0, "pinwatch_target_stranded_executions")
			if c.spec.Kind == (harness.Kind{}) && c.spec.Finalizers == nil && c.event == "PinnedExecutionsStranded" {
				twd.WaitHeld()
			}
			proxy.Lag(runs[0], v1, lag)
			beforeDelete := loggedBeforeDelete(proxy, d, c.event)

			twd.Delete()

			assert.ElementsMatch(t, harness.WorkflowIDs(runs), d.WaitEvent(c.event, "count", len(runs)).Strings("workflow_ids"))
			if c.earlier > 0 {
				assert.Equal(t, c.earlier, d.Events(c.event)[0].Int("count"), "the first line does not wait for the second count")
			}
			if c.deadWorkers {
				d.WaitEvent("TeardownCompleted")
				assert.Len(t, <-beforeDelete, 1)
			}
		})
	}
}

// drainWithNoChange leaves v1 draining. The server's checks of it are then the only writes to the index.
func drainWithNoChange(f *harness.Fixture) (current harness.Version) {
	twd := f.Deploy(harness.TWDSpec{}, "v1")
	f.Temporal.StartPinned(twd.Version("v1"), 1)
	return twd.RollOut("v2")
}

func assertDrainageShowsAFrozenIndex(t *testing.T, f *harness.Fixture, address string, v harness.Version) {
	t.Helper()
	d := f.StartDaemon()
	assert.Contains(t, d.WaitEvent("ScanFailed").Str("error"), staleCause)
	for _, args := range [][]string{{"scan"}, {"versions"}, append([]string{"check"}, v.Flags()...)} {
		result := harness.Pinwatch(t, append(args, "--address", address, "-n", f.Temporal.Name)...)
		assert.Equal(t, 1, result.Code, result)
		assert.Contains(t, result.Stderr, staleCause, args[0])
	}
}

func TestIndexThatMissesADrainingVersionsChecksIsBlindAndNotClean(t *testing.T) {
	t.Parallel()
	f, proxy := viaProxy(t)
	current := drainWithNoChange(f)
	assert.True(t, scanJSON(t, proxy.Address, f.Temporal, "scan").Complete)

	proxy.FreezeIndex(f.Temporal, current)

	assertDrainageShowsAFrozenIndex(t, f, proxy.Address, current)
}
