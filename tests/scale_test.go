package tests

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestWaitingOnPollersCostsFewVisibilityCalls(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
	f.CreateConnection(harness.ConnectionSpec{Address: proxy.Address})
	twd := f.CreateTWD(harness.TWDSpec{})
	worker := f.Temporal.StartCurrent(twd.Version("v1"))
	f.Temporal.StartPinned(twd.Version("v1"), 2)
	f.Temporal.StartWorker(harness.WorkerSpec{Queue: twd.Version("v1").Queue()}) // It gets the new work, so the routing stays cleared.
	d := f.StartDaemon(`{detector: {schedule: "@every 24h"}, teardown: {retryInterval: 300ms}}`)
	twd.WaitHeld()
	d.WaitMetric(0, "pinwatch_target_stranded_executions")

	proxy.Reset()
	twd.Delete()
	const attempts = 8
	deletions := proxy.WaitCalls(attempts, harness.Method("DeleteWorkerDeploymentVersion"))
	first, last := deletions[0], deletions[attempts-1]
	soFar := func(c harness.Call) bool { return c.Seq < last.Seq }
	assert.Equal(t, attempts, proxy.Count(soFar, harness.Method("CountWorkflowExecutions")), "one count before each attempt")
	queues := proxy.Count(soFar, harness.Method("DescribeTaskQueue"))
	assert.Equal(t, attempts+1+queues, proxy.Count(soFar, harness.Visibility), "and one listing in all")
	assert.LessOrEqual(t, queues, 3*2, "its two queues are read only until both kinds of worker have polled")
	// A slow machine only makes the wait longer. A count and a listing each interval would be four times the calls.
	intervals := int(last.Time.Sub(first.Time).Milliseconds() / 300)
	assert.LessOrEqual(t, 4*(attempts+1), 2*intervals)

	worker.Stop()
	d.WaitEvent("TeardownCompleted")
}

func TestIdleOrRestartedDaemonWritesOnlyItsLease(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	api := harness.NewKubeProxy(t, f.Cluster)
	twd := f.Deploy(harness.TWDSpec{}, "v1")
	f.Temporal.StartPinned(twd.Version("v1"), 1)
	f.Deploy(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Name: "never-ran"}).CreateChild(harness.ChildSpec{BuildID: "v1", Edit: func(d *appsv1.Deployment) {
		d.Spec.Replicas = new(int32(0))
	}})
	d := f.StartDaemonWith(harness.DaemonSpec{Kubeconfig: api.Kubeconfig, Config: []string{
		`{leaderElection: true, guard: {enabled: true}, detector: {schedule: "@every 1s"}, teardown: {retryInterval: 200ms}}`,
	}})
	twd.WaitHeld()
	waitAnnotatedRuns(t, twd, "1")
	waitTemplates(t, f, 2)
	harness.Eventually(t, "records of both TWDs and of the target", func() bool { return len(f.Ledger()) == 3 })
	d.WaitScan(f.Temporal.Name)

	lease := harness.Resource("leases")
	for range 2 {
		api.Reset()
		if !d.Running() {
			d.Start()
		}
		api.WaitCalls(2, harness.Writes, lease)
		d.WaitScan(f.Temporal.Name)
		assert.Empty(t, api.Calls(harness.Writes, harness.Not(lease)))
		d.Stop()
	}
}

// Preview environments make hundreds of short-lived TWDs.
func TestShortLivedTWDsLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	harness.OwnTemporal(t)
	f := harness.New(t)
	proxy, slack := harness.NewTemporalProxy(t, harness.ProxySpec{}), harness.NewSlack(t)
	d := f.StartDaemon(slack.Config(), "guard: {enabled: true}")
	d.Churn("first", proxy.Address)
	harness.Eventually(t, "only the target's record to be left", func() bool { return d.Levels().Records == 1 })
	before := d.Levels()
	d.WaitScan(f.Temporal.Name)
	for range 10 {
		before = before.Lowest(d.Levels())
	}

	const count = 8
	var churning sync.WaitGroup
	for i := range count {
		churning.Go(func() { d.Churn(fmt.Sprint("preview-", i), proxy.Address) })
	}
	churning.Wait()
	harness.Retry(t, "the daemon to return to its levels", func() error {
		if after := d.Levels(); after.Lowest(before) != after {
			return fmt.Errorf("%+v, and before %+v", after, before)
		}
		return nil
	})
	open, _ := proxy.Connections()
	assert.Equal(t, 1, open)
	assert.Len(t, d.Events("TeardownCompleted"), count+1)
	assert.Empty(t, slack.Calls())
}
