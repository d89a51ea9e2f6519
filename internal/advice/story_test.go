package advice

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pinwatch/pinwatch/internal/incident"
)

func storyOf(findings ...incident.Finding) incident.Story {
	var incidents []*incident.Incident
	for _, f := range findings {
		f.ID = "7f3a2c91d0"
		incidents = append(incidents, new(incident.Incident{}.Found(f, true, time.Now())))
	}
	return incident.NewStory(incidents, false, time.Now())
}

func TestCommandsInThePodNeedOnlyKubectlOrSayWhatElse(t *testing.T) {
	const inPod = "kubectl exec -n ops deploy/pinwatch -- /pinwatch "
	live, terminating := cluster(incident.Live, v2Workers), &incident.Object{Kind: "WorkerDeployment", Namespace: "prod", Name: "crawler"}
	live.Revival = incident.RevivalPossible
	for name, c := range map[string]struct {
		finding incident.Finding
		// want holds each command, and then what its purpose says that it needs.
		want [][2]string
	}{
		"rescues": {
			incident.Finding{Kind: incident.VersionDeleted, Version: v1, CurrentBuildID: "v2", Prospects: v2IsCurrent, Kubernetes: live},
			[][2]string{
				{inPod + "rescue revive --incident 7f3a2c91d0 --strict | kubectl apply -f -"},
				{inPod + "rescue move --incident 7f3a2c91d0 --to-build-id v2"},
				{inPod + "rescue auto-upgrade --incident 7f3a2c91d0"},
			},
		},
		"a blind target": {
			incident.Finding{Kind: incident.TargetBlind, Remedy: ForBlindTarget(payments, "")},
			[][2]string{{inPod + "scan --credentials-of 7f3a2c91d0" + at}},
		},
		"Temporal's CLI": {
			incident.Finding{Kind: incident.DeadRouting, Queues: []incident.Queue{crawlQueue}},
			[][2]string{{seeQueue, "the temporal CLI, with an address and credentials of your own)"}},
		},
		"a release": {
			incident.Finding{Kind: incident.TeardownStuck, Version: noBuild, Remedy: []incident.Command{ReleaseAll("ops")}},
			[][2]string{{"pinwatch release --state-namespace ops", "the pinwatch binary)"}},
		},
		"Helm, after a wait": {
			incident.Finding{
				Kind: incident.InstallLost, Version: noBuild, Object: terminating, Kubernetes: cluster(incident.Stalled),
				Remedy: []incident.Command{RepeatHelmRevision("prod", "crawler", 1)},
			},
			[][2]string{{"kubectl --namespace prod wait --for=delete --timeout=15m workerdeployment.temporal.io/crawler && helm rollback --namespace prod crawler 1", "helm)"}},
		},
	} {
		c.finding.Target, c.finding.Count = payments, 2
		var got [][2]string
		for _, step := range ForStory(storyOf(c.finding), Place{PodNamespace: "ops"}).Steps {
			if _, needs, _ := strings.Cut(step.Purpose, "(needs "); step.Line != "" {
				got = append(got, [2]string{step.Line, needs})
			}
		}
		assert.Equal(t, c.want, got, name)
	}
}

func TestNoStoryAdvisesWhatItsStateForbids(t *testing.T) {
	printed := map[string]bool{}
	rapid.Check(t, func(t *rapid.T) {
		for range 50 {
			first, second := anyFinding(t), anyFinding(t)
			if second.Kubernetes = first.Kubernetes; second.BuildID != "" {
				second.BuildID = "v0"
			}
			cluster := first.Situation()
			var warned bool
			for _, step := range ForStory(storyOf(first, second), Place{}).Steps {
				has := func(words string) bool {
					found := strings.Contains(step.Purpose+step.Line, words)
					printed[words] = printed[words] || found
					return found
				}
				warned = has("Do not reinstall yet") || warned
				require.NotContains(t, step.Line, "''", "a name is missing")
				require.True(t, !has("safe to reinstall") || (cluster.Phase == incident.Gone && cluster.Siblings == nil), step)
				require.True(t, !has("delete deployments") || cluster.Phase == incident.Deadlocked, step)
				require.True(t, !has("kubectl apply") || cluster.Revival == incident.RevivalPossible || first.Kubernetes == nil, step)
				if has("rescue revive") || has("rescue move") || has("set-current-version") {
					require.False(t, cluster.Phase.Terminating(), step)
				}
			}
			require.Equal(t, cluster.Phase.Terminating(), warned)
		}
	})
	for words, found := range printed {
		assert.True(t, found, "no story led to %q", words)
	}
}
