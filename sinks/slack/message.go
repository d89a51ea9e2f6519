package slack

import (
	"fmt"
	"slices"
	"strings"
	"time"

	api "github.com/slack-go/slack"

	"github.com/pinwatch/pinwatch/internal/text"
)

// Slack's limits, with room to spare. They count characters; these count
// bytes, of which there are never fewer.
const (
	maxHeader  = 150
	maxSection = 2900
	maxPlain   = 3900
	maxMessage = 10_000
	// maxName is the most that is shown of one name, once it is escaped.
	maxName = 160
)

// message is a Slack message. But for the header, its text is mrkdwn in which
// everything that came from outside has been escaped.
type message struct {
	// summary is what a notification shows.
	summary  string
	header   string
	sections []string
	footer   string
}

func (m message) blocks() []api.Block {
	mrkdwn := func(s string) *api.TextBlockObject { return api.NewTextBlockObject(api.MarkdownType, s, false, true) }
	var blocks []api.Block
	if m.header != "" {
		blocks = append(blocks, api.NewHeaderBlock(api.NewTextBlockObject(api.PlainTextType, text.Truncate(m.header, maxHeader), false, false)))
	}
	for _, section := range m.sections {
		if section != "" {
			blocks = append(blocks, api.NewSectionBlock(mrkdwn(section), nil, nil, api.SectionBlockOptionExpand(true)))
		}
	}
	if m.footer != "" {
		blocks = append(blocks, api.NewContextBlock("", mrkdwn(m.footer)))
	}
	return blocks
}

// plain returns the message for when Slack refuses its blocks. A section that
// does not fit is left out whole, so that no command is cut.
func (m message) plain() string {
	return fit(maxPlain, append([]string{m.summary, m.footer}, m.sections...)...)
}

// with adds those of the sections that fit.
func (m message) with(sections ...string) message {
	for _, section := range sections {
		if m.size()+len(section) <= maxMessage {
			m.sections = append(slices.Clip(m.sections), section)
		}
	}
	return m
}

func (m message) size() int {
	return len(m.summary) + len(m.header) + len(m.footer) + len(strings.Join(m.sections, ""))
}

// fit joins those of the lines that fit in limit bytes.
func fit(limit int, lines ...string) string {
	var b strings.Builder
	for _, line := range lines {
		if line == "" || b.Len()+1+len(line) > limit {
			continue
		}
		if b.Len() > 0 {
			b.WriteByte('\n')
		}
		b.WriteString(line)
	}
	return b.String()
}

var escaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "`", `\x60`)

// escape makes outside text one harmless line of at most limit bytes.
func escape(s string, limit int) string {
	const ellipsis = "…"
	var b strings.Builder
	for _, r := range text.Terminal(s) {
		next := escaper.Replace(string(r))
		if b.Len()+len(next) > limit-len(ellipsis) {
			return b.String() + ellipsis
		}
		b.WriteString(next)
	}
	return b.String()
}

// code shows a name literally: Slack formats nothing inside backticks.
func code(name string) string {
	if name == "" {
		return ""
	}
	return "`" + escape(name, maxName) + "`"
}

func inlineCommand(line string) string { return "`" + escaper.Replace(line) + "`" }

// codeBlock returns a block to copy from, or "" if the line cannot be shown exactly.
func codeBlock(line string) string {
	if strings.Contains(line, "`") || text.Terminal(line) != line {
		return ""
	}
	return "```" + escaper.Replace(line) + "```"
}

// link returns "" if there is no address, or one too long to be worth its room.
func link(address, label string) string {
	const maxAddress = 1200
	address = strings.NewReplacer("&", "&amp;", "<", "%3C", ">", "%3E", "|", "%7C", "`", "%60", " ", "%20").Replace(address)
	if address == "" || len(address) > maxAddress {
		return ""
	}
	return "<" + address + "|" + label + ">"
}

// when shows a time in the reader's own zone.
func when(t time.Time) string {
	return fmt.Sprintf("<!date^%d^{date_short_pretty} {time}|%s>", t.Unix(), t.UTC().Format("2006-01-02 15:04 UTC"))
}

// span rounds a duration to what a person wants to know.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Minute:
		return "under a minute"
	case d < 2*time.Hour:
		return text.Count(int(d/time.Minute), "minute")
	case d < 2*day:
		return text.Count(int(d/time.Hour), "hour")
	}
	return text.Count(int(d/day), "day")
}

// join joins the parts that are not empty.
func join(separator string, parts ...string) string {
	var kept []string
	for _, part := range parts {
		if part != "" {
			kept = append(kept, part)
		}
	}
	return strings.Join(kept, separator)
}

// labelled returns "" if there is no value.
func labelled(label, value string) string {
	if value == "" {
		return ""
	}
	return label + value
}
