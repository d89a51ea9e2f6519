package text

import (
	"fmt"
	"strconv"
	"strings"
)

// Count returns "1 run" or "6 runs", for a noun whose plural ends in s.
func Count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.FormatInt(int64(n), 10) + " " + noun
}

// SomeOf lists the names, and counts the rest of a total.
func SomeOf(names []string, total int) string {
	list := strings.Join(names, ", ")
	if more := total - len(names); more > 0 {
		list += fmt.Sprintf(", and %d more", more)
	}
	return list
}

// FirstOf lists up to so many of the names, and counts the rest.
func FirstOf(names []string, shown int) string {
	return SomeOf(names[:min(len(names), shown)], len(names))
}
