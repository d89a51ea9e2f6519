package tests

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const withRunbook = "runbookURL: https://wiki.example/runbook.md"

func TestSlackTellsOfAForceDeleteInOneThreadThatIsEnoughToActOn(t *testing.T) {
	t.Parallel()
	r := newAlertRig(t)
	twd := r.Deploy(harness.TWDSpec{Annotations: map[string]string{"meta.helm.sh/release-name": "spider", "meta.helm.sh/release-namespace": "apps"}}, "v1")
	runs := r.Temporal.StartPinned(twd.Version("v1"), 2)
	d := r.StartDaemonWith(r.spec("cluster: prod-eu", withRunbook))
	twd.WaitHeld()
	waitTemplates(t, r.Fixture, 1)

	twd.Uninstall()

	first := r.slack.WaitMessage("2 workflows stranded")
	ui := "https://ui.example/namespaces/" + r.Temporal.Name + "/workflows"
	flags := fmt.Sprintf(" --address %s --namespace %s --deployment-name %s --build-id v1", r.Temporal.Address, r.Temporal.Name, twd.Deployment)
	for _, want := range []string{
		"prod-eu", r.Namespace + "/crawler`", "Helm release apps/spider · opened <!date^", "type `Crawl`", "runbook.md#versiondeleted",
		ui + "/" + runs[0].WorkflowID + "/" + runs[0].RunID, "--state-namespace " + r.StateNamespace,
	} {
		assert.Contains(t, first.Content(), want)
	}
	assert.NotContains(t, first.Content(), "CloseTime IS NULL", "the query is behind its link")
	safe := r.slack.WaitNotification("It is safe to reinstall", "rescue revive"+flags, "image `registry.example.com/")
	posts := 1
	if safe.TS != first.TS {
		assert.Contains(t, first.Content(), "Do not reinstall yet")
		assert.Equal(t, first.TS, safe.ThreadTS)
		posts++
	}
	assert.NotRegexp(t, "rescue (move|auto-upgrade)", safe.Content(), "no other workers poll")
	link := regexp.MustCompile(regexp.QuoteMeta(ui) + `\?query=([^|]+)`).FindStringSubmatch(first.Content())
	require.NotNil(t, link)
	query, err := url.QueryUnescape(link[1])
	require.NoError(t, err)
	assert.Equal(t, 2, r.Temporal.Count(query))

	d.WaitMetric(2, "pinwatch_stranded_executions", "kind", "VersionDeleted")
	r.waitQuiet(d)
	assert.Equal(t, posts, r.slack.Count(harness.Method("chat.postMessage")), "the scan's confirmation notifies nobody")

	r.slack.DeleteMessage(first.TS)
	r.Temporal.Terminate(runs...)
	assert.Empty(t, r.slack.WaitMessage("Resolved").ThreadTS, "a deleted first message is posted anew")
}

func TestSlackGetsOneDigestForSixIncidents(t *testing.T) {
	t.Parallel()
	r := newAlertRig(t)
	var versions []harness.Version
	for n := range 6 {
		versions = append(versions, harness.Version{Deployment: fmt.Sprintf("%s/app%d", r.Namespace, n), BuildID: "v1"})
	}
	runs := strandEach(r.Temporal, harness.RunSpec{}, versions...)
	d := r.StartDaemonWith(r.spec())

	digest := r.slack.WaitMessage("6 incidents at once")
	r.waitQuiet(d)
	ids := valuesOfKey(d.Events("StrandedExecutionsDetected"), "incident_id")
	require.Len(t, ids, 6)
	for _, id := range ids {
		assert.Contains(t, digest.Content(), id)
	}
	assert.Len(t, r.slack.Messages(), 1)

	assert.Zero(t, d.Stop())
	r.Temporal.Terminate(runs...)
	d.Start()
	assert.Equal(t, digest.TS, r.slack.WaitMessage("News of 6 incidents", "Resolved").ThreadTS)
	assert.Equal(t, "chat.update", r.slack.WaitMessage("Resolved: 6 incidents").Method)
	assert.Len(t, r.slack.Messages(), 3)
}

func TestSlackRoutesByNamespaceAndCanHideWorkflowIDs(t *testing.T) {
	t.Parallel()
	r := newAlertRig(t)
	other := harness.NewNamespace(t)
	at := func(deployment string) harness.Version { return harness.Version{Deployment: deployment, BuildID: "v1"} }
	runs := strandEach(r.Temporal, harness.RunSpec{}, at("team-a/app"), at("team-b/app"), at("team-c/app"))
	runs = append(runs, strandEach(other, harness.RunSpec{}, at("team-d/app"))...)
	r.slack.Refuse(func(c harness.Call) bool { return strings.Contains(string(c.Body), "uninvited") }, "not_in_channel")
	d := r.StartDaemonWith(r.spec(fmt.Sprintf(`
targets: [{address: %q, namespaces: [%q, %[3]q], uiURL: "https://ui.example"}]
slack:
  mention: "@here"
  hideWorkflowIDs: true
  routes:
    - {kubernetesNamespaces: [team-a], channel: "#team-a", mention: U0123ABCD}
    - {kubernetesNamespaces: [team-c], channel: "#uninvited"}
    - {temporalNamespaces: [%[3]q], channel: "#other"}
`, r.Temporal.Address, r.Temporal.Name, other.Name)))

	for _, c := range []struct {
		deployment, channel, mention string
		run                          harness.Execution
	}{
		{"team-a/app", "#team-a", "<@U0123ABCD>", runs[0]},
		{"team-b/app", harness.SlackChannel, "<!here>", runs[1]},
		{"team-d/app", "#other", "<!here>", runs[3]},
	} {
		message := r.slack.WaitMessage(c.deployment, c.run.RunID)
		assert.Equal(t, c.channel, message.Channel)
		assert.Contains(t, message.Text, c.mention)
		assert.Contains(t, message.BlockText(), c.mention)
		assert.NotContains(t, message.Content(), c.run.WorkflowID)
	}
	d.WaitMetric(1, "pinwatch_notifications_pending", "sink", "slack")
	assert.Contains(t, d.WaitRecord("sink", "slack").Str("error"), `"#uninvited", and invite the bot`)
}

func TestHostileWorkflowIDsStayText(t *testing.T) {
	t.Parallel()
	r := newAlertRig(t)
	ids := []string{"<!channel>", "<https://example.com|click> @here", "a```b`c", "two\nlines\x1b[2J", strings.Repeat("<", 1000), strings.Repeat("é", 500)}
	strandEach(r.Temporal, harness.RunSpec{IDs: ids}, r.version)
	d := r.StartDaemonWith(r.spec())

	message := r.slack.WaitMessage("6 workflows stranded", "What to do")
	assert.Empty(t, r.slack.Rejections())
	for _, want := range []string{"`&lt;!channel&gt;`", `two\nlines\x1b[2J`, "&lt;&lt;&lt;…", "ééé…"} {
		assert.Contains(t, message.BlockText(), want)
	}
	for _, unwanted := range []string{"<!channel>", "<https://example.com", "a```b", "\x1b"} {
		assert.NotContains(t, message.Content(), unwanted)
	}
	assert.NotRegexp(t, `"mrkdwn","text":"(\\.|[^"\\])*"}`, string(message.Blocks), "all mrkdwn is verbatim, so @here is not parsed")

	line := d.WaitEvent("StrandedExecutionsListed")
	assert.ElementsMatch(t, ids, line.Strings("workflow_ids"))
	assert.NotContains(t, r.WaitEvent("StrandedExecutionsDetected").Note, "\x1b")
	r.waitStored(1, "slack")
	shown := r.Pinwatch("incidents", line.Str("incident_id")).Stdout
	assert.Contains(t, shown, `two\nlines\x1b[2J`)
}
