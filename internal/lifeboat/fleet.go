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
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/revive"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/twds"
)

// offerTimeout is the longest that a teardown waits for one version's lifeboat.
const offerTimeout = 10 * time.Second

// Options connect a Fleet to the rest of the daemon.
type Options struct {
	Config         config.Config
	StateNamespace string
	Cluster        *kube.Cluster
	Registry       *targets.Registry
	TWDs           *twds.Cache
	Templates      *revive.Keeper
	Children       *revive.Children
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

// Fleet runs the lifeboats of one leadership term, each on its own goroutine.
type Fleet struct {
	o        Options
	records  *ledger.Table[Record]
	timing   config.Timing
	schedule cron.Schedule
	woken    retry.Wake
	running  sync.WaitGroup

	mu sync.Mutex
	// ctx is set while Run runs; boats that come earlier wait for it.
	ctx   context.Context
	boats map[string]*boat
	// listed is set once the ledger's records have become boats.
	listed     bool
	unreadable map[string]*ledger.UnreadableError
}

// NewFleet returns a fleet that does nothing until it is run, nor ever while the lifeboat is off.
func NewFleet(options Options) *Fleet {
	schedule, _ := config.ParseSchedule(options.Config.Detector.Schedule) // Checked when the configuration was loaded.
	return &Fleet{
		o: options, records: Table(options.Cluster.Typed.CoreV1().ConfigMaps(options.StateNamespace)),
		timing: options.Config.Timing(), schedule: schedule, woken: retry.NewWake(),
		boats: map[string]*boat{}, unreadable: map[string]*ledger.UnreadableError{},
	}
}

// Run resumes the ledger's lifeboats and starts new ones, until ctx ends.
func (f *Fleet) Run(ctx context.Context) {
	if !f.o.Config.Lifeboat.Enabled {
		f.o.Reporter.KeepLifeboats(nil)
		return
	}
	f.o.Children.Notify(ctx, f.childChanged)
	f.setContext(ctx)
	defer f.running.Wait()
	defer f.setContext(nil) //nolint:staticcheck // No context means that no boat may start.

	for failures := new(retry.Log); ctx.Err() == nil; retry.Sleep(ctx, f.timing.Retry, nil) {
		err := f.resume(ctx)
		if failures.Warn(ctx, f.o.Logger, err, "could not read the lifeboats; retrying"); err == nil {
			break
		}
	}
	f.running.Go(func() { f.records.Watch(ctx, f.o.Logger, func(c ledger.Change[Record]) { f.recordChanged(ctx, c) }) })
	for considered := map[string]bool{}; ctx.Err() == nil; retry.Sleep(ctx, f.timing.Retry, f.woken) {
		considered = f.considerRemoved(ctx, considered)
	}
}

func (f *Fleet) setContext(ctx context.Context) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx = ctx; ctx != nil {
		for _, b := range f.boats {
			f.start(b)
		}
	}
}

func (f *Fleet) resume(ctx context.Context) error {
	records, _, err := f.records.List(ctx)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for id, r := range records {
		if f.covers(r.Site) {
			b := f.boat(id, nil)
			b.mu.Lock()
			b.incidentID = r.IncidentID
			b.mu.Unlock()
		}
	}
	f.listed = true
	f.forgetOthers()
	return nil
}

// recordChanged has the boat read its record. What the watch shows of it may be out of date by now.
func (f *Fleet) recordChanged(ctx context.Context, c ledger.Change[Record]) {
	f.mu.Lock()
	if delete(f.unreadable, c.ID); c.Unreadable != nil && !c.Deleted {
		f.unreadable[c.ID] = c.Unreadable
	}
	unreadable := slices.Collect(maps.Values(f.unreadable))
	if b := f.boats[c.ID]; b != nil {
		b.mu.Lock()
		b.recordChanged = true
		b.mu.Unlock()
		// Most changes are the boat's own, and can wait for its next pass.
		if c.Deleted || c.Record.Order.Number != c.Record.Obeyed {
			b.nudge()
		}
	} else if !c.Deleted && c.Unreadable == nil && f.covers(c.Record.Site) {
		f.boat(c.ID, nil)
	}
	f.mu.Unlock()
	f.o.Reporter.SetUnreadable(ctx, recordKind, unreadable)
}

// Covers reports whether a site's versions get lifeboats. A TWD can name another namespace's deployment, but gets none for it.
func (f *Fleet) Covers(site incident.Site) bool { return f.o.Config.Lifeboat.Enabled && f.covers(site) }

func (f *Fleet) covers(site incident.Site) bool {
	return site.Known() && f.o.Config.GetsLifeboats(site.Tenant) &&
		temporal.SafeName(site.Deployment) && !incident.DeploymentName(site.Deployment).ForeignTo(site.Tenant)
}

// Offer hands a count to the version's lifeboat, which is made if it is wanted. It waits until
// that stands by or, on a hand-over, is launched, and reports whether the version must stay.
func (f *Fleet) Offer(ctx context.Context, offer Offer) (sheltered bool) {
	id := idOf(offer.Site, offer.BuildID)
	f.mu.Lock()
	if f.boats[id] == nil && f.listed && offer.Count == 0 && !offer.CountFailed {
		f.mu.Unlock()
		return false
	}
	offer.answered, offer.made = retry.NewWake(), time.Now()
	f.boat(id, func(b *boat) { b.offers = append(b.offers, &offer) }).nudge()
	f.mu.Unlock()
	retry.Sleep(ctx, offerTimeout, offer.answered)
	return f.Shelters(offer.Site, offer.BuildID)
}

// Shelters reports whether a version must stay for its lifeboat. It makes no call.
func (f *Fleet) Shelters(site incident.Site, build string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	b := f.boats[idOf(site, build)]
	if b == nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.sheltering
}

// Builds returns those of a site that have a kept pod template.
func (f *Fleet) Builds(site incident.Site) (builds []string) {
	all, _ := f.o.Templates.All()
	for _, kept := range all {
		if idOf(kept.Site, "") == idOf(site, "") && !slices.Contains(builds, kept.BuildID) {
			builds = append(builds, kept.BuildID)
		}
	}
	slices.Sort(builds)
	return builds
}

// Wake has the lifeboats of a deployment look at the cluster again now. It does not block.
func (f *Fleet) Wake(deployment string) {
	f.wake(func(v incident.Version) bool { return v.Deployment == deployment })
}

func (f *Fleet) childChanged(c *revive.Child) {
	f.wake(func(v incident.Version) bool { return v == c.Version })
	f.woken.Signal()
}

func (f *Fleet) wake(matches func(incident.Version) bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, b := range f.boats {
		b.mu.Lock()
		v := b.version
		b.mu.Unlock()
		if v == (incident.Version{}) || matches(v) {
			b.nudge()
		}
	}
}

// considerRemoved starts a boat for each version whose Deployments are gone though its TWD lives. It returns those versions, so that each is considered once.
func (f *Fleet) considerRemoved(ctx context.Context, considered map[string]bool) map[string]bool {
	removed := map[string]bool{}
	all, _ := f.o.Templates.All()
	for _, kept := range all {
		owner := f.bereftOwner(kept)
		if owner == nil {
			continue
		}
		id := idOf(kept.Site, kept.BuildID)
		if removed[id] = true; considered[id] || f.o.Released(ctx, kept.Tenant) {
			continue
		}
		f.mu.Lock()
		if f.boats[id] == nil {
			f.boat(id, func(b *boat) { b.rec = f.newRecord(kept.Site, kept.BuildID, owner.Object()) })
		}
		f.mu.Unlock()
	}
	return removed
}

// bereftOwner returns the template's own TWD, if that lives and has no Deployment of the version any more.
func (f *Fleet) bereftOwner(kept revive.Kept) *kube.TWD {
	children, known := f.o.Children.OfBuild(kept.Tenant, kept.BuildID)
	if !known || !f.covers(kept.Site) || slices.ContainsFunc(children, func(c *revive.Child) bool { return c.Deployment == kept.Deployment || c.Owner.UID == kept.Owner }) {
		return nil
	}
	for _, t := range f.o.TWDs.Named(kept.Deployment) {
		if string(t.UID) == kept.Owner && !t.Terminating() && !t.NoLifeboat() && !t.Migrating() && f.o.Registry.SiteOf(kept.Owner).Target == kept.Target {
			return t
		}
	}
	return nil
}

func (f *Fleet) newRecord(site incident.Site, build string, object incident.Object) Record {
	r := Record{ID: idOf(site, build), Site: site, BuildID: build, Object: object, Progress: Progress{Manual: !f.o.Config.Lifeboat.Automatic}}
	namespaceID := f.o.Registry.Client(site.Route).KnownNamespaceID()
	if namespaceID == "" {
		namespaceID = site.String() // The first count that succeeds corrects it.
	}
	r.IncidentID = incident.ID(incident.AtRisk, namespaceID, r.Version())
	return r
}

// show passes a boat's state on to the tracker.
func (f *Fleet) show(ctx context.Context, b *boat, report incident.LifeboatReport) {
	b.mu.Lock()
	b.incidentID = report.IncidentID
	b.mu.Unlock()
	f.o.Reporter.SetLifeboat(ctx, b.id, report)
}

// The callers of the rest hold the lock.

// boat returns the one with an ID, and starts it if there is none. Any prepare runs with the mailbox locked, and before that start.
func (f *Fleet) boat(id string, prepare func(*boat)) *boat {
	b, exists := f.boats[id]
	if !exists {
		b = &boat{fleet: f, mailbox: mailbox{id: id, woken: retry.NewWake()}}
		f.boats[id] = b
	}
	if prepare != nil {
		b.mu.Lock()
		prepare(b)
		b.mu.Unlock()
	}
	if !exists && f.ctx != nil {
		f.start(b)
	}
	return b
}

func (f *Fleet) start(b *boat) {
	ctx := f.ctx
	f.running.Go(func() {
		for !b.pass(ctx) {
			if !retry.Sleep(ctx, b.pause(), b.woken) {
				return
			}
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.boats, b.id)
		f.forgetOthers()
		if late, _ := b.collect(); len(late) > 0 {
			f.boat(b.id, func(successor *boat) { successor.offers = late })
		}
	})
}

func (f *Fleet) forgetOthers() {
	ids := map[string]bool{}
	for _, b := range f.boats {
		b.mu.Lock()
		ids[b.incidentID] = true
		b.mu.Unlock()
	}
	if f.listed {
		f.o.Reporter.KeepLifeboats(ids)
	}
}
