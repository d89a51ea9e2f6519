package temporal

import (
	"context"
	"errors"
	"slices"

	workflowpb "go.temporal.io/api/workflow/v1"
	"google.golang.org/grpc/codes"

	"github.com/pinwatch/pinwatch/internal/incident"
)

const (
	problemsAttribute = "TemporalReportedProblems"
	nonDeterministic  = "cause=WorkflowTaskFailedCauseNonDeterministicError"
	failsReplay       = isRunning + " AND " + problemsAttribute + `="` + nonDeterministic + `"`
	// keepsFailing takes in every cause. An SDK lets the retries of a task that it has failed time out.
	keepsFailing = isRunning + " AND " + problemsAttribute + ` IN ("category=WorkflowTaskFailed", "category=WorkflowTaskTimedOut")`
)

// ErrNoReportedProblems says that the server does not mark the runs that fail replay.
var ErrNoReportedProblems = errors.New("the server does not set " + problemsAttribute + ", which came with 1.30")

func marksOf(info *workflowpb.WorkflowExecutionInfo) (keepsFailing, failsReplay bool) {
	problems, _ := searchAttribute[[]string](info, problemsAttribute) // What is unreadable names no cause.
	return len(problems) > 0, slices.Contains(problems, nonDeterministic)
}

// hasPlainBug is true of a marked run that is known to fail on the only build that has run it, and not in replay.
func (r row) hasPlainBug() bool {
	return !r.failsReplay && r.behavior == "Pinned" && slices.Equal(r.visited, []string{r.spelling})
}

// ReplayFailures are the runs, marked as failing their workflow task, that visibility has on one version.
// For a run that is not pinned, that is the last version which could run it.
type ReplayFailures struct {
	// Version is zero for the runs that have none.
	Version incident.Version
	Sample  []incident.Run
	// Count is how many there are in all.
	Count int64
}

// ReplayQuery selects the marked runs that visibility has on those versions.
func ReplayQuery(versions []incident.Version, anyCause bool) string {
	marked := failsReplay
	if anyCause {
		marked = keepsFailing
	}
	var spellings []string
	for _, v := range versions {
		if !matchable(v.String()) || v.BuildID == "" {
			return marked
		}
		spellings = append(spellings, v.String())
	}
	return marked + " AND " + versionAttribute + " IN " + list(spellings)
}

// MarksReplayFailures is false if the namespace was last described as not doing so. It makes no call.
func (c *Client) MarksReplayFailures() bool {
	n := c.namespace.Load()
	return n == nil || n.reportsProblems
}

// ListReplayFailures makes one listing if few runs are marked. With an error it returns those found so far.
func (c *Client) ListReplayFailures(ctx context.Context) (groups []*ReplayFailures, err error) {
	if _, err := c.NamespaceID(ctx); err != nil {
		return nil, err
	} else if !c.MarksReplayFailures() {
		return nil, ErrNoReportedProblems
	}
	a := &asker{Client: c, plain: true} // There is no other wording to try.
	rows, next, err := a.page(ctx, query{plain: keepsFailing}, smallPage, nil)
	if code(err) == codes.InvalidArgument {
		return nil, ErrNoReportedProblems
	} else if err != nil || len(next) == 0 {
		for _, r := range slices.DeleteFunc(rows, row.hasPlainBug) {
			groups = append(groups, &ReplayFailures{Version: r.version(), Sample: []incident.Run{r.Run}, Count: 1})
		}
		return groups, err
	}
	// Runs that fail for a bug of their own must not crowd the others out.
	otherCause := keepsFailing + " AND " + problemsAttribute + `!="` + nonDeterministic + `"`
	for _, marked := range []string{failsReplay, otherCause + " AND " + isAutoUpgrade, otherCause + " AND " + isPinned} {
		more, err := a.groupByVersion(ctx, marked)
		if groups = append(groups, more...); err != nil {
			return groups, err
		}
	}
	return groups, nil
}

// groupByVersion makes another listing, and a count, for each version whose runs fill a page.
func (a *asker) groupByVersion(ctx context.Context, marked string) (groups []*ReplayFailures, err error) {
	var spellings []string
	mixed := map[string]bool{}
	for q := marked; ; q = marked + " AND " + otherThan(spellings) {
		rows, next, err := a.page(ctx, query{plain: q}, smallPage, nil)
		if err != nil {
			return groups, err
		}
		known := len(groups)
		for _, r := range rows {
			i := slices.Index(spellings, r.spelling)
			if i < 0 {
				i, spellings, groups = len(groups), append(spellings, r.spelling), append(groups, &ReplayFailures{Version: r.version()})
			}
			if r.hasPlainBug() {
				mixed[r.spelling] = true
			} else if i >= known {
				groups[i].Sample = append(groups[i].Sample, r.Run)
				groups[i].Count++
			}
		}
		if len(next) == 0 || len(groups) == known {
			return groups, nil
		}
		for i := known; i < len(groups); i++ {
			if !matchable(spellings[i]) || mixed[spellings[i]] {
				continue
			}
			n, err := a.count(ctx, query{plain: marked + " AND " + versionAttribute + "=" + literal(spellings[i])})
			if err != nil {
				return groups, err
			}
			groups[i].Count = max(groups[i].Count, n)
		}
	}
}

// EachReplayFailure streams every run that is marked as failing its workflow task.
func (c *Client) EachReplayFailure(ctx context.Context, each func(incident.Run) error) error {
	return (&asker{Client: c, plain: true}).each(ctx, query{plain: keepsFailing}, smallPage, func(r row) error { return each(r.Run) })
}
