package main

import (
	"fmt"
	"net/http"
	"net/url"
	"time"

	"go.temporal.io/api/workflowservice/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// delays are the times from a TWD's deletion to each report.
type delays struct{ audit, slack []time.Duration }

// benchLatency deletes one TWD at a time, in turn under a daemon and by hand.
// Each has a daemon of its own, since one that sees many incidents in a minute
// gathers them into a digest on purpose.
func benchLatency(b *bench) {
	samples := b.size(100)
	ns := harness.NewNamespace(b)
	fixtures, twds := make([]*harness.Fixture, 2*samples), make([]*harness.TWD, 2*samples)
	b.each(len(twds), 4, func(i int) {
		f := harness.New(b, harness.WithTemporal(ns))
		f.CreateConnection(harness.ConnectionSpec{})
		fixtures[i], twds[i] = f, f.CreateTWD(harness.TWDSpec{})
		register(ns, twds[i].Version("v1"), true)
		pin(ns, twds[i].Version("v1"), fewStranded)
	})
	b.awaitPinned(ns, len(twds)*fewStranded)

	slack := harness.NewSlack(b)
	var daemon, bare delays
	for i := 0; i < len(twds); i += 2 {
		b.deleteUnderDaemon(fixtures[i], twds[i], slack, &daemon)
		b.deleteByHand(fixtures[i+1], twds[i+1], slack, &bare)
	}
	for _, p := range []float64{50, 99} {
		for _, to := range []struct {
			name         string
			daemon, bare []time.Duration
		}{{"the audit line", daemon.audit, bare.audit}, {"Slack", daemon.slack, bare.slack}} {
			got, base := percentile(to.daemon, p), percentile(to.bare, p)
			b.target(ratio(got, base) <= 3, "to %s, p%g of %d: %s, bare calls %s: %.2f times (at most 3)", to.name, p, samples, ms(got), ms(base), ratio(got, base))
		}
	}
}

// settleTime lets the rate limit fill up, and the servers finish with the last deletion.
const settleTime = time.Second

func (b *bench) deleteUnderDaemon(f *harness.Fixture, twd *harness.TWD, slack *harness.Slack, into *delays) {
	d := f.StartDaemon(defaults, slack.Config())
	defer d.Kill()
	twd.WaitHeld()
	d.WaitMetric(0, "pinwatch_target_stranded_executions")
	time.Sleep(settleTime)
	slack.Reset()

	deleted := time.Now()
	twd.Delete()
	into.slack = append(into.slack, slack.WaitCalls(1, harness.Method("chat.postMessage"))[0].Time.Sub(deleted))
	into.audit = append(into.audit, b.loggedAt(d.WaitEvent("PinnedExecutionsStranded", "count", fewStranded)).Sub(deleted))
	d.WaitEvent("TeardownCompleted")
}

// deleteByHand makes the calls that must come before the audit line, and none
// of the daemon's safety checks. It need not wait to learn of the deletion either.
func (b *bench) deleteByHand(f *harness.Fixture, twd *harness.TWD, slack *harness.Slack, into *delays) {
	const identity = "bench"
	ns, ctx, v := f.Temporal, harness.Context(), twd.Version("v1")
	check := func(_ any, err error) { b.must(err) }
	query := fmt.Sprintf("%s AND TemporalWorkerDeploymentVersion=%q", pinnedQuery, v)
	time.Sleep(settleTime / 2)

	deleted := time.Now()
	twd.Delete()
	ns.DescribeDeployment(twd.Deployment)
	ns.DescribeVersion(v)
	check(f.Cluster.Client.CoreV1().ConfigMaps(f.StateNamespace).Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "intent"}, Data: map[string]string{"deployment": twd.Deployment},
	}, metav1.CreateOptions{}))
	check(ns.Service.SetWorkerDeploymentManager(ctx, &workflowservice.SetWorkerDeploymentManagerRequest{
		Namespace: ns.Name, DeploymentName: twd.Deployment, Identity: identity,
		NewManagerIdentity: &workflowservice.SetWorkerDeploymentManagerRequest_ManagerIdentity{ManagerIdentity: identity},
	}))
	b.must(ns.TrySetCurrent(harness.Version{Deployment: twd.Deployment}, identity))
	ns.Count(query)
	check(ns.Service.ListWorkflowExecutions(ctx, &workflowservice.ListWorkflowExecutionsRequest{Namespace: ns.Name, Query: query}))
	into.audit = append(into.audit, time.Since(deleted))

	slack.Reset()
	resp, err := http.PostForm(slack.APIURL+"chat.postMessage", url.Values{"token": {slack.Token}, "channel": {harness.SlackChannel}, "text": {query}})
	b.must(err)
	b.must(resp.Body.Close())
	into.slack = append(into.slack, slack.Calls()[0].Time.Sub(deleted))
	// The server goes on counting each draining version's runs, which would slow every later sample.
	ns.DeleteVersion(v, true)
}
