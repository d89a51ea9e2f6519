package tests

import (
	"fmt"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// deployIdle makes TWDs whose versions each have one pinned run, and no worker.
func deployIdle(f *harness.Fixture, twds, versions int) (all []*harness.TWD) {
	var wg sync.WaitGroup
	slots := make(chan struct{}, 4)
	for i := range twds {
		twd := f.CreateTWD(harness.TWDSpec{Name: fmt.Sprint("worker-", i)})
		all = append(all, twd)
		wg.Go(func() {
			slots <- struct{}{}
			defer func() { <-slots }()
			for n := range versions {
				v := twd.Version(fmt.Sprint("v", n))
				worker := f.Temporal.StartWorker(harness.WorkerSpec{Version: v, NoActivities: true})
				f.Temporal.StartRuns(harness.RunSpec{Version: v, Override: true, Dormant: true})
				worker.Stop()
			}
		})
	}
	wg.Wait()
	return all
}

// In each case the counts need more of the rate limit than the time that is left has.
func TestEveryVersionIsCountedBeforeItIsDeletedHoweverLongTheQueue(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		twds, versions int
		config         string
		whileDown      bool
	}{
		"deleted together":    {4, 20, "teardown: {holdTimeout: 15s}", false},
		"at the end of drain": {2, 10, "teardown: {drainTimeout: 4s, holdTimeout: 2s}", false},
		"writes are quicker":  {4, 2, "{teardown: {holdTimeout: 8s}, temporal: {visibilityRPS: 1}}", false},
		"overdue at start":    {30, 1, "teardown: {holdTimeout: 1s}", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			harness.OwnTemporal(t)
			f, proxy := viaProxy(t)
			twds := deployIdle(f, c.twds, c.versions)
			d := f.StartDaemon(`{temporal: {visibilityRPS: null}, detector: {schedule: "@every 24h"}}`, c.config)
			for _, twd := range twds {
				twd.WaitHeld()
			}
			proxy.Before(harness.Method("DeleteWorkerDeploymentVersion"), func(call harness.Call) {
				v := call.Request.(*workflowservice.DeleteWorkerDeploymentVersionRequest).GetDeploymentVersion()
				assert.NotEmpty(t, d.Events("PinnedExecutionsStranded", "deployment", v.GetDeploymentName(), "build_id", v.GetBuildId(), "count", 1),
					"%s is deleted with no count", v)
			})

			if c.whileDown {
				d.Kill()
			}
			for _, twd := range twds {
				twd.Delete()
			}
			if c.whileDown {
				d.Start()
			}

			for _, twd := range twds {
				d.WaitEvent("TeardownCompleted", "deployment", twd.Deployment)
			}
			assert.NotEmpty(t, d.Records("msg", "released the TWD at the hold timeout; the teardown goes on"), "the time did not run out")
			assert.Len(t, d.Events("PinnedExecutionsStranded"), c.twds*c.versions)
			for _, failed := range d.Events("PinnedExecutionCheckFailed") {
				assert.NotEmpty(t, proxy.Calls(leftUnanswered(failed.Str("deployment"))), "Temporal is blamed for pinwatch's own queue: %v", failed)
			}
		})
	}
}

// leftUnanswered matches a call about a deployment that pinwatch gave up on after seconds, as it must when the server is starved.
func leftUnanswered(deployment string) harness.Match {
	about := regexp.MustCompile(regexp.QuoteMeta(deployment) + `\b`)
	return func(c harness.Call) bool {
		return c.Err != nil && c.Took > 1500*time.Millisecond && about.MatchString(fmt.Sprint(c.Request))
	}
}

// `make bench ONLY=restart` has the same with 400 TWDs, and measures the memory.
func TestOpenTeardownsShareOneListingAfterARestart(t *testing.T) {
	t.Parallel()
	const live, open = 30, 20
	for name, renamed := range map[string]bool{"default names": false, "renamed deployments": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, proxy := viaProxy(t)
			api := harness.NewKubeProxy(t, f.Cluster)
			var twds []*harness.TWD
			for i := range live + open {
				spec := harness.TWDSpec{Name: fmt.Sprint("worker-", i)}
				if renamed {
					spec.DeploymentName = fmt.Sprint(f.Namespace, "/renamed-", i)
				}
				twds = append(twds, f.CreateTWD(spec))
			}
			proxy.Down()
			d := f.StartDaemonWith(harness.DaemonSpec{Kubeconfig: api.Kubeconfig, Config: []string{"teardown: {holdTimeout: 1s, retryInterval: 2s}"}})
			waitRemembered(t, f, live+open)
			for _, twd := range twds[live:] {
				twd.WaitHeld()
				twd.Delete()
			}
			for _, twd := range twds[live:] {
				twd.WaitGone()
			}
			d.Kill()
			require.Len(t, recordsOfKind(f, "teardown"), open)

			api.Reset()
			d.Start()

			twdCalls := harness.Resource("temporalworkerdeployments")
			for _, twd := range twds[live:] {
				api.WaitCalls(2, twdCalls, func(c harness.Call) bool { return c.Name == twd.Name })
			}
			pages := 2 // The cache's own listing.
			if renamed {
				pages *= 2
			}
			assert.LessOrEqual(t, api.Count(twdCalls, harness.Method("list")), pages)
			proxy.Up()
			waitTeardownsClosed(t, f)
		})
	}
}

func TestBlockedStdoutReleasesTheTWDAndKeepsItsVersion(t *testing.T) {
	t.Parallel()
	r, slack := newUnwatchedRig(t, harness.TWDSpec{}), harness.NewSlack(t)
	config := []string{elected, shortHold, slack.Config()}
	blocked := r.StartDaemonWith(harness.DaemonSpec{Pipe: true, Config: config})
	r.twd.WaitHeld()
	blocked.BlockStdout()

	r.twd.Uninstall()

	r.twd.WaitGone()
	r.WaitEvent("PinnedExecutionsStranded")
	slack.WaitMessage(r.twd.Deployment)
	r.Temporal.WaitNoPollers(r.v1)
	waitPasses(r.proxy)
	assert.Empty(t, r.proxy.Calls(harness.Method("DeleteWorkerDeploymentVersion", "DeleteWorkerDeployment")))

	r.d = r.NewDaemon(harness.DaemonSpec{Config: config})
	logged := loggedBeforeDelete(r.proxy, r.d, "PinnedExecutionsStranded")
	r.d.Start()

	r.waitTornDown(t)
	assert.NotEmpty(t, <-logged)
	assert.Len(t, r.Events("PinnedExecutionsStranded"), 1)
}
