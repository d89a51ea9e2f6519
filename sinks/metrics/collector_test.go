package metrics

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

var target = incident.Target{Address: "temporal:7233", Namespace: "payments"}

type fixed State

func (f fixed) State() State { return State(f) }

// values returns the values of a metric's series.
func values(m *Metrics, name string) []string {
	reply := httptest.NewRecorder()
	m.Handler().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	var found []string
	for line := range strings.Lines(reply.Body.String()) {
		if strings.HasPrefix(line, name+"{") {
			found = append(found, strings.TrimSpace(line[strings.LastIndex(line, " "):]))
		}
	}
	return found
}

func strandedOn(id, buildID string, count int64) *incident.Incident {
	f := incident.Finding{ID: id, Kind: incident.VersionDeleted, Target: target, Version: incident.Version{Deployment: "d", BuildID: buildID}, Count: count}
	i := incident.Incident{}.Found(f, true, time.Now())
	return &i
}

func TestTargetGaugeIsZeroOnlyWhenKnownToBeClean(t *testing.T) {
	two := []*incident.Incident{strandedOn("a", "v1", 6), strandedOn("b", "v2", 1)}
	for name, c := range map[string]struct {
		scans     TargetState
		incidents []*incident.Incident
		want      []string
	}{
		"never scanned":          {TargetState{}, two, nil},
		"clean":                  {TargetState{Up: true, LastSuccess: time.Now()}, nil, []string{"0"}},
		"clean, then failing":    {TargetState{LastSuccess: time.Now()}, nil, nil},
		"stranded, then failing": {TargetState{LastSuccess: time.Now()}, two, []string{"7"}},
	} {
		m := New(nil)
		m.SetSource(fixed{Incidents: c.incidents, Targets: map[incident.Target]TargetState{target: c.scans}})
		assert.Equal(t, c.want, values(m, "pinwatch_target_stranded_executions"), name)
	}
}

func TestClashingOrInvalidLabelsDoNotBreakAScrape(t *testing.T) {
	m := New(nil)
	m.SetSource(fixed{Incidents: []*incident.Incident{strandedOn("a", "v\xff\n\"", 6), strandedOn("b", "v\xff\n\"", 2)}})
	assert.Equal(t, []string{"6"}, values(m, "pinwatch_stranded_executions"))
	m.SetSource(nil)
	assert.Empty(t, values(m, "pinwatch_stranded_executions"))
}

func TestForgottenTargetLeavesNoCounters(t *testing.T) {
	m := New(nil)
	m.TemporalCall(target, "DescribeNamespace", temporal.CallOK)
	m.TemporalCall(incident.Target{Address: target.Address, Namespace: "other"}, "DescribeNamespace", temporal.CallOK)
	m.Scanned(target, nil)
	m.ForgetTarget(target)
	assert.Len(t, values(m, "pinwatch_temporal_calls_total"), 1)
	assert.Empty(t, values(m, "pinwatch_scans_total"))
}
