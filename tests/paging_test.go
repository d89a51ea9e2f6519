package tests

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

const (
	listRuns        = "ListWorkflowExecutions"
	listDeployments = "ListWorkerDeployments"
	readHistory     = "GetWorkflowExecutionHistoryReverse"

	// largestPage is pageLimit in internal/temporal/replies.go.
	largestPage = 6 << 20
)

var errMessageTooLarge = status.Error(codes.ResourceExhausted, "grpc: trying to send message larger than max (5000000 vs. 4194304)")

func pageSizeOf(c harness.Call) int {
	request, _ := c.Request.(*workflowservice.ListWorkflowExecutionsRequest)
	return int(request.GetPageSize())
}

func pageTokenOf(m proto.Message) []byte {
	return m.(interface{ GetNextPageToken() []byte }).GetNextPageToken()
}

func setPageToken(m proto.Message, token []byte) {
	r := m.ProtoReflect()
	r.Set(r.Descriptor().Fields().ByName("next_page_token"), protoreflect.ValueOfBytes(token))
}

// assertOversizedPagesRefused checks that each page over the limit was asked for again, smaller, and that they were few.
func assertOversizedPagesRefused(t *testing.T, proxy *harness.TemporalProxy) {
	t.Helper()
	calls, oversized := proxy.Calls(harness.Method(listRuns), func(c harness.Call) bool { return c.Done }), 0
	for i, c := range calls {
		t.Logf("%s: %d rows asked for, %d bytes, error %v: %.80s", c.Time.Format(time.StampMilli), pageSizeOf(c), proto.Size(c.Reply), c.Err, c.Query())
		if proto.Size(c.Reply) <= largestPage {
			continue
		}
		oversized++
		assert.True(t, slices.ContainsFunc(calls[i+1:], func(again harness.Call) bool {
			return again.Query() == c.Query() && slices.Equal(pageTokenOf(again.Request), pageTokenOf(c.Request)) && pageSizeOf(again) < pageSizeOf(c)
		}), "a page of %d bytes was taken", proto.Size(c.Reply))
	}
	assert.Contains(t, []int{1, 2}, oversized, "the size of the rows is learnt once")
	proxy.Reset()
}

// planMove has rescue plan a move to the build v2.
func planMove(t *testing.T, proxy *harness.TemporalProxy, ns *harness.Namespace, from harness.Version) harness.Result {
	t.Helper()
	return harness.Pinwatch(t, append([]string{"rescue", "move", "--to-build-id", "v2", "--address", proxy.Address, "-n", ns.Name}, from.Flags()...)...)
}

func TestPagesShrinkToFitLargeMemos(t *testing.T) {
	t.Parallel()
	const stranded = 70
	f, proxy := viaProxy(t)
	ns, lost, live := f.Temporal, harness.Version{Deployment: f.Namespace + "/crawler", BuildID: "v1"}, harness.Version{Deployment: f.Namespace + "/crawler", BuildID: "v2"}
	ns.StartCurrent(live)
	runs := strandEach(ns, harness.RunSpec{Count: stranded, MemoBytes: 100 << 10}, lost)

	doc := scanJSON(t, proxy.Address, ns, "scan", "--all")
	require.Len(t, doc.Findings, 1)
	assert.Equal(t, stranded, doc.Findings[0].Count)
	assert.ElementsMatch(t, runs, doc.Findings[0].executions())
	assert.Less(t, proxy.Count(harness.Method(listRuns)), 20, "pages are no smaller than they need be")
	assertOversizedPagesRefused(t, proxy)

	plan := planMove(t, proxy, ns, lost)
	assert.Contains(t, plan.Stdout, fmt.Sprint(stranded, " "), plan)
	assertOversizedPagesRefused(t, proxy)

	d := f.StartDaemon(harness.TargetConfig(proxy.Address, ns.Name), "detector: {schedule: '@every 1h'}")
	d.WaitEvent("StrandedExecutionsDetected", "count", stranded)
	harness.Eventually(t, "every run to be logged", func() bool {
		logged := 0
		for _, batch := range d.Events("StrandedExecutionsListed") {
			logged += len(batch.Strings("run_ids"))
		}
		return logged == stranded
	})
	assertOversizedPagesRefused(t, proxy)
	assert.Empty(t, d.Samples("pinwatch_temporal_calls_total", "result", "throttled"))
}

func TestScanTakesTheLargestRunsOneReplyAtATime(t *testing.T) {
	t.Parallel()
	ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	strandEach(ns, harness.RunSpec{Count: 2, MemoBytes: 1_900_000}, crawlerBuild("v1"), crawlerBuild("v2"), crawlerBuild("v3"))
	var mu sync.Mutex
	var underWay, most int
	add := func(n int) {
		mu.Lock()
		defer mu.Unlock()
		underWay += n
		most = max(most, underWay)
	}
	carriesMemos := func(c harness.Call) bool {
		return c.Method == "DescribeWorkflowExecution" || (c.Method == listRuns && strings.Contains(c.Query(), `"Pinned"`))
	}
	proxy.Intercept(carriesMemos, func(_ context.Context, _ harness.Call, forward func() error) error {
		add(1)
		defer add(-1)
		return forward()
	})

	// On a busy machine, OpenSearch takes longer than the default deadline to list these 11 MB.
	doc := scanJSON(t, proxy.Address, ns, "scan", "--call-timeout", "1m")

	require.Empty(t, doc.Errors)
	require.Len(t, doc.Findings, 3)
	for _, f := range doc.Findings {
		assert.Equal(t, 2, f.Count)
		assert.Len(t, f.Runs, 2)
	}
	add(0)
	assert.Equal(t, 1, most)
	assertOversizedPagesRefused(t, proxy)
}

func TestScanAsksForLessWhenAPageCannotBeDelivered(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	runs := strandEach(ns, harness.RunSpec{Count: 30}, crawlerBuild("v1"))
	for name, err := range map[string]error{"too large": errMessageTooLarge, "too slow": status.Error(codes.DeadlineExceeded, "context deadline exceeded")} {
		proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
		proxy.FailWith(func(c harness.Call) bool { return pageSizeOf(c) >= 100 }, err)

		doc := scanJSON(t, proxy.Address, ns, "scan", "--sample", "30")

		require.Empty(t, doc.Errors, name)
		require.Len(t, doc.Findings, 1, name)
		assert.ElementsMatch(t, runs, doc.Findings[0].executions(), name)
	}
}

func TestMessageThatIsTooLargeIsNotTakenForTheRateLimit(t *testing.T) {
	t.Parallel()
	f, proxy := viaProxy(t)
	proxy.FailWith(harness.Method(listRuns), errMessageTooLarge)

	doc := scanJSON(t, proxy.Address, f.Temporal, "scan")

	require.Len(t, doc.Errors, 1)
	assert.Contains(t, doc.Errors[0].Error, "too large")
	assert.NotContains(t, doc.Errors[0].Error, "rate limit")
	asked := map[string]bool{}
	for _, c := range proxy.Calls(harness.Method(listRuns), func(c harness.Call) bool { return pageSizeOf(c) > 1 }) {
		page := fmt.Sprint(c.Query(), pageSizeOf(c))
		assert.False(t, asked[page], "it waited, and asked the same again: %s", page)
		asked[page] = true
	}

	d := f.StartDaemon(harness.TargetConfig(proxy.Address, f.Temporal.Name))
	assert.Contains(t, d.WaitEvent("ScanFailed").Str("error"), "too large")
	assert.Empty(t, d.Samples("pinwatch_temporal_calls_total", "result", "throttled"))
}

// pageForEver answers the calls with a new token each time, and with no rows or those of the first page.
func pageForEver(proxy *harness.TemporalProxy, m harness.Match, withRows bool) (undo func()) {
	return proxy.Intercept(m, func(_ context.Context, c harness.Call, forward func() error) (err error) {
		if withRows {
			setPageToken(c.Request, nil)
			err = forward()
		}
		setPageToken(c.Reply, fmt.Append(nil, "page ", c.Seq))
		return err
	})
}

// losePatience ends a command that would page for ever, so that its test fails at once.
func losePatience(proxy *harness.TemporalProxy, m harness.Match) {
	proxy.FailWith(harness.Nth(150, m), status.Error(codes.Internal, "the test lost patience"))
}

func listsWith(text string) harness.Match {
	return func(c harness.Call) bool { return c.Method == listRuns && strings.Contains(c.Query(), text) }
}

func TestScanFailsOnAListingThatNeverEnds(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	ns.StartCurrent(crawlerBuild("v2"))
	strandEach(ns, harness.RunSpec{Count: 2}, crawlerBuild("v1"))
	for name, c := range map[string]struct {
		calls    harness.Match
		withRows bool
	}{
		"no deployments":       {harness.Method(listDeployments), false},
		"the same deployments": {harness.Method(listDeployments), true},
		"no changes":           {listsChangedDeployments, false},
		"no versions":          {listsWith("NOT IN"), false},
		"no runs of a version": {listsWith(`Version IN (`), false},
		"the same runs":        {listsWith(`Version IN (`), true},
		"no unindexed runs":    {listsWith("BuildIds IS NOT NULL"), false},
		"no sign of the store": {listsWith("ExecutionStatus<"), false},
		"no unstarted runs":    {listsWith("ExecutionTime<"), false},
		"no replay failures":   {listsWith("TemporalReportedProblems"), false},
	} {
		if name == "no replay failures" && !ns.Server().AtLeast("1.30") {
			continue // That server is not asked.
		}
		t.Run(name, func(t *testing.T) {
			proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
			losePatience(proxy, c.calls)
			pageForEver(proxy, c.calls, c.withRows)
			if name == "no unindexed runs" {
				proxy.SearchIndex()
			}

			doc := scanJSON(t, proxy.Address, ns, "scan", "--all-queues")

			require.Len(t, doc.Errors, 1)
			assert.Contains(t, doc.Errors[0].Error, "the listing does not end")
			for _, f := range doc.Findings {
				assert.Equal(t, 2, f.Count)
			}
		})
	}
}

func TestDaemonScanThatNeverEndsFailsAndTheTargetIsDown(t *testing.T) {
	t.Parallel()
	f, proxy := viaProxy(t)
	d := f.StartDaemon(harness.TargetConfig(proxy.Address, f.Temporal.Name))
	d.WaitMetric(1, "pinwatch_target_up")

	undo := pageForEver(proxy, harness.Method(listRuns), false)
	assert.Contains(t, d.WaitEvent("ScanFailed").Str("error"), "the listing does not end")
	d.WaitMetric(0, "pinwatch_target_up")

	undo()
	d.WaitMetric(1, "pinwatch_target_up")
}

func TestRescueFailsOnAHistoryThatNeverEnds(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	ns.StartCurrent(crawlerBuild("v1"))
	ns.StartCurrent(crawlerBuild("v2"))
	// The rescue reads this run's history to learn who set its override, which no event says.
	ns.StartRun(harness.RunSpec{Version: crawlerBuild("v2"), Override: true, Dormant: true})
	for _, withRows := range []bool{false, true} {
		proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
		losePatience(proxy, harness.Method(readHistory))
		pageForEver(proxy, harness.Method(readHistory), withRows)

		result := planMove(t, proxy, ns, crawlerBuild("v1"))

		assert.Equal(t, 1, result.Code, result)
		assert.Contains(t, result.Stderr, readHistory+": the listing does not end")
	}
}

func TestScanReadsPastAFewEmptyPages(t *testing.T) {
	t.Parallel()
	ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	runs := strandEach(ns, harness.RunSpec{Count: 8}, crawlerBuild("v1"))
	// Each row comes after five empty pages, which makes more in all than may come in a row.
	var empty atomic.Int64
	proxy.Intercept(harness.Method(listRuns, listDeployments), func(_ context.Context, c harness.Call, forward func() error) error {
		token := string(pageTokenOf(c.Request))
		upstream, last := strings.CutPrefix(token, "!!!!!")
		if !last {
			empty.Add(1)
			setPageToken(c.Reply, []byte("!"+token))
			return nil
		}
		if request, ok := c.Request.(*workflowservice.ListWorkflowExecutionsRequest); ok {
			request.PageSize = 1
		}
		setPageToken(c.Request, []byte(upstream))
		return forward()
	})

	doc := scanJSON(t, proxy.Address, ns, "scan")

	require.Empty(t, doc.Errors)
	require.Len(t, doc.Findings, 1)
	assert.ElementsMatch(t, runs, doc.Findings[0].executions())
	assert.Greater(t, empty.Load(), int64(40))
}
