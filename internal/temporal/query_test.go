package temporal

import (
	"flag"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// TestMain seeds the property tests. -rapid.seed=0 explores afresh.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "20260827"); err != nil {
		panic(err)
	}
	m.Run()
}

var (
	awkwardText = rapid.OneOf(rapid.StringN(1, 12, -1), rapid.StringOfN(rapid.RuneFrom([]rune("a1'\"\\.:() ,%_-\n\t\r\b\x00я")), 1, 8, -1))
	anyVersion  = rapid.Custom(func(t *rapid.T) incident.Version {
		return incident.Version{Deployment: awkwardText.Filter(SafeName).Draw(t, "deployment"), BuildID: awkwardText.Draw(t, "build ID")}
	})
)

// lex reads a query as the server's SQL parser does. It returns the query with
// each string replaced by "?", and the strings.
func lex(t require.TestingT, query string) (shape string, values []string) {
	escapes := map[byte]byte{'n': '\n', 'r': '\r', 't': '\t', 'b': '\b', '0': 0, '\\': '\\', '"': '"'}
	for {
		before, rest, found := strings.Cut(query, `"`)
		require.NotContains(t, before, "'")
		if shape += before; !found {
			return shape, values
		}
		var value []byte
		for ; !strings.HasPrefix(rest, `"`); rest = rest[1:] {
			require.NotEmpty(t, rest, "a string does not end")
			c := rest[0]
			if c == '\\' {
				rest = rest[1:]
				require.Contains(t, escapes, rest[0])
				c = escapes[rest[0]]
			}
			value = append(value, c)
		}
		shape, values, query = shape+"?", append(values, string(value)), rest[1:]
	}
}

func TestNoNameChangesTheShapeOfAQuery(t *testing.T) {
	plainName := pinnedTo(incident.Version{Deployment: "d", BuildID: "b"})
	rapid.Check(t, func(t *rapid.T) {
		v := anyVersion.Draw(t, "version")
		q := pinnedTo(v)

		wantShape, _ := lex(t, plainName.precise)
		shape, values := lex(t, q.precise)
		require.Equal(t, wantShape, shape)
		require.Equal(t, []string{v.String(), v.Deployment + "." + v.BuildID, "Pinned"}, values)

		wantShape, _ = lex(t, plainName.plain)
		shape, values = lex(t, q.plain)
		require.Equal(t, wantShape, shape)
		require.Equal(t, []string{"Running", v.String()}, values)
	})
}

// stored is what a literal becomes in the SQLite and PostgreSQL stores.
func stored(literal string) string {
	return strings.NewReplacer(`"`, `\"`, `\`, `\\`, "\n", `\n`, "\r", `\r`, "\t", `\t`, "\b", `\b`).Replace(strings.Trim(literal, "'"))
}

func TestAListingLeavesOutNoVersionButThoseItWasToldTo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var spellings []string
		for _, v := range rapid.SliceOf(anyVersion).Draw(t, "versions") {
			spellings = append(spellings, v.String())
		}
		shape, values := lex(t, otherThan(spellings))
		require.NotContains(t, shape, "()", "the server refuses an empty list")
		for _, value := range values {
			require.Contains(t, spellings, value)
			require.Equal(t, value, stored(value))
		}
	})
}

func TestAVersionsNeighbourhoodHoldsItInBothSpellings(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := anyVersion.Draw(t, "version")
		if _, prefixes := lex(t, near(v)); prefixes != nil {
			require.Len(t, prefixes, 2)
			require.NotContains(t, prefixes, "")
			require.True(t, strings.HasPrefix(v.String(), stored(prefixes[0])))
			require.True(t, strings.HasPrefix(v.Deployment+"."+v.BuildID, stored(prefixes[1])))
		}
	})
}

func TestAVersionIsReadBackFromEitherSpelling(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := anyVersion.Draw(t, "version")
		got, ok := parseVersion(v.Deployment + rapid.SampledFrom([]string{":", "."}).Draw(t, "separator") + v.BuildID)
		require.True(t, ok)
		require.Equal(t, v, got)
	})
}

func TestTextThatNamesNoVersionIsRefused(t *testing.T) {
	for _, s := range []string{"", "__unversioned__", ":v1", "prod/crawler:", "."} {
		_, ok := parseVersion(s)
		assert.False(t, ok, s)
	}
}

func TestOrdinaryNamesAreMatchedByTheServer(t *testing.T) {
	for _, s := range []string{"prod/crawler:v1.2.3-rc.1+build", "prod/crawler:sha256:0a1b", "прод:версия", "prod:it's"} {
		assert.True(t, matchable(s), s)
	}
}
