//go:build e2e && linux

// Package e2e holds the tests on a real node. `go doc ./tests/internal/realnode` says how to write one.
package e2e

import (
	"fmt"
	"os"
	"runtime"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/pinwatch/pinwatch/tests/internal/realnode"
)

func TestMain(m *testing.M) { os.Exit(realnode.Main(m.Run)) }

// pace is the time between a pinned run's steps, and between new runs.
const pace = 2 * time.Second

// turns bounds the tests that run at once, since the Temporal dev server times out when it is starved.
var turns = make(chan struct{}, 2*runtime.NumCPU())

// takeTurn runs a test beside the others. One that waits out the poller TTL calls t.Parallel instead, and so starts first.
func takeTurn(t *testing.T) {
	t.Parallel()
	turns <- struct{}{}
	t.Cleanup(func() { <-turns })
}

// busyTeam is a team in the middle of its day: runs are pinned to v1 and v2, v2 is current, and new work arrives.
type busyTeam struct {
	*realnode.Team
	pace    time.Duration
	pinned  []realnode.Run
	newWork *realnode.NewWork
	// since is when v2 had become current.
	since time.Time
	// installed is what the last reinstall made.
	installed map[string]types.UID
}

func getBusy(team *realnode.Team, pace time.Duration) *busyTeam {
	b := &busyTeam{Team: team, pace: pace}
	for _, build := range []string{"v1", "v2"} {
		team.RollOut(build)
		b.pin(build)
	}
	b.since = time.Now()
	b.newWork = team.SendNewWork(pace)
	b.newWork.WaitServed("v2")
	return b
}

func (b *busyTeam) pin(build string) { b.pinned = append(b.pinned, b.StartPinned(build, b.pace)...) }

// waitAllIsWell waits until no lifeboat has an object left, and no incident is open.
func waitAllIsWell(t *testing.T, team *realnode.Team, pinwatch *realnode.Pinwatch) {
	t.Helper()
	pinwatch.WaitIncidents("every incident to resolve", func(open []realnode.Incident) bool { return len(open) == 0 })
	realnode.Wait(t, "the lifeboats to retire", func() error {
		if left := team.Names("deployments,secrets,configmaps,serviceaccounts", "-l", "pinwatch.dev/lifeboat"); len(left) > 0 {
			return fmt.Errorf("%v are left", left)
		}
		return nil
	})
}
