// Package tracker turns findings into incidents, keeps them and the audit
// records in the ledger, and sees that every sink gets them.
//
// Memory is what the leader acts on, and the ledger follows it, so an outage
// of the ledger delays no alert. Only acknowledgements flow the other way.
package tracker

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/cache"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/ledger"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/sinks"
	"github.com/pinwatch/pinwatch/sinks/metrics"
)

// flushTimeout is what the sinks, and then the ledger, each get at the end of a term.
const flushTimeout = 2 * time.Second

// Runs lists runs in Temporal.
type Runs interface {
	// ListPinned calls each for up to limit of a version's open pinned runs.
	ListPinned(ctx context.Context, target incident.Target, version incident.Version, limit int, each func(incident.Run) error) error
}

// Options are the parts of a tracker that last from one term to the next.
type Options struct {
	// Ledger is the ConfigMaps of the state namespace.
	Ledger coreclient.ConfigMapInterface
	// Log is the sink that Record waits for, and Sinks are the others.
	Log       sinks.Sink
	Sinks     []sinks.Sink
	Notifiers []sinks.Notifier
	Metrics   *metrics.Metrics
	Logger    *slog.Logger
	// BlindAfter is how long a target may fail its scans before that is an incident.
	BlindAfter time.Duration
	Timing     config.Timing
}

// SinkNames names every sink and notifier.
func (o Options) SinkNames() []string {
	names := []string{o.Log.Name()}
	for _, sink := range o.Sinks {
		names = append(names, sink.Name())
	}
	for _, notifier := range o.Notifiers {
		names = append(names, notifier.Name())
	}
	return names
}

// Tracker holds the incidents for one term of leadership. It is safe for concurrent use.
type Tracker struct {
	options Options
	// situations and runs may be nil. Neither is called with the lock held.
	situations    Situations
	runs          Runs
	started       time.Time
	incidentTable *ledger.Table[incident.Incident]
	auditTable    *ledger.Table[storedAudit]
	// queues deliver, and writer brings the ledger up to date.
	queues []*sinks.Queue
	writer *sinks.Queue
	// loaded is set once the ledger has been read. No incident is written before that.
	loaded atomic.Bool
	// ledgerDown is set while the last write failed. Callers then do not wait for the ledger.
	ledgerDown atomic.Bool
	failures   retry.Log
	// loggedLate holds the keys of the audit records that are on stdout, though their caller has not been told so.
	loggedLate *cache.LRUExpireCache

	mu        sync.Mutex
	incidents map[string]*incidentEntry
	audits    map[string]*auditEntry
	targets   map[incident.Target]*targetState
	// lifeboats is keyed by the lifeboat's own ID.
	lifeboats map[string]incident.LifeboatReport
	// counting holds until when more of a deployment's builds are expected.
	counting map[countedDeployment]time.Time
	// namespaceIDs is what the scans have said of each target and alias.
	namespaceIDs map[incident.Target]string
	// unreadable holds the IDs of unreadable records by kind.
	unreadable map[string]map[string]bool
	// resolvedUnseen holds the incidents that were resolved before the ledger was read.
	resolvedUnseen []string
	// surveyed is set while it is known whether any TWD is unwatched.
	surveyed bool
}

// New returns a tracker that knows nothing yet. It makes no call.
func New(options Options, situations Situations, runs Runs) *Tracker {
	t := &Tracker{
		options: options, situations: situations, runs: runs, started: time.Now(),
		incidentTable: Incidents(options.Ledger),
		auditTable:    ledger.NewTable[storedAudit](options.Ledger, auditKind),
		loggedLate:    cache.NewLRUExpireCache(maxAudits),
		incidents:     map[string]*incidentEntry{},
		audits:        map[string]*auditEntry{},
		targets:       map[incident.Target]*targetState{},
		lifeboats:     map[string]incident.LifeboatReport{},
		counting:      map[countedDeployment]time.Time{},
		namespaceIDs:  map[incident.Target]string{},
		unreadable:    map[string]map[string]bool{incidentKind: {}, auditKind: {}},
	}
	t.writer = sinks.NewQueue(t.writeJobs, nil)
	t.queues = append(t.deliveryQueues(), sinks.NewQueue(t.listJobs, nil))
	return t
}

// Run delivers, reminds, and keeps the ledger until ctx ends. It then spends a
// few seconds at most on what is in hand, and returns with nothing left running.
func (t *Tracker) Run(ctx context.Context) {
	t.options.Metrics.SetSource(t)
	loops := []func(context.Context){func(ctx context.Context) {
		t.follow(ctx)
		t.options.Metrics.SetSource(nil)
	}}
	if t.situations != nil {
		loops = append(loops, t.followSituations)
	}
	if t.situations != nil && len(t.options.Notifiers) > 0 {
		loops = append(loops, t.followAftermaths)
	}
	for _, queue := range t.queues {
		loops = append(loops, func(ctx context.Context) { runAndFlush(ctx, queue) })
	}

	// The writer stops last, so that it stores the last receipts.
	writing, stopWriting := context.WithCancel(context.WithoutCancel(ctx))
	reconcile.All(writing,
		func(writing context.Context) { runAndFlush(writing, t.writer) },
		func(context.Context) {
			reconcile.All(ctx, loops...)
			stopWriting()
		})
}

// runAndFlush runs a queue until ctx ends, and for at most flushTimeout after that.
func runAndFlush(ctx context.Context, queue *sinks.Queue) {
	flushing, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(flushTimeout, stop) })()
	queue.Run(flushing, ctx.Done())
}

// State implements metrics.Source.
func (t *Tracker) State() metrics.State {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := metrics.State{Targets: map[incident.Target]metrics.TargetState{}, Pending: map[string]int{}, Surveyed: t.surveyed}
	for _, sink := range t.options.SinkNames() {
		state.Pending[sink] = 0
	}
	for _, entry := range t.incidents {
		if entry.Open() {
			state.Incidents = append(state.Incidents, entry.Incident)
		}
		for _, sink := range t.pendingSinks(entry.Incident) {
			state.Pending[sink]++
		}
	}
	for _, entry := range t.audits {
		for _, sink := range entry.Pending {
			state.Pending[sink]++
		}
	}
	for target, scans := range t.targets {
		state.Targets[target] = scans.TargetState
	}
	state.Lifeboats = slices.Collect(maps.Values(t.lifeboats))
	for _, ids := range t.unreadable {
		state.Unreadable += len(ids)
	}
	return state
}

func (t *Tracker) wake() {
	for _, queue := range t.queues {
		queue.Wake()
	}
}

// logFailure takes the outcome of something that is tried again; nil ends the failure.
func (t *Tracker) logFailure(err error, message string, args ...any) {
	t.failures.Warn(context.Background(), t.options.Logger, err, message, args...)
}

func now() time.Time { return time.Now().UTC() }
