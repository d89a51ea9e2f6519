package incident

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
)

const (
	// MaxLoggedRuns is how many runs of one incident are written to the log.
	MaxLoggedRuns = 10_000

	// markLength is 48 bits in base64: two of 10,000 runs collide about once
	// in five million incidents.
	markLength = 8
)

// RunLog remembers which of an incident's runs have been written to the log.
type RunLog struct {
	// Marks holds a short hash of each run, end to end.
	Marks string `json:"marks,omitempty"`
	// Count is the incident's count when its runs were last listed to the end.
	Count int64 `json:"count,omitempty"`
}

// Len returns the number of runs logged.
func (l RunLog) Len() int { return len(l.Marks) / markLength }

// Add returns the log with the runs added.
func (l RunLog) Add(runs []Run) RunLog {
	var marks strings.Builder
	marks.WriteString(l.Marks)
	for _, run := range runs {
		marks.WriteString(mark(run))
	}
	l.Marks = marks.String()
	return l
}

// Filter returns a function that accepts each run once, unless it is in the
// log already or the log would exceed MaxLoggedRuns.
func (l RunLog) Filter() func(Run) bool {
	seen := make(map[string]bool, l.Len())
	for n := range l.Len() {
		seen[l.Marks[n*markLength:][:markLength]] = true
	}
	return func(run Run) bool {
		m := mark(run)
		if seen[m] || len(seen) >= MaxLoggedRuns {
			return false
		}
		seen[m] = true
		return true
	}
}

// HasUnloggedRuns reports whether the incident's runs are worth listing: the
// count has risen, or the sample shows a run that is not in the log.
func (i Incident) HasUnloggedRuns() bool {
	if !i.Open() || i.Absent || !i.Kind.Stranded() || i.Logged.Len() >= MaxLoggedRuns {
		return false
	}
	return i.Count > i.Logged.Count || slices.ContainsFunc(i.Runs, i.Logged.Filter())
}

func mark(run Run) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", run.WorkflowID, run.RunID))
	return base64.RawStdEncoding.EncodeToString(sum[:markLength*6/8])
}
