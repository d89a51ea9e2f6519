package tests

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// onCall reads what notifies them in Slack, never an edit, and runs each command in it as printed.
type onCall struct {
	t     *testing.T
	f     *harness.Fixture
	slack *harness.Slack
	read  int
	ran   []string
}

// readUntil runs the commands of the unread messages, and stops after one that is wanted.
func (o *onCall) readUntil(wanted func(harness.SlackMessage) bool) bool {
	o.t.Helper()
	for _, m := range o.slack.Notifications()[o.read:] {
		o.read++
		for _, line := range m.Commands() {
			o.run(line)
		}
		if wanted(m) {
			return true
		}
	}
	return false
}

func (o *onCall) catchUp() { o.readUntil(func(harness.SlackMessage) bool { return false }) }

// followUntil reads on until the channel is notified of all the texts.
func (o *onCall) followUntil(texts ...string) (found harness.SlackMessage) {
	o.t.Helper()
	harness.Eventually(o.t, "Slack to notify of "+strings.Join(texts, ", "), func() bool {
		return o.readUntil(func(m harness.SlackMessage) bool {
			found = m
			inChannel := m.ThreadTS == "" || m.ReplyBroadcast
			return inChannel && !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(m.Content(), text) })
		})
	})
	return found
}

// followUntilSafe reads on until the channel is told to reinstall, and how to revive.
func (o *onCall) followUntilSafe() harness.SlackMessage {
	o.t.Helper()
	return o.followUntil("safe to reinstall", "rescue revive")
}

func (o *onCall) run(line string) {
	t := o.t
	t.Helper()
	bin := harness.TempDir(t)
	for name, path := range map[string]string{"pinwatch": harness.Binary(t), "kubectl": harness.Tool(t, "kubectl"), "temporal": harness.Tool(t, "temporal"), "helm": harness.Tool(t, "helm")} {
		require.NoError(t, os.Symlink(path, filepath.Join(bin, name)))
	}
	result := harness.Command{
		Path: "bash", Args: []string{"-o", "pipefail", "-c", `PATH="$BIN:$PATH"; ` + line},
		Env: []string{"BIN=" + bin, "KUBECONFIG=" + o.f.Cluster.Kubeconfig},
	}.Run(t)
	require.Zero(t, result.Code, "%s\n%s", line, result)
	require.NotContains(t, result.Stderr, "warning", line)
	o.ran = append(o.ran, line)
}

func (o *onCall) hasRun(words string) bool {
	return slices.ContainsFunc(o.ran, func(line string) bool { return strings.Contains(line, words) })
}

// transcript returns the messages' headlines.
func transcript(messages []harness.SlackMessage) (text string) {
	for _, m := range messages {
		text += m.Text + "\n"
	}
	return text
}

func TestUninstallAdviceWorksAsPrintedWhenItIsPrinted(t *testing.T) {
	t.Parallel()
	for name, deletion := range map[string]harness.Deletion{"pinwatch": "", "children kept": harness.ChildrenKept, "children first": harness.ChildrenFirst} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, slack := harness.New(t), harness.NewSlack(t)
			ns, spec := f.Temporal, harness.TWDSpec{}
			if deletion != "" {
				f.RunController(deletion)
				spec = workerDeployment
			}
			helm := func(args ...string) {
				result := f.Cluster.Run(t, "helm", append(args, "--namespace", f.Namespace)...)
				require.Zero(t, result.Code, result)
			}
			twd := f.TWD(spec)
			install := func() {
				helm("install", "crawler", filepath.Join(harness.Root(t), "tests", "testdata", "worker-chart"),
					"--set", "kind="+twd.Kind.Name+",address="+ns.Address+",temporalNamespace="+ns.Name)
				if deletion != "" {
					twd.WaitControlled()
				}
			}
			install()
			runs := ns.StartPinned(twd.RollOut("v1"), 2)
			runs = append(runs, ns.StartPinned(twd.RollOut("v2"), 1)...)
			transport := slack.Config()
			if deletion == harness.ChildrenFirst {
				transport = slack.WebhookConfig()
			}
			d := f.StartDaemon(transport, `slack: {mention: "@here"}`)
			waitRemembered(t, f, 1)
			waitTemplates(t, f, 2)
			if deletion == "" {
				twd.WaitHeld()
			}
			person := &onCall{t: t, f: f, slack: slack}

			helm("uninstall", "crawler")

			if deletion == harness.ChildrenKept {
				first := person.followUntil("3 workflows at risk", "runs go on for now", "Do not reinstall yet", "Start no worker", "Helm release")
				assert.NotContains(t, first.Text, "stranded")
				person.followUntil("will not end by itself", "crawler-v1 crawler-v2")
			}
			if deletion == harness.ChildrenFirst {
				person.followUntil("3 workflows", "Do not reinstall yet", "Start no worker")
			}
			assert.False(t, person.hasRun("revive"))
			safe := person.followUntilSafe()
			assert.False(t, twd.Exists())
			assert.Regexp(t, "3 workflows stranded", safe.Text)
			assert.Contains(t, safe.Content(), "chart `worker-1.0.0`, image `worker`")
			shown := f.Pinwatch("incidents", d.WaitEvent("PinnedExecutionsStranded", "build_id", "v1").Str("incident_id")).Stdout
			assert.Regexp(t, `(?s)Image +registry.example.com/shop/worker:v1.*Chart +worker-1.0.0.*Query`, shown)
			assert.True(t, person.hasRun("--build-id v1") && person.hasRun("--build-id v2"), "one plan revives both builds")

			install()
			v3 := twd.AddVersion("v3")
			promoteAsController(t, f, v3)
			person.catchUp() // What was printed so far is for runs that are still open.
			assert.Equal(t, []string{"v1", "v1", "v2"}, ns.Complete(runs...))
			for _, line := range d.Events("PinnedExecutionsStranded") {
				d.WaitEvent("StrandedExecutionsResolved", "incident_id", line.Str("incident_id"))
			}
			harness.Eventually(t, "Slack's commands to delete both revived Deployments", func() bool {
				person.catchUp()
				return !f.Object(harness.DeploymentKind, "crawler-v1-revived").Exists() && !f.Object(harness.DeploymentKind, "crawler-v2-revived").Exists()
			})
			waitTeardownsClosed(t, f)
			assert.Nil(t, twd.Get().GetDeletionTimestamp(), "the reinstall is intact")
			assert.Equal(t, "v3", ns.Routing(twd.Deployment).Current)
			assert.Equal(t, []string{"v3"}, ns.Complete(ns.StartPinned(v3, 1)...))

			told := slack.Notifications()
			assert.LessOrEqual(t, len(told), 6, transcript(told))
			assert.Equal(t, 1, strings.Count(transcript(told), "<!here>"))
			if deletion != harness.ChildrenFirst {
				assert.Len(t, slack.Posts(), 1)
			}
			assert.Empty(t, slack.Rejections())
		})
	}
}

func TestDeadlockNamesEveryDeploymentThatPollsAndKeepsItsCountTrue(t *testing.T) {
	t.Parallel()
	f, slack := harness.New(t), harness.NewSlack(t)
	f.RunController(harness.ChildrenKept)
	wd := f.Deploy(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Annotations: map[string]string{
		"argocd.argoproj.io/tracking-id": "shop:temporal.io/WorkerDeployment:" + f.Namespace + "/crawler",
	}}, "v1")
	neighbour := f.Deploy(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Name: "billing"}, "v1")
	v1 := wd.Version("v1")
	runs := f.Temporal.StartPinned(v1, 3)
	d := f.StartDaemon(slack.Config())
	waitRemembered(t, f, 2)
	waitTemplates(t, f, 2)
	assert.Empty(t, revive(f, v1).Stderr)
	applyRevival(t, f, v1) // As if it were left from an earlier incident.

	wd.Delete()

	slack.WaitMessage("3 workflows at risk", "Argo CD application shop")
	warned := revive(f, v1)
	assert.Regexp(t, `^pinwatch: warning: DO NOT APPLY THIS YET: these workers would hang the deletion`, warned.Stderr)
	stuck := d.WaitEvent("TeardownStuck")
	assert.Contains(t, stuck.Str("detail"), "crawler-v1, crawler-v1-revived.")
	f.Temporal.Complete(runs[0])
	slack.WaitMessage("2 workflows at risk")
	assert.Len(t, d.Events("PinnedExecutionsStranded"), 1, "runs that finish are no new line")

	var shown struct{ Commands []printedCommand }
	harness.Eventually(t, "the plan of a deadlock", func() bool {
		f.Pinwatch("incidents", stuck.Str("incident_id"), "-o", "json").JSON(t, &shown)
		return slices.ContainsFunc(shown.Commands, func(c printedCommand) bool { return c.Command != "" })
	})
	(&onCall{t: t, f: f}).run(commandWith(t, shown.Commands, "delete deployments"))

	wd.WaitGone()
	assert.True(t, neighbour.Child("v1").Exists())
	slack.WaitMessage("2 workflows stranded", "safe to reinstall")
	assert.Len(t, slack.Posts(), 1, "the deadlock is part of the deletion's story")
}

func TestAlertDoesNotAdviseARevivalThatCannotStart(t *testing.T) {
	t.Parallel()
	f, slack := harness.New(t), harness.NewSlack(t)
	twd := f.Deploy(harness.TWDSpec{})
	v1, secret := twd.Version("v1"), f.SetAPIKeySecret("database", "password")
	twd.CreateChild(harness.ChildSpec{BuildID: "v1", Edit: func(d *appsv1.Deployment) {
		d.Spec.Template.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{
			SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "database"}},
		}}
	}})
	f.RunPods()
	f.Temporal.SetCurrent(v1)
	f.Temporal.StartPinned(v1, 1)
	f.StartDaemon(slack.Config())
	twd.WaitHeld()
	waitTemplates(t, f, 1)

	secret.Delete()
	twd.Uninstall()

	slack.WaitMessage("safe to reinstall", "cannot be revived as it is: Secret "+f.Namespace+"/database is gone")
	for _, m := range slack.Messages() {
		assert.NotContains(t, m.Content(), "rescue", "there is nothing to revive with, and nowhere to move to")
	}
	assert.Regexp(t, `^pinwatch: warning: THESE WORKERS CANNOT START: Secret`, revive(f, v1).Stderr)

	f.SetAPIKeySecret("database", "password")
	(&onCall{t: t, f: f, slack: slack}).followUntil("rescue revive")
}

func TestCheckAdvisesFromTheStateOfTheVersion(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	v1, v2 := crawlerBuild("v1"), crawlerBuild("v2")
	worker := ns.StartCurrent(v1)
	ns.StartPinned(v1, 1)
	check := func() string { return ns.Pinwatch(append([]string{"check"}, v1.Flags()...)...).Stdout }

	blocked := check()
	assert.Contains(t, blocked, "Not safe to delete: 1 open run is pinned to this version")
	assert.NotContains(t, blocked, "Nothing is wrong")

	next := ns.StartCurrent(v2)
	worker.Stop()
	next.Stop()
	ns.ForceDeleteVersion(v1)
	ns.WaitNoPollers(v2)
	assert.Regexp(t, "(?s)already stranded.*still Terminating.*rescue revive", check())
	assert.NotRegexp(t, "rescue (move|auto-upgrade)", check(), "the current version has no workers")
}
