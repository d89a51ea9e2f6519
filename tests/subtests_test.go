package tests

import (
	"sync"
	"testing"
)

// subtests run side by side, and at once. Those that call t.Parallel start only after all other
// tests, and until then the servers that their parent has started would use CPU for nothing.
type subtests struct {
	t       *testing.T
	running sync.WaitGroup
}

func together(t *testing.T) *subtests { return &subtests{t: t} }

func (s *subtests) Go(name string, test func(*testing.T)) {
	s.running.Go(func() { s.t.Run(name, test) })
}

// Wait must be called before the parent returns.
func (s *subtests) Wait() { s.running.Wait() }
