package harness

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Record is one line of the daemon's log, decoded from JSON.
type Record map[string]any

// Str returns a string, or "" if the key is absent.
func (r Record) Str(key string) string {
	s, _ := r[key].(string)
	return s
}

// Int returns a number, or -1 if the key is absent, so that a missing count is never zero.
func (r Record) Int(key string) int {
	if n, ok := r[key].(float64); ok {
		return int(n)
	}
	return -1
}

// Strings returns a list of strings.
func (r Record) Strings(key string) []string {
	list, _ := r[key].([]any)
	var out []string
	for _, item := range list {
		out = append(out, fmt.Sprint(item))
	}
	return out
}

// has reports whether the record holds the keys and values, given in turn, comparing values as printed.
func (r Record) has(pairs []any) bool {
	for pair := range slices.Chunk(pairs, 2) {
		if value, ok := r[pair[0].(string)]; !ok || fmt.Sprint(value) != fmt.Sprint(pair[1]) {
			return false
		}
	}
	return true
}

// parseNewLines requires d.mu. A line that is not a JSON object fails the test.
func (d *Daemon) parseNewLines() {
	if len(d.lives) == 0 {
		return
	}
	for line := range strings.Lines(readFrom(d.lives[len(d.lives)-1].stdout, d.offset)) {
		if !strings.HasSuffix(line, "\n") {
			return
		}
		d.offset += int64(len(line))
		var r Record
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			d.f.t.Errorf("the daemon wrote a line that is not JSON: %q", line)
			continue
		}
		d.records = append(d.records, r)
	}
}

// Records returns the log of every start so far, in order, narrowed by keys and values given in turn.
// It reads up to this moment, so in a proxy's hook it shows just what was logged before the call.
func (d *Daemon) Records(pairs ...any) []Record {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.parseNewLines()
	return filter(d.records, pairs)
}

// RecordsSinceStart is Records for the latest start only.
func (d *Daemon) RecordsSinceStart(pairs ...any) []Record {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.parseNewLines()
	return filter(d.records[d.first:], pairs)
}

func filter(records []Record, pairs []any) []Record {
	return slices.DeleteFunc(slices.Clone(records), func(r Record) bool { return !r.has(pairs) })
}

// Events is Records for one event.
func (d *Daemon) Events(event string, pairs ...any) []Record {
	return d.Records(append([]any{"event", event}, pairs...)...)
}

// WaitRecord waits for a record with the keys and values, and returns the first.
func (d *Daemon) WaitRecord(pairs ...any) Record {
	d.f.t.Helper()
	d.await(fmt.Sprint("a log record with ", pairs), func() error {
		if len(d.Records(pairs...)) == 0 {
			return errors.New("there is none")
		}
		return nil
	})
	return d.Records(pairs...)[0]
}

// WaitEvent is WaitRecord for one event: d.WaitEvent("TeardownSkipped", "k8s_name", "crawler").
func (d *Daemon) WaitEvent(event string, pairs ...any) Record {
	d.f.t.Helper()
	return d.WaitRecord(append([]any{"event", event}, pairs...)...)
}
