package temporal

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/pinwatch/pinwatch/internal/incident"
)

const (
	smallPage = 100
	maxPage   = 1000
)

// row is one run as visibility has it, which can be seconds behind.
type row struct {
	incident.Run
	// spelling is the run's version, as the search attribute has it.
	spelling string
	behavior string
	// visited spells the versions that have completed a task of it.
	visited []string
	rootID  string
	// failsReplay says that Temporal has marked it as non-deterministic.
	failsReplay bool
	// due is when its first task was. closed is zero for an open run.
	due, closed time.Time
}

// version is zero for a run that has none.
func (r row) version() incident.Version {
	v, _ := parseVersion(r.spelling)
	return v
}

func (r row) ranElsewhere() bool {
	return slices.ContainsFunc(r.visited, func(spelling string) bool { return spelling != r.spelling })
}

func rootOf(info *workflowpb.WorkflowExecutionInfo) string {
	return cmp.Or(info.GetRootExecution().GetWorkflowId(), info.GetExecution().GetWorkflowId())
}

// mayBePinned is false for the AutoUpgrade runs that a plain query lets through.
func (r row) mayBePinned() bool { return r.behavior == "" || r.behavior == "Pinned" }

func runOf(info *workflowpb.WorkflowExecutionInfo) incident.Run {
	schedule, _ := keyword(info, scheduleAttribute) // One that cannot be read is not named.
	return incident.Run{
		ScheduleID:   schedule,
		WorkflowID:   info.GetExecution().GetWorkflowId(),
		RunID:        info.GetExecution().GetRunId(),
		WorkflowType: info.GetType().GetName(),
		TaskQueue:    info.GetTaskQueue(),
		StartTime:    info.GetStartTime().AsTime(),
	}
}

func keyword(info *workflowpb.WorkflowExecutionInfo, attribute string) (string, error) {
	return searchAttribute[string](info, attribute)
}

func searchAttribute[T string | []string](info *workflowpb.WorkflowExecutionInfo, attribute string) (value T, err error) {
	if data := info.GetSearchAttributes().GetIndexedFields()[attribute].GetData(); len(data) > 0 {
		err = json.Unmarshal(data, &value)
	}
	return value, err
}

// asker puts queries to the server in the precise wording until it refuses
// one, and in the plain wording from then on.
type asker struct {
	*Client
	plain bool
}

func (a *asker) wording(q query) string {
	if a.plain {
		return q.plain
	}
	return q.precise
}

// ask sends q with its hint, unless the server has lately refused one.
func (a *asker) ask(ctx context.Context, method string, q query, do func(context.Context, service, string) error) error {
	refused := a.hintRefused.Load()
	if q.hint == "" || a.plain || (refused != nil && time.Since(*refused) < serverFactsLife) {
		return a.askWithoutHint(ctx, method, q, do)
	}
	err := a.call(ctx, visibility, method, func(ctx context.Context, s service) error { return do(ctx, s, q.precise+" AND "+q.hint) })
	if code(err) != codes.InvalidArgument {
		return err
	}
	if err = a.askWithoutHint(ctx, method, q, do); err == nil {
		a.hintRefused.Store(new(time.Now()))
	}
	return err
}

func (a *asker) askWithoutHint(ctx context.Context, method string, q query, do func(context.Context, service, string) error) error {
	send := func(ctx context.Context, s service) error { return do(ctx, s, a.wording(q)) }
	err := a.call(ctx, visibility, method, send)
	if code(err) == codes.InvalidArgument && !a.plain {
		a.plain = true
		if err = a.call(ctx, visibility, method, send); err != nil {
			a.plain = false
		}
	}
	return err
}

func (a *asker) count(ctx context.Context, q query) (n int64, err error) {
	err = a.ask(ctx, "CountWorkflowExecutions", q, func(ctx context.Context, s service, text string) error {
		resp, err := s.CountWorkflowExecutions(ctx, &workflowservice.CountWorkflowExecutionsRequest{Namespace: a.target.Namespace, Query: text})
		n = resp.GetCount()
		return err
	})
	return n, err
}

const listRuns = "ListWorkflowExecutions"

// list returns a cursor over the rows of q. Its pages have up to size rows, and fewer if those are large.
func (a *asker) list(ctx context.Context, q query, size func() int) *cursor[row] {
	return &cursor[row]{
		method: listRuns,
		id:     func(r row) string { return r.RunID },
		fetch: func(token []byte) ([]row, []byte, error) {
			want := min(size(), maxPage)
			rows, next, err := a.fetch(ctx, q, want, token)
			// A page of large rows may take the server so long that its size is never learnt.
			if code(err) == codes.DeadlineExceeded && want >= smallPage && ctx.Err() == nil {
				if rows, next, again := a.fetch(ctx, q, want/shrinkFactor, token); again == nil {
					return rows, next, nil
				}
			}
			return rows, next, err
		},
	}
}

func pagesOf(size int) func() int { return func() int { return size } }

func (a *asker) fetch(ctx context.Context, q query, want int, token []byte) (rows []row, next []byte, err error) {
	var resp *workflowservice.ListWorkflowExecutionsResponse
	err = a.fit(ctx, listRuns, &a.rowSizes.listed, want, func(size int, limit grpc.CallOption) (int, int, error) {
		err := a.ask(ctx, listRuns, q, func(ctx context.Context, s service, text string) (err error) {
			resp, err = s.ListWorkflowExecutions(ctx, &workflowservice.ListWorkflowExecutionsRequest{
				Namespace: a.target.Namespace, Query: text, NextPageToken: token, PageSize: int32(size),
			}, limit)
			return err
		})
		return proto.Size(resp), len(resp.GetExecutions()), err
	})
	if err != nil {
		return nil, nil, err
	}
	if len(resp.GetExecutions()) > 0 {
		a.rowSizes.described.raise(a.rowSizes.listed.Load()) // A run's description holds all that its row does.
	}
	for _, info := range resp.GetExecutions() {
		spelling, versionErr := keyword(info, versionAttribute)
		behavior, behaviorErr := keyword(info, behaviorAttribute)
		if err := errors.Join(versionErr, behaviorErr); err != nil {
			return nil, nil, describeFailure(listRuns+": reading a run's version", err, "")
		}
		visited, _ := searchAttribute[[]string](info, usedAttribute) // It only says where to look.
		r := row{Run: runOf(info), spelling: spelling, behavior: behavior, visited: visited, rootID: rootOf(info)}
		_, r.failsReplay = marksOf(info)
		r.due, r.closed = timeOf(info.GetExecutionTime()), timeOf(info.GetCloseTime())
		a.writes.noteTaken(Latest(r.StartTime, r.closed))
		rows = append(rows, r)
	}
	return rows, resp.GetNextPageToken(), nil
}

// page returns the size rows of q that follow the token, or all that are left, however many calls that takes.
func (a *asker) page(ctx context.Context, q query, size int, token []byte) (rows []row, next []byte, err error) {
	pages := a.list(ctx, q, func() int { return size - len(rows) })
	for pages.token = token; len(rows) < size && !pages.done; {
		more, err := pages.next()
		if err != nil {
			return nil, nil, err
		}
		rows = append(rows, more...)
	}
	return rows, pages.token, nil
}

// each streams the rows of q, holding one page at a time.
func (a *asker) each(ctx context.Context, q query, size int, visit func(row) error) error {
	return a.list(ctx, q, pagesOf(size)).each(visit)
}

// search is one of several listings that together stream one set of runs.
type search struct {
	query    query
	pageSize int
	// takes chooses among the rows, and maxRows ends the listing early unless it is 0.
	takes   func(row) bool
	maxRows int
}

// search streams the runs that s takes. Stopped says that each returned ErrStop, so that no further search is wanted.
func (a *asker) search(ctx context.Context, s search, each func(incident.Run) error) (stopped bool, err error) {
	rows := 0
	err = a.each(ctx, s.query, s.pageSize, func(r row) error {
		rows++
		if s.maxRows > 0 && rows > s.maxRows {
			return ErrStop
		}
		if !s.takes(r) {
			return nil
		}
		err := each(r.Run)
		stopped = errors.Is(err, ErrStop)
		return err
	})
	return stopped, err
}
