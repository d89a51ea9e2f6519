package text

import (
	"flag"
	"os/exec"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// TestMain seeds the property tests. -rapid.seed=0 explores afresh.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "20260827"); err != nil {
		panic(err)
	}
	m.Run()
}

// word is any argument that a program can be given, which is all but NUL.
var word = rapid.Map(rapid.OneOf(
	rapid.String(),
	rapid.StringOf(rapid.RuneFrom([]rune("a1 '\"\\`$!*?~#{},=;&|<>()[]\n\t\x1b\u202eя"))),
	rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }),
), func(s string) string { return strings.ReplaceAll(s, "\x00", "") })

func TestBashSplitsALineBackIntoItsWords(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		words := rapid.SliceOfN(word, 1, 20).Draw(t, "words")
		line := Shell(words...)
		require.True(t, printable(line), line)
		require.NotContains(t, line, "`")

		// Should the quoting ever fail, this shell can start no program and write no file.
		bash := exec.Command("bash", "--restricted", "-c", `printf '%s\0' `+line)
		bash.Env = []string{"PATH=/nonexistent"}
		out, err := bash.Output()
		require.NoError(t, err, line)
		require.Equal(t, strings.Join(words, "\x00")+"\x00", string(out))
	})
}

func TestShellQuotesOnlyWhatNeedsIt(t *testing.T) {
	assert.Equal(t, `--address temporal:7233 prod/crawler --tls=true '' 'a b' 'it'\''s' $'a\012b'`,
		Shell("--address", "temporal:7233", "prod/crawler", "--tls=true", "", "a b", "it's", "a\nb"))
}

func TestTerminalLeavesOnlyPrintableText(t *testing.T) {
	assert.Equal(t, `\x1b[2J"日本"\n\u202e\xff`, Terminal("\x1b[2J\"日本\"\n\u202e\xff"))
	rapid.Check(t, func(t *rapid.T) {
		s := word.Draw(t, "text")
		require.True(t, printable(Terminal(s)))
		require.Equal(t, printable(s), Terminal(s) == s)
	})
}

func TestTruncateKeepsWholeCharactersWithinTheLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, limit := rapid.String().Draw(t, "text"), rapid.IntRange(0, 20).Draw(t, "limit")
		cut := Truncate(s, limit)
		require.LessOrEqual(t, len(cut), limit)
		require.True(t, utf8.ValidString(cut))
		require.True(t, strings.HasPrefix(s, strings.TrimSuffix(cut, "…")))
		require.Equal(t, len(s) <= limit, cut == s)
	})
}

func TestASpanShowsItsTwoLargestUnits(t *testing.T) {
	for d, want := range map[time.Duration]string{
		-time.Second: "0s", 59 * time.Second: "59s", 61 * time.Second: "1m1s", 90 * time.Minute: "1h30m", 125 * time.Hour: "5d5h",
	} {
		assert.Equal(t, want, span(d))
	}
	assert.Equal(t, "-", Since(time.Time{}))
}
