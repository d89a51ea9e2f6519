package lifeboat

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/ledger"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/revive"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/twds"
)

// Options connect a Fleet to the rest of the daemon.
type Options struct {
	Config         config.Config
	StateNamespace string
	Cluster        *kube.Cluster
	Registry       *targets.Registry
	TWDs           *twds.Cache
	Children       *revive.Children
	Templates      *revive.Keeper
	PodObjects     *PodObjectCache
	Reporter       Reporter
	Logger         *slog.Logger
	// Released reports whether `pinwatch release` was run for a namespace.
	Released func(ctx context.Context, namespace string) bool
}

// Reporter is the tracker.
type Reporter interface {
	// Record has written the stdout line if it returns nil.
	Record(context.Context, incident.Audit) error
	LogBlocked() bool
	Raise(context.Context, incident.Finding)
	IsOpen(incidentID string) bool
	SetLifeboat(ctx context.Context, id string, report incident.LifeboatReport)
	KeepLifeboats(incidentIDs map[string]bool)
	SetUnreadable(ctx context.Context, kind string, records []*ledger.UnreadableError)
}

// Key names a deployment's teardowns and lifeboats. It has no address, since a Temporal namespace can have several.
type Key struct{ K8sNamespace, Deployment string }

func keyOf(ref incident.DeploymentRef) Key { return Key{ref.K8sNamespace, ref.Deployment} }

// Fleet is what the lifeboats of one leadership term share. It finds the keys that have work, and runs none of it: a Group does.
type Fleet struct {
	o        Options
	records  *ledger.Table[Record]
	timing   config.Timing
	schedule cron.Schedule
	// turns lets one lifeboat at a time call each target, so that a teardown does not queue behind them all.
	turns *reconcile.Turns[incident.Target]
	// releases wakes a key as soon as Helm is done with a release that one of its lifeboats waits for.
	releases *reconcile.Runner[awaitedRelease]
	wake     func(Key)

	mu sync.Mutex
	// listed is set once the ledger has been read, and from the start while the lifeboat is off.
	listed bool
	// recorded holds what has been seen of the ledger's lifeboats, by key and ID.
	recorded   map[Key]map[string]sighting
	unreadable map[string]*ledger.UnreadableError
	// removed holds the versions that lost their Deployments and need a lifeboat, until their group takes them.
	removed map[Key][]Offer
	// incidents holds each lifeboat's incident, by its ID.
	incidents map[string]string
}

// sighting is a record as a listing or the watch showed it. It may be out of date, so a boat reads its own.
type sighting struct {
	incident.DeploymentRef
	buildID, incidentID string
	// changes counts how often it was seen to change, from 1.
	changes int
}

// NewFleet returns a fleet that does nothing until it is run, nor ever while the lifeboat is off.
func NewFleet(options Options) *Fleet {
	schedule, _ := config.ParseSchedule(options.Config.Detector.Schedule) // Checked when the configuration was loaded.
	f := &Fleet{
		o:          options,
		records:    Table(options.Cluster.Typed.CoreV1().ConfigMaps(options.StateNamespace)),
		timing:     options.Config.Timing(),
		schedule:   schedule,
		turns:      reconcile.NewTurns[incident.Target](2 * time.Second),
		listed:     !options.Config.Lifeboat.Enabled,
		recorded:   map[Key]map[string]sighting{},
		unreadable: map[string]*ledger.UnreadableError{},
		removed:    map[Key][]Offer{},
		incidents:  map[string]string{},
	}
	f.releases = reconcile.New(f.awaitRelease)
	return f
}

// Load reads the ledger's lifeboats, so that a teardown's first pass knows of them. If that fails, Run tries again.
func (f *Fleet) Load(ctx context.Context) { _ = f.load(ctx) }

func (f *Fleet) load(ctx context.Context) error {
	if f.isListed() {
		return nil
	}
	records, _, err := f.records.List(ctx)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range records {
		if f.noteRecord(r) {
			f.incidents[r.ID] = r.IncidentID
		}
	}
	f.listed = true
	return nil
}

// Run calls wake with each key whose lifeboats have something new to look at, until ctx ends.
func (f *Fleet) Run(ctx context.Context, wake func(Key)) {
	for failures := new(retry.Log); !f.isListed(); {
		err := f.load(ctx)
		failures.Warn(ctx, f.o.Logger, err, "could not read the lifeboats; retrying")
		if err != nil && !retry.Sleep(ctx, f.timing.Retry, nil) {
			return
		}
	}
	f.mu.Lock()
	f.forgetOthers()
	keys := slices.Collect(maps.Keys(f.recorded))
	f.mu.Unlock()
	if !f.o.Config.Lifeboat.Enabled {
		return
	}
	var ids []string
	for _, key := range keys {
		ids = slices.AppendSeq(ids, maps.Keys(f.recordedOf(key)))
		wake(key)
	}

	f.wake = wake
	removals := newRemovals(f, wake)
	f.o.Children.Notify(ctx, func(c *revive.Child) {
		if key := (Key{c.Namespace, c.Deployment}); len(f.recordedOf(key)) > 0 {
			wake(key)
		}
		removals.childChanged.Signal()
	})
	reconcile.All(ctx, removals.run, f.releases.Run, func(ctx context.Context) {
		f.records.Watch(ctx, f.o.Logger, func(c ledger.Change[Record]) { f.recordChanged(ctx, c, wake) }, ids...)
	})
}

func (f *Fleet) recordChanged(ctx context.Context, c ledger.Change[Record], wake func(Key)) {
	f.mu.Lock()
	delete(f.unreadable, c.ID)
	if c.Unreadable != nil && !c.Deleted {
		f.unreadable[c.ID] = c.Unreadable
	}
	unreadable := slices.Collect(maps.Values(f.unreadable))
	key, urgent := keyOf(c.Record.DeploymentRef), false
	if c.Deleted || c.Unreadable != nil {
		key, urgent = f.forgetRecord(c.ID)
	} else if f.noteRecord(c.Record) {
		// Most changes are the boat's own, and can wait for its next pass.
		_, hasBoat := f.incidents[c.ID]
		urgent = !hasBoat || c.Record.Order.Number != c.Record.Obeyed
	}
	f.mu.Unlock()
	if urgent {
		wake(key)
	}
	f.o.Reporter.SetUnreadable(ctx, recordKind, unreadable)
}

// Covers reports whether a deployment's versions get lifeboats. A TWD gets none for another Kubernetes namespace's deployment.
func (f *Fleet) Covers(ref incident.DeploymentRef) bool {
	return ref.Known() && f.o.Config.GetsLifeboats(ref.K8sNamespace) &&
		temporal.SafeName(ref.Deployment) && !incident.DeploymentName(ref.Deployment).ForeignTo(ref.K8sNamespace)
}

// TakesOver reports whether pinwatch does a TWD's teardown in the worker controller's place, as far as the TWD and the configuration show.
func (f *Fleet) TakesOver(t *kube.TWD) bool { return TakesOver(f.o.Config, t) }

// TakesOver is Fleet.TakesOver for a configuration.
func TakesOver(cfg config.Config, t *kube.TWD) bool {
	return cfg.GetsLifeboats(t.Namespace) && cfg.Lifeboat.Automatic && t.OpenToTakeover() && !incident.DeploymentName(t.Deployment()).ForeignTo(t.Namespace)
}

// Builds returns those of a deployment that have a kept pod template, and whether each was seen drained.
// They are not known until the templates have been read.
func (f *Fleet) Builds(ref incident.DeploymentRef) (drained map[string]bool, known bool) {
	all, known := f.o.Templates.All()
	drained = map[string]bool{}
	for _, kept := range all {
		if keyOf(kept.DeploymentRef) == keyOf(ref) && kept.Target == ref.Target {
			drained[kept.BuildID] = kept.Drained
		}
	}
	return drained, known
}

func (f *Fleet) isListed() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.listed
}

func (f *Fleet) recordedOf(key Key) map[string]sighting {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.recorded[key])
}

func (f *Fleet) addRemoved(offer Offer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := keyOf(offer.DeploymentRef)
	f.removed[key] = append(f.removed[key], offer)
}

func (f *Fleet) takeRemoved(key Key) []Offer {
	f.mu.Lock()
	defer f.mu.Unlock()
	offers := f.removed[key]
	delete(f.removed, key)
	return offers
}

// show passes a boat's state on to the tracker.
func (f *Fleet) show(ctx context.Context, id string, report incident.LifeboatReport) {
	f.mu.Lock()
	f.incidents[id] = report.IncidentID
	f.mu.Unlock()
	f.o.Reporter.SetLifeboat(ctx, id, report)
}

// closed has the tracker forget a boat.
func (f *Fleet) closed(id string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.incidents, id)
	if f.listed {
		f.forgetOthers()
	}
}

// The callers of the rest hold the lock.

// noteRecord reports whether the record is one for this daemon to run.
func (f *Fleet) noteRecord(r Record) bool {
	if !f.Covers(r.DeploymentRef) {
		return false
	}
	key := keyOf(r.DeploymentRef)
	if f.recorded[key] == nil {
		f.recorded[key] = map[string]sighting{}
	}
	f.recorded[key][r.ID] = sighting{DeploymentRef: r.DeploymentRef, buildID: r.BuildID, incidentID: r.IncidentID, changes: f.recorded[key][r.ID].changes + 1}
	return true
}

func (f *Fleet) forgetRecord(id string) (key Key, found bool) {
	for key, records := range f.recorded {
		if _, found := records[id]; !found {
			continue
		}
		delete(records, id)
		if len(records) == 0 {
			delete(f.recorded, key)
		}
		return key, true
	}
	return Key{}, false
}

func (f *Fleet) forgetOthers() {
	ids := map[string]bool{}
	for _, id := range f.incidents {
		ids[id] = true
	}
	f.o.Reporter.KeepLifeboats(ids)
}
