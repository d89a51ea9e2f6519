package ledger

import (
	"context"

	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/pinwatch/pinwatch/internal/deletion"
)

// Teardowns returns the open teardowns, by their TWD's UID.
func Teardowns(maps coreclient.ConfigMapInterface) *Table[deletion.Record] {
	return NewTable[deletion.Record](maps, deletion.Kind)
}

// Subjects returns the live TWDs, by UID. Comparing them with the cluster shows
// what was deleted while nobody watched.
func Subjects(maps coreclient.ConfigMapInterface) *Table[deletion.Subject] {
	return NewTable[deletion.Subject](maps, deletion.SubjectKind)
}

// add stores a new record. Unlike Create, it fails if there is one.
func (t *Table[T]) add(ctx context.Context, id string, record T) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return t.write(ctx, id, nil, record)
}
