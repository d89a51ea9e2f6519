package inventory

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pinwatch/pinwatch/internal/incident"
)

func TestWarningsAtTheDefaultLimits(t *testing.T) {
	versions := func(all, undrained int) Inventory {
		return Inventory{Deployments: []Deployment{{Name: "prod/crawler", Versions: all, Undrained: undrained}}}
	}
	queues := func(n int) Inventory { return Inventory{QueueCounts: []QueueCount{{Queues: n}}} }
	for name, c := range map[string]struct {
		inventory Inventory
		want      string
	}{
		"few versions":                             {versions(80, 67), ""},
		"near the controller's":                    {versions(80, 68), "LimitNear controller 68/75"},
		"at the controller's":                      {versions(95, 75), "LimitReached controller 75/75"},
		"near the server's":                        {versions(90, 3), "LimitNear versions 90/100"},
		"at the server's, which can make room":     {versions(100, 3), "LimitNear versions 100/100"},
		"at the server's, with none drained":       {versions(100, 100), "LimitReached versions 100/100"},
		"past the server's, so it has been raised": {versions(101, 3), ""},
		"few deployments":                          {Inventory{AllDeployments: 89}, ""},
		"many deployments":                         {Inventory{AllDeployments: 90}, "LimitNear deployments 90/100"},
		"a raised limit on deployments":            {Inventory{AllDeployments: 5000}, ""},
		"many queues":                              {queues(99), "LimitNear queues 99/100"},
		"all queues":                               {queues(100), "LimitReached queues 100/100"},
	} {
		got := ""
		for _, f := range c.inventory.Warnings(incident.DefaultLimits) {
			got += fmt.Sprintf("%s %s %d/%d", f.Kind, f.Limit.Name, f.Limit.Used, f.Limit.Limit)
		}
		assert.Equal(t, c.want, got, name)
	}
}
