//go:build e2e && linux

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
	"github.com/pinwatch/pinwatch/tests/internal/realnode"
)

// accident is an uninstall that nobody meant, and the install that follows it at once.
type accident struct {
	uninstallFlags []string
	install        string   // the build
	servedBy       []string // the builds that may then do new work
}

// happen returns once the old pods have gone, and new work is done again.
func (a accident) happen(b *busyTeam) {
	oldPods := b.Names("pods", "-l", "temporal.io/build-id")
	b.Uninstall(append([]string{"--wait"}, a.uninstallFlags...)...)
	b.Install(a.install)
	b.installed = b.Installed()
	b.WaitGone(oldPods)
	b.newWork.WaitServed(a.servedBy...)
}

func TestUninstallAndReinstallIsANonEvent(t *testing.T) {
	t.Parallel()
	const kept, first = harness.ChildrenKept, harness.ChildrenFirst
	foreground := []string{"--cascade=foreground"}
	for name, c := range map[string]struct {
		team realnode.TeamSpec
		accident
	}{
		"SameBuild":   {realnode.TeamSpec{Deletion: kept}, accident{install: "v2", servedBy: []string{"v2"}}},
		"NewBuild":    {realnode.TeamSpec{Deletion: first}, accident{install: "v3", servedBy: []string{"v3"}}},
		"BrokenBuild": {realnode.TeamSpec{Deletion: first}, accident{install: realnode.Broken, servedBy: []string{"v2"}}},

		"ProgressiveSameBuild": {realnode.TeamSpec{Deletion: first, Strategy: realnode.Progressive}, accident{install: "v2", servedBy: []string{"v2"}}},
		"ProgressiveNewBuild":  {realnode.TeamSpec{Deletion: kept, Strategy: realnode.Progressive}, accident{install: "v3", servedBy: []string{"v2", "v3"}}},
		"ManualSameBuild":      {realnode.TeamSpec{Deletion: first, Strategy: realnode.Manual}, accident{install: "v2", servedBy: []string{"v2"}}},
		"ManualNewBuild":       {realnode.TeamSpec{Deletion: kept, Strategy: realnode.Manual}, accident{install: "v3", servedBy: []string{"v2"}}},

		"APIKeyNewBuild":    {realnode.TeamSpec{Deletion: first, APIKey: true}, accident{install: "v3", servedBy: []string{"v3"}}},
		"APIKeyBrokenBuild": {realnode.TeamSpec{Deletion: kept, APIKey: true}, accident{install: realnode.Broken, servedBy: []string{"v2"}}},

		"ForegroundSameBuild":   {realnode.TeamSpec{Deletion: first}, accident{foreground, "v2", []string{"v2"}}},
		"ForegroundBrokenBuild": {realnode.TeamSpec{Deletion: kept}, accident{foreground, realnode.Broken, []string{"v2"}}},
	} {
		t.Run(name, func(t *testing.T) {
			takeTurn(t)
			team := realnode.NewTeam(t, c.team)
			pinwatch := team.InstallPinwatch(realnode.LifeboatOn, realnode.OftenScans, realnode.OneReplica)
			b := getBusy(team, pace)

			c.happen(b)

			assertNonEvent(t, b, pinwatch, c.install, 1)
		})
	}
}

func TestSecondAccidentWhileLifeboatsRunIsANonEvent(t *testing.T) {
	takeTurn(t)
	team := realnode.NewTeam(t, realnode.TeamSpec{Deletion: harness.ChildrenFirst})
	pinwatch := team.InstallPinwatch(realnode.LifeboatOn, realnode.OftenScans)
	b := getBusy(team, pace)
	accident{install: "v3", servedBy: []string{"v3"}}.happen(b)
	b.pin("v3")

	accident{install: realnode.Broken, servedBy: []string{"v3"}}.happen(b)

	assertNonEvent(t, b, pinwatch, realnode.Broken, 2)
}

// This is Flux with a release that keeps failing: the second uninstall comes before anything has settled.
func TestTwoAccidentsBackToBackAreANonEvent(t *testing.T) {
	takeTurn(t)
	team := realnode.NewTeam(t, realnode.TeamSpec{Deletion: harness.ChildrenKept})
	pinwatch := team.InstallPinwatch(realnode.LifeboatOn, realnode.OftenScans, realnode.OneReplica)
	b := getBusy(team, pace)
	team.Uninstall("--wait")
	team.Install(realnode.Broken)
	team.TWD.WaitFinalizer(harness.ControllerFinalizer)

	accident{install: realnode.Broken, servedBy: []string{"v2"}}.happen(b)

	assertNonEvent(t, b, pinwatch, realnode.Broken, 2)
}

// assertNonEvent finishes the runs with nobody's help. The team then goes on as on any day: it
// mends a broken build, or promotes under a manual rollout. After that nothing may be left of the accidents.
func assertNonEvent(t *testing.T, b *busyTeam, pinwatch *realnode.Pinwatch, installedBuild string, accidents int) {
	t.Helper()
	b.Finish(b.pinned...)
	b.newWork.CatchUp()
	assert.Equal(t, b.installed, b.Installed(), "the install must survive")

	if installedBuild == realnode.Broken {
		// A quick reinstall can come before anyone has cleared the routing.
		changed := b.Temporal.DescribeDeployment(b.Deployment).GetRoutingConfig().GetCurrentVersionChangedTime().AsTime()
		assert.Equal(t, changed.After(b.since), len(pinwatch.Events("RoutingRestored")) > 0, "the routing was restored if it had been cleared")
		installedBuild = "mended"
		b.RollOut(installedBuild)
	} else {
		b.WaitCurrent(installedBuild)
	}
	b.newWork.WaitServed(installedBuild)
	waitAllIsWell(t, b.Team, pinwatch)
	b.newWork.WaitServed(installedBuild)
	b.newWork.Finish()

	assert.Equal(t, b.installed, b.Installed(), "the install must survive the lifeboats' end")
	assert.Len(t, pinwatch.Events("TeardownTakenOver"), accidents)
	assert.Len(t, b.Events("TeardownTakenOver"), accidents)
	assert.Empty(t, pinwatch.Events("InstallLost", "LifeboatFailed", "TeardownStuck", "PinnedExecutionsStranded", "StrandedExecutionsDetected"))
	assert.Empty(t, pinwatch.Slack.Rejections())
}
