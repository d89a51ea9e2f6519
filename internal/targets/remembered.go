package targets

import (
	"context"
	"maps"
	"slices"

	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/pinwatch/pinwatch/internal/ledger"
)

// Remembered returns the routes of the targets in the ledger, and changes nothing.
func Remembered(ctx context.Context, configMaps coreclient.ConfigMapInterface) ([]Route, error) {
	records, _, err := ledger.NewTable[record](configMaps, recordKind).List(ctx)
	var routes []Route
	for _, id := range slices.Sorted(maps.Keys(records)) {
		routes = append(routes, records[id].Routes...)
	}
	return routes, err
}
