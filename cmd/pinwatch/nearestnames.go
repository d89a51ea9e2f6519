package main

import (
	"path"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxTypoEdits bounds a typo, however long the name.
const maxTypoEdits = 3

// nearestNames returns, in order, the names that a person who typed one most likely meant. It is empty if none is near.
func nearestNames(typed string, names []string) (best []string) {
	var least int
	for _, name := range names {
		switch d, near := nameDistance(strings.ToLower(typed), strings.ToLower(name)); {
		case !near:
		case len(best) == 0 || d < least:
			best, least = []string{name}, d
		case d == least:
			best = append(best, name)
		}
	}
	slices.Sort(best)
	return slices.Compact(best)
}

// nameDistance ranks the usual mistakes, the likeliest first.
func nameDistance(typed, name string) (d int, near bool) {
	rest, shortened := strings.CutPrefix(name, typed)
	switch {
	case typed == name:
		return 0, true
	case typed == path.Base(name), path.Base(typed) == name: // crawler for prod/crawler
		return 1, true
	case shortened && strings.IndexAny(rest, "-_.+/") == 0: // v1 for v1-b555, and not for v10
		return 2, true
	case path.Base(typed) == path.Base(name): // default/crawler for prod/crawler
		return 3, true
	}
	edits := min(levenshtein.ComputeDistance(typed, name), levenshtein.ComputeDistance(typed, path.Base(name)))
	// v2 is no typo of v1, and a long prefix does not make prod/mailer one of prod/crawler.
	return 3 + edits, edits <= min(maxTypoEdits, (len(path.Base(typed))+1)/4)
}
