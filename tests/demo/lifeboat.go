package main

import (
	"fmt"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// lifeboat is the second uninstall, in a namespace that has the lifeboat on. Nobody acts after it.
func (d *demo) lifeboat() {
	heading("Now with the lifeboat. Another team installs a Helm chart: a worker, its Secret, ConfigMap and ServiceAccount")
	d.daemon.Stop()
	d.watch("shop", "orders", "lifeboat: {enabled: true}")
	ns := d.f.Temporal
	d.f.RunController(harness.ChildrenFirst)
	chart := d.f.WorkerChart(harness.WorkerDeploymentKind, ns.Address, "")
	chart.Install()
	chart.TWD.WaitControlled()
	v1 := chart.TWD.RollOut("v1")
	d.daemon.WaitMetric(3, "pinwatch_lifeboat_cached_objects")
	runs := ns.StartRuns(harness.RunSpec{Version: v1, Count: 3, Prefix: "order"})
	d.showNamespace()
	say("\n%d runs are pinned to build v1.", len(runs))

	heading("The release is uninstalled by accident. pinwatch takes the deletion over, so that it ends in seconds")
	say("$ helm uninstall crawler --wait\n%s", chart.Uninstall("--wait"))
	d.showEvent("TeardownTakenOver")
	d.showEvent("LifeboatLaunched")
	say("")
	d.showNamespace()
	waiting := ns.Launch(harness.RunSpec{Queue: v1.Queue(), Prefix: "new-order", Steps: []harness.Step{harness.Finish}})[0]
	say("\nNo version is current, so %s waits.", waiting.WorkflowID)

	heading("The release is installed again. Its new build is not up yet, so the old one gets new work")
	chart.Install()
	say("$ helm install crawler …")
	d.showEvent("RoutingRestored")
	say("%s completed on build %s\n", waiting.WorkflowID, ns.Await(waiting)[0])
	d.daemon.WaitMetric(1, "pinwatch_lifeboats", "state", "running")
	d.command(0, "lifeboat", "list")

	heading("Build v2 is rolled out. The old runs get their next signal, and complete on the build that they began on")
	chart.TWD.RollOut("v2")
	for i, build := range ns.Complete(runs...) {
		say("%s completed on build %s", runs[i].WorkflowID, build)
	}

	heading("With no run left, the lifeboat retires and removes all that it made")
	say("pinwatch counts no open pinned run, and counts again once visibility has caught up.")
	d.showEvent("LifeboatRetired")
	harness.Eventually(d.t, "the lifeboat's objects to go", func() bool { return !strings.Contains(d.objects(), "lifeboat") })
	say("")
	d.showNamespace()
	say("\nNobody ran a command to save the runs.")
	d.showThread(runs[0].WorkflowID, "✅")
}

const shownKinds = "workerdeployments,deployments,pods,secrets,configmaps,serviceaccounts"

func (d *demo) objects() string {
	result := d.f.Cluster.Run(d.t, "kubectl", "--namespace", d.f.Namespace, "get", shownKinds, "--output", "name")
	require.Zero(d.t, result.Code, result)
	return result.Stdout
}

func (d *demo) showNamespace() {
	say("$ kubectl --namespace %s get %s --output name\n%s", d.f.Namespace, shownKinds, d.objects())
}

func (d *demo) showEvent(reason string) {
	e := d.f.WaitEvent(reason)
	sink("Kubernetes Event", fmt.Sprintf("%s %s\n%s", e.Type, e.Reason, e.Note))
}

// showThread prints the headlines of the Slack thread that names a run, once a reply has the last words.
func (d *demo) showThread(workflowID, lastWords string) {
	first := d.slack.WaitMessage(workflowID)
	var thread string
	harness.Eventually(d.t, "Slack to say "+lastWords, func() bool {
		thread = first.Text
		for _, reply := range d.slack.Replies(first.TS) {
			thread += "\n  > " + reply.Text
		}
		return strings.Contains(thread, lastWords)
	})
	sink("Slack "+harness.SlackChannel, thread)
}
