package advice

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pinwatch/pinwatch/internal/incident"
)

func anyFinding(t *rapid.T) incident.Finding {
	is := func(name string) bool { return rapid.Bool().Draw(t, name) }
	build := rapid.SampledFrom([]string{"", "v2", "v3"})
	f := incident.Finding{
		Kind:   rapid.SampledFrom([]incident.Kind{incident.VersionDeleted, incident.VersionUnserved, incident.DeadRouting, incident.ReplayFailing, incident.AtRisk, incident.TeardownStuck}).Draw(t, "kind"),
		Target: payments, Version: v1, Count: 1, Deadlock: true,
		ForceDelete: is("forceDelete"), CurrentBuildID: build.Draw(t, "current"), Queues: []incident.Queue{crawlQueue},
		Prospects: incident.Prospects{
			Workers:     rapid.SampledFrom([]incident.Workers{"", incident.WorkersPolling, incident.WorkersBusy}).Draw(t, "workers"),
			LiveBuildID: build.Draw(t, "live"), UnversionedWorkers: is("unversioned"), NewWorkServed: is("served"), Ramping: is("ramping"),
		},
	}
	if f.Kind == incident.TeardownStuck || (f.Kind == incident.DeadRouting && is("noBuild")) {
		f.BuildID = ""
	}
	if is("inCluster") {
		f.Kubernetes = &incident.Situation{
			Phase:     rapid.SampledFrom([]incident.Phase{"", incident.Live, incident.Deleting, incident.Deadlocked, incident.Stalled, incident.Gone}).Draw(t, "phase"),
			Revival:   rapid.SampledFrom([]incident.Revival{"", incident.RevivalPossible, incident.RevivalBlocked, incident.RevivalUnverified}).Draw(t, "revival"),
			Namespace: "prod", Listed: true, ByController: is("byController"),
		}
		if is("siblings") {
			f.Kubernetes.Siblings = []string{"prod/billing"}
		}
		if phase := f.Phase(); phase == incident.Deadlocked || (phase != incident.Stalled && is("hasWorkers")) {
			f.Kubernetes.Workers = []incident.Worker{{Name: "crawler-a", BuildID: rapid.SampledFrom([]string{"v1", "v2"}).Draw(t, "running")}}
		}
	}
	return f
}

func TestNoAdviceMakesThingsWorseOrLeavesABlank(t *testing.T) {
	printed := map[string]bool{}
	rapid.Check(t, func(t *rapid.T) {
		for range 50 {
			f := anyFinding(t)
			plan, s := For(f, Wording{}), f.Situation()
			require.Equal(t, s.Phase.Terminating(), strings.Contains(plan.Say, "Do not reinstall yet"))
			require.True(t, (s.Phase == incident.Gone && s.Siblings == nil) || !strings.Contains(plan.Say, "safe to reinstall"))
			for _, c := range plan.Commands {
				has := func(words string) bool {
					found := strings.Contains(c.Line, words)
					printed[words] = printed[words] || found
					return found
				}
				require.NotContains(t, c.Line, "''", "a name is missing")
				if has("kubectl apply") {
					require.True(t, (s.Revival == incident.RevivalPossible || f.Kubernetes == nil) && has("--strict |"), c.Line)
				}
				if has("rescue revive") {
					require.True(t, f.Halted() && !s.Runs(f.BuildID) && f.Workers != incident.WorkersBusy, c.Line)
				}
				if has("rescue revive") || has("rescue move") || has("set-current-version") || has("set-ramping-version") {
					require.False(t, s.Phase.Terminating(), c.Line)
				}
				if has("rescue move") {
					require.True(t, f.LiveBuildID != "" && strings.HasSuffix(c.Line, f.LiveBuildID), c.Line)
				}
				require.True(t, !has("auto-upgrade") || f.NewWorkServed, c.Line)
				require.True(t, !has("--unversioned") || f.UnversionedWorkers, c.Line)
				require.True(t, !has("delete deployments") || s.Phase == incident.Deadlocked, c.Line)
			}
		}
	})
	for words, found := range printed {
		assert.True(t, found, "no finding led to %q", words)
	}
}
