package config

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"
)

var (
	leadingDays = regexp.MustCompile(`^([+-]?)([0-9.]+)d([0-9.].*)?$`)
	// unitThenSpace matches the gap in "1h 30m", and not the one in "1 30m".
	unitThenSpace = regexp.MustCompile(`([a-z]) +([0-9])`)
)

// ParseDuration is time.ParseDuration with days of 24 hours, as in "1d12h". It
// accepts a negative duration; the caller decides whether that makes sense.
func ParseDuration(s string) (time.Duration, error) {
	d, ok := parseDuration(unitThenSpace.ReplaceAllString(strings.TrimSpace(s), "$1$2"))
	if !ok {
		return 0, fmt.Errorf("%s is not a duration; write a number with the unit s, m, h or d, as in 30s, 10m or 1d12h", show(s))
	}
	return d, nil
}

func parseDuration(s string) (time.Duration, bool) {
	match := leadingDays.FindStringSubmatch(s)
	if match == nil {
		d, err := time.ParseDuration(s)
		return d, err == nil
	}
	asHours, err := time.ParseDuration(match[2] + "h")
	var rest time.Duration
	if err == nil && match[3] != "" {
		rest, err = time.ParseDuration(match[3])
	}
	if err != nil || asHours > (math.MaxInt64-rest)/24 {
		return 0, false
	}
	if match[1] == "-" {
		return -(24*asHours + rest), true
	}
	return 24*asHours + rest, true
}
