package verdict

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// Observer gathers the State that verdicts need, and asks Temporal about each
// thing once. It is for one scan or one command, and is safe for concurrent use.
type Observer struct {
	client      *temporal.Client
	deployments answers[string, *temporal.Deployment]
	versions    answers[incident.Version, *temporal.VersionInfo]
	queues      answers[incident.Queue, *temporal.QueueInfo]
	heartbeats  answers[string, []temporal.Heartbeat]
	used        answers[incident.Version, bool]
}

// NewObserver returns an observer that has asked nothing yet.
func NewObserver(client *temporal.Client) *Observer { return &Observer{client: client} }

// answers remembers the outcome of a call for each key.
type answers[K comparable, V any] struct{ calls sync.Map }

func (a *answers[K, V]) get(key K, call func() (V, error)) (V, error) {
	once, _ := a.calls.LoadOrStore(key, sync.OnceValues(call))
	return once.(func() (V, error))()
}

// Deployment returns nil for a deployment that does not exist.
func (o *Observer) Deployment(ctx context.Context, name string) (*temporal.Deployment, error) {
	return o.deployments.get(name, func() (*temporal.Deployment, error) { return o.client.DescribeDeployment(ctx, name) })
}

// Version returns nil for a version that does not exist.
func (o *Observer) Version(ctx context.Context, v incident.Version) (*temporal.VersionInfo, error) {
	return o.versions.get(v, func() (*temporal.VersionInfo, error) { return o.client.DescribeVersion(ctx, v) })
}

// Remember takes a description of v that the caller has made itself.
func (o *Observer) Remember(v incident.Version, info *temporal.VersionInfo) {
	o.versions.calls.Store(v, func() (*temporal.VersionInfo, error) { return info, nil })
}

// Described reports whether Version would make no call.
func (o *Observer) Described(v incident.Version) bool {
	_, described := o.versions.calls.Load(v)
	return described
}

// Queue describes a task queue.
func (o *Observer) Queue(ctx context.Context, q incident.Queue) (*temporal.QueueInfo, error) {
	return o.queues.get(q, func() (*temporal.QueueInfo, error) { return o.client.DescribeQueue(ctx, q) })
}

// Workers says how the workers of v serve a queue. The zero Version is unversioned workers.
func (o *Observer) Workers(ctx context.Context, q incident.Queue, v incident.Version) (Workers, error) {
	s := newState()
	if err := o.observeQueue(ctx, s, q); err != nil {
		return Workers{}, err
	}
	return s.workers(q, v), nil
}

// polls reports whether workers of v are seen to ask for the queue's tasks.
func (o *Observer) polls(ctx context.Context, q incident.Queue, v incident.Version) bool {
	if queue, err := o.Queue(ctx, q); err != nil || !queue.Lists(v) {
		return false
	}
	w, _ := o.Workers(ctx, q, v)
	return w.Polling > 0
}

func newState() State {
	return State{
		Now: time.Now(), Versions: map[incident.Version]*temporal.VersionInfo{},
		Queues: map[incident.Queue]*temporal.QueueInfo{}, Heartbeats: map[string][]temporal.Heartbeat{},
	}
}

// observeQueue does without heartbeats that cannot be read. They only tell sooner what the polls do.
func (o *Observer) observeQueue(ctx context.Context, s State, q incident.Queue) (err error) {
	if s.Queues[q], err = o.Queue(ctx, q); err != nil {
		return err
	}
	s.Heartbeats[q.Name], _ = o.heartbeats.get(q.Name, func() ([]temporal.Heartbeat, error) { return o.client.Heartbeats(ctx, q.Name) })
	return nil
}

// Observe returns the state around a run that is pinned to a version, or with
// the zero Version is not pinned, as far as the given queues go.
func (o *Observer) Observe(ctx context.Context, pinned incident.Version, queues []incident.Queue) (s State, err error) {
	s = newState()
	if pinned.BuildID != "" {
		if s.Versions[pinned], err = o.Version(ctx, pinned); err != nil {
			return s, err
		}
		if s.Versions[pinned] == nil {
			if may, err := o.client.MayServeUnregistered(ctx); !may {
				return s, err
			}
		}
	}
	for _, q := range queues {
		if err := o.observeQueue(ctx, s, q); err != nil {
			return s, err
		}
		for _, v := range s.destinations(q, pinned) {
			if s.workers(q, v).Polling == 0 {
				if err := o.observeWorkers(ctx, s, q, v); err != nil {
					return s, err
				}
			}
		}
	}
	return s, nil
}

// observeWorkers adds what tells why the workers of v do not poll q.
func (o *Observer) observeWorkers(ctx context.Context, s State, q incident.Queue, v incident.Version) (err error) {
	if v.BuildID != "" {
		if s.Versions[v], err = o.Version(ctx, v); err != nil {
			return err
		}
	}
	for _, other := range s.siblings(q, v) {
		if err := o.observeQueue(ctx, s, other); err != nil || s.workers(other, v).Polling > 0 {
			return err
		}
	}
	return nil
}

// Judge gives the verdict on a run as far as the chosen queues go, or all of its queues if only is nil.
func (o *Observer) Judge(ctx context.Context, e *temporal.Execution, only []incident.Queue) (Verdict, error) {
	if e == nil || !e.Open() {
		return Judge(e, State{}), nil
	}
	queues := slices.DeleteFunc(queuesOf(e), func(q incident.Queue) bool { return only != nil && !slices.Contains(only, q) })
	state, err := o.Observe(ctx, PinOf(e), queues)
	if err != nil {
		return Verdict{}, err
	}
	// A description can be trusted when it says that no worker is there. For any other
	// verdict on a run with a workflow task, it hides too much: see temporal.Stall.
	if v := Judge(e, state); (v.Status == Stuck && !failsForItsBuild(e)) || !slices.Contains(queues, queuesOf(e)[0]) {
		return v, nil
	}
	err = o.client.ReadStall(ctx, e)
	return Judge(e, state), err
}
