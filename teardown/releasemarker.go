package teardown

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/ledger"
)

const (
	markerKind = "release"
	markerID   = "marker"
)

// marker tells the daemons that are running not to put finalizers back.
type marker struct {
	// Namespaces limits the release; empty means all.
	Namespaces []string  `json:"namespaces,omitempty"`
	Time       time.Time `json:"time"`
}

func markers(maps coreclient.ConfigMapInterface) *ledger.Table[marker] {
	return ledger.NewTable[marker](maps, markerKind)
}

func writeMarker(ctx context.Context, maps coreclient.ConfigMapInterface, namespaces []string) error {
	return markers(maps).Update(ctx, markerID, func(m *marker, exists bool) error {
		all := len(namespaces) == 0 || (exists && len(m.Namespaces) == 0)
		m.Namespaces = slices.Compact(slices.Sorted(slices.Values(append(m.Namespaces, namespaces...))))
		if all {
			m.Namespaces = nil
		}
		m.Time = time.Now().UTC()
		return nil
	})
}

// ReleaseSwitch tells an enforcing daemon whether `pinwatch release` has run since it started.
type ReleaseSwitch struct {
	table      *ledger.Table[marker]
	namespaces []string
	logger     *slog.Logger

	mu    sync.Mutex
	reset bool
	last  *marker
	// stale is the marker that could not be read at the start. It says nothing of this daemon.
	stale *ledger.UnreadableError
}

// NewReleaseSwitch returns the switch of a daemon that watches the given namespaces, or all.
func NewReleaseSwitch(maps coreclient.ConfigMapInterface, namespaces []string, logger *slog.Logger) *ReleaseSwitch {
	return &ReleaseSwitch{table: markers(maps), namespaces: namespaces, logger: logger}
}

// Reset removes a marker from before the daemon started: starting in enforce
// mode is how a release is undone. A marker for other namespaces stays, for the
// replicas that this one replaces, and so does an unreadable one. Only the first call to succeed does anything.
func (s *ReleaseSwitch) Reset(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reset {
		return nil
	}
	m, err := s.table.Get(ctx, markerID)
	own := func(namespace string) bool { return kube.InScope(s.namespaces, namespace) }
	if errors.Is(err, ledger.ErrNotFound) || errors.As(err, &s.stale) {
		err = nil
	} else if err == nil && (len(m.Namespaces) == 0 || slices.ContainsFunc(m.Namespaces, own)) {
		err = s.table.Delete(ctx, markerID)
	}
	s.reset = err == nil
	return err
}

// Released reads the marker anew, and reports whether it covers the namespace.
// One that has become unreadable since the start may be a newer pinwatch's, so it
// covers all. If the ledger does not answer, the last answer stands.
func (s *ReleaseSwitch) Released(ctx context.Context, namespace string) bool {
	if s.Reset(ctx) != nil {
		return false
	}
	m, err := s.table.Get(ctx, markerID)
	s.mu.Lock()
	defer s.mu.Unlock()
	unreadable, isUnreadable := errors.AsType[*ledger.UnreadableError](err)
	switch {
	case errors.Is(err, ledger.ErrNotFound), isUnreadable && s.stale != nil && s.stale.Digest == unreadable.Digest:
		s.last = nil
	case isUnreadable:
		if s.last == nil || !s.last.Time.IsZero() {
			s.logger.Warn("the release marker cannot be read; only observing until it is deleted, or until restarted", "error", err.Error())
		}
		s.last = &marker{}
	case err == nil:
		if s.last == nil || !s.last.Time.Equal(m.Time) {
			s.logger.Warn("pinwatch release was run; only observing until restarted", "k8s_namespaces", m.Namespaces)
		}
		s.last = &m
	}
	return s.last != nil && kube.InScope(s.last.Namespaces, namespace)
}

// unreadableReporter is the tracker.
type unreadableReporter interface {
	SetUnreadable(ctx context.Context, kind string, records []*ledger.UnreadableError)
}

// ReportUnreadable keeps the reporter told of whether the marker is unreadable, until ctx ends.
func (s *ReleaseSwitch) ReportUnreadable(ctx context.Context, reporter unreadableReporter) {
	s.table.Watch(ctx, s.logger, func(c ledger.Change[marker]) {
		switch {
		case c.ID != markerID:
		case c.Unreadable != nil && !c.Deleted:
			reporter.SetUnreadable(ctx, markerKind, []*ledger.UnreadableError{c.Unreadable})
		default:
			reporter.SetUnreadable(ctx, markerKind, nil)
		}
	})
}
