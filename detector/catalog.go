package detector

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// registeringTime is how long after its creation a version may still gain queues unnoticed.
const registeringTime = 10 * time.Minute

// catalog is the queues of one deployment's versions. It spares the daemon
// describing every old version in every scan.
type catalog struct {
	// listing is what the deployment was listed with when its versions were read.
	listing [3]string
	queues  map[string][]incident.Queue // By build ID.
}

// updateCatalogs reads the versions of each deployment that is new or has had a rollout.
func (s *scan) updateCatalogs(ctx context.Context) {
	previous := s.memory.catalogs
	s.memory.catalogs = make(map[string]catalog, len(s.deployments))
	temporal.Each(&s.failures, slices.Collect(maps.Values(s.deployments)), parallelism, func(d *temporal.Deployment) error {
		c, err := s.catalogOf(ctx, d, previous[d.Name])
		if err != nil {
			c = previous[d.Name]
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.memory.catalogs[d.Name] = c
		return err
	})
}

func (s *scan) catalogOf(ctx context.Context, d *temporal.Deployment, old catalog) (catalog, error) {
	c := catalog{listing: [3]string{d.Latest, d.Current, d.RampingBuildID}, queues: map[string][]incident.Queue{}}
	builds := slices.Collect(maps.Keys(old.queues))
	if old.queues == nil || old.listing != c.listing {
		described, err := s.observer.Deployment(ctx, d.Name)
		if described == nil {
			return c, err
		}
		if builds = described.BuildIDs; !described.ListedAs(d) {
			s.correctListing(described)
		}
	}
	for _, build := range builds {
		v := incident.Version{Deployment: d.Name, BuildID: build}
		registering := build == d.Latest && build != d.Current && time.Since(d.LatestCreated) < registeringTime
		if c.queues[build] = old.queues[build]; c.queues[build] != nil && old.listing == c.listing && !registering && !s.observer.Described(v) {
			continue
		}
		info, err := s.observer.Version(ctx, v)
		if err != nil {
			return c, about(v, err)
		}
		if c.queues[build] = []incident.Queue{}; info != nil {
			c.queues[build] = append(c.queues[build], info.Queues...)
		}
	}
	return c, nil
}

// served returns the queues on which all new work goes to a version. A ramp to unversioned workers leaves none.
func (c catalog) served(d *temporal.Deployment) []incident.Queue {
	if d.Ramping && d.RampingBuildID == "" {
		return nil
	}
	return c.queues[d.Current]
}
