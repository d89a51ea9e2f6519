// Package teardown cleans up Temporal after a TWD is deleted, and records every
// pinned run that the deletion affects. It gathers the facts and runs the steps;
// the decisions are in internal/deletion.
package teardown

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/ledger"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/twds"
)

// cacheWait is how long resumed teardowns wait for the cache of TWDs, which spares them a listing.
const cacheWait = 5 * time.Second

// Options connect an Engine to the rest of the daemon.
type Options struct {
	Config         config.Config
	StateNamespace string
	Cluster        *kube.Cluster
	Registry       *targets.Registry
	TWDs           *twds.Cache
	Reporter       reporter
	// Lifeboats may be nil.
	Lifeboats lifeboats
	Logger    *slog.Logger
	// Released reports whether `pinwatch release` was run for a namespace.
	Released func(ctx context.Context, namespace string) bool
	// Vacated is told the queues whose new work now goes to unversioned workers.
	Vacated func(context.Context, targets.Site, []incident.Queue)
	// Ended is told the site of each teardown that has its result.
	Ended func(targets.Site)
	// Open is told the number of open teardowns when it changes.
	Open func(int)
}

type reporter interface {
	// Record has written the stdout line if it returns nil.
	Record(context.Context, incident.Audit) error
	LogBlocked() bool
	Raise(context.Context, incident.Finding)
	Resolve(ctx context.Context, incidentID string)
	OpenOfKind(incident.Kind) []incident.Finding
	SetUnreadable(ctx context.Context, kind string, records []*ledger.UnreadableError)
}

// Engine runs the teardowns of one leadership term, each on its own goroutine,
// so that a target that hangs delays no other.
type Engine struct {
	o        Options
	timing   config.Timing
	records  *ledger.Table[deletion.Record]
	subjects *ledger.Table[deletion.Subject]
	renamed  *renamedTWDs
	workers  sync.WaitGroup

	mu sync.Mutex
	// ctx is set while Run runs; jobs that come earlier wait for it.
	ctx  context.Context
	jobs map[string]*job
	// closed holds the outcomes that are yet to be collected, by UID.
	closed map[string]deletion.Outcome
	// listed is set once the ledger's records have become jobs.
	listed     bool
	unreadable map[string]bool
}

// New returns an engine that does nothing until it is run.
func New(options Options) *Engine {
	maps := options.Cluster.Typed.CoreV1().ConfigMaps(options.StateNamespace)
	return &Engine{
		o: options, timing: options.Config.Timing(), records: ledger.Teardowns(maps), subjects: ledger.Subjects(maps),
		renamed: newRenamedTWDs(options.Cluster, options.Config),
		jobs:    map[string]*job{}, closed: map[string]deletion.Outcome{}, unreadable: map[string]bool{},
	}
}

// Run resumes the ledger's teardowns and carries out new ones, until ctx ends.
func (e *Engine) Run(ctx context.Context) {
	e.workers.Go(func() { e.renamed.run(ctx) })
	err := e.resume(ctx)
	// Without the cache the jobs still work, so running out of time is no failure.
	_ = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, cacheWait, true, func(context.Context) (bool, error) { return e.o.TWDs.Synced(), nil })
	e.mu.Lock()
	e.ctx = ctx
	for _, j := range e.jobs {
		e.start(j)
	}
	e.mu.Unlock()

	for failures := new(retry.Log); ctx.Err() == nil; {
		failures.Warn(ctx, e.o.Logger, err, "could not read the open teardowns; retrying")
		switch {
		case !retry.Sleep(ctx, e.timing.Retry, nil):
		case err != nil:
			err = e.resume(ctx)
		default:
			e.resolveLeftovers(ctx)
		}
	}
	e.mu.Lock()
	e.ctx = nil
	e.mu.Unlock()
	e.workers.Wait()
}

func (e *Engine) resume(ctx context.Context) error {
	records, unreadable, err := e.records.List(ctx)
	if err != nil {
		return err
	}
	e.o.Reporter.SetUnreadable(ctx, deletion.Kind, unreadable)
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, bad := range unreadable {
		e.unreadable[bad.ID] = true
	}
	for _, record := range records {
		if e.jobs[record.Object.UID] == nil && e.inScope(record.Object.Namespace) {
			j := newJob(e, record.Subject, nil)
			j.incidents = j.adopt(record)
			// A list made while jobs ran may hold a record that has closed since.
			j.resumed, j.loaded = true, e.ctx == nil
			e.add(j)
		}
	}
	e.listed = true
	return nil
}

// Begin starts on a deletion, unless that is under way. last is the TWD as it
// was last seen, or nil if it went while nobody watched. Begin does not block.
func (e *Engine) Begin(subject deletion.Subject, last *kube.TWD) {
	e.mu.Lock()
	defer e.mu.Unlock()
	uid := subject.Object.UID
	if j := e.jobs[uid]; j != nil {
		j.nudge()
	} else if _, closed := e.closed[uid]; !closed {
		j := newJob(e, subject, last)
		j.loaded = e.listed && !e.unreadable[uid]
		e.add(j)
	}
}

// Wake has the teardowns of a deployment look at the cluster again now.
func (e *Engine) Wake(deployment string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, j := range e.jobs {
		if j.deployment == deployment {
			j.nudge()
		}
	}
}

// Closed returns, by UID, how each teardown has closed since the last call.
// Until one is collected here, Begin does not start it again.
func (e *Engine) Closed() map[string]deletion.Outcome {
	e.mu.Lock()
	defer e.mu.Unlock()
	closed := e.closed
	e.closed = map[string]deletion.Outcome{}
	return closed
}

// Holds reports whether an open teardown raised the incident, or may have.
func (e *Engine) Holds(incidentID string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, j := range e.jobs {
		if slices.Contains(j.incidents, incidentID) {
			return true
		}
	}
	return !e.listed
}

// isAlone reports that no other teardown is about the job's deployment.
func (e *Engine) isAlone(j *job) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, other := range e.jobs {
		if other != j && other.deployment == j.deployment {
			return false
		}
	}
	return e.listed
}

func (e *Engine) inScope(namespace string) bool {
	return kube.InScope(e.o.Config.Kubernetes.Namespaces, namespace)
}

func (e *Engine) add(j *job) {
	e.jobs[j.uid] = j
	e.o.Open(len(e.jobs))
	if e.ctx != nil {
		e.start(j)
	}
}

func (e *Engine) start(j *job) {
	ctx := e.ctx
	e.workers.Go(func() {
		for !j.pass(ctx) {
			if !retry.Sleep(ctx, j.pause(), j.woken) {
				return
			}
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.jobs, j.uid)
		delete(e.unreadable, j.uid)
		e.closed[j.uid] = j.outcome
		e.o.Open(len(e.jobs))
	})
}

// holdIncident keeps scans from resolving an incident until letIncidentsGo, or the end of the job.
func (e *Engine) holdIncident(j *job, id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !slices.Contains(j.incidents, id) {
		j.incidents = append(j.incidents, id)
	}
}

func (e *Engine) letIncidentsGo(j *job) {
	e.mu.Lock()
	defer e.mu.Unlock()
	j.incidents = nil
}
