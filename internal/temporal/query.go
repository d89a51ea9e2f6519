package temporal

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pinwatch/pinwatch/internal/incident"
)

const (
	versionAttribute  = "TemporalWorkerDeploymentVersion"
	behaviorAttribute = "TemporalWorkflowVersioningBehavior"
	// usedAttribute lists the versions that have completed a task of the run.
	usedAttribute  = "TemporalUsedWorkerDeploymentVersions"
	queueAttribute = "TaskQueue"

	// anyDivision takes in the runs that a query otherwise leaves out.
	anyDivision = "(TemporalNamespaceDivision IS NULL OR TemporalNamespaceDivision IS NOT NULL)"
	// isOpen takes in paused runs, which are not Running.
	isOpen        = "CloseTime IS NULL AND " + anyDivision
	isRunning     = `ExecutionStatus="Running"`
	isClosed      = "CloseTime IS NOT NULL"
	isPinned      = behaviorAttribute + `="Pinned"`
	isNotPinned   = "(" + behaviorAttribute + " IS NULL OR " + behaviorAttribute + `!="Pinned")`
	isAutoUpgrade = behaviorAttribute + `="AutoUpgrade"`
	// A run gets its BuildIds when it first completes a task, unless it starts pinned.
	hasBegun, hasNotBegun = "BuildIds IS NOT NULL", "BuildIds IS NULL"
	// openStatus is Running or Paused, by number since 1.29 refuses the second name. Unlike isOpen, it fits a SQL index.
	openStatus = "(ExecutionStatus=1 OR ExecutionStatus=8)"
)

// query is one visibility question in two wordings. Plain is for a server that
// refuses precise; it misses paused runs, and cannot tell pinned runs from others.
type query struct {
	precise, plain string
	// hint is true of every run that precise selects, and lets the store find them by an index.
	// It is sent with precise, and is never shown.
	hint string
}

var (
	openRuns   = query{precise: isOpen, plain: isRunning, hint: openStatus}
	pinnedRuns = query{precise: isPinned + " AND " + isOpen, plain: isRunning, hint: openStatus}
)

// and narrows both wordings. An empty condition changes nothing.
func (q query) and(condition string) query {
	if condition == "" {
		return q
	}
	return query{precise: q.precise + " AND " + condition, plain: q.plain + " AND " + condition, hint: q.hint}
}

// onVersion matches both spellings of v. Server 1.27 wrote "." between
// the names, and a run keeps that spelling through an upgrade.
func onVersion(v incident.Version) string {
	return versionAttribute + " IN " + list([]string{v.String(), v.Deployment + "." + v.BuildID})
}

// pinnedTo asks for the open runs pinned to v.
func pinnedTo(v incident.Version) query {
	return query{
		precise: onVersion(v) + " AND " + pinnedRuns.precise,
		plain:   isRunning + " AND " + versionAttribute + "=" + literal(v.String()),
		hint:    openStatus,
	}
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`, "\t", `\t`, "\b", `\b`, "\x00", `\0`)

// literal quotes s so that the server's parser reads it as one string.
func literal(s string) string { return `"` + escaper.Replace(s) + `"` }

func list(values []string) string {
	quoted := make([]string, len(values))
	for i, v := range values {
		quoted[i] = literal(v)
	}
	return "(" + strings.Join(quoted, ", ") + ")"
}

// matchable reports whether every visibility store can compare a value with s.
// The SQL stores strip single quotes from the ends of a literal, and escape
// some characters in a way that only MySQL undoes.
func matchable(s string) bool { return s != "" && matchablePrefix(s) == s }

// matchablePrefix returns the longest start of s that is matchable, or "".
func matchablePrefix(s string) string {
	if strings.HasPrefix(s, "'") {
		return ""
	}
	mangled := func(r rune) bool { return r == '"' || r == '\\' || r == utf8.RuneError || unicode.IsControl(r) }
	if i := strings.IndexFunc(s, mangled); i >= 0 {
		s = s[:i]
	}
	return strings.TrimRight(s, "'")
}

// near returns a condition that holds for v and for as few other versions as a
// store can tell from it.
func near(v incident.Version) string {
	colon, dot := matchablePrefix(v.String()), matchablePrefix(v.Deployment+"."+v.BuildID)
	if colon == "" {
		return ""
	}
	return "(" + versionAttribute + " STARTS_WITH " + literal(colon) + " OR " + versionAttribute + " STARTS_WITH " + literal(dot) + ")"
}

// otherThan returns a condition that leaves out those spellings of versions
// that are matchable. The others would leave out nothing, or the wrong version.
func otherThan(spellings []string) string {
	var values []string
	for _, s := range spellings {
		if matchable(s) {
			values = append(values, s)
		}
	}
	if len(values) == 0 {
		return versionAttribute + " IS NOT NULL"
	}
	return versionAttribute + " IS NOT NULL AND " + versionAttribute + " NOT IN " + list(values)
}

// parseVersion reads the search attribute. A deployment name holds neither
// separator and a build ID may hold both, so the first one counts.
func parseVersion(s string) (incident.Version, bool) {
	i := strings.IndexAny(s, ":.")
	if i <= 0 || i == len(s)-1 {
		return incident.Version{}, false
	}
	return incident.Version{Deployment: s[:i], BuildID: s[i+1:]}, true
}
