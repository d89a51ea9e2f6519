// Package release takes pinwatch's hands off a cluster, for an uninstall or a
// switch to observe mode.
package release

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

const markerID = "marker"

// marker tells the daemons that are running not to put finalizers back.
type marker struct {
	// Namespaces limits the release; empty means all.
	Namespaces []string  `json:"namespaces,omitempty"`
	Time       time.Time `json:"time"`
}

func markers(maps coreclient.ConfigMapInterface) *ledger.Table[marker] {
	return ledger.NewTable[marker](maps, "release")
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

// Switch tells an enforcing daemon whether `pinwatch release` has run since it started.
type Switch struct {
	table      *ledger.Table[marker]
	namespaces []string
	logger     *slog.Logger

	mu    sync.Mutex
	reset bool
	last  *marker
}

// NewSwitch returns the switch of a daemon that watches the given namespaces, or all.
func NewSwitch(maps coreclient.ConfigMapInterface, namespaces []string, logger *slog.Logger) *Switch {
	return &Switch{table: markers(maps), namespaces: namespaces, logger: logger}
}

// Reset removes a marker from before the daemon started: starting in enforce
// mode is how a release is undone. A marker for other namespaces stays, for the
// replicas that this one replaces. Only the first call to succeed does anything.
func (s *Switch) Reset(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reset {
		return nil
	}
	m, err := s.table.Get(ctx, markerID)
	own := func(namespace string) bool { return kube.InScope(s.namespaces, namespace) }
	if errors.Is(err, ledger.ErrNotFound) {
		err = nil
	} else if err == nil && (len(m.Namespaces) == 0 || slices.ContainsFunc(m.Namespaces, own)) {
		err = s.table.Delete(ctx, markerID)
	}
	s.reset = err == nil
	return err
}

// Released reads the marker anew, and reports whether it covers the namespace.
// If the ledger cannot be read, the last answer stands.
func (s *Switch) Released(ctx context.Context, namespace string) bool {
	if s.Reset(ctx) != nil {
		return false
	}
	m, err := s.table.Get(ctx, markerID)
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(err, ledger.ErrNotFound) {
		s.last = nil
	} else if err == nil {
		if s.last == nil || !s.last.Time.Equal(m.Time) {
			s.logger.Warn("pinwatch release was run; only observing until restarted", "k8s_namespaces", m.Namespaces)
		}
		s.last = &m
	}
	return s.last != nil && kube.InScope(s.last.Namespaces, namespace)
}
