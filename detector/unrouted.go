package detector

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// lead is a reason to look at a queue that no version need have.
type lead struct {
	// deployment has used it, if one is known to.
	deployment string
	// pressing says that it gets no grace period of its own, although a deployment may only just have left it.
	pressing bool
	// suspects are runs that were seen to wait there.
	suspects []incident.Run
}

// checkUnserved looks for work on the queues that no version serves, and no unversioned worker either.
func (s *scan) checkUnserved(ctx context.Context) {
	s.updateCatalogs(ctx)
	s.updateQueues()
	defer s.reportQueues()
	s.findLeads(ctx)
	due, urgent := s.vacancies()

	outages := map[string]*outage{}
	// One at a time, to leave the visibility limit to any teardown.
	temporal.Each(&s.failures, append(urgent, s.memory.vacated.next(due, s.memory.limit(vacatedPerScan))...), 1, func(k vacancy) error {
		deployment, o, err := s.checkVacancy(ctx, k)
		if len(o.queues) > 0 {
			outages[deployment] = cmp.Or(outages[deployment], &outage{})
			outages[deployment].add(o)
		} else if err == nil {
			s.memory.vacated.checked(k, false)
		}
		if err != nil {
			return fmt.Errorf("task queue %s: %w", k.queue.Name, err)
		}
		return nil
	})
	temporal.Each(&s.failures, slices.Sorted(maps.Keys(outages)), 1, func(deployment string) error {
		o := *outages[deployment]
		slices.SortFunc(o.queues, temporal.CompareQueues)
		found, _, err := s.checkRouting(ctx, incident.Version{Deployment: deployment}, o, false)
		if err == nil || found {
			for _, q := range o.queues {
				s.memory.vacated.checked(vacancy{deployment, q}, found)
			}
		}
		return err
	})
}

// checkVacancy returns the queue's outage, if it has one, and the deployment to report that under.
func (s *scan) checkVacancy(ctx context.Context, k vacancy) (deployment string, o outage, err error) {
	queue, err := s.observer.Queue(ctx, k.queue)
	if err != nil {
		return "", o, err
	}
	var unversioned incident.Version
	deployment = cmp.Or(k.deployment, s.deploymentThatPolls(queue), s.leads[k.queue].deployment)
	p := versionQueue{incident.Version{Deployment: deployment}, k.queue}
	served := !slices.Contains(queue.Routes, unversioned)
	if !served && queue.Lists(unversioned) {
		workers, _ := s.observer.Workers(ctx, k.queue, unversioned) // It can fail only as Queue does.
		if served = workers.Serve(); served {
			s.memory.served.note(p, time.Now())
		}
	}
	// The queue's figures are those of all versions, so that a version's workers may be taking tasks.
	backlog := queue.Backlog
	backlog.Taken = false
	switch {
	case served && !s.memory.queues[k].live:
		delete(s.memory.queues, k)
	case !served && s.isWorthALook(p, backlog):
		o, err = s.outageAt(ctx, p, backlog, routing{true, s.memory.queues[k].since})
		o.suspects = s.leads[k.queue].suspects
	}
	if !o.backlog.MayBeOlder(s.Grace) && o.losses.count == 0 {
		o = outage{}
	}
	return deployment, o, err
}

// deploymentThatPolls names the owner of a queue that no listed version has, or returns "".
// Workers poll before their deployment is listed, and before their version has registered the queue.
func (s *scan) deploymentThatPolls(queue *temporal.QueueInfo) string {
	for _, v := range queue.ListedVersions() {
		if s.covered(v.Deployment) {
			return v.Deployment
		}
	}
	return ""
}

// findLeads adds the queues that the options ask for.
func (s *scan) findLeads(ctx context.Context) {
	add := func(name string, t incident.QueueType, l lead) {
		q := incident.Queue{Name: name, Type: t}
		known := s.leads[q]
		s.leads[q] = lead{cmp.Or(known.deployment, l.deployment), known.pressing || l.pressing, known.suspects}
	}
	for _, name := range s.TaskQueues {
		add(name, incident.WorkflowQueue, lead{pressing: true})
		add(name, incident.ActivityQueue, lead{pressing: true})
	}
	if !s.AllQueues {
		return
	}
	served := s.servedQueues()
	var servedNames []string
	for _, q := range slices.SortedFunc(maps.Keys(served), temporal.CompareQueues) {
		if q.Type == incident.WorkflowQueue && len(servedNames) < maxSkipped {
			servedNames = append(servedNames, q.Name)
		}
	}
	routed, err := s.client.RoutedQueues(ctx, s.Grace, servedNames)
	s.failures.Add(err)
	for name, r := range routed {
		if r.Deployment != "" && !s.covered(r.Deployment) {
			continue
		}
		add(name, incident.WorkflowQueue, lead{deployment: r.Deployment, pressing: r.Unstarted})
		if r.Deployment != "" {
			add(name, incident.ActivityQueue, lead{deployment: r.Deployment})
		}
	}
	for q := range s.losing {
		add(q.Name, q.Type, lead{})
	}
	maps.DeleteFunc(s.leads, func(q incident.Queue, _ lead) bool { return served[q] })
}
