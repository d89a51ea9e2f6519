package targets

import (
	"context"
	"maps"
	"slices"

	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/ledger"
)

// Remembered returns the endpoints of the targets in the ledger, and changes nothing.
func Remembered(ctx context.Context, configMaps coreclient.ConfigMapInterface) ([]incident.Endpoint, error) {
	records, _, err := ledger.NewTable[record](configMaps, recordKind).List(ctx)
	var endpoints []incident.Endpoint
	for _, id := range slices.Sorted(maps.Keys(records)) {
		endpoints = append(endpoints, records[id].Endpoints...)
	}
	return endpoints, err
}
