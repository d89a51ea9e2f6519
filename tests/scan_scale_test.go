package tests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func asks(text string) harness.Match {
	return func(c harness.Call) bool { return strings.Contains(c.Query(), text) }
}

var (
	byGaps   = asks(`TemporalWorkerDeploymentVersion<"`)
	byStatus = asks("ExecutionStatus=8")
)

// claimedBuilds returns versions for a proxy to claim.
func claimedBuilds(count int) (versions []harness.Version) {
	for i := range count {
		versions = append(versions, crawlerBuild(fmt.Sprintf("v%d.%d-%x", i/20, i%20, i*7919)))
	}
	return versions
}

func TestScanIsExactBetweenKnownVersionsThatSortDifferentlyInEachStore(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	lost := []string{"V1-b555", "_", "v1-b55", "v1_b555", "я"}
	var versions []harness.Version
	for _, id := range lost {
		versions = append(versions, crawlerBuild(id))
	}
	worker := ns.StartCurrent(versions[0])
	runs := ns.StartPinned(versions[0], 1)
	if ns.Server().CanPause() {
		ns.Pause(runs[0])
	}
	worker.Stop()
	live := crawlerBuild("v1-b555")
	ns.StartCurrent(live)
	ns.StartPinned(live, 1)
	runs = append(runs, strandEach(ns, harness.RunSpec{}, versions[1:]...)...)
	ns.ForceDeleteVersion(versions[0])
	ns.WaitListed(live)
	scanWith := func(known []harness.Version, inject func(*harness.TemporalProxy)) *harness.TemporalProxy {
		proxy := harness.NewTemporalProxy(t, harness.ProxySpec{})
		proxy.ClaimVersionsExist(known)
		proxy.ListVersions(known)
		inject(proxy)
		doc := scanJSON(t, proxy.Address, ns, "scan")
		require.Empty(t, doc.Errors)
		require.Len(t, doc.Findings, len(lost))
		for i, f := range doc.Findings {
			assert.Equal(t, []any{lost[i], 1, false, runs[i : i+1]}, []any{f.BuildID, f.Count, f.UpperBound, f.executions()})
			assert.NotContains(t, f.Query, "ExecutionStatus", "the printed query has no hint")
		}
		return proxy
	}
	failed := func(c harness.Call) bool { return c.Err != nil }
	few := []harness.Version{crawlerBuild("V2"), crawlerBuild("v1.b555"), crawlerBuild("v10"), crawlerBuild("v1b555"), crawlerBuild("it's")}

	// More than fit in one expression of SQLite, or among the clauses of OpenSearch.
	for _, known := range [][]harness.Version{few, claimedBuilds(1100)} {
		proxy := scanWith(known, func(*harness.TemporalProxy) {})
		assert.Empty(t, proxy.Calls(harness.Visibility, failed))
		onSQL := ns.Server().Store != harness.OpenSearch
		assert.Equal(t, onSQL, proxy.Count(byGaps) > 0)
		assert.Equal(t, onSQL, proxy.Count(asks("BuildIds IS NOT NULL")) == 0, "only a search index has a mapping to check")
	}

	proxy := scanWith(few, func(p *harness.TemporalProxy) {
		p.FailWith(byStatus, status.Error(codes.InvalidArgument, "invalid status"))
	})
	assert.Equal(t, 1, proxy.Count(byStatus), "a refusal is remembered")
}

func TestScanDescribesKnownVersionsWhileItListsTheOthers(t *testing.T) {
	t.Parallel()
	ns, proxy := harness.NewNamespace(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	live, lost := crawlerBuild("v2"), crawlerBuild("v1")
	ns.StartCurrent(live)
	strandEach(ns, harness.RunSpec{}, lost)
	// A deployment that continues as new can be missing from one listing.
	listed := ns.WaitListed(live)
	harness.EditReplies(proxy, func(_ harness.Call, r *workflowservice.ListWorkerDeploymentsResponse) { r.WorkerDeployments = listed })
	describesLive := func(c harness.Call) bool {
		request, _ := c.Request.(*workflowservice.DescribeWorkerDeploymentVersionRequest)
		return request.GetDeploymentVersion().GetBuildId() == live.BuildID
	}

	release := proxy.Hang(asks(`TemporalWorkflowVersioningBehavior="Pinned"`))
	scan := harness.Command{Args: []string{"scan", "--address", proxy.Address, "--namespace", ns.Name, "--call-timeout", "5m"}}.Start(t)
	proxy.WaitCalls(1, describesLive)
	release()
	assert.Equal(t, 2, scan.Wait().Code)
	assert.Equal(t, 1, proxy.Count(describesLive), "the answer is kept for the version's check")

	proxy.Deny(describesLive)
	doc := scanJSON(t, proxy.Address, ns, "scan")
	assert.False(t, doc.Complete)
	require.Len(t, doc.Errors, 1)
	assert.Contains(t, fmt.Sprint(doc.Errors), "version "+live.String())
	require.Len(t, doc.Findings, 1)
	assert.Equal(t, lost.BuildID, doc.Findings[0].BuildID)
}

func TestDaemonScanListsNoRunsOfTheVersionsThatItKnows(t *testing.T) {
	t.Parallel()
	f, proxy := harness.New(t), harness.NewTemporalProxy(t, harness.ProxySpec{})
	ns, draining, lost := f.Temporal, crawlerBuild("v1"), crawlerBuild("v0")
	strandEach(ns, harness.RunSpec{}, lost)
	ns.StartCurrent(draining)
	runs := ns.StartPinned(draining, 1)
	ns.StartCurrent(crawlerBuild("v2"))
	d := f.StartDaemon(harness.TargetConfig(proxy.Address, ns.Name), "detector: {schedule: '@every 1s'}")
	d.WaitMetric(1, "pinwatch_target_stranded_executions")
	d.WaitScan(ns.Name)
	proxy.Reset()
	d.WaitScan(ns.Name)

	walks := proxy.Calls(asks("NOT IN"), func(c harness.Call) bool { return c.Done })
	require.NotEmpty(t, walks)
	for _, c := range walks {
		assert.Empty(t, c.Reply.(*workflowservice.ListWorkflowExecutionsResponse).GetExecutions())
	}
	d.WaitMetric(1, "pinwatch_target_stranded_executions")

	ns.Terminate(runs...)
	harness.Eventually(t, "the drained version to be forgotten", func() bool {
		walks := proxy.Calls(asks("NOT IN"))
		return !strings.Contains(walks[len(walks)-1].Query(), draining.String())
	})
}

func TestDaemonScanAlertsBeforeItEnds(t *testing.T) {
	t.Parallel()
	f, proxy, slack := harness.New(t), harness.NewTemporalProxy(t, harness.ProxySpec{}), harness.NewSlack(t)
	ns, current, known := f.Temporal, crawlerBuild("current"), claimedBuilds(40)
	ns.StartCurrent(current)
	strandEach(ns, harness.RunSpec{Count: 2}, crawlerBuild("lost"))
	ns.WaitListed(current)
	release := proxy.Hang(func(c harness.Call) bool {
		r, _ := c.Request.(*workflowservice.DescribeWorkerDeploymentVersionRequest)
		return r.GetDeploymentVersion().GetBuildId() == current.BuildID
	})
	proxy.ClaimVersionsExist(known)
	proxy.ListVersions(known)

	d := f.StartDaemon(harness.TargetConfig(proxy.Address, ns.Name), slack.Config(), "temporal: {callTimeout: 5m}")

	slack.WaitMessage("prod/crawler")
	d.WaitMetric(2, "pinwatch_stranded_executions")
	assert.Empty(t, d.Samples("pinwatch_target_stranded_executions"), "the total is not known yet")

	release()
	d.WaitMetric(2, "pinwatch_target_stranded_executions")
	d.WaitScan(ns.Name)
	assert.Len(t, d.Events("StrandedExecutionsDetected"), 1)
	assert.Len(t, slack.Posts(), 1)
}

func TestDaemonScansShareAConnectionOnlyWithinATenant(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	other := harness.New(t, harness.WithStateNamespace(f.StateNamespace))
	proxy := harness.NewTemporalProxy(t, harness.ProxySpec{APIKeys: []string{"old", "new"}})
	second := harness.NewNamespace(t)
	for _, tenant := range []*harness.Fixture{f, other} {
		tenant.SetAPIKeySecret("credentials", "old")
		tenant.CreateConnection(harness.ConnectionSpec{Address: proxy.Address, APIKeySecret: "credentials"})
		tenant.CreateTWD(harness.TWDSpec{})
	}
	f.CreateTWD(harness.TWDSpec{Name: "second", TemporalNamespace: second.Name})
	d := f.StartDaemon(fmt.Sprintf("kubernetes: {namespaces: [%s, %s]}", f.Namespace, other.Namespace))
	keys := func() map[string][]string {
		proxy.Reset()
		for _, ns := range []*harness.Namespace{f.Temporal, second, other.Temporal} {
			d.WaitScan(ns.Name)
		}
		used := map[string][]string{}
		for _, c := range proxy.Calls() {
			if r, named := c.Request.(interface{ GetNamespace() string }); named {
				assert.Equal(t, []string{r.GetNamespace()}, c.Header.Values("Temporal-Namespace"))
				used[r.GetNamespace()] = slices.Compact(append(used[r.GetNamespace()], c.APIKey()))
			}
		}
		return used
	}

	assert.Equal(t, map[string][]string{f.Temporal.Name: {"old"}, second.Name: {"old"}, other.Temporal.Name: {"old"}}, keys())
	open, _ := proxy.Connections()
	assert.Equal(t, 2, open)

	f.SetAPIKeySecret("credentials", "new")
	proxy.WaitCalls(1, func(c harness.Call) bool { return c.APIKey() == "new" })
	d.WaitScan(second.Name)
	assert.Equal(t, map[string][]string{f.Temporal.Name: {"new"}, second.Name: {"new"}, other.Temporal.Name: {"old"}}, keys())
	harness.Eventually(t, "the old connection to close", func() bool { open, _ := proxy.Connections(); return open == 2 })
}
