package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNearestTellsMistakesFromOtherNames(t *testing.T) {
	names := []string{"prod/crawler", "prod/crawler-two", "test/crawler", "prod/mailer", "billing", "v1-b555", "v10-a111", "v2", ""}
	for typed, want := range map[string][]string{
		"crawler":         {"prod/crawler", "test/crawler"},
		"default/crawler": {"prod/crawler", "test/crawler"},
		"Prod/Crawler":    {"prod/crawler"},
		"prod/crawlre":    {"prod/crawler"},
		"mailr":           {"prod/mailer"},
		"prod/billing":    {"billing"},
		"v1":              {"v1-b555"},
		"v1-b556":         {"v1-b555"},
		"v3":              nil,
		"prod/indexer":    nil,
	} {
		assert.Equal(t, want, nearestNames(typed, names), typed)
	}
}
