// Package rescue gets stranded runs moving again. Only a person's command calls it.
package rescue

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/reconcile"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

const (
	// parallelism is how many runs are in hand at once.
	parallelism = 16
	// describeBatch is how many runs a plan describes at a time, until one is blocked.
	describeBatch = 200
	// maxEarlier bounds the search for runs that an earlier rescue moved.
	maxEarlier = 10000
)

// Request says which runs to move, and where.
type Request struct {
	From incident.Version
	// To is a pinned override for a move, or an AutoUpgrade one. A move with no build ID goes to the current version.
	To temporal.Override
	// WorkflowIDs and Query, if set, each narrow the runs.
	WorkflowIDs []string
	Query       string
	// FromIncident says that From is known to have existed.
	FromIncident bool
}

// ErrUnknownSource says that Temporal has no trace of the version that the runs were to be taken from.
var ErrUnknownSource = errors.New("check the names and the namespace")

// Method returns the name of the command that makes the request.
func (r Request) Method() string {
	if r.To.Behavior == temporal.BehaviorPinned {
		return "move"
	}
	return "auto-upgrade"
}

// author is the identity on this rescue's overrides. By it a later rescue
// tells them from those that anyone else has set.
func (r Request) author() string { return r.authorPrefix() + r.From.String() }

func (r Request) authorPrefix() string { return temporal.Identity + " rescue " + r.Method() + " " }

// Entry is one run of a plan.
type Entry struct {
	incident.Run
	// Canary marks the run that goes first, one for each workflow type.
	Canary bool `json:"canary,omitempty"`
	// MovedEarlier marks a run that still has the override of an earlier rescue.
	MovedEarlier bool `json:"moved_earlier,omitempty"`
	// InheritedFrom is the workflow that a rescue moved, if this run got the override as its child or successor.
	InheritedFrom string `json:"inherited_from,omitempty"`
	// The rest is set by Execute.
	Outcome       Outcome `json:"outcome,omitempty"`
	KeepsOverride bool    `json:"keeps_override,omitempty"`
	// OneTime says that Temporal clears the override itself, at the run's next task.
	OneTime bool   `json:"one_time,omitempty"`
	Detail  string `json:"detail,omitempty"`

	// seen is nil until the run is described.
	seen *temporal.Execution
	// authorUnknown marks an override that is taken for an earlier rescue's because it did the same.
	authorUnknown bool
	// originLost marks an inherited override that cannot be traced.
	originLost bool
}

// Plan is what a rescue would do. Making one changes nothing.
type Plan struct {
	Request
	// Entries start with the canaries.
	Entries []*Entry
	Routes  []Route
	// Notes are what a person should know before acting.
	Notes []string

	client  *temporal.Client
	router  *router
	origins *temporal.Origins
}

// NewPlan finds the runs, and refuses a destination that could not run them.
func NewPlan(ctx context.Context, client *temporal.Client, request Request) (*Plan, error) {
	p := &Plan{Request: request, client: client, origins: temporal.NewOrigins(client)}
	if err := p.findCurrent(ctx); err != nil {
		return nil, err
	}
	if p.To.Version == p.From {
		return nil, errors.New("the runs are already on that version: name another, or start its workers again")
	}
	var err error
	if p.router, err = newRouter(ctx, client, p.Request); err != nil {
		return nil, err
	}
	if err := client.AwaitIndex(ctx, request.From.Deployment); err != nil && len(request.WorkflowIDs) == 0 {
		return nil, fmt.Errorf("%w; until then, name the runs with --workflow-id", err)
	} else if err != nil {
		p.note("Runs may be missing from this plan: %v.", err)
	}
	if err := p.collect(ctx); err != nil {
		return nil, err
	}
	if err := p.noteMissing(ctx); err != nil {
		return nil, err
	}
	if err := p.arrange(); err != nil {
		return nil, err
	}
	if len(p.Entries) == 0 {
		return p, p.checkSource(ctx)
	}
	return p, p.checkRoutes(ctx)
}

// checkSource tells a rescue that is finished from one with a mistyped name.
func (p *Plan) checkSource(ctx context.Context) error {
	if p.FromIncident {
		return nil
	}
	known, err := p.client.HasTraceOf(ctx, p.From)
	if err == nil && !known {
		return fmt.Errorf("namespace %s has no version %s, and no record that it had: %w", p.client.Target().Namespace, p.From, ErrUnknownSource)
	}
	return err
}

// findCurrent gives a move with no build ID that of the current version.
func (p *Plan) findCurrent(ctx context.Context) error {
	to := &p.To.Version
	if p.To.Behavior != temporal.BehaviorPinned || to.BuildID != "" {
		return nil
	}
	d, err := p.client.DescribeDeployment(ctx, to.Deployment)
	switch {
	case err != nil:
		return err
	case d == nil:
		return fmt.Errorf("refusing to move the runs: deployment %s does not exist; install it again, or name another with --to-deployment-name", to.Deployment)
	case d.Current == "":
		return fmt.Errorf("refusing to move the runs: deployment %s has no current version; name one with --to-build-id, or use auto-upgrade for unversioned workers", to.Deployment)
	}
	to.BuildID = d.Current
	p.note("To finish this rescue after another rollout, give %s in place of --to-current.", text.Shell("--to-build-id", d.Current))
	return nil
}

func (p *Plan) collect(ctx context.Context) error {
	var pinned, earlier []*Entry
	listed := map[string]bool{}
	into := func(entries *[]*Entry) func(incident.Run) error {
		return func(run incident.Run) error {
			if len(earlier) == maxEarlier {
				p.note("Only %d runs were searched for the overrides of an earlier rescue; --query narrows the search.", maxEarlier)
				return temporal.ErrStop
			}
			if !listed[run.RunID] && p.selects(run.WorkflowID) {
				listed[run.RunID] = true
				*entries = append(*entries, &Entry{Run: run})
			}
			return nil
		}
	}
	// In this order, a run whose move reaches visibility meanwhile is in one of the two.
	err := p.client.MatchPinned(ctx, p.From, p.Query, into(&pinned))
	if err == nil {
		err = p.client.ListMoved(ctx, p.From, p.To, p.Query, into(&earlier))
	}
	if err != nil && p.Query != "" && !errors.As(err, new(*temporal.SetupError)) {
		return fmt.Errorf("listing the runs with --query: %w", err)
	} else if err != nil {
		return err
	}

	if p.Entries, err = p.keepOurs(ctx, earlier); err != nil {
		return err
	}
	heirs, err := p.findHeirs(ctx, listed)
	if err != nil {
		return err
	}
	p.Entries = append(p.Entries, heirs...)
	return p.addPinned(ctx, pinned)
}

// addPinned describes a run of every workflow type, for its canary, and goes on until one is blocked. While
// the source exists it describes them all, since its workers may have a session or an activity of any.
func (p *Plan) addPinned(ctx context.Context, pinned []*Entry) error {
	source, err := p.router.observer.Version(ctx, p.From)
	if err != nil {
		return err
	}
	types := map[string]bool{}
	for len(pinned) > 0 {
		var batch, rest []*Entry
		searching := source != nil || len(types) == 0 || !slices.ContainsFunc(p.Entries, func(e *Entry) bool { return e.State == incident.Blocked })
		picked := map[string]bool{}
		for _, e := range pinned {
			if (searching && len(batch) < describeBatch) || (!types[e.WorkflowType] && !picked[e.WorkflowType]) {
				batch, picked[e.WorkflowType] = append(batch, e), true
			} else {
				rest = append(rest, e)
			}
		}
		if pinned = rest; len(batch) == 0 {
			break
		}
		if batch, err = p.keepOurs(ctx, batch); err != nil {
			return err
		}
		for _, e := range batch {
			types[e.WorkflowType] = true
		}
		p.Entries = append(p.Entries, batch...)
	}
	p.Entries = append(p.Entries, pinned...)
	return nil
}

// keepOurs describes the entries, and returns those that the rescue has work on.
func (p *Plan) keepOurs(ctx context.Context, entries []*Entry) ([]*Entry, error) {
	described, err := reconcile.TryMap(ctx, entries, parallelism, func(ctx context.Context, e *Entry) (*temporal.Execution, error) {
		seen, ours, err := p.inspect(ctx, e)
		if !ours {
			return nil, err
		}
		return seen, err
	})
	var lost []string
	for i, e := range entries {
		if described[i] != nil {
			e.seen = described[i]
			e.Run = e.seen.Stranded()
		}
		if e.originLost {
			lost = append(lost, e.WorkflowID)
		}
	}
	if len(lost) > 0 {
		p.note("These inherited an override from a run that is no longer on record: %s. If a rescue set it, clear it with "+
			"temporal workflow update-options -w ID --versioning-override-behavior unspecified.", named(lost))
	}
	return slices.DeleteFunc(entries, func(e *Entry) bool { return e.seen == nil }), err
}

// inspect describes a run. It is ours if it is pinned to the source, or has
// an override that this rescue set before.
func (p *Plan) inspect(ctx context.Context, e *Entry) (seen *temporal.Execution, ours bool, err error) {
	seen, err = p.client.DescribeRun(ctx, e.WorkflowID, e.RunID)
	if err != nil || seen == nil || !seen.Open() {
		return seen, false, err
	}
	if e.MovedEarlier = false; seen.PinnedTo(p.From) {
		return seen, true, nil
	}
	sameDestination := p.To.Behavior != temporal.BehaviorPinned || seen.Override.Version == p.To.Version
	if seen.Override == (temporal.Override{}) || !sameDestination {
		return seen, false, nil
	}
	err = p.trace(ctx, e, seen)
	return seen, e.MovedEarlier, err
}

// trace marks an entry whose override this rescue set, on the run itself or on a forebear.
func (p *Plan) trace(ctx context.Context, e *Entry, seen *temporal.Execution) error {
	origin, err := p.origins.Of(ctx, seen)
	if e.originLost = origin.Lost; err != nil || origin.Run.RunID == "" {
		return err
	}
	e.MovedEarlier = origin.Author == p.author()
	if origin.Author == "" && p.router.wouldSet(ctx, seen) {
		e.MovedEarlier, err = p.client.OverriddenFrom(ctx, origin.Run, p.From)
		e.authorUnknown = e.MovedEarlier
	}
	if e.MovedEarlier && origin.Run.RunID != seen.RunID {
		e.InheritedFrom = origin.Run.WorkflowID
	}
	return err
}

func (p *Plan) selects(workflowID string) bool {
	return len(p.WorkflowIDs) == 0 || slices.Contains(p.WorkflowIDs, workflowID)
}
