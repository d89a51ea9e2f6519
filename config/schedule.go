package config

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

const scheduleFix = `write "@every 1m", or five cron fields such as "*/5 * * * *"`

// ParseSchedule parses five cron fields or a descriptor such as "@hourly" or
// "@every 1m", with an optional "TZ=Zone " before it. It refuses a schedule that
// never fires, and an interval that cron would silently turn into one second.
func ParseSchedule(spec string) (cron.Schedule, error) {
	schedule, err := parseSchedule(strings.Fields(spec))
	if err != nil {
		return nil, fmt.Errorf("%s is not a schedule: %w; %s", show(spec), err, scheduleFix)
	}
	return schedule, nil
}

func parseSchedule(words []string) (cron.Schedule, error) {
	fields := words
	if len(words) > 0 && (strings.HasPrefix(words[0], "TZ=") || strings.HasPrefix(words[0], "CRON_TZ=")) {
		_, zone, _ := strings.Cut(words[0], "=")
		if _, err := time.LoadLocation(zone); err != nil {
			return nil, errors.New("its time zone is not a name such as Europe/Paris")
		}
		fields = words[1:]
	}
	switch {
	case len(fields) == 0:
		// The cron parser panics on a time zone with nothing after it.
		return nil, errors.New("it gives no times")
	case fields[0] == "@every":
		interval, err := ParseDuration(strings.Join(fields[1:], " "))
		if err != nil {
			return nil, errors.New("@every needs a duration with the unit s, m, h or d")
		} else if interval < time.Second {
			return nil, errors.New("the interval must be 1s or more")
		}
		return cron.Every(interval), nil
	case !strings.HasPrefix(fields[0], "@") && len(fields) != 5:
		return nil, fmt.Errorf("it needs 5 fields (minute, hour, day, month, weekday) and has %d", len(fields))
	}
	spec := strings.Join(words, " ")
	schedule, err := cron.ParseStandard(spec)
	if err != nil && credentialSign.MatchString(spec) {
		return nil, errors.New("it is not cron syntax")
	} else if err != nil {
		return nil, err
	}
	// Next searches five years ahead, which from this date includes a 29 February.
	// An empty field, as in ",", would make it search minute by minute.
	if times, ok := schedule.(*cron.SpecSchedule); ok && (times.Minute == 0 || times.Hour == 0) ||
		schedule.Next(time.Date(2024, time.January, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return nil, errors.New("it never fires, as no such date exists")
	}
	return schedule, nil
}
