package advice

import (
	"cmp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/internal/incident"
)

var (
	payments   = incident.Target{Address: "temporal:7233", Namespace: "payments"}
	v1         = incident.Version{Deployment: "prod/crawler", BuildID: "v1"}
	noBuild    = incident.Version{Deployment: "prod/crawler"}
	crawlQueue = incident.Queue{Name: "crawl", Type: incident.WorkflowQueue}

	v1Workers   = incident.Worker{Name: "crawler-v1", BuildID: "v1", Selector: "build=v1"}
	v2Workers   = incident.Worker{Name: "crawler-v2", BuildID: "v2"}
	v2Lifeboat  = incident.Worker{Name: "crawler-v2-lifeboat", BuildID: "v2"}
	v2IsCurrent = incident.Prospects{LiveBuildID: "v2", NewWorkServed: true}
)

const (
	at           = " --address temporal:7233 --namespace payments"
	ofV1         = at + " --deployment-name prod/crawler --build-id v1"
	moveToV2     = "pinwatch rescue move" + ofV1 + " --to-build-id v2"
	autoUpgrade  = "pinwatch rescue auto-upgrade" + ofV1
	printRevival = "pinwatch rescue revive" + ofV1
	applyRevival = printRevival + " --strict | kubectl apply -f -"
	seeQueue     = "temporal task-queue describe" + at + " --task-queue crawl"
	setCurrent   = "temporal worker deployment set-current-version" + at + " --deployment-name prod/crawler"
	unsetManager = "temporal worker deployment manager-identity unset" + at + " --deployment-name prod/crawler --yes"
	describePods = "kubectl --namespace prod describe pods --selector build=v1"
	redeploy     = "Deploy the same build again"
	bringBack    = "Bring this build's workers back"
	reinstall    = "Install the deployment again"
)

// planCase is a finding and its plan. A step is a whole command, or the start of advice that has none.
type planCase struct {
	finding incident.Finding
	says    string
	steps   []string
}

// cluster returns a situation whose Deployments were listed.
func cluster(phase incident.Phase, workers ...incident.Worker) *incident.Situation {
	s := &incident.Situation{Phase: phase, Namespace: "prod", Listed: true, Workers: workers}
	for _, w := range workers {
		if strings.HasSuffix(w.Name, "-lifeboat") {
			s.StandIns = append(s.StandIns, w.Name)
		}
	}
	return s
}

func heldByController(s *incident.Situation) *incident.Situation {
	s.ByController = true
	return s
}

func assertPlan(t *testing.T, plan Plan, says string, steps []string) {
	t.Helper()
	assert.Regexp(t, cmp.Or(says, "^$"), plan.Say)
	require.Len(t, plan.Commands, len(steps), "%q", plan.Commands)
	for i, c := range plan.Commands {
		if c.Line != "" {
			assert.Equal(t, steps[i], c.Line)
		} else {
			assert.True(t, strings.HasPrefix(c.Purpose, steps[i]), "%q does not start with %q", c.Purpose, steps[i])
		}
	}
}

// runCases takes from common the kind and the version of each finding that has none.
func runCases(t *testing.T, common incident.Finding, cases map[string]planCase) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			f := c.finding
			f.ID = "7f3a2c91d0"
			f.Target = payments
			f.Count = 2
			f.Queues = []incident.Queue{crawlQueue}
			f.Kind = cmp.Or(f.Kind, common.Kind)
			f.Version = cmp.Or(f.Version, common.Version)
			assertPlan(t, For(f, Wording{}), c.says, c.steps)
		})
	}
}

func TestPlanForStrandedRuns(t *testing.T) {
	const unknownPhase = "^If the deployment has a WorkerDeployment that is still Terminating"
	gone := func(revival incident.Revival, siblings ...string) *incident.Situation {
		return &incident.Situation{Phase: incident.Gone, Listed: true, Revival: revival, Obstacle: "Secret prod/db is gone", Siblings: siblings}
	}
	runCases(t, incident.Finding{Kind: incident.VersionDeleted, Version: v1}, map[string]planCase{
		"nothing else polls": {incident.Finding{}, unknownPhase, []string{redeploy, applyRevival}},
		"the version has no workers": {
			incident.Finding{Kind: incident.VersionUnserved}, unknownPhase, []string{bringBack, applyRevival},
		},
		"another version is current": {
			incident.Finding{CurrentBuildID: "v2", Prospects: v2IsCurrent}, unknownPhase, []string{redeploy, applyRevival, moveToV2, autoUpgrade},
		},
		"the current version has no workers": {incident.Finding{CurrentBuildID: "v2"}, unknownPhase, []string{redeploy, applyRevival}},
		"unversioned workers get new work": {
			incident.Finding{Prospects: incident.Prospects{NewWorkServed: true}}, unknownPhase, []string{redeploy, applyRevival, autoUpgrade},
		},
		"the deployment is at the version limit": {
			incident.Finding{Prospects: incident.Prospects{Versions: 100}}, "has 100 versions.*first delete a drained version", []string{redeploy, applyRevival},
		},
		"uninstalled, with no template": {incident.Finding{Kubernetes: gone("")}, "is gone. It is safe to reinstall", []string{"Reinstall the same build"}},
		"uninstalled, with a template": {
			incident.Finding{Kubernetes: gone(incident.RevivalPossible)}, "safe to reinstall", []string{"Reinstall the same build", applyRevival},
		},
		"what the pods need cannot be read": {
			incident.Finding{Kubernetes: gone(incident.RevivalUnverified)}, "safe to reinstall", []string{"Reinstall the same build", printRevival},
		},
		"what the pods need is gone": {
			incident.Finding{Kubernetes: gone(incident.RevivalBlocked)}, "cannot be revived as it is: Secret prod/db is gone", []string{"Reinstall the same build"},
		},
		"the rest of the release is Terminating": {
			incident.Finding{Kubernetes: gone("", "prod/billing")}, "is gone. Do not reinstall until .*: prod/billing.$", []string{"Once the whole release has gone"},
		},
		"the build has a Deployment": {
			incident.Finding{Kubernetes: cluster(incident.Live, v1Workers)}, "", []string{describePods},
		},
		"its pods lack a ConfigMap": {
			incident.Finding{Kubernetes: &incident.Situation{Phase: incident.Live, Workers: []incident.Worker{v1Workers}, Revival: incident.RevivalBlocked, Obstacle: "ConfigMap prod/a is gone"}},
			"", []string{"No new pod of the build can start: ConfigMap prod/a is gone"},
		},
		"the workers are busy": {
			incident.Finding{Kind: incident.VersionUnserved, Prospects: incident.Prospects{Workers: incident.WorkersBusy, LiveBuildID: "v2"}},
			"", []string{"Give the workers more slots", seeQueue},
		},
	})
}

func TestRunsAreMovedOnlyToWorkersThatWillLast(t *testing.T) {
	former := incident.Prospects{FormerBuildID: "v2"}
	gates := func(g incident.Gates) incident.Prospects {
		return incident.Prospects{LiveBuildID: "v2", RolloutGates: g}
	}
	live := cluster(incident.Live, v2Workers)
	runCases(t, incident.Finding{Kind: incident.VersionDeleted, Version: v1}, map[string]planCase{
		"they have a Deployment": {
			incident.Finding{CurrentBuildID: "v2", Prospects: v2IsCurrent, Kubernetes: live}, "", []string{redeploy, moveToV2, autoUpgrade},
		},
		"they are a lifeboat's": {
			incident.Finding{CurrentBuildID: "v2", Prospects: v2IsCurrent, Kubernetes: cluster(incident.Live, v2Lifeboat)}, "", []string{redeploy},
		},
		"their Deployment has gone": {
			incident.Finding{CurrentBuildID: "v2", Prospects: v2IsCurrent, Kubernetes: cluster(incident.Live)}, "", []string{redeploy},
		},
		"a build that once had work, with a Deployment": {incident.Finding{Prospects: former, Kubernetes: live}, "", []string{redeploy, moveToV2}},
		"a build that once had work, seen from Temporal alone": {
			incident.Finding{Prospects: former}, "still Terminating", []string{redeploy, applyRevival},
		},
		"the ramping version has no Deployment": {
			incident.Finding{CurrentBuildID: "v2", Prospects: incident.Prospects{LiveBuildID: "v2", RampingBuildID: "v3", NewWorkServed: true}, Kubernetes: live},
			"", []string{redeploy, moveToV2},
		},
		"they were seen before a force-delete": {
			incident.Finding{Kind: incident.AtRisk, ForceDelete: true, Prospects: incident.Prospects{LiveBuildID: "v2"}, Kubernetes: cluster(incident.Live, v1Workers, v2Workers)},
			"Nothing is wrong yet", []string{"Wait for the runs to finish"},
		},
		"the only run is a rollout's gate": {
			incident.Finding{Prospects: gates(incident.OnlyGates), Kubernetes: live}, "^A rollout waits for the workers of build v1.* Do not move", []string{redeploy},
		},
		"one of the runs is a rollout's gate": {
			incident.Finding{Prospects: gates(incident.SomeGates), Kubernetes: live}, "^A rollout waits", []string{redeploy, moveToV2},
		},
	})
}

func TestPlanForRunsThatAreAtRisk(t *testing.T) {
	const wait = "Wait for the runs to finish"
	runCases(t, incident.Finding{Kind: incident.AtRisk, Version: v1}, map[string]planCase{
		"the version has workers": {
			incident.Finding{Prospects: incident.Prospects{Workers: incident.WorkersPolling}}, "^Nothing is wrong yet", []string{wait},
		},
		"it has workers, and another is current": {
			incident.Finding{CurrentBuildID: "v2", Prospects: incident.Prospects{Workers: incident.WorkersPolling, LiveBuildID: "v2", NewWorkServed: true}},
			"^Nothing is wrong yet", []string{wait, moveToV2, autoUpgrade},
		},
		"no worker was seen": {incident.Finding{}, "^No worker of this version was seen", []string{"Keep the version"}},
		"a run is stuck already": {
			incident.Finding{Prospects: incident.Prospects{Workers: incident.WorkersPolling, StuckWorkflowID: "cust 1"}},
			"stuck already", []string{"pinwatch explain" + at + " --workflow-id 'cust 1'"},
		},
		"the version is deleted already": {
			incident.Finding{Prospects: incident.Prospects{Workers: incident.WorkersDeleted}}, "still Terminating", []string{redeploy, applyRevival},
		},
		"they need a queue":           {incident.Finding{Kind: incident.QueueAtRisk}, "", []string{"Let these runs finish", seeQueue}},
		"their activity is under way": {incident.Finding{Kind: incident.ActivityAtRisk, Prospects: v2IsCurrent}, "", []string{"Keep the workers"}},
	})
}

func TestPlanWhileTheObjectIsTerminating(t *testing.T) {
	const (
		letFinish   = "Let the pinned runs finish"
		stopWorkers = "kubectl --namespace prod delete deployments --ignore-not-found crawler-v1 crawler-v2"
	)
	deadlocked := heldByController(cluster(incident.Deadlocked, v1Workers, v2Workers))
	runCases(t, incident.Finding{Kind: incident.AtRisk, Version: v1}, map[string]planCase{
		"the workers are up": {
			incident.Finding{Prospects: v2IsCurrent, CurrentBuildID: "v2", Kubernetes: cluster(incident.Deleting, v1Workers, v2Workers)},
			"^The workers are still up.* is being deleted. Do not reinstall yet", []string{letFinish},
		},
		"pinwatch force-deletes": {
			incident.Finding{ForceDelete: true, Owner: incident.OwnerPinwatch, Kubernetes: cluster(incident.Deleting, v1Workers)},
			"^The runs are losing their workers.* Do not reinstall yet", []string{"Wait until it has gone"},
		},
		"the controller waits for pollers": {
			incident.Finding{Kubernetes: deadlocked}, "will not end by itself.* Do not reinstall yet", []string{letFinish, stopWorkers},
		},
		"the controller waits, and a lifeboat stands by": {
			incident.Finding{Kubernetes: deadlocked, Lifeboat: incident.Lifeboat{State: incident.LifeboatStandby}}, "will not end by itself", []string{stopWorkers},
		},
		"the deadlock's own incident": {
			incident.Finding{Kind: incident.TeardownStuck, Version: noBuild, Deadlock: true, Kubernetes: deadlocked},
			"^The deletion will not end by itself", []string{letFinish, stopWorkers},
		},
		"the workers are gone": {
			incident.Finding{Kubernetes: heldByController(cluster(incident.Stalled))},
			"^The runs are stalled.* within five minutes.* Do not reinstall yet", []string{"Wait until it has gone. Start no worker"},
		},
		"unversioned workers get new work": {
			incident.Finding{Prospects: incident.Prospects{NewWorkServed: true}, Kubernetes: cluster(incident.Deleting, v1Workers)},
			"Do not reinstall yet", []string{letFinish, autoUpgrade},
		},
		"new work waits": {
			incident.Finding{Kind: incident.DeadRouting, Version: noBuild, Kubernetes: cluster(incident.Stalled)},
			"Do not reinstall yet", []string{"Start unversioned workers", "Wait until it has gone"},
		},
		"a stuck teardown brings its own remedy": {
			incident.Finding{Kind: incident.TeardownStuck, Remedy: []incident.Command{ReleaseAll("ops")}, Kubernetes: cluster(incident.Deleting)},
			"^Do not reinstall yet", []string{"pinwatch release --state-namespace ops"},
		},
	})
}

func TestPlanBesideALifeboat(t *testing.T) {
	const launch = "pinwatch lifeboat launch 7f3a2c91d0"
	manual := incident.Lifeboat{State: incident.LifeboatStandby, AwaitsLaunch: true}
	in := func(state incident.LifeboatState) incident.Lifeboat {
		return incident.Lifeboat{State: state, Detail: "Its detail."}
	}
	gone := cluster(incident.Gone)
	runCases(t, incident.Finding{Kind: incident.VersionDeleted, Version: v1}, map[string]planCase{
		"it runs": {
			incident.Finding{Lifeboat: in(incident.LifeboatRunning), Kubernetes: gone}, "^Its detail.* safe to reinstall", []string{"Wait for the runs to finish"},
		},
		"it waits for a person": {incident.Finding{Lifeboat: manual, Kubernetes: gone}, "safe to reinstall", []string{launch}},
		"it waits for a person, during the deletion": {
			incident.Finding{Kind: incident.AtRisk, Lifeboat: manual, Kubernetes: cluster(incident.Deleting, v1Workers)}, "Do not reinstall yet", []string{launch},
		},
		"it stands by during the deletion": {
			incident.Finding{Kind: incident.AtRisk, Lifeboat: in(incident.LifeboatStandby), Kubernetes: cluster(incident.Deleting, v1Workers)},
			"Do not reinstall yet", []string{"Leave the pinned runs to the lifeboat"},
		},
		"it has failed": {incident.Finding{Lifeboat: in(incident.LifeboatFailed), Kubernetes: gone}, "^Its detail", []string{"Reinstall the same build"}},
		"it has retired": {
			incident.Finding{Lifeboat: in(incident.LifeboatRetired), Kubernetes: gone}, "^The WorkerDeployment is gone", []string{"Reinstall the same build"},
		},
	})
}

func TestPlanForNewWork(t *testing.T) {
	v2Polls := incident.Prospects{LiveBuildID: "v2"}
	managed := incident.Prospects{LiveBuildID: "v2", Manager: "controller"}
	runCases(t, incident.Finding{Kind: incident.DeadRouting, Version: noBuild}, map[string]planCase{
		"nothing polls": {incident.Finding{}, "^No waiting run was found.* a reinstall gives new work a current version", []string{reinstall, seeQueue}},
		"a version polls that was never promoted": {
			incident.Finding{Prospects: v2Polls}, "Version v2 polls the queue", []string{setCurrent + " --build-id v2 --yes", seeQueue},
		},
		"its manager has gone": {
			incident.Finding{Prospects: managed}, "Version v2 polls the queue", []string{unsetManager + " && " + setCurrent + " --build-id v2 --yes", seeQueue},
		},
		"its manager is a live controller": {
			incident.Finding{Prospects: managed, Kubernetes: cluster(incident.Live, v2Workers)},
			"Version v2 polls the queue", []string{"Make it current through the WorkerDeployment", seeQueue},
		},
		"only a lifeboat polls": {
			incident.Finding{Prospects: v2Polls, Kubernetes: cluster("", v2Lifeboat)}, "only from a lifeboat.* do not make it current", []string{reinstall, seeQueue},
		},
		"a retired lifeboat's pollers are listed": {
			incident.Finding{Prospects: incident.Prospects{FormerBuildID: "v2"}, Kubernetes: cluster("")}, "may be a lifeboat's", []string{reinstall, seeQueue},
		},
		"a live object has made nothing current": {
			incident.Finding{Kubernetes: cluster(incident.Live)}, "^No waiting run", []string{"See why the WorkerDeployment has made no version current", seeQueue},
		},
		"the current version dropped the queue": {
			incident.Finding{CurrentBuildID: "v2"}, "v2, does not have this queue", []string{"Deploy a version that polls it", seeQueue},
		},
		"the current version has no workers": {
			incident.Finding{Version: v1, Prospects: incident.Prospects{UnversionedWorkers: true}},
			"still Terminating", []string{bringBack, applyRevival, setCurrent + " --unversioned --yes"},
		},
		"the ramping version has no workers": {
			incident.Finding{Version: v1, CurrentBuildID: "v2", Prospects: incident.Prospects{LiveBuildID: "v2", Ramping: true}}, "still Terminating",
			[]string{bringBack, applyRevival, "temporal worker deployment set-ramping-version" + at + " --deployment-name prod/crawler --delete --yes"},
		},
	})
	ownerless := incident.Finding{Kind: incident.DeadRouting, Target: payments, Blocked: 1, Queues: []incident.Queue{crawlQueue}}
	assertPlan(t, For(ownerless, Wording{}), "", []string{"Start workers on the task queues", seeQueue})
}

func TestCommandsCarryTheReadersFlags(t *testing.T) {
	f := incident.Finding{Kind: incident.VersionDeleted, Target: payments, Version: v1, Prospects: incident.Prospects{LiveBuildID: "v2"}}

	plan := For(f, Wording{WorkflowID: "it's", Flags: []string{"--tls"}, StateFlags: []string{"--state-namespace", "ops"}})

	assertPlan(t, plan, "still Terminating", []string{
		redeploy,
		printRevival + " --state-namespace ops --strict | kubectl apply -f -",
		"pinwatch rescue move" + at + ` --tls --deployment-name prod/crawler --build-id v1 --workflow-id 'it'\''s' --to-build-id v2`,
	})
}

func TestOverrideIsClearedUnaskedOnlyIfEveryRunIsNamed(t *testing.T) {
	for name, c := range map[string]struct {
		override   incident.LeftOverride
		says, line string
	}{
		"every run is named": {incident.LeftOverride{Method: "move", ToBuildID: "v2", Count: 1}, "to prod/crawler:v2 left its override on 1 run,", moveToV2 + " --workflow-id a --yes"},
		"there are more":     {incident.LeftOverride{Method: "move", ToBuildID: "v2", Count: 30}, "on 30 runs,", moveToV2},
		"it is a sample":     {incident.LeftOverride{Method: "move", ToBuildID: "v2", Count: 1, Sampled: true}, "of a sample", moveToV2},
		"no author is known": {incident.LeftOverride{Method: "move", ToBuildID: "v2", Count: 1, AuthorUnknown: true}, "someone else's", moveToV2 + " --workflow-id a"},
		"an upgrade":         {incident.LeftOverride{Method: "auto-upgrade", Count: 1}, "the workers that get new work", autoUpgrade + " --workflow-id a --yes"},
		"to another deployment": {
			incident.LeftOverride{Method: "move", ToDeployment: "prod/other", ToBuildID: "v2", Count: 30}, "to prod/other:v2", moveToV2 + " --to-deployment-name prod/other",
		},
	} {
		t.Run(name, func(t *testing.T) {
			o := c.override
			o.Version = v1
			o.ToDeployment = cmp.Or(o.ToDeployment, v1.Deployment)
			o.Runs = []incident.OverriddenRun{{WorkflowID: "a"}}
			assertPlan(t, ForOverride(o, Server{Target: payments}), c.says, []string{c.line})
		})
	}
}
