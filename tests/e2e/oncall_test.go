//go:build e2e && linux

package e2e

import (
	"errors"
	"fmt"
	"html"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
	"github.com/pinwatch/pinwatch/tests/internal/realnode"
)

// onCall reads only what notifies them, and pastes each command into a machine that has kubectl and nothing else.
type onCall struct {
	t     *testing.T
	team  *realnode.Team
	slack *harness.Slack
	// path holds kubectl alone.
	path       string
	read       int
	transcript strings.Builder
}

func newOnCall(t *testing.T, team *realnode.Team, slack *harness.Slack) *onCall {
	o := &onCall{t: t, team: team, slack: slack, path: harness.TempDir(t)}
	require.NoError(t, os.Symlink(harness.Tool(t, "kubectl"), filepath.Join(o.path, "kubectl")))
	return o
}

var inlineCommand = regexp.MustCompile("(?:^|[^`])`(kubectl [^`]+)`")

// followUntil reads on, and returns the first message that has the words.
func (o *onCall) followUntil(words string) (m harness.SlackMessage) {
	o.t.Helper()
	realnode.WaitUpTo(o.t, realnode.PollerTTL+2*harness.Timeout, "Slack to say "+words, func() error {
		for _, m = range o.slack.Notifications()[o.read:] {
			o.read++
			o.show(m)
			for _, inline := range inlineCommand.FindAllStringSubmatch(m.BlockText(), -1) {
				assert.Contains(o.t, []int{0, 2}, o.paste(html.UnescapeString(inline[1])).Code, "2 says that the incident is open")
			}
			for _, line := range m.Commands() {
				result := o.paste(line)
				require.Zero(o.t, result.Code, "%s: %s", line, result)
				o.did("$ " + line + "\n" + strings.TrimSpace(result.Stdout))
			}
			if strings.Contains(m.Content(), words) {
				return nil
			}
		}
		return errors.New("it has not")
	})
	return m
}

func (o *onCall) paste(line string) harness.Result {
	o.t.Helper()
	return harness.Command{
		Path: "sh", Args: []string{"-c", `PATH=$ONLY; ` + line},
		Env: []string{"ONLY=" + o.path, "USER=on-call", "KUBECONFIG=" + o.team.Cluster.Kubeconfig},
	}.Run(o.t)
}

func (o *onCall) did(what string) { fmt.Fprintf(&o.transcript, "%s\n\n", what) }

func (o *onCall) show(m harness.SlackMessage) {
	where := "In the channel"
	switch {
	case !m.Notifies():
		where = "The first message, as it is left"
	case m.ReplyBroadcast:
		where = "In the thread, and shown in the channel"
	case m.ThreadTS != "":
		where = "In the thread"
	}
	o.did("── " + where + " ──")
	if m.Notifies() {
		o.did("(On a locked phone: " + html.UnescapeString(m.Text) + ")")
	}
	o.did(html.UnescapeString(m.BlockText()))
}

// differences are what changes from one run to the next.
var differences = []struct {
	pattern *regexp.Regexp
	with    string
}{
	{regexp.MustCompile(`<!date[^>]*>`), "today 03:00"},
	{regexp.MustCompile(`<!here>`), "@here"},
	{regexp.MustCompile(`\b[0-9a-f]{10}\b`), "7f3a2c91d0"},
	{regexp.MustCompile(`(pinned-v\d|new)-\d+`), "$1-N"},
	{regexp.MustCompile(`after (under a minute|\d+ minutes?)`), "after N minutes"},
}

// told returns the transcript with the same names in every run. The pairs are more names, and what to put for each.
func (o *onCall) told(pairs ...string) string {
	registry, _, _ := strings.Cut(o.team.Image("v1"), "/")
	pairs = append(pairs, registry, "registry.example", o.team.StateNamespace, "pinwatch", o.team.Temporal.Name, "payments", o.team.Namespace, "prod")
	text := strings.NewReplacer(pairs...).Replace(o.transcript.String())
	for _, d := range differences {
		text = d.pattern.ReplaceAllString(text, d.with)
	}
	return strings.TrimSpace(text) + "\n"
}
