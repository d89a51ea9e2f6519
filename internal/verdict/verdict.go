// Package verdict decides whether a run is stuck. The scan, the daemon, check and
// explain differ in which runs they ask about, and never in the answer.
package verdict

import (
	"cmp"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// pickUpTime is how long a task may wait for live workers before it counts as delayed.
const pickUpTime = 2 * time.Minute

// Status is the short answer about one run.
type Status string

// The statuses.
const (
	// Stuck means that the run has no worker to go to.
	Stuck Status = "stuck"
	// Failing means that workers take its workflow task, and fail it.
	Failing Status = "failing"
	// Delayed means that its workers are alive, and yet its task is not taken. No scan reports that.
	Delayed Status = "delayed"
	// Idle means that it has no workers, and needs none yet.
	Idle    Status = "idle"
	Healthy Status = "healthy"
	Paused  Status = "paused"
	Closed  Status = "closed"
	// Unknown is for a run that does not exist.
	Unknown Status = "unknown"
)

// State is what is known around a run. A queue that it lacks is passed over.
type State struct {
	Now time.Time
	// Versions has nil for a version that does not exist.
	Versions map[incident.Version]*temporal.VersionInfo
	Queues   map[incident.Queue]*temporal.QueueInfo
	// Heartbeats are by the name of their queue.
	Heartbeats map[string][]temporal.Heartbeat
}

// Route is where the tasks of one queue go. The zero Version is unversioned workers.
type Route struct {
	incident.Queue
	incident.Version
	// Pollers leaves out the dead ones that Temporal still lists.
	Pollers int `json:"pollers"`
	// Serverless is set for a version with no pollers whose workers Temporal starts when there is work.
	Serverless bool `json:"serverless,omitempty"`
	// Busy is set if the workers are alive and do not poll this queue. A worker with no free slot stops polling.
	Busy bool `json:"-"`
	// Full and Behind are as in Workers. Without them, Busy rests on the polls of another queue.
	Full, Behind bool `json:"-"`
	// LastServed is the last sign that the workers served the queue, if they do not poll it.
	LastServed time.Time `json:"-"`
}

// Live reports whether a task that is sent this way will be taken.
func (r Route) Live() bool { return r.Pollers > 0 || r.Behind || r.Serverless }

// Workers names the route's workers for a person.
func (r Route) Workers() string {
	switch {
	case r.Version == incident.Version{}:
		return "unversioned workers"
	case r.Serverless:
		return "serverless version " + r.String()
	}
	return "version " + r.String()
}

// Problem is one reason why a run cannot go on. Its route has no queue for a deleted version.
type Problem struct {
	Kind incident.Kind
	Route
	// Since is when the task began to wait. It is zero for a run that will block at its next event.
	Since time.Time
}

// Verdict is the answer about one run.
type Verdict struct {
	Status Status
	// Problems are what a scan reports, the longest wait first.
	Problems []Problem
	Routes   []Route
	// Delay is the wait that makes the run Delayed. It has no kind.
	Delay Problem
}

// Judge gives the verdict on a run, which is nil if it does not exist.
func Judge(e *temporal.Execution, s State) Verdict {
	switch {
	case e == nil:
		return Verdict{Status: Unknown}
	case !e.Open():
		return Verdict{Status: Closed}
	}
	pinned := PinOf(e)
	if info, known := s.Versions[pinned]; known && info == nil && !s.servesUnregistered(e) {
		return Verdict{Status: Stuck, Problems: []Problem{{incident.VersionDeleted, Route{Version: pinned}, e.Stranded().BlockedSince}}}
	}

	task, pending := e.WorkflowTask()
	retried := pending && e.Status == temporal.StatusRunning &&
		(task.Attempt > 1 || e.KeepsFailing || (e.Stall != nil && (e.Stall.FailedHere || e.Stall.Failure != "")))
	failing := retried && !e.Stall.LeftBehind()

	var v Verdict
	for _, q := range queuesOf(e) {
		v.Routes = append(v.Routes, s.Routes(q, pinned)...)
	}
	for _, r := range v.Routes {
		since := waitingOn(e, r.Queue)
		late := !since.IsZero() && s.Now.Sub(since) >= pickUpTime
		// A run that was moved off a version that failed it is not well until a task has completed.
		unproven := r.Type == incident.WorkflowQueue && retried && !failing
		if r.Live() && (late || unproven) && v.Delay.Name == "" {
			v.Delay = Problem{Route: r, Since: cmp.Or(since, task.Due)}
		}
		if since.IsZero() || r.Pollers > 0 || r.Behind || (r.Serverless && !late) {
			continue
		}
		kind := incident.DeadRouting
		if r.BuildID != "" && r.Version == pinned {
			kind = incident.VersionUnserved
		}
		v.Problems = append(v.Problems, Problem{kind, r, since})
	}
	slices.SortStableFunc(v.Problems, func(a, b Problem) int { return a.Since.Compare(b.Since) })

	switch {
	case len(v.Problems) > 0:
		v.Status = Stuck
	case e.Status == temporal.StatusPaused:
		v.Status = Paused
	case failing:
		v.Status = Failing
	case v.Delay.Name != "":
		v.Status = Delayed
	case slices.ContainsFunc(v.Routes, func(r Route) bool { return !r.Live() && (!r.Busy || !startedOn(e, r.Queue)) }):
		v.Status = Idle
	default:
		v.Status = Healthy
	}
	// A run that has left its deployment for unversioned workers is still that deployment's concern.
	failsOn := incident.Version{Deployment: cmp.Or(e.Version.Deployment, e.LastVersion.Deployment), BuildID: e.Version.BuildID}
	// Stopping the workers that fail it cures nothing.
	if failing && failsForItsBuild(e) && failsOn.Deployment != "" {
		v.Problems = append(v.Problems, Problem{incident.ReplayFailing, Route{Queue: task.Queue, Version: failsOn}, task.Due})
	}
	return v
}

// failsForItsBuild reports a failure that Temporal has marked, and that is not a plain bug of the build which has run it so far.
func failsForItsBuild(e *temporal.Execution) bool {
	return e.FailsReplay || (e.KeepsFailing && e.ChangedBuild())
}

// servesUnregistered reports whether workers of a run's deleted version take its tasks all the
// same. Their polls alone do not show that: those that the server refuses are listed too.
func (s State) servesUnregistered(e *temporal.Execution) bool {
	q := queuesOf(e)[0]
	since := waitingOn(e, q)
	return s.Queues[q] != nil && s.workers(q, e.Version).Polling > 0 && (since.IsZero() || s.Now.Sub(since) < pickUpTime)
}

// PinOf returns the version that a run is pinned to, or the zero Version.
func PinOf(e *temporal.Execution) incident.Version {
	if e.Behavior != temporal.BehaviorPinned {
		return incident.Version{}
	}
	return e.Version
}

// queuesOf returns a run's workflow queue, and those of its pending activities.
func queuesOf(e *temporal.Execution) []incident.Queue {
	queues := []incident.Queue{{Name: e.TaskQueue, Type: incident.WorkflowQueue}}
	for _, task := range e.Tasks {
		if !slices.Contains(queues, task.Queue) {
			queues = append(queues, task.Queue)
		}
	}
	return queues
}

// Routes says where the tasks on q go for a run pinned to a version, or with
// the zero Version for one that is not pinned.
func (s State) Routes(q incident.Queue, pinned incident.Version) (routes []Route) {
	for _, v := range s.destinations(q, pinned) {
		w := s.workers(q, v)
		r := Route{Queue: q, Version: v, Pollers: w.Polling, Full: w.Full, Behind: w.Behind}
		if r.Pollers == 0 {
			r.LastServed = w.LastServed
			r.Serverless = s.Versions[v].Serverless(q.Type)
			r.Busy = w.Full || (!w.Heard && slices.ContainsFunc(s.siblings(q, v), func(other incident.Queue) bool {
				return s.Queues[other] != nil && s.workers(other, v).Polling > 0
			}))
		}
		routes = append(routes, r)
	}
	return routes
}

// destinations lets an activity on a queue that the pinned version never polled follow that queue's routing.
func (s State) destinations(q incident.Queue, pinned incident.Version) []incident.Version {
	own := s.Versions[pinned]
	switch {
	case s.Queues[q] == nil:
		return nil
	case pinned.BuildID != "" && (q.Type == incident.WorkflowQueue || (own != nil && slices.Contains(own.Queues, q))):
		return []incident.Version{pinned}
	}
	return s.Queues[q].Routes
}

// siblings returns some other queues that the workers of v would poll if they lived.
func (s State) siblings(q incident.Queue, v incident.Version) []incident.Queue {
	const maxSiblings = 4
	queues := []incident.Queue{{Name: q.Name, Type: incident.WorkflowQueue}}
	if info := s.Versions[v]; info != nil {
		queues = slices.Clone(info.Queues)
	}
	queues = slices.DeleteFunc(queues, func(other incident.Queue) bool { return other == q })
	// One process usually polls the queues of one name.
	slices.SortStableFunc(queues, func(a, b incident.Queue) int { return cmp.Compare(unlike(a, q), unlike(b, q)) })
	return queues[:min(len(queues), maxSiblings)]
}

func unlike(a, b incident.Queue) int {
	if a.Name == b.Name {
		return 0
	}
	return 1
}

// waitingOn returns since when the run has had a task waiting on q, or zero.
func waitingOn(e *temporal.Execution, q incident.Queue) (since time.Time) {
	for _, task := range e.Waiting() {
		if task.Queue == q && (since.IsZero() || task.Due.Before(since)) {
			since = task.Due
		}
	}
	return since
}

func startedOn(e *temporal.Execution, q incident.Queue) bool {
	return slices.ContainsFunc(e.Tasks, func(t temporal.Task) bool { return t.Queue == q && t.Started })
}
