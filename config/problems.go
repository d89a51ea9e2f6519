package config

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const maxProblemsShown = 20

// problems collects what is wrong with one file, so that one edit can fix it all.
type problems struct {
	file string
	// lines holds the line of each key that the file sets, such as targets[0].address.
	lines map[string]int
	shown []string
	count int
}

// add reports a key at its line, or at the line of the nearest section around it.
func (p *problems) add(key, format string, args ...any) {
	at := key
	for p.lines[at] == 0 && at != "" {
		at = at[:max(0, strings.LastIndexAny(at, ".["))]
	}
	p.addAt(p.lines[at], key, format, args...)
}

func (p *problems) addAt(line int, key, format string, args ...any) {
	if p.count++; p.count > maxProblemsShown {
		return
	}
	where := p.file
	if line > 0 {
		where += fmt.Sprintf(": line %d", line)
	}
	if key != "" {
		where += ": " + key
	}
	p.shown = append(p.shown, where+": "+fmt.Sprintf(format, args...))
}

func (p *problems) err() error {
	if p.count == 0 {
		return nil
	}
	message := strings.Join(p.shown, "\n")
	if more := p.count - len(p.shown); more > 0 {
		message += fmt.Sprintf("\nand %d more", more)
	}
	return errors.New(message)
}

var credentialSign = regexp.MustCompile(`xox.[-.]|xapp-|eyJ|://|\S@|[A-Za-z0-9+=]{20}`)

// show quotes a value for an error message, unless it may be a credential that
// was pasted in the wrong place.
func show(value string) string {
	if len(value) > 32 || credentialSign.MatchString(value) {
		return "the value"
	}
	return strconv.Quote(value)
}
