package tests

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func assertNeverSaid(t *testing.T, slack *harness.Slack, text string) {
	t.Helper()
	for _, m := range slack.Messages() {
		assert.NotContains(t, m.Content(), text)
	}
}

func TestReinstallIsNotCalledSafeUntilTheWholeReleaseHasGone(t *testing.T) {
	t.Parallel()
	f, slack := harness.New(t), harness.NewSlack(t)
	f.RunController(harness.ChildrenKept)
	spec := workerDeployment
	spec.Annotations = map[string]string{"meta.helm.sh/release-name": "shop", "meta.helm.sh/release-namespace": f.Namespace}
	crawler := f.Deploy(spec, "v1")
	spec.Name = "billing"
	billing := f.Deploy(spec, "v1")
	f.Temporal.StartPinned(crawler.Version("v1"), 2)
	f.StartDaemon(slack.Config())
	waitRemembered(t, f, 2)
	crawler.Delete()
	billing.Delete()
	slack.WaitMessage("delete deployments", "crawler-v1")

	crawler.Child("v1").Delete()

	slack.WaitMessage("not its whole release", "Do not reinstall until", f.Namespace+"/billing")
	assertNeverSaid(t, slack, "safe to reinstall")
	billing.Child("v1").Delete()
	assert.True(t, slack.WaitNotification("It is safe to reinstall", "2 workflows").ReplyBroadcast)
}

func TestObjectThatWasEditedAndDeletedIsNotCalledGoneWhileItExists(t *testing.T) {
	t.Parallel()
	f, slack, second := harness.New(t), harness.NewSlack(t), harness.NewNamespace(t)
	wd := f.Deploy(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Finalizers: []string{harness.ControllerFinalizer}}, "v1")
	f.Temporal.StartPinned(wd.Version("v1"), 2)
	d := f.StartDaemon(slack.Config())
	waitRemembered(t, f, 1)
	wd.Patch(fmt.Sprintf(`{"spec":{"workerOptions":{"temporalNamespace":%q}}}`, second.Name))
	d.WaitScan(second.Name)

	wd.Delete()

	slack.WaitMessage("2 workflows", "Do not reinstall yet")
	assertNeverSaid(t, slack, "safe to reinstall")
	wd.RemoveFinalizer(harness.ControllerFinalizer)
	slack.WaitMessage("safe to reinstall")
}

func TestRunsAreCalledStrandedOnceTheObjectHasGoneThoughItsDeploymentsLinger(t *testing.T) {
	t.Parallel()
	f, slack := harness.New(t), harness.NewSlack(t)
	wd := f.Deploy(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Finalizers: []string{harness.ControllerFinalizer}}, "v1")
	f.Temporal.StartPinned(wd.Version("v1"), 2)
	// The garbage collector puts off an object that also has an owner of an unknown kind.
	child := wd.Child("v1")
	owners, err := json.Marshal(append(child.Get().GetOwnerReferences(), metav1.OwnerReference{APIVersion: "example.com/v1", Kind: "Unknown", Name: "other", UID: "other"}))
	require.NoError(t, err)
	child.Patch(fmt.Sprintf(`{"metadata":{"ownerReferences":%s}}`, owners))
	f.StartDaemon(slack.Config())
	waitRemembered(t, f, 1)
	wd.Delete()
	slack.WaitNotification("2 workflows at risk")

	wd.RemoveFinalizer(harness.ControllerFinalizer)

	assert.Contains(t, slack.WaitNotification("safe to reinstall").Text, "2 workflows stranded")
	assert.True(t, child.Exists())
}

func TestPrintedRevivalAppliesNothingWhileItWouldHangADeletion(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	wd := f.Deploy(harness.TWDSpec{Kind: harness.WorkerDeploymentKind, Finalizers: []string{harness.ControllerFinalizer}}, "v1")
	v1 := wd.Version("v1")
	f.Temporal.StartPinned(v1, 1)
	f.StartDaemon()
	waitTemplates(t, f, 1)
	wd.Delete()
	wd.Child("v1").Delete()
	f.Temporal.ForceDeleteVersion(v1)
	line, _, _ := strings.Cut(commandWith(t, scanUntil(t, f.Temporal, 1)[0].Commands, "kubectl apply"), " | ")

	refused := f.Pinwatch(strings.Fields(line)[1:]...)

	assert.Equal(t, 1, refused.Code)
	assert.Empty(t, refused.Stdout)
	assert.Contains(t, refused.Stderr, "would hang the deletion")
	wd.RemoveFinalizer(harness.ControllerFinalizer)
	assert.Contains(t, f.Pinwatch(strings.Fields(line)[1:]...).Stdout, "kind: Deployment")
}

func TestCheckMovesNoRunBackwardsOrOntoWhatIsAboutToGo(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	v1, v2 := crawlerBuild("v1"), crawlerBuild("v2")
	for _, v := range []harness.Version{v1, v2} {
		ns.StartCurrent(v)
		ns.StartPinned(v, 1)
	}
	check := func(flags ...string) string {
		result := ns.Pinwatch(append([]string{"check"}, flags...)...)
		assert.Equal(t, 2, result.Code, result)
		return result.Stdout
	}

	assert.Contains(t, check(v1.Flags()...), "--to-build-id v2")
	assert.NotContains(t, check(v2.Flags()...), "pinwatch rescue")
	assert.NotContains(t, check("--deployment-name", v1.Deployment), "pinwatch rescue")
}

func TestCheckDoesNotCallRunsWellThatTheScanCallsStranded(t *testing.T) {
	t.Parallel()
	ns, v1 := harness.NewNamespace(t), crawlerBuild("v1")
	ns.StartWorker(harness.WorkerSpec{Version: v1, NoActivities: true})
	ns.StartWorker(harness.WorkerSpec{Version: v1, NoWorkflows: true}).Stop()
	ns.SetCurrent(v1)
	ns.StartRun(harness.RunSpec{Version: v1, Steps: []harness.Step{harness.RunActivity}})
	assert.Equal(t, "VersionUnserved", scanUntil(t, ns, 1)[0].Kind)

	f := scanJSON(t, ns.Address, ns, append([]string{"check"}, v1.Flags()...)...).Findings[0]

	assert.Contains(t, f.Advice, "stuck already")
	assert.Equal(t, 2, runPrinted(t, commandWith(t, f.Commands, "explain")).Code)
}
