package verdict

import (
	"context"
	"fmt"
	"slices"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

func (x *explainer) note(format string, args ...any) {
	x.Evidence = append(x.Evidence, fmt.Sprintf(format, args...))
}

func (x *explainer) noteRun() {
	cause := ""
	if x.run.Override.OneTime {
		cause = ", by a one-time override"
	} else if x.run.Override != (temporal.Override{}) {
		cause = ", by an override"
	}
	switch x.Behavior {
	case temporal.BehaviorPinned:
		x.note("It is pinned to %s%s.", x.Version, cause)
	case temporal.BehaviorAutoUpgrade:
		x.note("It is AutoUpgrade%s, so it follows the routing of its task queue.", cause)
	default:
		x.note("It is unversioned: no versioned worker completed its latest task. It follows the routing of its task queue.")
	}
	if x.Status == temporal.StatusPaused {
		x.note("It is paused.")
	}
	for _, op := range x.run.NexusOperations {
		state := "has no answer yet"
		if op.Accepted {
			state = "was accepted"
		}
		x.note("Nexus operation %s at endpoint %s, begun %s ago, %s.", op.Name, op.Endpoint, text.Since(op.Scheduled), state)
	}
	if len(x.run.Tasks)+len(x.run.NexusOperations) == 0 {
		x.note("It has no task pending: it waits for a signal, a timer or a child.")
	}
	const maxTasks = 10
	for _, task := range x.run.Tasks[:min(len(x.run.Tasks), maxTasks)] {
		what, state := "A workflow task", "is not due yet"
		if task.Queue.Type == incident.ActivityQueue {
			what = "Activity " + task.Activity
		}
		if task.Started {
			state = "was taken by a worker"
		} else if slices.Contains(x.run.Waiting(), task) {
			state = "has waited " + text.Since(task.Due) + " for a worker"
		}
		x.note("%s on queue %s %s (attempt %d).", what, task.Queue.Name, state, task.Attempt)
	}
}

func (x *explainer) noteFailure(s *temporal.Stall) {
	switch {
	case s == nil || s.Failure == "":
	case s.LeftBehind():
		x.note("Before it was last moved, as when a canary is put back, its task failed with %s", text.Truncate(s.Failure, maxFailureText))
	default:
		x.note("The task failed with %s", text.Truncate(s.Failure, maxFailureText))
	}
}

func (x *explainer) noteRoutes(v Verdict) {
	if len(v.Problems) > 0 && v.Problems[0].Kind == incident.VersionDeleted {
		x.note("Temporal says that version %s does not exist.", x.Version)
	} else if x.Behavior == temporal.BehaviorPinned {
		x.note("Version %s exists.", x.Version)
	}
	for _, r := range v.Routes {
		x.note("Its tasks on %s queue %s go to %s; live pollers: %d.", r.Type, r.Name, r.Workers(), r.Pollers)
		if !r.LastServed.IsZero() {
			x.note("They last served that queue %s ago.", text.Since(r.LastServed))
		}
	}
}

// noteSchedule says what a run that cannot end does to the Schedule that started it.
func (x *explainer) noteSchedule(ctx context.Context) {
	if x.Run.ScheduleID == "" {
		return
	}
	switch s, err := x.client.DescribeSchedule(ctx, x.Run); {
	case err != nil:
		x.Summary += fmt.Sprintf(" Schedule %s started it, and may start nothing until it ends.", x.Run.ScheduleID)
		x.note("The Schedule could not be described: %v", err)
	case s == nil:
		x.note("Schedule %s started it, and has been deleted.", x.Run.ScheduleID)
	case s.Blocked:
		x.Summary += fmt.Sprintf(" It blocks Schedule %s, which starts nothing until it ends, and has skipped %s.", x.Run.ScheduleID, text.Count(s.Skipped, "firing"))
		if s.Buffered > 0 {
			x.note("The Schedule holds back %s more.", text.Count(s.Buffered, "firing"))
		}
	default:
		x.note("Schedule %s started it, and does not wait for it.", x.Run.ScheduleID)
	}
}

// noteVersionLimit is said whatever the count, since the server does not tell its limit.
func (x *explainer) noteVersionLimit(ctx context.Context, f incident.Finding) {
	var drained []string
	if d, _ := x.observer.Deployment(ctx, f.Deployment); d != nil {
		drained = d.Drained
	}
	x.note("%s", advice.OnVersionLimit(f.Versions, drained))
}
