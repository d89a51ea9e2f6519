//go:build e2e && linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
	"github.com/pinwatch/pinwatch/tests/internal/realnode"
)

// uninstallStory is a team with runs on two builds, whose release is uninstalled by accident.
type uninstallStory struct {
	*realnode.Team
	t        *testing.T
	pinwatch *realnode.Pinwatch
	person   *onCall
	pinned   []realnode.Run
	newWork  *realnode.NewWork
	// builds are pairs of a build's ID and its name in the transcript.
	builds []string
}

func beginStory(t *testing.T, values ...string) *uninstallStory {
	team := realnode.NewTeam(t, realnode.TeamSpec{Deletion: harness.ChildrenKept})
	s := &uninstallStory{Team: team, t: t}
	s.pinwatch = team.InstallPinwatch(append(values, realnode.OftenScans, `config: {cluster: prod-eu, slack: {mention: "@here"}}`)...)
	s.person = newOnCall(t, team, s.pinwatch.Slack)
	for _, build := range []string{"v1", "v2"} {
		team.RollOut(build)
		s.pinned = append(s.pinned, team.StartPinned(build, 0)...)
		s.builds = append(s.builds, team.Version(build).BuildID, build+"-7dcc")
	}
	s.pinwatch.WaitScans(1)
	require.Equal(t, len(s.pinned), team.Temporal.Count("CloseTime IS NULL"))

	team.Uninstall()
	s.person.did("$ helm uninstall crawler")
	s.pinwatch.Slack.WaitMessage("4 workflows")
	realnode.Wait(t, "the routing to be cleared, so that no more runs are pinned", func() error {
		if routing := team.Temporal.Routing(team.Deployment); routing.Current != "" {
			return fmt.Errorf("it is %+v", routing)
		}
		return nil
	})
	team.Temporal.WaitRouted(team.Deployment)
	s.newWork = s.SendNewWork(10 * pace)
	return s
}

// reinstallAsTold waits for the word, and installs what the message names. Clients have sent new work meanwhile.
func (s *uninstallStory) reinstallAsTold() {
	safe := s.person.followUntil("safe to reinstall")
	require.Contains(s.t, safe.Content(), "chart `crawler-1.0.0`, image `"+s.Image("v2")+"`")
	s.Install("v2")
	s.person.did("$ helm install crawler …")
}

func (s *uninstallStory) finishRuns() {
	s.newWork.WaitServed("v2")
	s.newWork.Finish()
	s.Finish(s.pinned...)
	s.person.did("(The four runs get their signal, and complete.)")
}

// end sees that nothing is left but the release, and returns the transcript.
func (s *uninstallStory) end(mostMessages, mentions int) string {
	t, slack := s.t, s.pinwatch.Slack
	waitAllIsWell(t, s.Team, s.pinwatch)
	s.Installed()
	first := slack.Posts()[0]
	var left harness.SlackMessage
	realnode.Wait(t, "the first message to say that nothing is left", func() error {
		edits := slack.Updates(first.TS)
		if left = edits[len(edits)-1]; !strings.Contains(left.Text, "✅ Resolved") || strings.Contains(left.Content(), "evived") {
			return fmt.Errorf("it says %s", left.Content())
		}
		return nil
	})
	s.person.show(left)
	s.pinwatch.WaitScans(2)

	assert.Equal(t, s.Names("deployments", "-l", "temporal.io/build-id"), s.Names("deployments"))
	assert.Contains(t, s.pinwatch.Exec("incidents").Stdout, "No open incidents")
	told := slack.Notifications()
	assert.Len(t, told, s.person.read, "every message was read")
	assert.LessOrEqual(t, len(told), mostMessages)
	assert.Len(t, slack.Posts(), 1)
	assert.Len(t, slices.DeleteFunc(told, func(m harness.SlackMessage) bool { return !strings.Contains(m.Text, "<!here>") }), mentions)
	assert.Empty(t, slack.Rejections())
	return s.person.told(s.builds...)
}

func TestTwoBuildUninstallIsOneStoryWithTheLifeboatOff(t *testing.T) {
	t.Parallel()
	s := beginStory(t, "config: {detector: {grace: 2m}}") // So that new work is reported before the deletion ends.

	s.reinstallAsTold()
	s.person.followUntil("rescue revive")
	s.person.followUntil("✅")
	s.finishRuns()
	s.person.followUntil("no longer needed")

	transcript := s.end(6, 1)
	// A real controller that stops the workers itself tells a shorter story.
	if !realnode.RealController() || strings.Contains(transcript, "will not end by itself") {
		realnode.AssertGolden(t, "uninstall-lifeboat-off.txt", transcript)
	}
}

func TestTwoBuildUninstallIsOneStoryWithTheLifeboatOn(t *testing.T) {
	takeTurn(t)
	s := beginStory(t, realnode.LifeboatOn)

	s.reinstallAsTold()
	s.person.followUntil("✅")
	s.finishRuns()

	realnode.AssertGolden(t, "uninstall-lifeboat-on.txt", s.end(3, 0))
}
