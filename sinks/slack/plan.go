package slack

import (
	"context"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/sinks"
)

const (
	// maxSingles is how many stories get messages of their own within stormWindow.
	maxSingles  = 5
	stormWindow = time.Minute
	// gatherTime is how long further stories then gather for each digest.
	gatherTime = 15 * time.Second
)

type deliveries = map[string]incident.Delivery

// groups sorts stories by a key, and keeps the keys in order of appearance.
type groups struct {
	keys    []string
	members map[string][]*story
}

func (g *groups) add(key string, s *story) {
	if g.members == nil {
		g.members = map[string][]*story{}
	}
	if g.members[key] == nil {
		g.keys = append(g.keys, key)
	}
	g.members[key] = append(g.members[key], s)
}

// reply is a story with what it has to say.
type reply struct {
	*story
	news
}

// Plan implements sinks.Notifier. New stories come first. An edit comes before
// the reply that goes with it, so that a deleted first message is noticed.
func (n *Notifier) Plan(incidents []*incident.Incident, now time.Time) []sinks.Message {
	var fresh, threads, loose groups
	for _, s := range n.stories(awake(incidents, now), now) {
		switch receipt := s.told.Receipt; {
		case s.announced() && receipt.Message != "" && !n.client.webhook:
			threads.add(receipt.Channel+"/"+receipt.Message, s)
		case n.held(s, now):
		case s.announced():
			loose.add(s.channel, s)
		case !s.Over() || hasNews(s):
			fresh.add(s.channel, s)
		}
	}

	var messages []sinks.Message
	add := func(channel string, planned []sinks.Message) {
		for _, m := range planned {
			m.Group = channel
			messages = append(messages, m)
		}
	}
	for _, channel := range fresh.keys {
		add(channel, n.planAnnouncements(channel, fresh.members[channel], now))
	}
	silent := deliveries{}
	for _, key := range threads.keys {
		members := threads.members[key]
		add(members[0].told.Receipt.Route, n.planThread(key, members, now, silent))
	}
	for _, channel := range loose.keys {
		add(channel, n.planLoose(channel, n.replies(loose.members[channel], now, silent), now))
	}
	if len(silent) > 0 {
		messages = append(messages, sinks.Message{Key: "no news", NoCall: true, Send: func(context.Context) (deliveries, error) { return silent, nil }})
	}
	return messages
}

// awake leaves out the threads whose incidents all ended long ago, which is most of the ledger.
func awake(incidents []*incident.Incident, now time.Time) []*incident.Incident {
	threadOf := func(i *incident.Incident) string {
		if receipt := i.Deliveries[name].Receipt; receipt.Message != "" {
			return receipt.Message
		} else if receipt.Story != "" {
			return receipt.Story
		}
		return i.ID
	}
	live := map[string]bool{}
	for _, i := range incidents {
		changed := now.Sub(i.Latest().Time) < dormantAfter || now.Sub(i.FollowedAt) < dormantAfter
		if i.Open() || changed || i.Lifeboat.Exists() || i.Lingers(now) || len(i.News(name)) > 0 {
			live[threadOf(i)] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(incidents), func(i *incident.Incident) bool { return !live[threadOf(i)] })
}

func hasNews(s *story) bool {
	return slices.ContainsFunc(s.Incidents, func(i *incident.Incident) bool { return len(i.News(name)) > 0 })
}

// recent returns when the channel's stories of the last stormWindow were announced.
func (n *Notifier) recent(channel string, now time.Time) []time.Time {
	n.announced[channel] = slices.DeleteFunc(n.announced[channel], func(t time.Time) bool { return now.Sub(t) > stormWindow })
	return n.announced[channel]
}

func (n *Notifier) inStorm(channel string, now time.Time) bool {
	return len(n.recent(channel, now)) >= maxSingles
}

// planAnnouncements holds nothing back until a channel has had its share of
// single messages. After that, stories gather into digests.
func (n *Notifier) planAnnouncements(channel string, stories []*story, now time.Time) []sinks.Message {
	recent := n.recent(channel, now)
	if len(recent) >= maxSingles && now.Sub(recent[len(recent)-1]) < gatherTime {
		return nil
	}
	if len(recent)+len(stories) > maxSingles {
		return []sinks.Message{n.announce("announce "+channel, stories, now)}
	}
	messages := make([]sinks.Message, len(stories))
	for index, s := range stories {
		messages[index] = n.announce("announce "+s.Incidents[0].ID, stories[index:index+1], now)
	}
	return messages
}

// toRefresh names the incidents whose plan a message shows. A message for many stories goes by the last readings.
func toRefresh(stories ...*story) (ids []string) {
	if len(stories) > 1 {
		return nil
	}
	for _, i := range stories[0].Incidents {
		if i.InStory() {
			ids = append(ids, i.ID)
		}
	}
	return ids
}

func (n *Notifier) announce(key string, stories []*story, now time.Time) sinks.Message {
	channel, digest := stories[0].channel, len(stories) > 1
	return sinks.Message{Key: key, Refresh: toRefresh(stories...), Send: func(ctx context.Context) (deliveries, error) {
		at, err := n.client.send(ctx, place{channel: channel}, n.firstOrDigest(stories, digest, now))
		if err != nil {
			return nil, err
		}
		updated := deliveries{}
		for _, s := range stories {
			n.announced[channel] = append(n.announced[channel], now)
			receipt := s.heard(incident.Receipt{Route: channel, Channel: at.channel, Message: at.timestamp, Digest: digest})
			receipt.Shown = n.shown(s, digest, now)
			for _, i := range s.Incidents {
				updated[i.ID] = incident.Delivery{Revision: i.Revision, Time: now.UTC(), Receipt: receipt}
			}
		}
		return updated, nil
	}}
}

func (n *Notifier) firstOrDigest(stories []*story, digest bool, now time.Time) message {
	var mentions []string
	for _, s := range stories {
		if s.NeedsPerson() && !s.follower {
			mentions = append(mentions, s.mention)
		}
	}
	if digest {
		return n.digest(stories, spellMentions(mentions))
	}
	return n.first(stories[0], spellMentions(mentions), now)
}

// replies returns those of the stories that have news. It adds to silent the deliveries of changes that are none.
func (n *Notifier) replies(stories []*story, now time.Time, silent deliveries) (due []reply) {
	for _, s := range stories {
		if n.held(s, now) {
			continue
		}
		if v := n.newsOf(s, now); v.due {
			due = append(due, reply{s, v})
			continue
		}
		receipt := s.told.Receipt
		if s.legacy() && !s.Over() {
			receipt = s.heard(receipt)
		}
		for _, i := range s.Incidents {
			d := i.Deliveries[name]
			if len(i.News(name)) > 0 || d.Receipt.Story != receipt.Story || slices.Contains(s.joiners, i) {
				receipt.Shown = d.Receipt.Shown
				silent[i.ID] = incident.Delivery{Revision: i.Revision, Time: s.told.Time, Receipt: receipt}
			}
		}
	}
	return due
}

// planThread keeps one first message true, and replies under it.
func (n *Notifier) planThread(key string, members []*story, now time.Time, silent deliveries) []sinks.Message {
	receipt := members[0].told.Receipt
	due := n.replies(members, now, silent)
	var messages []sinks.Message
	outdated := func(s *story) bool {
		untouched := s.legacy() && s.Over() && !hasNews(s)
		return !untouched && !n.held(s, now) && s.Incidents[0].Deliveries[name].Receipt.Shown != n.shown(s, receipt.Digest, now)
	}
	if slices.ContainsFunc(members, outdated) {
		edit := n.edit("edit "+key, members, now)
		if len(due) > 0 || members[0].Over() { // The last edit stays.
			edit.Refresh = toRefresh(members...)
		}
		messages = append(messages, edit)
	}
	if len(due) > 0 {
		to := place{channel: receipt.Channel, thread: receipt.Message}
		to.broadcast = slices.ContainsFunc(due, func(r reply) bool { return r.NeedsPerson() || len(r.steps) > 0 || !r.Served() })
		messages = append(messages, n.tell("reply "+key, to, due, now))
	}
	return messages
}

// edit stores what the message shows with each story's first incident.
func (n *Notifier) edit(key string, members []*story, now time.Time) sinks.Message {
	receipt := members[0].told.Receipt
	return sinks.Message{Key: key, Send: func(ctx context.Context) (deliveries, error) {
		to := place{channel: receipt.Channel, replace: receipt.Message}
		if _, err := n.client.send(ctx, to, n.firstOrDigest(members, receipt.Digest, now)); err != nil {
			return abandon(members, err), err
		}
		updated := deliveries{}
		for _, s := range members {
			d := s.Incidents[0].Deliveries[name]
			d.Receipt.Shown = n.shown(s, receipt.Digest, now)
			updated[s.Incidents[0].ID] = d
		}
		return updated, nil
	}}
}

// planLoose follows up on stories that have no thread, as over a webhook.
func (n *Notifier) planLoose(channel string, due []reply, now time.Time) []sinks.Message {
	if len(due) > maxSingles {
		return []sinks.Message{n.tell("tell "+channel, place{channel: channel}, due, now)}
	}
	messages := make([]sinks.Message, len(due))
	for index, r := range due {
		messages[index] = n.tell("tell "+r.id, place{channel: channel}, due[index:index+1], now)
	}
	return messages
}

func (n *Notifier) tell(key string, to place, due []reply, now time.Time) sinks.Message {
	stories := make([]*story, len(due))
	for index, r := range due {
		stories[index] = r.story
	}
	return sinks.Message{Key: key, Refresh: toRefresh(stories...), Send: func(ctx context.Context) (deliveries, error) {
		_, err := n.client.send(ctx, to, n.followUp(due, to.thread != "", now))
		if to.thread != "" && causeOf(err) == threadClosed {
			_, err = n.client.send(ctx, place{channel: to.channel}, n.followUp(due, false, now))
		}
		if err != nil {
			return abandon(stories, err), err
		}
		updated := deliveries{}
		for _, r := range due {
			if len(r.news.joiners) > 0 && r.Stage == "" {
				n.announced[r.channel] = append(n.announced[r.channel], now)
			}
			receipt := r.heard(r.told.Receipt)
			for _, i := range r.Incidents {
				receipt.Shown = i.Deliveries[name].Receipt.Shown
				updated[i.ID] = incident.Delivery{Revision: i.Revision, Time: now.UTC(), Receipt: receipt}
			}
		}
		return updated, nil
	}}
}

// abandon drops the receipts of a first message that is gone or locked, or that is in a
// channel which no longer works and is no longer the route. Plan then posts anew.
func abandon(stories []*story, err error) deliveries {
	cause := causeOf(err)
	moved := cause == badChannel && stories[0].channel != stories[0].told.Receipt.Route
	if !moved && cause != messageGone && cause != threadClosed {
		return nil
	}
	updated := deliveries{}
	for _, s := range stories {
		for _, i := range s.Incidents {
			updated[i.ID] = incident.Delivery{Revision: i.Deliveries[name].Revision, Receipt: incident.Receipt{Story: s.id, Stage: s.told.Receipt.Stage}}
		}
	}
	return updated
}
