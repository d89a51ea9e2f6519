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
	"github.com/pinwatch/pinwatch/internal/lifeboat"
	"github.com/pinwatch/pinwatch/internal/reconcile"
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
	// Lifeboats is run by the engine.
	Lifeboats *lifeboat.Fleet
	Logger    *slog.Logger
	// Released reports whether `pinwatch release` was run for a namespace.
	Released func(ctx context.Context, namespace string) bool
	// Vacated is told the queues whose new work now goes to unversioned workers.
	Vacated func(context.Context, incident.DeploymentRef, []incident.Queue)
	// Ended is told the deployment of each teardown that has its result.
	Ended func(incident.DeploymentRef)
	// Open is told the number of open teardowns when it changes.
	Open func(int)
}

type reporter interface {
	// Record has written the stdout line if it returns nil.
	Record(context.Context, incident.Audit) error
	LogBlocked() bool
	Raise(context.Context, incident.Finding)
	// SetCounting says whether more of a deployment's builds may be raised soon.
	SetCounting(ref incident.DeploymentRef, more bool)
	Resolve(ctx context.Context, incidentID string)
	OpenOfKind(incident.Kind) []incident.Finding
	SetUnreadable(ctx context.Context, kind string, records []*ledger.UnreadableError)
}

// Engine runs the teardowns and the lifeboats of one leadership term. Those of one deployment share
// a key of the runner, so a teardown calls its lifeboats directly; see reconcile.go.
type Engine struct {
	o        Options
	timing   config.Timing
	records  *ledger.Table[deletion.Record]
	subjects *ledger.Table[deletion.Subject]
	renamed  *renamedTWDs
	runner   *reconcile.Runner[lifeboat.Key]

	mu sync.Mutex
	// jobs holds the open teardowns by UID, and work holds them by key.
	jobs map[string]*job
	work map[lifeboat.Key]*deploymentWork
	// closed holds the outcomes that are yet to be collected, by UID.
	closed map[string]deletion.Outcome
	// listed is set once the ledger's records have become jobs.
	listed     bool
	unreadable map[string]bool
}

// New returns an engine that does nothing until it is run.
func New(options Options) *Engine {
	maps := options.Cluster.Typed.CoreV1().ConfigMaps(options.StateNamespace)
	e := &Engine{
		o: options, timing: options.Config.Timing(), records: ledger.Teardowns(maps), subjects: ledger.Subjects(maps),
		renamed: newRenamedTWDs(options.Cluster, options.Config),
		jobs:    map[string]*job{}, work: map[lifeboat.Key]*deploymentWork{}, closed: map[string]deletion.Outcome{}, unreadable: map[string]bool{},
	}
	e.runner = reconcile.New(e.reconcile)
	return e
}

// Run resumes the ledger's teardowns and lifeboats, and carries out new ones, until ctx ends.
func (e *Engine) Run(ctx context.Context) {
	var resumeErr error
	reconcile.All(ctx, func(ctx context.Context) { resumeErr = e.resume(ctx, true) }, e.o.Lifeboats.Load)
	// Without the cache the jobs still work, so running out of time is no failure.
	_ = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, cacheWait, true, func(context.Context) (bool, error) { return e.o.TWDs.Synced(), nil })
	reconcile.All(ctx, e.runner.Run, e.renamed.run,
		func(ctx context.Context) { e.o.Lifeboats.Run(ctx, e.wakeLifeboats) },
		func(ctx context.Context) { e.followLedger(ctx, resumeErr) },
	)
}

// followLedger tries to resume for as long as that fails, and then resolves what closed teardowns have left.
func (e *Engine) followLedger(ctx context.Context, resumeErr error) {
	for failures := new(retry.Log); ctx.Err() == nil; {
		failures.Warn(ctx, e.o.Logger, resumeErr, "could not read the open teardowns; retrying")
		switch {
		case !retry.Sleep(ctx, e.timing.Retry, nil):
		case resumeErr != nil:
			resumeErr = e.resume(ctx, false)
		default:
			e.resolveLeftovers(ctx)
		}
	}
}

// resume makes jobs of the ledger's records. Unless it comes before any job's first pass, a record may have closed since it was listed.
func (e *Engine) resume(ctx context.Context, beforeAnyPass bool) error {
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
			j.resumed, j.loaded = true, beforeAnyPass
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
		e.wake(j.key).makeAllDue()
	} else if _, closed := e.closed[uid]; !closed {
		j := newJob(e, subject, last)
		j.loaded = e.listed && !e.unreadable[uid]
		e.add(j)
	}
}

// Wake has the teardowns and the lifeboats of a deployment look at the cluster again now. It does not block.
func (e *Engine) Wake(deployment string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for key := range e.work {
		if key.Deployment == deployment {
			e.wake(key).makeAllDue()
		}
	}
}

func (e *Engine) wakeLifeboats(key lifeboat.Key) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.wake(key).lifeboatsDue.Signal()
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

// sharesKey reports that another open teardown has the job's key. It is for the job's own passes.
func (e *Engine) sharesKey(j *job) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.work[j.key].jobs) > 1
}

// goneTwinsOf returns the teardowns that saw a job's TWD being deleted, and have since let their own go. It is for the job's own passes.
func (e *Engine) goneTwinsOf(j *job) []*job {
	e.mu.Lock()
	defer e.mu.Unlock()
	w := e.work[j.key]
	return slices.DeleteFunc(slices.Concat(w.jobs, w.closedTwins), func(other *job) bool {
		return !other.deletedWith[j.uid] || other.presence == deletion.Held
	})
}

func (e *Engine) inScope(namespace string) bool {
	return kube.InScope(e.o.Config.Kubernetes.Namespaces, namespace)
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

func (e *Engine) close(j *job) {
	e.mu.Lock()
	defer e.mu.Unlock()
	w := e.work[j.key]
	w.jobs = slices.DeleteFunc(w.jobs, func(other *job) bool { return other == j })
	if len(j.deletedWith) > 0 {
		w.closedTwins = append(w.closedTwins, j)
	}
	delete(e.jobs, j.uid)
	delete(e.unreadable, j.uid)
	e.closed[j.uid] = j.outcome
	e.o.Open(len(e.jobs))
}

// The callers of the rest hold the lock.

func (e *Engine) add(j *job) {
	w := e.wake(j.key)
	w.jobs = append(w.jobs, j)
	j.lifeboats = w.lifeboats
	e.jobs[j.uid] = j
	e.o.Open(len(e.jobs))
}

// wake asks for a pass over a key, and returns its work.
func (e *Engine) wake(key lifeboat.Key) *deploymentWork {
	if e.work[key] == nil {
		e.work[key] = &deploymentWork{lifeboats: e.o.Lifeboats.NewGroup(key), lifeboatsDue: retry.NewWake()}
	}
	e.runner.Wake(key)
	return e.work[key]
}
