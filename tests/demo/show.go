package main

import (
	"fmt"
	"strings"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func heading(text string) { fmt.Printf("\n==> %s\n\n", text) }

// say prints indented lines.
func say(format string, args ...any) {
	for line := range strings.SplitSeq(strings.TrimRight(fmt.Sprintf(format, args...), "\n"), "\n") {
		fmt.Println(strings.TrimRight("    "+line, " "))
	}
}

func sink(name, received string) {
	fmt.Printf("\n  [%s]\n", name)
	say("%s", received)
}

func firstLines(text string, n int) string {
	lines := strings.SplitAfter(text, "\n")
	if len(lines) <= n+1 {
		return text
	}
	return strings.Join(lines[:n], "") + fmt.Sprintf("[%d more lines]\n", len(lines)-n-1)
}

// showSinks waits until an event has reached each sink, and prints it as that sink has it.
func (d *demo) showSinks(event string, waitForSlack func() harness.SlackMessage) {
	d.daemon.WaitEvent(event)
	for line := range strings.Lines(d.daemon.Process().Stdout()) {
		if strings.Contains(line, fmt.Sprintf(`"event":%q`, event)) {
			sink("stdout", line)
			break
		}
	}

	record := d.otlp.WaitEvent(event)
	sink("OTLP", fmt.Sprintf("%s %q with %d attributes, incident_id=%s",
		record.Raw.GetSeverityText(), record.Body, len(record.Attributes), record.Attributes.Str("incident_id")))

	e := d.f.WaitEvent(event)
	sink("Kubernetes Event", fmt.Sprintf("%s %s on %s/%s\n%s", e.Type, e.Reason, e.Regarding.Kind, e.Regarding.Name, e.Note))

	message := waitForSlack()
	text := message.BlockText()
	if text == "" {
		text = message.Text
	}
	sink("Slack "+harness.SlackChannel, text)
}

func (d *demo) showGauge(want float64) {
	const gauge = "pinwatch_target_stranded_executions"
	d.daemon.WaitMetric(want, gauge)
	var lines []string
	for _, s := range append(d.daemon.Samples("pinwatch_stranded_executions"), d.daemon.Samples(gauge)...) {
		lines = append(lines, fmt.Sprint(s.Metric, " ", s.Value))
	}
	sink("Prometheus", strings.Join(lines, "\n"))
}
