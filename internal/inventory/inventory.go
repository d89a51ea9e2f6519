// Package inventory lists every version of a namespace with the runs that hold it
// open. `pinwatch versions` and the daemon's metrics share it. It only reads.
package inventory

import (
	"cmp"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Status is a version's place in its deployment.
type Status string

// The statuses. All but the last two are Temporal's own.
const (
	Current  Status = "current"
	Ramping  Status = "ramping"
	Draining Status = "draining"
	Drained  Status = "drained"
	Inactive Status = "inactive"
	// Deleted is a version that does not exist, and has open pinned runs.
	Deleted Status = "deleted"
	// Unknown is a version that could not be described.
	Unknown Status = "unknown"
)

// Workers says whether a version has live workers.
type Workers string

// What a version's polls and heartbeats show.
const (
	Polling Workers = "polling"
	// Partial means that only some of its queues are polled.
	Partial Workers = "partial"
	// Busy means that the workers of a queue are alive, and have no free slot.
	Busy Workers = "busy"
	None Workers = "none"
	// Serverless workers are started by Temporal, and poll only while there is work.
	Serverless Workers = "serverless"
)

// Version is one row of the inventory. Its JSON is printed.
type Version struct {
	incident.Target
	incident.Version
	Status  Status    `json:"status"`
	Created time.Time `json:"created_at,omitzero"`
	// DrainingSince is when a draining or drained version stopped getting new work.
	DrainingSince time.Time `json:"draining_since,omitzero"`
	// Pinned is nil if the runs could not be counted.
	Pinned          *int64    `json:"pinned"`
	UpperBound      bool      `json:"upper_bound,omitempty"`
	OldestStartTime time.Time `json:"oldest_start_time,omitzero"`

	oldest incident.Run

	// The rest is for the command, and is left out where it is not known.
	Workers      Workers  `json:"workers,omitempty"`
	KeptTemplate *bool    `json:"kept_template,omitempty"`
	HeldBy       *Holders `json:"held_by,omitempty"`
}

// Held reports whether the version is known to have open pinned runs.
func (v Version) Held() bool { return v.Pinned != nil && *v.Pinned > 0 }

// Deployment is a Worker Deployment that exists.
type Deployment struct {
	incident.Target
	Name string `json:"deployment"`
	// Versions is what the server holds against its limit.
	Versions int `json:"versions"`
	// Undrained is what the worker controller holds against its own, but for versions that it has yet to scale down.
	Undrained int `json:"undrained_versions"`
}

// QueueCount is how many task queues a version has.
type QueueCount struct {
	incident.Version
	Queues int
}

// Inventory is one namespace at one time.
type Inventory struct {
	Target      incident.Target
	NamespaceID string
	Deployments []Deployment
	// AllDeployments counts the namespace's, also those that are not covered. It is 0 in an inventory of one.
	AllDeployments int
	// QueueCounts has the versions that have or may get work.
	QueueCounts []QueueCount
	// Versions are in order of deployment, and then newest first.
	Versions  []Version
	Overrides []incident.LeftOverride
	// OverridesSampled says that some runs were not looked at for an override.
	OverridesSampled bool
	// Err is nil exactly when the inventory is complete.
	Err error
}

func (i *Inventory) sort() {
	slices.SortFunc(i.Deployments, func(a, b Deployment) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(i.QueueCounts, func(a, b QueueCount) int { return cmp.Compare(a.String(), b.String()) })
	slices.SortFunc(i.Versions, func(a, b Version) int {
		return cmp.Or(cmp.Compare(a.Deployment, b.Deployment), b.Created.Compare(a.Created), cmp.Compare(a.BuildID, b.BuildID))
	})
}

// after returns what is known once i has followed an earlier inventory. One that is
// incomplete may have seen too little, so it drops nothing and lowers nothing.
func (i Inventory) after(earlier Inventory) Inventory {
	if i.Err == nil {
		return i
	}
	i.AllDeployments = max(i.AllDeployments, earlier.AllDeployments)
	i.QueueCounts = merge(earlier.QueueCounts, i.QueueCounts, func(q QueueCount) incident.Version { return q.Version },
		func(old, fresh QueueCount) bool { return fresh.Queues > old.Queues })
	i.Deployments = merge(earlier.Deployments, i.Deployments, func(d Deployment) string { return d.Name },
		func(old, fresh Deployment) bool { return fresh.Versions > old.Versions })
	i.Versions = merge(earlier.Versions, i.Versions, func(v Version) incident.Version { return v.Version },
		func(old, fresh Version) bool {
			return fresh.Held() && (!old.Held() || *fresh.Pinned >= *old.Pinned && fresh.Status != Unknown && !fresh.OldestStartTime.IsZero())
		})
	i.sort()
	return i
}

func merge[T any, K comparable](earlier, later []T, key func(T) K, replaces func(old, fresh T) bool) []T {
	merged, index := slices.Clone(earlier), map[K]int{}
	for n, item := range earlier {
		index[key(item)] = n
	}
	for _, item := range later {
		if n, known := index[key(item)]; !known {
			merged = append(merged, item)
		} else if replaces(merged[n], item) {
			merged[n] = item
		}
	}
	return merged
}
