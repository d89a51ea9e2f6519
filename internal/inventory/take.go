package inventory

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/verdict"
)

const (
	parallelism = 8
	// maxDoubted bounds the deployments that are compared with their listing. A stale index shows in any.
	maxDoubted = 5
)

// Options say what the command shows.
type Options struct {
	// Deployment narrows the inventory to one, and adds what holds each of its versions.
	Deployment string
	// Sample is how many of a version's oldest runs, and of its newest, are then described.
	Sample int
}

// Take returns every version of the client's namespace, with its workers, and the overrides that rescues have left.
func Take(ctx context.Context, client *temporal.Client, options Options) Inventory {
	t := newTaking(client, client.Target())
	t.Options, t.full = options, true
	t.result.NamespaceID, _ = client.NamespaceID(ctx) // The calls that follow fail too.
	t.run(ctx)
	t.findOverrides(ctx)
	return t.finish()
}

// retake is Take for the metrics, which need no version that has no pinned runs.
// What the earlier inventory found is looked for first, which saves most calls.
func retake(ctx context.Context, client *temporal.Client, earlier Inventory, covers func(deployment string) bool) Inventory {
	t := newTaking(client, earlier.Target)
	t.covers, t.result.NamespaceID = covers, earlier.NamespaceID
	for _, v := range earlier.Versions {
		t.oldest[v.Version] = v.OldestStartTime
	}
	t.run(ctx)
	t.result.Versions = slices.DeleteFunc(t.result.Versions, func(v Version) bool { return !v.Held() })
	return t.finish().after(earlier)
}

// taking is one pass over one namespace.
type taking struct {
	Options
	full     bool
	client   *temporal.Client
	observer *verdict.Observer
	// covers may be nil, for all deployments.
	covers func(deployment string) bool
	// oldest has an entry for each version that has or lately had pinned runs: when the oldest started, if that is known.
	oldest map[incident.Version]time.Time
	// allFound says that no other version has any.
	allFound bool

	failures temporal.Failures

	mu      sync.Mutex
	result  Inventory
	doubted []string
	// suspects are the runs to look at for an override, and forebears those that may have handed one down.
	suspects  []incident.Run
	forebears []temporal.Sampled
}

func newTaking(client *temporal.Client, target incident.Target) *taking {
	return &taking{client: client, observer: verdict.NewObserver(client), oldest: map[incident.Version]time.Time{}, result: Inventory{Target: target}}
}

func (t *taking) run(ctx context.Context) {
	listed, pinned := t.discover(ctx)
	builds := map[string][]string{}
	for name := range listed {
		builds[name] = nil
	}
	for _, v := range pinned {
		if _, known := t.oldest[v]; !known {
			t.oldest[v] = time.Time{}
		}
	}
	for v := range t.oldest {
		builds[v.Deployment] = append(builds[v.Deployment], v.BuildID)
	}
	maps.DeleteFunc(builds, func(name string, _ []string) bool {
		return !temporal.SafeName(name) || (t.covers != nil && !t.covers(name))
	})

	var versions []incident.Version
	temporal.Each(&t.failures, slices.Collect(maps.Keys(builds)), parallelism, func(name string) error {
		d, err := t.client.DescribeDeployment(ctx, name)
		t.mu.Lock()
		defer t.mu.Unlock()
		ids := builds[name]
		if d != nil {
			t.result.Deployments = append(t.result.Deployments, Deployment{t.result.Target, name, len(d.BuildIDs), len(d.BuildIDs) - len(d.Drained)})
			// These may be near the limit on queues, with or without pinned runs.
			ids = slices.Concat(ids, slices.DeleteFunc([]string{d.Current, d.RampingBuildID, d.Latest}, func(id string) bool { return id == "" }))
		}
		if d != nil && t.full {
			ids = slices.Concat(ids, d.BuildIDs)
		}
		for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
			versions = append(versions, incident.Version{Deployment: name, BuildID: id})
		}
		if err != nil {
			return fmt.Errorf("deployment %s: %w", name, err)
		}
		if t.Deployment == "" && len(t.doubted) < maxDoubted && !d.ListedAs(listed[name]) {
			t.doubted = append(t.doubted, name)
		}
		return nil
	})
	temporal.Each(&t.failures, versions, parallelism, func(v incident.Version) error {
		if err := t.takeVersion(ctx, v); err != nil {
			return fmt.Errorf("version %s: %w", v, err)
		}
		return nil
	})
	if t.allFound {
		err := t.client.AwaitIndex(ctx, t.doubted...)
		t.failures.Add(err)
		t.allFound = err == nil
	}
	for i, v := range t.result.Versions {
		if !v.Held() && !t.allFound { // What could not be searched to the end proves no zero.
			t.result.Versions[i].Pinned = nil
		}
	}
}

// discover returns the deployments, and the versions that have pinned runs and are not in t.oldest yet.
func (t *taking) discover(ctx context.Context) (listed map[string]*temporal.Deployment, pinned []incident.Version) {
	listed = map[string]*temporal.Deployment{}
	var err error
	if t.Deployment != "" {
		listed[t.Deployment] = nil
		t.failures.Add(t.client.AwaitIndex(ctx, t.Deployment))
		var builds []string
		builds, err = t.client.OtherPinnedBuilds(ctx, t.Deployment, nil)
		for _, id := range builds {
			pinned = append(pinned, incident.Version{Deployment: t.Deployment, BuildID: id})
		}
	} else {
		deployments, listErr := t.client.AllDeployments(ctx)
		t.failures.Add(listErr)
		for _, d := range deployments {
			listed[d.Name] = d
		}
		t.result.AllDeployments = len(listed)
		pinned, err = t.client.PinnedVersions(ctx, slices.Collect(maps.Keys(t.oldest)))
	}
	t.failures.Add(err)
	t.allFound = t.failures.None()
	return listed, pinned
}

// takeVersion adds the version's row, with as much as could be learnt.
func (t *taking) takeVersion(ctx context.Context, v incident.Version) error {
	row := Version{Target: t.result.Target, Version: v, Status: Unknown}
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if row.Status != Deleted || row.Pinned == nil || row.Held() { // A deployment's summaries can outlast a version.
			t.result.Versions = append(t.result.Versions, row)
		}
	}()
	// Counted first, so that a version which was made meanwhile is not taken for a deleted one.
	census, countErr := t.count(ctx, &row)
	info, err := t.observer.Version(ctx, v)
	if err != nil {
		return err
	}
	row.describe(info)
	if info != nil && (!info.Drained || row.Held()) {
		t.mu.Lock()
		t.result.QueueCounts = append(t.result.QueueCounts, QueueCount{v, len(info.QueueNames())})
		t.mu.Unlock()
	}
	if !t.full {
		return countErr
	}
	if row.Workers, err = t.workersOf(ctx, v, info, census.Oldest); countErr != nil {
		return countErr
	} else if err != nil || !row.Held() {
		return err
	}
	if err = t.suspect(ctx, row, census); err == nil && t.Deployment != "" {
		row.HeldBy, err = t.holdersOf(ctx, row, census)
	}
	return err
}

func (t *taking) count(ctx context.Context, row *Version) (census temporal.Census, err error) {
	switch oldest, pinned := t.oldest[row.Version]; {
	case !pinned:
	case oldest.IsZero():
		census, err = t.client.TakeCensus(ctx, row.Version, max(t.Sample, 1))
	default:
		census, err = t.client.RetakeCensus(ctx, row.Version, oldest)
	}
	if census.Count > 0 || err == nil {
		row.Pinned, row.UpperBound = new(census.Count), census.UpperBound
	}
	if row.Held() && len(census.Oldest) > 0 && err == nil {
		row.oldest = census.Oldest[0].Run
		row.OldestStartTime = row.oldest.StartTime
	}
	return census, err
}

func (v *Version) describe(info *temporal.VersionInfo) {
	if info == nil {
		v.Status = Deleted
		return
	}
	switch v.Created = info.Created; {
	case info.Current:
		v.Status = Current
	case info.Ramping:
		v.Status = Ramping
	case info.Draining:
		v.Status, v.DrainingSince = Draining, info.Deactivated
	case info.Drained:
		v.Status, v.DrainingSince = Drained, info.Deactivated
	default:
		v.Status = Inactive
	}
}

// workersOf costs up to two calls for each queue, which a deployment's versions mostly share.
func (t *taking) workersOf(ctx context.Context, v incident.Version, info *temporal.VersionInfo, runs []temporal.Sampled) (Workers, error) {
	var queues []incident.Queue
	if info != nil {
		queues = info.Queues
	} else if len(runs) > 0 { // Through Server 1.30, returning workers can serve a deleted version without creating it again.
		queues = []incident.Queue{{Name: runs[0].TaskQueue, Type: incident.WorkflowQueue}}
	}
	var polled, full, serverless, idle int
	for _, q := range queues {
		workers, err := t.observer.Workers(ctx, q, v)
		switch {
		case err != nil:
			return "", err
		case workers.Polling > 0:
			polled++
		case workers.Full:
			full++
		case info.Serverless(q.Type):
			serverless++
		default:
			idle++
		}
	}
	switch {
	case polled+full+serverless == 0:
		return None, nil
	case idle > 0:
		return Partial, nil
	case full > 0:
		return Busy, nil
	case serverless > 0:
		return Serverless, nil
	}
	return Polling, nil
}

func (t *taking) finish() Inventory {
	t.result.sort()
	t.result.Err = t.failures.Err()
	return t.result
}
