package config

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDurationsMayCountDays(t *testing.T) {
	for s, want := range map[string]time.Duration{
		"0": 0, "90s": 90 * time.Second, " 1h 30m\n": 90 * time.Minute,
		"1d": 24 * time.Hour, "1d12h": 36 * time.Hour, "0.5d": 12 * time.Hour, "-1d1h": -25 * time.Hour,
	} {
		got, err := ParseDuration(s)
		require.NoError(t, err, s)
		assert.Equal(t, want, got, s)
	}
	for _, s := range []string{"", "10", "d", "1d1", "1d-1h", "1 30m", "1M", "1 day", "200000d", "106751d24h"} {
		_, err := ParseDuration(s)
		assert.ErrorContains(t, err, "is not a duration", s)
	}
}

func TestAddressesGetOneSpelling(t *testing.T) {
	for s, want := range map[string]string{
		"Temporal.Prod":           "temporal.prod:7233",
		" HTTPS://a.example:443/": "a.example:443",
		"dns:///frontend:07233":   "frontend:7233",
		"10.0.0.1":                "10.0.0.1:7233",
		"::1":                     "[::1]:7233",
		"[0:0::1]":                "[::1]:7233",
		"[FE80::1%eth0]:1":        "[fe80::1%eth0]:1",
	} {
		got, err := NormalizeAddress(s)
		require.NoError(t, err, s)
		assert.Equal(t, want, got, s)
	}
	for _, s := range []string{"", ":7233", "a:", "a:0", "a:65536", "a b", "a:1:2", "unix:///s", "https://ui/namespaces/a", "u:p@a", "[::1"} {
		_, err := NormalizeAddress(s)
		assert.ErrorContains(t, err, "write host:port", s)
	}
}

var (
	noon          = time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)
	goodSchedules = map[string]time.Duration{
		"@every 1m":               time.Minute,
		" @every  1d ":            24 * time.Hour,
		"TZ=UTC @hourly":          time.Hour,
		"*/5 * * * *":             5 * time.Minute,
		"CRON_TZ=UTC\t0 13 * * *": time.Hour,
		"TZ=UTC 0 12 29 2 *":      730 * 24 * time.Hour,
	}
	badSchedules = map[string]string{
		"":                  "gives no times",
		"TZ=UTC":            "gives no times",
		"TZ=Mars * * * * *": "time zone",
		"0 0 30 2 *":        "never fires",
		", * * * *":         "never fires",
		"@every 0s":         "1s or more",
		"@every -5m":        "1s or more",
		"@every 5":          "needs a duration",
		"5m":                "needs 5 fields",
		"0 * * * * *":       "has 6",
		"61 * * * *":        "above maximum",
		"@sometimes":        "unrecognized",
	}
)

func TestSchedulesFireWhenTheySay(t *testing.T) {
	for spec, want := range goodSchedules {
		schedule, err := ParseSchedule(spec)
		require.NoError(t, err, spec)
		assert.Equal(t, want, schedule.Next(noon).Sub(noon), spec)
	}
}

func TestSchedulesThatCronWouldMisreadAreRefused(t *testing.T) {
	for spec, want := range badSchedules {
		_, err := ParseSchedule(spec)
		assert.ErrorContains(t, err, want, spec)
	}
}

func FuzzSchedule(f *testing.F) {
	for spec := range goodSchedules {
		f.Add(spec)
	}
	for spec := range badSchedules {
		f.Add(spec)
	}
	f.Fuzz(func(t *testing.T, spec string) {
		if schedule, err := ParseSchedule(spec); err == nil {
			require.True(t, schedule.Next(noon).After(noon))
		}
	})
}
