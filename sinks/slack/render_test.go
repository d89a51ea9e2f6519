package slack

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
)

var (
	epoch    = time.Date(2026, 8, 27, 9, 0, 0, 0, time.UTC)
	kinds    = []incident.Kind{incident.VersionDeleted, incident.VersionUnserved, incident.DeadRouting, incident.AtRisk, incident.TargetBlind, incident.TeardownStuck, incident.ReplayFailing}
	unescape = strings.NewReplacer("&amp;", "&", "&lt;", "<", "&gt;", ">")
	// ownMarkup is every use of angle brackets that the renderer may make.
	ownMarkup = regexp.MustCompile(`<(!date\^[0-9]+\^[^<>|]+|https://(ui|wiki)\.example/[^<>| \n]*)\|[^<>\n]*>`)
	blockOf   = regexp.MustCompile("(?s)```(.*?)```")
)

func testRenderer(address string) renderer {
	cfg := config.Default()
	cfg.Cluster, cfg.Targets = "prod-eu", []config.Target{{Address: address, UIURL: "https://ui.example/"}}
	cfg.RunbookURL = "https://wiki.example/runbook"
	return renderer{config: cfg}
}

// incidentWith puts id in every field that names a run, and name in every other that comes from outside.
func incidentWith(kind incident.Kind, name, id string) *incident.Incident {
	f := incident.Finding{
		ID: "7f3a2c91d0", Kind: kind, Count: 1000, Query: "Version=" + name, Cause: name, CurrentBuildID: name, WaitingSince: epoch,
		Target: incident.Target{Address: name, Namespace: name}, Version: incident.Version{Deployment: name, BuildID: name},
		Object:    &incident.Object{Kind: name, Namespace: name, Name: name, Release: name, Chart: name, Image: name, DeletedAt: epoch},
		Prospects: incident.Prospects{LiveBuildID: name, NewWorkServed: true, UnversionedWorkers: true, Manager: name},
		Remedy:    slices.Repeat([]incident.Command{{Purpose: name, Line: "kubectl get " + name}}, 8),
	}
	for n := range 20 {
		f.Runs = append(f.Runs, incident.Run{WorkflowID: id, RunID: "run", ScheduleID: id, WorkflowType: string(rune('a'+n)) + id, State: incident.Blocked})
		f.Queues = append(f.Queues, incident.Queue{Name: name, Type: incident.WorkflowQueue})
	}
	i := incident.Incident{}.Found(f, true, epoch)
	i.Ack = &incident.Ack{Author: name, Reason: id, Revision: 1, Until: epoch.Add(time.Hour)}
	return &i
}

func storyOf(incidents ...*incident.Incident) *story {
	s := &story{Story: incident.NewStory(incidents, false, epoch)}
	s.plan = advice.ForStory(s.Story, advice.Place{})
	return s
}

func FuzzRender(f *testing.F) {
	for n, seed := range []string{
		"", "plain", "<!channel>", "<https://example.com|click>", "a`b```c", "two\nlines\r\x00\x1b[2J", "\xff\xfe", "&amp;", "\u202e顧客", "..",
		strings.Repeat("<", 1000), strings.Repeat("é", 500), strings.Repeat("`", 255), strings.Repeat("x", 1000), strings.Repeat("&", 80),
	} {
		f.Add(uint8(n), "prod/crawler", seed)
		for kind := range kinds {
			f.Add(uint8(kind), seed, seed)
		}
	}
	f.Fuzz(func(t *testing.T, kind uint8, name, id string) {
		r := testRenderer(name)
		r.config.Cluster = name
		i := incidentWith(kinds[int(kind)%len(kinds)], name, id)
		resolved := i.Resolve(epoch)
		var deletion []*incident.Incident
		for n := range 6 {
			build := *incidentWith(kinds[(int(kind)+n)%len(kinds)], name, id)
			build.BuildID += strconv.Itoa(n)
			build.Kubernetes = &incident.Situation{Phase: incident.Gone, Namespace: name, Image: name, Chart: name, Revival: incident.RevivalPossible, Revived: []string{name}}
			deletion = append(deletion, &build)
		}
		stories := []*story{storyOf(i), storyOf(&resolved), storyOf(deletion...)}
		var whole []string
		var due []reply
		var messages []message
		for _, s := range stories {
			for _, step := range s.plan.Steps {
				whole = append(whole, step.Line)
			}
			one := reply{s, news{steps: s.plan.Steps, notes: s.plan.Notes, joiners: s.Incidents}}
			due, messages = append(due, one), append(messages, r.first(s, "", epoch), r.followUp([]reply{one}, true, epoch))
		}
		for _, m := range append(messages, r.digest(slices.Repeat(stories, 7), ""), r.followUp(slices.Repeat(due, 7), true, epoch)) {
			require.NotEmpty(t, m.summary)
			require.LessOrEqual(t, len(m.blocks()), 50)
			require.LessOrEqual(t, m.size(), 13_000)
			require.LessOrEqual(t, len(m.plain()), 4000)
			require.LessOrEqual(t, len(m.header), 150)
			for _, part := range append([]string{m.summary, m.footer}, m.sections...) {
				require.LessOrEqual(t, len(part), 3000)
				require.True(t, utf8.ValidString(part))
				require.NotRegexp(t, "[<>\x00\x1b\r\u202e]", ownMarkup.ReplaceAllString(part, ""))
				for _, block := range blockOf.FindAllStringSubmatch(part, -1) {
					require.Contains(t, whole, unescape.Replace(block[1]), "a command is shown whole or not at all")
				}
				for line := range strings.Lines(blockOf.ReplaceAllString(part, "")) {
					require.Zero(t, strings.Count(line, "`")%2, "a code span is left open in %q", line)
				}
			}
		}
	})
}

func TestLongWorkflowIDsLeaveRoomForEveryCommand(t *testing.T) {
	i := incidentWith(incident.VersionDeleted, strings.Repeat("n", 250), strings.Repeat("<", 1000))
	content := unescape.Replace(strings.Join(testRenderer(i.Address).first(storyOf(i), "", epoch).sections, "\n"))
	for _, command := range advice.For(i.Finding, advice.Wording{}).Commands {
		if command.Line != "" {
			assert.Contains(t, content, "```"+command.Line+"```")
		}
	}
	assert.Equal(t, 3, strings.Count(content, "```pinwatch rescue"))
	assert.Contains(t, content, "query=RunId", "the run is still a link")
}

func TestLinksGoToTheTargetsOwnUI(t *testing.T) {
	r := testRenderer("temporal:7233")
	r.config.Targets = append(r.config.Targets, config.Target{Address: "temporal:7233", Namespaces: []string{"billing"}, UIURL: "https://billing.example"})
	run := incident.Run{WorkflowID: "a/b c", RunID: "r"}
	for target, want := range map[incident.Target]string{
		{Address: "temporal:7233", Namespace: "payments"}:        "https://ui.example/namespaces/payments/workflows/a%2Fb%20c/r/history",
		{Address: "temporal:7233", Namespace: "billing"}:         "https://billing.example/namespaces/billing/workflows/a%2Fb%20c/r/history",
		{Address: "p.a1b2c.tmprl.cloud:7233", Namespace: "p.a1"}: "https://cloud.temporal.io/namespaces/p.a1/workflows/a%2Fb%20c/r/history",
		{Address: "other:7233", Namespace: "payments"}:           "",
	} {
		assert.Equal(t, want, r.runURL(target, run))
	}
}
