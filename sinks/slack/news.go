package slack

import (
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
)

const (
	// countTime is how long a message waits for a teardown to count the deployment's other builds.
	countTime = 3 * time.Second
	// takeoverTime is how long it waits for a takeover and its counts, which need nobody and end in seconds.
	takeoverTime = 10 * time.Second
)

// news is what a reply has to say.
type news struct {
	due bool
	// prefix names a change that the headline does not show.
	prefix string
	steps  []advice.Step
	notes  []string
	// joiners are shown in full.
	joiners []*incident.Incident
	// urgent mentions people, and reminder says that nothing else is new.
	urgent, reminder bool
	// afterGreen says that people know that all is well, and that it still is.
	afterGreen bool
}

func (n *Notifier) newsOf(s *story, now time.Time) news {
	told, warned := s.known()
	var v news
	if !s.legacy() || hasNews(s) || s.mayHaveMissedCommand(now) {
		v = s.changes(told, warned)
	}
	if !v.due && n.needsReminder(s, now) {
		v = news{due: true, urgent: s.NeedsPerson(), reminder: true, prefix: "*Still open* after " + span(now.Sub(s.Incidents[0].OpenedAt)) + ":"}
	}
	if v.urgent || v.reminder {
		v.steps = s.plan.Steps // Whoever it wakes must be able to act on it.
	}
	return v
}

// mayHaveMissedCommand is for a legacy story. After a deletion, earlier releases gave some commands only in an edit.
func (s *story) mayHaveMissedCommand(now time.Time) bool {
	return s.Incidents[0].ByTeardown && acknowledgementOf(s, now) == nil &&
		slices.ContainsFunc(s.plan.Steps, func(step advice.Step) bool { return step.Line != "" })
}

func (s *story) changes(told, warned points) (v news) {
	// Once nothing is open, only those who were told to wait need to hear of the deletion.
	waits := s.Open() || s.told.Receipt.Stage.LosesInstall()
	for _, step := range s.plan.Steps {
		isNew := slices.ContainsFunc(pointsOf(step), func(point string) bool { return !told.has(point) })
		if isNew && (waits || step.Install == nil) {
			v.steps = append(v.steps, step)
			v.urgent = v.urgent || s.lifeboatNeedsPerson(step.BuildID)
		}
	}
	v.notes = slices.DeleteFunc(slices.Clone(s.plan.Notes), warned.has)

	needsPerson := s.NeedsPerson()
	var urgent bool
	v.prefix, urgent = s.worsening()
	v.urgent = v.urgent || s.lifeboatJustFailed() || (needsPerson && (urgent || (!warned.has(pointPerson) && !s.follower)))
	for _, i := range s.joiners {
		late := i.OpenedAt.Sub(s.told.Time) > sameOutage
		// A lifeboat's failure is told before it opens its incident again.
		foretold := i.Lifeboat.State == incident.LifeboatFailed && warned.has(pointPerson) && i.Deliveries[name].Receipt.Story == s.id
		if !i.Open() || foretold || (s.AwaitsReinstall(i) && !late) {
			continue
		}
		newTrouble := late || i.Kind == incident.InstallLost || (i.Latest().Change == incident.Reopened && !s.Stage.LosesInstall())
		v.joiners, v.urgent = append(v.joiners, i), v.urgent || (needsPerson && newTrouble)
	}
	worse := v.prefix != "" || (s.stranded() && !warned.has(pointStranded))
	// Green is the last word, unless a person has something to do after it.
	better := s.Served() && !warned.has(pointGreen) &&
		(s.green() || (s.Over() && !told.has(pointOver)) || (warned.has(pointPerson) && !told.has(pointServed)))
	v.afterGreen = s.green() && warned.has(pointGreen)
	v.due = len(v.steps) > 0 || len(v.joiners) > 0 || v.urgent || worse || better
	return v
}

func (s *story) lifeboatNeedsPerson(build string) bool {
	return slices.ContainsFunc(s.Builds, func(b incident.Build) bool { return b.BuildID == build && b.Lifeboat.State.NeedsPerson() })
}

// lifeboatJustFailed also holds for a failure that people have heard of before, and for a lifeboat that is overdue.
func (s *story) lifeboatJustFailed() bool {
	return slices.ContainsFunc(s.Builds, func(b incident.Build) bool {
		return b.Lifeboat.State.NeedsPerson() && slices.ContainsFunc(b.News(name), func(r incident.Revision) bool { return r.Lifeboat.NeedsPerson() })
	})
}

// worsening words the revisions that are news whatever the plan is. A deletion's kinds follow from its stage.
func (s *story) worsening() (prefix string, urgent bool) {
	for _, i := range s.Incidents {
		if !i.Open() || slices.Contains(s.joiners, i) || s.AwaitsReinstall(i) { // New work piles up until the reinstall, as people were told.
			continue
		}
		for _, r := range ownNews(i) {
			switch {
			case r.Change.Opens():
				return "*Resolved, and open again:*", true
			case r.Change == incident.Grew && s.NeedsPerson():
				prefix = "*The count has at least doubled:*"
			case r.Change == incident.Worsened && !s.ByBuild():
				prefix = "*It has got worse:*"
			}
		}
	}
	return prefix, prefix != ""
}

// needsReminder takes an acknowledgement for the whole story as it then was.
func (n *Notifier) needsReminder(s *story, now time.Time) bool {
	repeat := n.config.Slack.RepeatInterval
	if repeat <= 0 || now.Sub(s.told.Time) < repeat {
		return false
	}
	ack := acknowledgementOf(s, now)
	return slices.ContainsFunc(s.Incidents, func(i *incident.Incident) bool {
		muted := i.Acknowledged(now) || (ack != nil && !i.Latest().Time.After(ack.Time))
		return i.Open() && i.Misses == 0 && !muted && i.Kind != incident.LimitNear // A deployment can stay near a limit for good.
	})
}

// acknowledgementOf returns the latest that holds, or nil.
func acknowledgementOf(s *story, now time.Time) (ack *incident.Ack) {
	for _, i := range s.Incidents {
		if i.Acknowledged(now) && (ack == nil || i.Ack.Time.After(ack.Time)) {
			ack = i.Ack
		}
	}
	return ack
}

// held reports that the story is about to change, so that a message now would be wrong within seconds.
func (n *Notifier) held(s *story, now time.Time) bool {
	age := now.Sub(s.Incidents[0].OpenedAt)
	if len(s.joiners) > 0 {
		age = now.Sub(s.joiners[0].OpenedAt)
	}
	switch {
	case len(s.joiners) > 0 && s.joiners[0].Counting && (age < countTime || (age < takeoverTime && !s.NeedsPerson())):
		return true
	case len(s.joiners) > 0 && s.announced() && len(s.Incidents) > maxSingles && now.Sub(s.told.Time) < gatherTime:
		return true
	case s.Stage == incident.StageDeleting && s.TakenOver() && !s.NeedsPerson() && len(s.joiners) > 0:
		return age < takeoverTime
	case s.Stage == incident.StageDeleting && !s.Open() && s.announced():
		// This is a later deletion, which has a story of its own.
		return !s.told.Receipt.Stage.LosesInstall() && !slices.ContainsFunc(s.Incidents, func(i *incident.Incident) bool { return len(ownNews(i)) > 0 })
	case s.Stage == incident.StageReinstalled && now.Sub(s.Cluster.InstalledAt).Abs() < n.timing.Reinstall:
		return s.announced() && (s.Cluster.AwaitsWorkers() || (s.Served() && !s.ServesNewWork()))
	}
	return false
}
