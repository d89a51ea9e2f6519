package tests

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// worldRun is a run of randomWorld, and the deployment on whose queue it is.
type worldRun struct {
	harness.Execution
	deployment string
}

// randomWorld gives each of some deployments one of the fates, and runs of random sorts.
func randomWorld(t *testing.T, ns *harness.Namespace, random *rand.Rand) (runs []worldRun) {
	fates := []string{"healthy", "dead", "deleted", "uninstalled", "draining with no workers", "unrouted", "replaced by plain workers", "dead ramp"}
	if ns.Server().AtLeast("1.30") {
		fates = append(fates, "rolled back")
	}
	random.Shuffle(len(fates), func(i, j int) { fates[i], fates[j] = fates[j], fates[i] })
	var queues []string
	for i := range fates {
		queues = append(queues, harness.QueueOf("prod/d"+strconv.Itoa(i)))
	}
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	var afterwards []func()
	for i, fate := range fates {
		v1 := harness.Version{Deployment: "prod/d" + strconv.Itoa(i), BuildID: "v1"}
		v2, none := harness.Version{Deployment: v1.Deployment, BuildID: "v2"}, harness.Version{Deployment: v1.Deployment}
		worker := ns.StartWorker(harness.WorkerSpec{Version: v1, Heartbeat: time.Duration(random.IntN(2)) * time.Minute})
		ns.SetCurrent(v1)
		var own []harness.Execution
		for _, sort := range []string{harness.PinnedWorkflow, harness.AutoUpgradeWorkflow, pick(harness.PinnedWorkflow, harness.AutoUpgradeWorkflow)} {
			run := ns.Launch(harness.RunSpec{Version: v1, Type: sort, ActivityQueue: pick(v1.Queue(), pick(queues...))})[0]
			own, runs = append(own, run), append(runs, worldRun{run, v1.Deployment})
		}
		ns.WaitVisible(v1, own...)
		switch fate {
		case "draining with no workers":
			ns.StartCurrent(v2)
		case "rolled back":
			ns.StartWorker(harness.WorkerSpec{Version: v2, LacksAutoUpgradeWorkflow: true})
			ns.SetCurrent(v2)
			afterwards = append(afterwards, func() { ns.Signal(harness.Nudge, own[1]) })
		case "unrouted":
			ns.SetCurrent(none)
		case "replaced by plain workers":
			ns.StartWorker(harness.WorkerSpec{Queue: v1.Queue()})
			ns.SetCurrent(none)
		case "dead ramp":
			ramping := ns.StartWorker(harness.WorkerSpec{Version: v2})
			ns.SetRamping(v2, 50)
			ramping.Stop()
			afterwards = append(afterwards, func() { ns.WaitNoPollers(v2) })
		}
		if !slices.Contains([]string{"healthy", "unrouted", "dead ramp", "rolled back"}, fate) {
			worker.Stop()
			afterwards = append(afterwards, func() { ns.WaitNoPollers(v1) })
		}
		if fate == "deleted" || fate == "uninstalled" {
			afterwards = append(afterwards, func() { ns.ForceDeleteVersion(v1) })
		}
		if fate == "uninstalled" {
			afterwards = append(afterwards, func() { ns.DeleteDeployment(v1.Deployment) })
		}
	}
	for _, do := range afterwards {
		do()
	}
	for _, run := range runs {
		if step := harness.Step(pick("", string(harness.Nudge), string(harness.RunActivity), string(harness.RunActivity))); step != "" {
			ns.Signal(step, run.Execution)
		}
	}
	for i, queue := range queues {
		runs = append(runs, worldRun{ns.StartRun(harness.RunSpec{Queue: queue}), "prod/d" + strconv.Itoa(i)})
	}
	t.Logf("fates: %q", fates)
	return runs
}

// kindsByRun leaves out the runs that will block, which explain calls idle.
func kindsByRun(findings []scanFinding) map[string][]string {
	kinds := map[string][]string{}
	for _, f := range findings {
		for _, run := range f.Runs {
			if f.Kind != "VersionUnserved" || run.State == "blocked" {
				kinds[run.WorkflowID] = append(kinds[run.WorkflowID], f.Kind)
			}
		}
	}
	return kinds
}

func TestScanDaemonCheckAndExplainAgreeOnEveryRun(t *testing.T) {
	t.Parallel()
	for seed := range uint64(2) {
		t.Run("seed "+strconv.FormatUint(seed, 10), func(t *testing.T) {
			t.Parallel()
			f := harness.New(t)
			ns := f.Temporal
			runs := randomWorld(t, ns, rand.New(rand.NewPCG(seed, 11)))
			// They are compared on a world that did not change between the scans before and after.
			scan := func() []scanFinding { return scanFindings(t, ns, "--grace", "0s", "--all", "--sample", "100") }
			var findings []scanFinding
			explained := map[string]explanation{}
			harness.Eventually(t, "the runs to come to rest", func() bool {
				before := scan()
				for _, run := range runs {
					var e explanation
					ns.Pinwatch("explain", "-w", run.WorkflowID, "-o", "json", "--visibility-rps", "100").JSON(t, &e)
					explained[run.WorkflowID] = e
				}
				findings = scan()
				return assert.ObjectsAreEqual(kindsByRun(before), kindsByRun(findings))
			})

			scanned, seen := kindsByRun(findings), map[string]bool{}
			stuckAndPinned := map[string][]string{}
			for _, run := range runs {
				e := explained[run.WorkflowID]
				if seen[e.Kind] = true; e.Verdict == "stuck" || e.Verdict == "failing" {
					assert.Contains(t, scanned[run.WorkflowID], e.Kind, "%s: %+v", run.WorkflowID, e)
				} else {
					assert.Empty(t, scanned[run.WorkflowID], "%s: %+v", run.WorkflowID, e)
				}
				if version := run.deployment + ":" + e.BuildID; e.Behavior == "Pinned" && e.Verdict == "stuck" {
					stuckAndPinned[version] = append(stuckAndPinned[version], run.WorkflowID)
				}
			}
			assert.GreaterOrEqual(t, len(seen), 4, "the world has too few sorts of run: %v", seen)

			assertCheckNamesAStuckRun(t, ns, runs, stuckAndPinned)
			assertDaemonFinds(t, f, findings)
		})
	}
}

func assertCheckNamesAStuckRun(t *testing.T, ns *harness.Namespace, runs []worldRun, stuckByVersion map[string][]string) {
	t.Helper()
	checked := map[string]bool{}
	for _, run := range runs {
		if checked[run.deployment] {
			continue
		}
		checked[run.deployment] = true
		for _, f := range scanJSON(t, ns.Address, ns, "check", "--deployment-name", run.deployment, "--strict=false").Findings {
			switch stuck := stuckByVersion[f.Deployment+":"+f.BuildID]; {
			case f.Workers == "deleted":
				assert.Len(t, stuck, f.Count, "%+v", f)
			case len(stuck) == 0:
				assert.Empty(t, f.StuckWorkflowID, "%+v", f)
			default:
				assert.Contains(t, stuck, f.StuckWorkflowID, "%+v", f)
			}
		}
	}
}

func assertDaemonFinds(t *testing.T, f *harness.Fixture, findings []scanFinding) {
	t.Helper()
	d := f.StartDaemon(harness.TargetConfig(f.Temporal.Address, f.Temporal.Name), `detector: {grace: 1ms, allQueues: true, schedule: "@every 1h"}`)
	d.WaitMetric(1, "pinwatch_target_up")
	var want, got []string
	for _, finding := range findings {
		want = append(want, fmt.Sprint(finding.Kind, finding.Deployment, finding.BuildID, finding.Count))
	}
	for _, s := range d.Samples("pinwatch_stranded_executions") {
		got = append(got, fmt.Sprint(string(s.Metric["kind"]), string(s.Metric["deployment"]), string(s.Metric["build_id"]), int(s.Value)))
	}
	assert.ElementsMatch(t, want, got)
}
