package rescue

import (
	"context"
	"fmt"
	"slices"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/verdict"
)

// Route is where the tasks of one queue go.
type Route = verdict.Route

// queuesOf returns the queues that a run needs next. Seen may be nil.
func queuesOf(run incident.Run, seen *temporal.Execution) []incident.Queue {
	queues := []incident.Queue{{Name: run.TaskQueue, Type: incident.WorkflowQueue}}
	if seen != nil {
		for _, task := range seen.Tasks {
			if !task.Started && !slices.Contains(queues, task.Queue) {
				queues = append(queues, task.Queue)
			}
		}
	}
	return queues
}

// router knows where a rescue sends each queue's tasks.
type router struct {
	observer *verdict.Observer
	request  Request
}

func newRouter(ctx context.Context, client *temporal.Client, request Request) (*router, error) {
	r := &router{observer: verdict.NewObserver(client), request: request}
	if request.To.Behavior != temporal.BehaviorPinned {
		return r, nil
	}
	info, err := r.observer.Version(ctx, request.To.Version)
	if err != nil {
		return nil, err
	} else if info == nil {
		return nil, fmt.Errorf("refusing to move the runs: version %s does not exist; check the name, or start its workers", request.To.Version)
	}
	return r, nil
}

// override returns the one that takes a run to the destination. An upgrade pins it to the version that gets its
// queue's new work: with an AutoUpgrade override it could not be put back, and would follow every later rollout.
func (r *router) override(ctx context.Context, run incident.Run, seen *temporal.Execution) (temporal.Override, error) {
	if seen != nil && seen.Override.Behavior == temporal.BehaviorPinned && !seen.PinnedTo(r.request.From) {
		return seen.Override, nil // An earlier rescue has chosen.
	}
	return r.choose(ctx, run)
}

func (r *router) choose(ctx context.Context, run incident.Run) (temporal.Override, error) {
	if r.request.To.Behavior == temporal.BehaviorPinned {
		return r.request.To, nil
	}
	queue, err := r.observer.Queue(ctx, queuesOf(run, nil)[0])
	if err != nil {
		return temporal.Override{}, err
	}
	return r.request.upgradeTo(queue.Routes[0], run.TaskQueue)
}

// upgradeTo returns the override for a run whose queue sends new work to current.
func (r Request) upgradeTo(current incident.Version, queue string) (temporal.Override, error) {
	switch {
	case current == r.From:
		return temporal.Override{}, fmt.Errorf("refusing to move the runs: new work on queue %s goes to %s itself; make another version current first", queue, r.From)
	case current.BuildID == "":
		return r.To, nil
	}
	return temporal.Override{Behavior: temporal.BehaviorPinned, Version: current}, nil
}

// wouldSet reports whether the run's override is one that this rescue could have given it.
func (r *router) wouldSet(ctx context.Context, seen *temporal.Execution) bool {
	chosen, _ := r.choose(ctx, seen.Run) // An override that cannot be compared is left alone.
	return seen.Override == r.request.To || seen.Override == chosen
}

// destination returns the run's override and the routes of its next tasks, or an error if one of them has no workers. Seen may be nil.
func (r *router) destination(ctx context.Context, run incident.Run, seen *temporal.Execution) (to temporal.Override, routes []Route, err error) {
	if to, err = r.override(ctx, run, seen); err != nil {
		return to, nil, err
	}
	queues := queuesOf(run, seen)
	state, err := r.observer.Observe(ctx, to.Version, queues)
	if err != nil {
		return to, nil, err
	}
	routes, err = liveRoutes(state, queues, to.Version)
	return to, routes, err
}

// liveRoutes returns where the queues' tasks go for a run that is pinned as given, or an error if one has no workers.
func liveRoutes(state verdict.State, queues []incident.Queue, pinned incident.Version) (routes []Route, err error) {
	for _, q := range queues {
		routes = append(routes, state.Routes(q, pinned)...)
	}
	for _, route := range routes {
		if !route.Live() {
			return nil, fmt.Errorf("refusing to move the runs: %s queue %s has no live pollers of %s; start those workers, or choose another way", route.Type, route.Name, route.Workers())
		}
	}
	return routes, nil
}

func (p *Plan) checkRoutes(ctx context.Context) error {
	for _, e := range p.Entries {
		if e.MovedEarlier && !e.Canary {
			continue // Clearing an override needs no worker.
		}
		_, routes, err := p.router.destination(ctx, e.Run, e.seen)
		if err != nil {
			return err
		}
		for _, route := range routes {
			if !slices.Contains(p.Routes, route) {
				p.Routes = append(p.Routes, route)
			}
		}
	}
	slices.SortStableFunc(p.Routes, func(a, b Route) int { return temporal.CompareQueues(a.Queue, b.Queue) })
	if p.irreversible() {
		p.note("Temporal cannot take a run back from unversioned workers, so the runs go one at a time. " +
			"One that fails replay there stops the rescue, and stays with them until their code is fixed.")
	}
	return nil
}

func (p *Plan) irreversible() bool {
	return slices.ContainsFunc(p.Routes, func(r Route) bool { return r.Type == incident.WorkflowQueue && r.BuildID == "" })
}
