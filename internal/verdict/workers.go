package verdict

import (
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

const (
	// longPoll is how long an idle worker's poll lasts. The server notes its start, and its end unless the worker cancels it.
	longPoll = time.Minute
	// lastPollSlack is how much later than a worker's last words its last poll can be noted.
	lastPollSlack = 2 * time.Second
)

// Workers is what polls and heartbeats show of one version's workers on one queue.
type Workers struct {
	// Polling counts those that ask for tasks. Temporal also lists dead ones.
	Polling int
	// Full says that one is alive and has no free slot, and so does not poll.
	Full bool
	// Behind is Full for workers that have taken a task lately enough to be listed still.
	Behind bool
	// Heard says that they send heartbeats, so that those which neither poll nor are full have stopped.
	Heard bool
	// LastServed is the last sign that one served the queue, or zero.
	LastServed time.Time
}

// Serve reports whether the queue's tasks will be taken.
func (w Workers) Serve() bool { return w.Polling > 0 || w.Behind }

// workers needs the queue to be in the state.
func (s State) workers(q incident.Queue, v incident.Version) Workers {
	queue := s.Queues[q]
	w := Workers{LastServed: queue.LastPoll(v)}
	var beats []temporal.Heartbeat
	for _, h := range s.Heartbeats[q.Name] {
		slots, serves := h.Slots[q.Type]
		if h.Version != v || !serves {
			continue
		}
		beats = append(beats, h)
		w.Heard = true
		w.Full = w.Full || (h.Alive() && slots.Full)
		w.LastServed = temporal.Latest(w.LastServed, slots.LastTask)
		if !h.Alive() {
			w.LastServed = temporal.Latest(w.LastServed, h.At)
		}
	}
	for _, p := range queue.Polls {
		if p.Version == v && isAlive(p, queue.Described, beats) {
			w.Polling++
		}
	}
	w.Full = w.Full && w.Polling == 0
	w.Behind = w.Full && queue.Lists(v)
	return w
}

// isAlive reports whether a poller that was listed at some time still asks for tasks.
func isAlive(p temporal.Poll, listed time.Time, beats []temporal.Heartbeat) bool {
	age, margin := listed.Sub(p.At), config.SignOfLifeMargin()
	if age > longPoll+margin {
		return false
	}
	// A restarted container has its forerunner's identity.
	own := slices.DeleteFunc(slices.Clone(beats), func(h temporal.Heartbeat) bool { return h.Identity != p.Identity })
	if len(own) == 0 || slices.ContainsFunc(own, temporal.Heartbeat.Alive) {
		return true
	}
	last := slices.MaxFunc(own, func(a, b temporal.Heartbeat) int { return a.At.Compare(b.At) })
	if last.Stopped {
		return p.At.After(last.At.Add(lastPollSlack))
	}
	// A worker whose heartbeats get lost goes on polling. The poll of one whose machine died ends up to a long poll later.
	return age < margin || p.At.After(last.At.Add(2*longPoll+margin))
}
