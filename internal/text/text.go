// Package text keeps users' text from being taken for anything else by a shell
// or a terminal.
package text

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

var bareWord = regexp.MustCompile(`^[A-Za-z0-9_@%+:,./-][A-Za-z0-9_@%+=:,./-]*$`)

// Shell joins words into one line that a shell splits back into those words.
// A word with unprintable characters or a backtick is written as $'…' (bash,
// zsh, ksh), so the line is also safe on a terminal and in a Markdown code block.
func Shell(words ...string) string {
	quoted := make([]string, len(words))
	for i, w := range words {
		switch {
		case bareWord.MatchString(w):
			quoted[i] = w
		case printable(w) && !strings.Contains(w, "`"):
			quoted[i] = "'" + strings.ReplaceAll(w, "'", `'\''`) + "'"
		default:
			quoted[i] = dollarQuote(w)
		}
	}
	return strings.Join(quoted, " ")
}

func dollarQuote(w string) string {
	var b strings.Builder
	b.WriteString("$'")
	for _, c := range []byte(w) {
		if c < ' ' || c > '~' || strings.IndexByte("'\\`!", c) >= 0 {
			fmt.Fprintf(&b, `\%03o`, c)
		} else {
			b.WriteByte(c)
		}
	}
	return b.String() + "'"
}

// Terminal returns s with every unprintable character written as a Go escape,
// so that it stays on one line and cannot steer a terminal.
func Terminal(s string) string {
	if printable(s) {
		return s
	}
	var b strings.Builder
	for len(s) > 0 {
		_, size := utf8.DecodeRuneInString(s)
		if c := s[:size]; printable(c) {
			b.WriteString(c)
		} else {
			b.WriteString(strings.Trim(strconv.Quote(c), `"`))
		}
		s = s[size:]
	}
	return b.String()
}

func printable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) })
}

// Capitalized begins a sentence with one of pinwatch's own phrases, which is not empty.
func Capitalized(s string) string { return strings.ToUpper(s[:1]) + s[1:] }

// Truncate cuts s to at most limit bytes, between characters, and ends it with
// an ellipsis if anything was cut.
func Truncate(s string, limit int) string {
	const ellipsis = "…"
	if len(s) <= limit {
		return s
	}
	if limit < len(ellipsis) {
		return ""
	}
	end := limit - len(ellipsis)
	for end > 0 && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end] + ellipsis
}
