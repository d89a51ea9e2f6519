//go:build e2e && linux

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
	"github.com/pinwatch/pinwatch/tests/internal/realnode"
)

func TestMeantUninstallStartsNoWorkerAndLeavesNothing(t *testing.T) {
	t.Parallel()
	team := realnode.NewTeam(t, realnode.TeamSpec{Deletion: harness.ChildrenKept})
	pinwatch := team.InstallPinwatch(realnode.LifeboatOn, realnode.OftenScans, realnode.OneReplica, "config: {lifeboat: {reinstallWindow: 1m}}")
	b := getBusy(team, pace)
	versions := []harness.Version{team.Version("v1"), team.Version("v2")}
	team.Finish(b.pinned...)
	b.newWork.Finish()
	realnode.Wait(t, "the index to show that every run has ended", func() error {
		open, err := team.Temporal.Client.CountWorkflow(harness.Context(), &workflowservice.CountWorkflowExecutionsRequest{Query: "CloseTime IS NULL"})
		if open.GetCount() > 0 {
			return fmt.Errorf("%d are open", open.GetCount())
		}
		return err
	})
	oldPods := team.Names("pods")

	team.Uninstall("--wait")
	team.WaitGone(oldPods)
	team.SendNewWork(5 * pace) // A client that nobody has told.

	pinwatch.WaitEvent("TeardownTakenOver")
	realnode.WaitUpTo(t, realnode.PollerTTL+harness.Timeout, "the deployment to go from Temporal", func() error {
		if info := team.Temporal.DescribeDeployment(team.Deployment); info != nil {
			return fmt.Errorf("it has %d versions", len(info.GetVersionSummaries()))
		}
		return nil
	})
	for _, version := range versions {
		assert.False(t, team.Temporal.VersionExists(version), version)
	}
	pinwatch.WaitEvent("TeardownCompleted")
	waitAllIsWell(t, team, pinwatch)
	assert.Empty(t, team.Names("all,secrets,configmaps,serviceaccounts,workerdeployments,connections"))
	realnode.Wait(t, "the ledger to forget the deployment", func() error {
		if left := team.MustShell("kubectl get configmaps -o name -l 'pinwatch.dev/record in (twd,teardown,lifeboat)' -n " + team.StateNamespace); left != "" {
			return fmt.Errorf("it has %s", left)
		}
		return nil
	})

	assert.Empty(t, pinwatch.Events("LifeboatLaunched", "RoutingRestored", "LifeboatFailed", "TeardownStuck"))
	var everStarted []string
	for _, event := range team.Events("Scheduled") {
		if event.Namespace == team.Namespace {
			everStarted = append(everStarted, "pod/"+event.Regarding.Name)
		}
	}
	assert.ElementsMatch(t, oldPods, everStarted)
}

func TestLifeboatWhoseImageCannotBePulledSaysSoWithinAMinute(t *testing.T) {
	takeTurn(t)
	team := realnode.NewTeam(t, realnode.TeamSpec{})
	pinwatch := team.InstallPinwatch(realnode.LifeboatOn, realnode.OneReplica) // It scans only each minute.
	b := getBusy(team, pace)
	v1 := team.Version("v1")
	team.ExpireImage("v1")

	uninstalled := time.Now()
	accident{install: "v3", servedBy: []string{"v3"}}.happen(b)

	failed := pinwatch.WaitEvent("LifeboatFailed")
	assert.Equal(t, v1.BuildID, failed.Str("build_id"))
	assert.Regexp(t, "ErrImagePull|ImagePullBackOff", failed.Str("detail"))
	pinwatch.Slack.WaitMessage(v1.BuildID, "ImagePull")
	assert.Contains(t, team.WaitEvent("LifeboatFailed").Note, "ImagePull")
	told, err := time.Parse(time.RFC3339Nano, failed.Str("time"))
	require.NoError(t, err)
	assert.Less(t, told.Sub(uninstalled), time.Minute)
	t.Logf("the cause was told %s after the uninstall began", told.Sub(uninstalled).Round(time.Second))
	assert.True(t, slices.ContainsFunc(pinwatch.OpenIncidents(), func(i realnode.Incident) bool { return i.BuildID == v1.BuildID }), "its incident must be open")

	team.Push("v1")
	team.Finish(b.pinned...)
	b.newWork.Finish()
	assert.Equal(t, b.installed, team.Installed(), "the install must survive")
	for _, record := range pinwatch.Events("LifeboatFailed") {
		assert.Equal(t, v1.BuildID, record.Str("build_id"))
	}
}
