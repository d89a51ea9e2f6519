//go:build e2e && linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
	"github.com/pinwatch/pinwatch/tests/internal/realnode"
)

// benchPace is the resolution of the benchmark's figures.
const benchPace = 500 * time.Millisecond

// By so much each figure may exceed its baseline.
const (
	pinnedAllowance    = 10 * time.Second
	newWorkAllowance   = 20 * time.Second
	uninstallAllowance = 15 * time.Second
)

// baseline is what the same worker takes in a chart with a plain Deployment.
type baseline struct {
	podStart  time.Duration // from scaling it up until a waiting run has taken a step
	uninstall time.Duration
}

// BenchmarkTakeover replays the accident beside pinwatch's default configuration, with the lifeboat on.
func BenchmarkTakeover(b *testing.B) {
	var plain baseline
	if !harness.Scope(func(t harness.T) { plain = measureBaseline(t) }) {
		b.FailNow()
	}
	fmt.Printf("A plain pod starts in %.1f s, and its chart is uninstalled in %.1f s.\n", plain.podStart.Seconds(), plain.uninstall.Seconds())
	deletions := harness.Deletions
	if realnode.RealController() {
		deletions = []harness.Deletion{"real controller"}
	}
	for _, deletion := range deletions {
		for _, reinstall := range []struct{ name, build, servedBy string }{
			{"same build", "v2", "v2"}, {"new build", "v3", "v3"}, {"broken build", realnode.Broken, "v2"},
		} {
			b.Run(string(deletion)+"/"+reinstall.name, func(b *testing.B) {
				measureAccident(b, plain, deletion, reinstall.build, reinstall.servedBy)
			})
		}
	}
}

func measureBaseline(t harness.T) (plain baseline) {
	team := realnode.NewTeam(t, realnode.TeamSpec{Plain: true})
	team.RollOut("v1")
	runs := team.StartPinned("v1", benchPace)
	pods := team.Names("pods")
	team.MustShell("kubectl scale deployment/crawler --replicas=0 -n " + team.Namespace)
	team.WaitGone(pods)

	scaled := time.Now()
	team.Object(harness.DeploymentKind, realnode.Release).Patch(`{"spec": {"replicas": 1}}`)
	for _, step := range team.Finish(runs[0])[0].Steps {
		if step.At.After(scaled) {
			plain.podStart = step.At.Sub(scaled)
			break
		}
	}
	plain.uninstall = timed(func() { team.Uninstall("--wait") })
	return plain
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

func measureAccident(b *testing.B, plain baseline, deletion harness.Deletion, build, servedBy string) {
	team := realnode.NewTeam(b, realnode.TeamSpec{Deletion: deletion})
	team.InstallPinwatch(realnode.LifeboatOn)
	busy := getBusy(team, benchPace)
	team.Push(build)
	oldPods := team.Names("pods")

	uninstall := timed(func() { team.Uninstall("--wait") })
	reinstalled := time.Now()
	team.Install(build)
	team.WaitGone(oldPods)
	busy.newWork.WaitServed(servedBy)

	var pinnedPause, newWorkPause time.Duration
	for _, run := range team.Finish(busy.pinned...) {
		if run.Pace > 0 {
			pinnedPause = max(pinnedPause, run.LongestGap()-run.Pace)
		}
	}
	// A run that arrived during the uninstall counts from the reinstall, and a later one from its own start.
	for _, run := range busy.newWork.Finish() {
		done := run.Steps[0].At
		newWorkPause = max(newWorkPause, min(done.Sub(reinstalled), done.Sub(run.Started)))
	}

	b.ReportMetric(0, "ns/op")
	report(b, "pinned pause", pinnedPause, plain.podStart+pinnedAllowance)
	report(b, "new work pause", newWorkPause, plain.podStart+newWorkAllowance)
	report(b, "uninstall", uninstall, plain.uninstall+uninstallAllowance)
}

func report(b *testing.B, what string, took, limit time.Duration) {
	b.ReportMetric(took.Seconds(), "s/"+strings.ReplaceAll(what, " ", "-"))
	if took > limit {
		b.Errorf("MISS: the %s took %.1f s, and may take %.1f s", what, took.Seconds(), limit.Seconds())
	} else {
		b.Logf("the %s took %.1f s, and may take %.1f s", what, took.Seconds(), limit.Seconds())
	}
}
