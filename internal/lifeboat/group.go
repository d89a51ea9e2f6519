package lifeboat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/targets"
)

var (
	errUnlisted = errors.New("the ledger's lifeboats have not been read yet")
	errUnplaced = errors.New("a lifeboat of the same build uses another address, which may lead to the same Temporal namespace")
	errUnsynced = errors.New("the cluster has not been read yet")
)

// Offer is what has been found out about a version that is losing its workers.
type Offer struct {
	incident.DeploymentRef
	BuildID    string
	Object     incident.Object
	IncidentID string
	// Count is the version's open pinned runs, if Counted is set. If neither that nor CountFailed is, no count has been tried.
	Count                int64
	Counted, CountFailed bool
	// ReinstallUntil is set for the last current version of a deletion that is taken over. It gets a lifeboat even with no runs.
	ReinstallUntil time.Time
	// HandOver says that pinwatch is about to release the TWD, and with it the old workers.
	HandOver bool
	// KeepVersion says that Temporal is to be left as it is.
	KeepVersion bool
	// twdLives says that there is no teardown, so that the lifeboat's own count must open the incident.
	// ownerDeleted says that the version was an earlier TWD's, whose teardown left it to the one that lives.
	twdLives, ownerDeleted bool
}

func (o Offer) wantsLifeboat() bool { return o.Count > 0 || o.CountFailed }

// Group is the lifeboats of one key. Its methods run in that key's passes, one at a time.
type Group struct {
	fleet *Fleet
	key   Key
	// Replanned is signalled when a teardown's call may have brought NextTending forward.
	Replanned retry.Wake

	// mu lets the lifeboats be tended while the key's teardown waits for Temporal.
	mu    sync.Mutex
	boats []*boat
	// listed says that boats has all that the ledger has.
	listed bool
	// undecided holds the offers, by ID, of versions that may have a lifeboat which cannot be found yet.
	undecided map[string]Offer
	// leftToController holds the UIDs of the TWDs whose deletion is not taken over after all.
	leftToController map[string]bool
}

// NewGroup returns a group that finds its lifeboats when it is first tended.
func (f *Fleet) NewGroup(key Key) *Group {
	return &Group{fleet: f, key: key, Replanned: retry.NewWake(), undecided: map[string]Offer{}, leftToController: map[string]bool{}}
}

// MakeDue is for a change in the cluster or the ledger, which every lifeboat has to look at.
func (g *Group) MakeDue() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, b := range g.boats {
		b.nextPass = time.Now()
	}
}

// Tend has each lifeboat that is due do all that it can without Temporal.
func (g *Group) Tend(ctx context.Context) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.addRecordedBoats()
	for _, offer := range slices.AppendSeq(g.fleet.takeRemoved(g.key), maps.Values(g.undecided)) {
		g.offer(ctx, offer)
	}
	for _, b := range slices.Clone(g.boats) {
		if ctx.Err() == nil && !time.Now().Before(b.nextPass) {
			g.pass(ctx, b, nil, later)
		}
	}
}

// Offer gives a count to the version's lifeboat, which is made if the version has or may have runs. It returns
// once that has done all that it can without Temporal. Keeps then says what has come of it.
func (g *Group) Offer(ctx context.Context, offer Offer) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.offer(ctx, offer)
	g.Replanned.Signal()
}

func (g *Group) offer(ctx context.Context, offer Offer) {
	id := idOf(offer.DeploymentRef, offer.BuildID)
	delete(g.undecided, id)
	switch b, doubt := g.find(offer.DeploymentRef, offer.BuildID); {
	case b != nil && offer.twdLives: // The lifeboat counts for itself.
		b.runs.due = time.Time{}
	case b != nil:
		g.pass(ctx, b, &offer, later)
	case !offer.wantsLifeboat() && offer.ReinstallUntil.IsZero():
	case doubt != nil:
		g.undecided[id] = offer
	default:
		g.pass(ctx, g.add(g.newRecord(offer)), &offer, later)
	}
}

// Keeps reports whether a version must stay for its lifeboat. An error says why that is not decided yet. It makes no call.
func (g *Group) Keeps(ref incident.DeploymentRef, build string) (bool, error) {
	if !g.fleet.Covers(ref) {
		return false, nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	b, err := g.find(ref, build)
	if b == nil {
		return false, err
	}
	answer := b.facts().keepsVersion()
	if answer == notYet || !b.loaded {
		return false, fmt.Errorf("its lifeboat is not ready: %w", cmp.Or(b.problem, errUnsynced))
	}
	return answer == yes, nil
}

// IsSpare reports that a version's lifeboat is there only in case of a reinstall.
func (g *Group) IsSpare(ref incident.DeploymentRef, build string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	b, _ := g.find(ref, build)
	return b != nil && b.rec.Spare
}

// Restored returns a build whose lifeboat has been current for a reinstall, or "".
func (g *Group) Restored(target incident.Target) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, b := range g.boats {
		if b.rec.Restored && b.rec.Target == target {
			return b.rec.BuildID
		}
	}
	return ""
}

// LeaveToController says that a TWD's deletion is not taken over, so that no lifeboat may poll until it has ended.
func (g *Group) LeaveToController(uid string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.leftToController[uid] {
		g.leftToController[uid] = true
		for _, b := range g.boats {
			b.nextPass = time.Now()
		}
		g.Replanned.Signal()
	}
}

// HasUnrecorded reports that a lifeboat is wanted of which a restart would know nothing.
func (g *Group) HasUnrecorded() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.undecided) > 0 || slices.ContainsFunc(g.boats, func(b *boat) bool { return b.wanted && !b.entry.Exists() })
}

// AskTemporal gives a whole pass to the lifeboat that has waited longest to call Temporal. Those calls run
// under callCtx. The wait for a turn at the target ends when other work of the key is due, such as at othersDue.
func (g *Group) AskTemporal(ctx, callCtx context.Context, othersDue time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var first *boat
	for _, b := range g.boats {
		othersDue = reconcile.Earliest(othersDue, b.nextPass)
		if !b.waitingSince.IsZero() && (first == nil || b.waitingSince.Before(first.waitingSince)) {
			first = b
		}
	}
	if first == nil || callCtx.Err() != nil {
		return
	}
	g.pass(ctx, first, nil, func(s step) error {
		waitCtx, cancel := context.WithDeadline(callCtx, othersDue)
		defer cancel()
		endTurn, err := g.fleet.turns.Take(waitCtx, first.rec.Target)
		if err != nil {
			return errLater
		}
		defer endTurn()
		if err := first.askTemporal(ctx, callCtx, s); callCtx.Err() == nil {
			return err
		}
		return errLater
	})
}

// NextPass returns when a lifeboat next has something to do, or the zero time if there is none.
func (g *Group) NextPass() time.Time {
	next := g.NextTending()
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, b := range g.boats {
		next = reconcile.Earliest(next, b.waitingSince)
	}
	return next
}

// NextTending is NextPass for what needs no call to Temporal.
func (g *Group) NextTending() (next time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.undecided) > 0 {
		next = time.Now().Add(g.fleet.timing.Retry)
	}
	for _, b := range g.boats {
		next = reconcile.Earliest(next, b.nextPass)
	}
	return next
}

// IsEmpty reports that there is no lifeboat, and that none is wanted.
func (g *Group) IsEmpty() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.boats) == 0 && len(g.undecided) == 0
}

func (g *Group) pass(ctx context.Context, b *boat, offer *Offer, askTemporal func(step) error) {
	if closed := b.pass(ctx, offer, askTemporal); closed {
		g.boats = slices.DeleteFunc(g.boats, func(other *boat) bool { return other == b })
		g.fleet.closed(b.id)
	}
}

func (g *Group) addRecordedBoats() {
	g.listed = g.fleet.isListed()
	for id, seen := range g.fleet.recordedOf(g.key) {
		if !slices.ContainsFunc(g.boats, func(b *boat) bool { return b.id == id }) {
			g.add(Record{ID: id, DeploymentRef: seen.DeploymentRef, BuildID: seen.buildID, IncidentID: seen.incidentID})
		}
	}
}

func (g *Group) add(r Record) *boat {
	b := &boat{fleet: g.fleet, group: g, id: r.ID, rec: r, nextPass: time.Now(), accounts: map[string]*accountWait{}}
	b.entry = g.fleet.records.Own(r.ID, func(own *Record, stored Record) { own.Order = stored.Order })
	g.boats = append(g.boats, b)
	return b
}

// find returns a version's lifeboat, under whichever address of its Temporal namespace that was made.
// If there is none, an error says why there may be one all the same.
func (g *Group) find(ref incident.DeploymentRef, build string) (found *boat, doubt error) {
	if !g.listed {
		doubt = errUnlisted
	}
	namespace := g.fleet.o.Registry.Namespace(ref.Target)
	for _, b := range g.boats {
		switch place := targets.Compare(namespace, b.temporalNamespace()); {
		case b.rec.BuildID != build:
		case b.rec.Target == ref.Target:
			return b, nil
		case place == targets.Here:
			found = b
		case place == targets.Unplaced:
			doubt = errUnplaced
		}
	}
	return found, doubt
}

func (g *Group) newRecord(o Offer) Record {
	r := Record{ID: idOf(o.DeploymentRef, o.BuildID), DeploymentRef: o.DeploymentRef, BuildID: o.BuildID, Object: o.Object}
	r.Manual = !g.fleet.o.Config.Lifeboat.Automatic
	// If the namespace's ID is not known, the first count that succeeds corrects this.
	namespaceID := cmp.Or(g.fleet.o.Registry.KnownNamespaceID(o.Target), o.String())
	r.IncidentID = incident.ID(incident.AtRisk, namespaceID, r.Version())
	return r
}
