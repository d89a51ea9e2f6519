package verdict

import (
	"fmt"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

func (x *explainer) concludeTroubled(subject string, run *temporal.Execution, v Verdict) {
	if d := v.Delay; v.Status == Delayed {
		cause := "They are behind with their work, or have only just stopped."
		if d.Full {
			cause = "They are alive, and all their slots are taken."
		}
		x.conclude(v.Status, "%s is delayed: a task has waited %s on %s queue %s, although Temporal lists workers for it (%s). %s",
			subject, text.Since(d.Since), d.Type, d.Name, d.Workers(), cause)
		return
	}
	if v.Status == Failing {
		switch {
		case len(v.Problems) == 0:
			x.conclude(v.Status, "%s has workers, but its workflow task keeps failing or timing out. Fix or roll back their code.", subject)
		case run.FailsReplay || run.Stall.FailsReplay:
			x.conclude(v.Status, "%s is failing: its workers cannot replay its history. Fix or roll back their code.", subject)
		default:
			x.conclude(v.Status, "%s is failing: its workflow task keeps failing on another build than the one that last ran it. That build may lack workflow type %s.",
				subject, run.WorkflowType)
		}
		return
	}
	switch p := v.Problems[0]; {
	case p.Kind == incident.VersionDeleted && p.Since.IsZero():
		x.conclude(v.Status, "%s is stuck: it is pinned to %s, which was deleted. Nothing is pending yet, but it will block at its next event.", subject, p.Version)
	case p.Kind == incident.VersionDeleted:
		x.conclude(v.Status, "%s is stuck: it is pinned to %s, which was deleted. It has been blocked for %s.", subject, p.Version, text.Since(p.Since))
	case p.Full:
		x.conclude(v.Status, "%s is stuck: a task has waited %s on %s queue %s. The workers (%s) are alive, but all their slots for it are taken.",
			subject, text.Since(p.Since), p.Type, p.Name, p.Workers())
	case p.Busy:
		x.conclude(v.Status, "%s is stuck: a task has waited %s on %s queue %s. The workers (%s) are alive and poll another queue: "+
			"their slots for this one may be full, or its own workers may have stopped.", subject, text.Since(p.Since), p.Type, p.Name, p.Workers())
	default:
		x.conclude(v.Status, "%s is stuck: a task has waited %s on %s queue %s, which has no pollers of %s.", subject, text.Since(p.Since), p.Type, p.Name, p.Workers())
	}
}

func (x *explainer) concludeUntroubled(v Verdict) {
	switch {
	case v.Status == Paused:
		x.conclude(v.Status, "The run is paused, and does nothing until someone unpauses it.")
	case v.Status == Idle:
		x.concludeIdle(slices.DeleteFunc(v.Routes, Route.Live))
	case slices.ContainsFunc(v.Routes, func(r Route) bool { return r.Serverless }):
		x.conclude(v.Status, "The run is not stuck: its version is serverless, and Temporal starts a worker when there is a task.")
	case slices.ContainsFunc(v.Routes, func(r Route) bool { return r.Full }):
		x.conclude(v.Status, "The run is not stuck: its workers are alive, although all their slots are taken.")
	case slices.ContainsFunc(v.Routes, func(r Route) bool { return r.Busy }):
		x.conclude(v.Status, "The run is not stuck: its workers are alive, although their slots for its activity's queue may be full.")
	default:
		x.conclude(v.Status, "The run is not stuck: its workers are polling.")
		if len(x.run.Waiting()) > 0 {
			x.note("A worker that was killed passes for polling for up to 80 s. If the task goes on waiting, ask again.")
		}
	}
}

func (x *explainer) concludeIdle(dead []Route) {
	for _, task := range x.run.Tasks {
		i := slices.IndexFunc(dead, func(r Route) bool { return r.Queue == task.Queue && !r.Busy })
		if i < 0 || !task.Started || task.Queue.Type != incident.ActivityQueue {
			continue
		}
		timeout := "It has no timeout that Temporal shows"
		if !task.TimesOut.IsZero() {
			timeout = fmt.Sprintf("It times out at %s, in %s", task.TimesOut.UTC().Format(time.RFC3339), text.Until(task.TimesOut))
		}
		x.conclude(Idle, "The run is not stuck yet, but no worker is left for activity %s: it was started, and queue %s has no pollers of %s. %s, and only then is it retried.",
			task.Activity, task.Queue.Name, dead[i].Workers(), timeout)
		return
	}
	x.conclude(Idle, "The run is not stuck yet: nothing waits for a worker. But %s queue %s has no pollers of %s, so it will block at its next event unless they start.",
		dead[0].Type, dead[0].Name, dead[0].Workers())
}
