package lifeboat

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/retry"
)

// Offer is what a teardown has found out about a version of a deleted TWD.
type Offer struct {
	incident.Site
	BuildID    string
	Object     incident.Object
	IncidentID string
	// Count is the version's open pinned runs, unless CountFailed is set.
	Count       int64
	CountFailed bool
	// HandOver says that pinwatch is about to release the TWD, and with it the old workers.
	HandOver bool
	// KeepVersion says that Temporal is to be left as it is.
	KeepVersion bool

	// answered is signalled when the lifeboat has done what it can in Kubernetes.
	answered retry.Wake
	made     time.Time
}

// mailbox is how other goroutines reach a boat.
type mailbox struct {
	id    string
	woken retry.Wake

	mu sync.Mutex
	// version and incidentID are empty until they are known.
	version       incident.Version
	incidentID    string
	offers        []*Offer
	recordChanged bool
	sheltering    bool
	// interrupt ends the call to Temporal that is under way, if any.
	interrupt context.CancelFunc
}

// nudge starts the next pass now, so that a Temporal which hangs holds up nothing in Kubernetes.
func (m *mailbox) nudge() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.woken.Signal(); m.interrupt != nil {
		m.interrupt()
	}
}

func (m *mailbox) nudged() bool { return len(m.woken) > 0 }

func (m *mailbox) interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if ctx, m.interrupt = context.WithCancel(ctx); m.nudged() {
		m.interrupt()
	}
	return ctx, m.interrupt
}

func (m *mailbox) collect() (offers []*Offer, recordChanged bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	offers, recordChanged, m.offers, m.recordChanged = m.offers, m.recordChanged, nil, false
	return offers, recordChanged
}

// answer says whether the version must stay. A teardown that hears no would force-delete it,
// so for as long as it waits, it hears nothing from a boat that could not see the cluster.
func (b *boat) answer(closed bool) {
	f := b.facts()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sheltering, b.version = !closed && f.shelters(), b.rec.Version()
	b.unanswered = slices.DeleteFunc(b.unanswered, func(offer *Offer) bool {
		due := closed || f.cluster.known || time.Since(offer.made) > offerTimeout
		if due {
			offer.answered.Signal()
		}
		return due
	})
}

// accept takes in an offer. One that finds runs, or fails to count them, is the reason for a lifeboat.
func (b *boat) accept(o *Offer) {
	if b.rec.ID == "" {
		b.rec = b.fleet.newRecord(o.Site, o.BuildID, o.Object)
	}
	if o.IncidentID != "" {
		b.rec.IncidentID = o.IncidentID
	}
	b.rec.Route, b.rec.Object, b.rec.KeepVersion = o.Route, o.Object, o.KeepVersion
	b.wanted, b.handOver, b.unreported = o.CountFailed || o.Count > 0, o.HandOver, o.CountFailed
	due := b.runs.due
	if b.runs.note(o.Count, o.CountFailed, due); b.wanted && due.IsZero() {
		b.runs.due = time.Now().Add(b.fleet.timing.Retry) // By then the teardown has opened the incident.
	}
}
