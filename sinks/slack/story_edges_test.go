package slack

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// asEarlierRelease gives each incident a thread of its own, and no record of what was said there.
func (u *uninstall) asEarlierRelease() {
	for _, i := range u.incidents {
		receipt := incident.Receipt{Route: "#incidents", Channel: "C1", Message: i.ID, Shown: "1"}
		*i = i.Delivered(name, incident.Delivery{Revision: i.Revision, Time: epoch, Receipt: receipt})
	}
}

func TestRevivedDeploymentThatIsDeletedTooSoonIsNotGreen(t *testing.T) {
	u := newUninstall(t, false)
	u.raise(u.finding(incident.AtRisk, "v1", 2))
	u.cluster(incident.Situation{Phase: incident.Gone})
	u.hear()
	u.resolveAll()
	after := incident.Situation{Phase: incident.Gone, Revival: incident.RevivalPossible, Aftermath: incident.Aftermath{Known: true, WasRevived: true}}
	u.cluster(after, "v1-revived")
	u.hear("Keep `v1-revived`")

	after.Phase, after.Aftermath.NewWorkPolled = incident.Live, true
	u.cluster(after, "v2")

	assert.NotContains(t, u.hear("<!here>", "2 workflows still stranded", "rescue revive").String(), "✅")
	assert.True(t, u.incidents[0].Lingers(epoch.Add(48*time.Hour)))
}

func TestReinstallIsGreenOnlyOnceItsCurrentVersionPolls(t *testing.T) {
	u := newUninstall(t, false)
	u.raise(u.finding(incident.AtRisk, "v1", 2))
	u.cluster(incident.Situation{Phase: incident.Gone})
	u.hear()
	u.resolveAll()
	back := incident.Situation{Phase: incident.Live, Aftermath: incident.Aftermath{Known: true, NoRuns: true}}
	u.cluster(back, "v2")
	u.hear("ℹ️", "not seen to take new work")
	back.Aftermath.NewWorkPolled = true
	u.cluster(back, "v2")
	u.hear("✅")
}

func TestStoppingTheWorkersIsWordedForTheWholeDeployment(t *testing.T) {
	u := newUninstall(t, false)
	u.raiseBuilds(incident.OwnerController)
	u.incidents[0].Count = 0
	u.cluster(incident.Situation{Phase: incident.Deleting, ByController: true}, "v1", "v2")
	u.asEarlierRelease()
	u.cluster(incident.Situation{Phase: incident.Deadlocked, ByController: true}, "v1", "v2")
	u.deliver(time.Minute)
	assert.Equal(t, 2, u.times("delete deployments"))
	assert.Equal(t, 2, u.times("Open runs are then stranded"))
}

func TestDeletionGoesOnInTheThreadOfAnOutageThatIsOpen(t *testing.T) {
	u := newUninstall(t, false)
	deleted, live := u.object, *u.object
	live.DeletedAt = time.Time{}
	u.object = &live
	u.raise(u.finding(incident.VersionUnserved, "v1", 2))
	u.cluster(incident.Situation{Phase: incident.Live})
	u.hear()
	u.now += time.Hour
	u.object = deleted
	u.raiseBuilds(incident.OwnerController)
	u.hear("<!here>", "5 workflows")
	assert.NotContains(t, u.calls, "post")
}

func TestEachFailureOfALifeboatMentionsPeople(t *testing.T) {
	u := newUninstall(t, false)
	takeOver(u)
	u.raise(u.finding(incident.DeadRouting, "", 7))
	u.hear()
	for range 2 {
		u.lifeboats(incident.Lifeboat{State: incident.LifeboatFailed, Reason: "NotPolling", Detail: "It cannot run."})
		u.hear("<!here>", "It cannot run")
		u.lifeboats(incident.Lifeboat{State: incident.LifeboatRunning})
		u.hearNothing()
	}
}

func TestCommandThatAnEarlierReleaseShowedOnlyInAnEditIsPosted(t *testing.T) {
	u := newUninstall(t, false)
	u.raise(u.finding(incident.AtRisk, "v1", 2))
	u.cluster(incident.Situation{Phase: incident.Live, Revival: incident.RevivalPossible}, "v2")
	u.asEarlierRelease()
	u.hear("rescue revive")
	u.hearNothing()
	assert.Zero(t, u.mentions())
}

func TestTroubleLongAfterAnUninstallMentionsPeopleWhateverItsSiblingsDo(t *testing.T) {
	u := newUninstall(t, false)
	u.raise(u.finding(incident.AtRisk, "v1", 2))
	u.hear()
	u.now += 72 * time.Hour
	u.config.Slack.RepeatInterval = 0
	sibling := u.finding(incident.VersionUnserved, "v1", 200)
	sibling.ID, sibling.Deployment, sibling.Object = "sibling", "prod/billing", &incident.Object{UID: "other", Release: u.object.Release, DeletedAt: epoch}
	u.raise(sibling)
	u.hear("<!here>", "200 workflows")
}

func TestIncidentThatResolvesDuringADeletionIsToldAndFollowed(t *testing.T) {
	u := newUninstall(t, false)
	u.object = nil
	u.raise(u.finding(incident.VersionUnserved, "v1", 2))
	u.hear()
	u.cluster(incident.Situation{Phase: incident.Stalled})
	u.resolveAll()
	u.hear("Resolved", "Do not reinstall yet")
	assert.True(t, u.incidents[0].Lingers(epoch.Add(48*time.Hour)))
	u.cluster(incident.Situation{Phase: incident.Gone})
	u.hear("safe to reinstall")
}

func TestDigestSaysEachDeploymentsNextStep(t *testing.T) {
	u := newUninstall(t, false)
	for n := range 6 {
		f := u.finding(incident.AtRisk, "v1", 2)
		f.ID, f.Deployment = fmt.Sprint(n), fmt.Sprint("prod/app", n)
		u.raise(f)
	}
	u.cluster(incident.Situation{Phase: incident.Stalled})
	u.hear("6 incidents at once", "Do not reinstall yet")
	u.cluster(incident.Situation{Phase: incident.Gone})
	u.hear("safe to reinstall", "chart `crawler-1.4.2`")
	u.resolveAll()
	u.cluster(incident.Situation{Phase: incident.Gone, Aftermath: incident.Aftermath{Known: true, NoRuns: true, RevivalUnneeded: true}}, "v1-revived")
	u.hear("delete deployments --ignore-not-found v1-revived")
}

func TestStepThatHadNoRoomIsPostedOnceItHas(t *testing.T) {
	u := newUninstall(t, false)
	for n := range maxSteps + 1 {
		u.raise(u.finding(incident.AtRisk, fmt.Sprint("v", n), 2))
	}
	back := incident.Situation{Phase: incident.Live, Revival: incident.RevivalPossible}
	u.cluster(back, "v9")
	last := u.incidents[maxSteps].ID
	assert.NotContains(t, u.hear("And 1 more").String(), "--incident "+last)
	back.InstalledAt = u.time().Add(-time.Minute)
	u.cluster(back, "v9", "v0-revived")
	u.hear("--incident " + last)
}

func TestDeploymentThatWasRevivedForNewWorkIsNamed(t *testing.T) {
	u := newUninstall(t, false)
	u.object = nil
	u.raise(u.finding(incident.DeadRouting, "v1", 2))
	u.hear()
	u.resolveAll()
	u.cluster(incident.Situation{Phase: incident.Live, Aftermath: incident.Aftermath{Known: true}}, "v1-revived")
	u.hear("Keep `v1-revived`")
	u.cluster(incident.Situation{Phase: incident.Live, Aftermath: incident.Aftermath{Known: true, RevivalUnneeded: true}}, "v1", "v1-revived")
	u.hear("delete deployments --ignore-not-found v1-revived")
}

func TestStoryThatEndedLongAgoCostsNothing(t *testing.T) {
	eachTransport(t, func(t *testing.T, u *uninstall) {
		takeOver(u)
		reinstallBesideLifeboats(u)
		assert.NotEmpty(t, awake(u.incidents, u.time()))
		assert.Empty(t, awake(u.incidents, u.time().Add(dormantAfter)))
	})
}
