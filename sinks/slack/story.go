package slack

import (
	"slices"
	"strconv"
	"time"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
)

const (
	// sameOutage is how long after one of a deployment's incidents another counts as part of the same trouble.
	sameOutage = 15 * time.Minute
	// sameUninstall is how far apart the deletions of one release's objects can be.
	sameUninstall = time.Minute
	// threadLife is how long after its last notification a deletion's finished thread is taken up again.
	threadLife = 24 * time.Hour
	// dormantAfter is longer than a resolved incident is followed.
	dormantAfter = 2 * time.Hour
)

// story is an incident.Story with what people know of it.
type story struct {
	incident.Story
	plan advice.StoryPlan
	// moreSteps were left out of the plan. Each is news once there is room for it.
	moreSteps        int
	id               string
	channel, mention string
	// told is the delivery of its last notification. Its time is zero until it has been announced.
	told incident.Delivery
	// joiners are those of its incidents that have opened since.
	joiners []*incident.Incident
	// otherOpen counts the deployment's open incidents that are told elsewhere.
	otherOpen int
	// follower says that another deployment of the same uninstall mentions people for it.
	follower bool
}

func (s *story) announced() bool { return !s.told.Time.IsZero() }

// legacy reports a receipt from a release that told each incident by itself, and kept no record of what it had said.
func (s *story) legacy() bool { return s.announced() && s.told.Receipt.Story == "" }

// green reports that old runs and new work are both served.
func (s *story) green() bool { return s.Served() && s.ServesNewWork() && s.otherOpen == 0 }

// stranded reports that runs of a deletion, or of several builds, have no workers and need a person.
func (s *story) stranded() bool {
	return s.ByBuild() && slices.ContainsFunc(s.Builds, func(b incident.Build) bool {
		return b.NeedsHelp() && b.State == incident.BuildStranded
	})
}

type deploymentKey struct{ namespace, name string }

func deploymentOf(i *incident.Incident) deploymentKey {
	return deploymentKey{i.Namespace, i.Deployment}
}

// stories sorts the incidents, oldest first, into their stories. An incident stays in the one that its receipt names until it opens again.
func (n *Notifier) stories(incidents []*incident.Incident, now time.Time) []*story {
	type thread struct{ story, channel, message string }
	var all []*story
	var fresh []*incident.Incident
	byThread, byDeployment := map[thread]*story{}, map[deploymentKey][]*story{}
	begin := func(id string, i *incident.Incident) *story {
		s := &story{id: id}
		s.channel, s.mention = n.route(i)
		all, byDeployment[deploymentOf(i)] = append(all, s), append(byDeployment[deploymentOf(i)], s)
		return s
	}
	for _, i := range incidents {
		d, subscribed := i.Deliveries[name]
		news := ownNews(i)
		switch {
		case !subscribed:
		case len(news) > 0 && news[0].Change.Opens(), d.Time.IsZero() && d.Receipt.Story == "" && (i.Open() || len(news) > 0):
			fresh = append(fresh, i)
		case !d.Time.IsZero() || d.Receipt.Story != "":
			key := thread{d.Receipt.Story, d.Receipt.Channel, d.Receipt.Message}
			if key.story == "" {
				key.story = i.ID
			}
			if byThread[key] == nil {
				byThread[key] = begin(key.story, i)
			}
			byThread[key].add(i)
		}
	}
	for _, i := range fresh {
		candidates := byDeployment[deploymentOf(i)]
		var s *story
		if at := slices.IndexFunc(candidates, func(s *story) bool { return n.continues(s, i, now) }); at >= 0 {
			s = candidates[at]
		} else if s = begin(storyID(i), i); resumes(i, now) {
			s.told = i.Deliveries[name]
		}
		s.Incidents, s.joiners = append(s.Incidents, i), append(s.joiners, i)
	}

	for _, s := range all {
		n.read(s, now)
		for _, other := range byDeployment[deploymentOf(s.Incidents[0])] {
			if other != s && s.Incidents[0].InStory() {
				s.otherOpen += other.openIn(s.Incidents[0])
			}
		}
	}
	markFollowers(all)
	return all
}

func (s *story) add(i *incident.Incident) {
	if d := i.Deliveries[name]; len(s.Incidents) == 0 || d.Time.After(s.told.Time) {
		s.told = d
	}
	s.Incidents = append(s.Incidents, i)
}

// openIn counts the story's open incidents that share a deployment with another.
func (s *story) openIn(other *incident.Incident) (count int) {
	for _, i := range s.Incidents {
		if i.Open() && i.InStory() && i.SharesDeployment(other.Finding) {
			count++
		}
	}
	return count
}

func (n *Notifier) read(s *story, now time.Time) {
	s.Story = incident.NewStory(s.Incidents, s.told.Receipt.Stage != "", now.Add(-n.timing.LifeboatStart))
	s.plan = advice.ForStory(s.Story, n.reader)
	s.moreSteps = max(len(s.plan.Steps)-maxSteps, 0)
	s.plan.Steps = s.plan.Steps[:len(s.plan.Steps)-s.moreSteps]
}

// ownNews leaves out a lifeboat's steps, which can follow a resolution.
func ownNews(i *incident.Incident) []incident.Revision {
	return slices.DeleteFunc(i.News(name), func(r incident.Revision) bool { return r.Change == incident.LifeboatChanged })
}

// storyID is the same for all the incidents of one deletion.
func storyID(i *incident.Incident) string {
	if i.InStory() && i.Deleted() {
		return incident.Hash(i.Object.UID, i.Namespace, i.Deployment)
	}
	return incident.Hash(i.ID, strconv.Itoa(i.Revision))
}

// resumes reports whether an incident that has opened again goes on in its own thread, as when its lifeboat fails.
func resumes(i *incident.Incident, now time.Time) bool {
	d := i.Deliveries[name]
	return d.Receipt.Story == storyID(i) && !d.Time.IsZero() && (i.Lifeboat.Exists() || now.Sub(d.Time) < threadLife)
}

// continues reports whether an incident that has just opened belongs to a story.
func (n *Notifier) continues(s *story, i *incident.Incident, now time.Time) bool {
	channel, _ := n.route(i)
	shares := func(member *incident.Incident) bool { return member.InStory() && member.SharesDeployment(i.Finding) }
	if !i.InStory() || channel != s.channel || !slices.ContainsFunc(s.Incidents, shares) {
		return false
	}
	if !s.announced() {
		return true
	}
	state := incident.NewStory(s.Incidents, false, now)
	uninstalled := state.Stage != ""
	switch {
	case s.id == storyID(i):
		return !state.Over() || now.Sub(s.told.Time) < threadLife
	case !state.Open():
		return state.Stage == incident.StageGone && !state.Over() && !i.Deleted()
	case uninstalled && state.Stage != incident.StageReinstalled:
		return true
	case i.Deleted() && slices.ContainsFunc(s.Incidents, func(member *incident.Incident) bool { return member.Object != nil && member.Object.UID == i.Object.UID }):
		return true
	case n.inStorm(channel, now):
		return false // It goes into the next digest, and not into one of many threads.
	}
	return slices.ContainsFunc(s.Incidents, func(member *incident.Incident) bool {
		return member.Open() && i.OpenedAt.Sub(member.OpenedAt) < sameOutage
	})
}

// markFollowers has one uninstall mention people once, however many deployments its release has. The oldest that needs a person speaks for the others.
func markFollowers(stories []*story) {
	type uninstall struct{ release, channel, mention string }
	leaders := map[uninstall]time.Time{}
	for _, s := range stories {
		at := slices.IndexFunc(s.Incidents, func(i *incident.Incident) bool {
			return i.InStory() && i.Deleted() && i.Object.Release != "" && i.OpenedAt.Sub(i.Object.DeletedAt).Abs() < sameOutage
		})
		if at < 0 || !s.NeedsPerson() {
			continue
		}
		object := s.Incidents[at].Object
		key := uninstall{object.Release, s.channel, s.mention}
		if led, known := leaders[key]; known && object.DeletedAt.Sub(led).Abs() < sameUninstall {
			s.follower = true
		} else {
			leaders[key] = object.DeletedAt
		}
	}
}
