package targets

import (
	"errors"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
)

const recordKind = "target"

// These bounds keep a record far below a ConfigMap's 1 MiB. The oldest go first.
const (
	maxEndpoints = 100
	maxRenamed   = 1000
	maxVacated   = 1000
	// maxQueueBytes bounds the queues that scans have seen.
	maxQueueBytes = 256 << 10
)

// record is a discovered target, as the ledger remembers it.
type record struct {
	incident.Target
	// Endpoints are those of its TWDs, or of the last ones that it had.
	Endpoints []incident.Endpoint `json:"routes"`
	// Renamed lists the deployments whose names do not start with their TWD's namespace.
	Renamed []string           `json:"renamed_deployments,omitempty"`
	Vacated []incident.Vacated `json:"vacated_queues,omitempty"`
	// Queues are those that scans have seen the deployments have, so that a deletion while nobody leads hides none.
	Queues []incident.Vacated `json:"queues,omitempty"`
	// UnusedSince is when the target last had a TWD or a stranded run; zero while it has.
	UnusedSince time.Time `json:"unused_since,omitzero"`
}

// Validate is called by the ledger.
func (r *record) Validate() error {
	if r.Address == "" || r.Namespace == "" {
		return errors.New("it names no target")
	}
	return nil
}

func (r *record) id() string { return incident.Hash(r.Address, r.Namespace) }

func (r *record) clone() record {
	c := *r
	c.Endpoints, c.Renamed, c.Vacated = slices.Clone(r.Endpoints), slices.Clone(r.Renamed), slices.Clone(r.Vacated)
	return c
}

func (r *record) add(ref incident.DeploymentRef) {
	r.Endpoints = appendNew(r.Endpoints, ref.Endpoint, maxEndpoints)
	if !ownName(ref) {
		r.Renamed = appendNew(r.Renamed, ref.Deployment, maxRenamed)
	}
	r.UnusedSince = time.Time{}
}

// vacate notes a queue once, under the deployment that left it last.
func (r *record) vacate(v incident.Vacated) {
	r.Vacated = slices.DeleteFunc(r.Vacated, func(old incident.Vacated) bool { return old.Queue == v.Queue })
	r.Vacated = appendNew(r.Vacated, v, maxVacated)
}

// setQueues keeps as many as fit, those that no version serves first.
func (r *record) setQueues(queues []incident.Vacated) {
	const overhead = 90
	queues = slices.Clone(queues)
	slices.SortStableFunc(queues, func(a, b incident.Vacated) int { return b.Since.Compare(a.Since) })
	size := 0
	r.Queues = nil
	for _, q := range queues {
		if size += len(q.Name) + len(q.Deployment) + overhead; size <= maxQueueBytes {
			r.Queues = append(r.Queues, q)
		}
	}
}

// merge adds what the ledger holds to what this process has seen.
func (r *record) merge(stored record) {
	for _, endpoint := range stored.Endpoints {
		r.Endpoints = appendNew(r.Endpoints, endpoint, maxEndpoints)
	}
	renamed := r.Renamed
	r.Renamed = slices.Clone(stored.Renamed)
	for _, name := range renamed {
		r.Renamed = appendNew(r.Renamed, name, maxRenamed)
	}
	r.Queues = stored.Queues
	own := r.Vacated
	r.Vacated = slices.Clone(stored.Vacated)
	for _, v := range own {
		r.vacate(v)
	}
}

// addedTo returns a copy whose endpoints only add to the stored ones, so that a
// restart which has seen just some of the TWDs has nothing to write.
func (r *record) addedTo(stored record) record {
	c := r.clone()
	c.Endpoints = slices.Clone(stored.Endpoints)
	for _, endpoint := range r.Endpoints {
		if len(c.Endpoints) < maxEndpoints {
			c.Endpoints = appendNew(c.Endpoints, endpoint, maxEndpoints)
		}
	}
	return c
}

// age brings the record up to date, and reports whether to keep it. live holds
// the endpoints of the target's TWDs, and needed says that runs are stranded there.
func (r *record) age(now time.Time, live []incident.Endpoint, needed bool) bool {
	r.Vacated = slices.DeleteFunc(r.Vacated, func(v incident.Vacated) bool { return now.Sub(v.Since) > Retention })
	if len(live) > 0 {
		slices.SortFunc(live, compareEndpoints)
		live = slices.Compact(live)
		r.Endpoints = live[:min(len(live), maxEndpoints)]
	}
	switch {
	case len(live) > 0 || needed:
		r.UnusedSince = time.Time{}
	case r.UnusedSince.IsZero():
		r.UnusedSince = now
	}
	return r.UnusedSince.IsZero() || now.Sub(r.UnusedSince) <= Retention
}

func appendNew[T comparable](list []T, item T, limit int) []T {
	if slices.Contains(list, item) {
		return list
	}
	list = append(list, item)
	return list[max(0, len(list)-limit):]
}
