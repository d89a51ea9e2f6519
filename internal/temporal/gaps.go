package temporal

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/collate"
	"golang.org/x/text/language"
)

// maxGapBounds keeps a condition well inside SQLite's limit of 1,000 on an expression's depth.
const maxGapBounds = 300

// gaps returns a condition that holds for every value of an attribute but the first few of the given ones,
// which must be matchable and at least one. A SQL store answers it from the attribute's index,
// where NOT IN reads each row that it leaves out.
//
// It says "below the first, or between two neighbours, or above the last". That is true of any
// other value however the list is sorted: it is above the first and below the last, so somewhere
// it is above one and below the next. But only in the store's own order are the ranges free of
// the given values. That order is unknown, so the condition is given once for each common
// one that differs, and the store's planner takes the narrowest.
//
// The store still reads the runs of the values beyond maxGapBounds. With very many open runs, and very many
// closed runs of other values, it also reads the index entries of one of those two sets.
func gaps(attribute string, values []string) string {
	bounds := slices.Clone(values[:min(len(values), maxGapBounds)])
	var conditions []string
	for _, order := range collations() {
		slices.SortFunc(bounds, func(a, b string) int { return cmp.Or(order(a, b), strings.Compare(a, b)) })
		if condition := around(attribute, bounds); !slices.Contains(conditions, condition) {
			conditions = append(conditions, condition)
		}
	}
	return strings.Join(conditions, " AND ")
}

// collations returns the orders of C, of ICU and MySQL, and of glibc's locales, which pass over punctuation.
func collations() []func(a, b string) int {
	english := collate.New(language.English).CompareString
	return []func(a, b string) int{
		strings.Compare,
		english,
		func(a, b string) int { return english(alphanumeric(a), alphanumeric(b)) },
	}
}

func alphanumeric(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return r
		}
		return -1
	}, s)
}

func around(attribute string, bounds []string) string {
	below := func(s string) string { return attribute + "<" + literal(s) }
	above := func(s string) string { return attribute + ">" + literal(s) }
	ranges := []string{below(bounds[0])}
	for i, next := range bounds[1:] {
		ranges = append(ranges, "("+above(bounds[i])+" AND "+below(next)+")")
	}
	return "(" + strings.Join(append(ranges, above(bounds[len(bounds)-1])), " OR ") + ")"
}
