package incident

import (
	"errors"
	"maps"
	"strconv"
	"time"
)

// Retention is how long a resolved incident is kept.
const Retention = 30 * 24 * time.Hour

// Change is the material change that made a revision.
type Change string

// The changes.
const (
	Opened   Change = "opened"
	Reopened Change = "reopened"
	// Grew means that the count has doubled since people were last told.
	Grew     Change = "grew"
	Worsened Change = "worsened"
	// Confirmed means that a scan saw the result of a force-delete that was
	// already announced. It is a worse kind, but no news to a person.
	Confirmed Change = "confirmed"
	// Progressed means that the TWD's deletion reached a phase which changes what to do.
	Progressed Change = "progressed"
	// LifeboatChanged means that the version's lifeboat took a step. It can follow Resolved.
	LifeboatChanged Change = "lifeboat"
	Resolved        Change = "resolved"
)

// Opens reports whether the change begins an episode: a time from opening to resolution.
func (c Change) Opens() bool { return c == Opened || c == Reopened }

// Revision is one material change of an incident.
type Revision struct {
	Number      int       `json:"number"`
	Change      Change    `json:"change"`
	Time        time.Time `json:"time"`
	Kind        Kind      `json:"kind"`
	ForceDelete bool      `json:"force_delete,omitempty"`
	Count       int64     `json:"count"`
	// Phase is set for Progressed, and Lifeboat for LifeboatChanged.
	Phase    Phase         `json:"phase,omitempty"`
	Lifeboat LifeboatState `json:"lifeboat,omitempty"`
}

// Ack is a person's acknowledgement of one revision of an incident.
type Ack struct {
	Author   string    `json:"author"`
	Reason   string    `json:"reason"`
	Time     time.Time `json:"time"`
	Until    time.Time `json:"until"`
	Revision int       `json:"revision"`
}

// Delivery is what one sink has been told of an incident.
type Delivery struct {
	Revision int `json:"revision"`
	// Time is when people were last notified. Reminders count from it.
	Time    time.Time `json:"time,omitzero"`
	Receipt Receipt   `json:"receipt,omitzero"`
}

// Receipt finds an incident's first message again.
type Receipt struct {
	// Route is the channel as configured, and Channel as the sink names it.
	Route   string `json:"route,omitempty"`
	Channel string `json:"channel,omitempty"`
	Message string `json:"message,omitempty"`
	// Digest marks a message that several incidents share.
	Digest bool `json:"digest,omitempty"`
	// Shown identifies the state that the message shows.
	Shown string `json:"shown,omitempty"`
	// Story is shared by the incidents that are told as one, and Stage is that of its last notification.
	Story string `json:"story,omitempty"`
	Stage Stage  `json:"stage,omitempty"`
	// Told identifies what people were told in that stage, and Warned what they need to hear only once.
	Told   string `json:"told,omitempty"`
	Warned string `json:"warned,omitempty"`
}

// Incident is one problem through time. It is a value: transitions return a
// new one, and never write to the maps and slices of the old.
type Incident struct {
	// Finding is the problem as last seen.
	Finding
	// Revision only rises.
	Revision int `json:"revision"`
	// History holds the revisions of the latest episode and a few before it, oldest first.
	History    []Revision `json:"history"`
	OpenedAt   time.Time  `json:"opened_at"`
	SeenAt     time.Time  `json:"seen_at"`
	ResolvedAt time.Time  `json:"resolved_at,omitzero"`
	// ByTeardown is set once a teardown has raised the incident in this episode.
	ByTeardown bool `json:"by_teardown,omitempty"`
	// Absent is set while the latest complete scan lacks the finding.
	Absent bool `json:"absent,omitempty"`
	// Misses counts the complete scans in a row that speak for resolving.
	Misses int `json:"misses,omitempty"`
	// Ack is written only by people. See Acknowledged for whether it holds.
	Ack *Ack `json:"ack,omitempty"`
	// Deliveries has an entry for each sink that was on while the incident was open.
	Deliveries map[string]Delivery `json:"deliveries,omitempty"`
	// Logged says which runs have reached the log in this episode.
	Logged RunLog `json:"logged,omitzero"`
	// Overrides are those that rescues from its version have left. They outlast its resolution.
	Overrides []LeftOverride `json:"overrides,omitempty"`
	// Counting tells a notifier that a teardown is about to report more builds of the deployment.
	Counting bool `json:"-"`
	// FollowedAt is when this process last read its deployment after its resolution.
	FollowedAt time.Time `json:"-"`
}

// Validate rejects a stored incident that no transition could have made.
func (i *Incident) Validate() error {
	switch {
	case i.ID == "" || i.Kind == "":
		return errors.New("it has no id or no kind")
	case i.Revision < 1 || len(i.History) == 0 || i.Latest().Number != i.Revision:
		return errors.New("its history does not end at its revision")
	}
	return nil
}

// Open reports whether the incident exists and is not resolved.
func (i Incident) Open() bool { return i.Revision > 0 && i.ResolvedAt.IsZero() }

// Expired reports whether the incident was resolved longer ago than Retention.
func (i Incident) Expired(now time.Time) bool { return !i.Open() && now.Sub(i.ResolvedAt) > Retention }

// Acknowledged reports whether an acknowledgement holds: it has not expired,
// and nothing material has changed since it was given.
func (i Incident) Acknowledged(now time.Time) bool {
	return i.Open() && i.Ack != nil && i.Ack.Revision == i.Revision && now.Before(i.Ack.Until)
}

// Latest returns the last revision.
func (i Incident) Latest() Revision { return i.History[len(i.History)-1] }

// episode returns the revisions since the incident last opened.
func (i Incident) episode() []Revision {
	for n := len(i.History) - 1; n > 0; n-- {
		if i.History[n].Change.Opens() {
			return i.History[n:]
		}
	}
	return i.History
}

// Undelivered returns the revisions that the sink has yet to be told, oldest first.
func (i Incident) Undelivered(sink string) []Revision {
	delivery, subscribed := i.Deliveries[sink]
	for n, r := range i.History {
		if subscribed && r.Number > delivery.Revision {
			return i.History[n:]
		}
	}
	return nil
}

// News returns those of the undelivered revisions that are worth a person's attention.
func (i Incident) News(sink string) []Revision {
	var news []Revision
	for _, r := range i.Undelivered(sink) {
		if r.Change != Confirmed {
			news = append(news, r)
		}
	}
	return news
}

// Subscribe makes an open incident due to the sinks that have not heard of it. A
// sink that is turned on later so gets what is open, and none of the past.
func (i Incident) Subscribe(sinks []string) Incident {
	for _, sink := range sinks {
		if _, known := i.Deliveries[sink]; !known && i.Open() {
			i = i.Delivered(sink, Delivery{Revision: i.episode()[0].Number - 1})
		}
	}
	return i
}

// Delivered records what a sink has been told.
func (i Incident) Delivered(sink string, d Delivery) Incident {
	deliveries := make(map[string]Delivery, len(i.Deliveries)+1)
	maps.Copy(deliveries, i.Deliveries)
	deliveries[sink] = d
	i.Deliveries = deliveries
	return i
}

// Audit returns the record that tells a revision to the log and as an Event.
// Runs at risk have none, since the teardown has written its own. Nor has new advice, or a lifeboat, which does too.
func (i Incident) Audit(r Revision) (Audit, bool) {
	begins, ends := EventDetected, EventResolved
	switch r.Kind {
	case TeardownStuck:
		begins, ends = EventTeardownStuck, EventTeardownUnstuck
	case InstallLost:
		begins, ends = EventInstallLost, EventInstallResolved
	case TargetBlind:
		begins, ends = EventBlind, EventBlindResolved
	case Unwatched:
		begins, ends = EventUnwatched, EventUnwatchedResolved
	case LimitNear, LimitReached:
		begins, ends = EventLimitNear, EventLimitResolved
	}
	audit := Audit{
		ID:   Hash(i.ID, strconv.Itoa(r.Number), r.Time.UTC().Format(time.RFC3339Nano)),
		Time: r.Time, Event: ends, IncidentID: i.ID, Revision: r.Number, Kind: r.Kind,
		Target: i.Target, Version: i.Version, Object: i.Object, Owner: i.Owner, Count: r.Count,
	}
	if r.Change == Resolved {
		return audit, true
	}
	audit.Event, audit.Reason = begins, string(r.Change)
	audit.Runs, audit.Query, audit.UpperBound, audit.Detail = i.Runs, i.Query, i.UpperBound, i.Cause
	return audit, r.Kind != AtRisk && r.Change != Progressed && r.Change != LifeboatChanged
}
