package slack

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
)

// uninstall plays a deletion of prod/crawler to a bench, a minute at a time.
type uninstall struct {
	*bench
	now    time.Duration
	object *incident.Object
}

func newUninstall(t *testing.T, webhook bool) *uninstall {
	u := &uninstall{bench: newBench(t, webhook), object: &incident.Object{
		Kind: "WorkerDeployment", Namespace: "prod", Name: "crawler", UID: "old", DeletedAt: epoch,
		Release: "Helm release prod/crawler", Chart: "crawler-1.4.2", Image: "crawler:v2",
	}}
	u.config.Slack.Mention, u.reader = "@here", advice.Place{PodNamespace: "pinwatch"}
	return u
}

func (u *uninstall) time() time.Time { return epoch.Add(u.now) }

func (u *uninstall) finding(kind incident.Kind, build string, count int64) incident.Finding {
	f := incident.Finding{
		Kind: kind, Count: count, Object: u.object, Query: "the query",
		Target: incident.Target{Address: "temporal:7233", Namespace: "payments"}, Version: incident.Version{Deployment: "prod/crawler", BuildID: build},
	}
	f.ID, f.Runs = incident.ID(kind, "", f.Version), []incident.Run{{WorkflowID: "cust-" + build, WorkflowType: "Crawl"}}
	return f
}

func (u *uninstall) change(id string, transition func(incident.Incident) incident.Incident) {
	at := slices.IndexFunc(u.incidents, func(i *incident.Incident) bool { return i.ID == id })
	if at < 0 {
		at, u.incidents = len(u.incidents), append(u.incidents, &incident.Incident{})
	}
	*u.incidents[at] = transition(*u.incidents[at]).Subscribe([]string{name})
}

func (u *uninstall) raise(f incident.Finding) {
	u.change(f.ID, func(i incident.Incident) incident.Incident { return i.Raised(f, u.time()) })
}

func (u *uninstall) raiseBuilds(owner incident.Owner) {
	for build, count := range []int64{2, 3} {
		f := u.finding(incident.AtRisk, fmt.Sprint("v", build+1), count)
		f.Owner, f.ForceDelete = owner, owner == incident.OwnerController
		u.raise(f)
	}
}

// cluster gives every incident a reading with the Deployments, which are named after their build.
func (u *uninstall) cluster(s incident.Situation, deployments ...string) {
	s.Namespace, s.Listed = "prod", true
	for _, deployment := range deployments {
		build, sort, standIn := strings.Cut(deployment, "-")
		s.Workers = append(s.Workers, incident.Worker{Name: deployment, BuildID: build, Created: s.InstalledAt, Selector: "build=" + build})
		if standIn && sort != "" {
			s.StandIns = append(s.StandIns, deployment)
		}
	}
	for _, i := range u.incidents {
		own := s
		if i.BuildID != "" {
			own.Image = "crawler:" + i.BuildID
		}
		if revived := i.BuildID + "-revived"; slices.Contains(deployments, revived) {
			own.Revived = []string{revived}
		}
		*i = i.Situated(&own, u.time()).Followed(&own, u.time())
	}
}

func (u *uninstall) lifeboats(l incident.Lifeboat) {
	for _, i := range u.incidents {
		if i.Kind.Pinned() {
			*i = i.WithLifeboat(l, u.time())
		}
	}
}

func (u *uninstall) resolveAll() {
	for _, i := range u.incidents {
		*i = i.Resolve(u.time())
	}
}

// hear lets a minute pass, and returns the one message that notifies people.
func (u *uninstall) hear(words ...string) post {
	u.t.Helper()
	before := len(u.posts)
	u.now += time.Minute
	u.deliver(u.now)
	require.Len(u.t, u.posts[before:], 1)
	for _, want := range words {
		assert.Contains(u.t, u.posts[before].String(), want)
	}
	return u.posts[before]
}

func (u *uninstall) hearNothing() {
	u.t.Helper()
	before := len(u.posts)
	u.now += time.Minute
	u.deliver(u.now)
	assert.Empty(u.t, u.posts[before:])
	for _, i := range u.incidents {
		assert.Empty(u.t, i.News(name), "nothing stays pending")
	}
}

func (u *uninstall) mentions() int {
	return len(slices.DeleteFunc(slices.Clone(u.posts), func(p post) bool { return !strings.Contains(p.summary, "<!here>") }))
}

func (u *uninstall) times(words string) (count int) {
	for _, p := range u.posts {
		count += strings.Count(p.String(), words)
	}
	return count
}

// leadWords counts the words up to the end of the first step, but not its command.
func leadWords(p post) int {
	at := slices.IndexFunc(p.blocks, func(block string) bool { return strings.HasPrefix(block, stepsHeading) })
	lead, _, _ := strings.Cut(strings.Join(p.blocks[:max(at, 0)+1], " "), "```")
	return len(strings.Fields(lead))
}

func eachTransport(t *testing.T, test func(*testing.T, *uninstall)) {
	for transport, webhook := range map[string]bool{"bot": false, "webhook": true} {
		t.Run(transport, func(t *testing.T) {
			u := newUninstall(t, webhook)
			test(t, u)
			for _, p := range u.posts {
				assert.Less(t, leadWords(p), maxLeadWords, p)
				assert.NotContains(t, p.String(), "the query`")
			}
		})
	}
}

func TestUninstallAndReinstallOfTwoBuildsTakesSixMessages(t *testing.T) {
	eachTransport(t, func(t *testing.T, u *uninstall) {
		u.raiseBuilds(incident.OwnerController)
		u.cluster(incident.Situation{Phase: incident.Deleting, ByController: true}, "v1", "v2")
		u.hear("5 workflows at risk", "Do not reinstall yet", "`crawler:v1`", "`crawler:v2`", "cust-v1", "cust-v2")

		stuck := u.finding(incident.TeardownStuck, "", 5)
		stuck.Deadlock = true
		u.raise(stuck)
		u.cluster(incident.Situation{Phase: incident.Deadlocked, ByController: true}, "v1", "v2")
		u.hear("will not end by itself", "delete deployments --ignore-not-found v1 v2")
		u.cluster(incident.Situation{Phase: incident.Deadlocked, ByController: true}, "v2")
		u.hearNothing()
		u.cluster(incident.Situation{Phase: incident.Stalled, ByController: true})
		u.hearNothing()
		waiting := u.finding(incident.DeadRouting, "", 7)
		waiting.Object = nil
		u.raise(waiting)
		u.hearNothing()
		waiting.Count *= 2
		u.raise(waiting)
		u.hearNothing()

		u.change(stuck.ID, func(i incident.Incident) incident.Incident { return i.Resolve(u.time()) })
		u.cluster(incident.Situation{Phase: incident.Gone, Revival: incident.RevivalBlocked, Obstacle: "Secret prod/db is gone"})
		u.hear("5 workflows stranded", "safe to reinstall", "chart `crawler-1.4.2`, image `crawler:v2`")

		back := incident.Situation{Phase: incident.Live, InstalledAt: u.time().Add(time.Minute - time.Second), Revival: incident.RevivalPossible}
		u.cluster(back)
		before := len(u.posts)
		assert.Empty(t, u.deliver(u.now+time.Minute), "the controller has yet to make its Deployment")
		u.cluster(back, "v2")
		revive := u.hear("2 of 5 workflows still stranded", "kubectl exec -n pinwatch deploy/pinwatch -- /pinwatch rescue revive --incident "+u.incidents[0].ID)
		assert.Equal(t, 1, strings.Count(revive.String(), "rescue revive"))
		assert.Len(t, u.posts, before+1)

		back.Aftermath = incident.Aftermath{Known: true, NewWorkPolled: true}
		for _, i := range u.incidents[1:] {
			*i = i.Resolve(u.time())
		}
		u.cluster(back, "v2")
		u.hearNothing()
		assert.Zero(t, u.times("✅"), "the older build is still stranded")

		u.resolveAll()
		u.cluster(back, "v2", "v1-revived")
		u.hear("✅", "takes new work", "Keep `v1-revived`")
		back.Aftermath.NoRuns, back.Aftermath.RevivalUnneeded = true, true
		u.cluster(back, "v2", "v1-revived")
		assert.NotContains(t, u.hear("no longer needed", "delete deployments --ignore-not-found v1-revived").String(), "installed again")
		u.cluster(back, "v2")
		u.hearNothing()

		assert.Len(t, u.posts, 6)
		assert.Equal(t, 1, u.mentions())
		assert.Equal(t, 1, u.times("pending activities"), "a reply repeats no warning")
	})
}

func takeOver(u *uninstall) {
	u.raiseBuilds(incident.OwnerPinwatch)
	u.lifeboats(incident.Lifeboat{State: incident.LifeboatStandby})
	u.cluster(incident.Situation{Phase: incident.Deleting, ByController: true}, "v1", "v2")
	assert.Empty(u.t, u.deliver(time.Second), "it ends in seconds")
	u.lifeboats(incident.Lifeboat{State: incident.LifeboatStarting})
	u.cluster(incident.Situation{Phase: incident.Gone}, "v1-lifeboat", "v2-lifeboat")
	u.hear("5 workflows handed to lifeboats", "safe to reinstall")
	u.lifeboats(incident.Lifeboat{State: incident.LifeboatRunning})
	u.hearNothing()
	u.resolveAll()
	u.hearNothing()
}

func reinstallBesideLifeboats(u *uninstall) {
	back := incident.Situation{Phase: incident.Live, InstalledAt: u.time(), Aftermath: incident.Aftermath{Known: true, NewWorkPolled: true}}
	u.lifeboats(incident.Lifeboat{State: incident.LifeboatRunning, Reason: incident.LifeboatGetsNewWork})
	u.cluster(back, "v1-lifeboat", "v2-lifeboat", "v3")
	u.hear("✅", "takes new work", "removes itself")
	u.lifeboats(incident.Lifeboat{State: incident.LifeboatRunning})
	u.hearNothing()
	u.lifeboats(incident.Lifeboat{State: incident.LifeboatRetired, Reason: incident.LifeboatDrained})
	u.cluster(back, "v3")
	u.hearNothing()
}

func TestTakeoverMentionsNobody(t *testing.T) {
	eachTransport(t, func(t *testing.T, u *uninstall) {
		takeOver(u)
		reinstallBesideLifeboats(u)
		assert.Zero(t, u.mentions())
	})
}

func TestTakeoverMentionsPeopleOnceNewWorkWaitsForTheReinstall(t *testing.T) {
	eachTransport(t, func(t *testing.T, u *uninstall) {
		takeOver(u)
		waiting := u.finding(incident.DeadRouting, "", 7)
		waiting.Object = nil
		u.raise(waiting)
		u.cluster(incident.Situation{Phase: incident.Gone}, "v1-lifeboat", "v2-lifeboat")
		u.hear("<!here>", "New work has no workers", "safe to reinstall")
		u.resolveAll()
		reinstallBesideLifeboats(u)
		assert.Len(t, u.posts, 3)
	})
}

func TestLifeboatThatFailsAfterTheResolutionMentionsPeopleInTheSameStory(t *testing.T) {
	u := newUninstall(t, false)
	takeOver(u)
	failed := incident.Lifeboat{State: incident.LifeboatFailed, Reason: "NotPolling", Detail: "The lifeboat cannot run the build: its image cannot be pulled."}
	u.change(u.incidents[0].ID, func(i incident.Incident) incident.Incident { return i.WithLifeboat(failed, u.time()) })
	u.hear("<!here>", "cannot be pulled")
	assert.Equal(t, []string{"edit", "reply"}, u.calls)

	again := u.finding(incident.AtRisk, "v1", 2)
	again.Lifeboat = failed
	u.raise(again)
	u.cluster(incident.Situation{Phase: incident.Gone}, "v1-lifeboat", "v2-lifeboat")
	u.deliver(u.now)
	assert.NotContains(t, u.calls, "post")
	assert.Equal(t, 1, u.mentions())

	u.lifeboats(incident.Lifeboat{State: incident.LifeboatRunning})
	assert.NotContains(t, u.hear("5 workflows served").String(), "✅", "new work has no workers")
}

func TestFirstMessageWaitsForTheTotalButNotForLong(t *testing.T) {
	u := newUninstall(t, false)
	u.raise(u.finding(incident.AtRisk, "v1", 2))
	u.incidents[0].Counting = true
	u.cluster(incident.Situation{Phase: incident.Stalled})
	assert.Empty(t, u.deliver(countTime-time.Second))
	assert.Equal(t, []string{"post"}, u.deliver(countTime))

	u.raise(u.finding(incident.AtRisk, "v2", 3))
	u.cluster(incident.Situation{Phase: incident.Stalled})
	u.hear("5 workflows stranded", "cust-v2")
	assert.Equal(t, []string{"edit", "reply"}, u.calls)
	assert.Equal(t, 1, u.mentions())
}

func TestTakeoverWaitsLongerForTheTotalAndCorrectsItAloud(t *testing.T) {
	u := newUninstall(t, false)
	raise := func(build string, count int64) {
		u.raise(u.finding(incident.AtRisk, build, count))
		u.lifeboats(incident.Lifeboat{State: incident.LifeboatStarting})
		u.cluster(incident.Situation{Phase: incident.Gone})
	}
	raise("v1", 2)
	u.incidents[0].Counting = true
	assert.Empty(t, u.deliver(takeoverTime-time.Second))
	u.hear("2 workflows")
	raise("v2", 3)
	u.hear("5 workflows")
	assert.Zero(t, u.mentions())
}

func TestSecondDeletionIsWarnedOfAgain(t *testing.T) {
	u := newUninstall(t, false)
	u.raiseBuilds(incident.OwnerController)
	for range 2 {
		u.cluster(incident.Situation{Phase: incident.Stalled, ByController: true})
		u.hear("<!here>", "Do not reinstall yet")
		u.cluster(incident.Situation{Phase: incident.Gone})
		u.hear("safe to reinstall")
	}
}

func TestOneOutageIsOneAlertThatNamesItsCause(t *testing.T) {
	eachTransport(t, func(t *testing.T, u *uninstall) {
		u.object.DeletedAt = time.Time{}
		u.raise(u.finding(incident.VersionUnserved, "v1", 2))
		u.raise(u.finding(incident.DeadRouting, "v1", 7))
		live := incident.Situation{Phase: incident.Live, PodReason: "CrashLoopBackOff", PodTrouble: "container worker of pod v1-abc waits with CrashLoopBackOff"}
		u.cluster(live, "v1")
		first := u.hear("New work", "2 workflows stranded", "waits with CrashLoopBackOff")
		assert.Equal(t, 1, strings.Count(first.String(), "describe pods"))

		live.PodTrouble = strings.Replace(live.PodTrouble, "abc", "xyz", 1)
		u.cluster(live, "v1")
		u.hearNothing()
		live.Revival, live.Obstacle = incident.RevivalBlocked, "ConfigMap prod/settings is gone"
		u.cluster(live, "v1")
		u.hear("ConfigMap prod/settings is gone")

		u.resolveAll()
		u.cluster(incident.Situation{Phase: incident.Live, Aftermath: incident.Aftermath{Known: true}}, "v1")
		u.hear("✅", "In `prod/crawler`, the runs of `v1` have their own workers again.")
		assert.Equal(t, 1, u.mentions())
	})
}

func TestLaterTroubleOfADeploymentIsAnAlertOfItsOwnAndNotGreenBesideAnOpenOne(t *testing.T) {
	u := newUninstall(t, false)
	u.object = nil
	u.raise(u.finding(incident.VersionDeleted, "v1", 2))
	u.hear("<!here>")
	u.now += sameOutage
	later := u.finding(incident.DeadRouting, "v2", 7)
	u.raise(later)
	u.hear("<!here>")
	assert.Equal(t, []string{"post"}, u.calls)

	u.change(later.ID, func(i incident.Incident) incident.Incident { return i.Resolve(u.time()) })
	assert.NotContains(t, u.hear("Resolved", "still has 1 open incident").String(), "✅")
}

func TestOneUninstallOfSeveralDeploymentsMentionsPeopleOnce(t *testing.T) {
	u := newUninstall(t, false)
	u.raise(u.finding(incident.AtRisk, "v1", 2))
	sibling := u.finding(incident.AtRisk, "v1", 2)
	sibling.ID, sibling.Deployment, sibling.Object = "sibling", "prod/billing", &incident.Object{UID: "other", Release: u.object.Release, DeletedAt: epoch}
	u.raise(sibling)
	u.cluster(incident.Situation{Phase: incident.Stalled})
	assert.Equal(t, []string{"post", "post"}, u.deliver(0))
	u.cluster(incident.Situation{Phase: incident.Gone})
	u.deliver(time.Minute)
	assert.Equal(t, 1, u.mentions())
}

func TestAcknowledgementOfOneIncidentMutesItsStory(t *testing.T) {
	u := newUninstall(t, false)
	u.raiseBuilds(incident.OwnerController)
	u.cluster(incident.Situation{Phase: incident.Gone})
	u.hear()
	u.incidents[0].Ack = &incident.Ack{Revision: u.incidents[0].Revision, Time: u.time(), Until: epoch.Add(24 * time.Hour)}
	assert.Equal(t, []string{"edit"}, u.deliver(5*time.Hour))
	assert.Equal(t, []string{"edit", "reply"}, u.deliver(24*time.Hour))
}

func TestThreadsOfAnEarlierReleaseCarryOn(t *testing.T) {
	u := newUninstall(t, false)
	u.raiseBuilds(incident.OwnerController)
	u.cluster(incident.Situation{Phase: incident.Stalled, ByController: true})
	done := u.finding(incident.VersionDeleted, "v0", 1)
	u.raise(done)
	u.change(done.ID, func(i incident.Incident) incident.Incident { return i.Resolve(epoch) })
	u.asEarlierRelease()
	u.hearNothing()
	assert.Equal(t, []string{"edit", "edit"}, u.calls, "only the open ones")

	u.cluster(incident.Situation{Phase: incident.Gone})
	assert.Equal(t, []string{"edit", "reply", "edit", "reply"}, u.deliver(time.Hour))
	assert.Equal(t, 2, u.times("It is safe to reinstall"))
	assert.Zero(t, u.mentions())
}

func TestEveryKindLeadsWithWhatHappenedAndTheNextAction(t *testing.T) {
	for _, kind := range append(kinds, incident.InstallLost, incident.Unwatched, incident.LimitReached) {
		u := newUninstall(t, false)
		u.object.DeletedAt = time.Time{}
		f := u.finding(kind, "v1", 2)
		f.Cause, f.Remedy = strings.Repeat("word ", 45), advice.ForBlindTarget(f.Target, "")
		u.raise(f)
		first := u.hear(stepsHeading)
		assert.Less(t, leadWords(first), maxLeadWords, first)

		u.resolveAll()
		resolution, _, _ := strings.Cut(u.hear("Resolved").blocks[0], "\n")
		_, sentence, _ := strings.Cut(resolution, ".* ")
		assert.Regexp(t, `^[A-Z][^.]+\.$`, sentence, "one sentence")
	}
}
