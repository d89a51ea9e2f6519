package slack

import (
	"net/url"
	"slices"
	"strings"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// workflowsURL returns the UI's list of a target's workflows, or "" if the UI is not known.
func (r renderer) workflowsURL(target incident.Target) string {
	var base string
	for _, t := range r.config.Targets {
		if t.Address == target.Address && t.UIURL != "" && (base == "" || slices.Contains(t.Namespaces, target.Namespace)) {
			base = t.UIURL
		}
	}
	host, _, _ := strings.Cut(target.Address, ":")
	if base == "" && (strings.HasSuffix(host, ".tmprl.cloud") || strings.HasSuffix(host, ".api.temporal.io")) {
		base = "https://cloud.temporal.io"
	}
	if base == "" {
		return ""
	}
	return strings.TrimRight(base, "/") + "/namespaces/" + url.PathEscape(target.Namespace) + "/workflows"
}

func (r renderer) queryURL(target incident.Target, query string) string {
	if list := r.workflowsURL(target); list != "" {
		return list + "?query=" + strings.ReplaceAll(url.QueryEscape(query), "+", "%20")
	}
	return ""
}

func (r renderer) runURL(target incident.Target, run incident.Run) string {
	const maxID = 200
	id := url.PathEscape(run.WorkflowID)
	// A browser takes "." and ".." for steps in the path.
	if list := r.workflowsURL(target); list != "" && len(id) <= maxID && strings.Trim(id, ".") != "" {
		return list + "/" + id + "/" + url.PathEscape(run.RunID) + "/history"
	}
	return ""
}
