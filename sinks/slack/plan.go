package slack

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/sinks"
)

const (
	// maxSingles is how many incidents get messages of their own within stormWindow.
	maxSingles  = 5
	stormWindow = time.Minute
	// gatherTime is how long further incidents then gather for each digest.
	gatherTime = 15 * time.Second
)

type deliveries = map[string]incident.Delivery

// groups sorts incidents by a key, and keeps the keys in order of appearance.
type groups struct {
	keys    []string
	members map[string][]*incident.Incident
}

func (g *groups) add(key string, i *incident.Incident) {
	if g.members == nil {
		g.members = map[string][]*incident.Incident{}
	}
	if g.members[key] == nil {
		g.keys = append(g.keys, key)
	}
	g.members[key] = append(g.members[key], i)
}

// Plan implements sinks.Notifier. New incidents come first. An edit comes before
// the reply that goes with it, so that a deleted first message is noticed.
func (n *Notifier) Plan(incidents []*incident.Incident, now time.Time) []sinks.Message {
	n.followers = n.followersAmong(incidents)
	var fresh, threads, loose groups
	for _, i := range incidents {
		delivery, subscribed := i.Deliveries[name]
		news := slices.DeleteFunc(i.News(name), aboutLifeboat)
		switch {
		case !subscribed:
		case len(news) > 0 && news[0].Change.Opens(), delivery.Time.IsZero() && (i.Open() || len(news) > 0):
			channel, _ := n.route(i)
			fresh.add(channel, i)
		case delivery.Receipt.Message != "" && !n.client.webhook:
			threads.add(delivery.Receipt.Channel+"/"+delivery.Receipt.Message, i)
		case n.due(i, now):
			channel, _ := n.route(i)
			loose.add(channel, i)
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
	for _, key := range threads.keys {
		members := threads.members[key]
		add(members[0].Deliveries[name].Receipt.Route, n.planThread(key, members, now))
	}
	for _, channel := range loose.keys {
		add(channel, n.planLoose(channel, loose.members[channel], now))
	}
	return messages
}

// due reports whether an announced incident has news, or needs a reminder.
func (n *Notifier) due(i *incident.Incident, now time.Time) bool {
	repeat := n.config.Slack.RepeatInterval
	remind := i.Open() && i.Misses == 0 && !i.Acknowledged(now) && repeat > 0 && now.Sub(i.Deliveries[name].Time) >= repeat
	// A deployment can stay near a limit for good.
	return (remind && i.Kind != incident.LimitNear) || len(i.News(name)) > 0
}

// shown identifies what an incident's first message should show.
func shown(i *incident.Incident, now time.Time) string {
	state := strconv.Itoa(i.Revision)
	switch {
	case i.Open():
		state += " " + incident.Hash(title(i), fmt.Sprint(i.Count, i.WorkerDeployments, advice.For(i.Finding, advice.Wording{})))
	case i.Kind == incident.TeardownStuck: // As earlier releases stored it, so that an upgrade edits nothing.
		state += " " + incident.Hash(fmt.Sprint(i.Remedy))
	}
	if i.Acknowledged(now) {
		state += " acknowledged until " + i.Ack.Until.UTC().Format(time.RFC3339)
	}
	return state
}

// planAnnouncements holds nothing back until a channel has had its share of
// single messages. After that, incidents gather into digests.
func (n *Notifier) planAnnouncements(channel string, incidents []*incident.Incident, now time.Time) []sinks.Message {
	recent := slices.DeleteFunc(n.announced[channel], func(t time.Time) bool { return now.Sub(t) > stormWindow })
	n.announced[channel] = recent
	if len(recent) >= maxSingles && now.Sub(recent[len(recent)-1]) < gatherTime {
		return nil
	}
	if len(recent)+len(incidents) > maxSingles {
		return []sinks.Message{n.announce("announce "+channel, channel, incidents, now)}
	}
	messages := make([]sinks.Message, len(incidents))
	for index, i := range incidents {
		messages[index] = n.announce("announce "+i.ID, channel, incidents[index:index+1], now)
	}
	return messages
}

func (n *Notifier) announce(key, channel string, incidents []*incident.Incident, now time.Time) sinks.Message {
	return sinks.Message{Key: key, Send: func(ctx context.Context) (deliveries, error) {
		digest := len(incidents) > 1
		at, err := n.client.send(ctx, place{channel: channel}, n.firstOrDigest(incidents, digest, now))
		if err != nil {
			return nil, err
		}
		for range incidents {
			n.announced[channel] = append(n.announced[channel], now)
		}
		return update(incidents, func(i *incident.Incident, d *incident.Delivery) {
			d.Revision, d.Time = i.Revision, now.UTC()
			d.Receipt = incident.Receipt{Route: channel, Channel: at.channel, Message: at.timestamp, Digest: digest, Shown: shown(i, now)}
		}), nil
	}}
}

func (n *Notifier) firstOrDigest(incidents []*incident.Incident, digest bool, now time.Time) message {
	if digest {
		return n.digest(incidents, n.mentions(incidents))
	}
	return n.first(incidents[0], n.mentions(incidents), now)
}

// planThread keeps one first message true, and replies under it.
func (n *Notifier) planThread(key string, members []*incident.Incident, now time.Time) []sinks.Message {
	receipt := members[0].Deliveries[name].Receipt
	var messages []sinks.Message
	if slices.ContainsFunc(members, func(i *incident.Incident) bool { return i.Deliveries[name].Receipt.Shown != shown(i, now) }) {
		messages = append(messages, sinks.Message{Key: "edit " + key, Send: func(ctx context.Context) (deliveries, error) {
			to := place{channel: receipt.Channel, replace: receipt.Message}
			if _, err := n.client.send(ctx, to, n.firstOrDigest(members, receipt.Digest, now)); err != nil {
				return n.abandon(members, err), err
			}
			return update(members, func(i *incident.Incident, d *incident.Delivery) { d.Receipt.Shown = shown(i, now) }), nil
		}})
	}
	if due := slices.DeleteFunc(slices.Clone(members), func(i *incident.Incident) bool { return !n.due(i, now) }); len(due) > 0 {
		to := place{channel: receipt.Channel, thread: receipt.Message, broadcast: slices.ContainsFunc(due, n.worthBroadcast)}
		messages = append(messages, n.tell("reply "+key, to, due, now))
	}
	return messages
}

// planLoose follows up on incidents that have no thread, as over a webhook.
func (n *Notifier) planLoose(channel string, incidents []*incident.Incident, now time.Time) []sinks.Message {
	if len(incidents) > maxSingles {
		return []sinks.Message{n.tell("tell "+channel, place{channel: channel}, incidents, now)}
	}
	messages := make([]sinks.Message, len(incidents))
	for index, i := range incidents {
		messages[index] = n.tell("tell "+i.ID, place{channel: channel}, incidents[index:index+1], now)
	}
	return messages
}

func (n *Notifier) tell(key string, to place, incidents []*incident.Incident, now time.Time) sinks.Message {
	return sinks.Message{Key: key, Send: func(ctx context.Context) (deliveries, error) {
		err := n.sendFollowUp(ctx, to, incidents, now)
		if to.thread != "" && causeOf(err) == threadClosed {
			err = n.sendFollowUp(ctx, place{channel: to.channel}, incidents, now)
		}
		if err != nil {
			return n.abandon(incidents, err), err
		}
		return update(incidents, func(i *incident.Incident, d *incident.Delivery) { d.Revision, d.Time = i.Revision, now.UTC() }), nil
	}}
}

func (n *Notifier) sendFollowUp(ctx context.Context, to place, incidents []*incident.Incident, now time.Time) error {
	mention := n.mentions(slices.DeleteFunc(slices.Clone(incidents), continuesUninstall))
	m := n.followUp(incidents, mention, now)
	if i := incidents[0]; to.thread == "" && len(incidents) == 1 && i.Open() {
		// With no first message above it, it must be enough to act on.
		summary := m.summary
		m = n.first(i, join(" ", mention, development(i, now)), now)
		m.summary = summary
	}
	_, err := n.client.send(ctx, to, m)
	return err
}

// abandon drops the receipts of a first message that is gone or locked, or that is in a
// channel which no longer works and is no longer the route. Plan then posts anew.
func (n *Notifier) abandon(incidents []*incident.Incident, err error) deliveries {
	channel, _ := n.route(incidents[0])
	cause := causeOf(err)
	moved := cause == badChannel && channel != incidents[0].Deliveries[name].Receipt.Route
	if !moved && cause != messageGone && cause != threadClosed {
		return nil
	}
	return update(incidents, func(_ *incident.Incident, d *incident.Delivery) { d.Time, d.Receipt = time.Time{}, incident.Receipt{} })
}

func update(incidents []*incident.Incident, change func(*incident.Incident, *incident.Delivery)) deliveries {
	updated := deliveries{}
	for _, i := range incidents {
		d := i.Deliveries[name]
		change(i, &d)
		updated[i.ID] = d
	}
	return updated
}
