package detector

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// vacancyRetention is how long a queue is looked at after its versions have gone, unless it has a finding.
const vacancyRetention = 7 * 24 * time.Hour

// vacancy is a queue whose new work a deployment leaves to unversioned workers.
// The deployment is empty for a queue that was asked about by name.
type vacancy struct {
	deployment string
	queue      incident.Queue
}

// knownQueue is a queue that a deployment has or had.
type knownQueue struct {
	// since is when it was left to unversioned workers. It is zero while a version serves it.
	since time.Time
	// live says that a version which exists has it.
	live bool
}

// servedQueues returns those whose new work all goes to a version.
func (s *scan) servedQueues() map[incident.Queue]bool {
	served := map[incident.Queue]bool{}
	for name, d := range s.deployments {
		for _, q := range s.memory.catalogs[name].served(d) {
			served[q] = true
		}
	}
	return served
}

// updateQueues brings the known queues up to date. A deleted deployment's are
// known only from before, whoever deleted it.
func (s *scan) updateQueues() {
	known := map[vacancy]knownQueue{}
	for k, q := range s.memory.queues {
		known[k] = knownQueue{since: q.since}
	}
	for _, v := range s.vacated {
		k := vacancy{v.Deployment, v.Queue}
		known[k] = knownQueue{since: earliest(known[k].since, v.Since)}
	}
	served := s.servedQueues()
	for name, d := range s.deployments {
		for _, q := range slices.Concat(slices.Collect(maps.Values(s.memory.catalogs[name].queues))...) {
			k := vacancy{name, q}
			if known[k] = (knownQueue{cmp.Or(known[k].since, d.Changed()), true}); served[q] {
				known[k] = knownQueue{live: true}
			}
		}
	}
	for k, q := range known {
		expired := !q.live && (served[k.queue] || (!q.since.IsZero() && time.Since(q.since) > vacancyRetention))
		switch {
		case expired, k.queue.Type == incident.NexusQueue, !s.covered(k.deployment):
			delete(known, k)
		case !q.live && q.since.IsZero() && s.listed:
			known[k] = knownQueue{since: time.Now().UTC()}
		}
	}
	s.memory.queues = known
}

// vacancies returns one vacancy for each queue that is worth a call, and those among them that cannot wait their turn.
func (s *scan) vacancies() (all, urgent []vacancy) {
	chosen := map[incident.Queue]vacancy{}
	// Of the deployments that have had a queue, one that exists speaks for it, else the last.
	keys := slices.SortedFunc(maps.Keys(s.memory.queues), func(a, b vacancy) int {
		qa, qb := s.memory.queues[a], s.memory.queues[b]
		if qa.live != qb.live {
			return map[bool]int{true: 1, false: -1}[qa.live]
		}
		return cmp.Or(qa.since.Compare(qb.since), cmp.Compare(a.deployment, b.deployment))
	})
	for _, k := range keys {
		chosen[k.queue] = k
	}
	pressing := map[incident.Queue]bool{}
	for _, f := range s.unresolved {
		for _, q := range f.Queues {
			if _, known := chosen[q]; !known && f.Kind == incident.DeadRouting {
				chosen[q] = vacancy{f.Deployment, q}
			}
			pressing[q] = pressing[q] || f.Kind == incident.DeadRouting
		}
	}
	for q, l := range s.leads {
		k, known := chosen[q]
		chosen[q] = vacancy{k.deployment, q}
		pressing[q] = pressing[q] || l.pressing || !known
	}
	for q := range s.losing {
		pressing[q] = pressing[q] || s.overdue(s.memory.queues[chosen[q]].since)
	}
	for _, q := range slices.SortedFunc(maps.Keys(chosen), temporal.CompareQueues) {
		// The workers have the grace period to come, however old the work is.
		if k := chosen[q]; pressing[q] {
			urgent = append(urgent, k)
		} else if s.overdue(s.memory.queues[k].since) {
			all = append(all, k)
		}
	}
	return all, urgent
}

// reportQueues hands the known queues on, for the next leader, and the vacated ones that need no more looking at.
func (s *scan) reportQueues() {
	for _, v := range s.vacated {
		if q := s.memory.queues[vacancy{v.Deployment, v.Queue}]; q.since.IsZero() {
			s.result.Served = append(s.result.Served, v)
		}
	}
	for k, q := range s.memory.queues {
		s.result.Queues = append(s.result.Queues, incident.Vacated{Queue: k.queue, Deployment: k.deployment, Since: q.since})
	}
	slices.SortFunc(s.result.Queues, func(a, b incident.Vacated) int {
		return cmp.Or(cmp.Compare(a.Deployment, b.Deployment), temporal.CompareQueues(a.Queue, b.Queue))
	})
}
