package reconcile

import (
	"context"
	"sync"
	"time"
)

// Pace spreads out the passes of keys that fall due together.
type Pace[K comparable] struct {
	// GroupOf names the keys that take turns with each other.
	GroupOf func(K) string
	// Turns is how many a group has.
	Turns int
	// TurnTime is how long a pass keeps its turn. It then goes on without one, so keys that hang delay others only briefly.
	TurnTime time.Duration
}

// PacedRunner is a Runner whose passes start in turns. A key that waits for one
// has no goroutine, since thousands of stacks would outweigh all else that they need.
type PacedRunner[K comparable] struct {
	runner    *Runner[K]
	reconcile Func[K]
	pace      Pace[K]

	mu sync.Mutex
	// turns has each key that waits for a turn, has been given one, or is in its pass.
	turns  map[K]*turn[K]
	groups map[string]*group[K]
}

type turn[K comparable] struct {
	key            K
	group          string
	given, started bool
}

type group[K comparable] struct {
	taken   int
	waiting []*turn[K]
}

// NewPaced returns a runner that must be run. Keys may be woken before that.
func NewPaced[K comparable](reconcile Func[K], pace Pace[K]) *PacedRunner[K] {
	p := &PacedRunner[K]{reconcile: reconcile, pace: pace, turns: map[K]*turn[K]{}, groups: map[string]*group[K]{}}
	p.runner = New(p.pass)
	return p
}

// Run works until ctx ends, and returns once every pass has.
func (p *PacedRunner[K]) Run(ctx context.Context) { p.runner.Run(ctx) }

// WakeAt asks for a pass in the key's first turn after t. The zero time asks for none.
func (p *PacedRunner[K]) WakeAt(key K, t time.Time) { p.runner.WakeAt(key, t) }

// Wake asks for a pass in the key's next turn. It calls GroupOf, and does not block otherwise.
func (p *PacedRunner[K]) Wake(key K) {
	name := p.pace.GroupOf(key)
	p.mu.Lock()
	defer p.mu.Unlock()
	if t := p.turns[key]; t != nil {
		if t.started {
			p.runner.Wake(key) // It asks for another turn once this pass has ended.
		}
		return
	}
	if p.groups[name] == nil {
		p.groups[name] = &group[K]{}
	}
	p.turns[key] = &turn[K]{key: key, group: name}
	p.groups[name].waiting = append(p.groups[name].waiting, p.turns[key])
	p.giveTurn(name)
}

func (p *PacedRunner[K]) pass(ctx context.Context, key K) time.Time {
	t := p.startTurn(key)
	if t == nil {
		p.Wake(key)
		return time.Time{}
	}
	endTurn := endWithin(p.pace.TurnTime, func() { p.giveBack(t.group) })
	next := p.reconcile(ctx, key)
	endTurn()

	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.turns, key)
	return next
}

// startTurn returns nil if the key has not been given one.
func (p *PacedRunner[K]) startTurn(key K) *turn[K] {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.turns[key]
	if t == nil || !t.given {
		return nil
	}
	t.started = true
	return t
}

func (p *PacedRunner[K]) giveBack(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.groups[name].taken--
	p.giveTurn(name)
	if p.groups[name].taken == 0 {
		delete(p.groups, name)
	}
}

// giveTurn wakes the key that has waited longest, if a turn is free. The caller holds the lock.
func (p *PacedRunner[K]) giveTurn(name string) {
	g := p.groups[name]
	if g.taken == p.pace.Turns || len(g.waiting) == 0 {
		return
	}
	next := g.waiting[0]
	g.waiting = g.waiting[1:]
	g.taken++
	next.given = true
	p.runner.Wake(next.key)
}
