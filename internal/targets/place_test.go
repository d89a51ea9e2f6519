package targets

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pinwatch/pinwatch/internal/incident"
)

func TestNamespacesAreComparedByIDWhereTheirAddressesDiffer(t *testing.T) {
	namespace := func(address, name, id string) Namespace {
		return Namespace{Target: incident.Target{Address: address, Namespace: name}, ID: id}
	}
	own := namespace("a:7233", "prod", "1")
	for name, c := range map[string]struct {
		other Namespace
		want  Place
	}{
		"the same target, not asked yet":  {namespace("a:7233", "prod", ""), Here},
		"another address of the server":   {namespace("b:7233", "prod", "1"), Here},
		"another server's namesake":       {namespace("b:7233", "prod", "2"), Elsewhere},
		"another name, not asked yet":     {namespace("a:7233", "test", ""), Elsewhere},
		"another address, not asked yet":  {namespace("b:7233", "prod", ""), Unplaced},
		"a TWD that never had an address": {namespace("", "prod", ""), Unplaced},
	} {
		assert.Equal(t, c.want, Compare(own, c.other), name)
		assert.Equal(t, c.want, Compare(c.other, own), name)
	}
}
