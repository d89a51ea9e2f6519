/*
Package realnode runs tests on a real one-node Kubernetes, where pinwatch and a team's workers are pods that
their Helm charts installed. A test binary calls it through [Main], which runs the binary again in a sandbox.

Each test has its own Kubernetes and Temporal namespaces, its own pinwatch, and its own Slack and registry,
so tests can run side by side:

	func TestPinnedRunOutlivesAnUninstall(t *testing.T) {
		t.Parallel()
		team := realnode.NewTeam(t, realnode.TeamSpec{})
		pinwatch := team.InstallPinwatch(realnode.LifeboatOn)
		team.RollOut("v1")
		runs := team.StartPinned("v1", time.Second)

		team.Uninstall("--wait")

		pinwatch.WaitEvent("LifeboatLaunched")
		pinwatch.Slack.WaitMessage("lifeboat")
		team.Finish(runs...)
	}

[Team.Shell] runs a printed command as a person would, with kubectl, helm and pinwatch on PATH.
All else in the package has the build tag e2e. A test sees a copy of its testdata folder, and what it writes goes with the sandbox.

# Variables

	PINWATCH_TEST_CONTROLLER  the binary of a worker controller, v1.7 or later, to run in place of the stand-in
	PINWATCH_TEST_BINARY      a static pinwatch to put in the image, in place of a release build

PINWATCH_TEST_CRDS, _SETTINGS, _CACHE, _PINNED and _LOGS are as in the package harness.
*/
package realnode
