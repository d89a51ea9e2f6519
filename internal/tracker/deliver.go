package tracker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/sinks"
)

// A notifier sends a few messages at once, and then one a second, as Slack asks.
const (
	notifierPace  = rate.Limit(1)
	notifierBurst = 3
)

func (t *Tracker) recordSinks() []sinks.Sink {
	return append([]sinks.Sink{t.options.Log}, t.options.Sinks...)
}

func (t *Tracker) deliveryQueues() []*sinks.Queue {
	var queues []*sinks.Queue
	for _, sink := range t.recordSinks() {
		queues = append(queues, sinks.NewQueue(func() []sinks.Job { return t.sinkJobs(sink) }, nil))
	}
	for _, notifier := range t.options.Notifiers {
		pace := rate.NewLimiter(notifierPace, notifierBurst)
		queues = append(queues, sinks.NewQueue(func() []sinks.Job { return t.notifierJobs(notifier) }, pace))
	}
	return queues
}

// nextAudit returns the record of the oldest revision that a sink takes and still needs.
func nextAudit(i *incident.Incident, sink sinks.Sink) (incident.Audit, bool) {
	for _, revision := range i.Undelivered(sink.Name()) {
		audit, ok := i.Audit(revision)
		if !ok || !sink.Takes(audit.Event) {
			continue
		}
		if more := advice.InLog(i.Finding); more != "" && revision.Change != incident.Resolved {
			audit.Detail += " " + more
		}
		return audit, true
	}
	return incident.Audit{}, false
}

// pendingSinks names the sinks that are behind on an incident.
func (t *Tracker) pendingSinks(i *incident.Incident) []string {
	var names []string
	for _, sink := range t.recordSinks() {
		if _, behind := nextAudit(i, sink); behind {
			names = append(names, sink.Name())
		}
	}
	for _, notifier := range t.options.Notifiers {
		if len(i.News(notifier.Name())) > 0 {
			names = append(names, notifier.Name())
		}
	}
	return names
}

// sinkJobs returns a job for each record that is pending for a sink, oldest first.
func (t *Tracker) sinkJobs(sink sinks.Sink) []sinks.Job {
	type timedJob struct {
		sinks.Job
		time time.Time
	}
	var pending []timedJob
	add := func(audit incident.Audit, do func(context.Context) error) {
		pending = append(pending, timedJob{sinks.Job{Key: string(audit.Event) + audit.ID, Do: do}, audit.Time})
	}
	name := sink.Name()
	t.mu.Lock()
	for key, entry := range t.audits {
		switch {
		case !entry.awaits(name):
		case name == t.options.Log.Name():
			add(entry.Audit, func(ctx context.Context) error { return t.logSendFailure(name, t.logPending(ctx, key)) })
		default:
			add(entry.Audit, t.delivery(sink, entry.Audit, func() { entry.delivered(name) }))
		}
	}
	for id, entry := range t.incidents {
		if audit, ok := nextAudit(entry.Incident, sink); ok {
			add(audit, t.delivery(sink, audit, func() {
				t.change(id, func(i incident.Incident) incident.Incident {
					return i.Delivered(name, incident.Delivery{Revision: max(audit.Revision, i.Deliveries[name].Revision)})
				})
			}))
		}
	}
	t.mu.Unlock()

	slices.SortFunc(pending, func(a, b timedJob) int { return a.time.Compare(b.time) })
	jobs := make([]sinks.Job, len(pending))
	for n, job := range pending {
		jobs[n] = job.Job
	}
	return jobs
}

// delivery returns the work of sending a record, and then calling arrived with the lock held.
func (t *Tracker) delivery(sink sinks.Sink, audit incident.Audit, arrived func()) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := t.send(ctx, sink, audit); err != nil {
			return err
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		arrived()
		t.writer.Wake()
		return nil
	}
}

// send returns nil once the sink is done with the record: it has it, or has refused it for good.
func (t *Tracker) send(ctx context.Context, sink sinks.Sink, audit incident.Audit) error {
	err := sink.Send(ctx, audit)
	if failure, ok := errors.AsType[*sinks.Failure](err); !ok || !failure.Permanent {
		return t.noteSend(sink.Name(), err)
	}
	t.options.Metrics.Notified(sink.Name(), err)
	t.options.Metrics.Dropped(sink.Name(), 1)
	// Under the keys event and audit_id, log queries would take this line for the record itself.
	t.options.Logger.Warn("a sink refused a record, which is not sent again; it is still on stdout",
		"sink", sink.Name(), "dropped_event", audit.Event, "dropped_audit_id", audit.ID, "error", err.Error())
	return nil
}

// plan asks a notifier what is due.
func (t *Tracker) plan(notifier sinks.Notifier) []sinks.Message {
	t.mu.Lock()
	incidents := make([]*incident.Incident, 0, len(t.incidents))
	for _, entry := range t.incidents {
		i := entry.Incident
		if until, counting := t.counting[countedDeployment{i.Namespace, i.Deployment}]; counting && time.Now().Before(until) {
			i = new(*i)
			i.Counting = true
		}
		incidents = append(incidents, i)
	}
	t.mu.Unlock()
	slices.SortFunc(incidents, func(a, b *incident.Incident) int {
		return cmp.Or(a.OpenedAt.Compare(b.OpenedAt), cmp.Compare(a.ID, b.ID))
	})
	return notifier.Plan(incidents, time.Now())
}

func (t *Tracker) notifierJobs(notifier sinks.Notifier) []sinks.Job {
	var jobs []sinks.Job
	for _, message := range t.plan(notifier) {
		jobs = append(jobs, sinks.Job{Key: message.Key, Group: message.Group, Do: func(ctx context.Context) error {
			return t.notify(ctx, notifier, message)
		}})
	}
	return jobs
}

func (t *Tracker) notify(ctx context.Context, notifier sinks.Notifier, message sinks.Message) error {
	if len(message.Refresh) > 0 && t.situations != nil {
		t.refresh(ctx, message.Refresh)
		planned := t.plan(notifier)
		n := slices.IndexFunc(planned, func(m sinks.Message) bool { return m.Key == message.Key })
		if n < 0 {
			return nil
		}
		message = planned[n]
	}
	deliveries, err := message.Send(ctx)
	t.mu.Lock()
	for id, delivery := range deliveries {
		t.change(id, func(i incident.Incident) incident.Incident { return i.Delivered(notifier.Name(), delivery) })
	}
	t.mu.Unlock()
	if message.NoCall {
		t.writer.Wake()
		return nil
	}
	// A crash before the receipt is stored repeats the message, so it does not wait its turn.
	for id := range deliveries {
		t.writeNow(ctx, func(ctx context.Context) error { return t.writeIncident(ctx, id) })
	}
	return t.noteSend(notifier.Name(), err)
}

func (t *Tracker) noteSend(sink string, err error) error {
	t.options.Metrics.Notified(sink, err)
	return t.logSendFailure(sink, err)
}

func (t *Tracker) logSendFailure(sink string, err error) error {
	t.logFailure(err, "could not deliver a notification; it will be retried", "sink", sink)
	return err
}
