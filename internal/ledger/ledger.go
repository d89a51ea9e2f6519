// Package ledger keeps pinwatch's durable records, one labelled ConfigMap each.
//
// A record has no owner, so it outlives the TWD it is about and an uninstall of
// pinwatch. A record that cannot be read is never changed or deleted.
package ledger

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/pinwatch/pinwatch/internal/kube"
)

const (
	// KindLabel is on every record, and holds its kind.
	KindLabel = "pinwatch.dev/record"

	// format is the version of the records that this build writes, and the
	// newest that it reads.
	format    = 1
	formatKey = "format"
	recordKey = "record.json"

	callTimeout = 5 * time.Second
	pageTimeout = 3 * callTimeout
	pageSize    = 200
)

// UnreadableError describes a record that is corrupt or of a newer format.
type UnreadableError struct {
	// Name is the ConfigMap's, and ID the record's.
	Name, ID string
	Cause    string
	// Digest differs between two records, and between two contents of one.
	Digest [sha256.Size]byte
}

func (e *UnreadableError) Error() string {
	return fmt.Sprintf("ledger record %s is left as it is: %s", e.Name, e.Cause)
}

// IsUnreadable reports whether err is an *UnreadableError.
func IsUnreadable(err error) bool {
	var unreadable *UnreadableError
	return errors.As(err, &unreadable)
}

// ErrNotFound says that there is no such record.
var ErrNotFound = errors.New("no such record in the ledger")

// Table holds the records of one kind. T is stored as JSON.
type Table[T any] struct {
	maps coreclient.ConfigMapInterface
	kind string
}

// NewTable returns the table of the given kind among the state namespace's ConfigMaps.
func NewTable[T any](maps coreclient.ConfigMapInterface, kind string) *Table[T] {
	return &Table[T]{maps: maps, kind: kind}
}

// List returns the readable records by ID, and the unreadable ones.
func (t *Table[T]) List(ctx context.Context) (map[string]T, []*UnreadableError, error) {
	records := map[string]T{}
	var unreadable []*UnreadableError
	options := metav1.ListOptions{LabelSelector: t.selector(), Limit: pageSize}
	err := kube.EachListed(ctx, t.maps.List, options, pageTimeout, func(stored *corev1.ConfigMap) {
		if record, bad := t.decode(stored); bad != nil {
			unreadable = append(unreadable, bad)
		} else {
			records[t.id(stored.Name)] = record
		}
	})
	if err != nil {
		return nil, nil, fmt.Errorf("list the ledger's %s records: %w", t.kind, err)
	}
	return records, unreadable, nil
}

// Get returns one record, ErrNotFound or an *UnreadableError.
func (t *Table[T]) Get(ctx context.Context, id string) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, record, err := t.read(ctx, id)
	return record, err
}

// Create stores a record that is expected to be new, in one call. If one
// exists after all, it is replaced.
func (t *Table[T]) Create(ctx context.Context, id string, record T) error {
	callCtx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := t.write(callCtx, id, nil, record)
	if apierrors.IsAlreadyExists(err) {
		return t.Put(ctx, id, record)
	}
	return err
}

// Put stores a record, replacing any readable one.
func (t *Table[T]) Put(ctx context.Context, id string, record T) error {
	return t.Update(ctx, id, func(stored *T, _ bool) error {
		*stored = record
		return nil
	})
}

// Update stores what change makes of the stored record, or of the zero one.
// change runs again if someone else wrote in between; its error aborts the update.
func (t *Table[T]) Update(ctx context.Context, id string, change func(record *T, exists bool) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	return retry.OnError(retry.DefaultRetry, raced, func() error {
		stored, record, err := t.read(ctx, id)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		if err := change(&record, stored != nil); err != nil {
			return err
		}
		return t.write(ctx, id, stored, record)
	})
}

// Delete removes a readable record. Deleting an absent one succeeds.
func (t *Table[T]) Delete(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return retry.RetryOnConflict(retry.DefaultRetry, func() error { return t.deleteAsRead(ctx, id) })
}

// deleteAsRead fails with a conflict if the record changed after it was found readable.
func (t *Table[T]) deleteAsRead(ctx context.Context, id string) error {
	stored, _, err := t.read(ctx, id)
	if errors.Is(err, ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	err = t.maps.Delete(ctx, stored.Name, *metav1.NewRVDeletionPrecondition(stored.ResourceVersion))
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete ledger record %s: %w", stored.Name, err)
	}
	return nil
}

func (t *Table[T]) selector() string { return KindLabel + "=" + t.kind }

func (t *Table[T]) name(id string) string { return "pinwatch-" + t.kind + "-" + id }

func (t *Table[T]) id(name string) string { return strings.TrimPrefix(name, t.name("")) }

func (t *Table[T]) read(ctx context.Context, id string) (*corev1.ConfigMap, T, error) {
	var zero T
	stored, err := t.maps.Get(ctx, t.name(id), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, zero, ErrNotFound
	} else if err != nil {
		return nil, zero, fmt.Errorf("read ledger record %s: %w", t.name(id), err)
	}
	record, bad := t.decode(stored)
	if bad != nil {
		return nil, zero, bad
	}
	return stored, record, nil
}

// write updates stored, or creates the ConfigMap if stored is nil.
func (t *Table[T]) write(ctx context.Context, id string, stored *corev1.ConfigMap, record T) error {
	encoded, err := json.Marshal(record)
	if err != nil {
		return fmt.Errorf("encode ledger record %s: %w", t.name(id), err)
	}
	data := map[string]string{formatKey: strconv.Itoa(format), recordKey: string(encoded)}
	switch {
	case stored == nil:
		meta := metav1.ObjectMeta{Name: t.name(id), Labels: map[string]string{KindLabel: t.kind}}
		_, err = t.maps.Create(ctx, &corev1.ConfigMap{ObjectMeta: meta, Data: data}, metav1.CreateOptions{})
	case stored.Data[recordKey] != data[recordKey]:
		stored.Data = data
		_, err = t.maps.Update(ctx, stored, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("write ledger record %s: %w", t.name(id), err)
	}
	return nil
}

// decode reads a record. If T has a Validate method, a record that fails it is corrupt.
func (t *Table[T]) decode(stored *corev1.ConfigMap) (T, *UnreadableError) {
	var record T
	unreadable := func(cause string) (T, *UnreadableError) {
		var zero T
		digest := sha256.Sum256(fmt.Append(nil, stored.UID, stored.Data))
		return zero, &UnreadableError{Name: stored.Name, ID: t.id(stored.Name), Cause: cause, Digest: digest}
	}
	version, err := strconv.Atoi(stored.Data[formatKey])
	if err != nil || version < 1 {
		return unreadable("it has no format version; repair or delete it")
	}
	if version > format {
		return unreadable(fmt.Sprintf("its format %d is newer than this pinwatch reads (%d); upgrade pinwatch", version, format))
	}
	err = json.Unmarshal([]byte(stored.Data[recordKey]), &record)
	if v, ok := any(&record).(interface{ Validate() error }); ok && err == nil {
		err = v.Validate()
	}
	if err != nil {
		return unreadable(fmt.Sprintf("it is corrupt (%v); repair or delete it", err))
	}
	return record, nil
}
