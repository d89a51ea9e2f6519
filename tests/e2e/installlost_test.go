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

func TestInstallOnATerminatingObjectIsToldAndRepairedWithTheLifeboatOn(t *testing.T) {
	takeTurn(t)
	team := realnode.NewTeam(t, realnode.TeamSpec{})
	pinwatch := team.InstallPinwatch(realnode.LifeboatOn, realnode.OftenScans, realnode.OneReplica)
	b := getBusy(team, pace)
	oldPods := team.Names("pods")
	const foreign = "example.com/backup"
	team.TWD.AddFinalizer(foreign)

	team.Uninstall()
	team.TWD.WaitNoFinalizer(harness.ControllerFinalizer)
	installOnTerminating(t, team, "v3")
	team.TWD.RemoveFinalizer(foreign)
	team.TWD.WaitGone()

	// The lifeboats serve the old runs, which must not make the incident look over.
	pinwatch.WaitEvent("InstallLost")
	team.WaitGone(oldPods)
	team.Finish(b.pinned[0])
	repairAsPrinted(t, team, pinwatch)

	team.WaitCurrent("v3")
	b.newWork.WaitServed("v3")
	team.Finish(b.pinned[1:]...)
	b.newWork.Finish()
	waitAllIsWell(t, team, pinwatch)
	team.Installed()
}

func TestInstallOnATerminatingObjectIsToldAndRepairedWithTheLifeboatOff(t *testing.T) {
	t.Parallel()
	team := realnode.NewTeam(t, realnode.TeamSpec{Deletion: harness.ChildrenFirst})
	pinwatch := team.InstallPinwatch(realnode.OftenScans, realnode.OneReplica)
	b := getBusy(team, 3*pace)
	v1 := team.Version("v1")

	team.Uninstall()
	installOnTerminating(t, team, "v2")
	// A controller that keeps the children waits on their pollers until a person does this.
	team.MustShell("kubectl delete deployments --all --ignore-not-found -n " + team.Namespace)
	realnode.WaitUpTo(t, realnode.PollerTTL+harness.Timeout, "the controller to end its deletion", func() error {
		if team.TWD.Exists() {
			return fmt.Errorf("%s still exists", team.TWD)
		}
		return nil
	})

	pinwatch.WaitEvent("InstallLost")
	repairAsPrinted(t, team, pinwatch)

	team.WaitCurrent("v2")
	team.Finish(pinnedTo(b.pinned, "v2")...)
	b.newWork.Finish()
	team.Installed()
	// Nothing runs v1 any more, and that alone is left to tell.
	pinwatch.WaitIncidents("only the incident of v1 to be open", func(open []realnode.Incident) bool {
		return len(open) == 1 && open[0].BuildID == v1.BuildID
	})
	assert.Empty(t, pinwatch.Events("TeardownTakenOver", "RoutingRestored", "LifeboatPrepared"))
}

func pinnedTo(runs []realnode.Run, build string) []realnode.Run {
	return slices.DeleteFunc(slices.Clone(runs), func(r realnode.Run) bool { return r.Build != build })
}

// installOnTerminating shows Helm calling an install deployed that will go with the old object.
func installOnTerminating(t *testing.T, team *realnode.Team, build string) {
	t.Helper()
	old := team.TWD.Get()
	require.NotNil(t, old.GetDeletionTimestamp())
	team.Install(build)
	require.Equal(t, old.GetUID(), team.TWD.Get().GetUID())
}

// repairAsPrinted sees that the loss stays open through further scans with nothing green in Slack, and then runs its command.
func repairAsPrinted(t *testing.T, team *realnode.Team, pinwatch *realnode.Pinwatch) {
	t.Helper()
	isLost := func(i realnode.Incident) bool { return i.Kind == "InstallLost" }
	pinwatch.WaitIncidents("an InstallLost incident", func(open []realnode.Incident) bool { return slices.ContainsFunc(open, isLost) })
	assert.NotEmpty(t, team.WaitEvent("InstallLost").Note)
	pinwatch.WaitScans(3) // Two resolve an incident.

	open := pinwatch.OpenIncidents()
	at := slices.IndexFunc(open, isLost)
	require.GreaterOrEqual(t, at, 0, "InstallLost is no longer open: %+v", open)
	lost := open[at]
	at = slices.IndexFunc(lost.Commands, func(c realnode.Command) bool { return strings.Contains(c.Line, "helm ") })
	require.GreaterOrEqual(t, at, 0, "no command repairs the install: %+v", lost)
	repair := lost.Commands[at].Line
	assert.Contains(t, pinwatch.Exec("incidents", lost.ID).Stdout, repair)
	pinwatch.Slack.WaitMessage(repair)
	for _, message := range pinwatch.Slack.Messages() {
		assert.NotContains(t, message.Content(), "✅")
	}

	team.MustShell(repair)
}
