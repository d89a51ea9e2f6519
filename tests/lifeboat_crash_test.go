package tests

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// lifeboatEffects are those of a lifeboat from its start to its end.
var lifeboatEffects = []string{
	"create record pending", "update record pending", "create secrets", "create configmaps", "create deployments", "create events LifeboatPrepared",
	"create serviceaccounts", "update deployments up", "create events LifeboatLaunched", "update record launched", "update record launched polling",
	"update record retiring", "update deployments down", "update record removing", "delete deployments", "delete secrets", "delete configmaps",
	"delete serviceaccounts", "create events LifeboatRetired", "update record removed", "DeleteWorkerDeploymentVersion", "DeleteWorkerDeployment", "delete record",
}

var (
	storedPhase   = regexp.MustCompile(`"phase\\?":\\?"(\w+)`)
	lifeboatEvent = regexp.MustCompile(`Lifeboat(Prepared|Launched|Retired|Failed|Overdue)`)
)

// effect returns "" for a call that is no side effect of the lifeboat.
func (r *boatRig) effect(c harness.Call, runsEnded bool) string {
	body := string(c.Body)
	switch {
	case !c.Write:
		return ""
	case c.Resource == "" && runsEnded:
		return c.Method
	case c.Resource == "events" && lifeboatEvent.MatchString(body):
		return "create events " + lifeboatEvent.FindString(body)
	case strings.HasPrefix(c.Name, "pinwatch-lifeboat-") && harness.Method("delete")(c):
		return "delete record"
	case c.Resource == "configmaps" && strings.Contains(c.Name+body, "pinwatch-lifeboat-"):
		name := c.Method + " record " + storedPhase.FindStringSubmatch(body)[1]
		if strings.Contains(body, "polling") {
			name += " polling"
		}
		return name
	case !strings.Contains(c.Path, "/namespaces/"+r.Namespace+"/") || !slices.Contains([]string{"secrets", "configmaps", "deployments", "serviceaccounts"}, c.Resource):
		return ""
	case c.Method == "update" && runsEnded:
		return "update deployments down"
	case c.Method == "update":
		return "update deployments up"
	}
	return c.Method + " " + c.Resource
}

// crashLifeboat takes a lifeboat from its start to its end, and kills the daemon at the first try of each
// side effect that isPoint chooses. It returns those at which it did.
func crashLifeboat(t *testing.T, kind harness.Kind, when string, isPoint func(effect string) bool) []string {
	r := newBoatRig(t, harness.TWDSpec{Kind: kind})
	kube := r.startBehindProxy(noReinstall, rareScans)

	var mu sync.Mutex
	var reached []string
	var runsEnded atomic.Bool
	var deleteRefs sync.Once
	isNew := func(c harness.Call) bool {
		effect := r.effect(c, runsEnded.Load())
		if effect == "create deployments" { // Once the copies are made, a restart loses nothing.
			deleteRefs.Do(func() { r.DeletePodRefs(r.refs) })
		}
		assert.True(t, runsEnded.Load() || !strings.HasPrefix(effect, "delete"), "%s with open runs", effect)
		mu.Lock()
		defer mu.Unlock()
		if effect == "" || !isPoint(effect) || slices.Contains(reached, effect) {
			return false
		}
		reached = append(reached, effect)
		return true
	}
	kill := func(harness.Call) { r.d.Kill() }
	crashes[when](r.proxy, isNew, kill)
	crashes[when](kube, isNew, kill)

	r.twd.Uninstall()
	r.restartUntil("the lifeboat to run", func() bool {
		return len(r.Events("LifeboatLaunched")) > 0 && len(recordsOfKind(r.Fixture, "teardown")) == 0 &&
			strings.Contains(r.Pinwatch("lifeboat", "list").Stdout, "running")
	})
	assert.Equal(t, []int32{1}, r.replicas())
	assert.Len(t, createdIn(t, r.Fixture), 4)
	assert.Len(t, recordsOfKind(r.Fixture, "lifeboat"), 1)
	assert.False(t, r.twd.Exists())

	runsEnded.Store(true)
	r.Temporal.Complete(r.runs...)
	r.restartUntil("the lifeboat to end", func() bool { return r.isClosed() && len(r.Events("LifeboatRetired")) > 0 })
	r.waitNothingLeft()
	for _, reason := range []string{"LifeboatPrepared", "LifeboatLaunched", "LifeboatRetired"} {
		assert.Len(t, r.Events(reason), 1, reason)
	}
	assert.Empty(t, r.d.Events("LifeboatFailed"))
	assert.Len(t, r.kubelet.Starts(harness.OtherPod), 1)
	mu.Lock()
	defer mu.Unlock()
	return slices.Clone(reached)
}

// Each crash point gets a lifeboat of its own, so that the recovery from one crash cannot hide what another did.
func TestLifeboatEndsTheSameWhereverPinwatchIsKilled(t *testing.T) {
	t.Parallel()
	for _, point := range lifeboatEffects {
		for when := range crashes {
			t.Run(when+" "+point, func(t *testing.T) {
				t.Parallel()
				reached := crashLifeboat(t, harness.TemporalWorkerDeploymentKind, when, func(effect string) bool { return effect == point })
				assert.Equal(t, []string{point}, reached)
			})
		}
	}
}

func TestLifeboatEndsTheSameIfPinwatchIsKilledAtEveryStep(t *testing.T) {
	t.Parallel()
	for _, kind := range []harness.Kind{harness.TemporalWorkerDeploymentKind, harness.WorkerDeploymentKind} {
		for when := range crashes {
			t.Run(kind.Name+" "+when, func(t *testing.T) {
				t.Parallel()
				assert.Subset(t, crashLifeboat(t, kind, when, func(string) bool { return true }), lifeboatEffects)
			})
		}
	}
}

func TestStandbyBuildsTheLifeboatFromWhatItAloneHasInMemory(t *testing.T) {
	t.Parallel()
	r := newBoatRig(t, harness.TWDSpec{})
	kube := harness.NewKubeProxy(t, r.Cluster)
	leader := r.StartDaemonWith(harness.DaemonSpec{Kubeconfig: kube.Kubeconfig, Config: []string{lifeboatOn, elected}})
	r.waitProvisioned(leader)
	r.start(elected)
	kube.Drop(func(c harness.Call) bool { return r.effect(c, false) == "create secrets" }, func(harness.Call) { leader.Kill() })

	r.uninstall()

	r.waitState("running")
	assert.False(t, leader.Running())
	assert.Equal(t, harness.Password, r.kubelet.WaitStart(harness.OtherPod).Env[harness.PasswordVariable])
	assert.Equal(t, []int32{1}, r.replicas())
	r.Temporal.Complete(r.runs...)
	r.waitNothingLeft()
}
